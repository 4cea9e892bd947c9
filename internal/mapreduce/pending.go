package mapreduce

import (
	"context"
	"errors"
	"io"
)

// Describe validates settings and returns the job's layout. It does no I/O.
func Describe(settings map[string]string) (Layout, error) { return Layout{}, errors.ErrUnsupported }

// Preflight checks that the input exists and the output does not.
func Preflight(ctx context.Context, job Job) error { return errors.ErrUnsupported }

// RunTask runs one attempt.
func RunTask(ctx context.Context, task Task, host Host) (Result, error) {
	return Result{}, errors.ErrUnsupported
}

// RunLocal runs a job in this process.
func RunLocal(ctx context.Context, job Job, notify func(Event)) (Counters, error) {
	return nil, errors.ErrUnsupported
}

// ServePartition writes one partition of each kept folder to w. A folder that is "" or unreadable is
// marked so in the stream; an error means that the stream is broken.
func ServePartition(w io.Writer, keptDirs []string, partition int) error {
	return errors.ErrUnsupported
}
