package localrun

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/ids"
)

// Kept is the results of one job or workflow of the local runner, with the calls that a fetch makes. It is safe for concurrent use.
type Kept struct {
	job *api.Job
	dir string

	mu sync.Mutex
	// opened is by the ID of the job, or of a step.
	opened map[string]*keptTasks
}

// OpenKept finds a job by its ID, the number at the end of that, or "last"; and a step by one of those and /STEP.
func OpenKept(ref string) (*Kept, error) {
	all, err := keptDir()
	if err != nil {
		return nil, err
	}
	ref, stepName, isStep := strings.Cut(ref, "/")
	id, err := findKept(all, ref)
	if err != nil {
		return nil, err
	}
	k := &Kept{dir: filepath.Join(all, id), opened: map[string]*keptTasks{}}
	k.job, err = readJobFile(k.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("the workflow %s is still running, or its runner was killed", id)
	} else if err != nil {
		return nil, damaged(k.dir, err)
	}
	if isStep {
		i := slices.IndexFunc(k.job.Steps, func(step *api.StepStatus) bool { return step.Name == stepName && step.Results != nil })
		if i < 0 {
			return nil, fmt.Errorf("%s has no step %.64q that has left files", id, stepName)
		}
		id = k.job.Steps[i].JobId
	} else if len(k.job.Steps) > 0 {
		return k, nil
	}
	tasks, err := k.tasksOf(id)
	if err != nil {
		return nil, err
	}
	k.job = tasks.job
	return k, nil
}

func damaged(dir string, err error) error {
	return fmt.Errorf("the results in %s are damaged, or a newer jobtracker has kept them: %w", dir, err)
}

func readJobFile(dir string) (*api.Job, error) {
	encoded, err := os.ReadFile(filepath.Join(dir, jobFile))
	job := &api.Job{}
	return job, cmp.Or(err, proto.Unmarshal(encoded, job))
}

func (k *Kept) tasksOf(id string) (tasks *keptTasks, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.opened[id] != nil {
		return k.opened[id], nil
	}
	dir := k.dir
	if id != filepath.Base(dir) {
		dir = filepath.Join(dir, filepath.Base(id))
	}
	if tasks, err = openTasks(dir); err == nil {
		k.opened[id] = tasks
	}
	return tasks, err
}

// Close lets the job be pruned.
func (k *Kept) Close() {
	for _, tasks := range k.opened {
		tasks.close()
	}
}

// Job returns the job's ID, state and indexes or steps, and the size of its results.
func (k *Kept) Job(context.Context, *api.GetJobRequest) (*api.Job, error) { return k.job, nil }

// ListResults is that of ResultService.
func (k *Kept) ListResults(ctx context.Context, r *api.ListResultsRequest) (*api.ListResultsResponse, error) {
	tasks, err := k.tasksOf(r.JobId)
	if err != nil {
		return nil, err
	}
	return tasks.ListResults(ctx, r)
}

// ReadResults is that of ResultService.
func (k *Kept) ReadResults(ctx context.Context, r *api.ReadResultsRequest) (*api.ReadResultsResponse, error) {
	tasks, err := k.tasksOf(r.JobId)
	if err != nil {
		return nil, err
	}
	return tasks.ReadResults(ctx, r)
}

func findKept(dir, ref string) (string, error) {
	wanted := ref
	if ref == lastLink {
		wanted, _ = os.Readlink(filepath.Join(dir, lastLink)) // With no link, nothing matches.
	}
	jobs := listKept(dir)
	number, notNumber := strconv.ParseUint(ref, 10, 64)
	for _, job := range jobs {
		id, _ := ids.ParseJob(job.id) // listKept has checked it.
		if job.id == wanted || notNumber == nil && id.Seq == number {
			return job.id, nil
		}
	}
	problem := fmt.Sprintf("the local runner has no files of job %.64q", ref)
	if ref == lastLink {
		problem = "the local runner's last job has left no files"
	}
	var newest []string
	for _, job := range jobs[:min(len(jobs), 3)] {
		newest = append(newest, job.id)
	}
	if len(newest) > 0 {
		problem += " (the newest that it has are of " + strings.Join(newest, ", ") + ")"
	}
	return "", errors.New(problem)
}
