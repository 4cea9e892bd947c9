package raftnode

import (
	"log/slog"
	"maps"
	"math"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/daemon/datadir"
)

const (
	// A follower that has answered no heartbeat for silentAfter election timeouts is taken to be down.
	silentAfter = 5
	// maxLogPin bounds how long the log may grow for a follower that never catches up.
	maxLogPin = 10 * time.Minute
	// maxKnownServers bounds the address book.
	maxKnownServers = 8 * maxServers
)

// follower is what a leader knows of another server, within one term.
type follower struct {
	term  uint64
	began time.Time
	// acked is when the latest heartbeat that it accepted was sent.
	acked time.Time
	// problem is why the latest heartbeat, sent at failed, did not get through. It is nil if it did.
	problem error
	failed  time.Time
	match   uint64
	// pinned is when a snapshot was sent to it, and zero once it has caught up.
	// Until then, entries from pinnedIndex on are not compacted.
	pinned      time.Time
	pinnedIndex uint64
	// transferIndex is where the log ended during the last try to make it the leader.
	transferIndex uint64
	// probing says that one of confirmLoop's heartbeats is on its way.
	probing bool
}

type knownAddress struct {
	address string
	at      time.Time
}

// peers holds what this server has learnt of the others, outside the log.
type peers struct {
	log     *slog.Logger
	silence time.Duration
	// acks fires when a heartbeat is answered, well or badly.
	acks loop.Signal

	mu        sync.Mutex
	followers map[raft.ServerID]*follower
	// addresses are those that servers last gave for themselves. They override
	// the configuration, which only a leader can change: after every server has
	// moved, none could be elected.
	addresses map[string]knownAddress
}

func newPeers(cfg *Config) *peers {
	return &peers{
		log: cfg.Logger, silence: max(silentAfter*cfg.ElectionTimeout, time.Second),
		followers: map[raft.ServerID]*follower{}, addresses: map[string]knownAddress{},
	}
}

func (p *peers) learnAddress(id, address string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.addresses[id] = knownAddress{address: address, at: time.Now()}
	if len(p.addresses) > maxKnownServers {
		oldest := id
		for other, seen := range p.addresses {
			if seen.at.Before(p.addresses[oldest].at) {
				oldest = other
			}
		}
		delete(p.addresses, oldest)
	}
}

// locate returns where a server is now, given where the configuration has it.
func (p *peers) locate(id raft.ServerID, configured raft.ServerAddress) raft.ServerAddress {
	p.mu.Lock()
	defer p.mu.Unlock()
	if seen, ok := p.addresses[string(id)]; ok {
		return target(string(id), seen.address)
	}
	return configured
}

// recentAddresses returns the addresses of servers that spoke up within the last minute.
func (p *peers) recentAddresses() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	var addresses []string
	for _, seen := range p.addresses {
		if time.Since(seen.at) < time.Minute {
			addresses = append(addresses, seen.address)
		}
	}
	return addresses
}

func (p *peers) forgetAddresses(olderThan time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.addresses, func(_ string, seen knownAddress) bool { return time.Since(seen.at) > olderThan })
}

func (p *peers) update(id raft.ServerID, term uint64, change func(*follower)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f := p.followers[id]
	if f == nil || f.term < term {
		f = &follower{term: term, began: time.Now()}
		p.followers[id] = f
	}
	if f.term == term {
		change(f)
	}
}

func (p *peers) get(id raft.ServerID, term uint64) follower {
	p.mu.Lock()
	defer p.mu.Unlock()
	if f := p.followers[id]; f != nil && f.term == term {
		return *f
	}
	return follower{}
}

// beginProbe reports whether confirmLoop should send a heartbeat. A follower that fails is left to raft's own.
func (p *peers) beginProbe(id raft.ServerID, term uint64) (begun bool) {
	p.update(id, term, func(f *follower) {
		if !f.probing && f.problem == nil {
			f.probing, begun = true, true
		}
	})
	return begun
}

// answers reports whether a follower accepts heartbeats.
func (p *peers) answers(id raft.ServerID, term uint64) bool {
	f := p.get(id, term)
	return f.problem == nil && time.Since(f.acked) < p.silence
}

// heardWithin reports whether a follower's latest heartbeat did not fail, and it answered, or the term began, within limit.
func (p *peers) heardWithin(id raft.ServerID, term uint64, limit time.Duration) (heard bool) {
	p.update(id, term, func(f *follower) {
		heard = f.problem == nil && min(time.Since(f.acked), time.Since(f.began)) < limit
	})
	return heard
}

func (p *peers) recordHeartbeat(id raft.ServerID, term uint64, sent time.Time, problem error) {
	var before follower
	p.update(id, term, func(f *follower) {
		before = *f
		switch {
		case !sent.After(f.acked): // a later one has been answered already
		case problem == nil:
			f.problem, f.acked = nil, sent
		default:
			f.problem, f.failed = problem, sent
		}
	})
	p.acks.Notify()
	if before.term == 0 || !sent.After(before.acked) {
		return
	}
	if name := datadir.NameOf(string(id)); before.problem == nil && problem != nil {
		p.log.Warn("a server does not follow", "server", name, "error", problem)
	} else if before.problem != nil && problem == nil {
		p.log.Info("a server follows again", "server", name)
	}
}

// keepFrom returns the first entry that a follower needs after the snapshot it
// was sent (docs/workarounds.md, "Compaction outruns a follower").
func (p *peers) keepFrom() uint64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	keep := uint64(math.MaxUint64)
	for _, f := range p.followers {
		if time.Since(f.pinned) < maxLogPin && time.Since(f.acked) < p.silence {
			keep = min(keep, max(f.pinnedIndex, f.match))
		}
	}
	return keep
}
