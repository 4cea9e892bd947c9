package fetch

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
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
	whole  *api.Job
	// part changes only while no file is under way.
	part part
	// pending has the tasks whose undeclared files were on their way, in order.
	pending []*api.Array_Range
	// unmatched has the patterns that no file has matched so far.
	unmatched []string

	// mu guards the report's counts of files, which a transfer's writer adds to, and progress.
	mu       sync.Mutex
	report   *Report
	progress Progress
}

// part is the job whose tasks are being listed: the whole, or one step of a workflow.
type part struct {
	jobID string
	// step is also its folder.
	step    string
	isArray bool
}

// nameOf names one of its tasks in a report.
func (p part) nameOf(index int64) string {
	switch {
	case p.step == "":
		return fmt.Sprint("task ", index)
	case p.isArray:
		return fmt.Sprintf("task %d of step %s", index, p.step)
	}
	return "step " + p.step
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
	if len(job.Steps) > 0 && len(request.Tasks) > 0 {
		return nil, fmt.Errorf("%[1]s is a workflow, and its steps have the tasks; name one as %[1]s/STEP", job.Id)
	}
	return &listing{
		Request: request, source: source, whole: job, unmatched: slices.Clone(request.Patterns),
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

// walk passes on each task of the job, or of its steps. It calls drain after each round.
func (l *listing) walk(ctx context.Context, each func(*listedTask) error, drain func() error) error {
	parts, err := l.parts()
	if err != nil {
		return err
	}
	for _, l.part = range parts {
		if err := l.walkPart(ctx, each, drain); err != nil {
			return err
		}
	}
	l.noteUnmatched()
	return nil
}

// parts notes in the report the steps that have nothing to list, since they have not succeeded. Nobody misses one that was skipped.
func (l *listing) parts() (parts []part, _ error) {
	if len(l.whole.Steps) == 0 {
		return []part{{jobID: l.whole.Id, isArray: l.whole.GetSpec().GetArray() != nil}}, nil
	}
	skipped := 0
	for _, step := range l.whole.Steps {
		switch {
		case !filepath.IsLocal(step.Name) || path.Base(step.Name) != step.Name || step.Name[0] == '.':
			return nil, fmt.Errorf("%.64q cannot name a step's folder", step.Name)
		case step.Results != nil:
			parts = append(parts, part{step.JobId, step.Name, step.Kind == "array"})
		case step.Skipped:
			skipped++
		case step.State != api.Job_SUCCEEDED:
			l.report.Unsucceeded.add(max(step.Tasks-step.SucceededTasks, 1), "step "+step.Name)
		}
	}
	if skipped > 0 && l.whole.State == api.Job_KILLED && l.report.Unsucceeded.Count == 0 {
		l.report.Unsucceeded.add(int64(skipped), "the steps that were skipped")
	}
	return parts, nil
}

// walkPart passes on each task, and once more those whose undeclared files came later.
func (l *listing) walkPart(ctx context.Context, each func(*listedTask) error, drain func() error) error {
	l.pending = nil
	if err := l.list(ctx, l.Tasks, false, each); err != nil {
		return err
	}
	for pause := firstPause; ; pause = min(2*pause, maxPause) {
		if err := drain(); err != nil {
			return err
		}
		if len(l.pending) == 0 || l.NoWait {
			return nil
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
}

func (l *listing) list(ctx context.Context, tasks []*api.Array_Range, again bool, each func(*listedTask) error) error {
	for token := ""; ; {
		page, err := l.source.ListResults(ctx, &api.ListResultsRequest{JobId: l.part.jobID, Tasks: tasks, Patterns: l.Patterns, PageSize: tasksPerPage, PageToken: token})
		if err != nil {
			return err
		}
		l.report.Unsucceeded.add(page.UnsucceededTasks)
		for _, index := range page.UnsucceededIndexes {
			l.report.Unsucceeded.add(0, l.part.nameOf(index))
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
	task := &listedTask{index: results.Index, attemptID: results.AttemptId, folder: l.part.step, modes: map[string]fs.FileMode{}}
	if l.part.isArray {
		task.folder = path.Join(task.folder, strconv.FormatInt(results.Index, 10))
	}
	if results.PendingFiles > 0 {
		l.pending = append(l.pending, &api.Array_Range{First: results.Index, Last: results.Index})
		l.report.Pending += results.PendingFiles
	} else {
		l.noteLeftOut(task, results)
	}
	paths := newPathSet(results.Files, partialFolder(l.whole.Id))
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
		l.report.Unkept.addInOrder(1, "any that "+l.part.nameOf(task.index)+" left")
	} else {
		l.report.Unkept.addInOrder(results.UnkeptFiles, inFolder(results.UnkeptPaths)...)
	}
}

func (l *listing) noteUnmatched() {
	for _, picked := range l.Tasks {
		switch {
		case hasTaskIn(l.whole, picked):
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
