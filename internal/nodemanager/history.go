package nodemanager

import "time"

// history lists the retired attempts whose logs the node has, oldest first.
type history struct {
	maxBytes int64
	maxCount int
	maxAge   time.Duration

	order []retired
	known map[string]verdict
	bytes int64
}

type retired struct {
	id       string
	at       time.Duration // by the node's uptime
	logBytes int64
}

func (h *history) has(id string) bool {
	_, ok := h.known[id]
	return ok
}

func (h *history) add(id string, r record) {
	if !h.has(id) {
		h.known[id], h.order, h.bytes = r.Ended, append(h.order, retired{id, r.RetiredAt, r.LogBytes}), h.bytes+r.LogBytes
	}
}

// trim drops the oldest until all limits are met, and returns them.
func (h *history) trim(now time.Duration) []retired {
	n := 0
	for ; n < len(h.order) && (len(h.order)-n > h.maxCount || h.bytes > h.maxBytes || now-h.order[n].at > h.maxAge); n++ {
		delete(h.known, h.order[n].id)
		h.bytes -= h.order[n].logBytes
	}
	dropped := h.order[:n]
	h.order = h.order[n:]
	return dropped
}
