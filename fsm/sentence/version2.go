package sentence

// No log of cluster version 1 holds these. They are frozen once version 2 is released.

const (
	CounterOverflow          = "a counter of the job has passed the limit of a signed 64-bit number; count in the output instead"
	TooManyCounters          = "the job has more than %d counters, which is the limit; count in the output instead"
	QueueIsGone              = "the queue %s of %s is gone, so move the job to another first: %s"
	CannotDeleteUnfinished   = "%s is %s, and only a job that has ended can be deleted; kill it first"
	NotArchivedYet           = "%s has not reached the archive yet, and until then only an admin can delete it"
	StillNotifyingDependents = "the end of %s is still being passed on to the many jobs that wait for it; try again in a few seconds"
	NoRerunAfterRewind       = "the cluster was %s, so its remaining tasks may have started, and it allows no rerun; check, then retry it if they did not"
	NodeFaultsInARow         = "it could not run %d tasks in a row, the last of them %s"
	TasksFailedOnlyHere      = "%d tasks failed on it, such as %s, while the same programs succeeded on other nodes"
	NeedsVersion             = "%s needs cluster version %d, and the cluster is at %d; upgrade every member, then run `jobtracker cluster upgrade --finalize`"
	SegmentsHaveChanged      = "the segments have changed meanwhile"
	JobWithPrefix            = "a job with "
	TooManyDependents        = "more than %d jobs were skipped for %s, which is the limit for one retry; retry some by their own IDs"
)

// Workflows.
const (
	BadWorkflow        = "a workflow is one stage of 1 to %d steps, each of which needs only earlier ones"
	InStep             = "step %s: %s"
	StepsCountSuffix   = "; each step of a workflow counts as a job"
	NotAWorkflow       = "%s is no workflow, so it has no step %.64q"
	NoSuchStep         = "%s has no step %.64q"
	StepFailed         = "step %s failed"
	StepsFailed        = "%d steps failed, the first of them %s"
	StepWasKilled      = "step %s was killed"
	WorkflowWasKilled  = "its workflow was killed"
	StepWasSkipped     = "step %s was skipped: %s"
	NeedDidNotSucceed  = "it needs the success of step %s, which %s"
	NeedFailed         = "failed"
	NeedWasKilled      = "was killed"
	NeedWasSkipped     = "was skipped"
	NothingFailed      = "it runs only after a failure, and there was none"
	StepWouldBeSkipped = "%s would be skipped again: %s"
	NoStepToRetry      = "no step of %s has failed or been killed, so there is nothing to retry"
	WorkflowIsStopping = "%s is being killed; retry it once it has ended"
	CannotDeleteStep   = "%s is a step, and goes only with its workflow, %s"
	ItemsUnreadable    = "its items cannot be read from %s: %s"
	NoItems            = "it had nothing to do, since %s has no items"
)

// Schedules.
const (
	BadSchedule        = "a schedule needs a name, a timing and a job that has no key and waits for no other"
	ScheduleExists     = "user %s has a schedule named %q already"
	ScheduleIsGone     = "the schedule has been deleted"
	ScheduleHasChanged = "the schedule has changed meanwhile; try again"
	SlotsDoNotFit      = "those slots are on record already"
	TooManyRunsAhead   = "%d runs of the schedule are under way or waiting, and a further one may wait for at most %d"
	PausedByPrefix     = "paused by "
	NoLiveToken        = "user %s has no live token that may submit with the schedule's groups"
	UserWasRevoked     = "the tokens of user %s were revoked"
	SlotsAfterRewind   = "the cluster was %s, and they may have run in the history that was dropped"
	ReplacedBySlot     = "replaced by a later run of its schedule"
)
