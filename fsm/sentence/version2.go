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
)
