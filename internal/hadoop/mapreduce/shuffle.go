package mapreduce

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/hadoop/mapreduce/runfile"
)

const (
	maxFetches        = 8
	maxFetchesPerNode = 2 // so that a node that hangs holds up no other
)

// timeouts says how long a reducer waits for a map's node.
type timeouts struct {
	stall       time.Duration // with no byte arriving
	unreachable time.Duration // before it reports the map; long enough for a node manager to restart
	unreadable  time.Duration // the same, when the node answers that the output is gone or damaged
	retry       time.Duration // the first pause, which doubles
	longestWait time.Duration
}

var defaultTimeouts = timeouts{10 * time.Second, 10 * time.Second, 2 * time.Second, 50 * time.Millisecond, time.Second}

// shuffle gathers one partition from every map's winner. Only the goroutine in run changes it.
type shuffle struct {
	host      Host
	partition int
	inbox     *runfile.Inbox
	timeouts  timeouts
	progress  func(fraction float64)

	segments map[int]runfile.Segment // of the maps that are done with
	wanted   map[int]*wantedMap
	queues   map[string][]*wantedMap // by node
	retrying []*wantedMap            // failed, and waiting to be tried again
	active   map[string]int          // fetches, by node
	fetches  int
	tasks    int
	complete bool
}

type wantedMap struct {
	Winner
	pause                 time.Duration
	retryAt, failingSince time.Time
}

// winnerUpdate is an answer about the maps' winners. A whole one lists them all, so any that it lacks has been revoked.
type winnerUpdate struct {
	Winners
	whole bool
	err   error
}

func (a *attempt) shuffle(ctx context.Context) ([]runfile.Segment, error) {
	inbox, err := runfile.CreateInbox(filepath.Join(a.ScratchDir, "fetched"))
	if err != nil {
		return nil, err
	}
	defer inbox.Close()
	s := &shuffle{
		host: a.host, partition: a.Index, inbox: inbox, timeouts: defaultTimeouts,
		progress: func(fraction float64) { a.setFraction(shuffleShare * fraction) },
	}
	return s.run(ctx)
}

// run returns the segments in the order of their maps.
func (s *shuffle) run(ctx context.Context) ([]runfile.Segment, error) {
	s.segments, s.wanted = map[int]runfile.Segment{}, map[int]*wantedMap{}
	s.queues, s.active = map[string][]*wantedMap{}, map[string]int{}
	var helpers sync.WaitGroup
	defer helpers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answers, listAgain, results := make(chan winnerUpdate), make(chan struct{}, 1), make(chan []fetched, maxFetches)
	helpers.Go(func() { s.watch(ctx, answers, listAgain) })

	for !s.complete || len(s.wanted) > 0 {
		for batch := s.nextBatch(); batch != nil; batch = s.nextBatch() {
			helpers.Go(func() { results <- s.fetch(ctx, batch) })
		}
		var retry <-chan time.Time
		if len(s.retrying) > 0 {
			retry = time.After(s.timeouts.retry)
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case answer := <-answers:
			if answer.err != nil {
				return nil, fmt.Errorf("list the finished maps: %w", answer.err)
			}
			s.applyUpdate(answer)
		case batch := <-results:
			s.fetches--
			s.active[batch[0].winner.Node]--
			for _, result := range batch {
				if err := s.handleResult(ctx, result, listAgain); err != nil {
					return nil, err
				}
			}
		case <-retry:
		}
		s.requeue()
		s.progress(float64(len(s.segments)) / float64(max(s.tasks, 1)))
	}
	var segments []runfile.Segment
	for _, index := range slices.Sorted(maps.Keys(s.segments)) {
		segments = append(segments, s.segments[index])
	}
	return segments, nil
}

// watch sends answers about the maps. A complete stage no longer makes the host wait, so from then on it
// asks again only when a failed fetch suggests that the list is out of date.
func (s *shuffle) watch(ctx context.Context, answers chan<- winnerUpdate, listAgain <-chan struct{}) {
	for cursor := uint64(0); ; {
		answer, err := s.host.Winners(ctx, StageMap, cursor)
		select {
		case answers <- winnerUpdate{answer, cursor == 0, err}:
		case <-ctx.Done():
		}
		cursor = answer.Cursor
		if err != nil || ctx.Err() != nil {
			return
		}
		if answer.Complete {
			select {
			case <-listAgain:
				cursor = 0
			case <-ctx.Done():
				return
			}
		}
	}
}

func (s *shuffle) applyUpdate(answer winnerUpdate) {
	s.tasks, s.complete = answer.Tasks, answer.Complete
	standing := map[int]bool{}
	for _, winner := range answer.Changed {
		standing[winner.Index] = true
		_, done := s.segments[winner.Index]
		switch old := s.wanted[winner.Index]; {
		case done, old != nil && old.AttemptID == winner.AttemptID && old.Node == winner.Node:
		case !mayHold(winner, s.partition):
			s.finish(winner.Index, runfile.Segment{})
		default:
			s.wanted[winner.Index] = &wantedMap{Winner: winner, pause: s.timeouts.retry}
			s.queues[winner.Node] = append(s.queues[winner.Node], s.wanted[winner.Index])
		}
	}
	if answer.whole {
		maps.DeleteFunc(s.wanted, func(index int, _ *wantedMap) bool { return !standing[index] })
	}
}

func (s *shuffle) finish(index int, segment runfile.Segment) {
	s.segments[index] = segment
	delete(s.wanted, index)
}

// nextBatch returns maps of one node that can be asked for now, or nil.
func (s *shuffle) nextBatch() (batch []Winner) {
	for node, queue := range s.queues {
		if s.fetches == maxFetches || s.active[node] == maxFetchesPerNode {
			continue
		}
		for ; len(queue) > 0 && len(batch) < MaxFetchBatch; queue = queue[1:] {
			if s.wanted[queue[0].Index] == queue[0] {
				batch = append(batch, queue[0].Winner)
			}
		}
		s.queues[node] = queue
		if len(queue) == 0 {
			delete(s.queues, node)
		}
		if batch != nil {
			s.fetches++
			s.active[node]++
			return batch
		}
	}
	return nil
}

func (s *shuffle) handleResult(ctx context.Context, result fetched, listAgain chan<- struct{}) error {
	m := s.wanted[result.winner.Index]
	switch {
	case errors.As(result.err, &runfile.StoreError{}):
		return fmt.Errorf("store fetched map output: %w", result.err)
	case m == nil, m.AttemptID != result.winner.AttemptID, m.Node != result.winner.Node: // replaced meanwhile
		return nil
	case result.err == nil:
		s.finish(m.Index, result.segment)
		return nil
	case errors.Is(result.err, errNotReached):
		s.queues[m.Node] = append(s.queues[m.Node], m)
		return nil
	}
	now, limit := time.Now(), s.timeouts.unreachable
	if errors.Is(result.err, runfile.ErrAbsent) || errors.Is(result.err, runfile.ErrDamaged) {
		limit = s.timeouts.unreadable
	}
	if m.failingSince.IsZero() {
		m.failingSince = now
	}
	m.retryAt, m.pause = now.Add(m.pause), min(2*m.pause, s.timeouts.longestWait)
	s.retrying = append(s.retrying, m)
	if now.Sub(m.failingSince) >= limit {
		m.failingSince = now.Add(s.timeouts.unreadable - limit) // the next report comes that much later
		cause := fmt.Errorf("fetch partition %d of %s from %s: %w", s.partition, m.AttemptID, m.Node, result.err)
		if err := s.host.ReportUnreadable(ctx, m.Winner, cause); err != nil {
			return errors.Join(cause, err)
		}
	}
	loop.Wake(listAgain)
	return nil
}

func (s *shuffle) requeue() {
	now := time.Now()
	s.retrying = slices.DeleteFunc(s.retrying, func(m *wantedMap) bool {
		due := !now.Before(m.retryAt)
		if due {
			s.queues[m.Node] = append(s.queues[m.Node], m)
		}
		return due
	})
}
