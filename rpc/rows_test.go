package rpc

import (
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/statepb"
)

func TestAContainerWithNoRecordIsWhatItsRowSays(t *testing.T) {
	size := &api.Resources{Cpus: 3}
	for outcome, want := range map[api.Attempt_Outcome]api.Task_State{
		api.Attempt_SUCCEEDED: api.Task_SUCCEEDED, api.Attempt_OUT_OF_MEMORY: api.Task_FAILED, api.Attempt_NODE_LOST: api.Task_KILLED,
	} {
		row := &statepb.Row{Resources: size, Attempt: &statepb.Attempt{NodeId: "id", StartMicros: 1, End: &statepb.AttemptEnd{Outcome: outcome}}}
		task := withRows(&statepb.Task{Stage: fsm.ContainerStage, Index: 10_000}, []*statepb.Row{row})
		if task.State != want || task.Ask.GetResources() != size || lacksAttempts(task) || taskMatches(task, &api.ListTasksRequest{WithFailures: true}) != (want == api.Task_FAILED) {
			t.Errorf("%v gives %v", outcome, task)
		}
	}
}

func TestRowsAddToTheStatesRecordsAndReplaceOnlyBriefOnes(t *testing.T) {
	var rows []*statepb.Row
	for number := range int32(maxAttempts + 1) {
		rows = append(rows, &statepb.Row{Attempt: &statepb.Attempt{Number: number, NodeName: "row", StartMicros: 1}})
	}
	known := &statepb.Task{Attempts: []*statepb.Attempt{
		{Number: maxAttempts - 1, NodeName: "brief"}, {Number: maxAttempts, NodeName: "record", StartMicros: 1}, {Number: maxAttempts + 1, NodeName: "live", StartMicros: 1},
	}}
	attempts := withRows(known, rows).Attempts
	last := attempts[len(attempts)-3:]
	if len(attempts) != maxAttempts || attempts[0].Number != 2 || last[0].NodeName+last[1].NodeName+last[2].NodeName != "rowrecordlive" {
		t.Errorf("%d attempts begin with %v and end with %v", len(attempts), attempts[0], last)
	}
}
