package fsm_test

import (
	"testing"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/statepb"
	. "example.com/jobtracker/internal/test/fsmtest"
)

func TestEachKindOfJobHasTheSamePropertiesAtVersion1(t *testing.T) {
	yarn := &api.Application{Master: &api.Application_YarnContext{YarnContext: []byte("x")}}
	streaming := map[string]string{
		"mapreduce.input.fileinputformat.inputdir": "/in", "mapreduce.output.fileoutputformat.outputdir": "/out",
		"stream.map.streamprocessor": "cat", "stream.reduce.streamprocessor": "cat",
	}
	for kind, spec := range map[string]*api.JobSpec{
		"command":     {},
		"application": Application(&api.JobSpec{}),
		"YARN":        {Kind: &api.JobSpec_Application{Application: yarn}, Constraints: []*api.Constraint{{Label: "yarn", Operator: api.Constraint_IN}}},
		"streaming":   {Kind: &api.JobSpec_Streaming{Streaming: &api.Streaming{Settings: streaming}}},
	} {
		old, present := NewAt(t, 1), New(t)
		if refusal := old.View().CheckVersion(old.Submission(spec)); refusal != nil {
			t.Fatalf("%s: %v", kind, refusal)
		}
		oldSeq, seq := old.Submit(spec), present.Submit(spec)
		a, b := old.View().Job(oldSeq), present.View().Job(seq)
		for stage := range int32(len(b.Profile.Plan)) {
			if !proto.Equal(fsm.Properties(a, stage), fsm.Properties(b, stage)) || !fsm.Need(a, stage).Equal(fsm.Need(b, stage)) || fsm.Name(a) != fsm.Name(b) {
				t.Errorf("%s: stage %d differs between %v and %v", kind, stage, a, b)
			}
		}
	}
}

func TestVersion1RefusesPropertiesThatNoRoleStandsFor(t *testing.T) {
	w := NewAt(t, 1)
	submission := w.Submission(&api.JobSpec{})
	submission.Plan[0].Properties = &statepb.StageProperties{LeavesFiles: true}
	w.View().Downgrade(submission)
	if refusal := w.View().CheckVersion(submission); refusal.GetReason() != api.Error_VERSION_MISMATCH {
		t.Errorf("got %v", refusal)
	}
}
