package outbox

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/auth"
	"example.com/jobtracker/internal/statepb"
	"example.com/jobtracker/internal/storage"
)

const (
	// maxArchivedLogs and maxArchivedBytes bound the logs of one job; those of failed tasks go first.
	maxArchivedLogs  = 2000
	maxArchivedBytes = 1 << 30
	archiveTimeout   = 30 * time.Minute
	// archiveWorkers is small, since each may hold a part of an upload to S3 in memory.
	archiveWorkers = 16
)

// Source is where the archive reads jobs.
type Source interface {
	GetJob(context.Context, *api.GetJobRequest) (*api.GetJobResponse, error)
	ListTasks(context.Context, *api.ListTasksRequest) (*api.ListTasksResponse, error)
	ReadLog(context.Context, *api.ReadLogRequest) (*api.ReadLogResponse, error)
}

// Archive writes each job that ends to a folder of its own: logs/, tasks.jsonl and, last, job.json.
type Archive struct {
	Storage *storage.Client
	Root    storage.Path
	Source  Source
}

// Limits is part of Destination. A job that was retried has several deliveries, and they take turns.
func (Archive) Limits() (workers, perLane int) { return archiveWorkers, 1 }

// Lane returns the job's ID.
func (Archive) Lane(delivery *statepb.Delivery) (lane string, handled bool) {
	return jobID(delivery), delivery.WebhookUrl == ""
}

// Deliver archives one job.
func (a Archive) Deliver(ctx context.Context, delivery *statepb.Delivery) error {
	ctx, cancel := context.WithTimeout(ctx, archiveTimeout)
	defer cancel()
	event, id := delivery.Event, jobID(delivery)
	dir := a.Root.Join(id)
	// If the job has expired while the storage was down, this much of it is left.
	job := &api.Job{Id: id, Name: event.Name, User: event.User, Queue: event.Queue, State: event.State, Priority: event.Priority, Diagnostics: auth.RedactText(delivery.Diagnostics)}
	if response, err := a.Source.GetJob(ctx, &api.GetJobRequest{Id: id}); err == nil {
		if job = proto.CloneOf(response.Job); !job.State.Ended() {
			return nil // It is being retried, and its next end has a delivery of its own.
		}
		if err := a.writeTasks(ctx, dir, id); err != nil {
			return err
		}
	}
	return a.write(ctx, dir.Join("job.json"), func(w io.Writer) error { return writeLine(w, job) })
}

func writeLine(w io.Writer, message proto.Message) error {
	line, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(message)
	if err == nil {
		_, err = fmt.Fprintf(w, "%s\n", line)
	}
	return err
}

func (a Archive) write(ctx context.Context, path storage.Path, content func(io.Writer) error) error {
	reader, writer := io.Pipe()
	written := make(chan struct{})
	go func() {
		defer close(written)
		buffered := bufio.NewWriterSize(writer, 64<<10)
		err := content(buffered)
		if err == nil {
			err = buffered.Flush()
		}
		writer.CloseWithError(err)
	}()
	err := a.Storage.WriteFrom(ctx, path, reader)
	reader.CloseWithError(err)
	<-written
	return err
}

func (a Archive) writeTasks(ctx context.Context, dir storage.Path, id string) error {
	var failed, others []string
	err := a.write(ctx, dir.Join("tasks.jsonl"), func(w io.Writer) error {
		for request := (&api.ListTasksRequest{JobId: id, PageSize: 1000}); ; {
			page, err := a.Source.ListTasks(ctx, request)
			if err != nil {
				return err
			}
			for _, task := range page.Tasks {
				for _, attempt := range task.Attempts {
					if task.State == api.Task_FAILED && len(failed) < maxArchivedLogs {
						failed = append(failed, attempt.Id)
					} else if attempt.Node != "" && len(others) < maxArchivedLogs {
						others = append(others, attempt.Id)
					}
				}
				if err := writeLine(w, task); err != nil {
					return err
				}
			}
			if request.PageToken = page.NextPageToken; request.PageToken == "" {
				return nil
			}
		}
	})
	budget := int64(maxArchivedBytes)
	for i, attemptID := range append(failed, others...) {
		for stream, suffix := range []string{api.LogStream_STDOUT: ".stdout", api.LogStream_STDERR: ".stderr"} {
			if err == nil && i < maxArchivedLogs && budget > 0 {
				err = a.writeLog(ctx, dir.Join("logs").Join(attemptID+suffix), &api.ReadLogRequest{AttemptId: attemptID, Stream: api.LogStream(stream)}, &budget)
			}
		}
	}
	return err
}

// writeLog copies a log, unless it is empty.
func (a Archive) writeLog(ctx context.Context, path storage.Path, request *api.ReadLogRequest, budget *int64) error {
	piece, err := a.Source.ReadLog(ctx, request)
	if err != nil || len(piece.Data) == 0 {
		return err
	}
	return a.write(ctx, path, func(w io.Writer) error {
		for {
			if skipped := piece.Offset - request.Offset; skipped > 0 {
				fmt.Fprintf(w, "\n[%d bytes are missing here]\n", skipped)
			}
			*budget -= int64(len(piece.Data))
			if _, err := w.Write(piece.Data); err != nil || piece.End || len(piece.Data) == 0 {
				return err
			}
			request.Offset = piece.Offset + int64(len(piece.Data))
			if piece, err = a.Source.ReadLog(ctx, request); err != nil {
				return err
			}
		}
	})
}
