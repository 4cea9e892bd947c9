package fetch

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/resultfile"
)

const jobID = "job_202601310900_0042"

// source is a server that lists whatever it is told to. Real ones are fetched from in the command line's scripts.
type source struct {
	array bool
	// tasks has nil for a task that has not succeeded.
	tasks   []*api.TaskResults
	content []byte

	beforeList   func()
	beforeRead   func(*api.ReadResultsRequest) error
	calls, bytes atomic.Int64
}

// addTask takes files as "path=content", "path/" and "path>target".
func (s *source) addTask(files ...string) *api.TaskResults {
	task := &api.TaskResults{Index: int64(len(s.tasks)), AttemptId: fmt.Sprint("attempt ", len(s.tasks))}
	for _, text := range files {
		file := &api.ResultFile{Path: strings.TrimSuffix(text, "/"), Kind: api.ResultFile_FOLDER, Mode: 0o755}
		if name, content, isFile := strings.Cut(text, "="); isFile {
			file = &api.ResultFile{Path: name, Mode: 0o644, SizeBytes: int64(len(content)), Sha256: fmt.Sprintf("%x", sha256.Sum256([]byte(content))), Position: int64(len(s.content))}
			s.content = append(s.content, content...)
		} else if name, target, isLink := strings.Cut(text, ">"); isLink {
			file = &api.ResultFile{Path: name, Kind: api.ResultFile_LINK, LinkTarget: target}
		}
		task.Files = append(task.Files, file)
	}
	s.tasks = append(s.tasks, task)
	return task
}

func command(files ...string) *source {
	s := &source{}
	s.addTask(files...)
	return s
}

func (s *source) Job(context.Context, *api.GetJobRequest) (*api.Job, error) {
	job := &api.Job{Id: jobID, State: api.Job_SUCCEEDED, Spec: &api.JobSpec{}}
	if s.array {
		job.Spec.Array = &api.Array{Ranges: []*api.Array_Range{{Last: int64(len(s.tasks) - 1)}}}
	}
	return job, nil
}

func (s *source) ListResults(ctx context.Context, r *api.ListResultsRequest) (*api.ListResultsResponse, error) {
	s.calls.Add(1)
	if s.beforeList != nil {
		s.beforeList()
	}
	return resultfile.List(r, int(r.PageSize), resultfile.Tasks{
		Count: int64(len(s.tasks)),
		Indexes: func(position int64) iter.Seq[int64] {
			return func(yield func(int64) bool) {
				for yield(position) {
					position++
				}
			}
		},
		Results:     func(position, _ int64) (*api.TaskResults, error) { return proto.CloneOf(s.tasks[position]), nil },
		BeforeMatch: ctx.Err,
	})
}

func (s *source) ReadResults(_ context.Context, r *api.ReadResultsRequest) (*api.ReadResultsResponse, error) {
	s.calls.Add(1)
	if s.beforeRead != nil {
		if err := s.beforeRead(r); err != nil {
			return nil, err
		}
	}
	response, total := &api.ReadResultsResponse{}, int64(0)
	for _, part := range r.Parts {
		response.Parts, total = append(response.Parts, s.content[part.Position:][:part.SizeBytes]), total+part.SizeBytes
	}
	if len(r.Parts) > resultfile.MaxParts || total > resultfile.MaxReadBytes {
		return nil, fmt.Errorf("%d parts of %d bytes are too much", len(r.Parts), total)
	}
	s.bytes.Add(total)
	return response, nil
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// expect takes all that a folder should hold, in order and in the form of addTask.
func expect(t *testing.T, dir string, want ...string) {
	t.Helper()
	var got []string
	check(t, filepath.WalkDir(dir, func(found string, entry fs.DirEntry, err error) error {
		name := strings.TrimPrefix(found, dir+"/")
		switch {
		case err != nil || found == dir:
		case entry.IsDir():
			got = append(got, name+"/")
		case entry.Type() == fs.ModeSymlink:
			target, _ := os.Readlink(found)
			got = append(got, name+">"+target)
		default:
			content, _ := os.ReadFile(found)
			got = append(got, name+"="+string(content))
		}
		return err
	}))
	if strings.Join(got, " ") != strings.Join(want, " ") {
		t.Errorf("the folder has %.300q, want %.300q", got, want)
	}
}
