package attempts

import (
	"context"
	"errors"
	"time"

	"connectrpc.com/connect"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/model/wirepb"
)

// fetchInput gets the piece of standard input that the supervisor has asked for. The node manager keeps no place in the input.
func (t *Table) fetchInput(a *attempt, offset int64) {
	a.stopFetchingInput()
	ctx, cancel := context.WithCancel(t.life)
	a.cancelFetch = cancel
	t.fetching.Go(func() {
		defer cancel()
		piece, found := t.awaitInput(ctx, a.id, offset)
		t.mu.Lock()
		defer t.mu.Unlock()
		if found && t.supervisor != nil {
			t.supervisor.GiveInput(piece)
		}
	})
}

func (a *attempt) stopFetchingInput() {
	if a.cancelFetch != nil {
		a.cancelFetch()
	}
}

// awaitInput outlasts any outage. It needs no lock.
func (t *Table) awaitInput(ctx context.Context, id string, offset int64) (_ executor.InputPiece, found bool) {
	const firstPause, maxPause = 10 * time.Millisecond, time.Second
	piece, pause := executor.InputPiece{ID: id, Offset: offset}, firstPause
	for ctx.Err() == nil {
		response, err := t.ReadInput(ctx, &wirepb.ReadInputRequest{AttemptId: id, Offset: offset})
		refusal, _ := errors.AsType[*connect.Error](err)
		switch {
		case connect.IsWireError(err) && refusal.Code() == connect.CodeNotFound:
			piece.Failure = refusal.Message()
			return piece, true
		case err != nil:
			loop.Sleep(ctx, pause)
			pause = min(2*pause, maxPause)
		case len(response.Data) > 0 || response.End:
			piece.Data, piece.End = response.Data, response.End
			return piece, true
		default:
			pause = firstPause
		}
	}
	return piece, false
}
