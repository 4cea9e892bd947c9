package fault

import (
	"context"
	"errors"
	"fmt"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/chaos/internal/rig"
	"example.com/jobtracker/raftnode"
)

// hook puts a member under a fault while something is done, and returns how many writes and clock readings met it.
func (s *injection) hook(m *rig.Member, hooks rig.Hooks, meanwhile func()) (writes, readings int64, err error) {
	before, err := m.ChangeHooks(func(h *rig.Hooks) { *h = hooks })
	if err == nil {
		s.begin(m)
		meanwhile()
	}
	after, undoErr := m.ChangeHooks(func(h *rig.Hooks) { *h = rig.Hooks{} })
	return after.DiskHits - before.DiskHits, after.ShiftedReads - before.ShiftedReads, errors.Join(err, undoErr)
}

func (s *injection) spoilDisk(m *rig.Member, disk rig.Disk, verb string, meanwhile func()) error {
	writes, _, err := s.hook(m, rig.Hooks{Disk: disk}, meanwhile)
	if err == nil {
		s.show(writes > 0, "writes %s: %d", verb, writes)
	}
	return err
}

func fillDisk(s *injection) error {
	return s.spoilDisk(s.leader, rig.Disk{Full: true}, "failed", s.timeFailover)
}

func slowDisk(s *injection) error {
	return s.spoilDisk(s.leader, rig.Disk{Delay: 200 * ms}, "slowed", s.wait)
}

func hangDisk(s *injection) error {
	return s.spoilDisk(s.leader, rig.Disk{Hung: true}, "blocked", s.timeFailover)
}

func fillNodeDisk(s *injection) error {
	node := s.node()
	s.Hindered = rig.Names(node)
	return s.spoilDisk(node, rig.Disk{Full: true}, "failed", s.wait)
}

func (s *injection) shiftClock(m *rig.Member) error {
	s.SparesStore = true
	shift := time.Hour
	if s.coin() {
		shift = -shift
	}
	_, readings, err := s.hook(m, rig.Hooks{ClockShift: shift}, func() {
		// A node manager seldom looks at its wall clock unless it is asked how it is.
		ctx, cancel := context.WithTimeout(s.ctx, s.hold)
		defer cancel()
		for _, server := range s.Rig.Servers {
			if _, err := server.Direct().Diagnose(ctx); err == nil {
				break
			}
		}
		s.wait()
	})
	if err == nil {
		s.show(readings > 0, "readings that were %+.0f hour out: %d", shift.Hours(), readings)
	}
	return err
}

func jumpClock(s *injection) error { return s.shiftClock(s.leader) }

func jumpNodeClock(s *injection) error { return s.shiftClock(s.node()) }

// handOver makes a server the leader.
func (s *injection) handOver(to *rig.Member) error {
	return s.await(func(ctx context.Context) error {
		leader, term, err := s.Rig.Leader(ctx)
		if err != nil {
			return err
		} else if leader == to {
			s.note("%s leads in term %d", to.Name, term)
			return nil
		}
		return errors.Join(fmt.Errorf("%s did not become the leader", to.Name), leader.Direct().TransferLeadership(ctx, &api.TransferLeadershipRequest{To: to.Name}))
	})
}

func transfer(s *injection) error {
	successor := s.followers(1)[0]
	s.begin(s.leader, successor)
	if err := s.handOver(successor); err != nil {
		return err
	}
	s.show(true, "%s led in term %d", s.leader.Name, s.term)
	s.wait()
	return nil
}

// installSnapshot ends with the restored server in the lead, where anything that its snapshot lacked would show.
func installSnapshot(s *injection) error {
	lagging := s.followers(1)[0]
	before, err := lagging.Counts()
	if err != nil {
		return err
	}
	s.begin(lagging)
	// Broken connections, so that no entries wait in the proxies for the end of the cut.
	rule := s.cutOff(lagging)
	rule.Reset = 1
	fault := s.Rig.Network.Impose(rule)
	s.wait()
	err = s.await(func(ctx context.Context) error { return s.compactPast(ctx, lagging) })
	fault.Lift()
	if err != nil {
		return err
	}
	if err := s.await(func(context.Context) error {
		counts, err := lagging.Counts()
		if err == nil && counts.Steps[raftnode.StepRestore] == before.Steps[raftnode.StepRestore] {
			return errors.New("it restored no snapshot")
		}
		return err
	}); err != nil {
		return err
	}
	s.show(true, "it restored a snapshot")
	return s.handOver(lagging)
}

// compactPast makes every other server forget the entries that one lacks.
func (s *injection) compactPast(ctx context.Context, lagging *rig.Member) error {
	// It may hold a few entries more than it has applied.
	const unapplied = 16
	needed := lagging.About(ctx).GetAppliedIndex() + unapplied + s.Rig.Config.TrailingEntries
	for _, m := range rig.Without(s.Rig.Servers, lagging) {
		if m.About(ctx).GetAppliedIndex() <= needed {
			s.Submit(ctx)
			return fmt.Errorf("the log of %s did not grow enough", m.Name)
		}
		if err := m.Direct().TakeSnapshot(ctx); err != nil {
			return err
		}
	}
	return nil
}
