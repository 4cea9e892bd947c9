package scheduler

import (
	"slices"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/describe"
	"example.com/jobtracker/internal/model/resource"
	"example.com/jobtracker/internal/model/statepb"
)

const (
	// avoidFor is how long a retry waits for a node other than those that it failed on. Most tasks there end sooner.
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

	nodes []openNode
	// mostFree is at least what any node has free, of each resource.
	mostFree   resource.Amount
	candidates map[uint64]*candidate
	// addedUse is what this pass has added to the use of queues and users.
	addedUse map[owner]fsm.QueueUse
	// keptUnderLimits lists the overdue tasks, for which room is kept under their limits.
	keptUnderLimits []*candidate
	// keptNodes counts the reserved nodes on which room is kept, and lentNodes those whose room is still lent.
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
		candidates: map[uint64]*candidate{}, addedUse: map[owner]fsm.QueueUse{},
	}
}

// candidate returns the same one for a job throughout the pass.
func (p *pass) candidate(w fsm.Waiting) *candidate {
	if c := p.candidates[w.Job]; c != nil {
		return c
	}
	job := p.View.Job(w.Job)
	stage, tasks := fsm.Runnable(job)
	c := p.newCandidate(job, stage, w)
	c.left, c.position = tasks, job.Status.Stages[stage].Started
	p.candidates[w.Job] = c
	return c
}

func (p *pass) newCandidate(job *statepb.Job, stage int32, w fsm.Waiting) *candidate {
	queues, need := p.View.Queues(), fsm.Need(job, stage)
	return &candidate{
		Waiting: w, job: job, stage: stage, queue: queues.Get(job.Status.Queue), started: job.Status.State != api.Job_PREP,
		need: need, onNode: queues.OnNode(need), constraints: fsm.Constraints(job, stage), avoided: p.View.Avoided(job, stage, p.Now),
	}
}

func (p *pass) queueUse(queue, user string) fsm.QueueUse {
	return p.View.QueueUse(queue, user).Plus(p.addedUse[owner{queue, user}], 1)
}

// blocks returns the limit that forbids one more task of a job.
func (p *pass) blocks(c *candidate) fsm.Block {
	return p.View.BlocksJob(p.queueUseFor(c.Job), c.job, c.stage, c.need, !c.started)
}

// queueUseFor counts as used what is kept for other jobs' overdue tasks.
func (p *pass) queueUseFor(job uint64) func(queue, user string) fsm.QueueUse {
	return func(name, user string) fsm.QueueUse {
		use := p.queueUse(name, user)
		for _, c := range p.keptUnderLimits {
			if c.Job != job && (user == "" || user == c.User) && (name == "" || c.queue.Under(p.View.Queues().Get(name))) {
				use.Used = use.Used.Plus(c.need, 1)
			}
		}
		return use
	}
}

func (p *pass) charge(queue *fsm.Queue, user string, change fsm.QueueUse, sign int64) {
	for q := queue; q != nil; q = q.Parent {
		for _, key := range [...]owner{{q.Name, ""}, {q.Name, user}} {
			p.addedUse[key] = p.addedUse[key].Plus(change, sign)
		}
	}
}

// mayStart is a quick test of a job's shape that also rules out any with more memory. Preemption may yet serve one that fails it.
func (p *pass) mayStart(w fsm.Waiting) bool {
	queue, need := p.View.Queues().Get(w.Queue), resource.Amount{MilliCPU: w.MilliCPU, Memory: w.Memory}
	if need.Fits(p.mostFree) && p.View.Blocks(p.queueUseFor(0), queue, w.User, need, !w.Started).Kind == "" {
		return true
	}
	if p.guaranteeCovering(queue, need) != nil {
		p.recovering(w.Job, func() { p.noteUnserved(p.candidate(w)) })
	}
	return false
}

// placeOne places a job's next task: one that waits to be tried again, or else the next that has never started.
func (p *pass) placeOne(c *candidate) outcome {
	key := fsm.TaskKey{Job: c.Job, Stage: c.stage, Index: c.readyFrom}
	index, retry := p.View.NextReady(key)
	if c.left == 0 || !retry && c.position == c.job.Status.Stages[c.stage].Tasks {
		return exhausted
	}
	// A job that has started is skipped by itself, since one of the same shape behind it may be ending.
	if !p.mayGrow(c.job) && c.started {
		return exhausted
	}
	if !p.mayGrow(c.job) || p.blocks(c).Kind != "" {
		return limited
	}
	avoided := c.avoided
	if retry {
		key.Index = index
		avoided = avoidedBy(p.View.Task(key), avoided)
	} else {
		key.Index = fsm.IndexAt(c.job, c.position)
	}
	target, waits := p.findAvoiding(c, avoided)
	switch {
	case target == nil && !waits:
		return noRoom
	case target == nil && retry:
		c.readyFrom = key.Index + 1
		return skipped
	case target == nil:
		return exhausted // New tasks start in order, so the rest wait with this one.
	case retry:
		c.readyFrom = key.Index + 1
	default:
		c.position++
	}
	p.place(c, key, target, false)
	return placed
}

// avoidedBy adds the nodes on which a task has just failed, the latest last.
func avoidedBy(task *statepb.Task, avoided []string) []string {
	for _, a := range task.Attempts {
		if outcome := a.End.GetOutcome(); (describe.OwnFailure(outcome) || outcome == api.Attempt_NODE_FAULT || outcome == api.Attempt_OUTPUT_LOST) && !slices.Contains(avoided, a.NodeId) {
			avoided = append(slices.Clip(avoided), a.NodeId)
		}
	}
	return avoided
}

// findAvoiding finds room on a node that is not avoided. If only those have room, it
// says whether to wait for another: there is one, and the wait has not been long.
func (p *pass) findAvoiding(c *candidate, avoided []string) (target *openNode, waits bool) {
	allowed := func(node *openNode) bool { return !slices.Contains(avoided, node.Info.Id) }
	target = p.find(c, allowed)
	if target != nil || len(avoided) == 0 {
		return target, false
	}
	target = p.find(c, func(*openNode) bool { return true })
	if target == nil || !p.stillAvoids(c) {
		return target, false
	}
	for i := range p.nodes {
		if node := &p.nodes[i]; allowed(node) && c.suits(node.Node) {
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
func (p *pass) find(c *candidate, allowed func(*openNode) bool) *openNode {
	if !c.onNode.Fits(p.mostFree) {
		return nil
	}
	var lastResort *openNode
	for step := range p.nodes {
		i := (p.nextNode + step) % len(p.nodes)
		node := &p.nodes[i]
		if !c.onNode.Fits(node.free) || !p.mayPlace(c, node, allowed) {
			continue
		}
		if !c.wastesGPUs(node) {
			i, p.nextNode = p.preferIdle(c, i, allowed)
			if len(p.nodes) <= spreadWidth || len(p.proposal.Placements) < spreadWidth {
				p.nextNode++
			}
			return &p.nodes[i]
		}
		if lastResort == nil || node.free.MilliCPU > lastResort.free.MilliCPU {
			lastResort = node
		}
	}
	if lastResort == nil {
		p.mostFree = resource.Amount{}
		for i := range p.nodes {
			p.mostFree = p.mostFree.Max(p.nodes[i].free)
		}
	}
	return lastResort
}

// mayPlace is all that find asks of a node, but for room.
func (p *pass) mayPlace(c *candidate, node *openNode, allowed func(*openNode) bool) bool {
	return c.mayUse(node.Node) && allowed(node) && !p.beingCleared(node, c)
}

func (c *candidate) wastesGPUs(node *openNode) bool { return c.need.GPUs == 0 && node.free.GPUs > 0 }

func (p *pass) place(c *candidate, key fsm.TaskKey, target *openNode, speculative bool) {
	p.proposal.Placements = append(p.proposal.Placements, &statepb.Placement{Job: key.Job, Stage: key.Stage, Index: key.Index, NodeId: target.Info.Id, Speculative: speculative})
	p.occupy(c, target)
	c.left--
	delete(p.reservations, c.Job)
	p.starvation.notePlaced(c)
}

func (p *pass) occupy(c *candidate, target *openNode) {
	target.free = target.free.Plus(c.onNode, -1)
	change := fsm.QueueUse{Used: c.need}
	if fsm.Properties(c.job, c.stage).Master {
		change.Masters = c.need
	}
	if !c.started {
		change.RunningJobs, c.started = 1, true
	}
	p.charge(c.queue, c.User, change, +1)
}

// speculate gives stragglers a second attempt in the room that is left, unless a queue waits for its guarantee.
func (p *pass) speculate() {
	if len(p.owed) > 0 {
		return
	}
	for _, key := range p.Stragglers {
		if len(p.proposal.Placements) < maxPlacements && p.View.MaySpeculate(key, "") && p.mayGrow(p.View.Job(key.Job)) {
			p.recovering(key.Job, func() { p.placeSecondAttempt(key) })
		}
	}
}

func (p *pass) placeSecondAttempt(key fsm.TaskKey) {
	job := p.View.Job(key.Job)
	c := p.newCandidate(job, key.Stage, fsm.Waiting{Shape: fsm.Shape{Queue: job.Status.Queue, User: job.Profile.User}, Job: key.Job})
	if p.blocks(c).Kind != "" {
		return
	}
	if target := p.find(c, func(node *openNode) bool { return p.View.MaySpeculate(key, node.Info.Id) }); target != nil {
		p.place(c, key, target, true)
	}
}
