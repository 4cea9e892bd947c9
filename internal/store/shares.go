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
	"example.com/jobtracker/internal/store/replica"
)

// The store is divided by the rule of package share. Within a user's share, logs are never refused and the oldest make way.
// All else is firm: it is refused past the share, and stays as long as its job. A user gives up only for what they write themselves.

// allowance is the part of the store that a user gets whatever the others hold, and that their logs keep whatever else they have.
const allowance = 256

func shareOf(limit, own, total int64) int64 {
	most := share.Pool{Limit: share.Amount{Bytes: limit}}.Of(share.Amount{Bytes: own}, share.Amount{Bytes: total})
	return max(most.Bytes, limit/allowance)
}

// Holding is what one user has in the store, in bytes, with their open segments.
type Holding struct {
	Bytes, Logs, Results int64
	// Share is the most that they may have, for now.
	Share int64
}

func (h Holding) firm() int64 { return h.Bytes - h.Logs }

// Holding returns a user's.
func (l *Leader) Holding(user string) Holding {
	_, holding := l.viewAndHolding(user)
	return holding
}

func (l *Leader) viewAndHolding(user string) (*fsm.View, Holding) {
	view, h, allOpen := l.openHolding(user)
	own, total := view.Consumed(user, fsm.Files)
	logs, _ := view.Consumed(user, fsm.Logs)
	results, _ := view.Consumed(user, fsm.Results)
	h.Bytes, h.Logs, h.Results = h.Bytes+own.Bytes, h.Logs+logs.Bytes, h.Results+results.Bytes
	h.Share = shareOf(l.Pool().Limit.Bytes, h.Bytes, total.Bytes+allOpen)
	return view, h
}

// openHolding returns a view, and what a user and all users have in the segments that are open in it.
func (l *Leader) openHolding(user string) (view *fsm.View, own Holding, total int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	// Under the lock, so that a segment which has left readable is sealed in this view.
	view = l.Machine.View()
	for owner, segments := range l.readable {
		for id, open := range segments {
			if record := view.Segment(owner, id); record == nil || fsm.IsSealed(record) {
				continue
			}
			size := open.writer.Size()
			total += size
			if owner == user {
				own.add(open.lane.class, size)
			}
		}
	}
	return view, own, total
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
		// Jobs that are gone, and attempts that have lost, may still take room.
		a.tidied = true
		a.tidy(ctx, a.user, true)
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

// sparesListing reports whether a listing may pass the limit of the files that nobody declared. Those may have
// reached it, and without their listing they would take their room and be lost.
func (a *admission) sparesListing(bytes int64) bool {
	return a.holding.firm()+a.taken+bytes <= a.holding.Share-a.holding.Share/8
}

func (a *admission) limit(undeclared bool) int64 {
	if undeclared {
		return a.holding.Share - a.holding.Share/4
	}
	return a.holding.Share
}

// checkBacklog divides the servers' disks among what waits there for --store, which may be slow or down.
// Its refusal passes as the files move on. A write of no stated size is let through while the user has any room left.
func (l *Leader) checkBacklog(user string, bytes int64) error {
	if l.Places.Root() == "" {
		return nil
	}
	view, open, allOpen := l.openHolding(user)
	sealed, allSealed := view.Consumed(user, fsm.OnServers)
	arriving, allArriving := l.staging.Held(user)
	own := open.Bytes + sealed.Bytes + arriving.Bytes
	most := shareOf(l.DiskRoom(), own, allOpen+allSealed.Bytes+allArriving.Bytes)
	switch {
	case own+bytes <= most:
		return nil
	case own == 0:
		return fmt.Errorf("%w: a file passes through the servers' disks, where user %.128s has room for %s; put it on shared storage", replica.ErrDiskFull, user, units.Bytes(most))
	}
	return fmt.Errorf("user %.128s has %s on the servers' disks that has yet to be moved to --store, and their share of those is %s", user, units.Bytes(own), units.Bytes(most))
}

// MakeRoom drops a user's oldest logs until so many more bytes fit their share.
func (l *Leader) MakeRoom(user string, bytes int64) error {
	view, holding := l.viewAndHolding(user)
	excess, spare := holding.Bytes+bytes-holding.Share, holding.Logs-l.Pool().Limit.Bytes/allowance
	if excess <= 0 || spare <= 0 {
		return nil
	}
	var logs []*statepb.Segment
	for segment := range view.SegmentsOf(user) {
		if segment.Class == statepb.Segment_LOGS && fsm.IsSealed(segment) {
			logs = append(logs, segment)
		}
	}
	slices.SortStableFunc(logs, func(a, b *statepb.Segment) int { return cmp.Compare(a.WrittenAt, b.WrittenAt) })
	var dropped []uint64
	for _, segment := range logs {
		size := fsm.WeighFile(segment.SizeBytes)
		if excess <= 0 || size > spare {
			break
		}
		dropped, excess, spare = append(dropped, segment.Id), excess-size, spare-size
	}
	if len(dropped) == 0 {
		return nil
	}
	_, err := l.commit(&statepb.Command{Kind: &statepb.Command_ReplaceSegments{ReplaceSegments: &statepb.ReplaceSegments{User: user, Dropped: dropped, MakeWay: true}}})
	return err
}
