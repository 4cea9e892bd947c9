package store

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/model/statepb"
)

// The store is divided by the rule of package share. Within a user's share, logs are never refused and the oldest make way.
// All else is firm: it is refused past the share, and stays as long as its job. A user gives up only for what they write themselves.

// logsFloor is the part of the store that a user's logs keep, however much else they have.
const logsFloor = 256

// Holding is what one user has in the store, in bytes, with their open segments.
type Holding struct {
	Bytes, Logs, Results int64
	// Share is the most that they may have, for now.
	Share int64
}

func (h Holding) firm() int64 { return h.Bytes - h.Logs }

// Holding returns a user's.
func (l *Leader) Holding(user string) Holding {
	view := l.Machine.View()
	own, total := view.Consumed(user, fsm.Files)
	logs, _ := view.Consumed(user, fsm.Logs)
	results, _ := view.Consumed(user, fsm.Results)
	h := Holding{Bytes: own.Bytes, Logs: logs.Bytes, Results: results.Bytes}
	l.mu.Lock()
	for owner, segments := range l.readable {
		for id, open := range segments {
			if fsm.IsSealed(view.Segment(owner, id)) {
				continue
			}
			size := open.writer.Size()
			total.Bytes += size
			if owner == user {
				h.add(open.lane.class, size)
			}
		}
	}
	l.mu.Unlock()
	h.Share = l.Pool().Of(share.Amount{Bytes: h.Bytes}, total).Bytes
	return h
}

func (h *Holding) add(class statepb.Segment_Class, bytes int64) {
	h.Bytes += bytes
	switch class {
	case statepb.Segment_LOGS:
		h.Logs += bytes
	case statepb.Segment_RESULTS:
		h.Results += bytes
	}
}

// ShareSpent says that a user may store no more.
type ShareSpent struct{ message string }

func (e *ShareSpent) Error() string { return e.message }

const freeSomeRoom = "free some with `jobtracker job delete`, or put large files on shared storage"

// admission decides on the firm bytes of one write.
type admission struct {
	*Leader
	user    string
	holding Holding
	taken   int64
	tidied  bool
}

func (l *Leader) admit(user string) *admission {
	return &admission{Leader: l, user: user, holding: l.Holding(user)}
}

// take admits some bytes if those that must follow them would fit too. Files that nobody declared leave
// a quarter of the share, or a task's scratch files would cost its user their logs and their next job's outputs.
func (a *admission) take(ctx context.Context, bytes, ahead int64, undeclared bool) error {
	fits := func() bool { return a.holding.firm()+a.taken+bytes+ahead <= a.limit(undeclared) }
	if !fits() && !a.tidied {
		// Jobs that are gone may still take room.
		a.tidied = true
		if err := a.tidy(ctx, a.user, 0, newTidyNotes(), newTidyNotes()); err != nil {
			a.Log.Warn("cannot tidy the store", "user", a.user, "error", err)
		}
		a.holding = a.Holding(a.user)
	}
	if fits() {
		a.taken += bytes
		return nil
	}
	limit := "their share, which is now " + units.Bytes(a.holding.Share)
	if undeclared {
		limit = fmt.Sprintf("the %s of their share that files which nobody declared may use", units.Bytes(a.limit(true)))
	}
	return &ShareSpent{fmt.Sprintf("user %.128s has %s of results and files in the store, and %s more would pass %s; %s",
		a.user, units.Bytes(a.holding.firm()+a.taken), units.Bytes(bytes+ahead), limit, freeSomeRoom)}
}

func (a *admission) limit(undeclared bool) int64 {
	if undeclared {
		return a.holding.Share - a.holding.Share/4
	}
	return a.holding.Share
}

// MakeRoom drops a user's oldest logs until so many more bytes fit their share.
func (l *Leader) MakeRoom(user string, bytes int64) error {
	holding := l.Holding(user)
	excess := min(holding.Bytes+bytes-holding.Share, holding.Logs-l.Pool().Limit.Bytes/logsFloor)
	if excess <= 0 {
		return nil
	}
	var logs []*statepb.Segment
	for segment := range l.Machine.View().SegmentsOf(user) {
		if segment.Class == statepb.Segment_LOGS && fsm.IsSealed(segment) {
			logs = append(logs, segment)
		}
	}
	slices.SortStableFunc(logs, func(a, b *statepb.Segment) int { return cmp.Compare(a.WrittenAt, b.WrittenAt) })
	var dropped []uint64
	for _, segment := range logs {
		if excess > 0 {
			dropped, excess = append(dropped, segment.Id), excess-fsm.WeighFile(segment.SizeBytes)
		}
	}
	if len(dropped) == 0 {
		return nil
	}
	return l.replace(user, nil, dropped)
}
