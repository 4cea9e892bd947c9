package nodemanager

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
)

const (
	maxLogChunkBytes = 1 << 20
	logWait          = 5 * time.Second
)

// logEnds says where an attempt's streams really end. Their files cannot, after a full disk or a crash of the machine.
type logEnds struct {
	// Written is indexed by api.LogStream.
	Written [2]int64 `json:",omitzero"`
	// Unknown says that nobody saw them end.
	Unknown bool `json:",omitempty"`
}

// ReadLog implements NodeService.
func (m *manager) ReadLog(ctx context.Context, request *api.ReadLogRequest) (*api.ReadLogResponse, error) {
	id, stream, offset := request.AttemptId, request.Stream, request.Offset
	if jobOf(id) == "" || stream != api.LogStream_STDOUT && stream != api.LogStream_STDERR {
		return nil, connect.NewError(connect.CodeInvalidArgument, errors.New("name an attempt by its ID, and STDOUT or STDERR"))
	}
	ctx, cancel := context.WithTimeout(ctx, logWait)
	defer cancel()
	for waited := !request.Wait; ; {
		// Whether it has ended is asked first: if so, the read that follows misses nothing.
		ends, news := m.logState(id)
		if ends == nil && news == nil {
			return nil, connect.NewError(connect.CodeNotFound, fmt.Errorf("node %s has no logs of %s", m.cfg.Name, id))
		}
		if ends != nil && offset < 0 && ends.Written[stream] > 0 {
			offset = max(ends.Written[stream]+offset, 0)
		}
		chunk, err := tasklog.Read(m.folders.logs(id), stream, offset, maxLogChunkBytes)
		if err != nil {
			return nil, connect.NewError(connect.CodeUnavailable, fmt.Errorf("node %s cannot read the log: %w", m.cfg.Name, err))
		}
		offset = max(offset, chunk.Offset)
		response := &api.ReadLogResponse{Data: chunk.Data, Offset: offset}
		if ends != nil && !chunk.More {
			ends.finish(response, stream)
		}
		if len(chunk.Data) > 0 || ends != nil || waited {
			return response, nil
		}
		m.awaitOutput(id, stream, offset)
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
	if last.Offset, last.End = max(last.Offset, e.Written[stream]), true; e.Unknown {
		last.Notice, last.Lost = "the node's supervisor died, or its machine restarted, before the log's end was recorded", true
	}
}

// logState gives the ends of an attempt that has ended, or else a channel that is closed at its next news, or neither.
func (m *manager) logState(id string) (ends *logEnds, news <-chan struct{}) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch a := m.attempts[id]; {
	case a == nil && m.history.has(id):
		return new(m.history.known[id].logs), nil
	case a == nil:
		return nil, nil
	case a.phase == ended:
		return new(a.record.Logs), nil
	default:
		if a.output == nil {
			a.output = make(chan struct{})
		}
		return nil, a.output
	}
}

func (m *manager) awaitOutput(id string, stream api.LogStream, offset int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.supervisor != nil {
		m.supervisor.AwaitOutput(id, stream, offset)
	}
}

// withStoredLogs adds what the files still tell to the exit of an attempt whose supervisor died. It needs no lock.
func (m *manager) withStoredLogs(id string, exit executor.Exit) executor.Exit {
	if !exit.Lost {
		return exit
	}
	for stream := range exit.Logs {
		if tail, err := tasklog.Read(m.folders.logs(id), api.LogStream(stream), -tasklog.TailBytes, tasklog.TailBytes); err == nil {
			exit.Logs[stream] = executor.LogSummary{Written: tail.Offset + int64(len(tail.Data)), Tail: tail.Data}
		}
	}
	exit.Logs[0].Stored = dirtree.Bytes(m.folders.logs(id))
	return exit
}

// trimHistory needs the lock.
func (m *manager) trimHistory() {
	for _, dropped := range m.history.trim(m.uptime()) {
		m.dropLogs(dropped)
	}
}

func (m *manager) dropLogs(r *retired) {
	if m.unsaved[r.id] = nil; r.logBytes > 0 {
		m.janitor.remove(m.folders.logs(r.id))
	}
}
