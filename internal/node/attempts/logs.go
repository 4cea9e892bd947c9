package attempts

import (
	"context"
	"errors"
	"fmt"
	"time"

	"connectrpc.com/connect"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/executor/dirtree"
	"example.com/jobtracker/internal/executor/tasklog"
	"example.com/jobtracker/internal/node"
)

const (
	maxLogChunkBytes = 1 << 20
	// logWait is how long a read waits for output before its caller must ask again.
	logWait = 5 * time.Second
)

// logEnds says where an attempt's streams really end. Their files cannot, after a full disk or a crash of the machine.
type logEnds struct {
	// Written is indexed by api.LogStream.
	Written [2]int64 `json:",omitzero"`
	// Unknown says that nobody saw them end.
	Unknown bool `json:",omitempty"`
}

// ReadLog implements NodeService.
func (t *Table) ReadLog(ctx context.Context, request *api.ReadLogRequest) (*api.ReadLogResponse, error) {
	id, stream, offset := request.AttemptId, request.Stream, request.Offset
	if node.JobOf(id) == "" || stream != api.LogStream_STDOUT && stream != api.LogStream_STDERR {
		return nil, connect.NewError(connect.CodeInvalidArgument, errors.New("name an attempt by its ID, and STDOUT or STDERR"))
	}
	if request.Consume && offset > 0 {
		t.consume(id, stream, offset)
	}
	ctx, cancel := context.WithTimeout(ctx, logWait)
	defer cancel()
	waited := !request.Wait
	for {
		// Whether it has ended is asked first: if so, the read that follows misses nothing.
		ends, news := t.logState(id)
		if ends == nil && news == nil {
			return nil, connect.NewError(connect.CodeNotFound, fmt.Errorf("node %s has no logs of %s", t.Node.Name, id))
		}
		if ends != nil && offset < 0 && ends.Written[stream] > 0 {
			offset = max(ends.Written[stream]+offset, 0)
		}
		chunk, err := tasklog.Read(t.folders.Logs(id), stream, offset, maxLogChunkBytes)
		if err != nil {
			return nil, connect.NewError(connect.CodeUnavailable, fmt.Errorf("node %s cannot read the log: %w", t.Node.Name, err))
		}
		offset = max(offset, chunk.Offset)
		response := &api.ReadLogResponse{Data: chunk.Data, Offset: offset}
		if ends != nil && !chunk.More {
			ends.finish(response, stream)
		}
		if len(chunk.Data) > 0 || ends != nil || waited {
			return response, nil
		}
		t.mu.Lock()
		if t.supervisor != nil {
			t.supervisor.AwaitOutput(id, stream, offset)
		}
		t.mu.Unlock()
		select {
		case <-news:
		case <-ctx.Done():
			waited = true
		}
	}
}

// finish completes the response that has the last stored bytes. What is missing after them gets a response of its own.
func (e *logEnds) finish(last *api.ReadLogResponse, stream api.LogStream) {
	if len(last.Data) > 0 {
		last.End = !e.Unknown && last.Offset+int64(len(last.Data)) >= e.Written[stream]
		return
	}
	last.Offset, last.End = max(last.Offset, e.Written[stream]), true
	if e.Unknown {
		last.Notice, last.Lost = "the node's supervisor died, or its machine restarted, before the log's end was recorded", true
	}
}

// logState takes the lock. It gives the ends of an attempt that has ended, or else a channel that is closed at its next news, or neither.
func (t *Table) logState(id string) (ends *logEnds, news <-chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if a := t.attempts[id]; a != nil && (a.phase == storing || a.phase == ended) {
		return new(a.record.Logs), nil
	} else if a != nil {
		return nil, a.news.Next()
	}
	if r := t.history.get(id); r != nil {
		return &r.logs, nil
	}
	return nil, nil
}

// addStoredLogs adds what the files still tell to an exit, if its supervisor died. It needs no lock.
func (t *Table) addStoredLogs(id string, exit *executor.Exit) {
	if exit == nil || !exit.Lost {
		return
	}
	for stream := range exit.Logs {
		if tail, err := tasklog.Read(t.folders.Logs(id), api.LogStream(stream), -tasklog.TailBytes, tasklog.TailBytes); err == nil {
			exit.Logs[stream] = executor.LogSummary{Written: tail.Offset + int64(len(tail.Data)), Tail: tail.Data}
		}
	}
	exit.Logs[0].Stored = dirtree.Bytes(t.folders.Logs(id))
}
