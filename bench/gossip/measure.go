package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"log"
	"log/slog"
	"slices"
	"sync"
	"syscall"
	"time"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/cli/bench"
	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/internal/daemon/transport"
	"example.com/jobtracker/membership"
)

const (
	servers = 3
	victims = 5
	// window is the probe intervals over which traffic is counted.
	window = 12
	// quietPackets is a member's packets in a probe interval when it only probes and answers, with some to spare.
	quietPackets = 2.5
)

var quiet = slog.New(slog.DiscardHandler)

type member struct {
	*membership.Gossip
	id   string
	port *transport.Transport
}

// crash ignores errors, since a member may be crashed twice.
func (m member) crash() {
	_ = m.Shutdown()
	_ = m.port.Close()
}

// cluster has its servers first.
type cluster struct {
	key     []byte
	probe   time.Duration
	join    []string
	members []member
	added   int
}

// add starts a member with a description of the usual size.
func (c *cluster) add() error {
	self := membership.Member{Name: fmt.Sprint("server-", c.added), Role: datadir.Server, Version: "v1.0.0", CertificateExpires: time.Now().Unix()}
	if c.added >= servers {
		self.Name, self.Role = fmt.Sprintf("node-%04d", c.added), datadir.NodeManager
		self.Host = membership.HostUsage{FreeMemoryBytes: 256 << 30, FreeDiskBytes: 2 << 40, Load: 32, CPUs: 64, MeasuredAt: time.Now()}
	}
	self.ID = self.Name + "@" + rand.Text()[:12]
	port, err := transport.Listen(transport.Config{Listen: "127.0.0.1:0", MemberID: self.ID, Logger: quiet})
	if err != nil {
		return err
	}
	port.SetClusterID("gossip-bench")
	gossip, err := membership.Start(membership.Config{Transport: port, Self: self, ProbeInterval: c.probe, Join: slices.Clone(c.join), Keys: [][]byte{c.key}, Logger: quiet})
	if err != nil {
		port.Close()
		return err
	}
	c.added++
	if self.Role == datadir.Server {
		c.join = append(c.join, port.Addr())
	}
	c.members = append(c.members, member{gossip, self.ID, port})
	return nil
}

// close stops all at once, since those left would otherwise be busy finding the others dead.
func (c *cluster) close() {
	var wg sync.WaitGroup
	for _, m := range c.members {
		wg.Go(m.crash)
	}
	wg.Wait()
}

// usage is what the mean member spends in a second.
type usage struct{ packets, bytes, cpuMillis float64 }

func (u usage) String() string {
	return fmt.Sprintf("%.0f B/s in %.1f packets, %.2f ms of CPU", u.bytes, u.packets, u.cpuMillis)
}

func (c *cluster) total() (u usage) {
	for _, m := range c.members {
		sent := m.Traffic()
		u.packets += float64(sent.Packets)
		u.bytes += float64(sent.PacketBytes)
	}
	var own syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &own) // fails only on a wrong argument
	u.cpuMillis = float64(own.Utime.Nano()+own.Stime.Nano()) / 1e6
	return u
}

func (c *cluster) usageOver(ctx context.Context, intervals int) (usage, error) {
	start, before := time.Now(), c.total()
	loop.Sleep(ctx, time.Duration(intervals)*c.probe)
	after, per := c.total(), time.Since(start).Seconds()*float64(len(c.members))
	return usage{(after.packets - before.packets) / per, (after.bytes - before.bytes) / per, (after.cpuMillis - before.cpuMillis) / per}, context.Cause(ctx)
}

// untilAll waits until something has been true of each member.
func untilAll(ctx context.Context, members []member, what string, holds func(member) bool) error {
	left := slices.Clone(members)
	for {
		left = slices.DeleteFunc(left, holds)
		if len(left) == 0 {
			return nil
		}
		if !loop.Sleep(ctx, 50*time.Millisecond) {
			return fmt.Errorf("%d members did not %s: %w", len(left), what, context.Cause(ctx))
		}
	}
}

func sees(id string, state membership.State) func(member) bool {
	return func(m member) bool {
		other, _ := m.Member(id)
		return other.State == state
	}
}

type reporter func(label, format string, values ...any)

func measure(ctx context.Context, size int, probe time.Duration, report reporter) error {
	c := &cluster{key: []byte(rand.Text()[:16]), probe: probe}
	defer c.close()
	defer warnOfStalls(ctx, probe/2)()
	if err := c.measureStart(ctx, size, report); err != nil {
		return err
	}
	settled := time.Now()
	idle, err := c.usageOver(ctx, window)
	if err != nil {
		return err
	}
	report("A member's packets, idle", "%s", idle)

	defer changeUsage(ctx, slices.Clone(c.members[servers:]))()
	loop.Sleep(ctx, 2*probe) // until the relaying has built up
	busy, err := c.usageOver(ctx, window)
	if err != nil {
		return err
	}
	report("The same, with every node's usage changing", "%s", busy)
	if err := c.measureNewcomer(ctx, report); err != nil {
		return err
	}
	if err := c.measureDetection(ctx, report); err != nil {
		return err
	}
	// A member's state dates from after the start only if it was dead in between.
	wronged := 0
	for _, other := range c.members[0].Members() {
		if slices.ContainsFunc(c.members[:len(c.members)-1], func(m member) bool { return m.id == other.ID }) && (other.State != membership.Alive || other.Since.After(settled)) {
			wronged++
		}
	}
	report("Living members that a server took for dead", "%d", wronged)
	return nil
}

// warnOfStalls says when this process wakes so late that its members must have missed probes.
func warnOfStalls(ctx context.Context, probeTimeout time.Duration) (stop func()) {
	return loop.Start(ctx, func(ctx context.Context) {
		for last := time.Now(); loop.Sleep(ctx, probeTimeout); last = time.Now() {
			if late := time.Since(last) - probeTimeout; late > probeTimeout {
				log.Printf("this process woke %v late, so the figures will show a lack of CPU; free the machine, or raise -probe", late.Round(time.Millisecond))
				return
			}
		}
	})
}

func (c *cluster) measureStart(ctx context.Context, size int, report reporter) error {
	start := time.Now()
	for range size {
		if err := c.add(); err != nil {
			return err
		}
	}
	knowsAll := func(m member) bool { _, known := m.Servers(); return known == size }
	logged, cpuBefore := time.Now(), c.total().cpuMillis
	err := untilAll(ctx, c.members[:servers], "learn of all others", func(m member) bool {
		if since := time.Since(logged); since > 5*c.probe {
			_, known := m.Servers()
			cpu := c.total().cpuMillis
			log.Printf("%d members: a server knows %d, and this process gets %.2f cores", size, known, (cpu-cpuBefore)/float64(since.Milliseconds()))
			logged, cpuBefore = time.Now(), cpu
		}
		return knowsAll(m)
	})
	if err != nil {
		return err
	}
	report("All start at once, until the servers know all", "%.1f s", time.Since(start).Seconds())
	var peak usage
	busyUntil := time.Now()
	// One quiet interval may be only a stall of this process.
	for interval, calm := 1, 0; calm < 3; interval++ {
		now, err := c.usageOver(ctx, 1)
		if err != nil {
			return fmt.Errorf("gossip did not fall quiet: %w", err)
		}
		if now.bytes > peak.bytes {
			peak = now
		}
		calm++
		if now.packets*c.probe.Seconds() >= quietPackets {
			calm, busyUntil = 0, time.Now()
		}
		if interval%10 == 0 {
			log.Printf("%d members: still relaying the joins: %s", size, now)
		}
	}
	report("The same, until gossip is quiet", "%.0f s", busyUntil.Sub(start).Seconds())
	report("A member's packets at the peak of that", "%s", peak)
	knowing := 0
	for _, m := range c.members {
		if knowsAll(m) {
			knowing++
		}
	}
	report("Members that know all others by then", "%d", knowing)
	return nil
}

// changeUsage has every node report a very different load as often as a node manager can.
func changeUsage(ctx context.Context, nodes []member) (stop func()) {
	return loop.Start(ctx, func(ctx context.Context) {
		for loop.Sleep(ctx, 500*time.Millisecond) {
			for _, node := range nodes {
				node.Update(func(self *membership.Member) { self.Host.Load, self.Host.MeasuredAt = self.Host.Load+10, time.Now() })
			}
		}
	})
}

func (c *cluster) measureNewcomer(ctx context.Context, report reporter) error {
	listBytes := func() (sent int64) {
		for _, server := range c.members[:servers] {
			sent += server.Traffic().StreamBytes
		}
		return sent
	}
	start, before := time.Now(), listBytes()
	if err := c.add(); err != nil {
		return err
	}
	newcomer := c.members[len(c.members)-1]
	if err := untilAll(ctx, []member{newcomer}, "join", sees(c.members[servers].id, membership.Alive)); err != nil {
		return err
	}
	report("The list that a joining node is sent", "%.1f kB", float64(listBytes()-before)/1000)
	if err := untilAll(ctx, c.members[:servers], "learn of a new node", sees(newcomer.id, membership.Alive)); err != nil {
		return err
	}
	report("A new node, until the servers know it", "%.1f s", time.Since(start).Seconds())
	return nil
}

func (c *cluster) measureDetection(ctx context.Context, report reporter) error {
	dead := slices.Clone(c.members[servers : servers+victims])
	c.members = slices.Delete(c.members, servers, servers+victims)
	start := time.Now()
	for _, victim := range dead {
		victim.crash()
	}
	var seconds []float64
	err := untilAll(ctx, dead, "get found dead", func(victim member) bool {
		for _, server := range c.members[:servers] {
			if !sees(victim.id, membership.Dead)(server) {
				return false
			}
		}
		seconds = append(seconds, time.Since(start).Seconds())
		return true
	})
	if err == nil {
		s := bench.Summarize(seconds)
		report("Five nodes crash, until the servers know: median (range)", "%.1f s (%.1f to %.1f)", s.Median, s.Min, s.Max)
	}
	return err
}
