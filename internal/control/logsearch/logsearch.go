// Package logsearch picks lines from a log: those that match a pattern, the last few, or both.
//
// A scan can stop at any byte. All that it needs to go on is in a small [Cursor], which the caller carries from one
// call to the next, so no line is ever held whole and any leader can take over.
//
// It only reads forwards. For the last lines, it counts those that begin in a window at the log's end, then in one
// twice as large before that, and so on until it has enough. It skips to the first that is wanted, and gives all from there.
// A gap ends a line. What follows a gap is given like a line but does not count as one, so the gap is always given with it.
package logsearch

import (
	"slices"

	"example.com/jobtracker/api"
)

// Query says what to give of each log. Its zero value gives all.
type Query struct {
	// Pattern is nil for all lines.
	Pattern *Pattern
	// Lines and TailBytes are 0 for no limit.
	Lines, TailBytes int64
	// Follow goes on until the attempt ends. Patient stops before a gap that may yet be filled.
	Follow, Patient bool
}

// Log is one stream of one attempt.
type Log interface {
	// End returns the log's length so far. With a gap, more may follow that cannot be had.
	End() (int64, *api.LogGap, error)
	// Read answers as ReadLog does, for an offset that is not negative.
	Read(offset int64) (*api.ReadLogResponse, error)
}

// Page takes what a scan finds.
type Page interface {
	// Add takes as much of some bytes as it has room for, and at least one. It must copy them.
	Add(offset int64, data []byte) (taken int)
	AddGap(*api.LogGap)
	// Full ends the scan, for now.
	Full() bool
}

type phase int

const (
	starting phase = iota
	counting
	skipping
	giving
	finished
)

// verdict is what becomes of the rest of a line.
type verdict int

const (
	undecided verdict = iota
	take
	pass
)

// Cursor is how far a scan has come in one log. Its zero value is at the start. It is kept as JSON.
type Cursor struct {
	Phase phase `json:",omitempty"`
	// The scan keeps between First and End. Unbounded says that it gives what follows End too.
	First, End int64 `json:",omitempty"`
	Unbounded  bool  `json:",omitempty"`
	// Wanted lines are yet to be found, and Counted begin in the window between From and To.
	From, To, Wanted, Counted int64 `json:",omitempty"`
	// At is the next byte, in the line that begins at LineStart.
	At, LineStart int64   `json:",omitempty"`
	Verdict       verdict `json:",omitempty"`
	Match         Match   `json:",omitzero"`
}

// Finished reports whether all of the log has been given.
func (c *Cursor) Finished() bool { return c.Phase == finished }

// Accepts reports whether a cursor, which has been in a caller's hands, is safe to go on from.
func (q Query) Accepts(c *Cursor) bool {
	const maxOffset = 1 << 60
	offsets := []int64{c.First, c.End, c.From, c.To, c.At, c.LineStart}
	return starting <= c.Phase && c.Phase < finished && undecided <= c.Verdict && c.Verdict <= pass &&
		slices.Min(offsets) >= 0 && slices.Max(offsets) <= maxOffset && (q.Pattern == nil || q.Pattern.fits(c.Match))
}

// Scan moves a cursor on until it is finished, the page is full, or a followed log has no more yet. It always takes a step.
// A patient one may also stop at a gap, which it returns.
func (q Query) Scan(cursor *Cursor, log Log, page Page) (delay *api.LogGap, err error) {
	s := &scan{Query: q, Cursor: cursor, log: log, page: page, chunk: &api.ReadLogResponse{}}
	for {
		err := s.step()
		if err != nil || s.Finished() || s.caughtUp || s.delay != nil || page.Full() {
			return s.delay, err
		}
	}
}
