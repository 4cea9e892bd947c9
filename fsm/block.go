package fsm

import (
	"cmp"
	"fmt"
	"math"

	"example.com/jobtracker/fsm/sentence"
	"example.com/jobtracker/internal/model/resource"
	"example.com/jobtracker/internal/model/statepb"
)

// The kinds of Block.
const (
	LimitQueueMax         = "queue_max"
	LimitUserMax          = "user_max"
	LimitQueueRunningJobs = "queue_running_jobs"
	LimitUserRunningJobs  = "user_running_jobs"
	LimitCount            = "cluster_count"
	LimitMasters          = "masters"
)

// Block is a limit, other than room on a node, that keeps a task from starting. Its zero value is none.
type Block struct {
	Kind string
	// Queue and User say whose use is at its limit.
	Queue             *Queue
	User              string
	Resource          string
	Used, Need, Limit int64
}

// Blocks returns the limit that forbids one more task, reading what is in use through the given function.
func (v *View) Blocks(useOf func(queue, user string) QueueUse, queue *Queue, user string, need resource.Amount, startsJob bool) Block {
	for q := queue; q.Parent != nil; q = q.Parent {
		for _, limit := range [...]struct {
			user, kind, jobsKind string
			share                Share
			jobs                 int64
		}{
			{"", LimitQueueMax, LimitQueueRunningJobs, q.Max, q.Config.MaxRunningJobs},
			{user, LimitUserMax, LimitUserRunningJobs, q.UserMax, q.Config.UserMaxRunningJobs},
		} {
			if limit.jobs == 0 && limit.share.percent == 0 && limit.share.amount.IsZero() {
				continue
			}
			has := useOf(q.Name, limit.user)
			if startsJob && limit.jobs > 0 && has.RunningJobs >= limit.jobs {
				return Block{Kind: limit.jobsKind, Queue: q, User: limit.user, Used: has.RunningJobs, Need: 1, Limit: limit.jobs}
			}
			if name, most := limit.share.Exceeded(has.Used, need, v.sums.present); name != "" {
				return Block{limit.kind, q, limit.user, name, has.Used.Get(name), need.Get(name), most}
			}
		}
	}
	for _, c := range need.Counts {
		if total, shared := v.queues.Config.Counts[c.Name]; shared {
			if used := useOf("", "").Used.Get(c.Name); used+c.N > total {
				return Block{LimitCount, v.queues.Root, "", c.Name, used, c.N, total}
			}
		}
	}
	return Block{}
}

// BlocksJob is Blocks for the next task of a job's stage, which may be a master.
func (v *View) BlocksJob(useOf func(queue, user string) QueueUse, job *statepb.Job, stage int32, need resource.Amount, startsJob bool) Block {
	queue, user := v.queues.Get(job.Status.Queue), job.Profile.User
	block := v.Blocks(useOf, queue, user, need, startsJob)
	if block.Kind == "" && Properties(job, stage).Master {
		return v.blocksMaster(useOf, queue, user, need)
	}
	return block
}

// blocksMaster keeps masters from filling a queue, where they would wait for their containers for ever.
func (v *View) blocksMaster(useOf func(queue, user string) QueueUse, queue *Queue, user string, need resource.Amount) Block {
	check := func(q *Queue, user string, whole Share) Block {
		masters := useOf(q.Name, user).Masters
		part := Share{whole.percent * queue.MasterPercent / 100, whole.amount.Percent(queue.MasterPercent)}
		if name, most := part.Exceeded(masters, need, v.sums.present); name != "" && !masters.IsZero() {
			return Block{LimitMasters, q, user, name, masters.Get(name), need.Get(name), most}
		}
		return Block{}
	}
	for q := queue; q.Parent != nil; q = q.Parent {
		if block := cmp.Or(check(q, "", q.Max), check(q, user, q.UserMax)); block.Kind != "" {
			return block
		}
	}
	return check(v.queues.Root, "", Share{percent: 100})
}

// Headroom returns what a user could get in a queue, given what is free on the nodes.
func (v *View) Headroom(queue *Queue, user string, free resource.Amount) resource.Amount {
	lower := func(room *int64, limit, used int64) {
		*room = max(min(*room, cmp.Or(limit, math.MaxInt64)-used), 0)
	}
	keepUnder := func(share Share, used resource.Amount) {
		limit := share.Of(v.sums.present)
		lower(&free.MilliCPU, limit.MilliCPU, used.MilliCPU)
		lower(&free.Memory, limit.Memory, used.Memory)
		lower(&free.GPUs, limit.GPUs, used.GPUs)
	}
	for q := queue; q.Parent != nil; q = q.Parent {
		keepUnder(q.Max, v.QueueUse(q.Name, "").Used)
		keepUnder(q.UserMax, v.QueueUse(q.Name, user).Used)
	}
	return free
}

func (b Block) String() string {
	who := sentence.QueuePrefix + b.Queue.Name
	if b.User != "" {
		who = fmt.Sprintf(sentence.UserInQueue, b.User, b.Queue.Name)
	} else if b.Queue.Parent == nil {
		who = sentence.TheCluster
	}
	switch b.Kind {
	case LimitMasters:
		return fmt.Sprintf(sentence.MastersAtLimit, who,
			resource.Describe(b.Resource, b.Used), resource.Describe(b.Resource, b.Limit), resource.Describe(b.Resource, b.Need))
	case LimitQueueRunningJobs, LimitUserRunningJobs:
		return fmt.Sprintf(sentence.RunningJobsAtLimit, who, b.Used, b.Limit)
	case LimitCount:
		return fmt.Sprintf(sentence.CountAtLimit, b.Used, b.Limit, b.Resource, b.Need)
	}
	return fmt.Sprintf(sentence.UseAtMaximum, who,
		resource.Describe(b.Resource, b.Used), resource.Describe(b.Resource, b.Limit), resource.Describe(b.Resource, b.Need))
}
