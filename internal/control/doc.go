// Package control is the folder for what only a leader does: planning a job's stages, scheduling, the streams
// to the nodes, users' quotas, listeners, the outbox and backups.
//
// May import: api, base, model, storage, daemon, fsm, raftnode, membership, store, hadoop.
package control
