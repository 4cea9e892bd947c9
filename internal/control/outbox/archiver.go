package outbox

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"time"

	"connectrpc.com/connect"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/model/statepb"
)

const (
	// A try begins no more logs after copyTime, so that one which takes long still adds to the archive.
	copyTime       = 10 * time.Minute
	archiveTimeout = time.Hour
	// logWait is how long after a job's end a node that does not answer is awaited, for what had not reached the store.
	logWait = time.Hour
	// storeWait is the same for the store. It ends before the delivery is given up, so that the last try can say so.
	storeWait = 23 * time.Hour
	// archiveWorkers is small, since each may hold a part of an upload to S3 in memory.
	archiveWorkers = 16
)

var errLogsAwaited = errors.New("it is archived but for some logs, which logs.jsonl says are awaited")

// Source is where the archive reads jobs. Its errors are Connect's.
type Source interface {
	GetJob(context.Context, *api.GetJobRequest) (*api.GetJobResponse, error)
	ListTasks(context.Context, *api.ListTasksRequest) (*api.ListTasksResponse, error)
	ReadLog(context.Context, *api.ReadLogRequest) (*api.ReadLogResponse, error)
}

// Archiver writes each job that ends to the archive. Every try leaves a true record, with job.json written last.
// While logs are awaited the delivery stays in the outbox, and later tries add them.
type Archiver struct {
	*Archive
	Source Source
	Now    func() time.Time
}

// Limits is part of Destination. A job that was retried has several deliveries, and they take turns.
func (Archiver) Limits() (workers, perLane int) { return archiveWorkers, 1 }

// Lane returns the job's ID.
func (Archiver) Lane(delivery *statepb.Delivery) (lane string, handled bool) {
	return jobID(delivery), delivery.WebhookUrl == ""
}

// Deliver archives one job.
func (a Archiver) Deliver(ctx context.Context, delivery *statepb.Delivery) error {
	ctx, cancel := context.WithTimeout(ctx, archiveTimeout)
	defer cancel()
	id := jobID(delivery)
	response, err := a.Source.GetJob(ctx, &api.GetJobRequest{Id: id})
	switch {
	case connect.CodeOf(err) == connect.CodeNotFound:
		return a.archiveExpired(ctx, delivery)
	case err != nil:
		return err
	case !response.Job.State.Ended():
		return nil // It is being retried, and its next end has a delivery of its own.
	}
	err = a.write(ctx, a.path(id, tasksFile), func(w io.Writer) error {
		return a.eachTask(ctx, id, func(task *api.Task) error { return writeLine(w, task) })
	})
	if err != nil {
		return err
	}
	awaited, err := a.rewriteManifest(ctx, response.Job, func(m *manifest) error {
		copier := &logCopier{Archiver: a, job: response.Job, manifest: m, ended: time.UnixMicro(delivery.Event.WallMicros), stopAt: a.Now().Add(copyTime)}
		return copier.copyLogs(ctx)
	})
	if err != nil {
		return err
	}
	if err := a.writeJob(ctx, response.Job); err != nil || !awaited {
		return err
	}
	return errLogsAwaited
}

// archiveExpired keeps what an earlier try wrote, or else the little that the delivery holds.
func (a Archiver) archiveExpired(ctx context.Context, delivery *statepb.Delivery) error {
	id, event := jobID(delivery), delivery.Event
	_, err := a.storage.Stat(ctx, a.path(id, jobFile))
	archived := err == nil
	if !archived && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	job := &api.Job{Id: id, Name: event.Name, User: event.User, Queue: event.Queue, State: event.State, Priority: event.Priority, Diagnostics: auth.RedactText(delivery.Diagnostics)}
	_, err = a.rewriteManifest(ctx, job, func(m *manifest) error {
		for m.next != nil {
			if err := m.keepNext(); err != nil {
				return err
			}
		}
		if archived {
			return nil
		}
		return m.add(logEntry{Missing: "the job's spec, tasks and logs: it was gone from the servers before it could be archived"})
	})
	if err != nil || archived {
		return err
	}
	return a.writeJob(ctx, job)
}

func (a Archiver) writeJob(ctx context.Context, job *api.Job) error {
	return a.write(ctx, a.path(job.Id, jobFile), func(w io.Writer) error { return writeLine(w, job) })
}

func (a Archiver) eachTask(ctx context.Context, id string, visit func(*api.Task) error) error {
	request := &api.ListTasksRequest{JobId: id, PageSize: 1000}
	for {
		page, err := a.Source.ListTasks(ctx, request)
		if err != nil {
			return err
		}
		for _, task := range page.Tasks {
			if err := visit(task); err != nil {
				return err
			}
		}
		if page.NextPageToken == "" {
			return nil
		}
		request.PageToken = page.NextPageToken
	}
}
