package membership

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"

	"example.com/jobtracker/internal/daemon/datadir"
)

// forgetAfter is how long a member that is gone stays listed.
const forgetAfter = 24 * time.Hour

// entry is a member at one gossip address.
type entry struct {
	meta
	ipAndPort string
}

// view copies memberlist's events (docs/workarounds.md, "Members are live pointers"). They arrive under
// its lock, and so must neither block nor call back into it.
type view struct {
	log  *slog.Logger
	role datadir.Role

	mu sync.Mutex
	// byID has a member's entries by IP:PORT. One that has moved has two, until the old one is dead.
	byID    map[string]map[string]entry
	servers map[string]bool // by ID
	closed  bool
}

func newView(log *slog.Logger, role datadir.Role) *view {
	return &view{log: log, role: role, byID: map[string]map[string]entry{}, servers: map[string]bool{}}
}

func (v *view) NotifyJoin(node *memberlist.Node)   { v.record(node, Alive) }
func (v *view) NotifyUpdate(node *memberlist.Node) { v.record(node, Alive) }
func (v *view) NotifyLeave(node *memberlist.Node)  { v.record(node, Dead) }

func (v *view) record(node *memberlist.Node, state State) {
	seen := entry{ipAndPort: node.Address()}
	if err := json.Unmarshal(node.Meta, &seen.meta); err != nil {
		v.log.Warn("ignoring a member whose description cannot be read", "member", node.Name, "error", err)
		return
	}
	if seen.Leaving {
		state = Left
	}
	seen.ID, _ = splitGossipName(node.Name)
	seen.State, seen.Since = state, time.Now()

	v.mu.Lock()
	defer v.mu.Unlock()
	if v.closed {
		return
	}
	entries := v.byID[seen.ID]
	if entries == nil {
		entries = map[string]entry{}
		v.byID[seen.ID] = entries
	}
	if seen.Role == datadir.Server {
		v.servers[seen.ID] = true
	}
	before := best(entries)
	old := entries[seen.ipAndPort]
	if old.State == state {
		seen.Since = old.Since
	}
	if old.Started == seen.Started {
		seen.Host = old.Host
	}
	seen.Host = seen.Host.afterEntry(seen.EncodedHost, time.Now())
	entries[seen.ipAndPort] = seen
	after := best(entries)
	maps.DeleteFunc(entries, func(at string, s entry) bool { return s.State != Alive && at != after.ipAndPort })
	if after.State != before.State || after.Address != before.Address {
		level := slog.LevelInfo
		if v.role != datadir.Server && after.Role != datadir.Server {
			level = slog.LevelDebug // or every node would log every other
		}
		v.log.Log(context.Background(), level, "gossip has news of a member", "member", after.Name, "state", after.State, "role", after.Role, "address", after.Address)
	}
}

// setUsage takes figures that came straight from a member.
func (v *view) setUsage(node *memberlist.Node, usage HostUsage) {
	id, ipAndPort := splitGossipName(node.Name)
	v.mu.Lock()
	defer v.mu.Unlock()
	if seen, known := v.byID[id][ipAndPort]; known {
		seen.Host = usage
		v.byID[id][ipAndPort] = seen
	}
}

// close ignores later events (docs/workarounds.md, "Timers outlive Shutdown").
func (v *view) close() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.closed = true
}

// best prefers a living entry, and only then the later start, which comes from a clock that may be wrong.
func best(entries map[string]entry) entry {
	var chosen entry
	for _, s := range entries {
		alive, chosenAlive := s.State == Alive, chosen.State == Alive
		if chosen.ID == "" || alive && !chosenAlive || alive == chosenAlive && s.Started > chosen.Started {
			chosen = s
		}
	}
	return chosen
}

func (v *view) size() int {
	v.mu.Lock()
	defer v.mu.Unlock()
	return len(v.byID)
}

// all returns every member, in no order, and forgets those that are long gone.
func (v *view) all() []entry {
	v.mu.Lock()
	defer v.mu.Unlock()
	all := make([]entry, 0, len(v.byID))
	for id, entries := range v.byID {
		if s := best(entries); s.State == Alive || time.Since(s.Since) < forgetAfter {
			all = append(all, s)
		} else {
			delete(v.byID, id)
			delete(v.servers, id)
		}
	}
	return all
}

// Members returns every known member, this one included, in order of name.
func (g *Gossip) Members() []Member {
	all := g.view.all()
	members := make([]Member, len(all))
	for i, s := range all {
		members[i] = s.Member
	}
	slices.SortFunc(members, func(a, b Member) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	return members
}

// Servers returns the sorted addresses of the servers that are alive, and the number of all known
// members. Unlike Members, it costs no more in a large cluster.
func (g *Gossip) Servers() (addresses []string, members int) {
	g.view.mu.Lock()
	defer g.view.mu.Unlock()
	for id := range g.view.servers {
		if s := best(g.view.byID[id]); s.State == Alive {
			addresses = append(addresses, s.Address)
		}
	}
	slices.Sort(addresses)
	return addresses, len(g.view.byID)
}

// Member returns the member with that ID, if gossip has heard of it.
func (g *Gossip) Member(id string) (Member, bool) {
	g.view.mu.Lock()
	defer g.view.mu.Unlock()
	entries, known := g.view.byID[id]
	return best(entries).Member, known
}
