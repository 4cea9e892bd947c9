package attempts

import (
	"fmt"
	"maps"
	"sync"
	"time"

	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/node/space"
)

// logOverhead is what an attempt's logs take beyond their bytes: a folder and a file, and the rest of a block of each.
var logOverhead = share.Amount{Items: 2, Bytes: 4 << 10}

// uploadGrace is how long a limit waits for what the store has yet to get.
const uploadGrace = time.Minute

// history holds the retired attempts whose logs the node has. Room is taken from the user who has most.
type history struct {
	cfg Config

	mu   sync.Mutex
	byID map[string]*retired
	// owed has the records of those of which the store has yet to get something.
	owed map[string]record
	// byUser has each user's attempts, oldest first.
	byUser map[string][]*retired
	usage  share.Usage
	// unread has those that are in byID, and count against no limit until a pipe's reader has had them.
	unread unreadLogs
}

// retired never changes.
type retired struct {
	id, user string
	at       time.Duration // by the node's uptime
	logBytes int64
	logs     logEnds
	ended    ending
}

func newHistory(cfg Config) *history {
	return &history{cfg: cfg, byID: map[string]*retired{}, owed: map[string]record{}, byUser: map[string][]*retired{}}
}

func (h *history) get(id string) *retired {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.byID[id]
}

// add retires an attempt as of now.
func (h *history) add(id string, r record) {
	r.Retired, r.RetiredAt = true, h.cfg.Store.uptime()
	h.cfg.Store.put(id, &r) // first, so that it cannot undo a drop
	h.restore(id, r)
}

func (h *history) restore(id string, r record) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.byID[id] == nil {
		h.enter(id, r)
	}
}

// enter needs the lock.
func (h *history) enter(id string, r record) {
	h.byID[id] = &retired{id: id, user: r.User, at: r.RetiredAt, logBytes: r.LogBytes, logs: r.Logs, ended: r.Ended}
	h.noteDebt(id, r)
	if r.Piped {
		h.unread.add(id, r)
		return
	}
	h.byUser[r.User] = append(h.byUser[r.User], h.byID[id])
	h.usage.Add(r.User, share.One(r.LogBytes))
}

// noteDebt needs the lock.
func (h *history) noteDebt(id string, r record) {
	if r.OwesLogs || r.Results != nil {
		h.owed[id] = r
	} else {
		delete(h.owed, id)
	}
}

func (h *history) owing() map[string]record {
	h.mu.Lock()
	defer h.mu.Unlock()
	return maps.Clone(h.owed)
}

// change is for the record of an attempt that owes the store something. Any other stays as it is.
func (h *history) change(id string, change func(*record)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if r, owes := h.owed[id]; owes {
		change(&r)
		h.noteDebt(id, r)
		h.cfg.Store.put(id, &r)
	}
}

// trim drops attempts until all limits are met.
func (h *history) trim() {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := h.cfg.Store.uptime()
	for user := range h.byUser {
		for len(h.byUser[user]) > 0 && now-h.byUser[user][0].at > h.cfg.LogAge && !h.mustWait(user, now) {
			h.dropOldest(user)
		}
	}
	for {
		user, over := h.usage.MustGiveUp(h.cfg.LogLimit)
		if !over || h.mustWait(user, now) {
			return
		}
		h.dropOldest(user)
	}
}

// mustWait reports whether a user's oldest attempt is still on its way to the store. It needs the lock.
func (h *history) mustWait(user string, now time.Duration) bool {
	oldest := h.byUser[user][0]
	_, owes := h.owed[oldest.id]
	return owes && now-oldest.at < uploadGrace
}

// dropOldest needs the lock.
func (h *history) dropOldest(user string) {
	oldest := h.byUser[user][0]
	h.byUser[user] = h.byUser[user][1:]
	if len(h.byUser[user]) == 0 {
		delete(h.byUser, user)
	}
	delete(h.byID, oldest.id)
	h.usage.Release(user, share.One(oldest.logBytes))
	h.cfg.Store.put(oldest.id, nil)
	if r, owes := h.owed[oldest.id]; owes {
		delete(h.owed, oldest.id)
		h.cfg.Uploader.DropLogs(oldest.id)
		if r.Results != nil {
			h.cfg.Uploader.AbandonOthers(oldest.id, fmt.Sprintf("node %s had to drop them before they had reached the store", h.cfg.Node.Name))
			h.cfg.Preparer.Cleaner.Remove(workOf(h.cfg.Preparer.Folders, oldest.id)...)
		}
	}
	if oldest.logBytes > 0 {
		h.cfg.Preparer.Cleaner.Remove(h.cfg.Preparer.Folders.Logs(oldest.id))
	}
}

// claims offers a disk that is short the older half of each user's logs, and then the rest.
func (h *history) claims() (claims []space.Claim) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for user, attempts := range h.byUser {
		held, _ := h.usage.Held(user)
		var older, newer share.Amount
		count := 0
		for _, r := range attempts {
			taken := logOverhead.Times(min(r.logBytes, 1)).Plus(share.Amount{Bytes: r.logBytes})
			if older.Bytes <= held.Bytes/2 {
				older, count = older.Plus(taken), count+1
			} else {
				newer = newer.Plus(taken)
			}
		}
		claims = append(claims, h.claim(user, older, count), h.claim(user, newer, len(attempts)-count))
	}
	return claims
}

func (h *history) claim(user string, taken share.Amount, count int) space.Claim {
	return space.Claim{User: user, Taken: taken, GiveUp: func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		for range min(count, len(h.byUser[user])) {
			h.dropOldest(user)
		}
	}}
}
