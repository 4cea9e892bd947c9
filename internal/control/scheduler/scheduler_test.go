package scheduler_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/control/scheduler"
	"example.com/jobtracker/internal/model/statepb"
	. "example.com/jobtracker/internal/test/fsmtest"
)

const endless = 1_000_000

func nodeNames(n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprint("n", i+1))
	}
	return names
}

// varied gives tasks lengths from 1 to 3 seconds.
func varied(key fsm.AttemptKey) int64 { return 1000 + (key.Index*7919+int64(key.Job)*104729)%2000 }

func forever(fsm.AttemptKey) int64 { return math.MaxInt64 }

func percent(p float64) *api.Share { return &api.Share{Percent: p} }

// wantShares runs under steady demand, and compares the mean dominant shares of "queue" or "queue/user" with those wanted.
func wantShares(w *World, want map[string]float64) {
	w.T.Helper()
	w.Run(10_000, varied, nil)
	got, steps := map[string]float64{}, 0.0
	w.Run(30_000, varied, func() {
		steps++
		for name := range want {
			queue, user, _ := strings.Cut(name, "/")
			got[name] += w.View().QueueUse(queue, user).Used.Share(w.View().Capacity())
		}
	})
	for name, share := range want {
		if mean := got[name] / steps; math.Abs(mean-share) > 0.05*share {
			w.T.Errorf("%s had %.3f of the cluster; want %.3f", name, mean, share)
		}
	}
}

func TestSharesFollowWeightsDownTheTreeAndAmongUsers(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(12), nodeNames(10)...)
	w.Queues(&api.Queue{Name: "prod", Weight: 3}, &api.Queue{Name: "a", Parent: "prod", Weight: 2}, &api.Queue{Name: "b", Parent: "prod"}, &api.Queue{Name: "adhoc"}, &api.Queue{Name: "idle", Weight: 9})
	w.Submit(&api.JobSpec{Queue: "adhoc", Array: Tasks(endless), Priority: api.Priority_VERY_HIGH})
	w.Schedule()
	for _, queue := range []string{"a", "a", "a", "b"} {
		w.Submit(&api.JobSpec{Queue: queue, Array: Tasks(endless)})
	}
	w.As("analyst").Submit(&api.JobSpec{Queue: "a", Array: Tasks(endless), Priority: api.Priority_LOW})
	wantShares(w, map[string]float64{"adhoc": 0.25, "b": 0.25, "a/etl": 0.25, "a/analyst": 0.25})
}

func TestSharesFollowWeightsWhenTasksDifferInSize(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(16), nodeNames(10)...)
	w.Queues(&api.Queue{Name: "small"}, &api.Queue{Name: "large", Weight: 3})
	w.Submit(&api.JobSpec{Queue: "small", Array: Tasks(endless)})
	w.Schedule()
	w.Submit(&api.JobSpec{Queue: "large", Array: Tasks(endless), Resources: CPUs(4)})
	w.Run(20_000, varied, nil) // It starts from nothing, and gains ground one reservation at a time.
	wantShares(w, map[string]float64{"small": 0.25, "large": 0.75})
}

// The example of the paper that introduced dominant-resource fairness, ten times as large.
func TestEachSideGetsTwoThirdsOfItsDominantResource(t *testing.T) {
	w := New(t)
	w.AddNodes(&api.Resources{Cpus: 90, MemoryBytes: 180 << 30}, "n1")
	w.Submit(&api.JobSpec{Array: Tasks(endless), Resources: &api.Resources{Cpus: 1, MemoryBytes: 4 << 30}})
	w.As("analyst").Submit(&api.JobSpec{Array: Tasks(endless), Resources: &api.Resources{Cpus: 3, MemoryBytes: 1 << 30}})
	wantShares(w, map[string]float64{"default/etl": 2.0 / 3, "default/analyst": 2.0 / 3})
}

func TestGuaranteesComeBeforeWeightsAndMaximumsBeforeBoth(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(10), nodeNames(10)...)
	w.Queues(&api.Queue{Name: "sure", Guarantee: percent(60)}, &api.Queue{Name: "capped", Weight: 100, Max: percent(10)}, &api.Queue{Name: "rest", Weight: 10})
	for _, queue := range []string{"rest", "capped", "sure"} {
		w.Submit(&api.JobSpec{Queue: queue, Array: Tasks(endless)})
	}
	wantShares(w, map[string]float64{"sure": 0.6, "capped": 0.1, "rest": 0.3})
}

func TestPriorityThenAgeAcrossSizes(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(1), "n1")
	for i, priority := range []api.Priority{api.Priority_LOW, api.Priority_NORMAL, api.Priority_HIGH, api.Priority_NORMAL, api.Priority_VERY_HIGH} {
		w.Submit(&api.JobSpec{Priority: priority, Resources: CPUs(1 - float64(i)/10)})
	}
	w.Submit(&api.JobSpec{Priority: api.Priority_VERY_HIGH, Resources: CPUs(2), WaitForNode: true})
	w.Do(&api.UpdateJobRequest{Id: "5", Priority: api.Priority_VERY_LOW})
	var order []uint64
	for range 5 {
		w.Schedule()
		live := slices.Collect(w.View().Live())
		order = append(order, live[0].Job)
		w.End(api.Attempt_SUCCEEDED, live...)
	}
	if !slices.Equal(order, []uint64{3, 2, 4, 1, 5}) {
		t.Errorf("the jobs ran in the order %v", order)
	}
}

func TestGPUsAreHandedOutOnceAndSparedByOtherTasks(t *testing.T) {
	w := New(t)
	w.AddNodes(&api.Resources{Cpus: 4, Gpus: 4}, "gpu")
	w.AddNodes(CPUs(2), "plain")
	w.Submit(&api.JobSpec{Array: Tasks(2)})
	job := w.Submit(&api.JobSpec{Array: Tasks(3), Resources: &api.Resources{Gpus: 2}})
	w.Schedule()
	w.End(api.Attempt_SUCCEEDED, w.Live(job)[0])
	w.Schedule()
	live := w.Live(job)
	if got := fmt.Sprint(w.View().Attempt(live[0]).Gpus, w.View().Attempt(live[1]).Gpus, w.View().Node("plain").Running); got != "[2 3] [0 1] 2" {
		t.Errorf("got %s", got)
	}
}

func TestPreemptionWinsBackAGuaranteeAndNoMore(t *testing.T) {
	for _, c := range []struct {
		name                 string
		borrower             *api.Queue
		noRerun              bool
		size                 float64
		wantCPUs, wantEvents int64
	}{
		{"small tasks", &api.Queue{Name: "borrower", Preemptible: true}, false, 1, 8, 8},
		{"large tasks", &api.Queue{Name: "borrower", Preemptible: true}, false, 4, 8, 8},
		{"not allowed", &api.Queue{Name: "borrower"}, false, 1, 0, 0},
		{"no rerun", &api.Queue{Name: "borrower", Preemptible: true}, true, 1, 0, 0},
		{"its own guarantee", &api.Queue{Name: "borrower", Preemptible: true, Guarantee: &api.Share{Resources: CPUs(13)}}, false, 1, 3, 3},
		{"a shared maximum", &api.Queue{Name: "borrower", Parent: "top", Preemptible: true}, false, 1, 8, 8},
	} {
		t.Run(c.name, func(t *testing.T) {
			w := New(t)
			w.AddNodes(CPUs(4), nodeNames(4)...)
			w.Queues(&api.Queue{Name: "top", Max: percent(75)}, &api.Queue{Name: "owner", Parent: "top", Guarantee: percent(50)}, c.borrower)
			borrowed := w.Submit(&api.JobSpec{Queue: "borrower", Array: Tasks(100), NoRerun: c.noRerun})
			w.Schedule()
			for range 12 {
				w.Submit(&api.JobSpec{Queue: "owner", Resources: CPUs(c.size)})
			}
			for _, span := range []int64{1000, 30_000} {
				w.Run(span, forever, nil)
				cpus, events := w.View().QueueUse("owner", "").Used.MilliCPU/1000, w.View().Meta().AttemptsByOutcome["preempted"]
				if cpus != c.wantCPUs || events != c.wantEvents || w.Status(borrowed).Stages[0].Failed != 0 {
					t.Fatalf("the owner has %d CPUs after %d preemptions; the borrower is %v", cpus, events, w.Status(borrowed))
				}
			}
		})
	}
}

func TestALargeTaskStartsWithinItsBoundWhileOtherNodesStayBusy(t *testing.T) {
	for name, large := range map[string]func(w *World) uint64{
		"behind an older array": func(w *World) uint64 { return w.Submit(&api.JobSpec{Resources: CPUs(4)}) },
		"of another user":       func(w *World) uint64 { return w.As("analyst").Submit(&api.JobSpec{Resources: CPUs(4)}) },
		"of a queue past its share": func(w *World) uint64 {
			w.Submit(&api.JobSpec{Queue: "light", Array: Tasks(endless)})
			return w.Submit(&api.JobSpec{Queue: "light", Resources: CPUs(4)})
		},
		"under its queue's maximum": func(w *World) uint64 {
			w.Submit(&api.JobSpec{Queue: "capped", Array: Tasks(endless)})
			return w.Submit(&api.JobSpec{Queue: "capped", Resources: CPUs(4)})
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := New(t)
			w.AddNodes(CPUs(4), nodeNames(4)...)
			w.Queues(&api.Queue{Name: "default"}, &api.Queue{Name: "light", Weight: 0.1}, &api.Queue{Name: "capped", Max: percent(25)})
			w.Submit(&api.JobSpec{Array: Tasks(endless)})
			w.Run(5000, varied, nil)
			job := large(w)
			w.Run(1000, varied, nil)
			w.Scheduler = scheduler.New() // A failover.
			// Ten seconds until it is overdue, two to notice, and twice the longest task.
			w.Run(12_000+2*3000, varied, func() {
				if used := w.View().QueueUse("", "").Used.MilliCPU; used < 12_000 {
					t.Fatalf("only %d thousandths of a CPU are busy", used)
				}
			})
			if w.Status(job).State == api.Job_PREP {
				t.Fatal("it has not started")
			}
		})
	}
}

func TestSmallTasksFillTheGapBehindALongOne(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(4), "n1")
	long := w.Submit(&api.JobSpec{Resources: CPUs(2)})
	w.Schedule()
	large, small := w.Submit(&api.JobSpec{Resources: CPUs(4)}), w.Submit(&api.JobSpec{Array: Tasks(endless)})
	length := func(key fsm.AttemptKey) int64 {
		if key.Job == long {
			return 60_000
		}
		return varied(key)
	}
	if w.Run(59_000, length, nil); w.Status(small).Stages[0].Succeeded < 40 {
		t.Errorf("only %d small tasks ran in the gap", w.Status(small).Stages[0].Succeeded)
	}
	if w.Run(1000+3100, length, nil); w.Status(large).State == api.Job_PREP {
		t.Error("the large task has not started")
	}
}

func TestAJobThatPanicsTheSchedulerIsSetAside(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(4), "n1")
	before, broken, after := w.Submit(&api.JobSpec{}), w.Submit(&api.JobSpec{}), w.Submit(&api.JobSpec{})
	spec := w.View().Job(broken).Profile.Spec
	spec.Constraints = []*api.Constraint{nil} // No submission could do this.
	proposal := w.Scheduler.Pass(w.Input())
	spec.Constraints = nil
	w.Do(proposal)
	reason := scheduler.NewExplainer(w.Input()).Explain(w.View().Job(broken))
	if len(w.Live(before)) != 1 || len(w.Live(after)) != 1 || !strings.Contains(reason.Summary, "set aside, because scheduling it failed") {
		t.Fatalf("the proposal was %v, and the reason is %v", proposal, reason)
	}
}

func TestOnlyATaskThatLagsIsAStraggler(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(4), "n1")
	job := w.Do(Batch(w.Pipeline(&api.JobSpec{}, 1))).Jobs[0].Job
	w.Schedule()
	w.Do(w.Report(w.Live(job)[0], &statepb.AttemptEnd{Outcome: api.Attempt_SUCCEEDED, NextStageTasks: 3}))
	w.Schedule()
	maps := w.Live(job)
	w.Advance(10_000)
	w.End(api.Attempt_SUCCEEDED, maps[0])
	progress := func(key fsm.AttemptKey) float64 { return map[int64]float64{1: 0.9, 2: 0.2}[key.Index] }
	for millis, want := range map[int64]int{4000: 0, 10_000: 1, 600_000: 2} {
		if got := scheduler.Stragglers(w.View(), w.Clock+millis, progress); len(got) != want || want == 1 && got[0] != maps[2].TaskKey {
			t.Errorf("after %d ms more, the stragglers are %v", millis, got)
		}
	}
}

// A pass that places one job, beside jobs that are blocked in another queue, each with a size of its own.
func BenchmarkPassBesideBlockedJobs(b *testing.B) {
	for _, blocked := range []int{0, 1000, 100_000} {
		b.Run(fmt.Sprint(blocked), func(b *testing.B) {
			w := New(b)
			w.AddNodes(&api.Resources{Cpus: 8, MemoryBytes: 1 << 40}, nodeNames(10)...)
			w.Queues(&api.Queue{Name: "default"}, &api.Queue{Name: "full", Max: &api.Share{Resources: CPUs(1)}})
			var batch []*statepb.Submission
			for i := range blocked + 1 {
				batch = append(batch, w.Submission(&api.JobSpec{Queue: "full", Resources: &api.Resources{MemoryBytes: int64(i+1) << 20}}))
			}
			w.Do(Batch(batch...))
			w.Schedule()
			w.Submit(&api.JobSpec{})
			for b.Loop() {
				if len(w.Scheduler.Pass(w.Input()).Placements) != 1 {
					b.Fatal("the job was not placed")
				}
			}
		})
	}
}
