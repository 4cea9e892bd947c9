package health

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"example.com/jobtracker/internal/node/folders"
	"example.com/jobtracker/internal/node/space"
)

func TestAStartWaitsForFirstResultsAndNoLonger(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disks := space.New(folders.Layout{Data: t.TempDir(), Tasks: t.TempDir()}, 1)
		h, began := New(Config{Log: slog.New(slog.DiscardHandler)}), time.Now()
		stop := h.Start(t.Context(), map[Check]Watcher{
			Space: func(ctx context.Context, report func(error)) { disks.Watch(ctx, nil, report) },
			Memory: func(ctx context.Context, report func(error)) {
				time.Sleep(time.Millisecond)
				report(errors.New("no memory"))
				<-ctx.Done()
			},
		})
		defer stop()
		// Nothing has made the folder of all tasks.
		if problem := h.Problem(); !strings.Contains(problem, "cannot be read") || !strings.HasSuffix(problem, "; no memory") || time.Since(began) != time.Millisecond {
			t.Errorf("after %v, the problem is %q", time.Since(began), problem)
		}
	})
}
