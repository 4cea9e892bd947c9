package fsm

// millis is a time on the replicated clock, or a span of it.
type millis = int64

const (
	second = millis(1000)
	minute = 60 * second
	hour   = 60 * minute
	day    = 24 * hour
)

// Every replica must decide alike, so a change to any of these needs a new cluster version.
const (
	// keyLife is the least that a user's key lasts, so that a nightly script can be run again. It also lasts as long as its job.
	keyLife = day
	// requestLife is well past the minute for which the SDK may repeat a call.
	requestLife = 5 * minute
	// reservedIDLife lets a client upload its files between reserving an ID and submitting, however slowly.
	reservedIDLife = day
	// leaseLife is time enough to upload the largest file over a slow link.
	leaseLife = hour
	// deliveryLife lets a receiver be down for a night.
	deliveryLife = day
	// goneNodeLife keeps a lost node in the list until an operator has had a working day to see it.
	goneNodeLife = 7 * day
	// minRetention lets those who wait for a job see its end, however many jobs end after it.
	minRetention = minute

	// stallTimeout is how long a stage may wait for room that its own job's later stage has. Any other room comes within a few passes.
	stallTimeout = 2 * second
	// cleanupTimeout is how long a stopped job waits for a node to clean up on, and a finished application for its
	// master's exit. It outlasts a node's restart.
	cleanupTimeout = 2 * minute
	// defaultGrace lets a program flush its files after SIGTERM.
	defaultGrace = 10 * second
	// maxRetryDelay keeps the doubled delays from outlasting the fault that they wait for.
	maxRetryDelay = 10 * minute
	// preemptionGrace is short, since a queue waits for its guarantee meanwhile.
	preemptionGrace = 5 * second

	// The sizes of the tables that users share.
	MaxKeys        = 10_000_000
	MaxRequests    = 10_000_000
	MaxReservedIDs = 100_000
	MaxDeliveries  = 1_000_000
	MaxFiles       = 1_000_000
	MaxStagedBytes = 64 << 30
	MaxSchedules   = 100_000

	// MaxSteps is the size of the largest workflow, whose jobs one entry makes.
	MaxSteps = 5_000
	// maxRetriedDependents counts their steps too.
	maxRetriedDependents = 20_000
	// A user's schedules divide slotRecordsPerUser among them, and each keeps between these two.
	slotRecordsPerUser = 50_000
	minSlotRecords     = 20
	maxSlotRecords     = 2_000
	maxSlotReasonBytes = 512
	// maxRunsAhead is how many runs one that was asked for may wait for.
	maxRunsAhead = 10

	maxNodes       = 50_000
	maxQueues      = 2_000
	maxQueueDepth  = 8
	maxJobCounters = 1_000
	maxAsks        = 1_000
	// maxAvoidedNodes is low because each placement of a container reads them all.
	maxAvoidedNodes = 1_000
	// maxChangesPerCall lets one call replace all asks, or all avoided nodes, with others.
	maxChangesPerCall = 2_000
	maxAskedNameBytes = 256
	// maxNotices is how many a master may leave unread before it gets no more containers.
	maxNotices           = 10_000
	defaultMasterPercent = 50
	// MaxFileBytes is the size of the largest staged file.
	MaxFileBytes = 1 << 30
	// MaxStageTasks is the size of the largest stage, and so of the largest array.
	MaxStageTasks = 10_000_000
	// EventWindow is how many of the latest events are kept.
	EventWindow = 100_000
	// minEventBytes is the room that they have however little history is kept.
	minEventBytes = 256 << 10

	// detailedTasks bounds the succeeded, and the failed, tasks of a stage whose attempts are kept.
	detailedTasks = 10_000
	keptAttempts  = 12
	keptTails     = 100
	// maxNodeFailures ends a task that seems to take its nodes down with it.
	maxNodeFailures = 20
	// timersPerEntry keeps one entry's work short when many deadlines fall together.
	timersPerEntry = 4096
)
