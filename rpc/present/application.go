package present

import (
	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/resource"
	"example.com/jobtracker/internal/model/statepb"
)

// maxNotices bounds one answer to a master.
const maxNotices = 1000

// addApplication completes a listed job that has a master.
func (p *Presenter) addApplication(job *statepb.Job, out *api.Job) {
	spec, master := job.Profile.Spec.GetApplication(), job.Status.Master
	var wanted resource.Amount
	for _, ask := range master.GetAsks() {
		wanted = wanted.Plus(resource.FromAPI(ask.Resources), ask.Count)
	}
	out.Application = &api.ApplicationStatus{
		Type: spec.GetType(), Tags: spec.GetTags(), Registered: master != nil, MasterAddress: master.GetAddress(), MasterUrl: master.GetUrl(),
		Finished: master.GetFinished(), Wanted: wanted.API(),
	}
	key := fsm.TaskKey{Job: job.Profile.Seq, Stage: fsm.MasterStage}
	out.MapProgress, out.ReduceProgress = 0, 0
	if attempts := p.View.Task(key).GetAttempts(); len(attempts) > 0 {
		latest := attempts[len(attempts)-1]
		attemptKey := fsm.AttemptKey{TaskKey: key, Number: latest.Number}
		out.Application.MasterAttemptId, out.Application.MasterNode = fsm.AttemptID(job, attemptKey), latest.NodeName
		out.MapProgress, _ = p.Soft.Progress(latest.NodeId, attemptKey)
	}
	if job.Status.Ending == api.Job_SUCCEEDED || job.Status.State == api.Job_SUCCEEDED {
		out.MapProgress = 1
	}
	out.Stages[fsm.MasterStage].Progress = out.MapProgress
}

// Notices returns the notices that follow a master's cursor, with the room that it has.
func (p *Presenter) Notices(job *statepb.Job, cursor uint64, notices []*statepb.Master_Notice) *api.AllocateResponse {
	notices = notices[:min(len(notices), maxNotices)]
	out := &api.AllocateResponse{Cursor: cursor + uint64(len(notices)), Priority: job.Status.Priority}
	for _, notice := range notices {
		switch n := notice.Kind.(type) {
		case *statepb.Master_Notice_Granted:
			container := p.container(job, n.Granted)
			container.Node = p.nodeNamed(container.Attempt.Node)
			out.Granted = append(out.Granted, container)
		case *statepb.Master_Notice_Ended:
			out.Ended = append(out.Ended, p.container(job, n.Ended))
		case *statepb.Master_Notice_LostNode:
			out.LostNodes = append(out.LostNodes, p.nodeNamed(n.LostNode))
		}
	}
	var free resource.Amount
	for node := range p.View.Nodes() {
		if node.Open() && node.Matches(job.Profile.Spec.Constraints) {
			free, out.NodeCount = free.Plus(node.Free(), 1), out.NodeCount+1
		}
	}
	out.Headroom = p.View.Headroom(p.View.Queues().Get(job.Status.Queue), job.Profile.User, free).API()
	return out
}

func (p *Presenter) container(job *statepb.Job, index int64) *api.Container {
	key := fsm.TaskKey{Job: job.Profile.Seq, Stage: fsm.ContainerStage, Index: index}
	task := p.View.Task(key)
	only := task.Attempts[0]
	return &api.Container{Index: index, AskId: task.Ask.Id, Resources: task.Ask.Resources, Attempt: p.attempt(job, fsm.AttemptKey{TaskKey: key, Number: only.Number}, only)}
}

// nodeNamed gives only the name of a node that has been forgotten.
func (p *Presenter) nodeNamed(name string) *api.Node {
	if node := p.View.NodeNamed(name); node != nil {
		return p.Node(node)
	}
	return &api.Node{Name: name, State: "lost"}
}
