// Package joblog passes on what a job's tasks wrote, for `run` and `job logs`. It prints every byte that can be
// had, in the order in which the tasks ran, and keeps count of the rest so that the command can fail for it.
package joblog

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/model/describe"
)

// Latest stands for no attempt's number in particular.
const Latest = -1

// Reader copies the logs of the attempts that a filter selects to an output, and keeps count of what is missing.
type Reader struct {
	Client *client.Client
	Out    *Output
	Filter *api.ListTasksRequest
	// Attempt is a number, or Latest.
	Attempt int32
	// Tail is how much of the end of each log to print, or 0 for all.
	Tail int64
	// Pattern, if set, keeps the lines that match it, and Lines the last so many of those. The servers pick them.
	Pattern    string
	IgnoreCase bool
	Lines      int64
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
	// began is the servers' time when they were first asked, if they are ones that search and keep rows.
	began *timestamppb.Timestamp

	mu   sync.Mutex
	gaps int
	// printed says that some line has been.
	printed bool
	// silentNodes have been waited for in vain, which is not done again for each of their logs.
	silentNodes map[string]bool
}

// printOneByOne is Print for a cluster at version 1, which takes two calls for each task.
func (r *Reader) printOneByOne(ctx context.Context, job *api.Job) error {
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
		log, w := r.open(ctx, task, attempt, stream, false), r.Out.Open(task, attempt, stream)
		err := log.copyTo(w)
		r.countGaps(log.gaps)
		if err = cmp.Or(w.Close(), err); err != nil {
			return err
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
	if describe.Failed(attempt.GetOutcome()) {
		return true
	}
	// With --no-rerun, any end can fail a task.
	return task.GetState() == api.Task_FAILED && attempt == task.GetAttempts()[len(task.GetAttempts())-1]
}

// unrecordedAttempt stands for an attempt before those that its task lists, as in a job of cluster version 1. Its log may still be found.
func unrecordedAttempt(later *api.Attempt, number int32) *api.Attempt {
	task := later.GetId()[:strings.LastIndexByte(later.GetId(), '_')+1]
	return &api.Attempt{Id: fmt.Sprint(task, number), Number: number, Outcome: api.Attempt_FAILED}
}

// count is for the first sight of a task.
func (r *Reader) count(task *api.Task) {
	if task.GetStage() == "container" {
		r.containers++
	}
	if len(task.GetAttempts()) > 0 {
		return
	}
	r.selected = true
	if task.GetStage() == "container" {
		r.noteGap(fmt.Errorf("the log of %s cannot be found: %s", describe.Task(task), cmp.Or(task.GetIncomplete(), "the servers have no record of it")))
	} else {
		r.noteGap(fmt.Errorf("%s has failed, and servers of this release do not keep enough to find its log", describe.Task(task)))
	}
}

// countUnlisted comes after the last task. At cluster version 1, a listing leaves out the containers that have no record any more.
func (r *Reader) countUnlisted(job *api.Job) {
	if job.GetKind() != "application" || r.Filter.Stage == "master" || r.began != nil {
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

// noteGap is for what is wrong with the output, and lies at no place in a log.
func (r *Reader) noteGap(gap error) {
	r.countGaps(1)
	r.Out.notef("%v", gap)
}

func (r *Reader) countGaps(gaps int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.gaps += gaps
}

// Printed reports whether anything of any log has been passed on.
func (r *Reader) Printed() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.printed
}

// Incomplete returns an error unless all that was asked for has been passed on, and only once.
func (r *Reader) Incomplete() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.gaps > 0 {
		return fmt.Errorf("the output is not whole, in %s named above", describe.Plural(r.gaps, "place"))
	}
	return nil
}
