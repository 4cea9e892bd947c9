package raftnode

import (
	"slices"
	"testing"
	"time"
)

func TestALeaderIsElectedWhenAnElectionOutlastsTheTimeout(t *testing.T) {
	const timeout = 100 * time.Millisecond
	c := start(t, 3, func(cfg *Config) { cfg.ElectionTimeout = timeout })
	old := c.leader()
	// A vote takes three writes, and a candidate waits for two timeouts at most.
	for _, s := range c.others(old) {
		s.breakDisk(func() error { time.Sleep(timeout * 3 / 2); return nil })
	}
	old.crash()
	c.write(1)
	c.leader().awaitLog("elections fail")

	for _, s := range c.running() {
		s.mendDisk()
	}
	eventually(t, "the timeouts are back to normal", func() bool {
		return !slices.ContainsFunc(c.running(), func(s *server) bool {
			conf := s.raft.ReloadableConfig()
			return conf.ElectionTimeout != timeout || conf.HeartbeatTimeout != timeout
		})
	})
	c.converge()
}

func TestOnlyFailedElectionsLengthenTheTimeout(t *testing.T) {
	b, now := newBackoff(time.Second, 0), time.Unix(1, 0)
	for _, step := range []struct {
		what          string
		term          uint64
		led, lateVote bool
		seconds, want int
	}{
		{"the founding", 1, false, false, 1, 1},
		{"the first leader", 2, true, false, 2, 1},
		{"a failover", 3, true, false, 2, 1},
		{"a loss of quorum", 3, false, false, 60, 1},
		{"an election", 4, false, false, 1, 1},
		{"a second election", 5, false, false, 1, 2},
		{"a leader", 6, true, false, 1, 4},
		{"the loss of that leader at once", 7, false, false, 1, 8},
		{"a late vote", 7, false, true, 1, 16},
		{"one more election", 8, true, false, 32, 16},
		{"a leader that lasts", 8, true, false, 1, 8},
		{"a late vote that made no difference", 8, true, true, 1, 8},
		{"a long calm", 8, true, false, 60, 1},
	} {
		for range step.seconds {
			now = now.Add(time.Second)
			b.observe(now, step.term, step.led, step.lateVote)
		}
		if want := time.Duration(step.want) * time.Second; b.timeout != want {
			t.Fatalf("after %s the timeout is %v; want %v", step.what, b.timeout, want)
		}
	}
}
