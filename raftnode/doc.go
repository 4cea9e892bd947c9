// Package raftnode replicates a state machine across the servers, with
// hashicorp/raft on raft-boltdb.
//
// It owns the log and snapshots in the data folder, the forming of a cluster,
// and its list of servers. A command for which Propose returned a result is on
// the disks of a majority. It knows nothing of what commands mean.
//
// A server whose disk fails or hangs "stands aside": it sends and accepts no Raft
// message until the disk works. Much else here makes up for the libraries, and
// docs/workarounds.md says what and why.
//
// The caller opens a Node, serves its Handler on the transport, watches Failed,
// and closes it before the transport. All methods are safe for concurrent use.
//
// It is no part of the public API, and may change in any release: programs use packages api and client.
//
// May import: base, daemon.
package raftnode
