package fault

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"example.com/jobtracker/chaos/internal/history"
	"example.com/jobtracker/chaos/internal/rig"
	"example.com/jobtracker/internal/base/loop"
)

// awaitLimit is how long a fault waits for the cluster to be in the state that it needs, or to show its effect.
const awaitLimit = 15 * time.Second

// Injector carries out a plan.
type Injector struct {
	Rig      *rig.Rig
	Recorder *history.Recorder
	// Submit makes one submission as a user would, and reports whether it was acknowledged.
	Submit func(context.Context) bool
	// ReadBurst asks one server, many times at once, about the newest job, and waits for the answers.
	ReadBurst func(context.Context, *rig.Member)
	// OnStart, if set, is called as each fault begins.
	OnStart func(kind string)

	// servers is held through each fault that touches them, so that two such never overlap and cost the quorum.
	servers sync.Mutex
}

// Run returns once every fault has been inflicted and undone. Those that have not begun by the limit are skipped.
func (in *Injector) Run(ctx context.Context, plan Plan, limit time.Duration) {
	deadline := time.Now().Add(limit)
	var tracks sync.WaitGroup
	for _, steps := range plan {
		tracks.Go(func() {
			for _, step := range steps {
				if time.Now().After(deadline) {
					step.Rest, step.inflict = 0, func(*injection) error { return errors.New("the faults before it took too long") }
				}
				if loop.Sleep(ctx, step.Rest) {
					in.inflict(ctx, step)
				}
			}
		})
	}
	tracks.Wait()
}

func (in *Injector) inflict(ctx context.Context, step Step) {
	if step.track != nodeTrack {
		in.servers.Lock()
		defer in.servers.Unlock()
	}
	s := &injection{Injector: in, ctx: ctx, hold: step.Hold, random: rand.New(rand.NewPCG(step.Seed, 0))}
	s.Fault = history.Fault{Kind: step.Name, Class: step.Class, Effect: history.Skipped, Targets: []string{}, SparesStore: step.track == nodeTrack}
	s.Start = in.Recorder.Now()
	if err := step.inflict(s); err != nil {
		s.note("%v", err)
	}
	s.End, s.Evidence = in.Recorder.Now(), strings.Join(s.notes, "; ")
	in.Recorder.With(func(h *history.History) { h.Faults = append(h.Faults, s.Fault) })
}

// injection is one fault under way. It counts as skipped until it begins, and as without effect until that is shown.
type injection struct {
	*Injector
	history.Fault
	ctx    context.Context
	hold   time.Duration
	random *rand.Rand
	notes  []string

	leader *rig.Member
	term   uint64
}

func (s *injection) begin(targets ...*rig.Member) {
	s.Start, s.Effect, s.Targets = s.Recorder.Now(), history.NoEffect, rig.Names(targets...)
	if s.OnStart != nil {
		s.OnStart(s.Kind)
	}
}

func (s *injection) note(format string, args ...any) {
	s.notes = append(s.notes, fmt.Sprintf(format, args...))
}

// show notes a measurement, which proves the fault's effect if it is true.
func (s *injection) show(proof bool, format string, args ...any) {
	s.note(format, args...)
	if proof {
		s.Effect = history.Applied
	}
}

func (s *injection) await(check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(s.ctx, awaitLimit)
	defer cancel()
	return rig.Await(ctx, func() error { return check(ctx) })
}

func (s *injection) findLeader() error {
	return s.await(func(ctx context.Context) (err error) {
		s.leader, s.term, err = s.Rig.Leader(ctx)
		return err
	})
}

// withLeader is for a fault that needs s.leader and s.term from its start.
func withLeader(inflict func(*injection) error) func(*injection) error {
	return func(s *injection) error {
		if err := s.findLeader(); err != nil {
			return err
		}
		return inflict(s)
	}
}

// pick returns some of the members.
func (s *injection) pick(members []*rig.Member, count int) []*rig.Member {
	picked := make([]*rig.Member, count)
	for i, j := range s.random.Perm(len(members))[:count] {
		picked[i] = members[j]
	}
	return picked
}

func (s *injection) followers(count int) []*rig.Member {
	return s.pick(rig.Without(s.Rig.Servers, s.leader), count)
}

func (s *injection) minority() int { return len(s.Rig.Servers) / 2 }

func (s *injection) coin() bool { return s.random.IntN(2) == 0 }

func (s *injection) left() time.Duration { return s.Start + s.hold - s.Recorder.Now() }

// wait lets the fault last as planned.
func (s *injection) wait() { loop.Sleep(s.ctx, s.left()) }

// timeFailover is wait for a fault that should cost the leader its place. It submits until another server has
// acknowledged a job, and so measures the outage that a user would see. The fault lasts until then, so that
// slow failovers are not left out of the figures.
func (s *injection) timeFailover() {
	ctx, cancel := context.WithTimeout(s.ctx, 2*awaitLimit)
	defer cancel()
	for s.Failover == 0 && ctx.Err() == nil {
		acknowledged := s.Submit(ctx)
		at := s.Recorder.Now()
		for _, m := range rig.Without(s.Rig.Servers, s.leader) {
			if about := m.About(ctx); acknowledged && about.GetState() == "leader" && about.GetTerm() > s.term {
				s.Failover = at - s.Start
				s.note("%s took over in term %d", m.Name, about.GetTerm())
				break
			}
		}
		loop.Sleep(ctx, 10*ms)
	}
	if s.Failover == 0 {
		s.Leaderless = !slices.ContainsFunc(rig.Without(s.Rig.Servers, s.leader), func(m *rig.Member) bool { return !m.About(s.ctx).GetVoter() })
		s.note("no other server acknowledged a job in %v", 2*awaitLimit)
	}
	s.wait()
}
