package upload

import (
	"sync/atomic"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/executor/tasklog"
	"example.com/jobtracker/internal/model/wirepb"
)

// A stream may send --log-size at once, and earns that again in about a quarter of an hour. So a long log is stored whole,
// while a flood costs the servers little more than it costs its node: they get its start, a sample of its newest bytes
// each second, and at last the end that the node has kept.
const (
	refillSeconds     = 1024
	minBytesPerSecond = 16 << 10
	// readPatience is how long a log that cannot be read is tried again, since the node may only be out of file descriptors.
	readPatience = time.Minute
)

// Cursor says how far one stream has been stored. It is kept as JSON.
type Cursor struct {
	Next int64 `json:",omitempty"`
	// What lies between these was passed over in a flood, in part at least.
	SkippedFrom int64 `json:",omitempty"`
	SkippedTo   int64 `json:",omitempty"`
}

// Cursors is indexed by api.LogStream.
type Cursors [2]Cursor

type logs struct {
	id, dir  string
	limit    int64
	progress func(Cursors, bool)
	// written is set once the attempt has ended.
	written atomic.Pointer[[2]int64]

	cursors, reported Cursors
	allowance         [2]int64
	refilled          time.Time
	first             int
	// unreadableSince is zero unless a stream's last read failed.
	unreadableSince [2]time.Time
	// exhausted says that the attempt had ended, and all that its node has of it has been taken.
	exhausted bool
}

// FollowLogs sends an attempt's logs from its cursors on, as they grow. progress hears of what has been stored, and whether that is all.
func (u *Uploader) FollowLogs(a Attempt, dir string, from Cursors, progress func(stored Cursors, done bool)) {
	u.add(a, logsKind, &logs{id: a.ID, dir: dir, limit: u.logBytes, progress: progress, cursors: from, reported: from,
		allowance: [2]int64{u.logBytes, u.logBytes}, refilled: time.Now()})
}

// EndLogs says how long an attempt's logs are, now that it has ended.
func (u *Uploader) EndLogs(id string, written [2]int64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if e := u.entries[entryKey{id, logsKind}]; e != nil {
		e.ending = true
		e.source.(*logs).written.Store(&written)
	}
}

// DropLogs sends no more of an attempt's logs.
func (u *Uploader) DropLogs(id string) { u.drop(id, logsKind) }

func (l *logs) next(limit int) (pieces []*wirepb.Piece) {
	written, rate := l.written.Load(), max(l.limit/refillSeconds, minBytesPerSecond)
	earned := int64(time.Since(l.refilled).Seconds() * float64(rate))
	l.refilled, l.exhausted = time.Now(), written != nil
	// They take turns to go first, so that a flood on one does not starve the other.
	l.first = 1 - l.first
	room := int64(limit)
	for _, i := range []int{l.first, 1 - l.first} {
		s := &logStream{logs: l, Cursor: &l.cursors[i], stream: api.LogStream(i), room: room}
		if written == nil {
			l.allowance[i] = min(l.allowance[i]+earned, max(l.limit, 4*rate))
			s.takeWithin(&l.allowance[i], 4*rate)
		} else {
			s.take(&s.Next, written[i])
			s.take(&s.SkippedFrom, s.SkippedTo)
			l.exhausted = l.exhausted && s.Next >= written[i] && s.SkippedFrom >= s.SkippedTo
		}
		pieces, room = append(pieces, s.pieces...), s.room
	}
	return pieces
}

// logStream is one stream, during one call of next.
type logStream struct {
	*logs
	*Cursor
	stream api.LogStream
	room   int64
	pieces []*wirepb.Piece
}

// takeWithin is for an attempt that runs. Once its allowance is as low as sample, it skips to the newest bytes.
func (s *logStream) takeWithin(allowance *int64, sample int64) {
	last, err := tasklog.Read(s.dir, s.stream, -1, 1)
	if err != nil {
		return
	}
	end := last.Offset + int64(len(last.Data))
	// What the node has dropped costs no allowance, so it is passed over at once.
	if end-s.Next > *allowance {
		if kept, err := tasklog.Read(s.dir, s.stream, s.Next, 1); err == nil {
			s.Next = max(s.Next, kept.Offset)
		}
	}
	if *allowance <= sample && end-s.Next > *allowance {
		if s.SkippedTo == 0 {
			s.SkippedFrom = s.Next
		}
		s.Next, s.SkippedTo = end-*allowance, end-*allowance
	}
	before := s.room
	s.take(&s.Next, min(end, s.Next+*allowance))
	*allowance = max(*allowance-(before-s.room), 0)
}

// take moves an offset towards an end, while there is room. What the node does not have, or cannot read for long, is passed over.
func (s *logStream) take(offset *int64, end int64) {
	for *offset < end && s.room > 0 {
		chunk, err := tasklog.Read(s.dir, s.stream, *offset, int(min(s.room, end-*offset, wirepb.MaxPieceBytes)))
		if err == nil {
			s.unreadableSince[s.stream] = time.Time{}
		} else if s.mayBecomeReadable() {
			return
		}
		if err != nil || len(chunk.Data) == 0 || chunk.Offset >= end {
			*offset = end
			return
		}
		s.pieces = append(s.pieces, &wirepb.Piece{AttemptId: s.id, Stream: wirepb.Stream(s.stream), Offset: chunk.Offset, Data: chunk.Data})
		*offset, s.room = chunk.Offset+int64(len(chunk.Data)), s.room-int64(len(chunk.Data))
	}
}

func (s *logStream) mayBecomeReadable() bool {
	since := &s.unreadableSince[s.stream]
	if since.IsZero() {
		*since = time.Now()
	}
	return time.Since(*since) < readPatience
}

func (l *logs) answered(refusal *wirepb.UploadResponse_Refusal) (finished bool) {
	finished = l.exhausted || refusal != nil
	if finished || l.cursors != l.reported {
		l.reported = l.cursors
		l.progress(l.cursors, finished)
	}
	return finished
}

func (*logs) delayed(error) {}
func (*logs) close()        {}
