package attempts

import (
	"maps"
	"slices"
	"sync"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/model/ids"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/node"
)

// The supervisor slows a piped attempt that is far ahead of its reader. This file passes on what the reader has consumed,
// and keeps the logs of ended attempts from the history's limits until they are read. Both last until the leader says
// that the job's pipe has closed, so time without a leader or a node manager never counts against the reader.

// These bound what one user's ended attempts may have waiting for their readers. Past them, the user's further
// piped attempts keep their room on the node until they are read, so a paused array comes to a halt.
const (
	maxUnreadAttempts = 4096
	maxUnreadBytes    = 64 << 20
)

const waitsForReader = "it waits for the reader of its output"

// unreadLogs holds the retired attempts that wait for a pipe's reader. Its lock comes after the history's.
type unreadLogs struct {
	mu    sync.Mutex
	byJob map[string]map[string]record
	usage share.Usage
}

func (u *unreadLogs) add(id string, r record) {
	u.mu.Lock()
	defer u.mu.Unlock()
	job := node.JobOf(id)
	if u.byJob == nil {
		u.byJob = map[string]map[string]record{}
	}
	if u.byJob[job] == nil {
		u.byJob[job] = map[string]record{}
	}
	u.byJob[job][id] = r
	u.usage.Add(r.User, share.One(r.LogBytes))
}

// take removes and returns those that the reader has done with.
func (u *unreadLogs) take(news *wirepb.PipeNews) map[string]record {
	u.mu.Lock()
	defer u.mu.Unlock()
	taken := map[string]record{}
	for id, r := range u.byJob[news.JobId] {
		if news.Closed || isRead(id, news.Progress) {
			taken[id] = r
			delete(u.byJob[news.JobId], id)
			u.usage.Release(r.User, share.One(r.LogBytes))
		}
	}
	if len(u.byJob[news.JobId]) == 0 {
		delete(u.byJob, news.JobId)
	}
	return taken
}

func isRead(id string, progress *api.ReadProgress) bool {
	attempt, err := ids.ParseAttempt(id)
	_, excepted := slices.BinarySearch(progress.GetExcept(), attempt.Index)
	return err == nil && attempt.Index < progress.GetBelow() && !excepted
}

func (u *unreadLogs) jobs() []string {
	u.mu.Lock()
	defer u.mu.Unlock()
	return slices.Collect(maps.Keys(u.byJob))
}

func (u *unreadLogs) isFull(user string) bool {
	held, _ := u.usage.Held(user)
	return held.Items >= maxUnreadAttempts || held.Bytes >= maxUnreadBytes
}

// markRead puts the attempts that a reader has done with under the history's limits, as if they had just retired.
func (h *history) markRead(news *wirepb.PipeNews) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for id, r := range h.unread.take(news) {
		if owed, owes := h.owed[id]; owes {
			r = owed
		} else {
			r.OwesLogs, r.Results = false, nil
		}
		r.Piped, r.RetiredAt = false, h.cfg.Store.uptime()
		h.cfg.Store.put(id, &r)
		h.enter(id, r)
	}
}

func (t *Table) takePipeNews(news *wirepb.PipeNews) {
	t.history.markRead(news)
	if !news.Closed {
		return
	}
	for _, a := range t.attempts {
		if a.jobID != news.JobId || !a.record.Piped {
			continue
		}
		a.record.Piped = false
		if a.phase >= running {
			t.save(a)
		}
		if a.phase == running && t.supervisor != nil {
			t.supervisor.Unpipe(a.id)
		}
	}
}

// pipedJobs lists those of which the node needs news.
func (t *Table) pipedJobs() []string {
	jobs := t.history.unread.jobs()
	for _, a := range t.attempts {
		if a.record.Piped {
			jobs = append(jobs, a.jobID)
		}
	}
	slices.Sort(jobs)
	return slices.Compact(jobs)
}

// consume takes the lock.
func (t *Table) consume(id string, stream api.LogStream, offset int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if a := t.attempts[id]; a != nil && a.record.Piped && t.supervisor != nil {
		t.supervisor.Consume(id, stream, offset)
	}
}

// resumePipe tells the supervisor what may have been lost on the way to it, for an attempt that has been adopted.
func (t *Table) resumePipe(a *attempt) {
	if !a.record.Piped {
		t.supervisor.Unpipe(a.id)
	}
	t.supervisor.RepeatWant(a.id)
}
