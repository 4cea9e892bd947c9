package workload

import (
	"context"
	"fmt"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/chaos/internal/history"
	"example.com/jobtracker/chaos/internal/testtask"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/loop"
)

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return fmt.Sprintf("%.300s", err)
}

// followLogs stays with one attempt after another until it ends, whatever befalls its node and the servers meanwhile.
func (c *caller) followLogs(ctx context.Context) {
	for loop.Sleep(ctx, 50*time.Millisecond) {
		_, id := c.registry.pick(c.random, c.registry.printingOnes, false)
		if id == "" {
			continue
		}
		tasks, _ := c.listTasks(ctx, id) // Those that it got will do.
		if len(tasks) > 0 {
			c.readSomeLog(ctx, oneOf(c.random, tasks...), true)
		}
	}
}

// browse reads the logs, results and counters of jobs that run, that have just ended, and that ended long ago.
func (c *caller) browse(ctx context.Context) {
	for loop.Sleep(ctx, c.upTo(200*time.Millisecond)) {
		j, id := c.registry.pick(c.random, oneOf(c.random, c.registry.workingOnes, c.registry.justEndedOnes, c.registry.endedOnes), false)
		if id != "" {
			reading, cancel := context.WithTimeout(ctx, c.limit)
			c.readSomeWork(reading, j, id)
			cancel()
		}
	}
}

func (c *caller) readSomeWork(ctx context.Context, j *job, id string) {
	if j.plan.Counters != nil {
		reads := c.readCounters(ctx, j.name, id)
		c.recorder.With(func(h *history.History) { h.Reads.Counters = append(h.Reads.Counters, reads...) })
		return
	}
	tasks, _ := c.listTasks(ctx, id) // Those that it got will do.
	if len(tasks) == 0 {
		return
	}
	if len(j.plan.Files) > 0 {
		read := c.readResults(ctx, j.name, id, tasks)
		c.recorder.With(func(h *history.History) { h.Reads.Results = append(h.Reads.Results, read) })
	}
	if j.prints {
		c.readSomeLog(ctx, oneOf(c.random, tasks...), false)
	}
}

func (c *caller) readSomeLog(ctx context.Context, task history.Task, follow bool) {
	if len(task.Attempts) == 0 {
		return
	}
	attempt := oneOf(c.random, task.Attempts...)
	read := c.readLog(ctx, &api.ReadLogRequest{
		AttemptId: attempt.ID, Wait: follow, Offset: oneOf(c.random, 0, 0, c.random.Int64N(300)),
		Stream: oneOf(c.random, api.LogStream_STDOUT, api.LogStream_STDOUT, api.LogStream_STDERR),
	}, time.Second)
	read.ToEnd = follow || attempt.Outcome != api.Attempt_RUNNING
	c.recorder.With(func(h *history.History) { h.Reads.Logs = append(h.Reads.Logs, read) })
}

// readLog waits so long for a node that may come back.
func (c *caller) readLog(ctx context.Context, request *api.ReadLogRequest, patience time.Duration) history.LogRead {
	read := history.LogRead{Span: history.Span{Start: c.recorder.Now()}, Attempt: request.AttemptId, Stream: request.Stream, Offset: request.Offset}
	log := c.client.Log(ctx, request)
	log.Patience = patience
	got, err := history.Digest(untilGap{log})
	read.End, read.Got, read.Error = c.recorder.Now(), got, errorText(err)
	return read
}

// untilGap fails at a log's first gap.
type untilGap struct{ log *client.LogReader }

func (r untilGap) Read(data []byte) (int, error) {
	n, err := r.log.Read(data)
	if r.log.Dropped() > 0 && n > 0 {
		return 0, fmt.Errorf("a gap of %d bytes follows", r.log.Dropped())
	}
	return n, err
}

// readCounters gives no reading unless the job has succeeded.
func (c *caller) readCounters(ctx context.Context, name, id string) []history.CounterRead {
	job, err := c.client.Job(ctx, &api.GetJobRequest{Id: id})
	if err != nil || job.GetState() != api.Job_SUCCEEDED {
		return nil
	}
	read := history.CounterRead{At: c.recorder.Now(), Job: name, Counters: map[string]int64{}}
	for _, counter := range job.GetCounters() {
		if counter.GetGroup() == testtask.CounterGroup {
			read.Counters[counter.GetName()] += counter.GetValue()
		}
	}
	return []history.CounterRead{read}
}

// readResults takes the job's tasks as they were shown before.
func (c *caller) readResults(ctx context.Context, name, id string, tasks []history.Task) history.ResultRead {
	read := history.ResultRead{Span: history.Span{Start: c.recorder.Now()}, Job: name}
	for _, task := range tasks {
		if task.State == api.Task_SUCCEEDED {
			read.Succeeded = append(read.Succeeded, task.Index)
		}
	}
	for results, err := range c.client.Results(ctx, &api.ListResultsRequest{JobId: id}) {
		if err != nil {
			read.Error = errorText(err)
			break
		}
		read.Tasks = append(read.Tasks, c.readFiles(ctx, id, results))
	}
	read.End = c.recorder.Now()
	return read
}

func (c *caller) readFiles(ctx context.Context, id string, results *api.TaskResults) history.TaskResults {
	task := history.TaskResults{Index: results.GetIndex(), Attempt: results.GetAttemptId()}
	if results.GetPendingFiles() != 0 || results.GetUnkeptFiles() != 0 {
		task.Lacks = fmt.Sprintf("%d files are on their way, and %d were not kept %s", results.GetPendingFiles(), results.GetUnkeptFiles(), results.GetUnkeptReason())
	}
	for _, file := range results.GetFiles() {
		if file.GetKind() == api.ResultFile_FOLDER {
			continue
		}
		var got history.Bytes
		opened, err := c.client.OpenResult(ctx, id, task.Index, file.GetPath())
		if err == nil {
			got, err = history.Digest(opened)
		}
		task.Files = append(task.Files, history.FileRead{
			Path: file.GetPath(), Declared: file.GetDeclared(), Listed: history.Bytes{Size: file.GetSizeBytes(), SHA256: file.GetSha256()}, Got: got, Error: errorText(err),
		})
	}
	return task
}
