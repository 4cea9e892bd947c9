// Package node is the folder for the node manager and its parts. A node knows only what the leader sends it,
// and never the state machine.
//
// An attempt passes through the parts in this order. Package nodemanager starts and stops them.
//
//	link      keeps the stream to the leader, and hands its orders to
//	attempts  which knows the phase of every attempt. It has
//	prepare   make the attempt's folder and process, has the supervisor run that, and queues the report for link.
//
// Beside them, folders knows where things lie and removes them, space keeps the disks from filling, and health
// knows why the node should get no tasks. Package upload sends the logs and results of attempts to the store.
//
// Each part guards its own state. The lock of attempts.Table comes first: while it is held, code may call any
// other part. No other part calls the Table while it holds a lock.
//
// May import: api, base, model, storage, daemon, membership, executor, hadoop.
package node
