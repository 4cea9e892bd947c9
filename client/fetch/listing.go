package fetch

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/model/ids"
	"example.com/jobtracker/internal/model/pattern"
	"example.com/jobtracker/internal/model/resultfile"
)

const tasksPerPage = 1000

// listing goes through the tasks that a request picks, and notes in the report what they lack.
type listing struct {
	Request
	source Source
	job    *api.Job
	// pending has the tasks whose undeclared files were on their way, in order.
	pending []*api.Array_Range
	// unmatched has the patterns that no file has matched so far.
	unmatched []string

	// mu guards the report's counts of files, which a transfer's writer adds to, and progress.
	mu       sync.Mutex
	report   *Report
	progress Progress
}

// listedTask is the files of one task that are safe to write.
type listedTask struct {
	index     int64
	attemptID string
	// folder is the task's within the fetch's: "" for a command.
	folder string
	files  []*api.ResultFile
	// modes has those of the listed folders, by their paths in the fetch's folder.
	modes map[string]fs.FileMode
}

func (t *listedTask) pathOf(file *api.ResultFile) string { return path.Join(t.folder, file.Path) }

func newListing(ctx context.Context, source Source, request Request) (*listing, error) {
	if err := pattern.Check("file", request.Patterns); err != nil {
		return nil, err
	}
	job, err := source.Job(ctx, &api.GetJobRequest{Id: request.Job})
	if err != nil {
		return nil, err
	}
	// It becomes part of a path.
	if _, err := ids.ParseJob(job.GetId()); err != nil {
		return nil, err
	}
	return &listing{
		Request: request, source: source, job: job, unmatched: slices.Clone(request.Patterns),
		report: &Report{JobID: job.Id, unended: !job.State.Ended()}, progress: Progress{JobID: job.Id},
	}, nil
}

// update changes the report or the progress, and tells of the progress.
func (l *listing) update(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
	if l.Progress != nil {
		l.Progress(l.progress)
	}
}

func (l *listing) fail(name string, err error) {
	l.update(func() { l.report.Failed.add(1, fmt.Sprintf("%.200s (%v)", name, err)) })
}

// walk passes on each task, and once more those whose undeclared files came later. It calls drain after each round.
func (l *listing) walk(ctx context.Context, each func(*listedTask) error, drain func() error) error {
	if err := l.list(ctx, l.Tasks, false, each); err != nil {
		return err
	}
	for pause := firstPause; ; pause = min(2*pause, maxPause) {
		if err := drain(); err != nil {
			return err
		}
		if len(l.pending) == 0 || l.NoWait {
			break
		}
		l.update(func() { l.progress.PendingFiles = l.report.Pending })
		if !loop.Sleep(ctx, pause) {
			return ctx.Err()
		}
		awaited := l.pending
		l.pending, l.report.Pending, l.progress.PendingFiles = nil, 0, 0
		for tasks := range slices.Chunk(awaited, tasksPerPage) {
			if err := l.list(ctx, tasks, true, each); err != nil {
				return err
			}
		}
	}
	l.noteUnmatched()
	return nil
}

func (l *listing) list(ctx context.Context, tasks []*api.Array_Range, again bool, each func(*listedTask) error) error {
	for token := ""; ; {
		page, err := l.source.ListResults(ctx, &api.ListResultsRequest{JobId: l.job.Id, Tasks: tasks, Patterns: l.Patterns, PageSize: tasksPerPage, PageToken: token})
		if err != nil {
			return err
		}
		l.report.Unsucceeded.add(page.UnsucceededTasks)
		for _, index := range page.UnsucceededIndexes {
			l.report.Unsucceeded.add(0, fmt.Sprint("task ", index))
		}
		for _, results := range page.Tasks {
			task := l.takeTask(results, again)
			if len(task.files) == 0 {
				continue
			}
			if err := each(task); err != nil {
				return err
			}
		}
		token = page.NextPageToken
		if token == "" {
			return nil
		}
	}
}

// takeTask notes what a task lacks, and returns the files to fetch. The second time, it has had the declared ones.
func (l *listing) takeTask(results *api.TaskResults, again bool) *listedTask {
	task := &listedTask{index: results.Index, attemptID: results.AttemptId, modes: map[string]fs.FileMode{}}
	if l.job.GetSpec().GetArray() != nil {
		task.folder = strconv.FormatInt(results.Index, 10)
	}
	if results.PendingFiles > 0 {
		l.pending = append(l.pending, &api.Array_Range{First: results.Index, Last: results.Index})
		l.report.Pending += results.PendingFiles
	} else {
		l.noteLeftOut(task, results)
	}
	paths := newPathSet(results.Files, partialFolder(l.job.Id))
	for _, file := range results.Files {
		err := paths.check(file)
		if err == nil && file.Kind == api.ResultFile_FOLDER {
			task.modes[task.pathOf(file)] = modeOf(file)
		}
		if again && file.Declared {
			continue
		}
		if err != nil {
			l.fail(strings.TrimPrefix(task.folder+"/", "/")+file.Path, err)
			continue
		}
		task.files = append(task.files, file)
		l.unmatched = slices.DeleteFunc(l.unmatched, func(p string) bool { return pattern.Matches(p, file.Path) })
	}
	return task
}

func (l *listing) noteLeftOut(task *listedTask, results *api.TaskResults) {
	inFolder := func(names []string) (paths []string) {
		for _, name := range names {
			paths = append(paths, path.Join(task.folder, name))
		}
		return paths
	}
	l.report.Skipped.addInOrder(results.SkippedFiles, inFolder(results.SkippedPaths)...)
	l.report.UnkeptReason = cmp.Or(l.report.UnkeptReason, results.UnkeptReason)
	if results.UnkeptFiles < 0 {
		l.report.Unkept.addInOrder(1, fmt.Sprint("any that task ", task.index, " left"))
	} else {
		l.report.Unkept.addInOrder(results.UnkeptFiles, inFolder(results.UnkeptPaths)...)
	}
}

func (l *listing) noteUnmatched() {
	for _, picked := range l.Tasks {
		switch {
		case hasTaskIn(l.job, picked):
		case picked.First == picked.Last:
			l.report.Unmatched.add(1, fmt.Sprint("task ", picked.First))
		default:
			l.report.Unmatched.add(1, fmt.Sprintf("tasks %d-%d", picked.First, picked.Last))
		}
	}
	for _, p := range l.unmatched {
		l.report.Unmatched.add(1, "the pattern "+p)
	}
}

func hasTaskIn(job *api.Job, picked *api.Array_Range) bool {
	array := job.GetSpec().GetArray()
	ranges := array.GetRanges()
	if array == nil {
		ranges = []*api.Array_Range{{}}
	} else if array.Lines != nil {
		ranges = []*api.Array_Range{{First: 1, Last: array.Lines.Count}}
	}
	only := []*api.Array_Range{picked}
	for _, r := range ranges {
		step := max(r.Step, 1)
		start := r.First + max(picked.First-r.First, 0)/step*step
		for index := start; index <= min(r.Last, picked.Last); index += step {
			if resultfile.Covers(only, index) {
				return true
			}
		}
	}
	return false
}
