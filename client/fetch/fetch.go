// Package fetch brings a job's results into a folder.
//
// It trusts neither the listing nor what lies in the folder: it writes nothing outside that, and passes through no link.
// A file gets its name only once it is whole and its checksum is right. Until then it lies in a hidden folder,
// from which a later call resumes it.
package fetch

import (
	"context"
	"errors"
	"time"

	"example.com/jobtracker/api"
)

// Source has jobs and their results. A *client.Client is one. Its methods are called concurrently.
type Source interface {
	Job(context.Context, *api.GetJobRequest) (*api.Job, error)
	ListResults(context.Context, *api.ListResultsRequest) (*api.ListResultsResponse, error)
	ReadResults(context.Context, *api.ReadResultsRequest) (*api.ReadResultsResponse, error)
}

// Request says what to fetch, and where to. Only Job is required.
type Request struct {
	Job string
	// Dir gets a command's files, and a folder for each task of an array, named by its index. A workflow's steps
	// each get such a Dir within it, under their names. It defaults to the job's ID.
	Dir string
	// Tasks and Patterns pick tasks and files, as in [api.ListResultsRequest].
	Tasks    []*api.Array_Range
	Patterns []string
	// Overwrite replaces the files and links that differ. A folder that has anything in it is never replaced.
	Overwrite bool
	// NoWait reports the files that are still on their way from their nodes, in place of waiting for them.
	NoWait bool
	// Progress, if set, is called often, and never concurrently.
	Progress func(Progress)
}

// Progress is how far a fetch has come.
type Progress struct {
	JobID string
	// TotalBytes may grow as the listing goes on.
	Bytes, TotalBytes int64
	// PendingFiles is set while the fetch waits for files that are on their way.
	PendingFiles int64
	// OtherFetch is set while it waits for another fetch of the job into the same folder.
	OtherFetch bool
}

const (
	// Waits for files, and for another fetch, poll at intervals that double between these.
	firstPause = 20 * time.Millisecond
	maxPause   = time.Second
)

// Job fetches all that can be had of what a request picks. The error is nil only if that was everything,
// and matches [ErrIncomplete] if the report says what is missing. After any other error, the same call resumes.
// The report is nil if the job could not be found.
func Job(ctx context.Context, source Source, request Request) (*Report, error) {
	l, err := newListing(ctx, source, request)
	if err != nil {
		return nil, err
	}
	l.report.Dir = request.Dir
	if request.Dir == "" {
		l.report.Dir = l.whole.Id
	}
	t := newTransfer(ctx, l)
	err = l.walk(ctx, t.addTask, t.drain)
	if err != nil && ctx.Err() != nil {
		err = ctx.Err() // in place of its cause, which need not match it
	}
	if err := errors.Join(err, t.close(err == nil)); err != nil {
		return l.report, err
	}
	return l.report, l.report.shortfall()
}

// List passes on each file that [Job] would fetch, with its path in the folder, and writes nothing.
// Its error and its report are as those of Job.
func List(ctx context.Context, source Source, request Request, each func(index int64, path string, file *api.ResultFile) error) (*Report, error) {
	l, err := newListing(ctx, source, request)
	if err != nil {
		return nil, err
	}
	listTask := func(task *listedTask) error {
		for _, file := range task.files {
			if err := each(task.index, task.pathOf(file), file); err != nil {
				return err
			}
		}
		return nil
	}
	if err := l.walk(ctx, listTask, func() error { return nil }); err != nil {
		return l.report, err
	}
	return l.report, l.report.shortfall()
}
