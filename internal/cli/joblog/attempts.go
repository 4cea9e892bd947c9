package joblog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"example.com/jobtracker/api"
)

type taskKey struct {
	stage string
	index int64
}

type followedTask struct {
	// seen has the numbers of the attempts that have been read or skipped.
	seen []int32
	// reading has those of them that were running when last seen.
	reading []*attemptReader
	// stdout spans the task's attempts, if it is to be printed once.
	stdout *onceWriter
}

// attemptReader copies the two streams of an attempt.
type attemptReader struct {
	attempt *api.Attempt
	done    chan struct{}
	// gaps counts those in each stream, which have been stated where they lie.
	gaps [2]int
}

// newAttempt is one that has yet to be read.
type newAttempt struct {
	task     *api.Task
	followed *followedTask
	attempt  *api.Attempt
	previous *api.Attempt
	started  time.Time
}

// readNewAttempts starts to read the new attempts of tasks, which are in order of index and were all seen at one moment. If later
// tasks may have started too, it holds back the reruns that could have started after those, and returns their tasks.
func (f *follower) readNewAttempts(ctx context.Context, tasks []*api.Task, moreStarted bool) (heldBack map[*api.Task]bool) {
	var (
		unseen []newAttempt
		// Tasks start in order of index, whatever the clocks say, and some have no times on record.
		latestFirst time.Time
	)
	for _, task := range tasks {
		key := taskKey{task.GetStage(), task.GetIndex()}
		followed, known := f.tasks[key]
		if !known {
			followed = &followedTask{}
			f.tasks[key] = followed
			f.count(task)
		}
		followed.reading = slices.DeleteFunc(followed.reading, func(reader *attemptReader) bool { return f.finishIfEnded(task, followed, reader) })
		attempts := f.unseenAttempts(task, followed, !known && !f.EveryAttempt)
		var started time.Time
		for i, n := range attempts {
			started = later(started, n.attempt.GetStartTime().AsTime())
			if i == 0 && !known {
				started = later(started, latestFirst)
				latestFirst = started
			}
			n.started = started
			unseen = append(unseen, n)
		}
	}
	slices.SortStableFunc(unseen, func(a, b newAttempt) int { return a.started.Compare(b.started) })
	heldBack = map[*api.Task]bool{}
	for _, n := range unseen {
		if moreStarted && !latestFirst.IsZero() && n.started.After(latestFirst) {
			heldBack[n.task] = true
			continue
		}
		n.followed.seen = append(n.followed.seen, n.attempt.GetNumber())
		if reader := f.startReading(ctx, n); !f.finishIfEnded(n.task, n.followed, reader) {
			n.followed.reading = append(n.followed.reading, reader)
		}
	}
	return heldBack
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

func (f *follower) unseenAttempts(task *api.Task, followed *followedTask, onlyLatest bool) (unseen []newAttempt) {
	attempts := f.attemptsOf(task)
	if len(attempts) == 0 {
		return nil
	}
	f.last = attempts[len(attempts)-1]
	// Quick retries push earlier attempts off the record before they are seen.
	oldest := attempts[0]
	for number := oldest.GetNumber() - 1; number >= max(oldest.GetNumber()-f.retries, 0); number-- {
		attempts = slices.Insert(attempts, 0, unrecordedAttempt(oldest, number))
	}
	for i, attempt := range attempts {
		switch {
		case slices.Contains(followed.seen, attempt.GetNumber()):
		case onlyLatest && attempt != f.last:
			followed.seen = append(followed.seen, attempt.GetNumber())
		default:
			n := newAttempt{task: task, followed: followed, attempt: attempt}
			if i > 0 && !onlyLatest && !attempt.GetSpeculative() {
				n.previous = attempts[i-1]
			}
			unseen = append(unseen, n)
		}
	}
	return unseen
}

// startReading begins to copy an attempt's logs, once there is a slot for it.
func (f *follower) startReading(ctx context.Context, n newAttempt) *attemptReader {
	reader := &attemptReader{attempt: n.attempt, done: make(chan struct{})}
	if n.previous != nil {
		f.inPrintOrder(func() { f.Out.NoteRestart(n.task, n.previous) })
	}
	if f.once && n.followed.stdout == nil {
		n.followed.stdout = &onceWriter{open: func() io.WriteCloser { return f.Out.Open(n.task, nil, api.LogStream_STDOUT) }}
	}
	turn, stdout := f.printed, n.followed.stdout
	f.slots <- struct{}{}
	f.workers.Go(func() {
		defer close(reader.done)
		defer func() { <-f.slots }()
		var streams sync.WaitGroup
		for stream, to := range f.Out.To {
			if to != nil {
				streams.Go(func() { reader.gaps[stream] = f.copyStream(ctx, n, api.LogStream(stream), stdout, turn) })
			}
		}
		streams.Wait()
		<-turn // Even with nothing to print, it is not done before the attempts ahead of it.
	})
	return reader
}

// copyStream returns how many gaps a log has. Any other trouble ends the following.
func (f *follower) copyStream(ctx context.Context, n newAttempt, stream api.LogStream, stdout *onceWriter, turn <-chan struct{}) (gaps int) {
	once := f.once && stream == api.LogStream_STDOUT
	if once && n.attempt != n.task.GetAttempts()[len(n.task.GetAttempts())-1] {
		return 0 // A later attempt has taken its place.
	}
	log := f.open(ctx, n.task, n.attempt, stream, true)
	// The first piece is fetched while earlier attempts print, so that many short tasks do not wait on each other's calls.
	err := log.fetch()
	<-turn
	switch {
	case err != nil:
	case once:
		stdout.restart()
		if err = log.copyTo(stdout); errors.Is(err, errOutputDiffers) {
			f.noteMix(n.attempt)
			if err = stdout.Close(); err == nil {
				log = f.open(ctx, n.task, n.attempt, stream, true)
				err = log.copyTo(stdout)
			}
		}
	default:
		w := f.Out.Open(n.task, n.attempt, stream)
		err = log.copyTo(w)
		err = cmp.Or(w.Close(), err)
	}
	if err != nil {
		f.fail(err)
	}
	return log.gaps
}

func (f *follower) noteMix(attempt *api.Attempt) {
	f.noteGap(fmt.Errorf("%s does not repeat what was printed of an earlier attempt, so stdout holds a mix; 'jobtracker job logs' prints the last attempt alone", attempt.GetId()))
}

// finishIfEnded reports whether a reader's attempt has ended. If so, whatever starts from now on prints after it.
func (f *follower) finishIfEnded(task *api.Task, followed *followedTask, reader *attemptReader) bool {
	attempt, attempts := reader.attempt, task.GetAttempts()
	i := slices.IndexFunc(attempts, func(a *api.Attempt) bool { return a.GetId() == attempt.GetId() })
	if i >= 0 {
		attempt = attempts[i]
		if attempt.GetOutcome() == api.Attempt_RUNNING {
			return false
		}
	}
	// What the cluster has cut off and runs again is no part of the job's result.
	replaced := (i < len(attempts)-1 || task.GetState() == api.Task_WAITING) && interrupted(attempt)
	stdout := followed.stdout
	f.inPrintOrder(func() {
		<-reader.done
		if !replaced {
			f.countGaps(reader.gaps[api.LogStream_STDOUT] + reader.gaps[api.LogStream_STDERR])
		}
		if attempt.GetOutcome() == api.Attempt_SUCCEEDED {
			f.Out.NoteSuccess(task, attempt)
			if stdout != nil && stdout.behind() && reader.gaps[api.LogStream_STDOUT] == 0 {
				f.noteMix(attempt)
			}
		}
	})
	if taskIsOver(task) && i == len(attempts)-1 {
		f.closeStdout(followed)
	}
	return true
}

func interrupted(attempt *api.Attempt) bool {
	switch attempt.GetOutcome() {
	case api.Attempt_KILLED, api.Attempt_PREEMPTED, api.Attempt_DRAINED, api.Attempt_NODE_LOST, api.Attempt_NODE_FAULT:
		return true
	}
	return false
}

// closeStdout ends a task's last line, once no attempt can follow.
func (f *follower) closeStdout(task *followedTask) {
	if stdout := task.stdout; stdout != nil {
		task.stdout = nil
		f.inPrintOrder(func() {
			if err := stdout.Close(); err != nil {
				f.fail(err)
			}
		})
	}
}

// inPrintOrder does something once all that is known to have ended is printed, and before any attempt that starts later.
func (f *follower) inPrintOrder(do func()) {
	before, after := f.printed, make(chan struct{})
	f.printed = after
	f.workers.Go(func() {
		defer close(after)
		<-before
		do()
	})
}
