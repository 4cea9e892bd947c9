package scheduler_test

import (
	"fmt"
	"maps"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/control/scheduler"
	. "example.com/jobtracker/internal/test/fsmtest"
)

const gibibyte = 1 << 30

type hosts map[string]scheduler.Host

// placeOn commits one pass that knows of these hosts, and adds its placements to a count by node.
func placeOn(w *World, known hosts, placed map[string]int) {
	in := w.Input()
	in.Host = func(id string) (scheduler.Host, bool) {
		host, ok := known[id]
		return host, ok
	}
	proposal := w.Scheduler.Pass(in)
	if proposal == nil {
		return
	}
	if accepted := w.Do(proposal).Accepted; int(accepted) != len(proposal.Placements) {
		w.T.Fatalf("the ledger accepted %d parts of %v", accepted, proposal)
	}
	for _, placement := range proposal.Placements {
		placed[placement.NodeId]++
	}
}

func TestHostsChooseAmongTheNodesThatTheLedgerAllows(t *testing.T) {
	now := New(t).Clock
	host := func(idleCPUs, memoryGiB, diskGiB int64) scheduler.Host {
		return scheduler.Host{IdleMilliCPU: idleCPUs * 1000, FreeMemory: memoryGiB * gibibyte, FreeDisk: diskGiB * gibibyte, MeasuredAt: now}
	}
	idle, loaded := host(8, 8, 100), host(-3, 8, 100)
	longAgo := loaded
	longAgo.MeasuredAt -= 301_000
	for name, test := range map[string]struct {
		hosts hosts
		tasks int64
		want  map[string]int
	}{
		"all idle":                       {hosts{"a": idle, "b": idle, "c": idle}, 6, map[string]int{"a": 2, "b": 2, "c": 2}},
		"one loaded":                     {hosts{"a": loaded, "b": idle, "c": idle}, 6, map[string]int{"b": 3, "c": 3}},
		"one short of memory":            {hosts{"a": idle, "b": host(8, 0, 100), "c": idle}, 6, map[string]int{"a": 3, "c": 3}},
		"one short of disk":              {hosts{"a": idle, "b": idle, "c": host(8, 8, 2)}, 6, map[string]int{"a": 3, "b": 3}},
		"all loaded":                     {hosts{"a": loaded, "b": loaded, "c": loaded}, 6, map[string]int{"a": 2, "b": 2, "c": 2}},
		"old figures":                    {hosts{"a": longAgo, "b": idle, "c": idle}, 6, map[string]int{"a": 2, "b": 2, "c": 2}},
		"no figures keep their turn":     {hosts{"a": loaded, "c": idle}, 6, map[string]int{"b": 2, "c": 4}},
		"no figures draw no crowd":       {hosts{"a": loaded, "b": loaded}, 6, map[string]int{"a": 2, "b": 2, "c": 2}},
		"nor does a host with some room": {hosts{"a": loaded, "b": loaded, "c": host(3, 8, 100)}, 6, map[string]int{"a": 1, "b": 1, "c": 4}},
		"the ledger alone says what fits": {
			hosts{"a": host(-99, 0, 0), "b": host(99, 99, 99), "c": loaded}, 30, map[string]int{"a": 8, "b": 8, "c": 8},
		},
	} {
		spec := &api.JobSpec{Resources: &api.Resources{Cpus: 1, MemoryBytes: gibibyte}}
		for _, passes := range []int64{1, test.tasks} {
			w, placed := New(t), map[string]int{}
			w.AddNodes(&api.Resources{Cpus: 8, MemoryBytes: 8 * gibibyte}, "a", "b", "c")
			for range passes {
				spec.Array = Tasks(test.tasks / passes)
				w.Submit(spec)
				placeOn(w, test.hosts, placed)
			}
			if !maps.Equal(placed, test.want) {
				t.Errorf("%s, in %d passes: placed %v, want %v", name, passes, placed, test.want)
			}
		}
	}
}

func TestNewFiguresOfAHostReplaceTheOld(t *testing.T) {
	w, placed := New(t), map[string]int{}
	w.AddNodes(&api.Resources{Cpus: 8, MemoryBytes: 64 * gibibyte}, "a", "b")
	for _, idleCPUs := range [][2]int64{{0, 8}, {8, 0}} {
		w.Advance(1000)
		known := hosts{}
		for i, id := range []string{"a", "b"} {
			known[id] = scheduler.Host{IdleMilliCPU: idleCPUs[i] * 1000, FreeMemory: 64 * gibibyte, FreeDisk: 64 * gibibyte, MeasuredAt: w.Clock}
		}
		w.Submit(&api.JobSpec{Array: Tasks(3 + idleCPUs[0]/8)})
		placeOn(w, known, placed)
	}
	if want := map[string]int{"a": 4, "b": 3}; !maps.Equal(placed, want) {
		t.Errorf("placed %v, want %v", placed, want)
	}
}

func TestABusyHostIsNotLeftForANodeThatTheTaskMayNotUse(t *testing.T) {
	w, placed := New(t), map[string]int{}
	w.AddNodes(CPUs(8), "a")
	w.AddNodes(&api.Resources{Cpus: 8, Gpus: 1}, "gpu")
	w.AddNodes(CPUs(8), "other")
	idle := scheduler.Host{IdleMilliCPU: 8000, FreeMemory: 1 << 40, FreeDisk: 1 << 40, MeasuredAt: w.Clock}
	w.Submit(&api.JobSpec{Array: Tasks(2), Constraints: []*api.Constraint{{Label: "name", Values: []string{"a", "gpu"}}}})
	placeOn(w, hosts{"a": {MeasuredAt: w.Clock}, "gpu": idle, "other": idle}, placed)
	if placed["a"] != 2 {
		t.Errorf("placed %v", placed)
	}
}

// busyCluster is the worst case: each search for a better host is in vain.
func busyCluster(t testing.TB, nodes int, tasks int64) (w *World, in scheduler.Input, lookups *int) {
	w, lookups = New(t), new(int)
	for i := range nodes {
		w.AddNodes(CPUs(8), fmt.Sprint("n", i))
	}
	w.Submit(&api.JobSpec{Array: Tasks(tasks)})
	in = w.Input()
	in.Host = func(string) (scheduler.Host, bool) {
		*lookups++
		return scheduler.Host{MeasuredAt: in.Now}, true
	}
	return w, in, lookups
}

func TestLookingForIdleHostsCostsNoMoreInALargeCluster(t *testing.T) {
	w, in, lookups := busyCluster(t, 2000, 4000)
	if placed := len(w.Scheduler.Pass(in).Placements); placed != 4000 || *lookups > 300 {
		t.Errorf("placed %d tasks, and looked at %d hosts", placed, *lookups)
	}
}

func BenchmarkPassOverBusyHosts(b *testing.B) {
	w, with, _ := busyCluster(b, 10_000, 1)
	without := with
	without.Host = nil
	for name, in := range map[string]scheduler.Input{"with figures": with, "without": without} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				w.Scheduler.Pass(in)
			}
		})
	}
}
