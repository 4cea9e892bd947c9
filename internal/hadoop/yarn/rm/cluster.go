package rm

import (
	"context"
	"maps"
	"slices"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/daemon/inprocess"
	"example.com/jobtracker/internal/hadoop/yarn/hadoopio"
	"example.com/jobtracker/internal/hadoop/yarn/yarnpb"
	rpcs "example.com/jobtracker/internal/model/api/apiconnect"
)

const (
	nodeLabel = hadoopio.NodeLabel
	rack      = "/default-rack"
)

var nodeStates = map[string]yarnpb.NodeState{
	"ready": yarnpb.NodeState_NS_RUNNING,
	// Its containers carry on, and it is most often back within a second.
	"disconnected": yarnpb.NodeState_NS_RUNNING,
	"unhealthy":    yarnpb.NodeState_NS_UNHEALTHY,
	"quarantined":  yarnpb.NodeState_NS_UNHEALTHY,
	"draining":     yarnpb.NodeState_NS_DECOMMISSIONING,
	"drained":      yarnpb.NodeState_NS_DECOMMISSIONED,
	"left":         yarnpb.NodeState_NS_SHUTDOWN,
	"lost":         yarnpb.NodeState_NS_LOST,
}

// listNodes returns them by name.
func listNodes(ctx context.Context, c inprocess.Caller) ([]*api.Node, error) {
	response, err := inprocess.Call[api.ListNodesResponse](ctx, c, rpcs.ClusterServiceListNodesProcedure, &api.ListNodesRequest{})
	return response.GetNodes(), err
}

// Nodes returns the nodes by name.
func (c Client) Nodes(ctx context.Context) (map[string]*api.Node, error) {
	nodes, err := listNodes(ctx, c.Caller)
	byName := make(map[string]*api.Node, len(nodes))
	for _, node := range nodes {
		byName[node.Name] = node
	}
	return byName, err
}

// nodeID falls back on the node's own port for one that runs no YARN containers, and on the name for one that is forgotten.
func nodeID(node *api.Node) *yarnpb.NodeId {
	for _, address := range []string{node.Labels[nodeLabel], node.Address} {
		if host, port := splitAddress(address); port > 0 {
			return &yarnpb.NodeId{Host: new(host), Port: new(port)}
		}
	}
	return &yarnpb.NodeId{Host: new(node.Name), Port: new(int32(0))}
}

func labelsOf(node *api.Node) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(node.Labels)), func(name string) bool { return name == nodeLabel })
}

// NodeReport describes a node.
func NodeReport(node *api.Node) *yarnpb.NodeReport {
	report := &yarnpb.NodeReport{
		NodeId: nodeID(node), HttpAddress: new(node.Address), RackName: new(rack), NodeState: nodeStates[node.State].Enum(), HealthReport: new(node.Reason),
		Used: taken(node.Used), Capability: available(node.Capacity), NumContainers: new(int32(node.Running)), NodeLabels: labelsOf(node),
	}
	// A node with a stream reports its health all the time.
	if node.State == "ready" || node.State == "unhealthy" {
		report.LastHealthReportTime = new(time.Now().UnixMilli())
	}
	return report
}

// GetClusterNodes lists all nodes, those that run no YARN containers too.
func (c Client) GetClusterNodes(ctx context.Context, r *yarnpb.GetClusterNodesRequest) (*yarnpb.GetClusterNodesResponse, error) {
	nodes, err := listNodes(ctx, c.Caller)
	response := &yarnpb.GetClusterNodesResponse{}
	for _, node := range nodes {
		if among(r.NodeStates, nodeStates[node.State]) {
			response.NodeReports = append(response.NodeReports, NodeReport(node))
		}
	}
	return response, err
}

// GetClusterMetrics counts the nodes by state.
func (c Client) GetClusterMetrics(ctx context.Context, _ *yarnpb.GetClusterMetricsRequest) (*yarnpb.GetClusterMetricsResponse, error) {
	nodes, err := listNodes(ctx, c.Caller)
	count := map[yarnpb.NodeState]int32{}
	for _, node := range nodes {
		count[nodeStates[node.State]]++
	}
	active, unhealthy, draining := count[yarnpb.NodeState_NS_RUNNING], count[yarnpb.NodeState_NS_UNHEALTHY], count[yarnpb.NodeState_NS_DECOMMISSIONING]
	return &yarnpb.GetClusterMetricsResponse{ClusterMetrics: &yarnpb.YarnClusterMetrics{
		NumNodeManagers: new(active + unhealthy + draining), NumActiveNms: new(active), NumUnhealthyNms: new(unhealthy), NumDecommissioningNms: new(draining),
		NumDecommissionedNms: new(count[yarnpb.NodeState_NS_DECOMMISSIONED]), NumLostNms: new(count[yarnpb.NodeState_NS_LOST]), NumShutdownNms: new(count[yarnpb.NodeState_NS_SHUTDOWN]),
	}}, err
}

// GetClusterNodeLabels lists the names of the nodes' labels. None keeps other work off its nodes.
func (c Client) GetClusterNodeLabels(ctx context.Context, _ *yarnpb.GetClusterNodeLabelsRequest) (*yarnpb.GetClusterNodeLabelsResponse, error) {
	nodes, err := listNodes(ctx, c.Caller)
	var names []string
	for _, node := range nodes {
		names = append(names, labelsOf(node)...)
	}
	slices.Sort(names)
	response := &yarnpb.GetClusterNodeLabelsResponse{DeprecatedNodeLabels: slices.Compact(names)}
	for _, name := range response.DeprecatedNodeLabels {
		response.NodeLabels = append(response.NodeLabels, &yarnpb.NodeLabel{Name: new(name), IsExclusive: new(false)})
	}
	return response, err
}

// GetResourceTypeInfo lists memory and cores, and whatever else some node has.
func (c Client) GetResourceTypeInfo(ctx context.Context, _ *yarnpb.GetAllResourceTypeInfoRequest) (*yarnpb.GetAllResourceTypeInfoResponse, error) {
	status, err := c.Status(ctx)
	response := &yarnpb.GetAllResourceTypeInfoResponse{}
	add := func(name, units string) {
		response.ResourceTypeInfo = append(response.ResourceTypeInfo, &yarnpb.ResourceTypeInfo{Name: new(name), Units: new(units), Type: yarnpb.ResourceTypes_COUNTABLE.Enum()})
	}
	add(memoryName, "Mi")
	add(coresName, "")
	for _, other := range available(status.GetCapacity()).ResourceValueMap {
		add(other.GetKey(), "")
	}
	return response, err
}

// Status is ClusterService.GetStatus.
func (c Client) Status(ctx context.Context) (*api.GetStatusResponse, error) {
	return inprocess.Call[api.GetStatusResponse](ctx, c.Caller, rpcs.ClusterServiceGetStatusProcedure, &api.GetStatusRequest{})
}

// GetServiceStatus calls the leader active and the others standby, although all of them answer.
func (c Client) GetServiceStatus(ctx context.Context, _ *yarnpb.GetServiceStatusRequest) (*yarnpb.GetServiceStatusResponse, error) {
	self, err := inprocess.Call[api.GetServerResponse](ctx, c.Caller, rpcs.ClusterServiceGetServerProcedure, &api.GetServerRequest{})
	state := yarnpb.HAServiceState_STANDBY
	if self.GetServer().GetState() == "leader" {
		state = yarnpb.HAServiceState_ACTIVE
	}
	return &yarnpb.GetServiceStatusResponse{State: state.Enum(), ReadyToBecomeActive: new(self.GetServer().GetVoter())}, err
}
