package localrun

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/ids"
	"example.com/jobtracker/internal/model/resultfile"
	"example.com/jobtracker/internal/model/statepb"
)

// Each job that has left something has a folder, named by its ID, with three files. Their names give their format's version.
const (
	// jobFile is an api.Job.
	jobFile = "job.v1"
	// tasksFile has an api.TaskResults for each task that has succeeded, each after its length.
	tasksFile = "tasks.v1"
	// contentFile has the files' bytes, at their positions. Whoever uses the folder holds a shared lock on it.
	contentFile = "content.v1"
	// lastLink lies beside those folders, and leads to that of the latest job, if it has one.
	lastLink = "last"

	maxKeptBytes = 10 << 30
	maxKeptJobs  = 1000
	keptFor      = 7 * 24 * time.Hour
)

func keptDir() (string, error) {
	state := os.Getenv("XDG_STATE_HOME")
	if !filepath.IsAbs(state) {
		state = filepath.Join(os.Getenv("HOME"), ".local", "state")
	}
	if !filepath.IsAbs(state) {
		return "", errors.New("the local runner has no folder for results; set HOME or XDG_STATE_HOME")
	}
	return filepath.Join(state, "jobtracker", "results"), nil
}

// markInUse keeps a job from being pruned while its content is open, on file systems that have locks.
func markInUse(content *os.File) { _ = syscall.Flock(int(content.Fd()), syscall.LOCK_SH) }

// keptJob is one job's folder.
type keptJob struct {
	id      string
	size    int64
	changed time.Time
}

// listKept returns the newest first.
func listKept(dir string) (jobs []keptJob) {
	entries, _ := os.ReadDir(dir) // With no folder, there are none.
	for _, entry := range entries {
		if _, err := ids.ParseJob(entry.Name()); err != nil {
			continue
		}
		job := keptJob{id: entry.Name()}
		for _, name := range []string{".", tasksFile, contentFile} {
			info, err := os.Stat(filepath.Join(dir, job.id, name))
			if err != nil {
				continue
			}
			job.size += info.Size()
			if info.ModTime().After(job.changed) {
				job.changed = info.ModTime()
			}
		}
		jobs = append(jobs, job)
	}
	slices.SortFunc(jobs, func(a, b keptJob) int { return b.changed.Compare(a.changed) })
	return jobs
}

// pruneKept removes the jobs that are past the limits and not in use. What fails is tried again after the next job.
func pruneKept(dir string) {
	var size int64
	for i, job := range listKept(dir) {
		size += job.size
		if i < maxKeptJobs && size <= maxKeptBytes && time.Since(job.changed) < keptFor {
			continue
		}
		if !isInUse(filepath.Join(dir, job.id)) {
			_ = os.RemoveAll(filepath.Join(dir, job.id))
			size -= job.size
		}
	}
}

func isInUse(dir string) bool {
	content, err := os.OpenFile(filepath.Join(dir, contentFile), os.O_RDWR, 0)
	if err != nil {
		return false
	}
	defer content.Close()
	return errors.Is(syscall.Flock(int(content.Fd()), syscall.LOCK_EX|syscall.LOCK_NB), syscall.EWOULDBLOCK)
}

// Kept is the results of one job of the local runner, with the calls that a fetch makes. It is safe for concurrent use.
type Kept struct {
	job            *api.Job
	tasks, content *os.File
	// offsets has the place of each succeeded task's record.
	offsets map[int64]int64
}

// OpenKept finds a job by its ID, the number at the end of that, or "last".
func OpenKept(ref string) (*Kept, error) {
	all, err := keptDir()
	if err != nil {
		return nil, err
	}
	id, err := findKept(all, ref)
	if err != nil {
		return nil, err
	}
	k := &Kept{job: &api.Job{}, offsets: map[int64]int64{}}
	if err := k.load(filepath.Join(all, id)); err != nil {
		k.Close()
		return nil, fmt.Errorf("the results in %s are damaged, or a newer jobtracker has kept them: %w", filepath.Join(all, id), err)
	}
	return k, nil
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

func (k *Kept) load(dir string) (err error) {
	running := isInUse(dir)
	if k.content, err = os.Open(filepath.Join(dir, contentFile)); err != nil {
		return err
	}
	markInUse(k.content)
	encoded, err := os.ReadFile(filepath.Join(dir, jobFile))
	if err != nil {
		return err
	}
	if err := proto.Unmarshal(encoded, k.job); err != nil {
		return err
	}
	if k.tasks, err = os.Open(filepath.Join(dir, tasksFile)); err != nil {
		return err
	}
	k.job.Results = &api.ResultSummary{}
	records := bufio.NewReader(k.tasks)
	for {
		read, _ := k.tasks.Seek(0, io.SeekCurrent) // It is a plain file.
		offset := read - int64(records.Buffered())
		task, err := readTask(records)
		// A record that ends short is being written, or its runner was killed. Its task has not succeeded.
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			break
		} else if err != nil {
			return err
		}
		k.offsets[task.Index] = offset
		for _, file := range task.Files {
			k.job.Results.SizeBytes += file.SizeBytes
		}
	}
	switch {
	case int64(len(k.offsets)) == k.taskCount():
		k.job.State = api.Job_SUCCEEDED
	case running:
		k.job.State = api.Job_RUNNING
	default:
		k.job.State = api.Job_FAILED
	}
	return nil
}

func readTask(records protodelim.Reader) (*api.TaskResults, error) {
	task := &api.TaskResults{}
	return task, protodelim.UnmarshalOptions{MaxSize: 64 << 20}.UnmarshalFrom(records, task)
}

func (k *Kept) taskCount() int64 {
	if k.job.GetSpec().GetArray() == nil {
		return 1
	}
	count, _ := fsm.ArraySize(k.job.Spec.Array) // The job has run with it.
	return count
}

// Close lets the job be pruned.
func (k *Kept) Close() {
	k.tasks.Close()
	k.content.Close()
}

// Job returns the job's ID, state and indexes, and the size of its results.
func (k *Kept) Job(context.Context, *api.GetJobRequest) (*api.Job, error) { return k.job, nil }

// ListResults is that of ResultService.
func (k *Kept) ListResults(ctx context.Context, r *api.ListResultsRequest) (*api.ListResultsResponse, error) {
	job := &statepb.Job{Profile: &statepb.JobProfile{Spec: k.job.Spec}}
	records := bufio.NewReader(nil)
	return resultfile.List(r, int(r.PageSize), resultfile.Tasks{
		Count:   k.taskCount(),
		Indexes: func(position int64) iter.Seq[int64] { return fsm.Indexes(job, position) },
		Results: func(_, index int64) (*api.TaskResults, error) {
			offset, succeeded := k.offsets[index]
			if !succeeded {
				return nil, nil
			}
			records.Reset(io.NewSectionReader(k.tasks, offset, 1<<62))
			return readTask(records)
		},
		BeforeMatch: ctx.Err,
	})
}

// ReadResults is that of ResultService. What the content lacks reads as zeros, which that file's checksum then refuses.
func (k *Kept) ReadResults(_ context.Context, r *api.ReadResultsRequest) (*api.ReadResultsResponse, error) {
	response := &api.ReadResultsResponse{}
	for _, part := range r.Parts {
		data := make([]byte, part.SizeBytes)
		if _, err := k.content.ReadAt(data, part.Position); err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		response.Parts = append(response.Parts, data)
	}
	return response, nil
}
