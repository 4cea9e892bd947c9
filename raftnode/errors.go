package raftnode

import "errors"

// After these errors nothing was written, and the call is safe to repeat.
var (
	// ErrNotLeader means that this server does not lead, or not yet, or is handing over.
	ErrNotLeader = errors.New("this server is not the leader")
	// ErrOverloaded means that the queue of commands is full.
	ErrOverloaded = errors.New("too many commands are waiting to be written")
	// ErrTooLarge means that a command is longer than MaxCommandBytes.
	ErrTooLarge = errors.New("the command is too large")
	// ErrUnknownServer means that no server in the configuration has that name or ID.
	ErrUnknownServer = errors.New("no such server")
	// ErrRefused means that a change of servers or of leader would do harm.
	ErrRefused = errors.New("refused")
)

// ErrOutcomeUnknown means that a command reached the log, and may or may not commit.
var ErrOutcomeUnknown = errors.New("the outcome is unknown")

var errClosed = errors.New("the server is stopping")
