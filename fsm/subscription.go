package fsm

import (
	"slices"

	"example.com/jobtracker/internal/base/loop"
)

// Changes says what some entries touched.
type Changes struct {
	// All is set, in place of the lists, after a restore or when the lists grew too long.
	All bool
	// Jobs holds the jobs that changed after their submission; Nodes, the nodes whose attempts did.
	// Either may hold repeats.
	Jobs  []uint64
	Nodes []string
}

const maxChanges = 1 << 16

// Subscription gathers changes until they are taken. A subscriber that never takes them delays nobody.
type Subscription struct {
	machine *Machine
	signal  chan struct{}
	changes Changes
}

// Subscribe returns a subscription whose first signal is pending.
func (m *Machine) Subscribe() *Subscription {
	s := &Subscription{machine: m, signal: make(chan struct{}, 1), changes: Changes{All: true}}
	s.signal <- struct{}{}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.subscriptions = append(m.subscriptions, s)
	return s
}

// Signal receives after any entry.
func (s *Subscription) Signal() <-chan struct{} { return s.signal }

// Take returns the latest view and what changed since the last call.
func (s *Subscription) Take() (*View, Changes) {
	s.machine.mu.Lock()
	defer s.machine.mu.Unlock()
	changes := s.changes
	s.changes = Changes{}
	return s.machine.View(), changes
}

// Close ends the subscription.
func (s *Subscription) Close() {
	s.machine.mu.Lock()
	defer s.machine.mu.Unlock()
	s.machine.subscriptions = slices.DeleteFunc(s.machine.subscriptions, func(other *Subscription) bool { return other == s })
}

// Changed returns a channel that is closed at the next entry. Take it before the view, and no change is missed.
func (m *Machine) Changed() <-chan struct{} { return m.changed.Next() }

func (m *Machine) publish(view *View, changes Changes) {
	view.freeze()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.view.Store(view)
	m.changed.Notify()
	for _, s := range m.subscriptions {
		if s.changes.All || changes.All || len(s.changes.Jobs)+len(s.changes.Nodes) > maxChanges {
			s.changes = Changes{All: true}
		} else {
			s.changes.Jobs = append(s.changes.Jobs, changes.Jobs...)
			s.changes.Nodes = append(s.changes.Nodes, changes.Nodes...)
		}
		loop.Wake(s.signal)
	}
}
