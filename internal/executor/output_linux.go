package executor

import (
	"math"
	"sync"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/executor/tasklog"
)

const (
	// maxUnreadBytes is how far a piped stream may be ahead of its reader, or half of its log's limit if that is less.
	// It lets the task write while a few reads are on their way.
	maxUnreadBytes = 4 << 20
	// waitNoticeEvery is how often the node manager, which may have restarted, is told that an attempt waits for its reader.
	waitNoticeEvery = time.Second

	notAwaited = math.MaxInt64
	// noReader is how much has been consumed of a stream that nobody's pipe reads.
	noReader = math.MaxInt64
)

// output is one stream of an attempt. A reader of its log waits for an offset, and is told once when that is stored.
type output struct {
	writer *tasklog.Writer
	// consumedMore is notified when consumed rises.
	consumedMore loop.Signal

	mu       sync.Mutex
	readable int64
	// awaited is the least offset that a reader waits for, or notAwaited.
	awaited int64
	// consumed is the offset before which the pipe's reader has everything. The log drops nothing after it.
	consumed int64
}

func newOutput(process *Process, stream api.LogStream) *output {
	o := &output{writer: tasklog.NewWriter(process.LogDir, stream, process.LogBytes), awaited: notAwaited, consumed: noReader}
	if process.Piped {
		o.consumed = 0
	}
	return o
}

// await reports whether there is output at offset already. If not, the append that brings it says so.
func (o *output) await(offset int64) (arrived bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if offset < o.readable {
		return true
	}
	o.awaited = min(o.awaited, offset)
	return false
}

// append stores data, and reports whether a reader was waiting for it.
func (o *output) append(data []byte) (awaited bool) {
	o.mu.Lock()
	o.writer.KeepFrom(o.consumed)
	o.mu.Unlock()
	o.writer.Append(data)

	o.mu.Lock()
	defer o.mu.Unlock()
	o.readable = o.writer.End()
	if o.readable <= o.awaited {
		return false
	}
	o.awaited = notAwaited
	return true
}

func (o *output) consume(offset int64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.consumed = max(o.consumed, offset)
	o.consumedMore.Notify()
}

func (o *output) unread() int64 {
	o.mu.Lock()
	defer o.mu.Unlock()
	return max(o.readable-o.consumed, 0)
}

// copyOutput passes one stream to its log and its file, until the pipe is finished. While it waits
// for the reader, the pipe fills, and that stops the task.
func (a *attempt) copyOutput(from *pipe, log *output, file *streamFile) {
	window := min(a.process.LogBytes/2, maxUnreadBytes)
	from.drain(func() { a.awaitReader(log, window, from.finished) }, func(data []byte) {
		if log.append(data) {
			a.supervisor.announce(Event{ID: a.process.ID})
		}
		if file != nil {
			_, _ = file.data.Write(data) // Its process says what went wrong.
		}
	})
}

// awaitReader returns once at most so much of a stream is unread, or giveUp is closed.
func (a *attempt) awaitReader(log *output, mostUnread int64, giveUp <-chan struct{}) {
	if log.unread() <= mostUnread {
		return
	}
	defer a.waited.start()()
	notices, noticed := time.NewTicker(waitNoticeEvery), false
	defer notices.Stop()
	defer func() {
		if noticed {
			a.supervisor.announce(Event{ID: a.process.ID, Resumed: true})
		}
	}()
	for {
		consumedMore := log.consumedMore.Next()
		if log.unread() <= mostUnread {
			return
		}
		select {
		case <-consumedMore:
		case <-notices.C:
			noticed = true
			a.supervisor.announce(Event{ID: a.process.ID, WaitsForReader: true})
		case <-giveUp:
			return
		}
	}
}
