package fsm

import (
	"cmp"
	"math"
	"slices"

	"example.com/jobtracker/internal/model/statepb"
)

// timer indexes a deadline that a record holds. Its task and name say which record.
type timer struct {
	at   millis
	task TaskKey
	name names
	kind timerKind
}

type timerKind uint8

const (
	retryTimer timerKind = iota
	stallTimer
	drainTimer
	// The rest only tidy up, so nobody minds if they are late.
	suspicionTimer
	forgetTimer
	leaseTimer
	keyTimer
	requestTimer
	reservedIDTimer
	deliveryTimer
	userQuarantineTimer
	streakTimer
	tallyTimer
	usageTimer
	// This one has an index of its own, since each entry has a budget for it.
	notifyTimer
	// This one is in no index: the order of finished jobs stands for it.
	retirementTimer
)

const (
	// maxStuck bounds how often one entry starts over for its deadlines. With that many stuck, it passes none.
	maxStuck = 8
	// stuckReminder spaces the log lines about them, since every entry meets them again.
	stuckReminder = minute
)

func compareTimers(a, b timer) int {
	if a.at != b.at {
		return cmp.Compare(a.at, b.at)
	}
	return cmp.Or(cmp.Compare(a.kind, b.kind), compareTasks(a.task, b.task), compareNames(a.name, b.name))
}

func (v *View) markTimer(t timer, sign int64) {
	switch {
	case t.at == 0:
	case t.kind == notifyTimer:
		v.notifying.mark(t, sign)
	case t.kind <= drainTimer:
		v.timers.mark(t, sign)
	default:
		v.expiries.mark(t, sign)
	}
}

// Deadlines returns the times on the replicated clock by which an entry is needed: for something
// that a user waits for, and for tidying up. Either is math.MaxInt64 if there is none.
// A stuck deadline needs no entry, or the leader would write them without rest.
func (v *View) Deadlines() (urgent, tidying int64) {
	urgent, tidying = min(v.next(v.timers).at, v.next(v.notifying).at), min(v.next(v.expiries).at, v.nextRetirement().at)
	if v.live.len() > 0 {
		tidying = min(tidying, v.meta.Clock+liveTick)
	}
	return urgent, tidying
}

// never is later than every deadline.
var never = timer{at: math.MaxInt64}

// next returns the first timer that is not stuck.
func (v *View) next(timers set[timer]) timer {
	first, ok := timers.first()
	if !ok || len(v.stuck) >= maxStuck {
		return never
	} else if !slices.Contains(v.stuck, first) {
		return first
	}
	for t := range timers.all() {
		if !slices.Contains(v.stuck, t) {
			return t
		}
	}
	return never
}

// fireTimers ends an entry. Each kind of timer has the whole budget, so that a flood of one delays no other.
func (t *txn) fireTimers(budget int) {
	t.fireDue(budget, func() timer { return t.next(t.timers) })
	t.fireDue(budget, func() timer { return t.next(t.expiries) })
	t.fireDue(budget, t.nextNotification)
	t.fireDue(budget, t.nextRetirementWithinBudget)
}

func (t *txn) fireDue(budget int, next func() timer) {
	for range budget {
		t.firing = next()
		if t.firing == never || t.firing.at > t.meta.Clock {
			return
		}
		t.fire(t.firing)
		t.followUp()
	}
}

// fire changes the record that a timer stands for, which removes the timer.
func (t *txn) fire(due timer) {
	switch due.kind {
	case retryTimer:
		t.changeJob(due.task.Job, func(job *statepb.Job) {
			t.changeTask(job, due.task, func(task *statepb.Task) { task.ReadyAt = 0 })
		})
	case stallTimer:
		t.changeJob(due.task.Job, t.breakStall)
	case drainTimer:
		t.stopForDrain(due.name.inner)
	case suspicionTimer:
		t.changeNode(due.name.inner, func(node *statepb.Node) { node.Suspicion = nil })
	case forgetTimer:
		t.forgetNode(due.name.inner)
	case leaseTimer:
		t.changeRef(due.name.inner, due.name.outer, func(ref *statepb.File_Hold) { ref.Leases = 0 })
	case keyTimer:
		key := t.keys.get(due.name)
		t.dropKey(key)
		if t.jobs.get(key.Job) != nil {
			t.putKey(&statepb.Key{User: key.User, Key: key.Key, Stamp: key.Stamp, Job: key.Job, SpecHash: key.SpecHash})
		}
	case requestTimer:
		t.dropRequest(t.requests.get(due.name))
	case reservedIDTimer:
		t.dropReservedID(due.task.Job)
	case deliveryTimer:
		t.dropDelivery(due.task.Job)
	case userQuarantineTimer:
		t.changeNode(due.name.inner, func(node *statepb.Node) { node.UserQuarantines, node.UserQuarantinesEndAt = nil, 0 })
	case streakTimer:
		t.dropStreak(streakKey{due.name.inner, due.name.outer, due.task.Job})
	case tallyTimer:
		t.dropTally(due.task.Job)
	case usageTimer:
		t.dropUsagePeriod(periodOf(due))
	case notifyTimer:
		t.notifyDependents(due.task.Job)
	case retirementTimer:
		t.retire(t.jobs.get(due.task.Job))
	}
}
