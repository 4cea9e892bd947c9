package scheduler

import (
	"slices"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/resource"
	"example.com/jobtracker/internal/model/statepb"
)

const (
	// avoidFor is how long a retry waits for a node other than those that it failed on.
	avoidFor = 30_000
	// spreadWidth is how many nodes a pass spreads its tasks over. After that it fills one node
	// at a time, since each node that gets any costs a message.
	spreadWidth = 64
)

// pass is the state as it would be after the placements made so far.
type pass struct {
	*Scheduler
	Input
	proposal *statepb.Schedule
	capacity resource.Amount

	slots []slot
	// mostFree is at least what any node has free, of each resource.
	mostFree   resource.Amount
	candidates map[uint64]*candidate
	// charged is what this pass has added to accounts.
	charged map[owner]fsm.QueueUse
	// holding lists the overdue tasks, for which room is kept under their limits.
	holding []*candidate
	// keptNodes counts the holds of reservations that keep room, and lentNodes those that do not yet.
	keptNodes, lentNodes int
	// owed lists the blocked jobs of queues that are below their guarantee.
	owed []*candidate
	// vainSteps counts the nodes that preferIdle has looked at without finding a better one.
	vainSteps int
}

type owner struct{ queue, user string }

// candidate is a job with tasks to place.
type candidate struct {
	fsm.Waiting
	job          *statepb.Job
	queue        *fsm.Queue
	stage        int32
	need, onNode resource.Amount
	constraints  []*api.Constraint
	avoided      []string
	// left counts the tasks that may still be placed. They are the ready ones from
	// readyFrom on, and then those never started, from position on.
	left, readyFrom, position int64
	started                   bool
	// reserved and owed are set once this pass has seen to its reservation, and has listed it for preemption.
	reserved, owed bool
}

type outcome int

const (
	placed    outcome = iota
	exhausted         // the job has no more to place
	skipped           // this task waits for another node, but the next may not
	limited           // by its queue, its user or a cluster-wide count
	noRoom
)

func newPass(s *Scheduler, in Input) *pass {
	return &pass{
		Scheduler: s, Input: in, proposal: &statepb.Schedule{}, capacity: in.View.Capacity(),
		candidates: map[uint64]*candidate{}, charged: map[owner]fsm.QueueUse{},
	}
}

func (p *pass) candidate(w fsm.Waiting) *candidate {
	if c := p.candidates[w.Job]; c != nil {
		return c
	}
	job := p.View.Job(w.Job)
	c := p.describe(job, w)
	c.stage, c.left = fsm.Runnable(job)
	c.position = job.Status.Stages[c.stage].Started
	p.size(c)
	p.candidates[w.Job] = c
	return c
}

func (p *pass) describe(job *statepb.Job, w fsm.Waiting) *candidate {
	return &candidate{Waiting: w, job: job, queue: p.View.Queues().Get(job.Status.Queue), started: job.Status.State != api.Job_PREP}
}

func (p *pass) size(c *candidate) {
	c.need, c.constraints = fsm.Need(c.job, c.stage), fsm.Constraints(c.job, c.stage)
	c.onNode, c.avoided = p.View.Queues().OnNode(c.need), p.View.Avoided(c.job, c.stage, p.Now)
}

func (p *pass) account(queue, user string) fsm.QueueUse {
	return p.View.QueueUse(queue, user).Plus(p.charged[owner{queue, user}], 1)
}

// blocks returns the limit that forbids one more task of a job.
func (p *pass) blocks(c *candidate) fsm.Block {
	return p.View.BlocksJob(p.accountsFor(c.Job), c.job, c.stage, c.need, !c.started)
}

// accountsFor counts as used what is held for other jobs' overdue tasks.
func (p *pass) accountsFor(job uint64) func(queue, user string) fsm.QueueUse {
	return func(name, user string) fsm.QueueUse {
		account := p.account(name, user)
		for _, c := range p.holding {
			if c.Job != job && (user == "" || user == c.User) && (name == "" || c.queue.Under(p.View.Queues().Get(name))) {
				account.Used = account.Used.Plus(c.need, 1)
			}
		}
		return account
	}
}

func (p *pass) charge(queue *fsm.Queue, user string, change fsm.QueueUse, sign int64) {
	for q := queue; q != nil; q = q.Parent {
		for _, key := range [...]owner{{q.Name, ""}, {q.Name, user}} {
			p.charged[key] = p.charged[key].Plus(change, sign)
		}
	}
}

// mayStart is a quick test of a job's shape that also rules out any with more memory. Preemption may yet serve one that fails it.
func (p *pass) mayStart(w fsm.Waiting) bool {
	queue, need := p.View.Queues().Get(w.Queue), resource.Amount{MilliCPU: w.MilliCPU, Memory: w.Memory}
	if need.Fits(p.mostFree) && p.View.Blocks(p.accountsFor(0), queue, w.User, need, !w.Started).Kind == "" {
		return true
	}
	if p.owedBy(queue, need) != nil {
		p.guard(w.Job, func() { p.noteUnserved(p.candidate(w)) }, func() {})
	}
	return false
}

func (p *pass) placeOne(c *candidate) outcome {
	key := fsm.TaskKey{Job: c.Job, Stage: c.stage, Index: c.readyFrom}
	index, retry := p.View.NextReady(key)
	if c.left == 0 || !retry && c.position == c.job.Status.Stages[c.stage].Tasks {
		return exhausted
	}
	// A job that has started is passed over singly, since one of the same shape behind it may be ending.
	if !p.mayGrow(c.job) && c.started {
		return exhausted
	}
	if !p.mayGrow(c.job) || p.blocks(c).Kind != "" {
		return limited
	}
	avoided := c.avoided
	if key.Index = index; retry {
		avoided = avoidedBy(p.View.Task(key), avoided)
	} else {
		key.Index = fsm.IndexAt(c.job, c.position)
	}
	target, waits := p.findAvoiding(c, avoided)
	if target == nil && !waits {
		return noRoom
	}
	if retry {
		c.readyFrom = key.Index + 1
	} else if target == nil {
		return exhausted
	} else {
		c.position++
	}
	if target == nil {
		return skipped
	}
	p.place(c, key, target, false)
	return placed
}

// avoidedBy adds the nodes on which a task has just failed, the latest last.
func avoidedBy(task *statepb.Task, avoided []string) []string {
	for _, a := range task.Attempts {
		if outcome := a.End.GetOutcome(); (fsm.OwnFailure(outcome) || outcome == api.Attempt_NODE_FAULT || outcome == api.Attempt_OUTPUT_LOST) && !slices.Contains(avoided, a.NodeId) {
			avoided = append(slices.Clip(avoided), a.NodeId)
		}
	}
	return avoided
}

// findAvoiding finds room on a node that is not avoided. If only those have room, it
// says whether to wait for another: there is one, and the wait has not been long.
func (p *pass) findAvoiding(c *candidate, avoided []string) (target *slot, waits bool) {
	allowed := func(s *slot) bool { return !slices.Contains(avoided, s.Info.Id) }
	if target = p.find(c, allowed); target != nil || len(avoided) == 0 {
		return target, false
	}
	if target = p.find(c, func(*slot) bool { return true }); target == nil {
		return nil, false
	}
	for i := range p.slots {
		if s := &p.slots[i]; allowed(s) && c.suits(s.Node) && p.stillAvoids(c) {
			return nil, true
		}
	}
	return target, false
}

func (p *pass) stillAvoids(c *candidate) bool {
	index, retry := p.View.NextReady(fsm.TaskKey{Job: c.Job, Stage: c.stage, Index: c.readyFrom})
	if !retry || len(c.avoided) > 0 {
		return true
	}
	return p.Now < avoidsUntil(p.View.Task(fsm.TaskKey{Job: c.Job, Stage: c.stage, Index: index}))
}

// avoidsUntil is for a task that has failed on some node.
func avoidsUntil(task *statepb.Task) int64 {
	last := task.Attempts[len(task.Attempts)-1]
	return last.PlacedAt + last.End.GetRunMillis() + avoidFor
}

// suits reports whether a node could run the task if it were idle.
func (c *candidate) suits(node *fsm.Node) bool {
	return c.onNode.Fits(node.Capacity) && c.mayUse(node)
}

func (c *candidate) mayUse(node *fsm.Node) bool {
	return node.Matches(c.constraints) && node.Accepts(c.job, c.stage)
}

// find takes the nodes in rotation, which spreads tasks and finds room at once while there is plenty.
// A task that needs no GPU takes a node with free GPUs only as a last resort.
func (p *pass) find(c *candidate, allowed func(*slot) bool) *slot {
	if !c.onNode.Fits(p.mostFree) {
		return nil
	}
	var lastResort *slot
	for step := range p.slots {
		i := (p.nextNode + step) % len(p.slots)
		s := &p.slots[i]
		if !c.onNode.Fits(s.free) || !p.mayPlace(c, s, allowed) {
			continue
		}
		if !c.wastesGPUs(s) {
			i = p.preferIdle(c, i, allowed)
			if p.nextNode = i; len(p.slots) <= spreadWidth || len(p.proposal.Placements) < spreadWidth {
				p.nextNode++
			}
			return &p.slots[i]
		}
		if lastResort == nil || s.free.MilliCPU > lastResort.free.MilliCPU {
			lastResort = s
		}
	}
	if lastResort == nil {
		p.mostFree = resource.Amount{}
		for i := range p.slots {
			p.mostFree = p.mostFree.Max(p.slots[i].free)
		}
	}
	return lastResort
}

// mayPlace is all that find asks of a node, but for room.
func (p *pass) mayPlace(c *candidate, s *slot, allowed func(*slot) bool) bool {
	return c.mayUse(s.Node) && allowed(s) && !p.beingCleared(s, c)
}

func (c *candidate) wastesGPUs(s *slot) bool { return c.need.GPUs == 0 && s.free.GPUs > 0 }

func (p *pass) place(c *candidate, key fsm.TaskKey, target *slot, speculative bool) {
	p.proposal.Placements = append(p.proposal.Placements, &statepb.Placement{Job: key.Job, Stage: key.Stage, Index: key.Index, NodeId: target.Info.Id, Speculative: speculative})
	p.occupy(c, target)
	c.left--
	delete(p.reservations, c.Job)
	p.starvation.notePlaced(c)
}

func (p *pass) occupy(c *candidate, target *slot) {
	target.free = target.free.Plus(c.onNode, -1)
	change := fsm.QueueUse{Used: c.need}
	if fsm.IsApplication(c.job) && c.stage == fsm.MasterStage {
		change.Masters = c.need
	}
	if !c.started {
		change.RunningJobs, c.started = 1, true
	}
	p.charge(c.queue, c.User, change, +1)
}

// speculate uses the room that is left, unless a queue waits for its guarantee.
func (p *pass) speculate() {
	if len(p.owed) > 0 {
		return
	}
	for _, key := range p.Stragglers {
		job := p.View.Job(key.Job)
		if len(p.proposal.Placements) >= maxPlacements || !p.View.MaySpeculate(key, "") || !p.mayGrow(job) {
			continue
		}
		p.guard(key.Job, func() {
			c := p.describe(job, fsm.Waiting{Shape: fsm.Shape{Queue: job.Status.Queue, User: job.Profile.User}, Job: key.Job})
			c.stage = key.Stage
			if p.size(c); p.blocks(c).Kind != "" {
				return
			}
			if target := p.find(c, func(s *slot) bool { return p.View.MaySpeculate(key, s.Info.Id) }); target != nil {
				p.place(c, key, target, true)
			}
		}, func() {})
	}
}
