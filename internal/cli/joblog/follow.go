package joblog

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/terminal"
)

const (
	// maxFollowed bounds the attempts that are read at once. Others are shown as those end.
	maxFollowed = 128
	followEvery = 250 * time.Millisecond
	listPage    = 1000
)

// follower prints the output of a job's tasks as it comes. Attempts that run side by side print side by side,
// and one that started after another had ended prints after all of the other.
type follower struct {
	*Reader

	// retries is the job's own number. once says that a task's stdout is data, to which a rerun must add no copy.
	retries int32
	once    bool

	tasks map[taskKey]*followedTask

	fail    context.CancelCauseFunc
	workers sync.WaitGroup
	slots   chan struct{}
	// printed is closed once all is printed of the attempts that are known to have ended.
	printed chan struct{}
}

// Follow returns the job once it has ended and its output is printed. See [Reader.Incomplete] for what was not.
// Meanwhile, progress gets the job whenever a line of progress would not be in the output's way.
func (r *Reader) Follow(ctx context.Context, progress func(*api.Job)) (*api.Job, error) {
	f := &follower{Reader: r}
	ctx, f.fail = context.WithCancelCause(ctx)
	defer f.workers.Wait()
	defer f.fail(nil)
	f.tasks, f.slots, f.printed = map[taskKey]*followedTask{}, make(chan struct{}, maxFollowed), make(chan struct{})
	close(f.printed)

	job, err := f.followUntilEnd(ctx, progress)
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	for _, task := range f.tasks {
		f.closeStdout(task)
	}
	f.workers.Wait()
	f.countUnlisted(job)
	return job, context.Cause(ctx)
}

// followUntilEnd reads each attempt as it is seen, until the job has ended.
func (f *follower) followUntilEnd(ctx context.Context, progress func(*api.Job)) (*api.Job, error) {
	start := time.Now()
	showProgress := func(job *api.Job) {
		if time.Since(start) > terminal.QuietFor && (job.GetState() == api.Job_PREP || f.Out.Many && f.Out.Progress.Live()) {
			f.Out.betweenWrites(func() { progress(job) })
		}
	}
	job, err := f.Client.WaitStarted(ctx, f.Filter.JobId, showProgress)
	if err != nil {
		return nil, err
	}
	f.Out.Progress.Clear()
	f.consumes = f.Pipe != nil && job.GetSpec().GetSubmitter().GetPiped()
	indexes := &window{}
	if job.GetSpec().GetCommand() != nil && !f.Filter.WithFailures && f.Filter.Stage == "" {
		indexes = newWindow(job.GetSpec().GetArray(), f.Filter.Index)
		if f.Attempt == Latest {
			f.retries = job.GetSpec().GetRetries()
			f.once = f.retries == 0 && f.Tail == 0 && !f.Searches() && f.Out.WriteJSON == nil && f.Out.To[api.LogStream_STDOUT] != nil
		}
		if job, err := f.followByIndex(ctx, indexes, showProgress); job != nil || err != nil {
			return job, err
		}
	}
	return f.followByListing(ctx, job, indexes, showProgress)
}

// followByIndex follows a command or an array with no listing, which could be made to wait by other users' listings.
// It returns no job if a server is too old for that.
func (f *follower) followByIndex(ctx context.Context, indexes *window, showProgress func(*api.Job)) (*api.Job, error) {
	sawFailure := false
	// behind says that there is more to see already, so the next poll does not wait. For one command, that is only the first.
	behind := true
	for {
		request := &api.WaitJobRequest{Id: f.Filter.JobId, MaxWait: durationpb.New(followEvery), TaskIndexes: indexes.fill()}
		if behind {
			request.MaxWait = durationpb.New(0)
		}
		response, err := f.Client.Poll(ctx, request)
		if err != nil || response.GetTasks() == nil && len(request.TaskIndexes) > 0 {
			return nil, err
		}
		job, tasks := response.GetJob(), response.GetTasks().GetTasks()
		cutShort := indexes.advance(tasks)
		heldBack := f.readNewAttempts(ctx, tasks, cutShort)
		dropped := false
		for _, task := range tasks {
			if task.GetState() == api.Task_WAITING && !heldBack[task] && !job.GetState().Ended() {
				indexes.setAside(task.GetIndex())
			}
			if (taskIsOver(task) || job.GetState().Ended()) && !heldBack[task] {
				dropped = true
				key := taskKey{task.GetStage(), task.GetIndex()}
				f.closeStdout(f.tasks[key])
				delete(f.tasks, key)
				indexes.drop(task.GetIndex())
				sawFailure = sawFailure || task.GetState() != api.Task_SUCCEEDED
			}
		}
		if dropped && f.consumes {
			progress := indexes.progress()
			f.inPrintOrder(func() { f.Pipe.SetProgress(progress) })
		}
		behind = cutShort || job.GetState().Ended() && (indexes.stalled || len(indexes.aside) > 0)
		if !behind && job.GetState().Ended() {
			if sawFailure && job.GetState() == api.Job_SUCCEEDED {
				f.noteGap(errors.New("the job was retried meanwhile, and the output of the tasks that ran again is missing"))
			}
			return job, nil
		}
		showProgress(job)
	}
}

func taskIsOver(task *api.Task) bool {
	return task.GetState() != api.Task_RUNNING && task.GetState() != api.Task_WAITING
}

// followByListing lists the tasks again whenever they have changed. It skips those that have passed through a window.
func (f *follower) followByListing(ctx context.Context, job *api.Job, indexes *window, showProgress func(*api.Job)) (*api.Job, error) {
	var (
		listedAt int64
		nextList time.Time
	)
	list := func(job *api.Job) error {
		began := time.Now()
		// Listing a large job is costly, so it gets a fraction of the time.
		defer func() { nextList = time.Now().Add(min(4*time.Since(began), 5*time.Second)) }()
		var page []*api.Task
		f.Filter.PageSize = listPage
		for task, err := range f.Client.Tasks(ctx, f.Filter) {
			if err != nil {
				return err
			}
			if !indexes.dropped(task.GetIndex()) {
				page = append(page, task)
			}
			if len(page) == listPage {
				f.readNewAttempts(ctx, page, false)
				page = nil
			}
		}
		f.readNewAttempts(ctx, page, false)
		listedAt = changeCount(job)
		return nil
	}
	if !job.GetState().Ended() {
		_ = list(job) // what fails now is made up for at the end
		var err error
		job, err = f.Client.Wait(ctx, f.Filter.JobId, func(job *api.Job) {
			if (changeCount(job) != listedAt || f.Filter.WithFailures) && time.Now().After(nextList) {
				_ = list(job)
			}
			showProgress(job)
		})
		if err != nil {
			return nil, err
		}
	}
	// The job's end is the last that there is to see, so this listing outlasts an outage as the wait does.
	for {
		if err := list(job); !errors.Is(err, client.ErrTryAgain) || ctx.Err() != nil {
			return job, err
		}
		select {
		case <-time.After(followEvery):
		case <-ctx.Done():
		}
	}
}

// changeCount rises when an attempt starts or a task stops running.
func changeCount(job *api.Job) (n int64) {
	for _, stage := range job.GetStages() {
		n += 2*stage.GetAttempts() - stage.GetRunning()
	}
	return n
}
