package rpc

import (
	"testing"

	"example.com/jobtracker/raftnode"
)

// Node managers follow whichever server claims to lead the highest term.
func TestAServerClaimsOnlyTheTermThatItServes(t *testing.T) {
	for _, c := range []struct {
		what   string
		status raftnode.Status
		served uint64
		want   string
	}{
		{"leading", raftnode.Status{State: raftnode.Leader, Term: 4}, 4, "leader"},
		{"deposed, with its term not wound up", raftnode.Status{State: raftnode.Follower, Term: 5}, 4, "follower"},
		{"elected again, with its last term not wound up", raftnode.Status{State: raftnode.Leader, Term: 6}, 4, "candidate"},
		{"elected, and not serving yet", raftnode.Status{State: raftnode.Leader, Term: 4}, 0, "candidate"},
		{"before any term", raftnode.Status{State: raftnode.Follower}, 0, "follower"},
	} {
		if got := serverState(c.status, c.served); got != c.want {
			t.Errorf("%s: it is %s, not %s", c.what, got, c.want)
		}
	}
}
