package rm

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/daemon/inprocess"
	"example.com/jobtracker/internal/hadoop/yarn/hadoopio"
	"example.com/jobtracker/internal/hadoop/yarn/yarnpb"
	rpcs "example.com/jobtracker/internal/model/api/apiconnect"
	"example.com/jobtracker/internal/model/ids"
)

const (
	// anywhere names the request that holds the total. Those for hosts and racks are preferences within it.
	anywhere = "*"
	// grantWait lets the reply to an ask carry its grants, which would else wait for the next heartbeat.
	grantWait = 100 * time.Millisecond
	keyID     = int32(1)
)

var errStrictLocality = unsupported("requests that forbid other hosts (relaxLocality=false)", "give those nodes a label, and use it as the node label expression")

// master is the calling attempt of an application's master. Its response ID is the cursor of our own protocol.
type master struct {
	inprocess.Caller
	attempt ids.Attempt
	sealer  *auth.Sealer
}

// pageOf returns a tracking URL that may be shown as a link, or "". Masters often leave out the scheme.
func pageOf(given string) string {
	given = text(given)
	if !strings.Contains(given, "://") && given != unknown {
		given = "http://" + given
	}
	if page, err := url.Parse(given); err != nil || page.Host == "" || page.Scheme != "http" && page.Scheme != "https" {
		return ""
	}
	return given
}

func (m master) register(ctx context.Context, r *yarnpb.RegisterApplicationMasterRequest) (*yarnpb.RegisterApplicationMasterResponse, error) {
	request := &api.RegisterMasterRequest{AttemptId: m.attempt.String(), Url: pageOf(r.GetTrackingUrl())}
	if host := text(r.GetHost()); host != "" {
		request.Address = net.JoinHostPort(host, strconv.Itoa(int(r.GetRpcPort())))
	}
	registered, err := inprocess.Call[api.RegisterMasterResponse](ctx, m.Caller, rpcs.ApplicationServiceRegisterMasterProcedure, request)
	return &yarnpb.RegisterApplicationMasterResponse{
		MaximumCapability: largest(registered.GetMaxResources()), Queue: new(registered.GetJob().GetQueue()),
		SchedulerResourceTypes: []yarnpb.SchedulerResourceTypes{yarnpb.SchedulerResourceTypes_MEMORY, yarnpb.SchedulerResourceTypes_CPU},
	}, err
}

func (m master) finish(ctx context.Context, r *yarnpb.FinishApplicationMasterRequest) (*yarnpb.FinishApplicationMasterResponse, error) {
	request := &api.FinishApplicationRequest{AttemptId: m.attempt.String(), State: api.Job_FAILED, Diagnostics: text(r.GetDiagnostics()), Url: pageOf(r.GetTrackingUrl())}
	switch r.GetFinalApplicationStatus() {
	case yarnpb.FinalApplicationStatus_APP_SUCCEEDED, yarnpb.FinalApplicationStatus_APP_ENDED:
		request.State = api.Job_SUCCEEDED
	case yarnpb.FinalApplicationStatus_APP_KILLED:
		request.State = api.Job_KILLED
	}
	_, err := inprocess.Call[api.FinishApplicationResponse](ctx, m.Caller, rpcs.ApplicationServiceFinishApplicationProcedure, request)
	return &yarnpb.FinishApplicationMasterResponse{IsUnregistered: new(true)}, err
}

func (m master) allocate(ctx context.Context, r *yarnpb.AllocateRequest) (*yarnpb.AllocateResponse, error) {
	request, err := m.requestOf(r)
	if err != nil {
		return nil, err
	}
	reply, err := inprocess.Call[api.AllocateResponse](ctx, m.Caller, rpcs.ApplicationServiceAllocateProcedure, request)
	if err != nil {
		return nil, err
	}
	response := &yarnpb.AllocateResponse{
		ResponseId: new(int32(reply.Cursor)), Limit: available(reply.Headroom), NumClusterNodes: new(int32(reply.NodeCount)), ApplicationPriority: priority(reply.Priority),
	}
	introduced := map[string]bool{}
	for _, granted := range reply.Granted {
		response.AllocatedContainers = append(response.AllocatedContainers, m.container(granted))
		if node := granted.Node; !introduced[node.Name] {
			introduced[node.Name] = true
			identifier := &yarnpb.NMTokenIdentifier{AppAttemptId: hadoopio.ContainerFor(m.attempt).Attempt.Proto(), NodeId: nodeID(node), AppSubmitter: new(m.attempt.String()), KeyId: new(keyID)}
			response.NmTokens = append(response.NmTokens, &yarnpb.NMToken{NodeId: nodeID(node), Token: hadoopio.Mint(hadoopio.KindNM, node.Labels[nodeLabel], identifier, m.sealer.NodeSecret(node.Id))})
		}
	}
	for _, ended := range reply.Ended {
		response.CompletedContainerStatuses = append(response.CompletedContainerStatuses, &yarnpb.ContainerStatus{
			ContainerId: containerIDOf(ended.Attempt).Proto(), State: yarnpb.ContainerState_C_COMPLETE.Enum(), Capability: taken(ended.Resources),
			ExitStatus: new(hadoopio.ExitStatus(ended.Attempt.Outcome, ended.Attempt.ExitCode)), Diagnostics: new(describeEnd(ended.Attempt)),
		})
	}
	for _, node := range reply.LostNodes {
		// Lost, even if it is back by now: its containers' files are gone, and MapReduce must make them again.
		report := NodeReport(node)
		report.NodeState, report.NodeUpdateType = yarnpb.NodeState_NS_LOST.Enum(), yarnpb.NodeUpdateType_NODE_UNUSABLE.Enum()
		response.UpdatedNodes = append(response.UpdatedNodes, report)
	}
	return response, nil
}

func (m master) requestOf(r *yarnpb.AllocateRequest) (*api.AllocateRequest, error) {
	switch {
	case len(r.UpdateRequests) > 0:
		return nil, unsupported("resizing a container", "release it and ask for another")
	case len(r.SchedulingRequests) > 0:
		return nil, unsupported("scheduling requests with placement constraints", "use resource requests")
	}
	request := &api.AllocateRequest{AttemptId: m.attempt.String(), Cursor: uint64(max(r.GetResponseId(), 0)), Progress: float64(r.GetProgress())}
	for _, asked := range r.Ask {
		if asked.GetResourceName() != anywhere {
			continue
		}
		if asked.GetNumContainers() > 0 && !asked.GetRelaxLocality() {
			return nil, errStrictLocality
		}
		resources, err := resourcesOf(asked.Capability)
		if err != nil {
			return nil, err
		}
		request.Asks = append(request.Asks, &api.Ask{
			Id: askID(asked), Count: int64(max(asked.GetNumContainers(), 0)), Priority: asked.Priority.GetPriority(), Resources: resources,
			Constraints: labelled(text(asked.GetNodeLabelExpression())),
		})
		if asked.GetNumContainers() > 0 {
			request.MaxWait = durationpb.New(grantWait)
		}
	}
	own := hadoopio.ContainerFor(m.attempt)
	for _, released := range r.Release {
		if id := hadoopio.ContainerOf(released); id.Attempt == own.Attempt && id != own {
			request.Release = append(request.Release, id.Native().Index)
		}
	}
	for _, host := range r.BlacklistRequest.GetBlacklistAdditions() {
		request.AvoidNodes = append(request.AvoidNodes, text(host))
	}
	for _, host := range r.BlacklistRequest.GetBlacklistRemovals() {
		request.AllowNodes = append(request.AllowNodes, text(host))
	}
	return request, nil
}

// askID holds what a grant must echo. The size is in it too, so that requests that differ only by size do not replace each other.
func askID(r *yarnpb.ResourceRequest) string {
	return fmt.Sprintf("%d %d %dMB %dvcores", r.Priority.GetPriority(), r.GetAllocationRequestId(), r.Capability.GetMemory(), r.Capability.GetVirtualCores())
}

func (m master) container(granted *api.Container) *yarnpb.Container {
	var rank int32
	var allocation int64
	_, _ = fmt.Sscan(granted.AskId, &rank, &allocation) // askID wrote it.
	id, node, size := containerIDOf(granted.Attempt).Proto(), granted.Node, taken(granted.Resources)
	identifier := &yarnpb.ContainerTokenIdentifier{
		ContainerId: id, NmHostAddr: new(node.Labels[nodeLabel]), AppSubmitter: new(m.attempt.String()), Resource: size, Priority: priority(rank), MasterKeyId: new(keyID),
		RmIdentifier: new(int64(m.attempt.Job.Stamp)), CreationTime: millis(granted.Attempt.StartTime), ContainerType: yarnpb.ContainerType_TASK.Enum(),
	}
	return &yarnpb.Container{
		Id: id, NodeId: nodeID(node), NodeHttpAddress: new(node.Address), Resource: size, Priority: priority(rank), AllocationRequestId: new(allocation),
		ContainerToken: hadoopio.Mint(hadoopio.KindContainer, node.Labels[nodeLabel], identifier, m.sealer.NodeSecret(node.Id)),
	}
}
