package fault

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"

	"example.com/jobtracker/api"
	"example.com/jobtracker/chaos/internal/rig"
	"example.com/jobtracker/internal/base/loop"
)

// kill ends some members at once, does something meanwhile, and starts them again.
func (s *injection) kill(targets []*rig.Member, meanwhile func() error) error {
	var pids []int
	for _, m := range targets {
		if m.Running() {
			pids = append(pids, m.PID())
		}
	}
	s.begin(targets...)
	killAtOnce(targets)
	s.show(len(pids) > 0, "killed and reaped process %v", pids)
	err := meanwhile()
	s.wait()
	for _, m := range targets {
		err = errors.Join(err, m.Start())
	}
	return err
}

func killAtOnce(members []*rig.Member) {
	var killing sync.WaitGroup
	for _, m := range members {
		killing.Go(m.Kill)
	}
	killing.Wait()
}

func nothing() error { return nil }

func killLeader(s *injection) error {
	return s.kill([]*rig.Member{s.leader}, func() error { s.timeFailover(); return nil })
}

func killFollowers(s *injection) error {
	s.SparesStore = true
	return s.kill(s.followers(s.minority()), nothing)
}

func killMajority(s *injection) error { return s.kill(s.pick(s.Rig.Servers, s.minority()+1), nothing) }

func killAll(s *injection) error {
	s.Silenced = rig.Names(s.Rig.Nodes...)
	return s.kill(s.Rig.Members(), nothing)
}

func stopLeader(s *injection) error {
	s.begin(s.leader)
	ctx, cancel := context.WithTimeout(s.ctx, 2*awaitLimit)
	defer cancel()
	var err error
	var stopping sync.WaitGroup
	stopping.Go(func() { err = s.leader.Stop(ctx) })
	s.timeFailover()
	stopping.Wait()
	s.show(true, "process %d ended", s.leader.PID())
	if err != nil {
		s.Recorder.AddCrash(s.Start, s.leader.Name, err)
	}
	return s.leader.Start()
}

// wipeServer begins and ends with a whole cluster, since two lost disks of three are more than any can survive.
func wipeServer(s *injection) error {
	if err := s.await(s.Rig.AwaitVoters); err != nil {
		return err
	}
	return s.replace(s.pick(s.Rig.Servers, 1))
}

// removeServer changes the membership twice while the workload runs.
func removeServer(s *injection) error {
	if err := cmp.Or(s.await(s.Rig.AwaitVoters), s.findLeader()); err != nil {
		return err
	}
	target := s.followers(1)[0]
	if s.coin() {
		target = s.leader
	}
	other := rig.Without(s.Rig.Servers, target)[0].Direct()
	err := s.await(func(ctx context.Context) error {
		refusal := other.RemoveServer(ctx, &api.RemoveServerRequest{Name: target.Name})
		if status, err := other.Status(ctx, nil); err != nil || len(status.GetServers()) == len(s.Rig.Servers) {
			return fmt.Errorf("%s is still a member: %w", target.Name, cmp.Or(refusal, err, errors.New("the status lists it")))
		}
		return nil
	})
	// It is replaced in any case, since a removal whose answer was lost may yet take effect.
	if err := errors.Join(err, s.replace([]*rig.Member{target})); err != nil {
		return err
	}
	s.note("the cluster went down to %d servers meanwhile", len(s.Rig.Servers)-1)
	return nil
}

// replace restarts one server with an empty folder, and waits until it votes.
func (s *injection) replace(targets []*rig.Member) error {
	if err := s.kill(targets, func() error { return os.RemoveAll(targets[0].Dir) }); err != nil {
		return err
	}
	return s.awaitVote(targets[0])
}

func (s *injection) awaitVote(wiped *rig.Member) error {
	err := s.await(func(ctx context.Context) error {
		if !wiped.About(ctx).GetVoter() {
			return fmt.Errorf("%s has no vote yet", wiped.Name)
		}
		return s.Rig.AwaitVoters(ctx)
	})
	if err == nil {
		s.note("it returned empty, and votes again")
	}
	return err
}

func (s *injection) node() *rig.Member { return s.pick(s.Rig.Nodes, 1)[0] }

func killNode(s *injection) error {
	node := s.node()
	s.Silenced = rig.Names(node)
	return s.kill([]*rig.Member{node}, nothing)
}

func rebootNode(s *injection) error {
	node := s.node()
	s.Harmed = rig.Names(node)
	return s.kill([]*rig.Member{node}, func() error { return node.KillTasks(s.ctx) })
}

func wipeNode(s *injection) error {
	node := s.node()
	s.Harmed = rig.Names(node)
	return s.kill([]*rig.Member{node}, func() error { return cmp.Or(node.KillTasks(s.ctx), os.RemoveAll(node.Dir)) })
}

func (s *injection) pause(m *rig.Member, meanwhile func()) error {
	s.begin(m)
	if err := m.Pause(); err != nil {
		return err
	}
	meanwhile()
	frozen := m.Frozen()
	s.show(frozen, "the kernel showed process %d as stopped: %t", m.PID(), frozen)
	return m.Resume()
}

// pauseLeader has reads waiting for the leader as it wakes, in the instant before it learns that it was deposed.
func pauseLeader(s *injection) error {
	s.ReadBurst(s.ctx, s.leader) // to open the connections
	var asking sync.WaitGroup
	defer asking.Wait()
	return s.pause(s.leader, func() {
		s.timeFailover()
		asking.Go(func() { s.ReadBurst(s.ctx, s.leader) })
		loop.Sleep(s.ctx, 100*ms)
	})
}

func pauseFollower(s *injection) error {
	s.SparesStore = true
	return s.pause(s.followers(1)[0], s.wait)
}

func pauseNode(s *injection) error {
	node := s.node()
	s.Silenced = rig.Names(node)
	return s.pause(node, s.wait)
}
