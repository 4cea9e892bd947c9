package fault

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"example.com/jobtracker/chaos/internal/history"
	"example.com/jobtracker/chaos/internal/network"
	"example.com/jobtracker/chaos/internal/rig"
	"example.com/jobtracker/internal/base/loop"
)

// impose keeps a rule in force while something is done, and shows what it did to the traffic.
func (s *injection) impose(rule network.Rule, meanwhile func()) {
	fault := s.Rig.Network.Impose(rule)
	meanwhile()
	fault.Lift()
	s.showTraffic(fault)
}

func (s *injection) showTraffic(faults ...*network.Fault) {
	var counts [4]int64
	for _, f := range faults {
		for i, n := range [...]int64{f.BytesHeld.Load(), f.PacketsDropped.Load(), f.Delayed.Load(), f.Resets.Load()} {
			counts[i] += n
		}
	}
	var parts []string
	for i, what := range [...]string{"bytes held back", "packets dropped", "messages delayed", "connections broken"} {
		if counts[i] > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", counts[i], what))
		}
	}
	if len(parts) == 0 {
		s.note("no traffic met it")
		return
	}
	s.show(true, "%s", strings.Join(parts, ", "))
}

func cut(a, b []*rig.Member) network.Rule {
	return network.Rule{Cut: true, Matches: network.Between(rig.Names(a...), rig.Names(b...))}
}

// cutOff isolates members from all others. Clients still reach them, which is how stale answers would show.
func (s *injection) cutOff(members ...*rig.Member) network.Rule {
	return cut(members, rig.Without(s.Rig.Members(), members...))
}

func isolateLeader(s *injection) error {
	s.begin(s.leader)
	s.impose(s.cutOff(s.leader), s.timeFailover)
	return nil
}

// split leaves the nodes in touch with both sides, so that they hear from a deposed leader too.
func split(s *injection) error {
	few, meanwhile := s.followers(s.minority()), s.wait
	if s.coin() {
		few[0], meanwhile = s.leader, s.timeFailover
	}
	s.begin(few...)
	s.impose(cut(few, rig.Without(s.Rig.Servers, few...)), meanwhile)
	return nil
}

func oneWay(s *injection) error {
	from, to, way := rig.Names(s.leader), rig.Names(rig.Without(s.Rig.Servers, s.leader)...), "sends"
	if s.coin() {
		from, to, way = to, from, "receives"
	}
	s.begin(s.leader)
	s.note("cut what it %s", way)
	s.impose(network.Rule{Cut: true, Matches: network.OneWay(from, to)}, s.timeFailover)
	return nil
}

func bridge(s *injection) error {
	others := s.followers(len(s.Rig.Servers) - 1)
	middle, far := others[0], others[1:1+s.minority()]
	near := append(slices.Clone(others[1+s.minority():]), s.leader)
	s.begin(far...)
	s.note("only %s reached both %v and %v", middle.Name, rig.Names(near...), rig.Names(far...))
	s.impose(cut(near, far), s.wait)
	return nil
}

func flap(s *injection) error {
	s.begin(s.leader)
	var faults []*network.Fault
	for s.left() > 0 && s.ctx.Err() == nil {
		if !slices.Contains(s.Targets, s.leader.Name) {
			s.Targets = append(s.Targets, s.leader.Name)
		}
		fault := s.Rig.Network.Impose(cut([]*rig.Member{s.leader}, s.Rig.Servers))
		loop.Sleep(s.ctx, between(s.random, 100*ms, 500*ms))
		fault.Lift()
		faults = append(faults, fault)
		loop.Sleep(s.ctx, between(s.random, 50*ms, 250*ms))
		if s.findLeader() != nil {
			break
		}
	}
	s.note("%d cuts", len(faults))
	s.showTraffic(faults...)
	return nil
}

func (s *injection) amongMembers(rule network.Rule) error {
	everybody := rig.Names(s.Rig.Members()...)
	rule.Matches = network.OneWay(everybody, everybody)
	s.begin(s.Rig.Members()...)
	s.impose(rule, s.wait)
	return nil
}

func loss(s *injection) error { return s.amongMembers(network.Rule{Loss: 0.1}) }

func delay(s *injection) error {
	return s.amongMembers(network.Rule{Delay: between(s.random, 20*ms, 80*ms)})
}

func loseReplies(s *injection) error {
	s.SparesStore = true
	s.begin(s.Rig.Servers...)
	s.impose(network.Rule{Reset: 0.3, Matches: network.OneWay(rig.Names(s.Rig.Servers...), []string{network.Client})}, s.wait)
	return nil
}

func cutNodes(s *injection) error {
	s.begin(s.Rig.Nodes...)
	s.Silenced = s.Targets
	s.impose(cut(s.Rig.Nodes, s.Rig.Servers), s.wait)
	return nil
}

// loseNode has the cluster to itself, since the grace period starts afresh in every term.
func loseNode(s *injection) error {
	node := s.node()
	s.begin(node)
	s.Silenced, s.SparesStore = s.Targets, true
	lost := func(ctx context.Context) error {
		leader, _, err := s.Rig.Leader(ctx)
		if err != nil {
			return err
		}
		nodes, err := leader.Direct().Nodes(ctx, nil)
		for _, n := range nodes {
			if n.GetName() == node.Name && n.GetState() == "lost" {
				return nil
			}
		}
		return cmp.Or(err, errors.New("it is not lost"))
	}
	var err error
	s.impose(s.cutOff(node), func() {
		err = s.await(lost)
		// Long enough for its tasks to start elsewhere, while the first copies still run.
		loop.Sleep(s.ctx, max(s.left(), 1500*ms))
	})
	if err != nil {
		s.Effect = history.NoEffect
		s.note("it was not declared lost")
	} else {
		s.note("it was declared lost")
	}
	return nil
}

func cutGossip(s *injection) error {
	node := s.node()
	s.begin(node)
	rule := s.cutOff(node)
	rule.GossipOnly = true
	s.impose(rule, s.wait)
	return nil
}
