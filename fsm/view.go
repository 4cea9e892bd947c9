package fsm

import (
	"cmp"
	"strings"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/resource"
	"example.com/jobtracker/internal/model/statepb"
)

// View is the whole state after one log entry.
type View struct {
	meta        *statepb.Meta
	queues      *Queues
	nodes       table[string, *Node]
	jobs        table[uint64, *statepb.Job]
	tasks       table[TaskKey, *statepb.Task]
	keys        table[names, *statepb.Key]
	requests    table[names, *statepb.Request]
	reservedIDs table[uint64, *statepb.Reservation]
	files       table[string, *statepb.File]
	outbox      table[uint64, *statepb.Delivery]
	tokens      table[string, *statepb.Token]
	nodeKeys    table[string, *statepb.NodeKey]
	uids        table[string, *statepb.Account]
	streaks     table[streakKey, *statepb.Streak]
	tallies     table[uint64, *statepb.Tally]
	segments    table[segmentKey, *statepb.Segment]
	rows        table[AttemptKey, *statepb.Row]
	schedules   table[uint64, *Schedule]
	slots       table[slotKey, *statepb.Slots]
	// The calendar is nil at cluster version 1.
	calendar     *statepb.UsageCalendar
	usagePeriods table[periodKey, usagePeriod]
	usageSheets  table[sheetKey, *statepb.UsageSheet]
	// events end at meta.LastEvent. Views share the array, and a fork writes only past their ends.
	events []*statepb.Event

	// All below is derived from the records above. A new table must also be listed in newView and in fork.
	sums sums

	// Of jobs.
	askedByUser    set[userJob]
	unaskedByUser  set[userJob]
	skippedFor     set[numberedJob] // by the job whose success was needed
	itemsWanted    set[uint64]
	dependents     table[numberedJob, conditions] // by the job that is waited for
	waitingByRank  set[waitingKey]
	waitingByShape set[waitingKey]
	finished       set[numberedJob] // history, by the time of each end
	finishedByUser set[userEnd]

	// Of tasks and attempts.
	ready      set[TaskKey] // those that wait for another attempt, and whose delay is over
	live       set[AttemptKey]
	liveOnNode set[nodeAttempt]
	masters    set[uint64] // the jobs whose master is live
	outputs    set[nodeAttempt]
	keptWins   table[win, TaskKey]

	// Of schedules.
	scheduleNames table[names, uint64] // by user and name
	dueSchedules  set[slotKey]
	waitingSlots  set[slotKey]
	runs          set[runKey] // those that have not ended
	// Of nodes.
	nodeNames        table[string, string] // to IDs
	suspects         set[string]
	unmatchedStreaks set[streakKey]
	longStreaks      set[streakKey]

	// Of users and queues.
	queueUse       table[names, *QueueUse]
	consumption    table[string, *Consumption]
	historyByItems set[consumer]
	historyByBytes set[consumer]
	uidOwners      table[uint32, *statepb.Account]

	// Deadlines: those that users wait for, those that only tidy up, and jobs with dependents left to notify.
	timers, expiries, notifying set[timer]

	// stuck holds the deadlines that the last entry left overdue, because firing them panicked.
	// Each entry finds them anew, so a replica that was restored from a snapshot does as the others do.
	stuck []timer

	// These are used only by the goroutine that writes.
	interner *interner
	// ownQueueUse and ownConsumption hold what this view has copied already, and so may change in place.
	ownQueueUse    map[names]*QueueUse
	ownConsumption map[string]*Consumption
	// generation counts the forks that led to this view, which may change in place the nodes of its own.
	generation uint64
}

type sums struct {
	present, known resource.Amount // the capacity of nodes
	jobsByState    [api.Job_KILLED + 1]int64
	held           Consumption
	stagedBytes    int64
	storedRefs     int64
	eventBytes     int64
}

func newView() *View {
	queues, _ := compileQueues(&api.QueueConfig{Queues: []*api.Queue{{Name: DefaultQueue}}})
	return &View{
		meta:             &statepb.Meta{ClusterVersion: firstVersion, Epoch: 1},
		queues:           queues,
		interner:         &interner{},
		nodes:            newTable[string, *Node](strings.Compare),
		jobs:             newTable[uint64, *statepb.Job](cmp.Compare),
		tasks:            newTable[TaskKey, *statepb.Task](compareTasks),
		keys:             newTable[names, *statepb.Key](compareNames),
		requests:         newTable[names, *statepb.Request](compareNames),
		reservedIDs:      newTable[uint64, *statepb.Reservation](cmp.Compare),
		files:            newTable[string, *statepb.File](strings.Compare),
		outbox:           newTable[uint64, *statepb.Delivery](cmp.Compare),
		tokens:           newTable[string, *statepb.Token](strings.Compare),
		nodeKeys:         newTable[string, *statepb.NodeKey](strings.Compare),
		uids:             newTable[string, *statepb.Account](strings.Compare),
		uidOwners:        newTable[uint32, *statepb.Account](cmp.Compare),
		queueUse:         newTable[names, *QueueUse](compareNames),
		nodeNames:        newTable[string, string](strings.Compare),
		suspects:         newSet[string](strings.Compare),
		askedByUser:      newSet(compareUserJobs),
		unaskedByUser:    newSet(compareUserJobs),
		skippedFor:       newSet(compareNumberedJobs),
		itemsWanted:      newSet[uint64](cmp.Compare),
		schedules:        newTable[uint64, *Schedule](cmp.Compare),
		slots:            newTable[slotKey, *statepb.Slots](compareSlots),
		scheduleNames:    newTable[names, uint64](compareNames),
		dueSchedules:     newSet(compareSlotsByTime),
		waitingSlots:     newSet(compareSlots),
		runs:             newSet(compareRuns),
		streaks:          newTable[streakKey, *statepb.Streak](compareStreaks),
		tallies:          newTable[uint64, *statepb.Tally](cmp.Compare),
		segments:         newTable[segmentKey, *statepb.Segment](compareUserJobs),
		rows:             newTable[AttemptKey, *statepb.Row](compareAttempts),
		usagePeriods:     newTable[periodKey, usagePeriod](comparePeriods),
		usageSheets:      newTable[sheetKey, *statepb.UsageSheet](compareSheets),
		unmatchedStreaks: newSet(compareStreaksByProgram),
		longStreaks:      newSet(compareStreaksByProgram),
		consumption:      newTable[string, *Consumption](strings.Compare),
		finishedByUser:   newSet(compareUserEnds),
		historyByItems:   newSet(compareConsumers),
		historyByBytes:   newSet(compareConsumers),
		notifying:        newSet(compareTimers),
		dependents:       newTable[numberedJob, conditions](compareNumberedJobs),
		finished:         newSet(compareNumberedJobs),
		waitingByRank:    newSet(compareByRank),
		waitingByShape:   newSet(compareByShape),
		ready:            newSet(compareTasks),
		live:             newSet(compareAttempts),
		masters:          newSet[uint64](cmp.Compare),
		liveOnNode:       newSet(compareNodeAttempts),
		outputs:          newSet(compareNodeAttempts),
		keptWins:         newTable[win, TaskKey](compareWins),
		timers:           newSet(compareTimers),
		expiries:         newSet(compareTimers),
	}
}

// fork returns a copy whose tables can be written, until it is frozen. Only the applying goroutine may call it.
func (v *View) fork() *View {
	f := *v
	f.ownQueueUse, f.ownConsumption, f.generation = nil, nil, v.generation+1
	f.nodes.latest, f.jobs.latest, f.tasks.latest = &lookup[string, *Node]{}, &lookup[uint64, *statepb.Job]{}, &lookup[TaskKey, *statepb.Task]{}
	for _, t := range [...]interface{ detach() }{
		&f.nodes, &f.jobs, &f.tasks, &f.keys, &f.requests, &f.reservedIDs, &f.files, &f.outbox, &f.tokens, &f.nodeKeys, &f.uids, &f.uidOwners,
		&f.queueUse, &f.nodeNames, &f.suspects, &f.askedByUser, &f.dependents, &f.finished, &f.waitingByRank, &f.waitingByShape,
		&f.ready, &f.live, &f.masters, &f.liveOnNode, &f.outputs, &f.keptWins, &f.timers, &f.expiries, &f.notifying,
		&f.streaks, &f.tallies, &f.unmatchedStreaks, &f.longStreaks, &f.consumption, &f.finishedByUser, &f.historyByItems, &f.historyByBytes,
		&f.segments, &f.rows, &f.usagePeriods, &f.usageSheets,
		&f.unaskedByUser, &f.skippedFor, &f.itemsWanted, &f.schedules, &f.slots, &f.scheduleNames, &f.dueSchedules, &f.waitingSlots, &f.runs,
	} {
		t.detach()
	}
	return &f
}

// freeze makes a fork safe for concurrent readers, by dropping the caches that a read would write.
func (v *View) freeze() { v.nodes.latest, v.jobs.latest, v.tasks.latest = nil, nil, nil }
