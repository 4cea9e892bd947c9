package raftnode

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"example.com/jobtracker/internal/base/loop"
)

// The pause before a failed write is tried again lies between these. It grows with the time that
// the try took (docs/workarounds.md, "A failed write reads the whole file").
const (
	leastDiskPause = 100 * time.Millisecond
	mostDiskPause  = 2 * time.Second
)

// health decides whether this server may take part in Raft.
//
// raft is never shown a failed write (docs/workarounds.md, "Storage errors panic"). It is repeated
// until it succeeds, and meanwhile the server stands aside, sending and
// accepting no Raft message. To the others a full disk, a hung disk and a fatal
// error all look like a partition, which Raft handles.
type health struct {
	dir     string
	hook    func(step string) error
	timeout time.Duration
	log     *slog.Logger
	changed *loop.Signal
	closing context.Context

	// writeMu lets one write run at a time, so that one's success cannot clear another's failure.
	writeMu sync.Mutex
	failed  chan struct{}

	mu      sync.Mutex
	fatal   error
	diskErr error
	aside   chan struct{} // closed while fatal or diskErr is set
}

func newHealth(closing context.Context, cfg *Config, changed *loop.Signal) *health {
	return &health{
		dir: cfg.Dir.Path(), hook: cfg.DiskHook, timeout: cfg.DiskTimeout, log: cfg.Logger,
		changed: changed, closing: closing, failed: make(chan struct{}), aside: make(chan struct{}),
	}
}

// problem returns why this server stands aside, or nil.
func (h *health) problem() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.fatal != nil {
		return h.fatal
	}
	return h.diskErr
}

// standingAside returns a channel that is closed when there is a problem.
func (h *health) standingAside() <-chan struct{} {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.aside
}

func (h *health) fatalError() error {
	select {
	case <-h.failed:
		return h.problem()
	default:
		return nil
	}
}

// fail stops this server for good, and returns the first such error.
func (h *health) fail(err error) error {
	h.update(func() {
		if h.fatal == nil {
			h.fatal = err
			close(h.failed)
		}
	})
	return h.problem()
}

func (h *health) setDiskError(err error) {
	var before error
	h.update(func() { before, h.diskErr = h.diskErr, err })
	if before == nil && err != nil {
		h.log.Error("standing aside until the disk works again", "error", err)
	} else if before != nil && err == nil {
		h.log.Info("the disk works again", "dir", h.dir)
	}
}

func (h *health) update(change func()) {
	h.mu.Lock()
	wasWell := h.fatal == nil && h.diskErr == nil
	change()
	isWell := h.fatal == nil && h.diskErr == nil
	if wasWell && !isWell {
		close(h.aside)
	} else if !wasWell && isWell {
		h.aside = make(chan struct{})
	}
	h.mu.Unlock()
	if wasWell != isWell {
		h.changed.Notify()
	}
}

// write repeats a transaction until it succeeds or the server closes.
func (h *health) write(transaction func() error) error {
	h.writeMu.Lock()
	defer h.writeMu.Unlock()
	for {
		began := time.Now()
		err := h.watched(transaction)
		if err == nil {
			h.setDiskError(nil)
			return nil
		}
		h.setDiskError(fmt.Errorf("cannot write to the disk of %s: %w", h.dir, err))
		if !loop.Sleep(h.closing, min(max(4*time.Since(began), leastDiskPause), mostDiskPause)) {
			return err
		}
	}
}

// watched stands aside while a transaction takes too long (docs/workarounds.md, "A leader with a hung disk leads on").
func (h *health) watched(transaction func() error) error {
	fired := make(chan struct{})
	watchdog := time.AfterFunc(h.timeout, func() {
		defer close(fired)
		h.setDiskError(fmt.Errorf("the disk of %s hangs: a write has taken over %v", h.dir, h.timeout))
	})
	defer func() {
		if !watchdog.Stop() {
			<-fired
		}
	}()
	if err := h.hook(StepLog); err != nil {
		return err
	}
	return transaction()
}
