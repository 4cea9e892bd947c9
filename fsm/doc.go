// Package fsm is the replicated state machine: jobs, tasks and attempts, workflows, schedules, queues,
// counters, the node ledger, the store's records, usage, events and the outbox.
//
// It is pure. Times arrive inside log entries, nothing depends on map order, and
// bad input is a refusal in the result. It knows stages by their [Properties], and no kinds of job.
//
// To read it, start at txn.apply in txn.go, which has a case for each command. A job's life runs through submit.go,
// place.go, attempt.go and lifecycle.go. Jobs change only through changeJob, and tasks only through changeTask.
//
// One goroutine calls [Machine.Apply] and [Machine.Restore]. Any goroutine may take
// a [View], which never changes; neither may the records that it returns be changed.
// The state is those records. Indexes and sums are derived from them, by the same
// code as a record is written and as a snapshot is read.
//
// It is no part of the public API, and may change in any release: programs use packages api and client.
//
// May import: api, base, model.
package fsm
