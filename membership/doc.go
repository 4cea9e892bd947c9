// Package membership tells each server and node manager who else is there, and
// what each node's host really has left, by gossip (hashicorp/memberlist).
//
// What it reports is a hint: it may lag, and members may disagree. Decisions
// belong to the leader, through Raft. All methods are safe for concurrent use.
//
// It is no part of the public API, and may change in any release: programs use packages api and client.
//
// May import: base, daemon.
package membership
