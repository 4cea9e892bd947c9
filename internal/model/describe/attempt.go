package describe

import (
	"fmt"
	"strings"

	"example.com/jobtracker/api"
)

// Task names a task within its job.
func Task(task *api.Task) string { return fmt.Sprintf("%s %d", task.GetStage(), task.GetIndex()) }

// End says how an attempt ended.
func End(attempt *api.Attempt) string {
	if diagnostics, _, _ := strings.Cut(attempt.GetDiagnostics(), "\n"); diagnostics != "" {
		return diagnostics
	}
	switch attempt.GetOutcome() {
	case api.Attempt_EXIT_CODE:
		return fmt.Sprintf("exit status %d", attempt.GetExitCode())
	case api.Attempt_SIGNAL:
		return fmt.Sprintf("signal %d", attempt.GetSignal())
	}
	return strings.ToLower(strings.ReplaceAll(attempt.GetOutcome().String(), "_", " "))
}

// OwnFailure reports whether an outcome is the task's fault, and so costs a retry.
func OwnFailure(outcome api.Attempt_Outcome) bool {
	return outcome >= api.Attempt_EXIT_CODE && outcome <= api.Attempt_START_FAILED
}

// Failed reports whether an outcome is a failure, of the task or of its node, and not a stop.
func Failed(outcome api.Attempt_Outcome) bool {
	return OwnFailure(outcome) || outcome == api.Attempt_FAILED || outcome == api.Attempt_NODE_LOST || outcome == api.Attempt_NODE_FAULT
}
