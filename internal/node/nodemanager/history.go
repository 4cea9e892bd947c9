package nodemanager

import (
	"time"

	"example.com/jobtracker/internal/base/share"
)

// history holds the retired attempts whose logs the node has. Room is taken from the user who has most.
type history struct {
	limit  share.Amount
	maxAge time.Duration

	known map[string]*retired
	// byUser has each user's attempts, oldest first.
	byUser map[string][]*retired
	ledger share.Ledger
}

type retired struct {
	id, user string
	at       time.Duration // by the node's uptime
	logBytes int64
	logs     logEnds
	ended    verdict
}

func newHistory(cfg *Config) *history {
	return &history{limit: share.Amount{Items: int64(cfg.LogCount), Bytes: cfg.TotalLogBytes}, maxAge: cfg.LogAge,
		known: map[string]*retired{}, byUser: map[string][]*retired{}}
}

func (h *history) has(id string) bool { return h.known[id] != nil }

func (h *history) add(id string, r record) {
	if !h.has(id) {
		h.known[id] = &retired{id: id, user: r.User, at: r.RetiredAt, logBytes: r.LogBytes, logs: r.Logs, ended: r.Ended}
		h.byUser[r.User] = append(h.byUser[r.User], h.known[id])
		h.ledger.Add(r.User, share.One(r.LogBytes))
	}
}

// trim drops attempts until all limits are met, and returns them.
func (h *history) trim(now time.Duration) (dropped []*retired) {
	for user := range h.byUser {
		for len(h.byUser[user]) > 0 && now-h.byUser[user][0].at > h.maxAge {
			dropped = append(dropped, h.dropOldest(user))
		}
	}
	for user, over := h.ledger.MustGiveUp(h.limit); over; user, over = h.ledger.MustGiveUp(h.limit) {
		dropped = append(dropped, h.dropOldest(user))
	}
	return dropped
}

func (h *history) dropOldest(user string) *retired {
	oldest := h.byUser[user][0]
	if h.byUser[user] = h.byUser[user][1:]; len(h.byUser[user]) == 0 {
		delete(h.byUser, user)
	}
	delete(h.known, oldest.id)
	h.ledger.Release(user, share.One(oldest.logBytes))
	return oldest
}
