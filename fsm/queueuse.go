package fsm

import (
	"iter"

	"example.com/jobtracker/internal/model/resource"
)

// QueueUse is what a queue, with all below it, or one user there, has and waits for.
type QueueUse struct {
	// Masters is the part of Used that applications' masters take.
	Used, Masters            resource.Amount
	RunningJobs, WaitingJobs int64
}

// Jobs counts the unfinished jobs.
func (u QueueUse) Jobs() int64 { return u.RunningJobs + u.WaitingJobs }

// Plus returns u + n×other.
func (u QueueUse) Plus(other QueueUse, n int64) QueueUse {
	return QueueUse{u.Used.Plus(other.Used, n), u.Masters.Plus(other.Masters, n), u.RunningJobs + n*other.RunningJobs, u.WaitingJobs + n*other.WaitingJobs}
}

// QueueUse returns what a user has in a queue. No user means the whole queue, and no queue the whole cluster.
func (v *View) QueueUse(queue, user string) QueueUse {
	if use := v.queueUse.get(names{queue, user}); use != nil {
		return *use
	}
	return QueueUse{}
}

// QueueUseByUser yields the use of the users who have unfinished jobs in a queue.
func (v *View) QueueUseByUser(queue string) iter.Seq2[string, QueueUse] {
	return func(yield func(string, QueueUse) bool) {
		for key, use := range v.queueUse.from(names{queue, "\x00"}) {
			if key.outer != queue || !yield(key.inner, *use) {
				return
			}
		}
	}
}

func (v *View) charge(queue, user string, change QueueUse, sign int64) {
	if change.RunningJobs == 0 && change.WaitingJobs == 0 && change.Used.IsZero() && change.Masters.IsZero() {
		return
	}
	for q := v.queues.byName[queue]; q != nil; q = q.Parent {
		v.chargeOne(names{outer: q.Name}, change, sign)
		if q.Parent != nil {
			v.chargeOne(names{q.Name, user}, change, sign)
		}
	}
}

func (v *View) chargeOne(key names, change QueueUse, sign int64) {
	use := v.ownQueueUse[key]
	if use == nil {
		use = new(v.QueueUse(key.outer, key.inner))
		v.queueUse.put(key, use)
		putBounded(&v.ownQueueUse, key, use)
	}
	*use = use.Plus(change, sign)
	if use.Jobs() == 0 {
		v.queueUse.delete(key)
		delete(v.ownQueueUse, key)
	}
}

// moveQueueUse switches to another tree, in which the leaves may have other parents.
func (v *View) moveQueueUse(next *Queues) {
	old := *v
	v.queues, v.queueUse, v.ownQueueUse = next, newTable[names, *QueueUse](compareNames), nil
	for _, q := range old.queues.Ordered {
		if len(q.Children) == 0 {
			for user, use := range old.QueueUseByUser(q.Name) {
				v.charge(q.Name, user, use, +1)
			}
		}
	}
}

// pretend changes a user's use of a queue for the length of a check.
func (v *View) pretend(queue, user string, change QueueUse, sign int64) (undo func()) {
	v.charge(queue, user, change, sign)
	return func() { v.charge(queue, user, change, -sign) }
}
