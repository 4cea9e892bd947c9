package fsm

import (
	"cmp"
	"iter"
	"math"
	"slices"
	"strconv"
	"strings"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm/sentence"
	"example.com/jobtracker/internal/model/ids"
	"example.com/jobtracker/internal/model/resource"
	"example.com/jobtracker/internal/model/statepb"
)

// View is the whole state after one log entry.
type View struct {
	meta         *statepb.Meta
	queues       *Queues
	nodes        table[string, *Node]
	jobs         table[uint64, *statepb.Job]
	tasks        table[TaskKey, *statepb.Task]
	keys         table[names, *statepb.Key]
	requests     table[names, *statepb.Request]
	reservations table[uint64, *statepb.Reservation]
	files        table[string, *statepb.File]
	outbox       table[uint64, *statepb.Delivery]
	tokens       table[string, *statepb.Token]
	nodeKeys     table[string, *statepb.NodeKey]
	uids         table[string, *statepb.Account]
	streaks      table[streakKey, *statepb.Streak]
	tallies      table[uint64, *statepb.Tally]
	// events end at meta.LastEvent. Views share the array, and a fork writes only past their ends.
	events []*statepb.Event

	// Derived from the above.
	sums             sums
	accounts         table[names, *QueueUse]
	nodeNames        table[string, string]
	uidOwners        table[uint32, *statepb.Account]
	suspects         set[string]
	byUser           set[userJob]
	holdings         table[string, *Consumption]
	dependents       table[numberedJob, conditions]
	finished         set[numberedJob]
	finishedByUser   set[userEnd]
	historyByItems   set[holder]
	historyByBytes   set[holder]
	unmatchedStreaks set[streakKey]
	longStreaks      set[streakKey]
	telling          set[timer]
	line             set[place]
	shapes           set[place]
	ready            set[TaskKey]
	live             set[AttemptKey]
	masters          set[uint64]
	liveOnNode       set[nodeAttempt]
	outputs          set[nodeAttempt]
	keptWins         table[win, TaskKey]
	timers           set[timer]
	expiries         set[timer]

	// stuck holds the deadlines that the last entry left overdue, because passing them panicked.
	// Each entry finds them anew, so a replica that was restored from a snapshot does as the others do.
	stuck []timer

	// These are used only by the goroutine that writes.
	interner *interner
	// charged and ownHoldings hold what this view has copied already, and so may change in place.
	charged     map[names]*QueueUse
	ownHoldings map[string]*Consumption
	// generation counts the forks that led to this view, which may change in place the nodes of its own.
	generation uint64
}

type sums struct {
	present, known resource.Amount // the capacity of nodes
	jobsByState    [api.Job_KILLED + 1]int64
	held           Consumption
	stagedBytes    int64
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
		reservations:     newTable[uint64, *statepb.Reservation](cmp.Compare),
		files:            newTable[string, *statepb.File](strings.Compare),
		outbox:           newTable[uint64, *statepb.Delivery](cmp.Compare),
		tokens:           newTable[string, *statepb.Token](strings.Compare),
		nodeKeys:         newTable[string, *statepb.NodeKey](strings.Compare),
		uids:             newTable[string, *statepb.Account](strings.Compare),
		uidOwners:        newTable[uint32, *statepb.Account](cmp.Compare),
		accounts:         newTable[names, *QueueUse](compareNames),
		nodeNames:        newTable[string, string](strings.Compare),
		suspects:         newTable[string, struct{}](strings.Compare),
		byUser:           newTable[userJob, struct{}](compareUserJobs),
		streaks:          newTable[streakKey, *statepb.Streak](compareStreaks),
		tallies:          newTable[uint64, *statepb.Tally](cmp.Compare),
		unmatchedStreaks: newTable[streakKey, struct{}](compareStreaksByProgram),
		longStreaks:      newTable[streakKey, struct{}](compareStreaksByProgram),
		holdings:         newTable[string, *Consumption](strings.Compare),
		finishedByUser:   newTable[userEnd, struct{}](compareUserEnds),
		historyByItems:   newTable[holder, struct{}](compareHolders),
		historyByBytes:   newTable[holder, struct{}](compareHolders),
		telling:          newTable[timer, struct{}](compareTimers),
		dependents:       newTable[numberedJob, conditions](compareNumberedJobs),
		finished:         newTable[numberedJob, struct{}](compareNumberedJobs),
		line:             newTable[place, struct{}](compareInLine),
		shapes:           newTable[place, struct{}](compareByShape),
		ready:            newTable[TaskKey, struct{}](compareTasks),
		live:             newTable[AttemptKey, struct{}](compareAttempts),
		masters:          newTable[uint64, struct{}](cmp.Compare),
		liveOnNode:       newTable[nodeAttempt, struct{}](compareNodeAttempts),
		outputs:          newTable[nodeAttempt, struct{}](compareNodeAttempts),
		keptWins:         newTable[win, TaskKey](compareWins),
		timers:           newTable[timer, struct{}](compareTimers),
		expiries:         newTable[timer, struct{}](compareTimers),
	}
}

// fork returns a copy whose tables can be written, until it is sealed. Only the applying goroutine may call it.
func (v *View) fork() *View {
	f := *v
	f.charged, f.ownHoldings, f.generation = nil, nil, v.generation+1
	f.nodes.latest, f.jobs.latest, f.tasks.latest = &lookup[string, *Node]{}, &lookup[uint64, *statepb.Job]{}, &lookup[TaskKey, *statepb.Task]{}
	for _, t := range [...]interface{ detach() }{
		&f.nodes, &f.jobs, &f.tasks, &f.keys, &f.requests, &f.reservations, &f.files, &f.outbox, &f.tokens, &f.nodeKeys, &f.uids, &f.uidOwners,
		&f.accounts, &f.nodeNames, &f.suspects, &f.byUser, &f.dependents, &f.finished, &f.line, &f.shapes,
		&f.ready, &f.live, &f.masters, &f.liveOnNode, &f.outputs, &f.keptWins, &f.timers, &f.expiries, &f.telling,
		&f.streaks, &f.tallies, &f.unmatchedStreaks, &f.longStreaks, &f.holdings, &f.finishedByUser, &f.historyByItems, &f.historyByBytes,
	} {
		t.detach()
	}
	return &f
}

// seal makes a fork safe for concurrent readers.
func (v *View) seal() { v.nodes.latest, v.jobs.latest, v.tasks.latest = nil, nil, nil }

// Meta returns the index, the clocks and the counters.
func (v *View) Meta() *statepb.Meta { return v.meta }

// Queues returns the queue tree.
func (v *View) Queues() *Queues { return v.queues }

// JobsInState counts the jobs that are kept.
func (v *View) JobsInState(state api.Job_State) int64 { return v.sums.jobsByState[state] }

// Job returns a job by its sequence number, or nil.
func (v *View) Job(seq uint64) *statepb.Job { return v.jobs.get(seq) }

// JobsBefore yields jobs, newest first, from below a sequence number. A user narrows them to that user's.
func (v *View) JobsBefore(seq uint64, user string) iter.Seq[*statepb.Job] {
	return func(yield func(*statepb.Job) bool) {
		if user == "" {
			for _, job := range v.jobs.downFrom(seq - 1) {
				if !yield(job) {
					return
				}
			}
			return
		}
		for key := range v.byUser.downFrom(userJob{user, seq - 1}) {
			if key.user != user || !yield(v.jobs.get(key.job)) {
				return
			}
		}
	}
}

// FindJob returns the job that a user means by an ID, a bare sequence number or "last".
func (v *View) FindJob(ref, user string) (*statepb.Job, *api.Error) {
	if ref == "last" {
		for job := range v.JobsBefore(math.MaxUint64, user) {
			return job, nil
		}
		return nil, refuse(api.Error_NOT_FOUND, sentence.NoJobYet, user)
	}
	id, err := ids.ParseJob(ref)
	if seq, notBare := strconv.ParseUint(ref, 10, 63); notBare == nil {
		id = ids.Job{Stamp: v.meta.Stamp, Seq: seq}
		if job := v.jobs.get(seq); job != nil {
			return job, nil
		}
	} else if err != nil {
		return nil, refuse(api.Error_INVALID, "%v", err)
	}
	switch job := v.jobs.get(id.Seq); {
	case job != nil && job.Profile.Stamp == id.Stamp:
		return job, nil
	case id.Stamp != v.meta.Stamp || id.Seq == 0 || id.Seq > v.meta.LastJob:
		return nil, refuse(api.Error_NOT_FOUND, sentence.NoSuchJob, id)
	case v.reservations.get(id.Seq) != nil:
		return nil, refuse(api.Error_NOT_FOUND, sentence.JobOnlyReserved, id)
	}
	return nil, refuse(api.Error_EXPIRED, sentence.JobExpired, id)
}

// Task returns a task's record, or nil if it has none.
func (v *View) Task(key TaskKey) *statepb.Task { return v.tasks.get(key) }

// Tasks yields the records of one job's tasks, from a key on.
func (v *View) Tasks(from TaskKey) iter.Seq[*statepb.Task] {
	return v.tasks.span(from, func(key TaskKey) bool { return key.Job == from.Job })
}

// Winners returns the first tasks of an unfinished job's stage whose standing wins are numbered from a number on, in that order.
func (v *View) Winners(job *statepb.Job, stage int32, from uint64, limit int) (won []*statepb.Task) {
	seq := job.Profile.Seq
	// Only a stage that keeps its output is asked about while it runs, after every win, so only that has an index.
	if job.Profile.Plan[stage].KeepsOutput {
		for key := range v.keptWins.span(win{seq, from, stage}, func(w win) bool { return w.job == seq && w.stage == stage && len(won) < limit }) {
			won = append(won, v.tasks.get(key))
		}
		return won
	}
	for task := range v.tasks.span(TaskKey{Job: seq, Stage: stage}, func(key TaskKey) bool { return key.Job == seq && key.Stage == stage }) {
		if task.Win >= max(from, 1) {
			won = append(won, task)
		}
	}
	slices.SortFunc(won, func(a, b *statepb.Task) int { return cmp.Compare(a.Win, b.Win) })
	return won[:min(len(won), limit)]
}

// Attempt returns an attempt's record, or nil.
func (v *View) Attempt(key AttemptKey) *statepb.Attempt {
	return attemptOf(v.tasks.get(key.TaskKey), key.Number)
}

// FindAttempt returns the key for an attempt's ID, if its job and stage exist.
func (v *View) FindAttempt(id string) (AttemptKey, bool) {
	parsed, err := ids.ParseAttempt(id)
	if job := v.jobs.get(parsed.Job.Seq); err == nil && job != nil && job.Profile.Stamp == parsed.Job.Stamp {
		for stage, plan := range job.Profile.Plan {
			if plan.Name[0] == parsed.Stage {
				return AttemptKey{TaskKey{parsed.Job.Seq, parsed.Index, int32(stage)}, parsed.Number}, true
			}
		}
	}
	return AttemptKey{}, false
}

// Live yields every attempt that has not ended, by job.
func (v *View) Live() iter.Seq[AttemptKey] { return v.live.keys(AttemptKey{}, always) }

// LiveInJob yields a job's attempts that have not ended.
func (v *View) LiveInJob(seq uint64) iter.Seq[AttemptKey] {
	return v.live.keys(AttemptKey{TaskKey: TaskKey{Job: seq}}, func(key AttemptKey) bool { return key.Job == seq })
}

// LiveOnNode yields a node's attempts that have not ended.
func (v *View) LiveOnNode(id string) iter.Seq[AttemptKey] { return onNode(v.liveOnNode, id) }

func onNode(index set[nodeAttempt], id string) iter.Seq[AttemptKey] {
	return func(yield func(AttemptKey) bool) {
		for key := range index.from(nodeAttempt{node: id}) {
			if key.node != id || !yield(key.AttemptKey) {
				return
			}
		}
	}
}
