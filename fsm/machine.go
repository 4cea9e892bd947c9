package fsm

import (
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/model/statepb"
)

// Machine applies log entries and publishes a View after each.
type Machine struct {
	log  *slog.Logger
	view atomic.Pointer[View]
	// quietUntil is when, on the replicated clock, a deadline that panics is next logged.
	quietUntil millis

	changed loop.Signal

	mu            sync.Mutex
	subscriptions []*Subscription
}

// New returns a machine with no jobs or nodes, and one queue.
func New(log *slog.Logger) *Machine {
	m := &Machine{log: log}
	m.view.Store(newView())
	return m
}

// View returns the state after the last entry applied.
func (m *Machine) View() *View { return m.view.Load() }

// Apply applies an entry and returns a *statepb.Result for each of its commands.
// After an error the state is unchanged, and this replica must go no further.
//
// A command or a timer that panics would do so on every replica and at every restart. So the entry starts over without it.
func (m *Machine) Apply(index uint64, data []byte) ([]any, error) {
	var skipped []int
	var stuck []timer
	for {
		// Afresh for each try, since applying a command may change it.
		entry, commands, err := unpackEntry(data)
		if err != nil {
			return nil, fmt.Errorf("log entry %d: %w", index, err)
		}
		for _, i := range skipped {
			commands[i] = nil
		}
		t := begin(m.View(), index, entry)
		t.stuck = stuck
		results, panicked := t.run(commands)
		switch {
		case panicked != nil && len(results) < len(commands):
			m.log.Error("a command was skipped, because applying it panicked", "index", index, "panic", panicked, "stack", string(t.stack))
			skipped = append(skipped, len(results))
		case panicked != nil:
			m.logStuck(t, panicked)
			stuck = append(stuck, t.firing)
		case t.meta.ClusterVersion > FormatVersion:
			return nil, fmt.Errorf("log entry %d: %w", index, tooNew(t.meta.ClusterVersion))
		default:
			m.publish(t.View, t.changes)
			return results, nil
		}
	}
}

// ApplyDirectly applies commands as the next entry, for a machine that has no log and no replicas. It takes
// the commands for its own. After an error, which is a panic of one of them, the state is unchanged.
func (m *Machine) ApplyDirectly(clock, wallMicros int64, commands ...*statepb.Command) ([]any, error) {
	last := m.View()
	t := begin(last, last.meta.Index+1, &statepb.Entry{Clock: clock, WallMicros: wallMicros})
	results, panicked := t.run(commands)
	if panicked != nil {
		return nil, fmt.Errorf("the state machine panicked: %v\n%s", panicked, t.stack)
	}
	m.publish(t.View, t.changes)
	return results, nil
}

func (m *Machine) logStuck(t *txn, panicked any) {
	if t.meta.Clock >= m.quietUntil {
		m.quietUntil = t.meta.Clock + stuckReminder
		m.log.Error("a deadline is left overdue, because passing it panicked", "index", t.meta.Index, "job", t.firing.task.Job,
			"name", t.firing.name.inner, "panic", panicked, "stack", string(t.stack))
	}
}
