package raftnode

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"example.com/jobtracker/internal/base/loop"
)

// MaxCommandBytes is the size of the largest command that Propose accepts.
const MaxCommandBytes = 8 << 20

const (
	// An entry holds up to maxEntryCommands commands within maxEntryBytes, or one larger command.
	maxEntryCommands = 1024
	maxEntryBytes    = 1 << 20
	maxQueueCommands = 32768
	maxQueueBytes    = 64 << 20
	// With two entries in flight, one is stored while the other is replicated,
	// and the commands that arrive meanwhile fill the next. No timer is needed.
	maxEntriesInFlight = 2
	// An entry costs every server a sync and some messages however small it is, so the second must be worth that.
	worthOverlapCommands, worthOverlapBytes = 16, 16 << 10
)

type proposal struct {
	command []byte
	term    *leaderTerm
	// claimed is set by whichever comes first: the batcher, which then writes
	// the command, or a caller who gives up and so knows that nobody will.
	claimed atomic.Bool
	done    chan struct{}
	result  any
	err     error
}

func (p *proposal) finish(result any, err error) {
	p.result, p.err = result, err
	close(p.done)
}

type queue struct {
	// wake says that a command has arrived, or that an entry is no longer in flight.
	wake chan struct{}

	mu      sync.Mutex
	waiting []*proposal
	bytes   int
}

func newQueue() *queue { return &queue{wake: make(chan struct{}, 1)} }

func (q *queue) length() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.waiting)
}

func (q *queue) push(p *proposal) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting) >= maxQueueCommands || q.bytes+len(p.command) > maxQueueBytes {
		return ErrOverloaded
	}
	q.waiting = append(q.waiting, p)
	q.bytes += len(p.command)
	loop.Wake(q.wake)
	return nil
}

// take claims the commands of the next entry. It skips those of a term that
// has ended, whose callers are told so by Propose.
func (q *queue) take(oneInFlight bool) []*proposal {
	q.mu.Lock()
	defer q.mu.Unlock()
	if oneInFlight && len(q.waiting) < worthOverlapCommands && q.bytes < worthOverlapBytes {
		return nil
	}
	var batch []*proposal
	for size := 0; len(q.waiting) > 0 && len(batch) < maxEntryCommands; {
		p := q.waiting[0]
		if len(batch) > 0 && size+len(p.command) > maxEntryBytes {
			break
		}
		q.waiting[0], q.waiting = nil, q.waiting[1:]
		q.bytes -= len(p.command)
		if p.term.ctx.Err() == nil && p.claimed.CompareAndSwap(false, true) {
			batch, size = append(batch, p), size+len(p.command)
		}
	}
	return batch
}

// Propose replicates a command and returns what the state machine made of it.
// The caller must not modify command afterwards.
//
// Test an error for ErrOutcomeUnknown first. Any other, a bare context error
// included, means that the command was not written and never will be.
func (n *Node) Propose(ctx context.Context, command []byte) (any, error) {
	if len(command) > MaxCommandBytes {
		return nil, fmt.Errorf("%w: %d bytes, and the limit is %d", ErrTooLarge, len(command), MaxCommandBytes)
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	term := n.serving.Load()
	if term == nil {
		return nil, ErrNotLeader
	}
	p := &proposal{command: command, term: term, done: make(chan struct{})}
	if err := n.queue.push(p); err != nil {
		return nil, err
	}
	var cause error
	select {
	case <-p.done:
		return p.result, p.err
	case <-ctx.Done():
		cause = ctx.Err()
		if p.claimed.CompareAndSwap(false, true) {
			return nil, cause
		}
	case <-term.ctx.Done():
		if p.claimed.CompareAndSwap(false, true) {
			return nil, ErrNotLeader
		}
		// raft knows the outcome in a moment, unless it is stuck on the disk.
		select {
		case <-p.done:
			return p.result, p.err
		case <-ctx.Done():
			cause = ctx.Err()
		case <-n.health.standingAside():
			cause = errors.New("this server cannot write its log")
		case <-n.health.closing.Done():
			cause = errClosed
		}
	}
	return nil, fmt.Errorf("%w: %w", ErrOutcomeUnknown, cause)
}

func (n *Node) proposeLoop(ctx context.Context) {
	var waiters sync.WaitGroup
	defer waiters.Wait()
	slots := make(chan struct{}, maxEntriesInFlight)
	for {
		select {
		case slots <- struct{}{}:
		case <-ctx.Done():
			return
		}
		batch := n.queue.take(len(slots) > 1)
		for len(batch) == 0 {
			if !await(ctx, n.queue.wake) {
				return
			}
			batch = n.queue.take(len(slots) > 1)
		}
		commands := make([][]byte, len(batch))
		for i, p := range batch {
			commands[i] = p.command
		}
		future := n.raft.Apply(n.cfg.Pack(commands), 0)
		waiters.Go(func() {
			results, err := n.resultsOf(future, len(batch))
			<-slots
			loop.Wake(n.queue.wake)
			for i, p := range batch {
				if err != nil {
					p.finish(nil, err)
				} else {
					p.finish(results[i], nil)
				}
			}
		})
	}
}

func (n *Node) resultsOf(future raft.ApplyFuture, commands int) ([]any, error) {
	if err := future.Error(); err != nil {
		return nil, classify(err)
	}
	results, applied := future.Response().([]any)
	if !applied {
		return nil, fmt.Errorf("%w: %v", ErrOutcomeUnknown, future.Response())
	}
	if len(results) != commands {
		return nil, fmt.Errorf("%w: the state machine gave %d results for %d commands", ErrOutcomeUnknown, len(results), commands)
	}
	return results, nil
}

func classify(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, raft.ErrNotLeader), errors.Is(err, raft.ErrLeadershipTransferInProgress):
		return ErrNotLeader
	case errors.Is(err, raft.ErrEnqueueTimeout):
		return ErrOverloaded
	}
	return fmt.Errorf("%w: %w", ErrOutcomeUnknown, err)
}
