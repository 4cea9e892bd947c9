// Package server wires the parts of a server together, and starts and stops them in order.
//
// Its folder is for a server's edges, which it mounts on the API (the web pages and the metrics), and for
// clusters on loopback.
//
// May import: api, client, base, model, daemon, fsm, raftnode, membership, rpc, executor, store, control, hadoop.
package server
