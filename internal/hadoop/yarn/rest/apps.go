package rest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/hadoop/yarn/hadoopio"
	"example.com/jobtracker/internal/hadoop/yarn/rm"
	"example.com/jobtracker/internal/hadoop/yarn/yarnpb"
)

func (c *call) applicationID() (*yarnpb.ApplicationId, error) { return parseID(c.r.PathValue("id")) }

func parseID(text string) (*yarnpb.ApplicationId, error) {
	id, err := hadoopio.ParseApplicationID(text)
	if err != nil {
		return nil, badRequest("%v", err)
	}
	return id.Proto(), nil
}

func (c *call) job() (*api.Job, error) {
	id, err := c.applicationID()
	if err != nil {
		return nil, err
	}
	return c.rm.Job(c.r.Context(), id)
}

func describe(r *yarnpb.ApplicationReport) object {
	usage := r.AppResourceUsage
	app := object{
		"id": hadoopio.ApplicationOf(r.ApplicationId).String(), "clusterId": r.ApplicationId.GetClusterTimestamp(),
		"user": r.GetUser(), "name": r.GetName(), "queue": r.GetQueue(), "priority": r.Priority.GetPriority(),
		"applicationType": r.GetApplicationType(), "applicationTags": strings.Join(r.ApplicationTags, ","),
		"state": r.GetYarnApplicationState().String(), "finalStatus": strings.TrimPrefix(r.GetFinalApplicationStatus().String(), finalStatuses.prefix),
		"progress": 100 * r.GetProgress(), "diagnostics": r.GetDiagnostics(),
		"trackingUI": "ApplicationMaster", "trackingUrl": r.GetTrackingUrl(), "amContainerLogs": r.GetTrackingUrl(),
		"startedTime": r.GetStartTime(), "launchTime": r.GetLaunchTime(), "finishedTime": r.GetFinishTime(),
		"elapsedTime": max(cmp.Or(r.GetFinishTime(), time.Now().UnixMilli())-r.GetStartTime(), 0),
		"allocatedMB": usage.UsedResources.GetMemory(), "allocatedVCores": usage.UsedResources.GetVirtualCores(), "reservedMB": 0, "reservedVCores": 0,
		"runningContainers": usage.GetNumUsedContainers(), "memorySeconds": usage.GetMemorySeconds(), "vcoreSeconds": usage.GetVcoreSeconds(),
		"logAggregationStatus": "DISABLED", "unmanagedApplication": false,
	}
	if r.GetFinishTime() != 0 {
		app["trackingUI"] = "History"
	}
	if r.GetRpcPort() > 0 {
		app["amRPCAddress"] = address(&yarnpb.NodeId{Host: r.Host, Port: r.RpcPort})
	}
	return app
}

func withMaster(app object, node *api.Node) object {
	if node != nil {
		app["amHostHttpAddress"], app["masterNodeId"] = node.Address, address(rm.NodeReport(node).NodeId)
	}
	return app
}

func (c *call) app() (object, error) {
	job, err := c.job()
	if err != nil {
		return nil, err
	}
	var nodes map[string]*api.Node
	if job.Application.GetMasterNode() != "" {
		nodes, err = c.rm.Nodes(c.r.Context())
	}
	return object{"app": withMaster(describe(rm.Report(job)), nodes[job.Application.GetMasterNode()])}, err
}

// field answers with one of an application's fields.
func field(name string) func(*call) (object, error) {
	return func(c *call) (object, error) {
		job, err := c.job()
		if err != nil {
			return nil, err
		}
		return object{name: describe(rm.Report(job))[name]}, nil
	}
}

func (c *call) apps() (object, error) {
	q := &query{Values: c.r.URL.Query()}
	request := &yarnpb.GetApplicationsRequest{
		ApplicationStates: applicationStates.in(q, "states", "state"), Users: q.list("user"), Queues: q.list("queue"), Name: new(q.Get("name")),
		ApplicationTypes: q.list("applicationTypes"), ApplicationTags: q.list("applicationTags"), Limit: q.number("limit", 1),
	}
	request.StartBegin, request.StartEnd = q.span("startedTime")
	request.FinishBegin, request.FinishEnd = q.span("finishedTime")
	final := finalStatuses.in(q, "finalStatus")
	if q.err != nil {
		return nil, q.err
	}
	nodes, err := c.rm.Nodes(c.r.Context())
	if err != nil {
		return nil, err
	}
	// Encoded at once, since a map takes several times the room of its text.
	var apps []json.RawMessage
	err = c.rm.EachApplication(c.r.Context(), request, func(job *api.Job, report *yarnpb.ApplicationReport) bool {
		if len(final) > 0 && !slices.Contains(final, report.GetFinalApplicationStatus()) {
			return false
		}
		text, err := json.Marshal(withMaster(describe(report), nodes[job.Application.GetMasterNode()]))
		if err == nil {
			apps = append(apps, text)
		}
		return err == nil
	})
	if errors.Is(err, rm.ErrTooManyApplications) {
		return object{"apps": listOf("app", apps[:rm.MaxListed]), "partial": fmt.Sprintf("these are the newest %d that match, which is the limit of one list; "+
			"startedTimeEnd asks for older ones", rm.MaxListed)}, nil
	}
	return object{"apps": listOf("app", apps)}, err
}

func (c *call) attempts() (object, error) {
	id, err := c.applicationID()
	if err != nil {
		return nil, err
	}
	all, err := c.rm.GetApplicationAttempts(c.r.Context(), &yarnpb.GetApplicationAttemptsRequest{ApplicationId: id})
	if err != nil {
		return nil, err
	}
	var attempts []object
	for _, a := range all.ApplicationAttempts {
		master, err := c.rm.GetContainerReport(c.r.Context(), &yarnpb.GetContainerReportRequest{ContainerId: a.AmContainerId})
		if err != nil {
			return nil, err
		}
		attempts = append(attempts, object{
			"id": a.ApplicationAttemptId.GetAttemptId(), "appAttemptId": hadoopio.AttemptOf(a.ApplicationAttemptId).String(),
			"appAttemptState": strings.TrimPrefix(a.GetYarnApplicationAttemptState().String(), "APP_ATTEMPT_"),
			"startTime":       a.GetStartTime(), "finishedTime": a.GetFinishTime(), "containerId": hadoopio.ContainerOf(a.AmContainerId).String(),
			"nodeId": address(master.ContainerReport.NodeId), "nodeHttpAddress": master.ContainerReport.GetNodeHttpAddress(), "logsLink": master.ContainerReport.GetLogUrl(),
		})
	}
	return object{"appAttempts": listOf("appAttempt", attempts)}, nil
}

// change reads the application's ID and the body.
func (c *call) change(body any) (*yarnpb.ApplicationId, error) {
	id, err := c.applicationID()
	if err == nil {
		err = c.decode(body)
	}
	return id, err
}

func (c *call) kill() (object, error) {
	var body struct{ State, Diagnostics string }
	id, err := c.change(&body)
	if err != nil {
		return nil, err
	} else if body.State != "KILLED" {
		return nil, badRequest("the only state that can be set is KILLED, not %.40q", body.State)
	}
	killed, err := c.rm.ForceKillApplication(c.r.Context(), &yarnpb.KillApplicationRequest{ApplicationId: id, Diagnostics: &body.Diagnostics})
	if err != nil {
		return nil, err
	}
	if !killed.GetIsKillCompleted() {
		c.accepted("/apps/" + hadoopio.ApplicationOf(id).String() + "/state")
	}
	return field("state")(c)
}

func (c *call) move() (object, error) {
	var body struct{ Queue string }
	id, err := c.change(&body)
	if err != nil {
		return nil, err
	} else if body.Queue == "" {
		return nil, badRequest(`name the queue, as in {"queue":"etl"}`)
	}
	if _, err := c.rm.MoveApplicationAcrossQueues(c.r.Context(), &yarnpb.MoveApplicationAcrossQueuesRequest{ApplicationId: id, TargetQueue: &body.Queue}); err != nil {
		return nil, err
	}
	return field("queue")(c)
}

func (c *call) prioritize() (object, error) {
	var body struct{ Priority *number[int32] }
	id, err := c.change(&body)
	if err != nil {
		return nil, err
	} else if body.Priority == nil {
		return nil, badRequest(`give the priority, from 1 to 5, as in {"priority":4}`)
	}
	changed, err := c.rm.UpdateApplicationPriority(c.r.Context(), &yarnpb.UpdateApplicationPriorityRequest{ApplicationId: id, ApplicationPriority: &yarnpb.Priority{Priority: &body.Priority.value}})
	return object{"priority": changed.GetApplicationPriority().GetPriority()}, err
}
