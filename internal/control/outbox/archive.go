package outbox

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/lazy"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/model/ids"
	"example.com/jobtracker/internal/storage"
)

// The files of one job.
const (
	jobFile      = "job.json"
	tasksFile    = "tasks.jsonl"
	manifestFile = "logs.jsonl"
	logsDir      = "logs/"
)

var logFile = lazy.Regexp(`^logs/attempt_\w{1,100}\.std(out|err)$`)

// Archive is where ended jobs are kept, each in a folder of its own. It holds their logs, so only the servers'
// account may read it. It is safe for concurrent use.
type Archive struct {
	storage *storage.Client
	root    storage.Path
}

// OpenArchive takes a folder or a URL, and does not touch it yet.
func OpenArchive(location string) (*Archive, error) {
	stores := &storage.Client{Umask: 0o077, NoGrants: true}
	root, err := stores.Resolve(location, "")
	return &Archive{stores, root}, err
}

// Close drops the connections to the store.
func (a *Archive) Close() { a.storage.Close() }

func (a *Archive) path(jobID, name string) storage.Path { return a.root.Join(jobID).Join(name) }

// Job returns a job's record, or fs.ErrNotExist.
func (a *Archive) Job(ctx context.Context, id ids.Job) (*api.Job, error) {
	record, err := a.read(ctx, a.path(id.String(), jobFile))
	if err != nil {
		return nil, err
	}
	job := &api.Job{}
	if err := (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(record, job); err != nil {
		return nil, fmt.Errorf("the archive's %s of %s is damaged", jobFile, id)
	}
	// A record of cluster version 1 has most of a streaming job's settings in the clear.
	job.Spec = auth.RedactSpec(job.Spec)
	return job, nil
}

// Open returns one of the files of a job that Job has returned, or fs.ErrNotExist.
func (a *Archive) Open(ctx context.Context, job *api.Job, name string) (io.ReadCloser, error) {
	switch {
	case name == jobFile:
		var record bytes.Buffer
		err := writeLine(&record, job)
		return io.NopCloser(&record), err
	case name == tasksFile, name == manifestFile, logFile().MatchString(name):
		return a.storage.Open(ctx, a.path(job.Id, name), 0, -1)
	}
	return nil, fs.ErrNotExist
}

func (a *Archive) read(ctx context.Context, path storage.Path) ([]byte, error) {
	file, err := a.storage.Open(ctx, path, 0, -1)
	if err != nil {
		return nil, err
	}
	content, err := io.ReadAll(file)
	return content, errors.Join(err, file.Close())
}

// write makes a file appear whole, or not at all.
func (a *Archive) write(ctx context.Context, path storage.Path, content func(io.Writer) error) error {
	file, err := a.storage.Create(ctx, path)
	if err != nil {
		return err
	}
	defer file.Discard()
	buffered := bufio.NewWriterSize(file, 64<<10)
	if err := content(buffered); err != nil {
		return err
	}
	if err := buffered.Flush(); err != nil {
		return err
	}
	return file.Close()
}

func writeLine(w io.Writer, message proto.Message) error {
	line, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(message)
	if err == nil {
		_, err = fmt.Fprintf(w, "%s\n", line)
	}
	return err
}
