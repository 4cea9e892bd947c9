// Package cli is the jobtracker command line. It reaches a cluster through package client alone.
//
// Results go to stdout, and progress and errors to stderr. The exit status is 0 when done,
// 1 when refused or failed and 2 for wrong usage.
//
// Each command is a method of app, in the file named for it, and rootCommand lists them. One that calls a cluster
// goes through clientCommand, and prints with result or printTable, which heed --json. A job's way is in submit.go:
// flags and a job file become a jobfile.Job, which goes to the SDK's Submit. run.go submits in that way,
// follows the logs and gives the exit status. Those two connect by themselves.
//
// Its folder is for all that users type or write: commands, and job, queue and config files. The local runner
// and `jobtracker bench` are here too.
//
// May import: api, client, base, model, storage, daemon, fsm, executor, control, hadoop, node, server, chaos.
package cli
