package membership

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/base/serverlist"
	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/internal/daemon/transport"
)

const (
	learnInterval = 100 * time.Millisecond
	// maxRejoinIntervals probe intervals is the longest pause between the calls of a node that is alone.
	maxRejoinIntervals = 60
	// remindInterval is how often a member that waits says what for.
	remindInterval = 10 * time.Second
)

// LearnCluster gives port the cluster ID that dir holds. If dir has none, it
// asks the join addresses until one of them knows, and saves the answer first.
func LearnCluster(ctx context.Context, port *transport.Transport, dir *datadir.Dir, join []string, logger *slog.Logger) error {
	if err := checkJoin(join); err != nil {
		return err
	}
	if dir.ClusterID() == "" && len(join) == 0 {
		return errors.New("this member belongs to no cluster yet; name its servers with --join")
	}
	var reminded time.Time
	for dir.ClusterID() == "" {
		id, err := askCluster(ctx, port, join)
		if id != "" {
			if err := dir.SetClusterID(id); err != nil {
				return err
			}
			break
		}
		if time.Since(reminded) > remindInterval && ctx.Err() == nil {
			reminded = time.Now()
			cmp.Or(logger, slog.Default()).Info("waiting for the servers to form a cluster", "reason", err)
		}
		if !loop.Sleep(ctx, learnInterval) {
			return context.Cause(ctx)
		}
	}
	port.SetClusterID(dir.ClusterID())
	return nil
}

func checkJoin(join []string) error {
	for _, address := range join {
		if err := transport.CheckAddress(address); err != nil {
			return fmt.Errorf("--join: %w", err)
		}
	}
	return nil
}

// askCluster returns the cluster ID that the addresses agree on, or why there is none.
func askCluster(ctx context.Context, port *transport.Transport, join []string) (string, error) {
	var id, from string
	var errs []error
	for _, answer := range serverlist.AskAll(ctx, join, port.Identify, nil) {
		switch theirs := answer.Value.ClusterID; {
		case answer.Err != nil:
			errs = append(errs, answer.Err)
		case theirs == "":
			errs = append(errs, fmt.Errorf("%s has no cluster yet", answer.Address))
		case id != "" && id != theirs:
			return "", fmt.Errorf("--join names two clusters: %s is in %q and %s in %q", from, id, answer.Address, theirs)
		default:
			id, from = theirs, answer.Address
		}
	}
	if id != "" {
		return id, nil
	}
	return "", errors.Join(errs...)
}

// joinLoop keeps calling whoever is missing (docs/workarounds.md, "The dead are never called").
func (g *Gossip) joinLoop(ctx context.Context, role datadir.Role) {
	var calling sync.Map // a silent address must not hold up the others
	var reminded time.Time
	lastNotAlone, membersAtLastSwap := time.Now(), 1
	for turn := rand.N(1 << 16); ; turn++ {
		missing, alone := g.missing(ctx, role)
		targets := slices.Sorted(maps.Keys(missing))
		if role != datadir.Server && len(targets) > 1 {
			targets = []string{targets[turn%len(targets)]} // any one tells of all the others
		}
		// Word of a crowd of newcomers spreads slowly, and the servers' view is the one that counts.
		if known := g.view.size(); role == datadir.Server && known != membersAtLastSwap {
			membersAtLastSwap, targets = known, append(targets, g.otherServers()...)
		}
		for _, target := range targets {
			if _, busy := calling.LoadOrStore(target, true); !busy {
				g.wg.Go(func() {
					defer calling.Delete(target)
					_, _ = g.list.Join([]string{target}) // memberlist logs the reason
				})
			}
		}
		aloneFor := time.Since(lastNotAlone)
		if alone && len(targets) > 0 && aloneFor > remindInterval && time.Since(reminded) > 6*remindInterval {
			reminded = time.Now()
			g.log.Warn("gossip reaches no other member; check that they run, in this cluster, with their TCP and UDP ports open", "join", g.join)
		}
		wait := g.interval * time.Duration(rejoinIntervals(role, g.view.size(), alone, int(aloneFor/g.interval)))
		if !loop.Sleep(ctx, wait/2+rand.N(wait)) {
			return
		}
		if !alone {
			lastNotAlone = time.Now()
		}
	}
}

// otherServers returns the IP:PORT of each other server that is alive.
func (g *Gossip) otherServers() (addresses []string) {
	for _, s := range g.view.all() {
		if s.Role == datadir.Server && s.State == Alive && s.ipAndPort != g.wire.own.String() {
			addresses = append(addresses, s.ipAndPort)
		}
	}
	return addresses
}

// rejoinIntervals returns the mean pause between a member's calls, in probe intervals. A call exchanges
// the whole list of members, so all nodes together make about two in an interval, and leave the rest to the
// few servers. The dead count as members: an overload that makes some look dead must not cause more calls.
func rejoinIntervals(role datadir.Role, members int, alone bool, intervalsAlone int) int {
	switch {
	case role == datadir.Server && alone:
		return 1
	case role == datadir.Server:
		return 2
	case alone: // It may be one of thousands that start together, and cannot know.
		return min(max(1, intervalsAlone/4), maxRejoinIntervals)
	}
	return max(2, members/2)
}

// missing returns the IP:PORT of the leader, and of each join address and former server, that is not
// alive. A server adds one dead node, which may have no other way to find it.
func (g *Gossip) missing(ctx context.Context, role datadir.Role) (targets map[string]bool, alone bool) {
	present := map[string]bool{}
	wanted := append([]string(nil), g.join...)
	if g.leader != nil {
		if address := g.leader(); address != "" {
			wanted = append(wanted, address)
		}
	}
	var deadNodes []string
	alive := 0
	for _, s := range g.view.all() {
		switch {
		case s.State == Alive:
			present[s.ipAndPort] = true
			alive++
		case s.Role == datadir.Server:
			wanted = append(wanted, s.Address)
		case s.State == Dead:
			deadNodes = append(deadNodes, s.Address)
		}
	}
	if role == datadir.Server && len(deadNodes) > 0 {
		wanted = append(wanted, deadNodes[rand.N(len(deadNodes))])
	}
	targets = map[string]bool{}
	for _, address := range wanted {
		resolving, cancel := context.WithTimeout(ctx, resolveTimeout)
		resolved, err := transport.Resolve(resolving, address)
		cancel()
		if err != nil {
			g.log.Debug("cannot resolve a member's address", "address", address, "error", err)
		}
		for _, ip := range resolved {
			if !present[ip.String()] {
				targets[ip.String()] = true
			}
		}
	}
	return targets, alive <= 1
}
