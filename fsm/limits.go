package fsm

import "time"

// Every replica must decide alike, so a change to any of these needs a new cluster version.
const (
	// keyLife is the least that a user's key lasts; it also lasts as long as its job.
	keyLife = millis(24 * time.Hour / time.Millisecond)
	// requestLife is well past the minute for which the SDK may repeat a call.
	requestLife     = millis(5 * time.Minute / time.Millisecond)
	reservationLife = keyLife
	leaseLife       = millis(time.Hour / time.Millisecond)
	deliveryLife    = keyLife
	goneNodeLife    = 7 * keyLife
	// minRetention lets those who wait for a job see its end, however many jobs end after it.
	minRetention = millis(time.Minute / time.Millisecond)

	// stallPatience is how long a stage may wait for room that its own job's later stage holds.
	stallPatience = millis(2 * time.Second / time.Millisecond)
	// cleanupPatience is how long a stopped job waits for a node to clean up on, and a finished application for its master's exit.
	cleanupPatience = millis(2 * time.Minute / time.Millisecond)
	defaultGrace    = millis(10 * time.Second / time.Millisecond)
	maxRetryDelay   = millis(10 * time.Minute / time.Millisecond)
	preemptionGrace = millis(5 * time.Second / time.Millisecond)

	// The sizes of the tables that users share.
	MaxKeys        = 10_000_000
	MaxRequests    = 10_000_000
	MaxReservedIDs = 100_000
	MaxDeliveries  = 1_000_000
	MaxFiles       = 1_000_000
	MaxStagedBytes = 64 << 30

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
	// maxNotices is how much news a master may leave unread before it gets no more containers.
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

// millis is a time on the replicated clock, or a span of it.
type millis = int64
