package describe_test

import (
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/describe"
)

func TestWords(t *testing.T) {
	job := &api.Job{Stages: []*api.Stage{{Name: "setup", Tasks: 1}, {Name: "map", Tasks: 5}, {Name: "reduce", Tasks: 2}, {Name: "cleanup", Tasks: 1}}}
	constraints := []*api.Constraint{{Label: "gpu"}, {Label: "spot", Operator: api.Constraint_NOT_IN}, {Label: "zone", Operator: api.Constraint_NOT_IN, Values: []string{"a", "b"}}}
	for _, c := range []struct{ got, want string }{
		{describe.Resources(nil), ""},
		{describe.Resources(&api.Resources{Cpus: 1, Gpus: 2}), "1 CPU, 2 GPUs"},
		{describe.Resources(&api.Resources{Cpus: 0.1 + 0.2, MemoryBytes: 4 << 30, Counts: map[string]int64{"b": 1, "a": 2}}), "0.3 CPUs, 4 GiB, a=2, b=1"},
		{describe.Constraints(constraints), "gpu and !spot and zone!=a,b"},
		{describe.Percent(0.999) + " " + describe.Percent(0.29), "99% 29%"},
		{describe.Plural(describe.Work(job).Tasks, "task"), "7 tasks"},
	} {
		if c.got != c.want {
			t.Errorf("got %q, not %q", c.got, c.want)
		}
	}
}
