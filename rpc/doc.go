// Package rpc serves the API, and the calls of node managers, over Connect.
//
// Every method is listed once, in routes.go, with the right that it needs and how it is served. Handlers run on the leader and
// do not know whether their call was forwarded; forwarding, callers and error codes have one file each.
//
// It is no part of the public API, and may change in any release: programs use packages api and client.
//
// May import: api, base, model, daemon, fsm, raftnode, membership, store, control.
package rpc
