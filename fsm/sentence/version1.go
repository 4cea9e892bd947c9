package sentence

// These are frozen: a log of cluster version 1 must replay to the same bytes. A test holds them.

// Credentials.
const (
	TokenExists       = "token %q exists; give each call its own request ID"
	TooManyTokens     = "the cluster knows %d tokens, which is its limit; each is forgotten 30 days after it expires or is revoked"
	NodeIsRevoked     = "node %s has been revoked; to enrol this host afresh, give it an empty data folder"
	NodeHasAnotherKey = "node %s has enrolled with another key; if that is lost, give this node manager an empty data folder"
	TooManyNodeKeys   = "the cluster knows the keys of %d nodes, which is its limit"
	NodeWasRevoked    = "node %s was revoked"
)

// Masters and containers.
const (
	MasterNotRegistered    = "%s has not registered; call RegisterMaster first"
	BadCursor              = "the cursor must be from %d to %d, not %d; pass the one from the last response"
	TooManyAvoidedNodes    = "a master may avoid at most %d nodes; use constraints on labels"
	ContainerReleased      = "its master released it"
	TooManyAskChanges      = "one call changes at most %d asks, and as many avoided nodes; spread them over several"
	AskNameTooLong         = "an ask's ID, like the name of an avoided node, is at most %d bytes"
	TooManyAsks            = "%d open asks are over the limit of %d; let one ask stand for many like containers"
	TooManyContainers      = "that would make %d containers, and one application may have %d in its life"
	BadAskCount            = "ask %.64q: the count must be from 0 to %d, not %d"
	BadAsk                 = "ask %.64q: %v"
	NoSuchMaster           = "%.64q is not the attempt of any application's master; a master finds its own in JOBTRACKER_ATTEMPT_ID"
	MasterHasEnded         = "%s has ended (%s), so it should exit"
	MasterIsStopping       = "%s is being stopped (%s), so it should exit"
	BadFinalState          = "an application finishes as SUCCEEDED, FAILED or KILLED, not as %s"
	MasterExitedUnfinished = "it exited with status 0 without finishing the application"
	ContainersMasterEnded  = "its master has ended"
)

// Specs and plans.
const (
	ArrayNeedsIndexes     = "an array needs either ranges or lines"
	TooManyRanges         = "an array of %d ranges is over the limit of %d; give the indexes as the lines of a file"
	NegativeArrayLimit    = "an array's limits on parallel tasks and failures cannot be negative"
	BadRange              = "the array range %d-%d is not valid: indexes run from 0 to 2^53, and ranges rise without overlap"
	BadArraySize          = "an array has from 1 to %d tasks, and this one would have %d"
	BadStageCount         = "a job needs a spec and 1 to %d stages"
	BadStageName          = "each stage needs a name with a first letter of its own"
	BadStage              = "stage %s: %v"
	MasterNeedsContainers = "an application is a master and its containers"
	BadArrayStage         = "an array is one stage, with a task for each index"
	BadTaskCount          = "it has %d tasks, and may have 1 to %d"
	BadStageNumbers       = "its attempts, delay or overlap are out of range"
	BadStagePosition      = "its role does not fit its position"
)

// How attempts and jobs end.
const (
	AnotherAttemptWon       = "another attempt won"
	NoRerunSuffix           = "; it may have started, and its job allows no rerun"
	TaskHasFailed           = "its task has failed"
	OutputUnfetchablePrefix = "its output could not be fetched: "
	TasksFailed             = "%d of %d %ss failed"
	FailedOnNode            = "failed on node %s: %s"
	FailedRepeatedly        = "failed %d times, last on node %s: %s"
	OnlyTaskFailed          = "the %s %s"
	ExampleFailure          = "%s; %s %d %s"
	ExitStatus              = "exit status %d"
	KilledBySignal          = "killed by signal %d"
	JobWasStopped           = "its job was stopped"
	MasterDidNotExit        = "it finished the application, and did not exit"
	NoCleanupSuffix         = "; no node was there to clean up, so its output folder may be left"
	StoppedForEarlierStage  = "stopped to make room for the tasks that it waits for"
	PreemptedPrefix         = "preempted for the guarantee of queue "
)

// Finding and changing jobs.
const (
	MayNotControlJob      = "User %s cannot perform operation ADMINISTER_JOBS on queue %s, and %s belongs to %s"
	KilledByPrefix        = "killed by "
	TooLateMasterFinished = "it is too late to kill %s: its master has finished it, and is about to exit"
	TooLateCommitting     = "it is too late to kill %s: its tasks have succeeded, and its output is being committed"
	JobHasEnded           = "%s has ended as %s, and cannot be changed"
	BadPriority           = "priority %d does not exist; use VERY_LOW to VERY_HIGH"
	CannotMoveRunning     = "%s cannot move while it runs: %s"
	CannotRetry           = "%s is %s; only a failed or killed job can be retried"
	CannotRetryYet        = "%s cannot be retried yet: %s; retry that job first"
	SetAsidePrefix        = "set aside, because scheduling it failed: "
	NoJobYet              = "user %s has no job yet"
	NoSuchJob             = "job %s does not exist"
	JobOnlyReserved       = "job %s is reserved but has not been submitted"
	JobExpired            = "job %s has expired: its record was removed at the end of its retention"
)

// Submissions.
const (
	DependencyUnmet    = "its dependency can no longer be met: it was to run after the %s of %s, which ended as %s"
	BadDependency      = "cannot wait for another job: %s"
	TooManyReservedIDs = "%d job IDs are reserved and unused, which is the limit; submit without reserving one"
	KeyConflict        = "key %q belongs to %s, which has a different spec; use a new key for a new job"
	IDReservedByOther  = "%s is reserved by another user; reserve an ID of your own"
	IDNotReserved      = "%s; reserve a new ID, or submit without one"
	IDConflict         = "%s exists, with a different spec or user; reserve a new ID"
	QueueIsStopped     = "Queue %q is stopped and takes no new jobs; use another, or ask an operator to open it"
	MayNotSubmit       = "User %s cannot perform operation SUBMIT_JOB on queue %s; ask an operator to add you to its submit list"
	QueueBacklogFull   = "queue %s has %d waiting jobs, which is its limit; submit again when some have started"
	UserBacklogFull    = "user %s has %d waiting jobs in queue %s, which is its limit for a user; submit again when some have started"
	TooManyJobs        = "the cluster has %d unfinished jobs, which is its limit; submit again later, or use one array in place of many jobs"
	TooManyKeys        = "the cluster remembers %d keys, which is its limit; each lasts a day, so submit later or without one"
	TooManyWebhooks    = "%d webhooks are undelivered, which is the limit; submit later or without one"
)

// Staged files.
const (
	BadFileName     = "a file is named by its SHA-256, in 64 lower-case hex digits, and its size"
	FileTooLarge    = "a file of %s is over the limit of %s; put it on shared storage and pass its path"
	WrongFileSize   = "file %s was announced with %d bytes, not %d"
	LeaseEnded      = "the lease on file %.64s ended during its upload; lease and send it again"
	FileNotUploaded = "file %.64s has not been uploaded, or its lease has ended; upload it and submit again"
	StagingFull     = "the servers hold %d files of %s for jobs, and the limits are %d and %s; put large files on shared storage"
)

// Any command.
const (
	RequestIDReused = "request ID %q was used for another call; give each call its own"
	TooManyRequests = "%d changes in five minutes is the limit; submit in batches"
	InternalFault   = "the servers could not apply this call, and nothing changed; this is a fault in jobtracker, and their logs have the details"
)

// Nodes.
const (
	NodeNeedsName         = "a node needs an ID and a name"
	TooManyNodes          = "the cluster knows %d nodes, which is its limit"
	NodeIsOldCopy         = "node %s has started since this copy of its data folder was made; give this node manager an empty folder and a name of its own"
	NodeNameTaken         = "the name %s belongs to the node at %s; give this one another with --name"
	NodeCameBackEmpty     = "node %s came back with an empty data folder"
	NodeRestarted         = "node %s restarted without it"
	OutputLostSuffix      = ", and its output with it"
	NoSuchNode            = "node %.64q does not exist; `jobtracker node list` shows those that do"
	BadDrainDeadline      = "a drain's deadline must be from 0 to 7 days"
	NodeWasDrained        = "node %s was drained"
	NodeIsPresent         = "node %s has not left and is not lost; stop its node manager, and forget it once `jobtracker node list` says so"
	RefundedSuffix        = ", on a node that was then taken out"
	NodeFaultsAtVersion1  = "it could not run %d tasks in a row, the last because: %s"
	QuickFailuresOnlyHere = "%d tasks in a row failed on it at once, such as %s, while the same programs succeeded on other nodes"
	NodeWasLost           = "node %s was lost"
	NodeLeft              = "node %s left"
)

// Queues.
const (
	NoSuchQueue            = "Queue %.64q does not exist; the queues are: %s"
	QueueHasChildren       = "Queue %q holds other queues and no jobs; use one of: %s"
	AndMore                = "and more"
	BadQueueCount          = "a cluster has from 1 to %d queues, not %d"
	BadClusterCounts       = "the cluster's counts: %w"
	BadQueue               = "queue %.64q: %w"
	QueueNamedTwice        = "there are two queues named %q; a name must be unique in the whole tree"
	NoSuchParent           = "queue %q: its parent %.64q does not exist"
	QueueCycle             = "some queues are their own ancestors"
	QueueTooDeep           = "queue %q is more than %d levels deep"
	QueueIsBusy            = "queue %q is busy, with %d running and %d waiting jobs, so it can neither go nor get children; keep it as stopped until they end, or move or kill them"
	BadQueueName           = "a name has 1 to 64 letters, digits, - and _, and is not \"root\""
	BadWeight              = "the weight must be from 0.001 to 1000000, not %v"
	BadMasterShare         = "the masters' share must be from 0 to 100%%, not %v"
	NegativeJobLimit       = "a limit on jobs cannot be negative"
	BadShare               = "a share is either a percentage from 0 to 100 or amounts"
	DefaultTaskHasCounts   = "the default task can have CPUs, memory and GPUs, but no named counts"
	DefaultTaskTooLarge    = "its default task is larger than its largest"
	GuaranteeAboveMaximum  = "its guarantee is above its maximum"
	GuaranteesAboveCluster = "guarantees add up to %.6g%%, which is more than the cluster"
	GuaranteesAboveParent  = "the guarantees below queue %q add up to more than its own guarantee or maximum"
	QueueFieldChanged      = "~ %s: %s %s -> %s"
	ClusterCountsChanged   = "~ cluster: counts %s -> %s"
	UsersAndGroups         = "users %v groups %v"
)

// Limits that a task meets.
const (
	QueuePrefix            = "queue "
	UserInQueue            = "user %s in queue %s"
	TheCluster             = "the cluster"
	MastersAtLimit         = "the masters of %s use %s of the %s that masters may, and this one needs %s more"
	RunningJobsAtLimit     = "%s is at its limit on running jobs: %d of %d"
	CountAtLimit           = "%d of the cluster's %d %s are in use, and it needs %d"
	UseAtMaximum           = "%s uses %s of its maximum of %s, and this needs %s more"
	TaskTooLarge           = "each %s needs %s, but %s"
	ATask                  = "a task"
	TheWholeQueue          = "the whole queue"
	AUser                  = "a user"
	QueueAllowsLess        = "queue %s allows %s at most %s; ask for less, or use another queue"
	ClusterHasFewer        = "the cluster has %d; ask for less"
	NoNodeFits             = "%s; ask for less, or submit with --wait-for-node to wait for such a node"
	NodeWithPrefix         = "node with "
	NoSuchKindOfNodePrefix = "there is no "
	LargestNodeTooSmall    = "each %s needs %s, but the largest %s has %s"
	NoNodeHasAll           = "each %s needs %s, and no one %s has all of that"
)

// After a restore or a recovery.
const (
	HeldAfterRewind       = "the cluster was %s, and this job may have gone further since; check, then release or kill it"
	FileLostInRewind      = "the cluster was %s, and one of this job's files was lost; kill it and submit it again"
	NodeAbsentAfterRewind = "the cluster was %s, and it has not joined since"
)
