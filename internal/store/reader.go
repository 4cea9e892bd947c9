package store

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/store/segment"
)

const (
	// recoveryWait is how long a read waits for the segments that the last leader left open.
	recoveryWait = 3 * time.Second
	// maxPiecesPerRead bounds the work of one read of a log that was written a line at a time.
	maxPiecesPerRead = 2048
)

var errRecovering = errors.New("the store is still recovering the newest logs and results after a change of leader")

// Reader reads what the store has of one job. It sees all that was stored before its first read. It is for one
// goroutine and one context. An error never means that something is absent: that is an answer.
type Reader struct {
	// TakeMemory, if set, may refuse what decoding rows or a listing would take.
	TakeMemory func(bytes int64) error

	leader *Leader
	// view has the rows that the store does not.
	view *fsm.View
	job  *statepb.Job
	// sources is by class, and each is listed at its first use. listedAt is the state's StoreChanges at the earliest of those.
	sources  map[statepb.Segment_Class][]source
	listedAt uint64
}

// Read returns a reader, which costs nothing until it is used.
func (l *Leader) Read(view *fsm.View, job *statepb.Job) *Reader {
	return &Reader{leader: l, view: view, job: job}
}

func classOf(stream wirepb.Stream) statepb.Segment_Class {
	switch stream {
	case wirepb.Stream_STDOUT, wirepb.Stream_STDERR:
		return statepb.Segment_LOGS
	case wirepb.Stream_INPUT:
		return statepb.Segment_INPUT
	}
	return statepb.Segment_RESULTS
}

// spanOf returns the keys between which one stream of an attempt lies.
func spanOf(attempt fsm.AttemptKey, stream wirepb.Stream) (from, to segment.Key) {
	return keyOf(attempt, stream, 0), keyOf(attempt, stream, math.MaxInt64)
}

// openSources returns a user's segments that this leader writes, once none is waiting to be recovered.
func (l *Leader) openSources(ctx context.Context, user string, class statepb.Segment_Class) (map[uint64]*openSource, error) {
	var giveUp <-chan time.Time
	for {
		recovered := l.recovered.Next()
		l.mu.Lock()
		if len(l.abandoned[user]) == 0 {
			defer l.mu.Unlock()
			sources := map[uint64]*openSource{}
			for id, open := range l.readable[user] {
				if open.lane.class == class {
					sources[id] = &openSource{open.builder.Index(), l, open}
				}
			}
			return sources, nil
		}
		l.mu.Unlock()
		if giveUp == nil {
			giveUp = time.After(recoveryWait)
		}
		select {
		case <-recovered:
		case <-giveUp:
			return nil, errRecovering
		case <-l.ctx.Done():
			return nil, ErrNotLeading
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (r *Reader) sourcesOf(ctx context.Context, class statepb.Segment_Class) ([]source, error) {
	if sources, listed := r.sources[class]; listed {
		return sources, nil
	}
	l, user := r.leader, r.job.Profile.User
	// The open ones first, so that one which is sealed meanwhile is not missed.
	open, err := l.openSources(ctx, user, class)
	if err != nil {
		return nil, err
	}
	view := l.Machine.View()
	if r.sources == nil {
		r.sources, r.listedAt = map[statepb.Segment_Class][]source{}, view.Meta().StoreChanges
	}
	var sources []source
	for record := range view.SegmentsOf(user) {
		if _, hasJob := slices.BinarySearch(record.Jobs, r.job.Profile.Seq); hasJob && record.Class == class {
			sources = append(sources, &sealedSource{l, ctx, record})
		} else if !fsm.IsSealed(record) && open[record.Id] != nil {
			sources = append(sources, open[record.Id])
		}
	}
	r.sources[class] = sources
	return sources, nil
}

// retrying repeats a read that may have failed because its segments were sealed, rewritten or moved under it.
func (r *Reader) retrying(ctx context.Context, read func() error) error {
	const tries = 3
	for try := 1; ; try++ {
		err := read()
		if err == nil || try == tries || ctx.Err() != nil || r.sources == nil || r.listedAt == r.leader.Machine.View().Meta().StoreChanges {
			return err
		}
		r.sources = nil
	}
}

// find returns the first pieces of one kind of stream with keys from one up to another, in order. A key may come twice.
func (r *Reader) find(ctx context.Context, from, to segment.Key, limit int) ([]located, error) {
	sources, err := r.sourcesOf(ctx, classOf(from.Stream))
	if err != nil {
		return nil, err
	}
	var all []located
	for _, in := range sources {
		found, err := findIn(in, from, to, limit)
		if err != nil {
			return nil, err
		} else if len(found) == 0 {
			continue
		}
		all = append(all, found...)
		slices.SortStableFunc(all, func(a, b located) int { return segment.Compare(a.Key, b.Key) })
		if len(all) > limit {
			all, to = all[:limit], all[limit].Key
		}
	}
	return all, nil
}

// load passes on the data of each piece. Those that lie side by side take one read.
func (r *Reader) load(pieces []located, each func(located, []byte) error) error {
	for len(pieces) > 0 {
		count, size := 1, pieces[0].FrameBytes()
		for ; count < len(pieces) && pieces[count].in == pieces[0].in && pieces[count].Offset == pieces[0].Offset+size; count++ {
			size += pieces[count].FrameBytes()
		}
		run, data := pieces[:count], make([][]byte, count)
		err := run[0].in.read(run[0].Offset, size, func(frames []byte) (err error) {
			for i := 0; i < count && err == nil; i++ {
				data[i], err = run[i].Data(frames[run[i].Offset-run[0].Offset:][:run[i].FrameBytes()])
			}
			return err
		})
		for i := 0; i < count && err == nil; i++ {
			err = each(run[i], data[i])
		}
		if err != nil {
			return err
		}
		pieces = pieces[count:]
	}
	return nil
}

// Run is bytes of a stream that follow each other.
type Run struct {
	Offset int64
	Data   []byte
}

// Bytes returns up to limit bytes of a stream from an offset, or from the first that the store has after it. With none, there is no data.
func (r *Reader) Bytes(ctx context.Context, attempt fsm.AttemptKey, stream wirepb.Stream, offset int64, limit int) (run Run, err error) {
	err = r.retrying(ctx, func() (err error) {
		run, err = r.bytes(ctx, attempt, stream, offset, int64(limit))
		return err
	})
	return run, err
}

func (r *Reader) bytes(ctx context.Context, attempt fsm.AttemptKey, stream wirepb.Stream, offset, limit int64) (Run, error) {
	from, to := spanOf(attempt, stream)
	from.End = min(offset, maxOffset) + 1
	near := keyOf(attempt, stream, from.End+limit+wirepb.MaxPieceBytes)
	pieces, err := r.find(ctx, from, near, maxPiecesPerRead)
	if err == nil && len(pieces) == 0 {
		pieces, err = r.find(ctx, near, to, 1)
	}
	if err != nil || len(pieces) == 0 {
		return Run{Offset: offset}, err
	}
	// Pieces overlap if their node has sent some bytes twice.
	slices.SortStableFunc(pieces, func(a, b located) int { return cmp.Compare(a.Start(), b.Start()) })
	run := Run{Offset: max(offset, pieces[0].Start())}
	var needed []located
	reached := run.Offset
	for _, piece := range pieces {
		if piece.Start() <= reached && reached < piece.End && reached-run.Offset < limit {
			needed, reached = append(needed, piece), piece.End
		}
	}
	first := needed[0].Start()
	data := make([]byte, 0, reached-first)
	err = r.load(needed, func(piece located, stored []byte) (err error) {
		data, err = r.leader.Sealer.UnsealPiece(data[:piece.Start()-first], r.job.Profile.User, stored)
		if err == nil && first+int64(len(data)) != piece.End {
			return segment.ErrDamaged
		}
		return err
	})
	if err != nil {
		return Run{}, err
	}
	run.Data = data[run.Offset-first:][:min(reached-run.Offset, limit)]
	return run, nil
}

// End returns the offset just past the last byte of a stream that the store has, or 0.
func (r *Reader) End(ctx context.Context, attempt fsm.AttemptKey, stream wirepb.Stream) (end int64, err error) {
	from, to := spanOf(attempt, stream)
	err = r.retrying(ctx, func() error {
		sources, err := r.sourcesOf(ctx, classOf(stream))
		for i := 0; i < len(sources) && err == nil; i++ {
			var last *segment.Entry
			if last, err = lastIn(sources[i], from, to); last != nil {
				end = max(end, last.End)
			}
		}
		return err
	})
	return end, err
}

// records returns the latest version of each attempt's record in a stream, from one attempt up to and including another.
func records[M any, P interface {
	*M
	proto.Message
}](ctx context.Context, r *Reader, stream wirepb.Stream, first, last fsm.AttemptKey) (messages []P, err error) {
	err = r.retrying(ctx, func() error {
		found, err := r.find(ctx, keyOf(first, stream, 0), keyOf(last, stream, math.MaxInt64), math.MaxInt)
		if err != nil {
			return err
		}
		var latest []located
		for i, piece := range found {
			if i+1 == len(found) || attemptOf(found[i+1].Key) != attemptOf(piece.Key) {
				latest = append(latest, piece)
			}
		}
		if err := r.takeMemoryFor(latest); err != nil {
			return err
		}
		messages = nil
		return r.load(latest, func(_ located, stored []byte) error {
			encoded, err := r.leader.Sealer.UnsealPiece(nil, r.job.Profile.User, stored)
			if err != nil {
				return err
			}
			messages = append(messages, new(M))
			return proto.Unmarshal(encoded, messages[len(messages)-1])
		})
	})
	return messages, err
}

func (r *Reader) takeMemoryFor(records []located) error {
	if r.TakeMemory == nil {
		return nil
	}
	// Each is held sealed, opened and decoded, which is about three times as large.
	const growth = 5
	var size int64
	for _, record := range records {
		size += record.FrameBytes()
	}
	return r.TakeMemory(growth * size)
}

// Rows returns the rows of the attempts from one up to and including another, in order. The caller keeps that range small.
func (r *Reader) Rows(ctx context.Context, first, last fsm.AttemptKey) ([]*statepb.Row, error) {
	stored, err := records[statepb.Row](ctx, r, wirepb.Stream_ROW, first, last)
	if err != nil {
		return nil, err
	}
	compare := func(a, b fsm.AttemptKey) int {
		return segment.Compare(keyOf(a, wirepb.Stream_ROW, 0), keyOf(b, wirepb.Stream_ROW, 0))
	}
	var rows []*statepb.Row
	for row := range r.view.WaitingRows(first) {
		if compare(fsm.RowKey(row), last) > 0 {
			break
		}
		rows = append(rows, row)
	}
	// Of two rows of one attempt, the state's comes first and stays.
	rows = append(rows, stored...)
	slices.SortStableFunc(rows, func(a, b *statepb.Row) int { return compare(fsm.RowKey(a), fsm.RowKey(b)) })
	return slices.CompactFunc(rows, func(a, b *statepb.Row) bool { return fsm.RowKey(a) == fsm.RowKey(b) }), nil
}

// Row returns an ended attempt's row, or nil if it has none.
func (r *Reader) Row(ctx context.Context, key fsm.AttemptKey) (*statepb.Row, error) {
	if row := r.view.WaitingRow(key); row != nil {
		return row, nil
	}
	rows, err := records[statepb.Row](ctx, r, wirepb.Stream_ROW, key, key)
	if len(rows) == 0 || err != nil {
		return nil, err
	}
	return rows[0], nil
}

// Attempt returns an attempt's record from the state or else from its row, or nil if neither has it.
func (r *Reader) Attempt(ctx context.Context, key fsm.AttemptKey) (*statepb.Attempt, error) {
	if attempt := r.view.Attempt(key); attempt.GetNodeId() != "" {
		return attempt, nil
	}
	row, err := r.Row(ctx, key)
	return row.GetAttempt(), err
}
