package joblog

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/terminal"
	"example.com/jobtracker/internal/model/describe"
)

// Searches reports whether only some lines are wanted, which needs cluster version 2.
func (r *Reader) Searches() bool { return r.Pattern != "" || r.Lines > 0 }

func (r *Reader) searchRequest() *api.SearchLogsRequest {
	request := &api.SearchLogsRequest{
		JobId: r.Filter.JobId, Stage: r.Filter.Stage, Index: r.Filter.Index, Failed: r.Filter.WithFailures,
		TailBytes: r.Tail, Pattern: r.Pattern, IgnoreCase: r.IgnoreCase, Lines: r.Lines,
	}
	if r.Attempt != Latest {
		request.Attempt = &r.Attempt
	}
	if r.Out.To[api.LogStream_STDOUT] == nil {
		request.Stream = api.LogStream_STDERR.Enum()
	} else if r.Out.To[api.LogStream_STDERR] == nil {
		request.Stream = api.LogStream_STDOUT.Enum()
	}
	return request
}

// Print prints what there is of the latest selected attempt of each task.
func (r *Reader) Print(ctx context.Context, job *api.Job) error {
	if job.GetKind() == "workflow" {
		return r.printSteps(ctx, job)
	}
	search, start := r.Client.SearchLogs(ctx, r.searchRequest()), time.Now()
	search.OnPage = func(page *api.SearchLogsResponse) {
		r.selected = page.GetAttempts() > 0
		betweenLines := r.Out.Many || !r.Printed()
		if r.Searches() && betweenLines && r.Out.Progress.Live() && time.Since(start) > terminal.QuietFor {
			r.Out.Progress.Show(terminal.Step{Label: "searching", Detail: describe.Plural(page.GetAttempts(), "task") + " so far"})
		}
	}
	defer r.Out.Progress.Clear()

	parts := &lookahead{source: search}
	err := parts.fetch()
	if errors.Is(err, client.ErrVersionMismatch) && !r.Searches() {
		return r.printOneByOne(ctx, job)
	}
	for err == nil && parts.next != nil {
		first := parts.next
		task, attempt := &api.Task{Stage: first.GetStage(), Index: first.GetIndex()}, &api.Attempt{Id: first.GetAttemptId(), Number: first.GetAttempt()}
		log := &openLog{Reader: r, lookahead: parts, task: task, attempt: attempt, stream: first.GetStream()}
		log.isOwn = func(part *api.LogPart) bool {
			return part.GetIndex() == first.GetIndex() && part.GetStage() == first.GetStage() && part.GetStream() == first.GetStream()
		}
		w := r.Out.Open(task, attempt, log.stream)
		err = log.copyTo(w)
		err = cmp.Or(w.Close(), err)
		r.countGaps(log.gaps)
	}
	return err
}

// PrepareToFollow has a search refused before its job has started, and notes which attempts have.
func (r *Reader) PrepareToFollow(ctx context.Context, job *api.Job) error {
	if !r.Searches() && !r.Filter.WithFailures {
		return nil
	}
	request := r.searchRequest()
	request.Index = new(int64(math.MaxInt64)) // No task has it.
	if steps := job.GetSteps(); len(steps) > 0 {
		request.JobId = steps[0].GetJobId()
	}
	search := r.Client.SearchLogs(ctx, request)
	search.OnPage = func(page *api.SearchLogsResponse) { r.began = page.GetTime() }
	_, err := search.Next()
	if errors.Is(err, io.EOF) || errors.Is(err, client.ErrVersionMismatch) && !r.Searches() {
		return nil
	}
	return err
}

// followSearch follows the chosen lines of one log. Of an attempt that starts meanwhile, all that match are new.
func (r *Reader) followSearch(ctx context.Context, task *api.Task, attempt *api.Attempt, stream api.LogStream) *client.LogSearch {
	request := r.searchRequest()
	request.Stage, request.Index, request.Attempt, request.Stream = task.GetStage(), new(task.GetIndex()), new(attempt.GetNumber()), &stream
	request.Follow, request.Failed = true, false
	if attempt.GetStartTime().AsTime().After(r.began.AsTime()) {
		request.Lines, request.TailBytes = 0, 0
	}
	return r.Client.SearchLogs(ctx, request)
}
