package slots

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"example.com/jobtracker/internal/base/units"
)

// maxSkew is far more than clocks that keep time differ by, and than a probe takes.
const maxSkew = 10 * time.Second

// ErrClocksUnknown is for the moment before a new leader has heard from enough servers.
var ErrClocksUnknown = errors.New("the leader has not compared its clock with the other servers' yet")

// Clocks compares this server's wall clock with the others'. It carries each one's last reading forward by
// monotonic time, so a jump of its own shows at once. It is safe for concurrent use.
type Clocks struct {
	mu       sync.Mutex
	readings map[string]reading
}

type reading struct {
	wall  time.Time
	taken time.Time
}

// Note takes what a server has just said the time is.
func (c *Clocks) Note(serverID string, wall time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.readings == nil {
		c.readings = map[string]reading{}
	}
	c.readings[serverID] = reading{wall.Round(0), time.Now()}
}

// Check says why this server's time is not to be trusted, unless most of the voters that it has heard from agree with it.
func (c *Clocks) Check(now time.Time, otherVoters []string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	heard, agreeing := 1, 1
	var skew time.Duration
	for _, id := range otherVoters {
		r, known := c.readings[id]
		if !known {
			continue
		}
		heard++
		if ahead := now.Round(0).Sub(r.wall.Add(time.Since(r.taken))); ahead.Abs() <= maxSkew {
			agreeing++
		} else {
			skew = ahead
		}
	}
	switch {
	case 2*heard <= len(otherVoters)+1:
		return ErrClocksUnknown
	case 2*agreeing > heard:
		return nil
	}
	direction := "ahead of"
	if skew < 0 {
		direction = "behind"
	}
	return fmt.Errorf("the leader's clock is %s %s the other servers', so no schedule fires; set the clocks right, or run `jobtracker cluster transfer`",
		units.Duration(skew.Abs().Round(time.Second)), direction)
}
