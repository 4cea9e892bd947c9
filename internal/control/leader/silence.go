package leader

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"sync"
	"time"

	"example.com/jobtracker/membership"

	"golang.org/x/sync/errgroup"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/model/statepb"
)

// longestSilence loses a node that has no stream, although gossip hears it.
const longestSilence = 5 * time.Minute

func (t *Term) alive(nodeID string) bool { return t.Member(nodeID).State == membership.Alive }

// detectLostNodes declares nodes lost. Each term counts their silence from zero, so an election loses none.
func (t *Term) detectLostNodes(ctx context.Context) {
	step := min(t.NodeGrace/4, time.Second)
	silence := map[string]time.Duration{}
	// Silence is counted in steps that this server saw go by, so its own pause costs the nodes nothing.
	for loop.Sleep(ctx, step) {
		next := map[string]time.Duration{}
		var commits sync.WaitGroup
		for node := range t.Machine.View().Nodes() {
			info := node.Info
			if !node.Present() || t.Connected(info.Id) {
				continue
			}
			silent := silence[info.Id]
			next[info.Id] = silent + step
			if silent < t.NodeGrace || silent < max(longestSilence, t.NodeGrace) && t.alive(info.Id) {
				continue
			}
			t.Log.Warn("a node is lost", "node", info.Name, "silent", silent, "attempts", node.Running)
			commits.Go(func() {
				gone := &statepb.NodeGone{NodeId: info.Id, Incarnation: info.Incarnation, Reason: fmt.Sprintf("the leader had no stream from it for %s", units.Duration(silent))}
				_, _ = t.Commit(ctx, &statepb.Command{Kind: &statepb.Command_NodeGone{NodeGone: gone}}) // The next step tries again.
			})
		}
		commits.Wait()
		silence = next
	}
}

// announceToNodes tells the nodes that have not found this leader yet to look, since a hung leader does not close their streams.
func (t *Term) announceToNodes(ctx context.Context) {
	// Most find it by themselves in this time.
	if !loop.Sleep(ctx, 20*time.Millisecond) {
		return
	}
	var calls errgroup.Group
	calls.SetLimit(64)
	for node := range t.Machine.View().Nodes() {
		if !node.Present() || t.Connected(node.Info.Id) || ctx.Err() != nil {
			continue
		}
		calls.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
			defer cancel()
			request, err := http.NewRequestWithContext(ctx, http.MethodPost, t.Transport.URL(node.Info.Address)+"/internal/leader-changed?leader="+url.QueryEscape(t.Transport.Addr()), nil)
			if err != nil {
				return err
			}
			response, err := t.Transport.NodeClient().Do(request)
			if err != nil {
				return err
			}
			return response.Body.Close()
		})
	}
	_ = calls.Wait() // A node that is not told finds out by itself within seconds.
}
