// Package store is the folder for jobs' bytes on the servers, such as shipped files. They never enter the Raft log.
//
// May import: base, daemon.
package store
