package executor

import (
	"context"
	"fmt"
	"syscall"
	"time"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/executor/proc"
)

// Silence is counted in pings, so that a pause of the whole machine is not held against the supervisor.
const (
	pingInterval = time.Second
	// After silentPings it is said not to answer. After hungStartPings even a start that waits for a disk is killed,
	// and after deadPings the supervisor itself, so that orders to kill are carried out in the end.
	silentPings    = 5
	hungStartPings = 30
	deadPings      = 60
)

// Watch follows the supervisor's signs of life until ctx ends, while another goroutine calls Next.
// After each ping it calls tell, with nil unless the supervisor has fallen silent.
func (c *Client) Watch(ctx context.Context, tell func(error)) {
	c.watch(ctx, pingInterval, func() { c.out.send(request{Ping: true}) }, tell)
}

func (c *Client) watch(ctx context.Context, interval time.Duration, ping func(), tell func(error)) {
	for missed := 0; ; {
		if ping(); !loop.Sleep(ctx, interval) {
			return
		}
		if missed++; c.heard.Swap(false) {
			missed = 0
		} else if missed >= silentPings-1 {
			c.endStuckStart(missed >= hungStartPings)
		}
		if missed == deadPings && c.pid > 0 {
			proc.Signal([]int{c.pid}, syscall.SIGKILL)
		}
		if missed < silentPings {
			tell(nil)
		} else {
			tell(fmt.Errorf("its supervisor (process %d) does not answer", c.pid))
		}
	}
}

// endStuckStart kills a task's process that has yet to run its program, and so holds up the supervisor. Another task
// of its account can stop it, or hold a lease on the program, and that must not make the node look broken.
func (c *Client) endStuckStart(hung bool) {
	supervisor, found := proc.Lookup(c.pid)
	if !found {
		return
	}
	for _, pid := range proc.Children(c.pid) {
		if p, _ := proc.Lookup(pid); p.Forked && p.Name == supervisor.Name && (p.Waiting || hung) {
			proc.Signal([]int{pid}, syscall.SIGKILL)
		}
	}
}
