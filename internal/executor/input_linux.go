package executor

import (
	"context"
	"os"
	"sync"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/loop"
)

// input is an attempt's standard input. The supervisor asks for each piece by its offset, and takes only the one
// that it has asked for, so no byte is lost or repeated when the node manager restarts.
type input struct {
	pieces chan InputPiece

	mu     sync.Mutex
	next   int64
	wanted bool
}

// wants returns the event that asks for the next piece, if that is due.
func (in *input) wants(id string) (_ Event, due bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	return Event{ID: id, WantsInput: true, InputOffset: in.next}, in.wanted
}

// take never blocks, since a piece is asked for only when there is room for it.
func (in *input) take(piece InputPiece) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.wanted && piece.Offset == in.next {
		in.wanted, in.next = false, in.next+int64(len(piece.Data))
		in.pieces <- piece
	}
}

func (a *attempt) askForInput() {
	a.input.mu.Lock()
	a.input.wanted = true
	a.input.mu.Unlock()
	event, _ := a.input.wants(a.process.ID)
	a.supervisor.announce(event)
}

// startInput gives the task's end of its standard input, for the caller to close once the task has it.
// Call stop only when no process is left, since the task would take it for the end of its input.
func (a *attempt) startInput() (taskEnd *os.File, stop func(), err error) {
	taskEnd, ownEnd, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	if account := a.process.Account; account != nil {
		_ = taskEnd.Chown(int(account.Uid), int(account.Gid)) // without this, it cannot open /dev/stdin
	}
	stopFeeding := loop.Start(context.Background(), func(ctx context.Context) { a.feed(ctx, ownEnd) })
	return taskEnd, func() {
		ownEnd.Close()
		stopFeeding()
	}, nil
}

func (a *attempt) feed(ctx context.Context, to *os.File) {
	a.askForInput()
	for {
		var piece InputPiece
		select {
		case piece = <-a.input.pieces:
		case <-ctx.Done():
			return
		}
		if piece.Failure != "" {
			a.requestStop(stopReason{api.Attempt_SIGNAL, piece.Failure}, 0)
			return
		}
		if !piece.End {
			a.askForInput() // The next comes while this one is written.
		}
		// A write fails only if the task has closed its input.
		if _, err := to.Write(piece.Data); err != nil || piece.End {
			to.Close()
			return
		}
	}
}
