package plan

import (
	"strings"
	"testing"

	"example.com/jobtracker/api"
)

func TestAStreamingJobsAttemptsAreAppliedOrRefused(t *testing.T) {
	with := func(attempts string) *api.JobSpec {
		return &api.JobSpec{Kind: &api.JobSpec_Streaming{Streaming: &api.Streaming{Settings: map[string]string{
			"mapreduce.input.fileinputformat.inputdir": "/in", "mapreduce.output.fileoutputformat.outputdir": "/out", "mapreduce.map.maxattempts": attempts,
		}}}}
	}
	if most, err := Submission(with("1001")); err != nil || most.Plan[1].MaxAttempts != 1001 {
		t.Errorf("at the limit: %v, %v", most.GetPlan(), err)
	}
	if _, err := Submission(with("1002")); err == nil || !strings.Contains(err.Error(), "at most 1001, not 1002") {
		t.Errorf("past the limit: %v", err)
	}
}
