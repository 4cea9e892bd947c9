package membership

import (
	"bytes"
	"context"
	"math/rand/v2"
	"time"
)

// pacer says when a member may announce a change. Every member relays every announcement several times,
// so each gets one turn in a round that lasts as many probe intervals as there are members.
type pacer struct {
	started time.Time
	// phase, from 0 to 1, places this member's turn in the round. It is random because one large job
	// changes every node's usage in the same instant.
	phase float64
	// outOfTurn is when an urgent change last went out without waiting.
	outOfTurn time.Time
}

// wait returns the time until a change may go out. An urgent one, which is any but of the host's usage, may
// skip the wait once in a round.
func (p *pacer) wait(now time.Time, round time.Duration, urgent bool) time.Duration {
	if urgent && now.Sub(p.outOfTurn) >= round {
		p.outOfTurn = now
		return 0
	}
	return round - (now.Sub(p.started)+time.Duration(p.phase*float64(round)))%round
}

func (g *Gossip) announceLoop(ctx context.Context, announced meta) {
	pace := pacer{started: time.Now(), phase: rand.Float64()}
	var turn <-chan time.Time
	for {
		due := false
		select {
		case <-g.dirty:
		case <-turn:
			due, turn = true, nil
		case <-ctx.Done():
			return
		}
		current := g.ownMeta()
		withOldUsage := current
		withOldUsage.Host = announced.Host
		urgent := !bytes.Equal(withOldUsage.encode(), announced.encode())
		if !urgent && !current.Host.noticeablyDiffers(announced.Host) {
			continue
		}
		if !due {
			round := g.interval * time.Duration(max(1, g.view.size()))
			if wait := pace.wait(time.Now(), round, urgent); wait > 0 {
				if turn == nil {
					turn = time.After(wait)
				}
				continue
			}
		}
		announced = current
		g.lifeMu.Lock()
		if !g.gone {
			// This only queues the broadcast (docs/workarounds.md, "A timeout of zero waits for ever").
			_ = g.list.UpdateNode(time.Nanosecond)
		}
		g.lifeMu.Unlock()
	}
}
