package store

import (
	"context"
	"errors"
	"maps"
	"time"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/store/replica"
	"example.com/jobtracker/internal/store/segment"
)

// A segment is sealed soon, since only then is it repaired, moved or dropped, and a failover has to rewrite it until then.
// The small ones that this makes are merged later.
const (
	sealWhenIdle = 2 * time.Second
	sealAtAge    = time.Minute
	// A full segment has a thirty-second of the store, within these bounds, so that a user can give up logs a little at a time.
	minSegmentBytes, maxSegmentBytes = 256 << 10, 64 << 20
	segmentsPerStore                 = 32
	// maxPieces bounds the index that an open segment has in memory.
	maxPieces = 100_000
)

// lane is where pieces go: it has at most one segment that takes them.
type lane struct {
	user  string
	class statepb.Segment_Class
	// job is set for input, which is dropped as it is read.
	job uint64
}

type openSegment struct {
	lane    lane
	name    replica.GrowingName
	builder *segment.Builder
	writer  *replica.Writer
	// These change under the lane's lock.
	opened, written     time.Time
	writtenAt, inputEnd int64
}

func keyOf(attempt fsm.AttemptKey, stream wirepb.Stream, end int64) segment.Key {
	return segment.Key{Job: attempt.Job, Stream: stream, Stage: attempt.Stage, Index: attempt.Index, Number: attempt.Number, End: end}
}

func attemptOf(key segment.Key) fsm.AttemptKey {
	return fsm.AttemptKey{TaskKey: fsm.TaskKey{Job: key.Job, Stage: key.Stage, Index: key.Index}, Number: key.Number}
}

// bytesPiece is a run of a stream's bytes.
func (l *Leader) bytesPiece(user string, attempt fsm.AttemptKey, stream wirepb.Stream, offset int64, data []byte) segment.Piece {
	return segment.Piece{Key: keyOf(attempt, stream, offset+int64(len(data))), Length: int32(len(data)), Data: l.Sealer.SealPiece(user, data)}
}

// recordPiece is an encoded message, of which an attempt's stream may have several versions.
func (l *Leader) recordPiece(user string, attempt fsm.AttemptKey, stream wirepb.Stream, version int64, data []byte) segment.Piece {
	return segment.Piece{Key: keyOf(attempt, stream, version), Length: 1, Data: l.Sealer.SealPiece(user, data)}
}

func (l *Leader) segmentBytes() int64 {
	return min(max(min(l.Pool().Limit.Bytes, l.DiskRoom())/segmentsPerStore, minSegmentBytes), maxSegmentBytes)
}

// write returns once pieces are on a majority of servers, where every later leader will find them.
func (l *Leader) write(ctx context.Context, to lane, pieces []segment.Piece) error {
	written, err := l.append(ctx, to, pieces)
	if err != nil {
		return err
	}
	return l.await(ctx, written)
}

// appended is how far a segment must be copied for some pieces to be stored.
type appended struct {
	writer *replica.Writer
	size   int64
}

// append is the first half of write. From then on the pieces count against their user's share.
func (l *Leader) append(ctx context.Context, to lane, pieces []segment.Piece) (appended, error) {
	unlock, err := l.lanes.Lock(ctx, to)
	if err != nil {
		return appended{}, err
	}
	defer unlock()
	if err := l.checkBacklog(to.user, 0); err != nil {
		l.refusedAt.Store(l.Term.Now())
		return appended{}, err
	}
	open, err := l.currentSegment(ctx, to, pieces)
	if err != nil {
		return appended{}, l.noteWrite(ctx, err)
	}
	err = open.add(ctx, pieces, l.Term.Now(), false)
	if errors.Is(err, replica.ErrBroken) {
		l.sealSoon(open)
	}
	if err != nil {
		return appended{}, l.noteWrite(ctx, err)
	}
	return appended{open.writer, open.writer.Size()}, nil
}

// await is the second half of write.
func (l *Leader) await(ctx context.Context, written appended) error {
	if err := l.noteWrite(ctx, written.writer.Await(ctx, written.size)); err != nil {
		return err
	}
	// No later leader had been elected by now, so none has read the servers' copies yet.
	return l.confirm(ctx)
}

// noteWrite returns the outcome that it is given.
func (l *Leader) noteWrite(ctx context.Context, err error) error {
	if ctx.Err() != nil || l.ctx.Err() != nil {
		return err
	}
	l.unwritable.note(l.Log, "the store takes no logs or results", err)
	if err != nil {
		l.refusedAt.Store(l.Term.Now())
	}
	return err
}

func (o *openSegment) add(ctx context.Context, pieces []segment.Piece, now int64, urgent bool) error {
	err := o.builder.Add(pieces, func(data []byte) error {
		_, err := o.writer.Append(ctx, data, urgent)
		return err
	})
	if err != nil {
		return err
	}
	o.written, o.writtenAt = time.Now(), max(o.writtenAt, now)
	for _, piece := range pieces {
		if piece.Stream == wirepb.Stream_INPUT {
			o.inputEnd = max(o.inputEnd, piece.End)
		}
	}
	return nil
}

// currentSegment needs the lane's lock. It opens none for pieces that would not fit the disk.
func (l *Leader) currentSegment(ctx context.Context, of lane, pieces []segment.Piece) (*openSegment, error) {
	l.mu.Lock()
	open := l.current[of]
	l.mu.Unlock()
	if open != nil && !l.isFull(open) {
		return open, nil
	}
	if open != nil {
		// One that cannot be copied stays, or each try at its lane would leave another.
		if err := open.writer.Await(ctx, open.writer.Size()); err != nil && !errors.Is(err, replica.ErrBroken) {
			return nil, err
		}
		l.sealSoon(open)
	}
	if err := l.Files.CheckRoom(int64(segment.BytesFor(pieces)), false); err != nil {
		return nil, err
	}
	open, err := l.openSegment(of, false)
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.over {
		open.writer.Close() // It has nothing to wait for.
		return nil, ErrNotLeading
	}
	if l.readable[of.user] == nil {
		l.readable[of.user] = map[uint64]*openSegment{}
	}
	l.current[of], l.readable[of.user][open.name.ID] = open, open
	return open, nil
}

func (l *Leader) isFull(open *openSegment) bool {
	return open.writer.Size() >= l.segmentBytes() || open.builder.Pieces() >= maxPieces
}

func (l *Leader) openSegment(of lane, isRewrite bool) (*openSegment, error) {
	command := &statepb.OpenSegment{User: of.user, Class: of.class, IsRewrite: isRewrite}
	result, err := l.commit(&statepb.Command{Kind: &statepb.Command_OpenSegment{OpenSegment: command}})
	if err != nil {
		return nil, err
	}
	open := &openSegment{lane: of, name: replica.GrowingName{Epoch: l.Machine.View().Meta().Epoch, ID: result.Segment}, builder: segment.NewBuilder(), opened: time.Now(), written: time.Now()}
	if open.writer, err = l.Growing.NewWriter(l.ctx, open.name, l.Voters); err != nil {
		return nil, errors.Join(err, l.discard(of.user, open.name.ID))
	}
	return open, nil
}

// keepSealing seals the segments that are full, idle or old.
func (l *Leader) keepSealing(ctx context.Context) {
	for loop.Sleep(ctx, lookPause) {
		l.mu.Lock()
		current := maps.Clone(l.current)
		l.mu.Unlock()
		for lane, open := range current {
			unlock := l.lanes.TryLock(lane)
			if unlock == nil {
				continue
			}
			due := l.isFull(open) || time.Since(open.written) > sealWhenIdle || time.Since(open.opened) > sealAtAge
			if due && open.writer.IsSettled() {
				l.sealSoon(open)
			}
			unlock()
		}
	}
}

// sealSoon takes a segment from its lane, whose lock it needs.
func (l *Leader) sealSoon(open *openSegment) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.over || l.current[open.lane] != open {
		return
	}
	delete(l.current, open.lane)
	l.work.Go(func() {
		defer open.writer.Close()
		err := l.seal(l.ctx, open, nil)
		user := open.lane.user
		if err == nil && open.lane.class == statepb.Segment_LOGS {
			// Logs that were open could not make way, and no more may come. If this fails, the user's next write tries again.
			_ = l.MakeRoom(user, 0)
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.readable[user], open.name.ID)
		if len(l.readable[user]) == 0 {
			delete(l.readable, user)
		}
		if err != nil {
			l.abandoned[user] = append(l.abandoned[user], open.name.ID)
			loop.Wake(l.recoveryDue)
		}
	})
}

// seal ends a segment, and has it take the place of others. It waits out servers that cannot take its last bytes.
func (l *Leader) seal(ctx context.Context, open *openSegment, replaced []uint64) error {
	if open.builder.Pieces() == 0 {
		return l.replace(open.lane.user, nil, append(replaced, open.name.ID))
	}
	summary, err := open.builder.Seal(func(data []byte) error {
		return persist(ctx, func() error {
			_, err := open.writer.Append(ctx, data, true)
			return err
		})
	})
	if err != nil {
		return err
	}
	if err := persist(ctx, func() error { return open.writer.Await(ctx, summary.Size) }); err != nil {
		return err
	}
	return l.replace(open.lane.user, &statepb.Segment{
		Id: open.name.ID, Sha256: summary.SHA256, SizeBytes: summary.Size, Pieces: summary.Pieces, Jobs: summary.Jobs, JobBytes: summary.JobBytes,
		WrittenAt: open.writtenAt, InputEnd: open.inputEnd,
	}, replaced)
}

// persist repeats a step of a writer's until it succeeds, the writer is broken or ctx ends.
func persist(ctx context.Context, step func() error) error {
	for {
		err := step()
		if err == nil || errors.Is(err, replica.ErrBroken) || !loop.Sleep(ctx, lookPause) {
			return err
		}
	}
}
