package loop

import (
	"context"
	"sync"
)

// Locks holds a lock for each key that is in use. Its zero value is ready.
type Locks[K comparable] struct {
	mu   sync.Mutex
	held map[K]chan struct{}
}

// Lock waits until no other caller holds a key, or ctx ends.
func (l *Locks[K]) Lock(ctx context.Context, key K) (unlock func(), err error) {
	for {
		released, mine := l.try(key)
		if mine {
			return func() { l.release(key) }, nil
		}
		select {
		case <-released:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// TryLock is Lock, but returns nil if the key is held.
func (l *Locks[K]) TryLock(key K) (unlock func()) {
	if _, mine := l.try(key); mine {
		return func() { l.release(key) }
	}
	return nil
}

func (l *Locks[K]) try(key K) (released <-chan struct{}, mine bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if other, taken := l.held[key]; taken {
		return other, false
	}
	if l.held == nil {
		l.held = map[K]chan struct{}{}
	}
	l.held[key] = make(chan struct{})
	return nil, true
}

func (l *Locks[K]) release(key K) {
	l.mu.Lock()
	defer l.mu.Unlock()
	close(l.held[key])
	delete(l.held, key)
}
