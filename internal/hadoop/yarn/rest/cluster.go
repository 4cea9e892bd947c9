package rest

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/version"
	"example.com/jobtracker/internal/hadoop/yarn/rm"
	"example.com/jobtracker/internal/hadoop/yarn/yarnpb"
)

const (
	// hadoopVersion is the release whose protocols are spoken, and tested.
	hadoopVersion = "3.4.2"
	mebibyte      = 1 << 20
)

func address(id *yarnpb.NodeId) string {
	return net.JoinHostPort(id.GetHost(), fmt.Sprint(id.GetPort()))
}

func size(r *yarnpb.Resource) object {
	return object{"memory": r.GetMemory(), "vCores": r.GetVirtualCores()}
}

func (c *call) info() (object, error) {
	self, err := c.rm.GetServiceStatus(c.r.Context(), nil)
	return object{"clusterInfo": object{
		"id": c.Stamp(), "startedOn": c.started.UnixMilli(), "state": "STARTED", "haState": self.GetState().String(),
		"resourceManagerVersion": hadoopVersion, "hadoopVersion": hadoopVersion, "resourceManagerBuildVersion": "jobtracker " + version.Version,
	}}, err
}

// metrics counts the ended jobs that are kept, and what the newest rm.MaxListed unfinished ones wait for.
func (c *call) metrics() (object, error) {
	status, err := c.rm.Status(c.r.Context())
	if err != nil {
		return nil, err
	}
	var (
		nodes                 = map[yarnpb.NodeState]int{}
		running, waiting      int64
		wantedMB, wantedCores float64
	)
	for _, node := range status.Nodes {
		nodes[rm.NodeReport(node).GetNodeState()]++
		running += node.Running
	}
	unfinished := &yarnpb.GetApplicationsRequest{ApplicationStates: []yarnpb.YarnApplicationState{yarnpb.YarnApplicationState_ACCEPTED, yarnpb.YarnApplicationState_RUNNING}}
	err = c.rm.EachApplication(c.r.Context(), unfinished, func(job *api.Job, _ *yarnpb.ApplicationReport) bool {
		for _, stage := range job.Stages {
			if !job.Held {
				waiting += stage.Waiting
				wantedMB += float64(stage.Waiting) * float64(stage.Resources.GetMemoryBytes()/mebibyte)
				wantedCores += float64(stage.Waiting) * stage.Resources.GetCpus()
			}
		}
		return true
	})
	whole := rm.NodeReport(&api.Node{Capacity: status.Capacity, Used: status.Used})
	freeMB, freeCores := free(whole)
	active, unhealthy, draining := nodes[yarnpb.NodeState_NS_RUNNING], nodes[yarnpb.NodeState_NS_UNHEALTHY], nodes[yarnpb.NodeState_NS_DECOMMISSIONING]
	return object{"clusterMetrics": object{
		"appsSubmitted": status.Submissions, "appsPending": status.Jobs["PREP"], "appsRunning": status.Jobs["RUNNING"],
		"appsCompleted": status.Jobs["SUCCEEDED"], "appsFailed": status.Jobs["FAILED"], "appsKilled": status.Jobs["KILLED"],
		"totalMB": whole.Capability.GetMemory(), "allocatedMB": whole.Used.GetMemory(), "availableMB": freeMB, "reservedMB": 0, "pendingMB": int64(wantedMB),
		"totalVirtualCores": whole.Capability.GetVirtualCores(), "allocatedVirtualCores": whole.Used.GetVirtualCores(), "availableVirtualCores": freeCores,
		"reservedVirtualCores": 0, "pendingVirtualCores": int64(wantedCores), "containersAllocated": running, "containersReserved": 0, "containersPending": waiting,
		"totalNodes": len(status.Nodes), "activeNodes": active, "unhealthyNodes": unhealthy, "decommissioningNodes": draining, "rebootedNodes": 0,
		"lostNodes": nodes[yarnpb.NodeState_NS_LOST], "decommissionedNodes": nodes[yarnpb.NodeState_NS_DECOMMISSIONED], "shutdownNodes": nodes[yarnpb.NodeState_NS_SHUTDOWN],
	}}, err
}

func (c *call) scheduler() (object, error) {
	root, err := c.rm.GetQueueInfo(c.r.Context(), &yarnpb.GetQueueInfoRequest{QueueName: new("root"), IncludeChildQueues: new(true), Recursive: new(true)})
	if err != nil {
		return nil, err
	}
	info := describeQueue(root.QueueInfo, root.QueueInfo)
	info["type"] = "capacityScheduler"
	return object{"scheduler": object{"schedulerInfo": info}}, nil
}

// describeQueue gives shares in percent: of the parent's, or if they are called absolute, of the cluster.
func describeQueue(q, parent *yarnpb.QueueInfo) object {
	orWhole := func(share float32) float32 { return cmp.Or(share, 1) }
	shares := object{
		"capacity": 100 * q.GetCapacity() / orWhole(parent.GetCapacity()), "absoluteCapacity": 100 * q.GetCapacity(),
		"maxCapacity": min(100*q.GetMaximumCapacity()/orWhole(parent.GetMaximumCapacity()), 100), "absoluteMaxCapacity": 100 * q.GetMaximumCapacity(),
		"usedCapacity": 100 * q.GetCurrentCapacity(), "absoluteUsedCapacity": 100 * q.GetCurrentCapacity() * orWhole(q.GetCapacity()),
	}
	use := q.QueueStatistics
	info := object{
		"queueName": q.GetQueueName(), "queuePath": q.GetQueuePath(), "state": strings.TrimPrefix(q.GetState().String(), "Q_"),
		"weight": q.GetWeight(), "maxParallelApps": q.GetMaxParallelApps(), "preemptionDisabled": q.GetPreemptionDisabled(),
		"numApplications": use.GetNumAppsRunning() + use.GetNumAppsPending(), "numActiveApplications": use.GetNumAppsRunning(), "numPendingApplications": use.GetNumAppsPending(),
		"resourcesUsed": object{"memory": use.GetAllocatedMemoryMb(), "vCores": use.GetAllocatedVcores()},
		"capacities":    object{"queueCapacitiesByPartition": []object{shares}},
	}
	maps.Copy(info, shares)
	shares["partitionName"] = ""
	if len(q.ChildQueues) == 0 {
		info["type"], info["queueType"] = "capacitySchedulerLeafQueueInfo", "leaf"
		return info
	}
	var children []object
	for _, child := range q.ChildQueues {
		children = append(children, describeQueue(child, q))
	}
	info["queueType"], info["queues"] = "parent", listOf("queue", children)
	return info
}

func free(n *yarnpb.NodeReport) (megabytes int64, cores int32) {
	return max(n.Capability.GetMemory()-n.Used.GetMemory(), 0), max(n.Capability.GetVirtualCores()-n.Used.GetVirtualCores(), 0)
}

func describeNode(n *yarnpb.NodeReport) object {
	freeMB, freeCores := free(n)
	node := object{
		"id": address(n.NodeId), "nodeHostName": n.NodeId.GetHost(), "nodeHTTPAddress": n.GetHttpAddress(), "rack": n.GetRackName(),
		"state": strings.TrimPrefix(n.GetNodeState().String(), nodeStates.prefix), "healthReport": n.GetHealthReport(), "lastHealthUpdate": n.GetLastHealthReportTime(),
		"numContainers": n.GetNumContainers(), "usedMemoryMB": n.Used.GetMemory(), "availMemoryMB": freeMB,
		"usedVirtualCores": n.Used.GetVirtualCores(), "availableVirtualCores": freeCores,
		"totalResource": size(n.Capability), "usedResource": size(n.Used), "availableResource": object{"memory": freeMB, "vCores": freeCores},
	}
	if len(n.NodeLabels) > 0 {
		node["nodeLabels"] = n.NodeLabels
	}
	return node
}

func (c *call) nodes() (object, error) {
	q := &query{Values: c.r.URL.Query()}
	request := &yarnpb.GetClusterNodesRequest{NodeStates: nodeStates.in(q, "states")}
	if q.err != nil {
		return nil, q.err
	}
	all, err := c.rm.GetClusterNodes(c.r.Context(), request)
	var nodes []object
	for _, node := range all.GetNodeReports() {
		nodes = append(nodes, describeNode(node))
	}
	return object{"nodes": listOf("node", nodes)}, err
}

func (c *call) node() (object, error) {
	all, err := c.rm.GetClusterNodes(c.r.Context(), &yarnpb.GetClusterNodesRequest{})
	if err != nil {
		return nil, err
	}
	id := c.r.PathValue("id")
	if i := slices.IndexFunc(all.NodeReports, func(n *yarnpb.NodeReport) bool { return address(n.NodeId) == id }); i >= 0 {
		return object{"node": describeNode(all.NodeReports[i])}, nil
	}
	return nil, notFound("there is no node %.100q; GET %s/nodes lists their IDs", id, Prefix)
}
