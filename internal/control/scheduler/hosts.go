package scheduler

// The ledger counts what tasks asked for. This file steers tasks away from hosts that are really loaded or
// short, as when other programs run there. It only chooses among nodes on which the ledger has room, so no
// task waits because of it.

const (
	// maxHostAge, in milliseconds, is how long figures are used. Gossip renews them sooner among up to 150 members.
	maxHostAge = 5 * 60_000
	// loadSlack, in thousandths of a CPU, keeps a host's own housekeeping from counting as load.
	loadSlack = 500
	// lowDisk is a few times the reserve at which a node takes no tasks at all.
	lowDisk = 4 << 30
	// lookAhead bounds one search for a better node, and maxVainSteps all those of a pass that find none,
	// so that their cost does not grow with the cluster.
	lookAhead, maxVainSteps = 64, 256
)

// Host is what a node's host really has left, after its tasks and all other programs.
type Host struct {
	// IdleMilliCPU is negative on a host with more load than CPUs.
	IdleMilliCPU, FreeMemory, FreeDisk int64
	// MeasuredAt is on the replicated clock.
	MeasuredAt int64
}

// unaccounted is how much less a host had left than the ledger said, when its figures were first seen. Taking
// that from the ledger's present room charges each later placement to the host at once. So tasks do not
// pile onto a host that looked idle until its next figures come.
type unaccounted struct{ milliCPU, memory, measuredAt int64 }

type hostRoom int

const (
	hostUnknown hostRoom = iota
	hostHasRoom
	hostIsBusy
)

// preferIdle takes the index of the node whose turn it is. If that one's host is busy, it chooses the next whose host
// has room, if it finds one. The rotation goes on from served, so that a node without figures keeps its turn. Such a node gains no others.
func (p *pass) preferIdle(c *candidate, turn int, allowed func(*openNode) bool) (chosen, served int) {
	if p.Host == nil || p.vainSteps >= maxVainSteps || p.roomOnHost(c, &p.nodes[turn]) != hostIsBusy {
		return turn, turn
	}
	steps, skippedUnknown := min(lookAhead, len(p.nodes)-1), false
	for step := range steps {
		i := (turn + 1 + step) % len(p.nodes)
		node := &p.nodes[i]
		if !c.onNode.Fits(node.free) || c.wastesGPUs(node) || !p.mayPlace(c, node, allowed) {
			continue
		}
		switch room := p.roomOnHost(c, node); {
		case room == hostUnknown:
			skippedUnknown = true
		case room == hostHasRoom && skippedUnknown:
			return i, turn
		case room == hostHasRoom:
			return i, i
		}
	}
	p.vainSteps += steps
	return turn, turn
}

func (p *pass) roomOnHost(c *candidate, s *openNode) hostRoom {
	host, known := p.Host(s.Info.Id)
	if !known || p.Now-host.MeasuredAt > maxHostAge {
		return hostUnknown
	}
	hidden, seen := p.unaccounted[s.Info.Id]
	if !seen || hidden.measuredAt != host.MeasuredAt {
		// Starting afresh is how nodes that have gone are dropped.
		if p.unaccounted == nil || len(p.unaccounted) > p.View.NodeCount() {
			p.unaccounted = map[string]unaccounted{}
		}
		free := s.Free()
		hidden = unaccounted{free.MilliCPU - host.IdleMilliCPU - loadSlack, free.Memory - host.FreeMemory, host.MeasuredAt}
		p.unaccounted[s.Info.Id] = hidden
	}
	if host.FreeDisk < lowDisk || c.onNode.MilliCPU > s.free.MilliCPU-hidden.milliCPU || c.onNode.Memory > s.free.Memory-hidden.memory {
		return hostIsBusy
	}
	return hostHasRoom
}
