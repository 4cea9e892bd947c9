package bench_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/cli/bench"
	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/test/clustertest"
)

func TestSummaries(t *testing.T) {
	even, odd := bench.Summarize([]float64{40, 10, 20, 30}), bench.Summarize([]float64{5, 2, 10})
	if want := (bench.Summary{Median: 25, Min: 10, Max: 40, Samples: 4}); even != want {
		t.Errorf("got %+v, want %+v", even, want)
	}
	if got, want := even.Over(odd), (bench.Summary{Median: 5, Min: 1, Max: 20, Samples: 3}); got != want {
		t.Errorf("the ratio is %+v, want %+v", got, want)
	}
	for value, want := range map[float64]string{0: "0", 0.0251: "0.025", 1.234: "1.23", 15: "15", 12.34: "12.3", 702.4: "702", 999.7: "1,000", 1234567: "1,234,567", -3.5: "-3.5"} {
		if got := bench.Figure(value); got != want {
			t.Errorf("%v is written %q, want %q", value, got, want)
		}
	}
}

func TestALoadEndsAtItsCountItsTimeOrAnError(t *testing.T) {
	var made atomic.Int64
	calls, _, err := bench.Load{Callers: 8, Calls: 100, For: time.Hour}.Run(t.Context(), func(int) error { made.Add(1); return nil })
	if calls != 100 || made.Load() != 100 || err != nil {
		t.Errorf("counted %d of %d calls: %v", calls, made.Load(), err)
	}
	endless := bench.Load{Callers: 8, Calls: 1 << 60, For: time.Millisecond}
	if _, _, err := endless.Run(t.Context(), func(int) error { return nil }); err != nil {
		t.Error(err)
	}
	endless.For = time.Hour
	refused := errors.New("refused")
	_, _, err = endless.Run(t.Context(), func(caller int) error {
		if caller == 3 {
			return refused
		}
		return nil
	})
	if !errors.Is(err, refused) {
		t.Errorf("got %v", err)
	}
}

func TestAnInterruptedRunKillsItsOwnJobsAndNoOthers(t *testing.T) {
	c := clustertest.Client(t, clustertest.Start(t, devcluster.Config{Servers: 1}))
	if err := (bench.Jobs{Client: c, Name: "bench-of-another"}).Submit(t.Context()); err != nil {
		t.Fatal(err)
	}
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	plan := bench.Plan{Queue: "default", Jobs: 1_000_000, Clients: 32, Tasks: 5, Parallel: 1, Limit: time.Minute}
	report, err := bench.Run(ctx, c, plan, func(step string, done, _ int) {
		if strings.Contains(step, "one to a request") && done > 1500 { // more than a page
			interrupt()
		}
	})
	if !errors.Is(err, context.Canceled) || len(report.Results) != 3 || report.Results[1].Skipped != "no node is ready" {
		t.Fatalf("got %+v, %v", report, err)
	}
	status, err := c.Status(t.Context(), nil)
	if err != nil || int64(report.Killed) != status.Submissions-1 {
		t.Errorf("killed %d of %d: %v", report.Killed, status.GetSubmissions(), err)
	}
	var waiting []string
	for job, err := range c.Jobs(t.Context(), &api.ListJobsRequest{States: []api.Job_State{api.Job_PREP}}) {
		if err != nil {
			t.Fatal(err)
		}
		waiting = append(waiting, job.Name)
	}
	if len(waiting) != 1 || waiting[0] != "bench-of-another" {
		t.Errorf("these wait: %q", waiting)
	}
}
