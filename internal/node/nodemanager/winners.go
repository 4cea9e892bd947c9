package nodemanager

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"syscall"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/model/wirepb/wirepbconnect"
	"example.com/jobtracker/internal/node/mrtask"
)

// taskService is what the node manager offers its own MapReduce attempts, on a socket in the data folder.
type taskService struct {
	wirepbconnect.UnimplementedLedgerServiceHandler
	m *manager
}

// maxTaskConnections bounds the socket's connections, which any account can open, so that they leave files for all else.
const maxTaskConnections = 4096

func (m *manager) taskServer() *http.Server {
	var files syscall.Rlimit
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) // it fails only for a bad argument
	connections := share.NewConnections(int64(min(maxTaskConnections, files.Cur/2)))
	return &http.Server{Handler: m.taskRoutes(), ReadHeaderTimeout: time.Minute, MaxHeaderBytes: maxRequestBytes,
		ConnState: func(conn net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				_, uid := executor.Peer(conn)
				connections.Add(conn)
				connections.Assign(conn, fmt.Sprint(uid))
			case http.StateClosed:
				connections.Remove(conn)
			}
		}}
}

func (m *manager) taskRoutes() *auth.Mux {
	mux := auth.NewMux(m.guard)
	path, handler := wirepbconnect.NewLedgerServiceHandler(taskService{m: m}, serveOptions)
	mux.Handle(path, auth.Task, handler)
	mux.Handle("POST "+mrtask.ProgressPath, auth.Task, http.HandlerFunc(m.takeProgress))
	return mux
}

func (m *manager) takeProgress(w http.ResponseWriter, r *http.Request) {
	progress := new(wirepb.Progress)
	if data, err := io.ReadAll(io.LimitReader(r.Body, maxRequestBytes)); err != nil || proto.Unmarshal(data, progress) != nil || math.IsNaN(progress.Fraction) {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	if err := m.checkTicket(r.Context(), progress.AttemptId); err != nil {
		refuse(w, r, err)
		return
	}
	progress.Fraction, progress.Status = min(max(progress.Fraction, 0), 1), cut(progress.Status, maxStatusBytes)
	m.mu.Lock()
	defer m.mu.Unlock()
	if a := m.attempts[progress.AttemptId]; a != nil && a.phase == running {
		if a.progress = progress; m.stream != nil {
			m.stream.progressed = true
		}
	}
}

// forTask passes on the leader's refusals, and makes any other error one to retry.
func forTask(err error) error {
	code := connect.CodeUnavailable
	if mrtask.IsRefusal(err) {
		code = connect.CodeOf(err)
	}
	return connect.NewError(code, errors.New(err.Error()))
}

func (t taskService) ReportUnreadable(ctx context.Context, request *wirepb.ReportUnreadableRequest) (*wirepb.ReportUnreadableResponse, error) {
	if err := t.m.checkTicket(ctx, request.AttemptId); err != nil {
		return nil, err
	}
	request.Cause = cut(request.Cause, maxDiagnosticsBytes)
	err := t.m.link.withLeader(ctx, func(ctx context.Context, ledger wirepbconnect.LedgerServiceClient) error {
		_, err := ledger.ReportUnreadable(ctx, request)
		return err
	})
	if err != nil {
		return nil, forTask(err)
	}
	return &wirepb.ReportUnreadableResponse{}, nil
}

// ListWinners lets the reducers of a job that wait at the same cursor, as all do once they have caught up, share one call.
func (t taskService) ListWinners(ctx context.Context, request *wirepb.ListWinnersRequest) (*wirepb.ListWinnersResponse, error) {
	if err := t.m.checkTicket(ctx, request.AttemptId); err != nil {
		return nil, err
	}
	m, key := t.m, pollKey{jobOf(request.AttemptId), request.Stage, request.Cursor}
	// The whole list is asked for afresh, since an answer already on its way may be from before what made a task ask.
	if request.Cursor == 0 {
		return m.askWinners(ctx, request)
	}
	for {
		m.mu.Lock()
		shared, inFlight := m.polls[key]
		if !inFlight {
			shared = &poll{done: make(chan struct{})}
			m.polls[key] = shared
		}
		m.mu.Unlock()
		if !inFlight {
			answer, err := m.askWinners(ctx, request)
			m.mu.Lock()
			delete(m.polls, key)
			m.mu.Unlock()
			shared.answer = answer
			close(shared.done)
			return answer, err
		}
		select {
		case <-ctx.Done():
			return nil, forTask(context.Cause(ctx))
		case <-shared.done:
			// An error may be the asker's own, such as that it is written off.
			if shared.answer != nil {
				return shared.answer, nil
			}
		}
	}
}

type pollKey struct {
	jobID, stage string
	cursor       uint64
}

type poll struct {
	done   chan struct{}
	answer *wirepb.ListWinnersResponse // nil if the call failed
}

func (m *manager) askWinners(ctx context.Context, request *wirepb.ListWinnersRequest) (answer *wirepb.ListWinnersResponse, err error) {
	err = m.link.withLeader(ctx, func(ctx context.Context, ledger wirepbconnect.LedgerServiceClient) error {
		answer, err = ledger.ListWinners(ctx, request)
		return err
	})
	if err != nil {
		return nil, forTask(err)
	}
	return answer, nil
}
