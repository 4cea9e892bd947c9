package fsm_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/control/scheduler"
	"example.com/jobtracker/internal/model/statepb"
	. "example.com/jobtracker/internal/test/fsmtest"
)

// runUntilEnded fails the attempts that fails picks at once; the others succeed after a time.
func runUntilEnded(w *World, job uint64, length int64, fails func(fsm.AttemptKey) bool) {
	for step := 0; !w.Status(job).State.Ended(); step++ {
		if step > 20_000 {
			w.T.Fatalf("the job never ends: %v", w.Status(job))
		}
		w.Advance(length / 30)
		w.Schedule()
		for _, key := range w.Live(job) {
			if attempt := w.View().Attempt(key); attempt.PlacedAt == w.Clock && fails(key) {
				w.End(api.Attempt_EXIT_CODE, key)
			} else if w.Clock-attempt.PlacedAt > length {
				w.End(api.Attempt_SUCCEEDED, key)
			}
		}
		if step%100 == 7 {
			w.Machine = restored(w.T, w.Machine)
		}
	}
}

func stateOf(w *World, node string) string {
	state, reason := scheduler.NodeState(w.View().Node(node), true)
	return state + ": " + reason
}

func onBadNode(w *World) func(fsm.AttemptKey) bool {
	return func(key fsm.AttemptKey) bool { return strings.HasPrefix(nodeOf(w, key), "bad") }
}

func TestABrokenNodeIsNoticedByItsRateAndCostsNoTask(t *testing.T) {
	for name, c := range map[string]struct {
		nodes       []string
		length      int64
		ownFailures func(index int64) bool
		spares      func(index int64) bool
	}{
		"alone":                         {},
		"after a task failed by itself": {ownFailures: func(i int64) bool { return i == 2 }},
		"while a tenth fail anywhere":   {ownFailures: func(i int64) bool { return i%10 == 2 }},
		"beside another":                {nodes: []string{"bad", "bad2", "n1"}},
		"beside two others":             {nodes: []string{"bad", "bad2", "bad3", "n1"}},
		"with tasks that take an hour":  {length: 3_600_000},
		"that lets a few succeed":       {spares: func(i int64) bool { return i == 8 }},
	} {
		t.Run(name, func(t *testing.T) {
			w := New(t)
			if c.nodes == nil {
				c.nodes = []string{"bad", "n1", "n2"}
			}
			w.AddNodes(CPUs(2), c.nodes...)
			var wantFailed int64
			for index := range int64(100) {
				if c.ownFailures != nil && c.ownFailures(index+1) {
					wantFailed++
				}
			}
			job := w.Submit(&api.JobSpec{Array: Tasks(100)})
			runUntilEnded(w, job, max(c.length, 3000), func(key fsm.AttemptKey) bool {
				return onBadNode(w)(key) && (c.spares == nil || !c.spares(key.Index)) || c.ownFailures != nil && c.ownFailures(key.Index)
			})
			if stage := w.Status(job).Stages[0]; stage.Failed != wantFailed || !strings.HasPrefix(stateOf(w, "bad"), "quarantined") || stateOf(w, "n1") != "ready: " {
				t.Errorf("%v, where %d should fail; the nodes are %q and %q", stage, wantFailed, stateOf(w, "bad"), stateOf(w, "n1"))
			}
		})
	}
}

func TestAJobThatFailsAnywhereTakesOutNoNode(t *testing.T) {
	for name, fails := range map[string]func(fsm.AttemptKey) bool{
		"always":     func(fsm.AttemptKey) bool { return true },
		"by index":   func(key fsm.AttemptKey) bool { return key.Index%3 == 0 },
		"in a block": func(key fsm.AttemptKey) bool { return key.Index > 20 && key.Index < 35 },
	} {
		w := New(t)
		w.AddNodes(CPUs(2), "n1", "n2", "n3")
		job := w.Submit(&api.JobSpec{Array: Tasks(60)})
		runUntilEnded(w, job, 3000, fails)
		for node := range w.View().Nodes() {
			if state := stateOf(w, node.Info.Id); state != "ready: " || w.Status(job).Stages[0].Attempts != 60 {
				t.Errorf("%s: after %d attempts, %s is %s", name, w.Status(job).Stages[0].Attempts, node.Info.Id, state)
			}
		}
	}
}

func TestTasksThatFailByChanceLeaveNoNodeOut(t *testing.T) {
	for seed := range uint64(40) {
		w, random := New(t), rand.New(rand.NewPCG(seed, 0))
		w.AddNodes(CPUs(4), "n1", "n2", "n3")
		fails := make([]bool, 121)
		for i := range fails {
			fails[i] = random.Uint64N(10) < 1+seed%9
		}
		job := w.Submit(&api.JobSpec{Array: Tasks(120)})
		runUntilEnded(w, job, 3000, func(key fsm.AttemptKey) bool { return fails[key.Index] })
		for node := range w.View().Nodes() {
			if state := stateOf(w, node.Info.Id); state != "ready: " {
				t.Errorf("seed %d: %s is %s", seed, node.Info.Id, state)
			}
		}
	}
}

func TestOneUserCannotTakeANodeFromTheOthers(t *testing.T) {
	for _, outcome := range []api.Attempt_Outcome{api.Attempt_EXIT_CODE, api.Attempt_NODE_FAULT} {
		w := New(t)
		w.AddNodes(CPUs(2), "bad", "n1")
		hostile := w.Submit(&api.JobSpec{Array: Tasks(200)})
		for w.View().Node("bad").QuarantineFor("etl") == nil {
			if w.Status(hostile).State.Ended() {
				t.Fatalf("the node is %s", stateOf(w, "bad"))
			}
			w.Advance(100)
			w.Schedule()
			for _, key := range w.Live(hostile) {
				w.End(map[bool]api.Attempt_Outcome{true: outcome, false: api.Attempt_SUCCEEDED}[onBadNode(w)(key)], key)
			}
		}
		w.Schedule()
		other := w.As("analyst").Submit(&api.JobSpec{})
		if w.Schedule(); len(w.Live(other)) != 1 || nodeOf(w, w.Live(other)[0]) != "bad" || slices.ContainsFunc(w.Live(hostile), onBadNode(w)) {
			t.Fatalf("the other user's job is %v", w.Status(other))
		}
		if w.End(api.Attempt_SUCCEEDED, w.Live(other)...); !strings.HasPrefix(stateOf(w, "bad"), "ready: for up to an hour it takes no tasks of etl") {
			t.Errorf("the node is %s", stateOf(w, "bad"))
		}
		if w.Advance(60 * minute); stateOf(w, "bad") != "ready: " {
			t.Errorf("after an hour the node is %s", stateOf(w, "bad"))
		}
	}
}

func TestANodeThatFailsForTwoUsersIsOutForAll(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(2), "bad", "n1")
	for _, user := range []string{"etl", "analyst"} {
		job := w.As(user).Submit(&api.JobSpec{Array: Tasks(20)})
		runUntilEnded(w, job, 3000, onBadNode(w))
		wantState(w, job, api.Job_SUCCEEDED, "")
	}
	if w.View().Node("bad").Open() {
		t.Fatalf("the node is %s", stateOf(w, "bad"))
	}
	if w.Do(&statepb.ResumeNode{Name: "bad"}); stateOf(w, "bad") != "ready: " {
		t.Errorf("the node is %s", stateOf(w, "bad"))
	}
}

func TestSeparateJobsThatSucceedOnRetryShowABrokenNode(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(1), "bad", "n1")
	for i := range 12 {
		job := w.Submit(&api.JobSpec{Retries: 1, Kind: &api.JobSpec_Command{Command: &api.Command{Argv: []string{"step", fmt.Sprint(i)}}}})
		runUntilEnded(w, job, 3000, onBadNode(w))
	}
	if state := stateOf(w, "bad"); !strings.HasPrefix(state, "quarantined") {
		t.Errorf("the node is %s", state)
	}
}

func TestACommandThatSucceedsOnceItIsChangedBlamesNoNode(t *testing.T) {
	script := func(w *World, digit string) []*api.File {
		sha256 := strings.Repeat(digit, 64)
		w.Do(&api.LeaseFileRequest{Sha256: sha256})
		w.Do(&statepb.FileStored{Sha256: sha256, Generation: w.View().File(sha256).Generation})
		return []*api.File{{Name: "train.py", Sha256: sha256}}
	}
	for name, spec := range map[string]func(w *World, version string) *api.JobSpec{
		"its script": func(w *World, version string) *api.JobSpec { return &api.JobSpec{Files: script(w, version)} },
		"its resources": func(_ *World, version string) *api.JobSpec {
			return &api.JobSpec{Resources: CPUs(map[string]float64{"1": 2, "2": 1}[version])}
		},
		"its constraints": func(_ *World, version string) *api.JobSpec {
			return &api.JobSpec{Constraints: []*api.Constraint{{Label: "rack", Operator: api.Constraint_NOT_IN, Values: []string{version}}}}
		},
	} {
		w := New(t)
		w.AddNodes(CPUs(2), "first")
		for range 5 {
			runUntilEnded(w, w.Submit(spec(w, "1")), 3000, func(fsm.AttemptKey) bool { return true })
		}
		w.AddNodes(CPUs(2), "second")
		for range 4 {
			runUntilEnded(w, w.Submit(spec(w, "2")), 3000, func(fsm.AttemptKey) bool { return false })
		}
		if state := stateOf(w, "first"); state != "ready: " {
			t.Errorf("after a change of %s, the node is %s", name, state)
		}
	}
}
