// Package joblog passes on what a job's tasks wrote, for `run` and `job logs`. It prints every byte that can be
// had, in the order in which the tasks ran, and keeps count of the rest so that the command can fail for it.
package joblog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/model/describe"
)

const (
	// Latest stands for no attempt's number in particular.
	Latest = -1
	// maxNamedGaps bounds the logs that are named as incomplete. The rest are counted.
	maxNamedGaps = 20
)

// Reader copies the logs of the attempts that a filter selects to an output, and keeps count of what is missing.
type Reader struct {
	Client *client.Client
	Out    *Output
	Filter *api.ListTasksRequest
	// Attempt is a number, or Latest.
	Attempt int32
	// Tail is how much of the end of each log to print, or 0 for all.
	Tail int64
	// EveryAttempt has Follow include those that were over before their task was first seen.
	EveryAttempt bool
	// Pipe, if set, makes Follow the reader for which the tasks of a piped job wait.
	Pipe *client.Pipe
	// consumes says that it is: a cluster at version 1 pipes no job.
	consumes bool

	last *api.Attempt
	// selected says that some attempt has passed the filter.
	selected bool
	// containers counts those that were listed, of an application.
	containers int64

	mu   sync.Mutex
	gaps int
	// silentNodes have been waited for in vain, which is not done again for each of their logs.
	silentNodes map[string]bool
}

// Print prints what there is of the latest selected attempt of each task.
func (r *Reader) Print(ctx context.Context, job *api.Job) error {
	r.Filter.PageSize = listPage
	for task, err := range r.Client.Tasks(ctx, r.Filter) {
		if err != nil {
			return err
		}
		r.count(task)
		if attempts := r.attemptsOf(task); len(attempts) > 0 {
			if err := r.printAttempt(ctx, task, attempts[len(attempts)-1]); err != nil {
				return err
			}
		}
	}
	r.countUnlisted(job)
	return nil
}

func (r *Reader) printAttempt(ctx context.Context, task *api.Task, attempt *api.Attempt) error {
	for _, stream := range []api.LogStream{api.LogStream_STDOUT, api.LogStream_STDERR} {
		if r.Out.To[stream] == nil {
			continue
		}
		log, w := r.open(ctx, attempt, stream, false), r.Out.Open(task, attempt, stream)
		_, err := io.Copy(w, log)
		if gap, err := r.gapIn(attempt, stream, log, cmp.Or(w.Close(), err)); err != nil {
			return err
		} else if gap != nil {
			r.noteGap(gap)
		}
	}
	return nil
}

// Selected reports whether any attempt has passed the filter.
func (r *Reader) Selected() bool { return r.selected }

// Last returns the latest attempt of the last task that Follow has seen.
func (r *Reader) Last() *api.Attempt { return r.last }

// attemptsOf returns those of a task's attempts that the filter selects, oldest first.
func (r *Reader) attemptsOf(task *api.Task) []*api.Attempt {
	attempts := slices.Clone(task.GetAttempts())
	if len(attempts) > 0 && r.Attempt != Latest && r.Attempt < attempts[0].GetNumber() && task.GetStage() == "task" {
		attempts = []*api.Attempt{unrecordedAttempt(attempts[0], r.Attempt)}
	}
	attempts = slices.DeleteFunc(attempts, func(attempt *api.Attempt) bool {
		return r.Attempt != Latest && attempt.GetNumber() != r.Attempt || r.Filter.WithFailures && !failedAttempt(task, attempt)
	})
	r.selected = r.selected || len(attempts) > 0
	return attempts
}

func failedAttempt(task *api.Task, attempt *api.Attempt) bool {
	switch outcome := attempt.GetOutcome(); {
	case describe.OwnFailure(outcome), outcome == api.Attempt_FAILED, outcome == api.Attempt_NODE_LOST, outcome == api.Attempt_NODE_FAULT:
		return true
	}
	// With --no-rerun, any end can fail a task.
	return task.GetState() == api.Task_FAILED && attempt == task.GetAttempts()[len(task.GetAttempts())-1]
}

// unrecordedAttempt stands for an attempt before those that the servers keep. Its node may still have its log.
func unrecordedAttempt(later *api.Attempt, number int32) *api.Attempt {
	task := later.GetId()[:strings.LastIndexByte(later.GetId(), '_')+1]
	return &api.Attempt{Id: fmt.Sprint(task, number), Number: number, Outcome: api.Attempt_FAILED}
}

// count is for the first sight of a task.
func (r *Reader) count(task *api.Task) {
	if task.GetStage() == "container" {
		r.containers++
	}
	if len(task.GetAttempts()) == 0 {
		r.selected = true
		r.noteGap(fmt.Errorf("%s has failed, and servers of this release do not keep enough to find its log", describe.Task(task)))
	}
}

// countUnlisted comes after the last task. A listing leaves out the containers that have no record any more.
func (r *Reader) countUnlisted(job *api.Job) {
	if job.GetKind() != "application" || r.Filter.Stage == "master" {
		return
	}
	granted := job.GetStages()[1].GetAttempts()
	switch index := r.Filter.Index; {
	case index != nil && *index >= recordedContainers && *index < granted && r.containers == 0:
		r.selected = true
		r.noteGap(fmt.Errorf("the servers keep no record of container %d, so its log cannot be found", *index))
	case index == nil && granted > recordedContainers && r.containers < granted:
		r.selected = true
		r.noteGap(fmt.Errorf("the servers keep no record of the containers after the first %d, so their logs cannot be found", recordedContainers))
	}
}

// recordedContainers is how many of an application's containers keep their records once they have ended.
const recordedContainers = 10_000

func (r *Reader) open(ctx context.Context, attempt *api.Attempt, stream api.LogStream, follow bool) *client.LogReader {
	log := r.Client.Log(ctx, &api.ReadLogRequest{AttemptId: attempt.GetId(), Stream: stream, Offset: -r.Tail, Wait: follow, Consume: r.consumes})
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.silentNodes[attempt.GetNode()] {
		log.Patience = 0
	}
	return log
}

// gapIn sorts the error of a copy: a gap in this log alone, or a failure that would meet every log.
func (r *Reader) gapIn(attempt *api.Attempt, stream api.LogStream, log *client.LogReader, err error) (gap, failure error) {
	if err == nil || !errors.Is(err, client.ErrLogIncomplete) && !errors.Is(err, client.ErrNotFound) {
		return nil, err
	}
	if log.Notice() != "" {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.silentNodes == nil {
			r.silentNodes = map[string]bool{}
		}
		r.silentNodes[attempt.GetNode()] = true
	}
	return fmt.Errorf("%s of %s: %w", strings.ToLower(stream.String()), attempt.GetId(), err), nil
}

func (r *Reader) noteGap(gap error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.gaps++; r.gaps <= maxNamedGaps {
		r.Out.notef("%v", gap)
	}
}

// Incomplete returns an error unless all that was asked for has been passed on, and only once.
func (r *Reader) Incomplete() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.gaps > maxNamedGaps:
		return fmt.Errorf("the output is not whole, in %d places, of which the first %d are named above", r.gaps, maxNamedGaps)
	case r.gaps > 0:
		return fmt.Errorf("the output is not whole, in %s named above", describe.Plural(r.gaps, "place"))
	}
	return nil
}
