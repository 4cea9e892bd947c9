// Package store keeps jobs' bytes on the servers: shipped files, logs, results, standard input, and a row for each
// attempt. They never enter the Raft log, which records only which files the store has.
//
// A shipped file is a file of the store by itself. All else goes in pieces into segments, which one user's jobs share:
//
//	receive.go  a node uploads pieces to the leader; rows.go and input.go bring the others
//	shares.go   they are admitted within their user's share, for which old logs make way
//	write.go    the leader appends them to an open segment, on a majority of servers, and in time seals it
//	reader.go   they are found through the indexes of the segments that the state lists for their job
//	tidy.go     segments are merged, or rid of the jobs that are gone, by writing new ones (rewrite.go)
//	losers.go   the outputs of attempts that did not win go in the same way
//	move.go     with --store, sealed segments and shipped files then leave the servers' disks, and sweep.go deletes them there
//	follow.go   every server makes its disk match the state, and repairs it from the others
//	keep.go     a backup has all servers delete nothing of the state that it saves
//
// Only a [Leader] writes, so a segment has one writer in one term. The next leader rewrites those that it finds open.
// Both it and a [Store] are safe for concurrent use.
//
// May import: api, base, model, storage, daemon, fsm.
package store
