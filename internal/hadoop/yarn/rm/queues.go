package rm

import (
	"cmp"
	"context"
	"strings"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/daemon/inprocess"
	"example.com/jobtracker/internal/hadoop/yarn/yarnpb"
	rpcs "example.com/jobtracker/internal/model/api/apiconnect"
)

// rootQueue stands above the top queues.
const rootQueue = "root"

func (c Client) queues(ctx context.Context) ([]*api.QueueStatus, error) {
	response, err := inprocess.Call[api.ListQueuesResponse](ctx, c.Caller, rpcs.QueueServiceListQueuesProcedure, &api.ListQueuesRequest{})
	return response.GetQueues(), err
}

// GetQueueInfo gives shares as parts of the whole cluster. Of a queue that does not exist it says nothing, as clients expect.
func (c Client) GetQueueInfo(ctx context.Context, r *yarnpb.GetQueueInfoRequest) (*yarnpb.GetQueueInfoResponse, error) {
	queues, err := c.queues(ctx)
	if err != nil {
		return nil, err
	}
	root := &api.QueueStatus{Name: rootQueue, GuaranteedShare: 1, Used: &api.Resources{}}
	byName := map[string]*yarnpb.QueueInfo{}
	for _, q := range queues {
		if q.Config.Parent == "" {
			root.Used.Cpus, root.Used.MemoryBytes = root.Used.Cpus+q.Used.GetCpus(), root.Used.MemoryBytes+q.Used.GetMemoryBytes()
			root.DominantShare = min(root.DominantShare+q.DominantShare, 1)
			root.RunningJobs, root.WaitingJobs, root.Submissions = root.RunningJobs+q.RunningJobs, root.WaitingJobs+q.WaitingJobs, root.Submissions+q.Submissions
		}
	}
	byName[rootQueue] = queueInfo(root, rootQueue)
	for _, q := range queues {
		parent := byName[cmp.Or(q.Config.Parent, rootQueue)]
		byName[q.Name] = queueInfo(q, parent.GetQueuePath()+"."+q.Name)
		parent.ChildQueues = append(parent.ChildQueues, byName[q.Name])
	}
	path := r.GetQueueName()
	info := byName[path[strings.LastIndexByte(path, '.')+1:]]
	if info == nil {
		return &yarnpb.GetQueueInfoResponse{}, nil
	}
	if !r.GetIncludeChildQueues() {
		info.ChildQueues = nil
	}
	for _, child := range info.ChildQueues {
		if !r.GetRecursive() {
			child.ChildQueues = nil
		}
	}
	if r.GetIncludeApplications() {
		unfinished := []yarnpb.YarnApplicationState{yarnpb.YarnApplicationState_ACCEPTED, yarnpb.YarnApplicationState_RUNNING}
		// Clients ask for them whenever they look at a queue, so a backlog must not fail the call. The queue's statistics count them all.
		err = c.EachApplication(ctx, &yarnpb.GetApplicationsRequest{ApplicationStates: unfinished, Limit: new(int64(MaxListed))}, func(job *api.Job, report *yarnpb.ApplicationReport) bool {
			below := strings.HasPrefix(byName[job.Queue].GetQueuePath()+".", info.GetQueuePath()+".")
			if below {
				info.Applications = append(info.Applications, report)
			}
			return below
		})
	}
	return &yarnpb.GetQueueInfoResponse{QueueInfo: info}, err
}

func queueInfo(q *api.QueueStatus, path string) *yarnpb.QueueInfo {
	state, used := yarnpb.QueueState_Q_RUNNING, taken(q.Used)
	if q.State == "stopped" {
		state = yarnpb.QueueState_Q_STOPPED
	}
	return &yarnpb.QueueInfo{
		QueueName: new(q.Name), QueuePath: new(path), State: state.Enum(), AccessibleNodeLabels: []string{"*"},
		// Clients print a queue by the name of its scheduler, and these figures are of that one's kind.
		SchedulerType: new("CapacityScheduler"),
		Capacity:      new(float32(q.GuaranteedShare)), MaximumCapacity: new(float32(cmp.Or(q.MaxShare, 1))),
		// YARN measures use against the guarantee.
		CurrentCapacity: new(float32(q.DominantShare / cmp.Or(q.GuaranteedShare, 1))),
		Weight:          new(float32(cmp.Or(q.Config.GetWeight(), 1))), MaxParallelApps: new(int32(cmp.Or(min(q.Config.GetMaxRunningJobs(), unlimited), unlimited))),
		PreemptionDisabled: new(!q.Config.GetPreemptible()), IntraQueuePreemptionDisabled: new(true),
		QueueStatistics: &yarnpb.QueueStatistics{
			NumAppsSubmitted: new(q.Submissions), NumAppsRunning: new(q.RunningJobs), NumAppsPending: new(q.WaitingJobs), NumActiveUsers: new(int64(len(q.Users))),
			AllocatedMemoryMb: used.Memory, AllocatedVcores: new(int64(used.GetVirtualCores())),
		},
	}
}

// GetQueueUserAcls says what the caller may do in each queue.
func (c Client) GetQueueUserAcls(ctx context.Context, _ *yarnpb.GetQueueUserAclsInfoRequest) (*yarnpb.GetQueueUserAclsInfoResponse, error) {
	queues, err := c.queues(ctx)
	response := &yarnpb.GetQueueUserAclsInfoResponse{}
	for _, q := range queues {
		info := &yarnpb.QueueUserACLInfo{QueueName: new(q.Name)}
		if q.MaySubmit {
			info.UserAcls = append(info.UserAcls, yarnpb.QueueACL_QACL_SUBMIT_APPLICATIONS)
		}
		if q.MayAdminister {
			info.UserAcls = append(info.UserAcls, yarnpb.QueueACL_QACL_ADMINISTER_QUEUE)
		}
		response.QueueUserAcls = append(response.QueueUserAcls, info)
	}
	return response, err
}
