// Package executor runs the processes of one attempt, and knows when the last of them has gone.
//
// TaskFor turns the leader's order into a Task. Prepare places its files, and gives its Process.
// A node sends Processes to its supervisor, a process of the same binary that outlives the node manager (Attach,
// Client.Start, supervisor.handle, attempt.run). The local runner runs a Task inside its own process (RunLocal).
// Either way an Exit comes back, and a stop is SIGTERM, a grace period and then SIGKILL, for every descendant.
// When the main process exits, the rest get that grace to finish, and are then stopped too.
//
// Its folder is for whatever confines or measures a task's processes: accounts, cgroups, folders and logs.
// Nothing here knows of servers.
//
// May import: api, base, model, storage.
package executor
