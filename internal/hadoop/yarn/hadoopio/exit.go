package hadoopio

import "example.com/jobtracker/api"

// YARN's exit statuses for a container that did not end by itself.
const (
	exitInvalid        = -1000
	exitAborted        = -100
	exitPreempted      = -102
	exitOverMemory     = -104
	exitKilledByMaster = -105
	exitKilledByRM     = -106
)

// ExitStatus is what a master is told of a container's end. Masters blame a task for some of these, and not for others.
func ExitStatus(outcome api.Attempt_Outcome, exitCode int32) int32 {
	switch outcome {
	case api.Attempt_SUCCEEDED, api.Attempt_EXIT_CODE, api.Attempt_SIGNAL:
		return exitCode
	case api.Attempt_RUNNING, api.Attempt_START_FAILED:
		return exitInvalid
	case api.Attempt_OUT_OF_MEMORY:
		return exitOverMemory
	case api.Attempt_PREEMPTED:
		return exitPreempted
	case api.Attempt_KILLED:
		return exitKilledByMaster
	case api.Attempt_TIME_LIMIT:
		return exitKilledByRM
	}
	return exitAborted
}
