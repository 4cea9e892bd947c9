package localrun

import (
	"bufio"
	"context"
	"errors"
	"io"
	"iter"
	"os"
	"path/filepath"

	"google.golang.org/protobuf/encoding/protodelim"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/resultfile"
	"example.com/jobtracker/internal/model/statepb"
)

// keptTasks is the folder of one command or array. It is safe for concurrent use.
type keptTasks struct {
	job            *api.Job
	tasks, content *os.File
	// offsets has the place of each succeeded task's record.
	offsets map[int64]int64
}

func openTasks(dir string) (*keptTasks, error) {
	k := &keptTasks{offsets: map[int64]int64{}}
	if err := k.load(dir); err != nil {
		k.close()
		return nil, damaged(dir, err)
	}
	return k, nil
}

func (k *keptTasks) load(dir string) (err error) {
	running := isInUse(dir)
	if k.content, err = os.Open(filepath.Join(dir, contentFile)); err != nil {
		return err
	}
	markInUse(k.content)
	if k.job, err = readJobFile(dir); err != nil {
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

func (k *keptTasks) taskCount() int64 {
	if k.job.GetSpec().GetArray() == nil {
		return 1
	}
	count, _ := fsm.ArraySize(k.job.Spec.Array) // The job has run with it.
	return count
}

func (k *keptTasks) close() {
	k.tasks.Close()
	k.content.Close()
}

// ListResults is that of ResultService.
func (k *keptTasks) ListResults(ctx context.Context, r *api.ListResultsRequest) (*api.ListResultsResponse, error) {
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
func (k *keptTasks) ReadResults(_ context.Context, r *api.ReadResultsRequest) (*api.ReadResultsResponse, error) {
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
