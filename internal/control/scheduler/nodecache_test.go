package scheduler_test

import (
	"testing"

	"example.com/jobtracker/api"
	. "example.com/jobtracker/internal/test/fsmtest"
)

func TestAPassSeesStreamsEndAndReturnWhileTheStateStandsStill(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(1), "a", "b")
	w.Submit(&api.JobSpec{Array: Tasks(2)})
	in := w.Input()
	for _, step := range []struct {
		away           string
		disconnections uint64
		want           string
	}{{"", 0, "ab"}, {"", 0, "ab"}, {"a", 1, "b"}, {"", 1, "ab"}, {"b", 2, "a"}} {
		in.Connected, in.Disconnections = func(id string) bool { return id != step.away }, step.disconnections
		used := map[string]string{}
		for _, placement := range w.Scheduler.Pass(in).Placements {
			used[placement.NodeId] += placement.NodeId
		}
		if got := used["a"] + used["b"]; got != step.want {
			t.Fatalf("with %q away, tasks went to %q, want %q", step.away, got, step.want)
		}
	}
}
