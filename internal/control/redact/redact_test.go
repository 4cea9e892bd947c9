package redact

import (
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/statepb"
)

func TestAnEndIsDescribedWithoutItsNodesWords(t *testing.T) {
	for outcome, want := range map[api.Attempt_Outcome]string{
		api.Attempt_SUCCEEDED:     "",
		api.Attempt_EXIT_CODE:     "exited with status 3",
		api.Attempt_SIGNAL:        "ended by signal 9",
		api.Attempt_TIME_LIMIT:    "ran past its time limit",
		api.Attempt_OUT_OF_MEMORY: "ran out of memory",
		api.Attempt_START_FAILED:  "could not start",
		api.Attempt_NODE_FAULT:    "its node could not run it",
	} {
		if got := End(&statepb.AttemptEnd{Outcome: outcome, ExitCode: 3, Signal: 9, Diagnostics: "sesame"}); got != want {
			t.Errorf("%s is %q, not %q", outcome, got, want)
		}
	}
}
