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
	"golang.org/x/sync/singleflight"
	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/model/wirepb/wirepbconnect"
	"example.com/jobtracker/internal/node"
	"example.com/jobtracker/internal/node/attempts"
	"example.com/jobtracker/internal/node/link"
	"example.com/jobtracker/internal/node/mrtask"
)

// taskService is what the node manager offers its own MapReduce attempts, on a socket in the data folder.
type taskService struct {
	wirepbconnect.UnimplementedLedgerServiceHandler
	keyring  *keyring
	link     *link.Link
	attempts *attempts.Table
	polls    singleflight.Group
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
	mux := auth.NewMux(m.keyring.guard)
	service := &taskService{keyring: m.keyring, link: m.link, attempts: m.attempts}
	path, handler := wirepbconnect.NewLedgerServiceHandler(service, serveOptions)
	mux.Handle(path, auth.Task, handler)
	mux.Handle("POST "+mrtask.ProgressPath, auth.Task, http.HandlerFunc(service.takeProgress))
	return mux
}

func (t *taskService) takeProgress(w http.ResponseWriter, r *http.Request) {
	progress := new(wirepb.Progress)
	if data, err := io.ReadAll(io.LimitReader(r.Body, maxRequestBytes)); err != nil || proto.Unmarshal(data, progress) != nil || math.IsNaN(progress.Fraction) {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	if err := t.keyring.checkTicket(r.Context(), progress.AttemptId); err != nil {
		refuse(w, r, err)
		return
	}
	t.attempts.SetProgress(progress)
}

// forTask passes on the leader's refusals, and makes any other error one to retry.
func forTask(err error) error {
	code := connect.CodeUnavailable
	if mrtask.IsRefusal(err) {
		code = connect.CodeOf(err)
	}
	return connect.NewError(code, errors.New(err.Error()))
}

func (t *taskService) ReportUnreadable(ctx context.Context, request *wirepb.ReportUnreadableRequest) (*wirepb.ReportUnreadableResponse, error) {
	if err := t.keyring.checkTicket(ctx, request.AttemptId); err != nil {
		return nil, err
	}
	request.Cause = node.Cut(request.Cause, node.MaxDiagnosticsBytes)
	err := t.link.WithLeader(ctx, func(ctx context.Context, leaderClient wirepbconnect.LedgerServiceClient) error {
		_, err := leaderClient.ReportUnreadable(ctx, request)
		return err
	})
	if err != nil {
		return nil, forTask(err)
	}
	return &wirepb.ReportUnreadableResponse{}, nil
}

// ListWinners lets the reducers of a job that wait at the same cursor, as all do once they have caught up, share one call.
func (t *taskService) ListWinners(ctx context.Context, request *wirepb.ListWinnersRequest) (*wirepb.ListWinnersResponse, error) {
	if err := t.keyring.checkTicket(ctx, request.AttemptId); err != nil {
		return nil, err
	}
	// The whole list is asked for afresh, since an answer already on its way may be from before what made a task ask.
	if request.Cursor == 0 {
		return t.askWinners(ctx, request)
	}
	key := fmt.Sprint(node.JobOf(request.AttemptId), " ", request.Stage, " ", request.Cursor)
	for {
		askedItself := false
		shared := t.polls.DoChan(key, func() (any, error) {
			askedItself = true
			return t.askWinners(ctx, request)
		})
		select {
		case <-ctx.Done():
			return nil, forTask(context.Cause(ctx))
		case result := <-shared:
			// An error may be the asker's own, such as that it is written off.
			if result.Err == nil || askedItself {
				return result.Val.(*wirepb.ListWinnersResponse), result.Err
			}
		}
	}
}

func (t *taskService) askWinners(ctx context.Context, request *wirepb.ListWinnersRequest) (answer *wirepb.ListWinnersResponse, err error) {
	err = t.link.WithLeader(ctx, func(ctx context.Context, leaderClient wirepbconnect.LedgerServiceClient) error {
		answer, err = leaderClient.ListWinners(ctx, request)
		return err
	})
	if err != nil {
		return nil, forTask(err)
	}
	return answer, nil
}
