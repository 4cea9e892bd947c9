package outbox

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"time"

	"connectrpc.com/connect"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/model/statepb"
)

const (
	// maxArchivedLogs and maxArchivedBytes bound the logs of one job; those of failed tasks go first.
	maxArchivedLogs  = 2000
	maxArchivedBytes = 1 << 30
	archiveTimeout   = 30 * time.Minute
	// logWait is how long after a job's end its logs are awaited from a node that does not answer.
	logWait = time.Hour
	// archiveWorkers is small, since each may hold a part of an upload to S3 in memory.
	archiveWorkers = 16
)

var errLogsAwaited = errors.New("it is archived but for some logs, whose node does not answer")

// Source is where the archive reads jobs. Its errors are Connect's.
type Source interface {
	GetJob(context.Context, *api.GetJobRequest) (*api.GetJobResponse, error)
	ListTasks(context.Context, *api.ListTasksRequest) (*api.ListTasksResponse, error)
	ReadLog(context.Context, *api.ReadLogRequest) (*api.ReadLogResponse, error)
	// Connected reports whether the leader has a stream from the node with this name.
	Connected(node string) bool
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
	earlier, err := a.readManifest(ctx, id)
	if err != nil {
		return err
	}
	response, err := a.Source.GetJob(ctx, &api.GetJobRequest{Id: id})
	switch {
	case connect.CodeOf(err) == connect.CodeNotFound:
		return a.archiveExpired(ctx, delivery, earlier)
	case err != nil:
		return err
	case !response.Job.State.Ended():
		return nil // It is being retried, and its next end has a delivery of its own.
	}
	attempts, err := a.writeTasks(ctx, id)
	if err != nil {
		return err
	}
	logs, err := a.copyLogs(ctx, response.Job, attempts, earlier)
	if err != nil {
		return err
	}
	if a.Now().Sub(time.UnixMicro(delivery.Event.WallMicros)) > logWait {
		logs.stopWaiting()
	}
	err = a.finish(ctx, response.Job, logs)
	if err == nil && logs.awaited() {
		return errLogsAwaited
	}
	return err
}

// archiveExpired keeps what an earlier try wrote, or else the little that the delivery holds.
func (a Archiver) archiveExpired(ctx context.Context, delivery *statepb.Delivery, earlier manifest) error {
	id, event := jobID(delivery), delivery.Event
	earlier.stopWaiting()
	if _, err := a.storage.Stat(ctx, a.path(id, jobFile)); err == nil {
		return a.writeManifest(ctx, id, earlier)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	job := &api.Job{Id: id, Name: event.Name, User: event.User, Queue: event.Queue, State: event.State, Priority: event.Priority, Diagnostics: auth.RedactText(delivery.Diagnostics)}
	return a.finish(ctx, job, append(earlier, logEntry{Missing: "the job's spec, tasks and logs: it was gone from the servers before it could be archived"}))
}

func (a Archiver) finish(ctx context.Context, job *api.Job, logs manifest) error {
	if err := a.writeManifest(ctx, job.Id, logs); err != nil {
		return err
	}
	return a.write(ctx, a.path(job.Id, jobFile), func(w io.Writer) error { return writeLine(w, job) })
}

// writeTasks returns the attempts whose logs are wanted.
func (a Archiver) writeTasks(ctx context.Context, id string) ([]*api.Attempt, error) {
	var failed, others []*api.Attempt
	err := a.write(ctx, a.path(id, tasksFile), func(w io.Writer) error {
		request := &api.ListTasksRequest{JobId: id, PageSize: 1000}
		for {
			page, err := a.Source.ListTasks(ctx, request)
			if err != nil {
				return err
			}
			for _, task := range page.Tasks {
				if task.State == api.Task_FAILED && len(failed) < maxArchivedLogs {
					failed = append(failed, task.Attempts...)
				} else if len(others) < maxArchivedLogs {
					others = append(others, task.Attempts...)
				}
				if err := writeLine(w, task); err != nil {
					return err
				}
			}
			if page.NextPageToken == "" {
				return nil
			}
			request.PageToken = page.NextPageToken
		}
	})
	wanted := slices.Concat(failed, others)
	return wanted[:min(len(wanted), maxArchivedLogs)], err
}
