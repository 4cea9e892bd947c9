// Package upload sends attempts' logs and results to the store.
//
// Each user has a lane for logs, one for declared outputs and one for other files, so that none holds up another.
// A lane takes from its attempts in turn, and has one upload on its way, which it repeats until the store answers.
// So it holds a few megabytes however much is waiting: the rest stays in the files.
//
// An Uploader is safe for concurrent use. It calls back on its own goroutines, with no lock held.
package upload

import (
	"context"
	"slices"
	"sync"
	"time"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/model/wirepb"
)

const (
	// maxSources keeps the answer to an upload of tiny pieces quick.
	maxSources    = 2048
	maxRetryPause = time.Second
	// sendTimeout lets a slow link take the largest listing.
	sendTimeout = 2 * time.Minute
)

type kind int

const (
	logsKind kind = iota
	outputsKind
	othersKind
)

// pauses lie between a lane's uploads, unless they are full. A task's end waits for its outputs, and for nothing else.
var pauses = [...]time.Duration{logsKind: time.Second, outputsKind: 0, othersKind: 200 * time.Millisecond}

// Send makes one try at an upload, once there is a leader.
type Send func(ctx context.Context, user string, logs bool, upload *wirepb.Upload) (*wirepb.UploadResponse, error)

// source is one kind of thing that one attempt has for the store. Only its lane's goroutine calls it.
type source interface {
	// next returns its next pieces, of about so many bytes at most.
	next(limit int) []*wirepb.Piece
	// answered takes the store's answer to those, or the lack of any to send, and reports whether the source has finished.
	// A refusal counts its piece among the source's own.
	answered(refusal *wirepb.UploadResponse_Refusal) (finished bool)
	// delayed says why those have yet to be stored.
	delayed(err error)
	// close may be called again.
	close()
}

// Attempt says whose something is.
type Attempt struct{ ID, User string }

type laneKey struct {
	user string
	kind kind
}

type entryKey struct {
	attempt string
	kind    kind
}

// entry is a source in its lane. The Uploader's lock guards its flags.
type entry struct {
	source
	key entryKey
	// ending is false for the logs of an attempt that runs.
	ending, cancelled bool
}

type lane struct {
	queue []*entry
}

// Uploader belongs to one incarnation of a node manager.
type Uploader struct {
	send Send
	// logBytes is --log-size.
	logBytes int64
	ctx      context.Context
	cancel   context.CancelFunc
	running  sync.WaitGroup
	// hurry is closed by Flush, and changed is notified after each upload.
	hurry   chan struct{}
	changed loop.Signal

	mu      sync.Mutex
	lanes   map[laneKey]*lane
	entries map[entryKey]*entry
	// failing says that the last try at an upload failed.
	failing bool
}

// New starts nothing until there is something to send. Close must follow.
func New(send Send, logBytes int64) *Uploader {
	u := &Uploader{send: send, logBytes: logBytes, hurry: make(chan struct{}), lanes: map[laneKey]*lane{}, entries: map[entryKey]*entry{}}
	u.ctx, u.cancel = context.WithCancel(context.Background())
	return u
}

// Close ends all uploads, and calls back no more.
func (u *Uploader) Close() {
	u.mu.Lock()
	u.cancel()
	u.mu.Unlock()
	u.running.Wait()
}

// Flush waits until what ended attempts have left is stored, the store fails, or ctx ends. Call it once, before Close.
func (u *Uploader) Flush(ctx context.Context) {
	close(u.hurry)
	for {
		changed, waiting := u.changed.Next(), false
		u.mu.Lock()
		for _, e := range u.entries {
			waiting = waiting || e.ending && !u.failing
		}
		u.mu.Unlock()
		if !waiting {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

func (u *Uploader) add(a Attempt, k kind, s source) {
	u.mu.Lock()
	defer u.mu.Unlock()
	e, key := &entry{source: s, key: entryKey{a.ID, k}, ending: k != logsKind}, laneKey{a.User, k}
	if u.ctx.Err() != nil || u.entries[e.key] != nil {
		return
	}
	l := u.lanes[key]
	if l == nil {
		l = &lane{}
		u.lanes[key] = l
		u.running.Go(func() { u.run(key, l) })
	}
	u.entries[e.key], l.queue = e, append(l.queue, e)
}

// drop reports whether there was such a source. It may yet call back once, if its upload is on its way.
func (u *Uploader) drop(id string, k kind) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	e := u.entries[entryKey{id, k}]
	if e != nil {
		e.cancelled = true
		delete(u.entries, e.key)
	}
	return e != nil
}

func (u *Uploader) isCancelled(e *entry) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return e.cancelled
}

// run lasts while the lane has sources.
func (u *Uploader) run(key laneKey, l *lane) {
	// Logs gather first, since an attempt has none at its start.
	for full := key.kind != logsKind; ; {
		if !full {
			u.pause(pauses[key.kind])
		}
		u.mu.Lock()
		queue := l.queue
		l.queue = nil
		if len(queue) == 0 || u.ctx.Err() != nil {
			delete(u.lanes, key)
			u.mu.Unlock()
			for _, e := range queue {
				e.close()
			}
			return
		}
		u.mu.Unlock()

		var unserved, unfinished []*entry
		unserved, unfinished, full = u.serve(key, queue)
		u.mu.Lock()
		l.queue = slices.Concat(unserved, l.queue, unfinished)
		u.mu.Unlock()
		u.changed.Notify()
	}
}

func (u *Uploader) pause(d time.Duration) {
	select {
	case <-time.After(d):
	case <-u.ctx.Done():
	case <-u.hurry:
		loop.Sleep(u.ctx, min(d, 10*time.Millisecond))
	}
}

// serve makes one upload from the sources at the head of a queue.
func (u *Uploader) serve(key laneKey, queue []*entry) (unserved, unfinished []*entry, full bool) {
	upload, room, senders := &wirepb.Upload{}, wirepb.UploadBytes, 0
	// ends has, for each source that is served, where its pieces end.
	var ends []int
	for _, e := range queue {
		if full = room <= 0 || senders == maxSources; full {
			break
		}
		if !u.isCancelled(e) {
			pieces := e.next(room)
			for _, piece := range pieces {
				room -= len(piece.Data)
			}
			upload.Pieces, senders = append(upload.Pieces, pieces...), senders+min(len(pieces), 1)
		}
		ends = append(ends, len(upload.Pieces))
	}
	served := queue[:len(ends)]
	refusals, answered := u.deliver(key, upload, queue, len(served))
	if !answered {
		return queue, nil, false
	}
	first := 0
	for i, e := range served {
		var refusal *wirepb.UploadResponse_Refusal
		if len(refusals) > 0 && int(refusals[0].Piece) < ends[i] {
			refusal, refusals = refusals[0], refusals[1:]
			refusal.Piece -= int32(first)
		}
		first = ends[i]
		if u.isCancelled(e) || e.answered(refusal) {
			u.finish(e)
		} else {
			unfinished = append(unfinished, e)
		}
	}
	return queue[len(ends):], unfinished, full || room <= 0
}

func (u *Uploader) finish(e *entry) {
	e.close()
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.entries[e.key] == e {
		delete(u.entries, e.key)
	}
}

// deliver repeats an upload from the first few of a queue until it is answered, none of those wants it any more, or the Uploader closes.
func (u *Uploader) deliver(key laneKey, upload *wirepb.Upload, queue []*entry, served int) (_ []*wirepb.UploadResponse_Refusal, answered bool) {
	wanted := func(e *entry) bool { return !u.isCancelled(e) }
	for pause := 20 * time.Millisecond; len(upload.Pieces) > 0 && slices.ContainsFunc(queue[:served], wanted); pause = min(2*pause, maxRetryPause) {
		ctx, cancel := context.WithTimeout(u.ctx, sendTimeout)
		response, err := u.send(ctx, key.user, key.kind == logsKind, upload)
		cancel()
		u.mu.Lock()
		u.failing = err != nil
		u.mu.Unlock()
		if err == nil {
			return response.Refusals, true
		}
		u.changed.Notify()
		if !loop.Sleep(u.ctx, pause) {
			return nil, false
		}
		// What is further back, or has come meanwhile, waits for the same reason.
		u.mu.Lock()
		waiting := slices.Concat(queue, u.lanes[key].queue)
		u.mu.Unlock()
		for _, e := range waiting {
			if u.isCancelled(e) {
				e.close()
			} else {
				e.delayed(err)
			}
		}
	}
	return nil, true
}
