package quota

import (
	"cmp"
	"fmt"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/model/statepb"
)

// maxScheduledJobs is how many jobs all schedules together may make in an hour. Nobody waits for those, so nothing else slows them.
const maxScheduledJobs = 3_600_000

// Pools are the limits of the state's tables and of the store. The pools that are parts of others have none.
type Pools [fsm.Pools]share.Pool

// PoolsOf returns the limits that follow from a cluster's room and settings.
func PoolsOf(room Room, settings *statepb.Settings) *Pools {
	state := room.State()
	// Twice the history, so that a user who alone fills it is well within their share.
	jobs := state/4 + 2*min(settings.GetRetainBytes(), state/4)
	byDisk := fmt.Sprintf(" (limits follow the servers' disks, which have room for %s)", units.Bytes(room.Disk))
	storeLimit := byDisk
	if room.Store() == room.StoreSize {
		storeLimit = " (--store-size sets the limit)"
	}
	return &Pools{
		fsm.Jobs: {Name: "jobs", Limit: share.Amount{Items: cmp.Or(settings.GetMaxUnfinishedJobs(), share.Unlimited), Bytes: jobs},
			Remedy: "let some end, remove ended ones with `jobtracker job delete`, or use one array in place of many jobs" + byDisk},
		fsm.Files: {Name: "staged files and results", Limit: share.Amount{Items: fsm.MaxFiles, Bytes: room.Store()},
			Remedy: "put large files on shared storage, or free those of ended jobs with `jobtracker job delete`; an upload that no job uses goes after an hour" + storeLimit},
		fsm.Rows: {Name: "rows that wait for the store", Limit: share.Amount{Items: share.Unlimited, Bytes: state / 8}},
		fsm.Keys: {Name: "keys", Limit: share.Amount{Items: fsm.MaxKeys, Bytes: state / 8},
			Remedy: "each lasts a day and as long as its job, so submit later or without one" + byDisk},
		fsm.Requests: {Name: "recent changes", Limit: share.Amount{Items: fsm.MaxRequests, Bytes: state / 4},
			Remedy: "each is remembered for five minutes, so slow down, or submit in batches" + byDisk},
		fsm.ReservedIDs: {Name: "reserved job IDs", Limit: share.Amount{Items: fsm.MaxReservedIDs, Bytes: state / 32},
			Remedy: "each lasts a day, so submit without reserving one"},
		fsm.Deliveries: {Name: "undelivered webhooks and archive entries", Limit: share.Amount{Items: fsm.MaxDeliveries, Bytes: state / 16},
			Remedy: "submit again when their receiver has caught up" + byDisk},
		fsm.Schedules: {Name: "schedules", Limit: share.Amount{Items: fsm.MaxSchedules, Bytes: state / 8},
			Remedy: "remove some with `jobtracker schedule delete`" + byDisk},
		fsm.ScheduledJobs: {Name: "jobs an hour from schedules", Limit: share.Amount{Items: maxScheduledJobs, Bytes: share.Unlimited},
			Remedy: "let them run less often, or remove some with `jobtracker schedule delete`"},
	}
}

func logPool(room Room) share.Pool {
	return share.Pool{Name: "changes in the log since its last snapshot", Limit: share.Amount{Items: share.Unlimited, Bytes: room.Log()},
		Remedy: fmt.Sprintf("slow down; if it lasts, the servers' disks are too full for a snapshot (they have room for %s)", units.Bytes(room.Disk))}
}

// allowance is the part of a pool that a user gets whatever the others hold. They can hold all of it if the limit has shrunk since.
const allowance = 256

// admit is Pool.Admit with the allowance.
func admit(pool share.Pool, user string, own, total, more share.Amount) error {
	after := own.Plus(more)
	if after.Bytes <= pool.Limit.Bytes/allowance && after.Items <= pool.Limit.Items/allowance {
		return nil
	}
	return pool.Admit(user, own, total, more)
}

// Overgrown returns the users whom the records of their tasks have taken past their share, each with a sentence that says so.
// Admission cannot see that coming: ten million tasks that fail begin as a spec of a few bytes.
func (l *Limiter) Overgrown() map[string]string {
	pools := l.Limits()
	view, pool := l.machine.View(), pools[fsm.Jobs]
	users := map[string]string{}
	for user := range view.Consumers() {
		own, total := view.Consumed(user, fsm.Jobs)
		tasks, _ := view.Consumed(user, fsm.Tasks)
		history, _ := view.Consumed(user, fsm.History)
		// A user whose share is full of waiting jobs, or of the history that is theirs to keep, must still be able to run them.
		grown := tasks.Bytes - min(history.Bytes, l.settings.GetRetainBytes())
		if most := pool.Of(own, total).Bytes; own.Bytes > most && grown > pool.Limit.Bytes/8 {
			users[user] = fmt.Sprintf("the records of the jobs and tasks of user %s take %s, and their share is %s", user, units.Bytes(own.Bytes), units.Bytes(most))
		} else if why := tooManyRows(view, pools, user); why != "" {
			users[user] = why
		}
	}
	return users
}

// tooManyRows is empty unless a user's attempts must pause, since the store refuses no row and each makes another.
func tooManyRows(view *fsm.View, pools *Pools, user string) string {
	waiting, allWaiting := view.Consumed(user, fsm.Rows)
	if most := pools[fsm.Rows].Of(waiting, allWaiting).Bytes; waiting.Bytes > most {
		return fmt.Sprintf("the rows of %d attempts of user %s wait for the store, which is full or down", waiting.Items, user)
	}
	own, total := view.Consumed(user, fsm.Files)
	results, _ := view.Consumed(user, fsm.Results)
	// Results stop at the share, so only rows get well past it. That share must not be small for others' sake alone.
	limit := pools[fsm.Files].Limit.Bytes
	if most := pools[fsm.Files].Of(own, total).Bytes; results.Bytes > most+limit/8 && results.Bytes > limit/2 {
		return fmt.Sprintf("the results and rows of user %s take %s of the store, and their share is %s", user, units.Bytes(results.Bytes), units.Bytes(most))
	}
	return ""
}
