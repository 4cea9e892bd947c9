package mapreduce

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"syscall"

	"example.com/jobtracker/internal/hadoop/mapreduce/aggregate"
	"example.com/jobtracker/internal/hadoop/mapreduce/command"
	"example.com/jobtracker/internal/hadoop/mapreduce/record"
	"example.com/jobtracker/internal/hadoop/mapreduce/runfile"
	"example.com/jobtracker/internal/storage"
	"example.com/jobtracker/internal/storage/codec"
)

// ExitError is the failure of a mapper, combiner or reducer command.
type ExitError struct {
	Role    string // mapper, combiner or reducer
	Command string
	Status  int    // 128 plus the number of the signal, if one ended it
	Signal  string // that signal's description
	Hint    string // the likely cause, if one is known
}

func (e *ExitError) Error() string {
	text := fmt.Sprintf("the %s %q %s", e.Role, e.Command, e.ending())
	if e.Hint != "" {
		text += ": " + e.Hint
	}
	return text
}

func (e *ExitError) ending() string {
	text := fmt.Sprint("failed with exit status ", e.Status)
	if e.Signal != "" {
		text += " (" + e.Signal + ")"
	}
	return text
}

// publicCauses are errors whose own words are fixed, the most telling first.
var publicCauses = []error{
	errTooManyCounters, errCounterName, errCounterOverflow,
	command.ErrSilent, command.ErrBrokenPipe, command.ErrNotStarted, record.ErrMalformed, aggregate.ErrRecord, runfile.ErrDamaged,
	storage.ErrChanged, storage.ErrOutputExists, storage.ErrOutputClosed, fs.ErrNotExist, fs.ErrPermission, context.Canceled,
}

// Summarize says why an attempt failed, for everyone who can see its job. An error may quote records, settings
// and paths, so nothing is taken from its text: the whole of it belongs in the attempt's stderr.
func Summarize(err error) string {
	if exit, ok := errors.AsType[*ExitError](err); ok {
		return "the " + exit.Role + " " + exit.ending()
	}
	const details = "; the end of its stderr has the details"
	if unreadable, ok := errors.AsType[codec.UnreadableError](err); ok {
		return "an input file cannot be read: " + unreadable.Error() + details
	}
	for _, cause := range publicCauses {
		if errors.Is(err, cause) {
			return cause.Error() + details
		}
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno.Error() + details
	}
	return "the task failed" + details
}
