// Package rpc serves the API, and the calls of node managers, over Connect.
//
// Every route is listed once, in routes.go, with the right that it needs, where it is answered and which room it takes.
// A call then goes through these files, in this order:
//
//	guard.go    who is calling, and whether they have the right (credentials.go checks tokens)
//	admit.go    whether the server has room for the call
//	body.go     reading the request (decode.go and strict.go decode it)
//	method.go   answering here, or at the leader (forward.go)
//	the handler, such as submit.go, which does not know whether its call was forwarded
//	call.go     commit, by which every change goes through the user's quota to the log
//
// An error gets its reason and its code in errors.go. A Service is safe for concurrent use once its edges are mounted.
//
// It is no part of the public API, and may change in any release: programs use packages api and client.
//
// May import: api, base, model, daemon, fsm, raftnode, membership, store, control.
package rpc
