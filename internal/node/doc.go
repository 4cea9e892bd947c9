// Package node is the folder for the node manager and its parts. A node knows only what the leader sends it,
// and never the state machine.
//
// May import: api, base, model, storage, daemon, membership, executor, hadoop.
package node
