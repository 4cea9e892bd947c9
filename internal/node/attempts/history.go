package attempts

import (
	"sync"
	"time"

	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/node/space"
)

// logOverhead is what an attempt's logs take beyond their bytes: a folder and a file, and the rest of a block of each.
var logOverhead = share.Amount{Items: 2, Bytes: 4 << 10}

// history holds the retired attempts whose logs the node has. Room is taken from the user who has most.
type history struct {
	cfg Config

	mu   sync.Mutex
	byID map[string]*retired
	// byUser has each user's attempts, oldest first.
	byUser map[string][]*retired
	usage  share.Usage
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
	return &history{cfg: cfg, byID: map[string]*retired{}, byUser: map[string][]*retired{}}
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
		h.byID[id] = &retired{id: id, user: r.User, at: r.RetiredAt, logBytes: r.LogBytes, logs: r.Logs, ended: r.Ended}
		h.byUser[r.User] = append(h.byUser[r.User], h.byID[id])
		h.usage.Add(r.User, share.One(r.LogBytes))
	}
}

// trim drops attempts until all limits are met.
func (h *history) trim() {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := h.cfg.Store.uptime()
	for user := range h.byUser {
		for len(h.byUser[user]) > 0 && now-h.byUser[user][0].at > h.cfg.LogAge {
			h.dropOldest(user)
		}
	}
	for {
		user, over := h.usage.MustGiveUp(h.cfg.LogLimit)
		if !over {
			return
		}
		h.dropOldest(user)
	}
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
