package rm

import (
	"cmp"
	"context"
	"slices"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/daemon/inprocess"
	"example.com/jobtracker/internal/hadoop/yarn/hadoopio"
	"example.com/jobtracker/internal/hadoop/yarn/ipc"
	"example.com/jobtracker/internal/hadoop/yarn/yarnpb"
	rpcs "example.com/jobtracker/internal/model/api/apiconnect"
	"example.com/jobtracker/internal/model/ids"
)

const masterStage = "master"

func describeEnd(a *api.Attempt) string {
	if a.StderrTail != "" {
		return a.Diagnostics + "\nThe end of its stderr:\n" + a.StderrTail
	}
	return a.Diagnostics
}

func containerIDOf(a *api.Attempt) hadoopio.ContainerID {
	id, _ := ids.ParseAttempt(a.Id) // The API wrote it.
	return hadoopio.ContainerFor(id)
}

// tasks lists the tasks of an application. Other kinds of job have none that YARN could name.
func (c Client) tasks(ctx context.Context, job *api.Job, request *api.ListTasksRequest) (tasks []*api.Task, _ error) {
	request.JobId, request.PageSize = job.Id, pageSize
	if job.Application == nil {
		return nil, nil
	}
	for {
		page, err := inprocess.Call[api.ListTasksResponse](ctx, c.Caller, rpcs.JobServiceListTasksProcedure, request)
		if err != nil {
			return nil, err
		}
		tasks, request.PageToken = append(tasks, page.Tasks...), page.NextPageToken
		if len(tasks) > MaxListed {
			return nil, ipc.Errorf(ipc.YarnException, "it has more than %d containers, which is the limit of one list; use `jobtracker job show --tasks`", MaxListed)
		}
		if request.PageToken == "" {
			return tasks, nil
		}
	}
}

// GetApplicationAttempts lists the latest attempts of an application's master.
func (c Client) GetApplicationAttempts(ctx context.Context, r *yarnpb.GetApplicationAttemptsRequest) (*yarnpb.GetApplicationAttemptsResponse, error) {
	job, err := c.Job(ctx, r.ApplicationId)
	if err != nil {
		return nil, err
	}
	tasks, err := c.tasks(ctx, job, &api.ListTasksRequest{Stage: masterStage})
	response := &yarnpb.GetApplicationAttemptsResponse{}
	for _, task := range tasks {
		for _, attempt := range task.Attempts {
			response.ApplicationAttempts = append(response.ApplicationAttempts, attemptReport(job, attempt))
		}
	}
	return response, err
}

// GetApplicationAttemptReport describes one of them.
func (c Client) GetApplicationAttemptReport(ctx context.Context, r *yarnpb.GetApplicationAttemptReportRequest) (*yarnpb.GetApplicationAttemptReportResponse, error) {
	all, err := c.GetApplicationAttempts(ctx, &yarnpb.GetApplicationAttemptsRequest{ApplicationId: r.ApplicationAttemptId.GetApplicationId()})
	if err != nil {
		return nil, err
	}
	id := hadoopio.AttemptOf(r.ApplicationAttemptId)
	for _, report := range all.ApplicationAttempts {
		if hadoopio.AttemptOf(report.ApplicationAttemptId) == id {
			return &yarnpb.GetApplicationAttemptReportResponse{ApplicationAttemptReport: report}, nil
		}
	}
	return nil, ipc.Errorf(AttemptNotFound, "%s has not started, or is too old to be kept", id)
}

func attemptReport(job *api.Job, a *api.Attempt) *yarnpb.ApplicationAttemptReport {
	var latest *api.ApplicationStatus
	if a.Id == job.Application.MasterAttemptId {
		latest = job.Application
	}
	state := yarnpb.YarnApplicationAttemptState_APP_ATTEMPT_FAILED
	switch live := a.Outcome == api.Attempt_RUNNING; {
	case live && latest.GetFinished():
		state = yarnpb.YarnApplicationAttemptState_APP_ATTEMPT_FINISHING
	case live && latest.GetRegistered():
		state = yarnpb.YarnApplicationAttemptState_APP_ATTEMPT_RUNNING
	case live:
		state = yarnpb.YarnApplicationAttemptState_APP_ATTEMPT_LAUNCHED
	case latest.GetFinished():
		state = yarnpb.YarnApplicationAttemptState_APP_ATTEMPT_FINISHED
	case a.Outcome == api.Attempt_KILLED:
		state = yarnpb.YarnApplicationAttemptState_APP_ATTEMPT_KILLED
	}
	id := containerIDOf(a)
	host, port := splitAddress(latest.GetMasterAddress())
	return &yarnpb.ApplicationAttemptReport{
		ApplicationAttemptId: id.Attempt.Proto(), AmContainerId: id.Proto(), YarnApplicationAttemptState: state.Enum(), Diagnostics: new(describeEnd(a)),
		Host: new(host), RpcPort: new(port), TrackingUrl: new(job.TrackingUrl), OriginalTrackingUrl: new(cmp.Or(latest.GetMasterUrl(), unknown)),
		StartTime: millis(a.StartTime), FinishTime: millis(a.FinishTime),
	}
}

// GetContainers lists the containers of an attempt that run, its master's among them.
func (c Client) GetContainers(ctx context.Context, r *yarnpb.GetContainersRequest) (*yarnpb.GetContainersResponse, error) {
	id := hadoopio.AttemptOf(r.ApplicationAttemptId)
	reports, err := c.containers(ctx, id.Application, &api.ListTasksRequest{States: []api.Task_State{api.Task_RUNNING}}, func(a *api.Attempt) bool {
		return a.Outcome == api.Attempt_RUNNING && containerIDOf(a).Attempt == id
	})
	return &yarnpb.GetContainersResponse{Containers: reports}, err
}

// GetContainerReport describes one container, also after its end.
func (c Client) GetContainerReport(ctx context.Context, r *yarnpb.GetContainerReportRequest) (*yarnpb.GetContainerReportResponse, error) {
	id := hadoopio.ContainerOf(r.ContainerId)
	reports, err := c.containers(ctx, id.Attempt.Application, &api.ListTasksRequest{Index: new(id.Native().Index)}, func(a *api.Attempt) bool { return containerIDOf(a) == id })
	if err != nil {
		return nil, err
	} else if len(reports) == 0 {
		return nil, ipc.Errorf(containerNotFound, "%s does not exist, or its record is not kept", id)
	}
	return &yarnpb.GetContainerReportResponse{ContainerReport: reports[0]}, nil
}

func (c Client) containers(ctx context.Context, id hadoopio.ApplicationID, request *api.ListTasksRequest, wanted func(*api.Attempt) bool) (reports []*yarnpb.ContainerReport, _ error) {
	job, err := c.Job(ctx, id.Proto())
	if err != nil {
		return nil, err
	}
	tasks, err := c.tasks(ctx, job, request)
	if err != nil {
		return nil, err
	}
	nodes, err := listNodes(ctx, c.Caller)
	if err != nil {
		return nil, err
	}
	for _, task := range tasks {
		for _, a := range task.Attempts {
			if !wanted(a) {
				continue
			}
			node, state := &api.Node{Name: a.Node}, yarnpb.ContainerState_C_RUNNING
			if i, found := slices.BinarySearchFunc(nodes, a.Node, func(n *api.Node, name string) int { return cmp.Compare(n.Name, name) }); found {
				node = nodes[i]
			}
			if a.Outcome != api.Attempt_RUNNING {
				state = yarnpb.ContainerState_C_COMPLETE
			}
			reports = append(reports, &yarnpb.ContainerReport{
				ContainerId: containerIDOf(a).Proto(), Resource: taken(cmp.Or(task.Resources, job.Stages[0].Resources)), Priority: priority(int32(0)),
				NodeId: nodeID(node), NodeHttpAddress: new(node.Address), LogUrl: new(job.TrackingUrl), CreationTime: millis(a.StartTime), FinishTime: millis(a.FinishTime),
				ContainerState: state.Enum(), ContainerExitStatus: new(hadoopio.ExitStatus(a.Outcome, a.ExitCode)), DiagnosticsInfo: new(describeEnd(a)),
			})
		}
	}
	return reports, nil
}
