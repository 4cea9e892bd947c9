package store

import (
	"context"
	"errors"
	"time"

	"example.com/jobtracker/internal/base/loop"
)

// clearRetry spaces the tries at a place that is down, or that refuses.
const clearRetry = 10 * time.Second

// keepClearing removes from under --store what a leader that crashed had half written. It looks again now and then,
// since the last leader may not have known yet that it was replaced.
func (l *Leader) keepClearing(ctx context.Context) {
	if l.Places.Root() == "" {
		return
	}
	for pause := time.Duration(0); loop.Sleep(ctx, pause); {
		err := l.clearUnfinished(ctx)
		l.uncleared.note(l.Log, "what a crash may have left half written under --store cannot be removed", err)
		pause = sweepInterval
		if err != nil {
			pause = clearRetry
		}
	}
}

func (l *Leader) clearUnfinished(ctx context.Context) error {
	cluster := l.Transport.ClusterID()
	if err := l.Places.ClearUnfinished(ctx, l.Places.Home(cluster), 0); err != nil {
		return err
	}
	earlier, err := l.Places.EarlierHomes(ctx, cluster)
	for _, place := range earlier {
		// The cluster of an earlier epoch may still run, and be writing.
		err = errors.Join(err, l.Places.ClearUnfinished(ctx, place, unfinishedAge))
	}
	return err
}
