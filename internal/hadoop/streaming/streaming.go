// Package streaming turns Hadoop Streaming's command line into a job. It reads site and -conf files and checks
// that shipped files exist, and does no other I/O.
package streaming

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"example.com/jobtracker/internal/hadoop/mapreduce"
	"example.com/jobtracker/internal/hadoop/mapreduce/conf"
)

// Command is a parsed command line.
type Command struct {
	Job        mapreduce.Job
	Config     *conf.Config // what Job.Settings say
	Queue      string       // "" when unset
	Priority   string       // "", VERY_HIGH, HIGH, NORMAL, LOW or VERY_LOW
	NotifyURL  string       // to call when the job ends
	Background bool         // submit and do not wait
	Local      bool         // -jt local or mapreduce.framework.name=local: use the local runner
	Verbose    bool
	Help       bool // print Usage and exit 0; nothing else is set
	Warnings   []string

	// unshipped has, for each warning of a file that is not shipped, the name that it would need.
	unshipped map[string]string
}

// WarningsBeside leaves out the warnings that some further shipped files make untrue.
func (c *Command) WarningsBeside(files []string) []string {
	return slices.DeleteFunc(slices.Clone(c.Warnings), func(warning string) bool { return slices.Contains(files, c.unshipped[warning]) })
}

// Hadoop's exit statuses.
const (
	ExitFailed      = 1 // bad usage, or a failed job
	ExitNotFound    = 2
	ExitInvalid     = 3 // invalid configuration
	ExitRefused     = 5 // refused at submission
	ExitInterrupted = 6
)

// Error is an error with the exit status that Hadoop gives it.
type Error struct {
	Status int
	Err    error
}

func (e *Error) Error() string { return e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

func fail(status int, format string, args ...any) error {
	return &Error{status, fmt.Errorf(format, args...)}
}

// ExitStatus returns the exit status for an error from Parse, Preflight or a job's run.
func ExitStatus(err error) int {
	var coded *Error
	switch {
	case err == nil:
		return 0
	case errors.Is(err, context.Canceled):
		return ExitInterrupted
	case errors.As(err, &coded):
		return coded.Status
	}
	return ExitFailed
}

// Preflight refuses a job whose input is missing or whose output exists.
func Preflight(ctx context.Context, job mapreduce.Job) error {
	if err := mapreduce.Preflight(ctx, job); err != nil {
		return &Error{ExitRefused, err}
	}
	return nil
}
