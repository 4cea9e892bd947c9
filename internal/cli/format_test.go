package cli

import (
	"testing"

	"example.com/jobtracker/api"
)

func TestAHeldJobShowsAsRunningOnlyWhileATaskRuns(t *testing.T) {
	for job, want := range map[*api.Job]string{
		{State: api.Job_RUNNING, Held: true, Stages: []*api.Stage{{Waiting: 1}}}: "HELD",
		{State: api.Job_RUNNING, Held: true, Stages: []*api.Stage{{Running: 1}}}: "RUNNING",
		{State: api.Job_RUNNING, Stages: []*api.Stage{{Waiting: 1}}}:             "RUNNING",
		{State: api.Job_PREP, Held: true}:                                        "PREP",
	} {
		if got := jobStateCell(job).Text; got != want {
			t.Errorf("%v shows as %s, not %s", job, got, want)
		}
	}
}
