package fsm

import (
	"cmp"
	"math"
	"slices"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/statepb"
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
	reservationTimer
	deliveryTimer
	// This one is in no index: the order of finished jobs stands for it.
	retirementTimer
)

const (
	// maxStuck bounds how often one entry starts over for its deadlines. With that many stuck, it passes none.
	maxStuck      = 8
	stuckReminder = 60_000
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
	return v.next(v.timers).at, min(v.next(v.expiries).at, v.nextRetirement().at)
}

// never is later than every deadline.
var never = timer{at: math.MaxInt64}

// next returns the first timer that can be passed.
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

func (t *txn) passDeadlines(budget int) {
	for _, next := range [...]func() timer{
		func() timer { return t.next(t.timers) },
		func() timer { return t.next(t.expiries) },
		t.nextRetirement,
	} {
		for range budget {
			if t.passing = next(); t.passing.at > t.meta.Clock || t.passing == never {
				break
			}
			t.fire(t.passing)
			t.followUp()
		}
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
		t.changeHold(due.name.inner, due.name.outer, func(hold *statepb.File_Hold) { hold.Leases = 0 })
	case keyTimer:
		t.expiries.delete(due)
		key := t.keys.get(due.name)
		t.keys.delete(due.name)
		if t.jobs.get(key.Job) != nil {
			t.putKey(&statepb.Key{User: key.User, Key: key.Key, Stamp: key.Stamp, Job: key.Job, SpecHash: key.SpecHash})
		}
	case requestTimer:
		t.expiries.delete(due)
		t.requests.delete(due.name)
	case reservationTimer:
		t.dropReservation(due.task.Job)
	case deliveryTimer:
		t.dropDelivery(due.task.Job)
	case retirementTimer:
		t.retire(t.jobs.get(due.task.Job))
	}
}

// nextRetirement returns when the job that ended first is to be removed.
func (v *View) nextRetirement() timer {
	oldest, ok := v.finished.first()
	s := v.meta.Settings
	if !ok || s == nil || len(v.stuck) >= maxStuck {
		return never
	}
	keep := min(s.RetainMillis, math.MaxInt64/4)
	if int64(v.finished.len()) > s.RetainJobs || v.sums.retainedBytes > s.RetainBytes {
		keep = min(keep, minRetention)
	}
	for slices.ContainsFunc(v.stuck, func(t timer) bool { return t.kind == retirementTimer && t.task.Job == oldest.job }) {
		if oldest, ok = v.finished.seek(numberedJob{number: oldest.number, job: oldest.job + 1}); !ok {
			return never
		}
	}
	return timer{at: millis(oldest.number) + keep, kind: retirementTimer, task: TaskKey{Job: oldest.job}}
}

func (t *txn) retire(job *statepb.Job) {
	profile := job.Profile
	t.releaseFiles(job)
	t.deleteTasks(job)
	t.reindexJob(profile, footprintOf(job), footprint{})
	t.jobs.delete(profile.Seq)
	if key := t.keys.get(names{profile.User, profile.Key}); key != nil && key.ExpiresAt == 0 {
		t.keys.delete(names{profile.User, profile.Key})
	}
	t.emit(api.Event_JOB_REMOVED, job)
}

// deleteTasks is for a job that has ended, whose tasks are in no index.
func (t *txn) deleteTasks(job *statepb.Job) {
	for _, task := range slices.Collect(t.Tasks(TaskKey{Job: job.Profile.Seq})) {
		t.tasks.delete(KeyOf(task))
	}
}

func (v *View) putKey(key *statepb.Key) {
	v.keys.put(names{key.User, key.Key}, key)
	v.markTimer(timer{at: key.ExpiresAt, kind: keyTimer, name: names{key.User, key.Key}}, +1)
}

func (v *View) putRequest(r *statepb.Request) {
	v.requests.put(names{r.User, r.Id}, r)
	v.markTimer(timer{at: r.ExpiresAt, kind: requestTimer, name: names{r.User, r.Id}}, +1)
}

func (v *View) putReservation(r *statepb.Reservation) {
	v.reservations.put(r.Job, r)
	v.markTimer(timer{at: r.ExpiresAt, kind: reservationTimer, task: TaskKey{Job: r.Job}}, +1)
}

func (v *View) dropReservation(seq uint64) {
	v.markTimer(timer{at: v.reservations.get(seq).GetExpiresAt(), kind: reservationTimer, task: TaskKey{Job: seq}}, -1)
	v.reservations.delete(seq)
}

func (v *View) putDelivery(d *statepb.Delivery) {
	v.outbox.put(d.Id, d)
	v.markTimer(timer{at: d.ExpiresAt, kind: deliveryTimer, task: TaskKey{Job: d.Id}}, +1)
}

func (v *View) dropDelivery(id uint64) {
	v.markTimer(timer{at: v.outbox.get(id).GetExpiresAt(), kind: deliveryTimer, task: TaskKey{Job: id}}, -1)
	v.outbox.delete(id)
}
