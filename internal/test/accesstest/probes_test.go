package accesstest

import (
	"cmp"
	"encoding/binary"
	"io"
	"net/http"
	"strings"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/hadoop/yarn/hadoopio"
	pb "example.com/jobtracker/internal/hadoop/yarn/yarnpb"
)

// probe is "METHOD PATH BODY", with $JOB, $APP and $ATTEMPT for each of etl's jobs in turn, and $RESULT and $POSITION for their result.
// Some caller must get a success, or the status that follows " -> ", so that a probe cannot go stale unseen.
type probe string

const (
	calls = "POST /jobtracker.v1."
	yarn  = " /ws/v1/cluster"
	// schedule is etl's one.
	schedule = "etl/" + public
	// emptyFile is the SHA-256 of no bytes.
	emptyFile = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
)

// reads leave etl's jobs as they are.
var reads = []probe{
	calls + `JobService/GetJob {"id":"$JOB"}`,
	calls + `JobService/GetJob {"id":"$JOB","stale":true}`,
	calls + `JobService/WaitJob {"id":"$JOB","max_wait":"0s","task_indexes":[0]}`,
	calls + `JobService/ListJobs {"user":"etl"}`,
	calls + `JobService/ListTasks {"job_id":"$JOB"}`,
	calls + `JobService/ListTasks {"job_id":"$JOB","stale":true}`,
	calls + `JobService/ExplainJob {"id":"$JOB"}`,
	calls + `JobService/ReadLog {"attempt_id":"$ATTEMPT"}`,
	calls + `JobService/ReadLog {"attempt_id":"$ATTEMPT","stream":"STDERR"}`,
	calls + `JobService/SearchLogs {"job_id":"$JOB","pattern":"."}`,
	calls + `ResultService/ListResults {"job_id":"$JOB"}`,
	"GET /v1/results/$JOB/0/$RESULT", "GET /results/$JOB/0/$RESULT",
	calls + `ResultService/ReadResults {"job_id":"$JOB","parts":[{"attempt_id":"$ATTEMPT","position":"$POSITION","size_bytes":"10"}]}`,
	calls + `PipeService/RenewPipe {"job_id":"$JOB"} -> 400`,
	calls + `PipeService/KeepPipeOpen {"job_id":"$JOB"} -> 400`,
	calls + `PipeService/WriteInput {"job_id":"$JOB","end":true} -> 400`,
	calls + `JobService/WatchEvents {"from_oldest":true}`,
	calls + `JobService/ReserveJobID {}`,
	calls + `JobService/SubmitJob {"id":"$JOB","spec":{"command":{"argv":["true"]}}} -> 409`,
	calls + `JobService/SubmitJobs {"jobs":[{"id":"$JOB","spec":{"command":{"argv":["true"]}}}]}`,
	calls + `JobService/LeaseFile {"sha256":"` + emptyFile + `"}`,
	"PUT /v1/files/" + emptyFile,
	"GET /v1/archive/$JOB/job.json", "GET /v1/archive/$JOB/tasks.jsonl", "GET /v1/archive/$JOB/logs.jsonl", "GET /v1/archive/$JOB/logs/$ATTEMPT.stderr",

	calls + `ScheduleService/ListSchedules {}`,
	calls + `ScheduleService/ListSchedules {"user":"etl"}`,
	calls + `ScheduleService/GetSchedule {"name":"` + schedule + `"}`,
	calls + `ScheduleService/ListSlots {"name":"` + schedule + `"}`,
	calls + `ScheduleService/PutSchedule {"dry_run":true,"mode":"UPDATE","spec":{"name":"` + public + `"}}`,

	calls + `QueueService/ListQueues {"with_waiting_share":true}`,
	calls + `QueueService/ApplyQueues {"dry_run":true,"config":{"queues":[{"name":"default"}]}}`,
	calls + `UsageService/GetUsage {"by":"tag:project"}`, "GET /usage", "GET /usage.csv",
	calls + `ClusterService/GetServer {}`,
	calls + `ClusterService/GetStatus {}`,
	calls + `ClusterService/ListNodes {"with_jobs":true}`,
	calls + `ClusterService/DrainNode {"name":"none"} -> 404`,
	calls + `ClusterService/ResumeNode {"name":"n1"}`,
	calls + `ClusterService/TransferLeadership {"to":"none"} -> 404`,
	calls + `ClusterService/TakeSnapshot {}`,
	calls + `ClusterService/HashState {}`,
	calls + `OperationsService/RemoveServer {"name":"none"} -> 404`,
	calls + `OperationsService/ForgetNode {"name":"n1"} -> 400`,
	calls + `OperationsService/GetUpgrade {}`,
	calls + `OperationsService/FinalizeUpgrade {}`,
	calls + `OperationsService/Diagnose {}`,
	calls + `OperationsService/Backup {}`,
	calls + `AccessService/CreateToken {"user":"guest"}`,
	calls + `AccessService/ListTokens {"user":"etl","all":true}`,
	calls + `AccessService/RevokeTokens {"user":"guest"}`,
	calls + `AccessService/GetCaller {}`,
	calls + `AccessService/EndSessions {}`,
	calls + `AccessService/GetHadoopToken {}`,
	calls + `AccessService/RevokeNode {"name":"none"} -> 404`,
	`POST /grpc.reflection.v1.ServerReflection/ServerReflectionInfo {"list_services":"*"}`,
	`POST /grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo {"list_services":"*"}`,
	"POST /grpc.health.v1.Health/Check {}", "GET /healthz", "GET /readyz", "GET /metrics", "GET /metrics/nodes/n1",

	"GET /", "GET /jobs?user=etl", "GET /jobs/$JOB", "GET /jobs/$JOB?stream=stdout", "GET /jobs/$JOB/logs?grep=.", "GET /logs/$ATTEMPT", "GET /logs/$ATTEMPT?stream=stderr",
	"GET /queues", "GET /nodes", "GET /cluster", "GET /static/app.js", "GET /login", "POST /login token=none -> 400", "POST /logout", "POST /nodes/n1 action=resume",
	"GET /schedules", "GET /schedules/" + public + "?user=etl",

	"GET" + yarn, "GET" + yarn + "/", "GET" + yarn + "/info", "GET" + yarn + "/metrics", "GET" + yarn + "/scheduler", "GET" + yarn + "/nodes", "GET" + yarn + "/nodes/$NODE",
	"GET" + yarn + "/apps", "GET" + yarn + "/apps/$APP", "GET" + yarn + "/apps/$APP/appattempts",
	"GET" + yarn + "/apps/$APP/state", "GET" + yarn + "/apps/$APP/queue", "GET" + yarn + "/apps/$APP/priority",
	"POST" + yarn + "/apps/new-application", "POST" + yarn + " -> 404", "GET" + yarn + "/apps/$APP/logs -> 404",
	"POST" + yarn + `/apps {"application-id":"$APP","am-container-spec":{"commands":{"command":"true"}}} -> 400`,
}

// asks are for a spec's secrets.
var asks = []probe{
	calls + `JobService/GetJob {"id":"$JOB","with_secrets":true}`, "GET /jobs/$JOB?secrets=show",
	calls + `ScheduleService/GetSchedule {"name":"` + schedule + `","with_secrets":true}`,
}

// changes are in an order in which each has a job that it fits.
var changes = []probe{
	calls + `JobService/UpdateJob {"id":"$JOB","held":true}`,
	"POST /jobs/$JOB action=release",
	"PUT" + yarn + `/apps/$APP/priority {"priority":4}`,
	"PUT" + yarn + `/apps/$APP/queue {"queue":"default"}`,
	calls + `JobService/RetryJob {"id":"$JOB"}`,
	calls + `JobService/KillJobs {"ids":["$JOB"]}`,
	"PUT" + yarn + `/apps/$APP/state {"state":"KILLED"}`,
	calls + `JobService/DeleteJobs {"ids":["$JOB"]}`,
	calls + `ScheduleService/PauseSchedule {"name":"` + schedule + `"}`,
	calls + `ScheduleService/ResumeSchedule {"name":"` + schedule + `"}`,
	"POST /schedules/" + public + "?user=etl action=pause&user=etl",
	calls + `ScheduleService/RunSchedule {"name":"` + schedule + `"}`,
	calls + `ScheduleService/BackfillSchedule {"name":"` + schedule + `","from_time":"2024-01-01T00:00:00Z"}`,
	calls + `ScheduleService/TransferSchedule {"name":"` + schedule + `","to_user":"etl"}`,
	calls + `ScheduleService/DeleteSchedule {"name":"` + schedule + `"}`,
}

// hadoopProbes gives a request for each method of Hadoop's client protocol.
func hadoopProbes(container hadoopio.ContainerID) map[string]proto.Message {
	attempt, id := container.Attempt.Proto(), container.Attempt.Application.Proto()
	return map[string]proto.Message{
		"getNewApplication":           &pb.GetNewApplicationRequest{},
		"getApplicationReport":        &pb.GetApplicationReportRequest{ApplicationId: id},
		"getApplications":             &pb.GetApplicationsRequest{},
		"getApplicationAttemptReport": &pb.GetApplicationAttemptReportRequest{ApplicationAttemptId: attempt},
		"getApplicationAttempts":      &pb.GetApplicationAttemptsRequest{ApplicationId: id},
		"getContainerReport":          &pb.GetContainerReportRequest{ContainerId: container.Proto()},
		"getContainers":               &pb.GetContainersRequest{ApplicationAttemptId: attempt},
		"getClusterMetrics":           &pb.GetClusterMetricsRequest{},
		"getClusterNodes":             &pb.GetClusterNodesRequest{},
		"getClusterNodeLabels":        &pb.GetClusterMetricsRequest{},
		"getResourceTypeInfo":         &pb.GetClusterMetricsRequest{},
		"getQueueInfo":                &pb.GetQueueInfoRequest{QueueName: new("default"), IncludeApplications: new(true)},
		"getQueueUserAcls":            &pb.GetQueueUserAclsInfoRequest{},
		"forceKillApplication":        &pb.KillApplicationRequest{ApplicationId: id},
		"moveApplicationAcrossQueues": &pb.MoveApplicationAcrossQueuesRequest{ApplicationId: id, TargetQueue: new("default")},
		"updateApplicationPriority":   &pb.UpdateApplicationPriorityRequest{ApplicationId: id, ApplicationPriority: &pb.Priority{Priority: new(int32(5))}},
		"submitApplication": &pb.SubmitApplicationRequest{ApplicationSubmissionContext: &pb.ApplicationSubmissionContext{
			ApplicationId: id, AmContainerSpec: &pb.ContainerLaunchContext{Command: []string{"true"}},
		}},
	}
}

func parseLine(line string) (method, path, body string) {
	method, rest, _ := strings.Cut(line, " ")
	path, body, _ = strings.Cut(rest, " ")
	return method, path, body
}

// send makes a request of a probe's form, and returns the status and all of the answer, headers included.
func (c *cluster) send(caller *http.Client, address, bearer, line string) (status int, answer []byte) {
	method, path, body := parseLine(line)
	kind, watch := "application/json", strings.HasSuffix(path, "/WatchEvents")
	if watch || strings.HasSuffix(path, "/Backup") || strings.HasPrefix(path, "/grpc.reflection.") {
		kind, body = "application/connect+json", string(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(body))))+body
	} else if !strings.HasPrefix(cmp.Or(body, "{"), "{") {
		kind = "application/x-www-form-urlencoded"
	}
	request := must(http.NewRequestWithContext(c.ctx, method, "https://"+address+path, strings.NewReader(body)))
	request.Header.Set("Content-Type", kind)
	auth.SetBearer(request.Header, bearer)
	response, err := caller.Transport.RoundTrip(request)
	c.check(err)
	defer response.Body.Close()
	var all strings.Builder
	c.check(response.Header.Write(&all))
	// Events never end. The first message has only a cursor, and the next the events so far.
	for err == nil && (!watch || !strings.Contains(all.String(), `"events"`) || !strings.HasSuffix(all.String(), "}}")) {
		_, err = io.CopyN(&all, response.Body, map[bool]int64{true: 1, false: 1 << 20}[watch])
	}
	return response.StatusCode, []byte(all.String())
}
