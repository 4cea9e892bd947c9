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
	// changes every node's free capacity in the same instant.
	phase float64
	// outOfTurn is when news last went out without waiting.
	outOfTurn time.Time
}

// wait returns the time until a change may go out. News, which is anything but free capacity, may skip
// the wait once in a round.
func (p *pacer) wait(now time.Time, round time.Duration, news bool) time.Duration {
	if news && now.Sub(p.outOfTurn) >= round {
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
		g.selfMu.Lock()
		current := g.self
		g.selfMu.Unlock()
		butForFree := current
		butForFree.Free = announced.Free
		news := !bytes.Equal(butForFree.encode(), announced.encode())
		if !news && current.Free == announced.Free {
			continue
		}
		if !due {
			if wait := pace.wait(time.Now(), g.interval*time.Duration(max(1, g.view.size())), news); wait > 0 {
				if turn == nil {
					turn = time.After(wait)
				}
				continue
			}
		}
		announced = current
		g.lifeMu.Lock()
		if !g.gone {
			_ = g.list.UpdateNode(time.Nanosecond) // queues the broadcast; the error says only that it is not out yet
		}
		g.lifeMu.Unlock()
	}
}
