// Package network puts a proxy on every directed link between the members of a loopback cluster, so that links
// can be cut, slowed and made lossy without root. It listens on one loopback address of its own, and dials
// only the addresses that it was given.
package network

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"example.com/jobtracker/internal/base/loop"
)

// Client is the name under which callers from outside the cluster send.
const Client = "client"

// Network is the links. It is safe for concurrent use.
type Network struct {
	links  []*link
	ctx    context.Context
	cancel context.CancelFunc
	wg     sync.WaitGroup

	mu      sync.Mutex
	faults  []*Fault
	changed loop.Signal
}

// Rule says what happens to the traffic that flows in some directions.
type Rule struct {
	// Matches picks the directions, whichever side opened the connection.
	Matches func(from, to string) bool
	// GossipOnly spares all but gossip. Under TLS it spares gossip's streams too, which then look like any other.
	GossipOnly bool
	// Cut drops packets. It holds the bytes of streams until the rule is lifted, as TCP would repeat them.
	Cut   bool
	Delay time.Duration
	// Loss is the chance that a packet is dropped, or that part of a stream arrives late.
	Loss float64
	// Reset is the chance that part of a stream is dropped, with its connection.
	Reset float64
}

// Fault is a rule in force, with counts of what it has done.
type Fault struct {
	rule    Rule
	network *Network

	BytesHeld, PacketsDropped, Delayed, Resets atomic.Int64
}

// New makes the links between members, which are given as addresses by name, and from Client to each of them.
func New(members map[string]string) (*Network, error) {
	n := &Network{}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	// Nobody else binds this address, so a link can give up its port while its target is down and get it back.
	host := fmt.Sprintf("127.%d.%d.%d", 1+rand.IntN(254), rand.IntN(256), 1+rand.IntN(254))
	for _, from := range slices.AppendSeq([]string{Client}, maps.Keys(members)) {
		for to, target := range members {
			if from == to {
				continue
			}
			l := &link{network: n, from: from, to: to, target: target}
			if err := l.bind(host); err != nil {
				n.Close()
				return nil, fmt.Errorf("make a proxy on %s: %w", host, err)
			}
			n.links = append(n.links, l)
		}
	}
	return n, nil
}

// Close ends every connection, and waits until all proxies have stopped.
func (n *Network) Close() {
	n.cancel()
	for _, l := range n.links {
		l.refuse()
		l.packets.Close()
	}
	n.wg.Wait()
}

// Routes returns, for each address that a member may dial, the address of its proxy for it.
func (n *Network) Routes(from string) map[string]string {
	routes := map[string]string{}
	for _, l := range n.links {
		if l.from == from {
			routes[l.target] = l.address
		}
	}
	return routes
}

// Dial connects a client to a member, through the Client's proxy if the address has one.
func (n *Network) Dial(ctx context.Context, protocol, address string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, protocol, cmp.Or(n.Routes(Client)[address], address))
}

// Refuse makes connections to an address fail at once, as they do when no process listens there.
func (n *Network) Refuse(target string) {
	for _, l := range n.links {
		if l.target == target {
			l.refuse()
		}
	}
}

// Accept undoes Refuse.
func (n *Network) Accept(target string) (err error) {
	for _, l := range n.links {
		if l.target == target {
			err = errors.Join(err, l.accept())
		}
	}
	return err
}

// Impose puts a rule in force, beside any others.
func (n *Network) Impose(rule Rule) *Fault {
	n.mu.Lock()
	defer n.mu.Unlock()
	fault := &Fault{rule: rule, network: n}
	n.faults = append(n.faults, fault)
	n.changed.Notify()
	return fault
}

// Lift ends the fault. What it held back is delivered.
func (f *Fault) Lift() {
	n := f.network
	n.mu.Lock()
	defer n.mu.Unlock()
	n.faults = slices.DeleteFunc(n.faults, func(other *Fault) bool { return other == f })
	n.changed.Notify()
}

// faultsOn returns the faults that apply to a flow now, and a channel that is closed when they change.
func (n *Network) faultsOn(from, to string, gossip bool) (matching []*Fault, changed <-chan struct{}) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, fault := range n.faults {
		if (gossip || !fault.rule.GossipOnly) && fault.rule.Matches(from, to) {
			matching = append(matching, fault)
		}
	}
	return matching, n.changed.Next()
}

// Between matches both directions between two groups.
func Between(a, b []string) func(from, to string) bool {
	return func(from, to string) bool { return OneWay(a, b)(from, to) || OneWay(b, a)(from, to) }
}

// OneWay matches what one group sends to another.
func OneWay(senders, receivers []string) func(from, to string) bool {
	return func(from, to string) bool { return slices.Contains(senders, from) && slices.Contains(receivers, to) }
}
