package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"connectrpc.com/connect"

	"example.com/jobtracker/api"
)

// maxNamedGaps bounds a line of the manifest. The log's file marks them all.
const maxNamedGaps = 10

var errLessThanBefore = errors.New("an earlier try got more of the log")

// logCopier is one try at a job's logs.
type logCopier struct {
	Archiver
	job      *api.Job
	manifest *manifest
	// ended is when the job did. At stopAt, the try leaves the logs that it has not come to for the next.
	ended, stopAt time.Time
	// untried counts those, and unread is why some tasks' attempts are unknown.
	untried int64
	unread  string
}

// copyLogs adds the logs that earlier tries lack.
func (c *logCopier) copyLogs(ctx context.Context) error {
	err := c.eachTask(ctx, c.job.Id, func(task *api.Task) error {
		c.unread = cmp.Or(c.unread, task.Incomplete)
		for _, attempt := range task.Attempts {
			for _, stream := range []api.LogStream{api.LogStream_STDOUT, api.LogStream_STDERR} {
				if err := c.addLog(ctx, task, attempt, stream); err != nil {
					return err
				}
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	if err := c.manifest.keepLogs(); err != nil {
		return err
	}
	var all int64
	for _, stage := range c.job.Stages {
		all += stage.Attempts
	}
	left := all - c.manifest.logs/2
	lacking := fmt.Sprintf("the logs of %d of the job's %d attempts: ", left, all)
	switch {
	case c.unread != "":
		return c.manifest.add(logEntry{Missing: "some attempts, with their logs: " + c.unread, Awaited: c.within(storeWait)})
	case c.untried > 0:
		return c.manifest.add(logEntry{Missing: lacking + "they have not been copied yet", Awaited: true})
	case left > 0:
		return c.manifest.add(logEntry{Missing: lacking + "the servers have no record of them"})
	}
	return nil
}

func (c *logCopier) within(wait time.Duration) bool { return c.Now().Sub(c.ended) <= wait }

func (c *logCopier) addLog(ctx context.Context, task *api.Task, attempt *api.Attempt, stream api.LogStream) error {
	file := logsDir + attempt.Id + "." + strings.ToLower(stream.String())
	before, err := c.manifest.take(file)
	if err != nil {
		return err
	}
	// Without its row, nothing tells whether a log is whole.
	postponed := c.Now().After(c.stopAt) || task.Incomplete != "" && attempt.Node == ""
	switch {
	case before != nil && (!before.Awaited || postponed):
		return c.manifest.add(*before)
	case postponed:
		c.untried++
		return nil
	}
	entry, err := c.copyLog(ctx, attempt, stream, *cmp.Or(before, &logEntry{File: file}))
	if err != nil {
		return err
	}
	return c.manifest.add(entry)
}

// copyLog marks each gap in the file, as well as in its entry.
func (c *logCopier) copyLog(ctx context.Context, attempt *api.Attempt, stream api.LogStream, before logEntry) (logEntry, error) {
	request, entry := &api.ReadLogRequest{AttemptId: attempt.Id, Stream: stream}, logEntry{File: before.File}
	piece, err := c.readLog(ctx, request)
	if err != nil {
		return entry, err
	}
	var gaps []string
	copyAll := func(w io.Writer) error {
		for {
			if gap := piece.GapFrom(request.Offset); gap != nil {
				gaps, entry.Awaited = append(gaps, gap.Describe()), entry.Awaited || c.mayCome(attempt, gap)
				fmt.Fprintf(w, "\n[jobtracker: %s]\n", gap.Describe())
			}
			entry.Bytes += int64(len(piece.Data))
			if _, err := w.Write(piece.Data); err != nil {
				return err
			} else if piece.End && entry.Bytes < before.Bytes {
				return errLessThanBefore
			} else if piece.End {
				return nil
			}
			request.Offset = piece.Offset + int64(len(piece.Data))
			if piece, err = c.readLog(ctx, request); err != nil {
				return err
			}
		}
	}
	if len(piece.Data) == 0 && piece.End {
		err = copyAll(io.Discard)
	} else {
		err = c.write(ctx, c.path(c.job.Id, entry.File), copyAll)
	}
	if errors.Is(err, errLessThanBefore) {
		before.Awaited = entry.Awaited
		return before, nil
	}
	if len(gaps) > maxNamedGaps {
		gaps = append(gaps[:maxNamedGaps], fmt.Sprintf("and %d more gaps", len(gaps)-maxNamedGaps))
	}
	entry.Missing = strings.Join(gaps, "; ")
	return entry, err
}

// readLog gives a gap for a log that no node has, or that stops with no end.
func (c *logCopier) readLog(ctx context.Context, request *api.ReadLogRequest) (*api.ReadLogResponse, error) {
	piece, err := c.Source.ReadLog(ctx, request)
	if missing, ok := errors.AsType[*connect.Error](err); ok && missing.Code() == connect.CodeNotFound {
		return &api.ReadLogResponse{Offset: request.Offset, End: true, Notice: missing.Message(), Lost: true}, nil
	} else if err == nil && len(piece.Data) == 0 && !piece.End {
		return &api.ReadLogResponse{Offset: request.Offset, End: true, Notice: "its node has not seen it end"}, nil
	}
	return piece, err
}

// mayCome waits longer for a node than a reader of logs would, since nobody is kept waiting.
func (c *logCopier) mayCome(attempt *api.Attempt, gap *api.LogGap) bool {
	if gap.Cause == api.LogGap_STORE_DOWN {
		return c.within(storeWait)
	}
	nodeIsAway := gap.Cause == api.LogGap_NODE_LOST && attempt.Outcome != api.Attempt_NODE_LOST
	return (!gap.Lost || nodeIsAway) && c.within(logWait)
}
