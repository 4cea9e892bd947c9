package store

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/store/segment"
)

// A job's standard input passes through the store, so that it outlasts a failover and a rerun can read it again.
// The writer keeps only a window ahead of the task. What the task has read goes once there is more than the store will replay.
const (
	inputWait = 5 * time.Second
	// maxInputAheadBytes is the window, or half a full segment if that is less.
	maxInputAheadBytes = 32 << 20
	// Input is kept whole while it is no more than maxReplayedBytes, and leaves half of its user's share.
	maxReplayedBytes = 1 << 30
)

// ErrInputGone means that some of a job's input is not in the store.
var ErrInputGone = errors.New("the store does not have that part of the job's standard input")

// ErrInputEnd means that a write goes past the end of a job's input, or puts that end before bytes that are stored.
var ErrInputEnd = errors.New("the job's standard input has another end")

// inputKeys returns the attempts under which a job's input, and the mark of its end, are stored.
func inputKeys(job *statepb.Job) (data, end fsm.AttemptKey) {
	task := fsm.TaskKey{Job: job.Profile.Seq}
	return fsm.AttemptKey{TaskKey: task}, fsm.AttemptKey{TaskKey: task, Number: 1}
}

func (l *Leader) movesOfInput(job *statepb.Job) *loop.Signal {
	return &l.inputMoved[job.Profile.Seq%uint64(len(l.inputMoved))]
}

// awaitInput waits a few seconds for a condition on a job's input, and reports whether it came to hold.
func (l *Leader) awaitInput(ctx context.Context, job *statepb.Job, holds func() (bool, error)) (bool, error) {
	giveUp := time.After(inputWait)
	for {
		moved := l.movesOfInput(job).Next()
		if held, err := holds(); held || err != nil {
			return held, err
		}
		select {
		case <-moved:
		case <-giveUp:
			return false, nil
		case <-l.ctx.Done():
			return false, ErrNotLeading
		case <-ctx.Done():
			return false, ctx.Err()
		}
	}
}

func (l *Leader) readOfInput(job *statepb.Job) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.inputRead[job.Profile.Seq]
}

// WriteInput stores the bytes of a job's input at an offset, and with end that none follow. Repeating that does no harm.
// If the task is too far behind for a few seconds, it stores nothing and reports false.
func (l *Leader) WriteInput(ctx context.Context, job *statepb.Job, offset int64, data []byte, end bool) (taken bool, err error) {
	user, window := job.Profile.User, min(l.segmentBytes()/2, maxInputAheadBytes)
	dataKey, endKey := inputKeys(job)
	reader := l.Read(l.Machine.View(), job)
	stored, err := reader.End(ctx, dataKey, wirepb.Stream_INPUT)
	if err != nil {
		return false, err
	}
	mark, err := reader.End(ctx, endKey, wirepb.Stream_INPUT)
	switch reach := offset + int64(len(data)); {
	case err != nil:
		return false, err
	case offset < 0 || offset > stored:
		return false, fmt.Errorf("%w: it has %d bytes, so the next cannot be at %d", ErrInputGone, stored, offset)
	case mark > 0 && reach >= mark, end && reach < stored:
		return false, fmt.Errorf("%w: the store has %d bytes of it", ErrInputEnd, stored)
	}
	if room, err := l.awaitInput(ctx, job, func() (bool, error) { return offset-l.readOfInput(job) < window, nil }); !room {
		return false, err
	}

	size, holding := int64(len(data)), l.Holding(user)
	if offset > maxReplayedBytes || holding.firm()+size > holding.Share/2 {
		if err := l.dropReadInput(job, offset); err != nil {
			return false, err
		}
	}
	if err := l.admit(user).take(ctx, size, 0, false); err != nil {
		return false, err
	}
	if err := l.MakeRoom(user, size); err != nil {
		return false, err
	}
	var pieces []segment.Piece
	for part := range slices.Chunk(data, wirepb.MaxPieceBytes) {
		pieces, offset = append(pieces, l.bytesPiece(user, dataKey, wirepb.Stream_INPUT, offset, part)), offset+int64(len(part))
	}
	if end {
		pieces = append(pieces, l.recordPiece(user, endKey, wirepb.Stream_INPUT, offset+1, nil))
	}
	if len(pieces) == 0 {
		return true, nil
	}
	defer l.movesOfInput(job).Notify()
	return true, l.write(ctx, lane{user, statepb.Segment_INPUT, job.Profile.Seq}, pieces)
}

// dropReadInput keeps the segment with the last byte that was read, by which the input's length is always known.
func (l *Leader) dropReadInput(job *statepb.Job, written int64) error {
	// The task may have read bytes of a write that the last leader never finished.
	read := min(l.readOfInput(job), written)
	var dropped []uint64
	for record := range l.Machine.View().SegmentsOf(job.Profile.User) {
		if record.Class == statepb.Segment_INPUT && slices.Contains(record.Jobs, job.Profile.Seq) && record.InputEnd < read {
			dropped = append(dropped, record.Id)
		}
	}
	if len(dropped) == 0 {
		return nil
	}
	return l.replace(job.Profile.User, nil, dropped)
}

// HasWholeInput reports whether the end of a job's input has been stored.
func (l *Leader) HasWholeInput(ctx context.Context, job *statepb.Job) (bool, error) {
	_, endKey := inputKeys(job)
	mark, err := l.Read(l.Machine.View(), job).End(ctx, endKey, wirepb.Stream_INPUT)
	return mark > 0, err
}

// ReadInput returns the bytes of a job's input from an offset, after waiting a few seconds for any, and whether they are
// the last. Those before the offset count as read, and may be dropped.
func (l *Leader) ReadInput(ctx context.Context, job *statepb.Job, offset int64, limit int) (data []byte, end bool, err error) {
	l.mu.Lock()
	l.inputRead[job.Profile.Seq] = offset
	l.mu.Unlock()
	l.movesOfInput(job).Notify()
	dataKey, endKey := inputKeys(job)
	_, err = l.awaitInput(ctx, job, func() (bool, error) {
		reader := l.Read(l.Machine.View(), job)
		// The end first: if it is there, so is all that comes before it.
		mark, err := reader.End(ctx, endKey, wirepb.Stream_INPUT)
		if err != nil {
			return false, err
		}
		run, err := reader.Bytes(ctx, dataKey, wirepb.Stream_INPUT, offset, limit)
		if err == nil && (run.Offset > offset || len(run.Data) == 0 && offset < mark-1) {
			err = fmt.Errorf("%w: byte %d was dropped once it had been read, since the input is too large to keep whole; run the command again", ErrInputGone, offset)
		}
		data, end = run.Data, mark > 0 && offset+int64(len(run.Data)) >= mark-1
		return len(data) > 0 || end, err
	})
	if err != nil {
		return nil, false, err
	}
	return data, end, nil
}

func (l *Leader) forgetInputs(view *fsm.View) {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.inputRead, func(seq uint64, _ int64) bool {
		return seq <= view.Meta().LastJob && (view.Job(seq) == nil || view.Job(seq).Status.State.Ended())
	})
}
