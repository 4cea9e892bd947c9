package rm

import (
	"cmp"
	"net"
	"strconv"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/hadoop/yarn/hadoopio"
	"example.com/jobtracker/internal/hadoop/yarn/yarnpb"
	"example.com/jobtracker/internal/model/ids"
)

// unknown is what Hadoop's clients take for "not yet".
const unknown = "N/A"

// jobStates gives the states in which a job may have one of YARN's. A job is never in the earlier ones.
var jobStates = map[yarnpb.YarnApplicationState][]api.Job_State{
	yarnpb.YarnApplicationState_ACCEPTED: {api.Job_PREP, api.Job_RUNNING},
	yarnpb.YarnApplicationState_RUNNING:  {api.Job_RUNNING},
	yarnpb.YarnApplicationState_FINISHED: {api.Job_SUCCEEDED, api.Job_FAILED, api.Job_KILLED},
	yarnpb.YarnApplicationState_FAILED:   {api.Job_FAILED},
	yarnpb.YarnApplicationState_KILLED:   {api.Job_KILLED},
}

var finalStatuses = map[api.Job_State]yarnpb.FinalApplicationStatus{
	api.Job_SUCCEEDED: yarnpb.FinalApplicationStatus_APP_SUCCEEDED,
	api.Job_FAILED:    yarnpb.FinalApplicationStatus_APP_FAILED,
	api.Job_KILLED:    yarnpb.FinalApplicationStatus_APP_KILLED,
}

// stateOf has an application run until its master exits, so that a MapReduce client can still fetch the counters from it.
func stateOf(job *api.Job) yarnpb.YarnApplicationState {
	switch {
	case job.State == api.Job_SUCCEEDED, job.State.Ended() && job.Application.GetFinished():
		return yarnpb.YarnApplicationState_FINISHED
	case job.State == api.Job_FAILED:
		return yarnpb.YarnApplicationState_FAILED
	case job.State == api.Job_KILLED:
		return yarnpb.YarnApplicationState_KILLED
	case job.State == api.Job_PREP, job.Application != nil && !job.Application.Registered:
		return yarnpb.YarnApplicationState_ACCEPTED
	}
	return yarnpb.YarnApplicationState_RUNNING
}

// Report describes a job of any kind as an application. It fills every field that Java clients read.
func Report(job *api.Job) *yarnpb.ApplicationReport {
	parsed, _ := ids.ParseJob(job.Id) // The API wrote it.
	id := hadoopio.ApplicationFor(parsed)
	host, port := splitAddress(job.Application.GetMasterAddress())
	attempt := hadoopio.AttemptID{Application: id, Number: 1}
	if latest, err := ids.ParseAttempt(job.Application.GetMasterAttemptId()); err == nil {
		attempt = hadoopio.ContainerFor(latest).Attempt
	}
	return &yarnpb.ApplicationReport{
		ApplicationId: id.Proto(), CurrentApplicationAttemptId: attempt.Proto(), User: new(job.User), Queue: new(job.Queue), Name: new(job.Name),
		ApplicationType: new(cmp.Or(job.Application.GetType(), strings.ToUpper(job.Kind))), ApplicationTags: job.Application.GetTags(), Priority: priority(job.Priority),
		YarnApplicationState: stateOf(job).Enum(), FinalApplicationStatus: finalStatuses[job.State].Enum(), Progress: new(progressOf(job)), Diagnostics: new(diagnosticsOf(job)),
		Host: new(host), RpcPort: new(port), TrackingUrl: new(job.TrackingUrl), OriginalTrackingUrl: new(cmp.Or(job.Application.GetMasterUrl(), unknown)),
		SubmitTime: millis(job.SubmitTime), StartTime: millis(job.SubmitTime), LaunchTime: millis(job.StartTime), FinishTime: millis(job.FinishTime),
		AppResourceUsage: usageOf(job), LogAggregationStatus: yarnpb.LogAggregationStatus_LOG_DISABLED.Enum(), UnmanagedApplication: new(false),
		AppTimeouts: []*yarnpb.AppTimeoutsMap{{
			ApplicationTimeoutType: yarnpb.ApplicationTimeoutType_APP_TIMEOUT_LIFETIME.Enum(),
			// A job's time limit is for each attempt, so the application as a whole has none.
			ApplicationTimeout: &yarnpb.ApplicationTimeout{ApplicationTimeoutType: yarnpb.ApplicationTimeoutType_APP_TIMEOUT_LIFETIME.Enum(), ExpireTime: new("UNLIMITED"), RemainingTime: new(int64(-1))},
		}},
	}
}

func splitAddress(address string) (host string, port int32) {
	host, portText, _ := net.SplitHostPort(address)
	number, err := strconv.ParseInt(portText, 10, 32)
	if err != nil {
		return unknown, -1
	}
	return cmp.Or(host, unknown), int32(number)
}

func millis(at *timestamppb.Timestamp) *int64 { return new(at.AsTime().UnixMilli()) }

func progressOf(job *api.Job) float32 {
	switch {
	case job.State.Ended():
		return 1
	case job.Kind == "streaming":
		return float32(job.MapProgress+job.ReduceProgress) / 2
	}
	return float32(job.MapProgress)
}

// diagnosticsOf is all that a Hadoop client shows of why a job waits or has failed.
func diagnosticsOf(job *api.Job) string {
	if tail := job.Failure.GetStderrTail(); tail != "" {
		return job.Diagnostics + "\nThe end of its stderr:\n" + tail
	}
	return cmp.Or(job.Diagnostics, job.SchedulingInfo)
}

func usageOf(job *api.Job) *yarnpb.ApplicationResourceUsageReport {
	var running int64
	for _, stage := range job.Stages {
		running += stage.Running
	}
	seconds := job.CpuTime.GetSeconds()
	return &yarnpb.ApplicationResourceUsageReport{
		NumUsedContainers: new(int32(running)), NumReservedContainers: new(int32(0)),
		UsedResources: taken(job.Used), ReservedResources: taken(nil), NeededResources: taken(job.Application.GetWanted()),
		VcoreSeconds: new(seconds), ApplicationResourceUsageMap: []*yarnpb.StringLongMap{{Key: new(coresName), Value: new(seconds)}},
	}
}
