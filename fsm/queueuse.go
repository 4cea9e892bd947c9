package fsm

import (
	"cmp"
	"fmt"
	"iter"
	"math"

	"example.com/jobtracker/fsm/sentence"
	"example.com/jobtracker/internal/model/resource"
	"example.com/jobtracker/internal/model/statepb"
)

// QueueUse is what a queue, with all below it, or one user there, has and waits for.
type QueueUse struct {
	// Masters is the part of Used that applications' masters take.
	Used, Masters            resource.Amount
	RunningJobs, WaitingJobs int64
}

// Plus returns a + n×b.
func (a QueueUse) Plus(b QueueUse, n int64) QueueUse {
	return QueueUse{a.Used.Plus(b.Used, n), a.Masters.Plus(b.Masters, n), a.RunningJobs + n*b.RunningJobs, a.WaitingJobs + n*b.WaitingJobs}
}

// QueueUse returns a user's account in a queue. No user means the whole queue, and no queue the whole cluster.
func (v *View) QueueUse(queue, user string) QueueUse {
	if account := v.accounts.get(names{queue, user}); account != nil {
		return *account
	}
	return QueueUse{}
}

// QueueUseByUser yields the accounts of the users who have unfinished jobs in a queue.
func (v *View) QueueUseByUser(queue string) iter.Seq2[string, QueueUse] {
	return func(yield func(string, QueueUse) bool) {
		for key, account := range v.accounts.from(names{queue, "\x00"}) {
			if key.outer != queue || !yield(key.inner, *account) {
				return
			}
		}
	}
}

func (v *View) charge(queue, user string, change QueueUse, sign int64) {
	if change.RunningJobs == 0 && change.WaitingJobs == 0 && change.Used.IsZero() && change.Masters.IsZero() {
		return
	}
	for q := v.queues.byName[queue]; q != nil; q = q.Parent {
		v.chargeOne(names{outer: q.Name}, change, sign)
		if q.Parent != nil {
			v.chargeOne(names{q.Name, user}, change, sign)
		}
	}
}

func (v *View) chargeOne(key names, change QueueUse, sign int64) {
	account := v.charged[key]
	if account == nil {
		account = new(v.QueueUse(key.outer, key.inner))
		v.accounts.put(key, account)
		remember(&v.charged, key, account)
	}
	if *account = account.Plus(change, sign); account.RunningJobs == 0 && account.WaitingJobs == 0 {
		v.accounts.delete(key)
		delete(v.charged, key)
	}
}

// moveQueueUse switches to another tree, in which the leaves may have other parents.
func (v *View) moveQueueUse(next *Queues) {
	old := *v
	v.queues, v.accounts, v.charged = next, newTable[names, *QueueUse](compareNames), nil
	for _, q := range old.queues.Ordered {
		if len(q.Children) == 0 {
			for user, account := range old.QueueUseByUser(q.Name) {
				v.charge(q.Name, user, account, +1)
			}
		}
	}
}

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
	// Queue and User say whose account is at its limit.
	Queue             *Queue
	User              string
	Resource          string
	Used, Need, Limit int64
}

// Blocks returns the limit that forbids one more task, reading accounts through the given function.
func (v *View) Blocks(account func(queue, user string) QueueUse, queue *Queue, user string, need resource.Amount, startsJob bool) Block {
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
			has := account(q.Name, limit.user)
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
			if used := account("", "").Used.Get(c.Name); used+c.N > total {
				return Block{LimitCount, v.queues.Root, "", c.Name, used, c.N, total}
			}
		}
	}
	return Block{}
}

// BlocksJob is Blocks for the next task of a job's stage, which may be a master.
func (v *View) BlocksJob(account func(queue, user string) QueueUse, job *statepb.Job, stage int32, need resource.Amount, startsJob bool) Block {
	queue, user := v.queues.Get(job.Status.Queue), job.Profile.User
	block := v.Blocks(account, queue, user, need, startsJob)
	if block.Kind == "" && isMaster(job, stage) {
		return v.blocksMaster(account, queue, user, need)
	}
	return block
}

// blocksMaster keeps masters from filling a queue, where they would wait for their containers for ever.
func (v *View) blocksMaster(account func(queue, user string) QueueUse, queue *Queue, user string, need resource.Amount) Block {
	check := func(q *Queue, user string, whole Share) Block {
		masters := account(q.Name, user).Masters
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
