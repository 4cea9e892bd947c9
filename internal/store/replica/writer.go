package replica

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"

	"example.com/jobtracker/internal/base/loop"
)

const (
	// pushRetry spaces the tries at a server that has failed.
	pushRetry = 250 * time.Millisecond
	// lingering is how long the slower servers get to finish, which spares them a fetch of the whole.
	lingering = time.Second
)

// ErrBroken means that a Writer's own copy has failed, so that it must not be used further.
var ErrBroken = errors.New("cannot write to the store")

// Writer appends to an open segment, and copies what it has written to all voters. Appends that gather while a
// copy is on its way go together in the next. One goroutine at a time may call Append; any may wait.
type Writer struct {
	growing *Growing
	name    GrowingName
	file    *os.File
	voters  func() []string

	ctx     context.Context
	cancel  context.CancelFunc
	copying sync.WaitGroup
	changed loop.Signal

	mu     sync.Mutex
	size   int64
	copies map[string]*serverCopy
	// urgent is as in Files.CheckRoom, for the latest append.
	urgent, closing bool
	broken          error
}

type serverCopy struct {
	// durable is how much is on that server's disk.
	durable int64
	// failure is that of the last try.
	failure error
}

// NewWriter begins a segment. voters gives their advertised addresses, as for Files.Replicate. Close must follow.
func (g *Growing) NewWriter(ctx context.Context, name GrowingName, voters func() []string) (*Writer, error) {
	file, err := g.create(name)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrBroken, err)
	}
	w := &Writer{growing: g, name: name, file: file, voters: voters, copies: map[string]*serverCopy{}}
	w.ctx, w.cancel = context.WithCancel(ctx)
	return w, nil
}

// Append writes to this server's copy, and returns the new size. After any error but ErrBroken, nothing has changed.
func (w *Writer) Append(ctx context.Context, data []byte, urgent bool) (size int64, err error) {
	size = w.Size()
	// This bounds what is unsynced, and keeps a segment that cannot be copied from growing.
	if err := w.Await(ctx, size-maxUnsyncedBytes); err != nil {
		return 0, err
	}
	if _, err := w.reached(size); err != nil {
		return 0, err
	}
	if err := w.growing.mayWrite(int64(len(data)), urgent); err != nil {
		return 0, err
	}
	_, err = w.file.WriteAt(data, size)
	w.mu.Lock()
	defer w.mu.Unlock()
	defer w.changed.Notify()
	if err != nil {
		// Other bytes must never take this place, or two copies could differ.
		w.broken = fmt.Errorf("%w: %w", ErrBroken, err)
		return 0, w.broken
	}
	w.size, w.urgent = size+int64(len(data)), urgent
	w.startCopies(w.voters())
	return w.size, nil
}

// Size returns how much has been appended.
func (w *Writer) Size() int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.size
}

// IsSettled reports whether a majority has all that was appended, or else the writer is broken.
func (w *Writer) IsSettled() bool {
	durable, err := w.reached(w.Size())
	return durable || errors.Is(err, ErrBroken)
}

// Await returns once a majority of voters has so many bytes on disk, or with the reason that it cannot for now.
func (w *Writer) Await(ctx context.Context, size int64) error {
	for {
		changed := w.changed.Next()
		if durable, err := w.reached(size); durable || err != nil {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		case <-w.ctx.Done():
			if durable, _ := w.reached(size); !durable {
				return fmt.Errorf("%w: the segment was closed", ErrNoMajority)
			}
		}
	}
}

func (w *Writer) reached(size int64) (bool, error) {
	voters := w.voters()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.broken != nil {
		return false, w.broken
	}
	w.startCopies(voters)
	// Two entries with one address are one disk, but still two votes.
	needed, distinct := len(voters)/2+1, slices.Compact(slices.Sorted(slices.Values(voters)))
	var failures []error
	have := 0
	for _, voter := range distinct {
		if c := w.copies[voter]; c.durable >= size {
			have++
		} else if c.failure != nil {
			failures = append(failures, c.failure)
		}
	}
	if have < needed && len(distinct)-len(failures) < needed {
		return false, fmt.Errorf("%w (%d of %d): %w", ErrNoMajority, needed, len(voters), errors.Join(failures...))
	}
	return have >= needed, nil
}

// startCopies needs the lock.
func (w *Writer) startCopies(voters []string) {
	for _, voter := range voters {
		if w.copies[voter] != nil {
			continue
		}
		c := &serverCopy{}
		w.copies[voter] = c
		if !w.closing {
			w.copying.Go(func() { w.keepUp(voter, c) })
		}
	}
}

// keepUp keeps one server's copy up to date.
func (w *Writer) keepUp(server string, c *serverCopy) {
	for w.ctx.Err() == nil {
		changed := w.changed.Next()
		w.mu.Lock()
		from, size, urgent, closing, failed := c.durable, w.size, w.urgent, w.closing, c.failure != nil
		w.mu.Unlock()
		switch {
		case closing && (from == size || failed):
			return
		case from == size:
			select {
			case <-changed:
			case <-w.ctx.Done():
			}
			continue
		}
		durable, err := w.push(server, from, size, urgent)
		w.mu.Lock()
		c.durable, c.failure = durable, err
		if errors.Is(err, ErrBroken) {
			w.broken = err
		}
		w.mu.Unlock()
		w.changed.Notify()
		if err != nil {
			loop.Sleep(w.ctx, pushRetry)
		}
	}
}

// push brings a server's copy nearer to a size, and returns how much of it is durable.
func (w *Writer) push(server string, from, size int64, urgent bool) (int64, error) {
	if server == w.growing.files.Transport.Addr() {
		if err := w.file.Sync(); err != nil {
			return from, fmt.Errorf("%w: %w", ErrBroken, err)
		}
		return size, nil
	}
	length, path := min(size-from, maxUnsyncedBytes), fmt.Sprintf("%s%s?offset=%d", GrowingPrefix, w.name, from)
	if urgent {
		path += "&urgent"
	}
	ctx, cancel := context.WithTimeout(w.ctx, answerTimeout)
	defer cancel()
	answer, err := ask(ctx, w.growing.files.Transport, request{method: http.MethodPut, peer: server, path: path, body: io.NewSectionReader(w.file, from, length)})
	switch {
	case errors.Is(err, errBehind):
		return 0, err // It has lost its disk.
	case err != nil:
		return from, err
	}
	answer.Close()
	return from + length, nil
}

// Close gives the copies that are on their way a moment, and then ends them.
func (w *Writer) Close() {
	w.mu.Lock()
	w.closing = true
	w.mu.Unlock()
	w.changed.Notify()
	defer time.AfterFunc(lingering, w.cancel).Stop()
	w.copying.Wait()
	w.cancel()
	w.file.Close()
}
