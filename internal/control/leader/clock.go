package leader

import (
	"context"
	"math"
	"time"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/model/statepb"
)

// The replicated clock moves only with entries, and a failover loses the time since the last one.
// So entries are written at least this often, in milliseconds, while a deadline is near, and while one is far.
const (
	nearDeadline = 120_000
	nearTick     = 200
	farTick      = 60_000
	// tidyTick gathers expiries that nobody waits for, such as those of old jobs, into one entry.
	tidyTick = 1_000
)

// nextTick returns when an entry is next needed.
func nextTick(view *fsm.View) int64 {
	last := view.Meta().Clock
	urgent, tidying := view.Deadlines()
	switch {
	case urgent-last <= nearDeadline:
		return min(urgent, last+nearTick)
	case tidying <= last:
		return last
	case min(urgent, tidying) == math.MaxInt64:
		return math.MaxInt64
	}
	return min(max(tidying, last+tidyTick), last+farTick)
}

// tick writes an entry whenever a deadline needs one and no other has come.
func (t *Term) tick(ctx context.Context) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		changed := t.Machine.Changed()
		timer.Reset(time.Duration(min(nextTick(t.Machine.View())-t.Now(), math.MaxInt32)) * time.Millisecond)
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-timer.C:
			if _, err := t.Commit(ctx, &statepb.Command{Kind: &statepb.Command_Tick{Tick: &statepb.Tick{}}}); err != nil {
				loop.Sleep(ctx, nearTick*time.Millisecond)
			}
		}
	}
}
