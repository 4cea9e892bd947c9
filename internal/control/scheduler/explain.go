package scheduler

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/model/resource"
	"example.com/jobtracker/internal/model/statepb"
)

const (
	maxHolders = 5
	// maxTasksScanned keeps an explanation quick for a huge array.
	maxTasksScanned = 1000
)

// Reason is why a job waits. Its zero value means that it does not.
type Reason struct {
	Limit, Summary, Remedy string
	// isHolder picks the attempts that have what the job waits for, and resource is what that is.
	isHolder func(job *statepb.Job, key fsm.AttemptKey) bool
	resource string
}

// Explainer explains jobs against one view. It is for one goroutine.
type Explainer struct {
	Input
	byShape map[fsm.Shape]Reason
}

// NewExplainer returns an explainer. Stragglers are ignored.
func NewExplainer(in Input) *Explainer { return &Explainer{in, map[fsm.Shape]Reason{}} }

// Explain names what keeps a job, or the rest of its tasks, from running.
func (e *Explainer) Explain(job *statepb.Job) Reason {
	status, id := job.Status, fsm.JobID(job)
	if w, waiting := fsm.WaitingOf(job); waiting {
		if !e.mayGrow(job) {
			return Reason{Limit: "share", Summary: e.Overgrown[w.User], Remedy: "some of that user's jobs expiring, or `jobtracker job kill` and `jobtracker job delete`; or more disk for the servers"}
		}
		reason, known := e.byShape[w.Shape]
		if !known {
			reason = e.explainShape(job, w)
			e.byShape[w.Shape] = reason
		}
		if reason.Limit == "" {
			return e.explainFitting(job)
		}
		return reason
	}
	switch {
	case status.State.Ended():
		return Reason{}
	case fsm.Ending(job):
		return Reason{Limit: "ending", Summary: fmt.Sprintf("it ends as %s once its last task has stopped", status.Ending), Remedy: "nothing; a task on a silent node is given up when the node is declared lost"}
	case status.Held:
		return Reason{Limit: "held", Summary: cmp.Or(status.HoldReason, "it is held"), Remedy: fmt.Sprintf("jobtracker job release %s", id)}
	case fsm.IsWorkflow(job):
		return e.explainWorkflow(job)
	case len(status.Awaited) > 0:
		return e.explainDependencies(job)
	case fsm.WantsItems(job):
		return explainItems(job)
	case fsm.BehindOnNotices(job):
		return Reason{Limit: "master", Summary: "its master has stopped reading of its containers, so it gets no more", Remedy: "the master's next call of Allocate"}
	case fsm.Properties(job, fsm.MasterStage).Master && status.Master == nil && status.Stages[fsm.MasterStage].Live > 0:
		return Reason{Limit: "master", Summary: "its master has started, and has not registered yet", Remedy: fmt.Sprintf("nothing; if it lasts, see its log: jobtracker job logs %s", id)}
	}
	for i, stage := range status.Stages {
		name := job.Profile.Plan[i].Name
		if limit := job.Profile.Spec.Array.GetMaxParallel(); limit > 0 && stage.Running >= limit && stage.Started-stage.Ready < stage.Tasks {
			return Reason{Limit: "max_parallel", Summary: fmt.Sprintf("it runs %d tasks, which is its own limit on parallel tasks", limit), Remedy: "the next starts when one of them ends"}
		}
		if stage.Delayed > 0 {
			return Reason{Limit: "retry_delay", Summary: fmt.Sprintf("%s to be tried again after a failure%s", plural(stage.Delayed, name+" waits", name+"s wait"), e.nextRetry(job, int32(i))),
				Remedy: fmt.Sprintf("nothing; to see the failure: jobtracker job logs --failed %s", id)}
		}
	}
	return Reason{}
}

func plural(n int64, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprintf("%d %s", n, many)
}

func (e *Explainer) nextRetry(job *statepb.Job, stage int32) string {
	seen := 0
	for task := range e.View.Tasks(fsm.TaskKey{Job: job.Profile.Seq, Stage: stage}) {
		if task.ReadyAt != 0 {
			return fmt.Sprintf(", %s %d in %s", job.Profile.Plan[stage].Name, task.Index, units.Duration(time.Duration(max(task.ReadyAt-e.Now, 0))*time.Millisecond))
		}
		seen++
		if seen > maxTasksScanned {
			break
		}
	}
	return ""
}

func (e *Explainer) explainDependencies(job *statepb.Job) Reason {
	awaited := e.View.Awaited(job)
	other := e.View.Job(awaited[0].Job)
	event := map[api.Dependency_Condition]string{api.Dependency_SUCCESS: "succeed", api.Dependency_FAILURE: "fail", api.Dependency_ANY: "end"}[awaited[0].Condition]
	summary := fmt.Sprintf("it waits for %s (%s) to %s", fsm.JobID(other), other.Status.State, event)
	if e.waitsForSteps(job) {
		summary = fmt.Sprintf("it waits for step %s (%s)", other.Profile.Step.Name, other.Status.State)
	}
	if len(awaited) > 1 {
		summary += fmt.Sprintf(", and for %d more", len(awaited)-1)
	}
	return Reason{Limit: "dependency", Summary: summary, Remedy: fmt.Sprintf("that job's end; to see what keeps it: jobtracker job why %s", fsm.JobID(other))}
}

func (e *Explainer) explainShape(job *statepb.Job, w fsm.Waiting) Reason {
	view := e.View
	stage, _ := fsm.Runnable(job)
	need, constraints := fsm.Need(job, stage), fsm.Constraints(job, stage)
	if reason := e.explainMissingNode(job, stage); reason.Limit != "" {
		return reason
	}
	if block := view.BlocksJob(view.QueueUse, job, stage, need, !w.Started); block.Kind != "" {
		remedy := "the end of one of those jobs' tasks, a move to another queue, or a higher limit through `jobtracker queue apply`"
		if block.Kind == fsm.LimitMasters {
			remedy = "the end of one of those applications, or a higher `masters` for its queue through `jobtracker queue apply`"
		} else if block.Need > block.Limit {
			remedy = "a higher limit through `jobtracker queue apply`, more nodes, or a move to another queue: one task is more than the limit allows now"
		} else if block.Resource == "" {
			remedy = "the end of one of those jobs, a move to another queue, or a higher limit through `jobtracker queue apply`"
		}
		return Reason{Limit: block.Kind, Summary: block.String(), Remedy: remedy, resource: block.Resource, isHolder: func(other *statepb.Job, key fsm.AttemptKey) bool {
			return view.Queues().Get(other.Status.Queue).Under(block.Queue) && (block.User == "" || other.Profile.User == block.User) &&
				(block.Kind != fsm.LimitMasters || fsm.Properties(other, key.Stage).Master)
		}}
	}
	onNode := view.Queues().OnNode(need)
	suits := func(node *fsm.Node) bool {
		return e.usable(node) && node.Accepts(job, stage) && onNode.Fits(node.Capacity) && node.Matches(constraints)
	}
	var mostFree resource.Amount
	var nodes int64
	for node := range view.Nodes() {
		if suits(node) {
			if onNode.Fits(node.Free()) {
				return Reason{}
			}
			mostFree, nodes = mostFree.Max(node.Free()), nodes+1
		}
	}
	reason := Reason{Limit: "capacity", resource: onNode.Short(mostFree), Remedy: "the end of tasks of those jobs, or another node",
		isHolder: func(_ *statepb.Job, key fsm.AttemptKey) bool { return suits(view.Node(view.Attempt(key).NodeId)) }}
	which := plural(nodes, "node that could run it", "nodes that could run it")
	if name := reason.resource; name != "" {
		reason.Summary = fmt.Sprintf("it needs %s, and the most that is free on the %s is %s", resource.Describe(name, onNode.Get(name)), which, resource.Describe(name, mostFree.Get(name)))
	} else {
		reason.Summary = fmt.Sprintf("it needs %s, and none of the %s has all of that free", onNode, which)
	}
	return reason
}

func (e *Explainer) usable(node *fsm.Node) bool { return node.Open() && e.Connected(node.Info.Id) }

func (e *Explainer) explainMissingNode(job *statepb.Job, stage int32) Reason {
	why := e.View.NoNodeFits(job, stage, func(node *fsm.Node) bool { return e.usable(node) && node.Accepts(job, stage) })
	if why == "" {
		return Reason{}
	}
	need, constraints := e.View.Queues().OnNode(fsm.Need(job, stage)), fsm.Constraints(job, stage)
	var out []string
	for node := range e.View.Nodes() {
		if need.Fits(node.Capacity) && node.Matches(constraints) {
			out = append(out, node.Info.Name+" "+e.whyOut(node, job, stage))
		}
	}
	switch {
	case e.View.NodeCount() == 0:
		return Reason{Limit: "no_node", Summary: "the cluster has no nodes yet", Remedy: "start one with `jobtracker nodemanager`"}
	case len(out) == 0:
		return Reason{Limit: "no_node", Summary: e.View.NoNodeFits(job, stage, func(*fsm.Node) bool { return true }), Remedy: "such a node joining the cluster"}
	case len(out) > maxHolders:
		out = append(out[:maxHolders], fmt.Sprintf("and %d more are out", len(out)-maxHolders))
	}
	return Reason{Limit: "nodes_out", Summary: "no node that could run it takes tasks: " + strings.Join(out, ", "), Remedy: "one of them coming back; `jobtracker node list` says why each is out, and `jobtracker node resume` returns one to work"}
}

// whyOut completes a sentence about a node that is large enough for a task, and does not take it.
func (e *Explainer) whyOut(node *fsm.Node, job *statepb.Job, stage int32) string {
	if lacks := node.Lacks(job, stage); len(lacks) > 0 {
		return "runs an older release, which does not understand " + strings.Join(lacks, " or ")
	}
	if !node.Serves(job.Profile.User) {
		return "takes only the jobs of " + strings.Join(node.Info.OnlyUsers, " and ")
	}
	if node.QuarantineFor(job.Profile.User) != nil {
		return "is quarantined for " + job.Profile.User
	}
	state, _ := NodeState(node, e.Connected(node.Info.Id))
	return "is " + state
}

// explainFitting is for a job that some node has room for.
func (e *Explainer) explainFitting(job *statepb.Job) Reason {
	stage, _ := fsm.Runnable(job)
	if avoided := e.View.Avoided(job, stage, e.Now); len(avoided) > 0 {
		return Reason{Limit: "avoiding_node", Summary: fmt.Sprintf("its tasks keep failing on node %s, so it waits for room on another", e.View.Node(avoided[0]).Info.Name),
			Remedy: "room on another node; it tries that one again after some successes elsewhere, or after a minute with no task running"}
	}
	if index, retry := e.View.NextReady(fsm.TaskKey{Job: job.Profile.Seq, Stage: stage}); retry {
		task := e.View.Task(fsm.TaskKey{Job: job.Profile.Seq, Stage: stage, Index: index})
		if len(avoidedBy(task, nil)) > 0 && e.Now < avoidsUntil(task) {
			last := task.Attempts[len(task.Attempts)-1]
			return Reason{Limit: "avoiding_node", Summary: fmt.Sprintf("%s %d failed on node %s, and waits for room on another", job.Profile.Plan[stage].Name, index, last.NodeName),
				Remedy: "room on another node; after 30s it takes any"}
		}
	}
	return Reason{Limit: "turn", Summary: "there is room for it, and it starts now unless that room is kept for a job ahead of it", Remedy: "the start of the jobs ahead of it, or a higher priority"}
}

// Holders returns the jobs that have most of what a reason is about.
func (e *Explainer) Holders(reason Reason) []*api.Holder {
	if reason.isHolder == nil {
		return nil
	}
	held := map[*statepb.Job]resource.Amount{}
	var jobs []*statepb.Job
	for key := range e.View.Live() {
		job := e.View.Job(key.Job)
		if need := e.View.Takes(key.TaskKey); (reason.resource == "" || need.Get(reason.resource) > 0) && reason.isHolder(job, key) {
			if _, seen := held[job]; !seen {
				jobs = append(jobs, job)
			}
			held[job] = held[job].Plus(need, 1)
		}
	}
	by := cmp.Or(reason.resource, resource.CPUs)
	slices.SortStableFunc(jobs, func(a, b *statepb.Job) int { return cmp.Compare(held[b].Get(by), held[a].Get(by)) })
	var holders []*api.Holder
	for _, job := range jobs[:min(len(jobs), maxHolders)] {
		holders = append(holders, &api.Holder{JobId: fsm.JobID(job).String(), User: job.Profile.User, Queue: job.Status.Queue, Resources: held[job].API()})
	}
	return holders
}
