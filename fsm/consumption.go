package fsm

import (
	"cmp"
	"iter"
	"strings"

	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/model/statepb"
)

// The state counts what each user holds of each of its tables. The leader admits commands by these
// counts (see package quota), so the limits can follow the servers' disks without being replicated.

// Pool is a part of the state that users share.
type Pool int

// The pools.
const (
	// Jobs counts the unfinished jobs, and the bytes of all jobs with their tasks.
	Jobs Pool = iota
	// Tasks is the part of those bytes that the records of tasks take.
	Tasks
	// History is the ended jobs that retention may remove.
	History
	// Files is the store: a staged file for each user who holds it, and sealed segments.
	Files
	// Logs and Results are the parts of it that segments of those classes take.
	Logs
	Results
	// OnServers is the part of it that lies on the servers' disks, and in no place.
	OnServers
	// Rows is those that wait for the store.
	Rows
	Keys
	Requests
	ReservedIDs
	Deliveries
	// Schedules counts those, and the bytes of their definitions and their records of slots.
	Schedules
	// ScheduledJobs is how many jobs those may make in an hour.
	ScheduledJobs
	// Pools is their number.
	Pools
)

// Consumption is what one user, or everyone, holds of each pool.
type Consumption [Pools]share.Amount

// Consumed returns what a user holds of a pool, and what all users do.
func (v *View) Consumed(user string, pool Pool) (own, total share.Amount) {
	if consumption := v.consumption.get(user); consumption != nil {
		own = consumption[pool]
	}
	return own, v.sums.held[pool]
}

// Consumers yields the users who hold anything, by name.
func (v *View) Consumers() iter.Seq[string] { return v.consumption.keys("", always) }

func (v *View) consume(user string, pool Pool, change share.Amount) {
	if change == (share.Amount{}) {
		return
	}
	consumption := v.ownConsumption[user]
	if consumption == nil {
		consumption = new(*cmp.Or(v.consumption.get(user), &Consumption{}))
		v.consumption.put(user, consumption)
		putBounded(&v.ownConsumption, user, consumption)
	}
	if pool == History {
		v.rankHistory(user, consumption[pool], -1)
		v.rankHistory(user, consumption[pool].Plus(change), +1)
	}
	consumption[pool], v.sums.held[pool] = consumption[pool].Plus(change), v.sums.held[pool].Plus(change)
	if *consumption == (Consumption{}) {
		v.consumption.delete(user)
		delete(v.ownConsumption, user)
	}
}

func (v *View) countStatus(job *statepb.Job, sign int64) {
	v.consume(job.Profile.User, Jobs, share.Amount{Bytes: sign * (weighStatus(job.Status) + WeighLongText(job.Status.Diagnostics))})
}

// countChangedStatuses ends an entry. A status may be megabytes of asks, and change thousands of times in one entry, so it is weighed only now.
func (t *txn) countChangedStatuses() {
	for _, seq := range t.changes.Jobs {
		if job := t.jobs.get(seq); job != nil {
			t.countStatus(job, +1)
		}
	}
}

// consumer is a user by how much they hold, the largest first.
type consumer struct {
	amount int64
	user   string
}

func compareConsumers(a, b consumer) int {
	return cmp.Or(cmp.Compare(b.amount, a.amount), strings.Compare(a.user, b.user))
}

func (v *View) rankHistory(user string, held share.Amount, sign int64) {
	if held.Items > 0 {
		v.historyByItems.mark(consumer{held.Items, user}, sign)
		v.historyByBytes.mark(consumer{held.Bytes, user}, sign)
	}
}
