package fsm

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm/sentence"
	"example.com/jobtracker/internal/model/resource"
	"example.com/jobtracker/internal/model/statepb"
)

// A master's notices are a numbered list, and a cursor says how many the master has read. Reading changes
// nothing, so a reply that is lost is simply given again. An ask counts from the same cursor, so it is safe to repeat too.

// NoticesAfter returns the notices after a cursor, for the attempt of a master that has registered.
func (v *View) NoticesAfter(attemptID string, cursor uint64) (*statepb.Job, []*statepb.Master_Notice, *api.Error) {
	job, _, err := v.FindMaster(attemptID)
	if err != nil {
		return nil, nil, err
	}
	master := job.Status.Master
	if master == nil {
		return nil, nil, refuse(api.Error_INVALID, sentence.MasterNotRegistered, attemptID)
	}
	if last := master.Heard + uint64(len(master.Notices)); cursor < master.Heard || cursor > last {
		return nil, nil, refuse(api.Error_INVALID, sentence.BadCursor, master.Heard, last, cursor)
	}
	return job, master.Notices[cursor-master.Heard:], nil
}

// allocate makes all of a request's changes, or none.
func (t *txn) allocate(r *api.AllocateRequest) (*statepb.Job, *api.Error) {
	job, unread, err := t.NoticesAfter(r.AttemptId, r.Cursor)
	if err != nil {
		return nil, err
	}
	if Ending(job) {
		return job, nil
	}
	if err := checkAllocate(r); err != nil {
		return nil, err
	}
	asks, err := t.mergeAsks(job, r.Asks, unread)
	if err != nil {
		return nil, err
	}
	avoided := slices.Compact(slices.Sorted(slices.Values(slices.Concat(job.Status.Master.AvoidedNodes, r.AvoidNodes))))
	for _, name := range r.AllowNodes {
		if i, found := slices.BinarySearch(avoided, name); found {
			avoided = slices.Delete(avoided, i, i+1)
		}
	}
	if len(avoided) > maxAvoidedNodes {
		return nil, refuse(api.Error_TOO_LARGE, sentence.TooManyAvoidedNodes, maxAvoidedNodes)
	}
	return t.changeJob(job.Profile.Seq, func(job *statepb.Job) {
		master := job.Status.Master
		master.AvoidedNodes = avoided
		setAsks(job, asks)
		for _, index := range r.Release {
			key := AttemptKey{TaskKey{job.Profile.Seq, index, ContainerStage}, master.Attempt}
			if attempt := t.Attempt(key); attempt != nil && attempt.End == nil && attempt.Stop == nil {
				t.stop(job, key, &statepb.Stop{Outcome: api.Attempt_KILLED, Reason: sentence.ContainerReleased, GraceMillis: Grace(job)})
			}
		}
		read := r.Cursor - master.Heard
		for _, notice := range master.Notices[:read] {
			if ended, ok := notice.Kind.(*statepb.Master_Notice_Ended); ok {
				if key := (TaskKey{job.Profile.Seq, ended.Ended, ContainerStage}); forgettable(job, key) {
					t.storeTask(job, key, nil)
				}
			}
		}
		master.Heard, master.Notices = r.Cursor, master.Notices[read:]
	}), nil
}

// checkAllocate bounds the work of one call, which every replica does while all other commands wait.
func checkAllocate(r *api.AllocateRequest) *api.Error {
	tooLong := func(name string) bool { return len(name) > maxAskedNameBytes }
	switch nodes := slices.Concat(r.AvoidNodes, r.AllowNodes); {
	case len(r.Asks) > maxChangesPerCall || len(nodes) > maxChangesPerCall:
		return refuse(api.Error_TOO_LARGE, sentence.TooManyAskChanges, maxChangesPerCall)
	case slices.ContainsFunc(nodes, tooLong) || slices.ContainsFunc(r.Asks, func(ask *api.Ask) bool { return tooLong(ask.GetId()) }):
		return refuse(api.Error_TOO_LARGE, sentence.AskNameTooLong, maxAskedNameBytes)
	}
	return nil
}

// mergeAsks returns a master's asks as they would be after some changes.
func (v *View) mergeAsks(job *statepb.Job, changes []*api.Ask, unread []*statepb.Master_Notice) ([]*api.Ask, *api.Error) {
	grantedUnread := map[string]int64{}
	for _, notice := range unread {
		if granted, ok := notice.Kind.(*statepb.Master_Notice_Granted); ok {
			grantedUnread[v.tasks.get(TaskKey{job.Profile.Seq, granted.Granted, ContainerStage}).Ask.Id]++
		}
	}
	// Copies, since granting counts them down in place.
	asks := proto.CloneOf(&statepb.Master{Asks: job.Status.Master.Asks}).Asks
	for _, change := range changes {
		ask, err := v.sizeAsk(job, change)
		if err != nil {
			return nil, err
		}
		ask.Count -= grantedUnread[ask.Id]
		if i := slices.IndexFunc(asks, func(other *api.Ask) bool { return other.Id == ask.Id }); i >= 0 {
			asks[i] = ask
		} else {
			asks = append(asks, ask)
		}
	}
	asks = slices.DeleteFunc(asks, func(ask *api.Ask) bool { return ask.Count <= 0 })
	slices.SortStableFunc(asks, func(a, b *api.Ask) int { return cmp.Compare(a.Priority, b.Priority) })
	if len(asks) > maxAsks {
		return nil, refuse(api.Error_LIMIT_REACHED, sentence.TooManyAsks, len(asks), maxAsks)
	}
	if total := job.Status.Stages[ContainerStage].Started + wanted(asks); total > MaxStageTasks {
		return nil, refuse(api.Error_LIMIT_REACHED, sentence.TooManyContainers, total, MaxStageTasks)
	}
	return asks, nil
}

// sizeAsk returns a copy of an ask with its resources filled in, unless it could never be granted.
func (v *View) sizeAsk(job *statepb.Job, asked *api.Ask) (*api.Ask, *api.Error) {
	if asked.GetCount() < 0 || asked.GetCount() > MaxStageTasks {
		return nil, refuse(api.Error_INVALID, sentence.BadAskCount, asked.GetId(), MaxStageTasks, asked.GetCount())
	}
	if asked.GetCount() == 0 {
		return &api.Ask{Id: asked.GetId()}, nil
	}
	if err := resource.Check(asked.Resources); err != nil {
		return nil, refuse(api.Error_INVALID, sentence.BadAsk, asked.Id, err)
	}
	ask, queue := proto.CloneOf(asked), v.queues.Get(job.Status.Queue)
	size, usual := resource.FromAPI(ask.Resources), queue.defaultTask
	size.MilliCPU, size.Memory, size.GPUs = cmp.Or(size.MilliCPU, usual.MilliCPU, 1000), cmp.Or(size.Memory, usual.Memory), cmp.Or(size.GPUs, usual.GPUs)
	ask.Resources = size.API()
	return ask, v.checkAskSize(job, ask, queue)
}

// checkAskSize judges an ask as if it were the job's only one.
func (v *View) checkAskSize(job *statepb.Job, ask *api.Ask, queue *Queue) *api.Error {
	alone := &statepb.Job{Profile: job.Profile, Status: &statepb.JobStatus{Master: &statepb.Master{Asks: []*api.Ask{ask}}}}
	return v.checkStageSize(alone, ContainerStage, queue)
}

func wanted(asks []*api.Ask) (containers int64) {
	for _, ask := range asks {
		containers += ask.Count
	}
	return containers
}

func setAsks(job *statepb.Job, asks []*api.Ask) {
	stage := job.Status.Stages[ContainerStage]
	job.Status.Master.Asks, stage.Tasks = asks, stage.Started+wanted(asks)
}

func withdrawAsks(job *statepb.Job) {
	if job.Status.Master != nil {
		setAsks(job, nil)
	}
}

// forgettable reports whether a task is a container past the first, whose record goes once nobody waits to hear of it.
func forgettable(job *statepb.Job, key TaskKey) bool {
	return Properties(job, key.Stage).OnRequest && key.Index >= detailedTasks
}
