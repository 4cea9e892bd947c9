package nodemanager

import (
	"context"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/internal/ids"
	"example.com/jobtracker/internal/mapreduce"
	"example.com/jobtracker/internal/nodemanager/mrtask"
	"example.com/jobtracker/internal/wirepb"
	"example.com/jobtracker/internal/wirepb/wirepbconnect"
)

// idlePollInterval spaces out polls that the leader answers at once with no news, as it does for a complete stage.
const idlePollInterval = 100 * time.Millisecond

// taskService is what the node manager offers its own MapReduce attempts, on a socket in the data folder.
type taskService struct {
	wirepbconnect.UnimplementedLedgerServiceHandler
	m *manager
}

func (m *manager) taskRoutes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle(wirepbconnect.NewLedgerServiceHandler(taskService{m: m}, serveOptions))
	mux.HandleFunc("POST "+mrtask.ProgressPath, m.takeProgress)
	return mux
}

func (m *manager) takeProgress(w http.ResponseWriter, r *http.Request) {
	progress := new(wirepb.Progress)
	if data, err := io.ReadAll(io.LimitReader(r.Body, maxRequestBytes)); err != nil || proto.Unmarshal(data, progress) != nil || math.IsNaN(progress.Fraction) {
		w.WriteHeader(http.StatusBadRequest)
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

func (t taskService) ListWinners(ctx context.Context, request *wirepb.ListWinnersRequest) (*wirepb.ListWinnersResponse, error) {
	list := t.m.askWinners
	if feed := t.m.feedFor(request); feed != nil {
		list = feed.list
	}
	response, err := list(ctx, request)
	if err != nil {
		return nil, forTask(err)
	}
	return response, nil
}

func (m *manager) askWinners(ctx context.Context, request *wirepb.ListWinnersRequest) (answer *wirepb.ListWinnersResponse, err error) {
	err = m.link.withLeader(ctx, func(ctx context.Context, ledger wirepbconnect.LedgerServiceClient) error {
		response, err := ledger.ListWinners(ctx, request)
		if err == nil {
			answer = response
		}
		return err
	})
	return answer, err
}

func isReduce(attemptID string) bool {
	id, err := ids.ParseAttempt(attemptID)
	return err == nil && id.Stage == mapreduce.StageReduce[0]
}

// feedFor gives the feed that a reducer shares with the others of its job, or nil for any other request.
func (m *manager) feedFor(request *wirepb.ListWinnersRequest) *feed {
	if request.Stage != mapreduce.StageMap || !isReduce(request.AttemptId) {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	job := jobOf(request.AttemptId)
	if m.feeds[job] != nil {
		return m.feeds[job]
	}
	f := &feed{ask: m.askWinners, id: rand.Uint32N(1<<31) + 1, turn: make(chan struct{}, 1), polled: make(chan struct{})}
	if m.attempts[request.AttemptId] != nil {
		m.feeds[job] = f
	}
	return f
}

// dropFeedIfUnused needs the lock held.
func (m *manager) dropFeedIfUnused(jobID string) {
	if m.feeds[jobID] == nil {
		return
	}
	for id, a := range m.attempts {
		if a.jobID == jobID && isReduce(id) {
			return
		}
	}
	delete(m.feeds, jobID)
}

// feed is the winners of one job's maps, polled once for all of a node's reducers. Its cursors are its own ID
// and a position, so one from before a restart is known as such, and gets the list from the start.
type feed struct {
	ask func(context.Context, *wirepb.ListWinnersRequest) (*wirepb.ListWinnersResponse, error)
	id  uint32
	// turn is held by the reducer whose request does the polling.
	turn chan struct{}

	mu      sync.Mutex
	winners []*wirepb.Winner
	latest  *wirepb.ListWinnersResponse // nil before the first poll
	polled  chan struct{}               // closed and replaced after each
}

func (f *feed) list(ctx context.Context, request *wirepb.ListWinnersRequest) (*wirepb.ListWinnersResponse, error) {
	answer, polled := f.since(request.Cursor)
	if answer != nil && (request.Cursor == 0 || len(answer.Winners) > 0) {
		return answer, nil
	}
	select {
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case <-polled:
	case f.turn <- struct{}{}:
		defer func() { <-f.turn }()
		if _, now := f.since(0); now == polled {
			if err := f.poll(ctx, request.AttemptId); err != nil {
				return nil, err
			}
		}
	}
	answer, _ = f.since(request.Cursor)
	return answer, nil
}

func (f *feed) since(cursor uint64) (*wirepb.ListWinnersResponse, chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.latest == nil {
		return nil, f.polled
	}
	from := 0
	if uint32(cursor>>32) == f.id {
		from = min(int(uint32(cursor)), len(f.winners))
	}
	return &wirepb.ListWinnersResponse{Winners: f.winners[from:], Cursor: uint64(f.id)<<32 | uint64(len(f.winners)),
		Tasks: f.latest.Tasks, Complete: f.latest.Complete}, f.polled
}

// poll needs the turn held, which is what makes reading latest safe.
func (f *feed) poll(ctx context.Context, attemptID string) error {
	began := time.Now()
	response, err := f.ask(ctx, &wirepb.ListWinnersRequest{AttemptId: attemptID, Stage: mapreduce.StageMap, Cursor: f.latest.GetCursor()})
	if err != nil {
		return err
	}
	if f.latest != nil && len(response.Winners) == 0 && response.Complete == f.latest.Complete {
		sleep(ctx, idlePollInterval-time.Since(began))
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.winners, f.latest = append(f.winners, response.Winners...), response
	close(f.polled)
	f.polled = make(chan struct{})
	return nil
}
