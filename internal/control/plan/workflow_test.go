package plan

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/testing/protocmp"

	"example.com/jobtracker/api"
)

// A schedule's job is planned again whenever it is changed or handed over.
func TestAWorkflowPlansToTheSameStepsAgain(t *testing.T) {
	spec := &api.JobSpec{}
	if err := prototext.Unmarshal([]byte(`name: "nightly" env {key: "A" value: "b"} workflow {
		steps {name: "train" spec {command {argv: "train"} queue: "gpu" priority: HIGH}}
		steps {name: "report" needs {step: "train"} spec {command {argv: "report"}}}
	}`), spec); err != nil {
		t.Fatal(err)
	}
	first, err := Submission(spec)
	if err != nil {
		t.Fatal(err)
	}
	again, err := Submission(SpecOf(first))
	if diff := cmp.Diff(first, again, protocmp.Transform()); err != nil || diff != "" {
		t.Error(err, diff)
	}
}
