package rm_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/hadoop/yarn/hadoopio"
	"example.com/jobtracker/internal/hadoop/yarn/ipc"
	"example.com/jobtracker/internal/hadoop/yarn/rm"
	pb "example.com/jobtracker/internal/hadoop/yarn/yarnpb"
	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/test/clustertest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type rig struct {
	*testing.T
	*devcluster.Cluster
	admin *client.Client
	dir   string
}

func start(t *testing.T, config devcluster.Config) *rig {
	t.Parallel()
	config.YARN, config.Secure, config.NodeFlags = true, true, []string{"--cpus", "3", "--memory", "8G"}
	dir := t.TempDir()
	cluster := clustertest.Start(t, config)
	return &rig{t, cluster, clustertest.Client(t, cluster), dir}
}

func (r *rig) until(what string, holds func() bool) {
	r.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("gave up waiting until %s", what)
		}
	}
}

// user returns the Hadoop token of a new token of ours.
func (r *rig) user(name string, role api.Token_Role) ipc.Identity {
	config := r.ClientConfig()
	config.Token = must(r.admin.CreateToken(r.Context(), &api.CreateTokenRequest{User: name, Role: role})).Secret
	own := must(client.New(config))
	defer own.Close()
	token := must(own.HadoopToken(r.Context()))
	return ipc.Identity{Token: hadoopio.NewToken(hadoopio.KindDelegation, "", token.Identifier, token.Password)}
}

// try makes a call as Hadoop's client does, going on to the next server when told to or when one is down.
func (r *rig) try(who ipc.Identity, protocol, method string, request, response proto.Message) (err error) {
	r.Helper()
	next := 0
	r.until("a server answers "+method, func() bool {
		next++
		var c *ipc.Client
		if c, err = ipc.Dial(r.Context(), r.Servers[next%len(r.Servers)].YARNAddress, who); err == nil {
			defer c.Close()
			err = c.Call(r.Context(), protocol, method, request, response)
		}
		return err == nil || errors.As(err, new(*ipc.Error)) && ipc.ClassOf(err) != ipc.Standby
	})
	return err
}

func call[Res any, Out interface {
	*Res
	proto.Message
}](r *rig, who ipc.Identity, protocol, method string, request proto.Message) Out {
	r.Helper()
	response := Out(new(Res))
	if err := r.try(who, protocol, method, request, response); err != nil {
		r.Fatalf("%s: %v", method, err)
	}
	return response
}

func (r *rig) refused(who ipc.Identity, protocol, method string, request proto.Message, class, words string) {
	r.Helper()
	err := r.try(who, protocol, method, request, &pb.SubmitApplicationResponse{})
	if err == nil || !strings.HasSuffix(string(ipc.ClassOf(err)), class) || !strings.Contains(err.Error(), words) {
		r.Errorf("%s gave %s: %v; want %s with %q", method, ipc.ClassOf(err), err, class, words)
	}
}

func size(megabytes int64, cores int32) *pb.Resource {
	return &pb.Resource{Memory: new(megabytes), VirtualCores: new(cores)}
}

func (r *rig) submission(who ipc.Identity, command string) *pb.SubmitApplicationRequest {
	id := call[pb.GetNewApplicationResponse](r, who, ipc.ClientProtocol, "getNewApplication", &pb.GetNewApplicationRequest{}).ApplicationId
	return &pb.SubmitApplicationRequest{ApplicationSubmissionContext: &pb.ApplicationSubmissionContext{
		ApplicationId: id, ApplicationName: new("sums"), ApplicationType: new("TEST"), ApplicationTags: []string{"Nightly"}, Resource: size(512, 1),
		AmContainerSpec: &pb.ContainerLaunchContext{Command: []string{command}, Environment: []*pb.StringStringMap{{Key: new("PASSWORD"), Value: new("sesame-opens")}}},
	}}
}

// launch starts a master that hands its token to the test, and exits when told.
func (r *rig) launch(who ipc.Identity) (*pb.ApplicationId, ipc.Identity) {
	request := r.submission(who, fmt.Sprintf("cd %s; cp $HADOOP_TOKEN_FILE_LOCATION copy; mv copy tokens; until test -e exit; do sleep 0.05; done", r.dir))
	for range 2 {
		call[pb.SubmitApplicationResponse](r, who, ipc.ClientProtocol, "submitApplication", request)
	}
	var file []byte
	r.until("the master starts", func() bool { file, _ = os.ReadFile(filepath.Join(r.dir, "tokens")); return file != nil })
	return request.ApplicationSubmissionContext.ApplicationId, ipc.Identity{Token: must(hadoopio.ParseCredentials(file)).Tokens[0].Token}
}

func (r *rig) report(who ipc.Identity, id *pb.ApplicationId) *pb.ApplicationReport {
	return call[pb.GetApplicationReportResponse](r, who, ipc.ClientProtocol, "getApplicationReport", &pb.GetApplicationReportRequest{ApplicationId: id}).ApplicationReport
}

func ask(name string, count int32, capability *pb.Resource) *pb.ResourceRequest {
	return &pb.ResourceRequest{ResourceName: new(name), NumContainers: new(count), Capability: capability, Priority: &pb.Priority{Priority: new(int32(20))}, AllocationRequestId: new(int64(7))}
}

func TestAMasterNeverNoticesAFailover(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 3, Nodes: 1})
	etl := r.user("etl", api.Token_USER)
	id, master := r.launch(etl)
	if report := r.report(etl, id); report.GetYarnApplicationState() != pb.YarnApplicationState_ACCEPTED || report.GetHost() != "N/A" || !strings.Contains(report.GetDiagnostics(), "not registered") {
		t.Errorf("before it registers: %v", report)
	}
	registered := call[pb.RegisterApplicationMasterResponse](r, master, ipc.MasterProtocol, "registerApplicationMaster",
		&pb.RegisterApplicationMasterRequest{Host: new("worker"), RpcPort: new(int32(9)), TrackingUrl: new("worker:4040")})
	if !proto.Equal(registered.MaximumCapability, size(8192, 3)) || registered.GetQueue() != "default" {
		t.Errorf("registered as %v", registered)
	}

	var all pb.AllocateResponse
	allocate := func(request *pb.AllocateRequest) {
		request.ResponseId, request.Progress = all.ResponseId, new(float32(0.25))
		proto.Merge(&all, call[pb.AllocateResponse](r, master, ipc.MasterProtocol, "allocate", request))
	}
	allocate(&pb.AllocateRequest{Ask: []*pb.ResourceRequest{ask("elsewhere", 3, size(1000, 1)), ask("*", 3, size(1000, 1))}})
	r.until("the node is full", func() bool { allocate(&pb.AllocateRequest{}); return len(all.AllocatedContainers) == 2 })
	first := all.AllocatedContainers[0]
	if hadoopio.ContainerOf(first.Id).Number != 2 || first.GetAllocationRequestId() != 7 || first.Priority.GetPriority() != 20 || !proto.Equal(first.Resource, size(1000, 1)) ||
		!proto.Equal(all.Limit, size(8192-2512, 0)) {
		t.Errorf("got %v", &all)
	}

	must(r.Leader(t.Context())).Kill()
	node := must(ipc.Dial(t.Context(), r.Nodes[0].YARNAddress, ipc.Identity{Token: all.NmTokens[0].Token}))
	defer node.Close()
	started := &pb.StartContainersResponse{}
	launch := &pb.StartContainerRequest{ContainerToken: first.ContainerToken, ContainerLaunchContext: &pb.ContainerLaunchContext{Command: []string{"echo no input 1><LOG_DIR>/stderr; exit 3"}}}
	if err := node.Call(t.Context(), ipc.ContainerProtocol, "startContainers", &pb.StartContainersRequest{StartContainerRequest: []*pb.StartContainerRequest{launch}}, started); err != nil || len(started.SucceededRequests) != 1 {
		t.Fatal(started, err)
	}
	r.until("the new leader grants the third", func() bool { allocate(&pb.AllocateRequest{}); return len(all.AllocatedContainers) == 3 })
	allocate(&pb.AllocateRequest{Release: []*pb.ContainerId{all.AllocatedContainers[1].Id}})
	r.until("the release is told", func() bool { allocate(&pb.AllocateRequest{}); return len(all.CompletedContainerStatuses) == 2 })
	if ends := all.CompletedContainerStatuses; ends[0].GetExitStatus() != 3 || !strings.Contains(ends[0].GetDiagnostics(), "no input") || ends[1].GetExitStatus() != -105 {
		t.Errorf("the ends are %v", ends)
	}
	var report *pb.ApplicationReport
	// Progress is in the leader's memory alone.
	r.until("its progress shows", func() bool {
		allocate(&pb.AllocateRequest{})
		report = r.report(etl, id)
		return report.GetProgress() == 0.25
	})
	if report.GetYarnApplicationState() != pb.YarnApplicationState_RUNNING || report.GetHost() != "worker" || report.GetRpcPort() != 9 ||
		report.GetOriginalTrackingUrl() != "http://worker:4040" || !proto.Equal(report.AppResourceUsage.UsedResources, size(1512, 2)) {
		t.Errorf("while it runs: %v", report)
	}
	containers := call[pb.GetContainersResponse](r, etl, ipc.ClientProtocol, "getContainers", &pb.GetContainersRequest{ApplicationAttemptId: report.CurrentApplicationAttemptId}).Containers
	if len(containers) != 2 || hadoopio.ContainerOf(containers[0].ContainerId).Number != 1 || !proto.Equal(containers[1].NodeId, first.NodeId) {
		t.Errorf("the containers are %v", containers)
	}

	r.refused(master, ipc.MasterProtocol, "allocate", &pb.AllocateRequest{ResponseId: all.ResponseId, Ask: []*pb.ResourceRequest{ask("*", 1, size(9000, 1))}}, "InvalidResourceRequestException", "the largest node with yarn has 8 GiB")
	r.refused(master, ipc.MasterProtocol, "allocate", &pb.AllocateRequest{ResponseId: new(int32(99))}, "InvalidApplicationMasterRequestException", "not 99")
	strict := ask("*", 1, size(1, 1))
	strict.RelaxLocality = new(false)
	r.refused(master, ipc.MasterProtocol, "allocate", &pb.AllocateRequest{ResponseId: all.ResponseId, Ask: []*pb.ResourceRequest{strict}}, "YarnException", "relaxLocality=false")

	call[pb.FinishApplicationMasterResponse](r, master, ipc.MasterProtocol, "finishApplicationMaster",
		&pb.FinishApplicationMasterRequest{FinalApplicationStatus: pb.FinalApplicationStatus_APP_FAILED.Enum(), Diagnostics: new("bad \xff input"), TrackingUrl: new("javascript://alert(1)")})
	must(os.Create(filepath.Join(r.dir, "exit"))).Close()
	r.until("it ends", func() bool {
		report = r.report(etl, id)
		return report.GetYarnApplicationState() == pb.YarnApplicationState_FINISHED
	})
	if report.GetFinalApplicationStatus() != pb.FinalApplicationStatus_APP_FAILED || report.GetDiagnostics() != "bad \uFFFD input" || report.CurrentApplicationAttemptId.GetAttemptId() != 1 ||
		report.GetOriginalTrackingUrl() != "http://worker:4040" {
		t.Errorf("at its end: %v", report)
	}
	r.refused(master, ipc.MasterProtocol, "allocate", &pb.AllocateRequest{}, string(rm.AttemptNotFound), "should exit")
}

func TestTokensGiveTheirOwnRightsAndNoMore(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 1, Nodes: 1})
	etl, analyst, viewer := r.user("etl", api.Token_USER), r.user("analyst", api.Token_USER), r.user("board", api.Token_VIEWER)
	id, master := r.launch(etl)
	kill, metrics := &pb.KillApplicationRequest{ApplicationId: id}, &pb.GetClusterMetricsRequest{}

	r.refused(ipc.Identity{User: "etl"}, ipc.ClientProtocol, "getClusterMetrics", metrics, "AccessControlException", "jobtracker yarn config")
	r.refused(viewer, ipc.ClientProtocol, "getNewApplication", &pb.GetNewApplicationRequest{}, "AccessControlException", "submit")
	r.refused(analyst, ipc.ClientProtocol, "forceKillApplication", kill, "AccessControlException", "belongs to etl")
	r.refused(master, ipc.ClientProtocol, "forceKillApplication", kill, "AccessControlException", "a user's token")
	r.refused(etl, ipc.MasterProtocol, "allocate", &pb.AllocateRequest{}, "AccessControlException", "YARN_AM_RM_TOKEN")
	borrowed := ipc.Identity{Token: hadoopio.NewToken(hadoopio.KindDelegation, "", etl.Token.Identifier, analyst.Token.Password)}
	if c, err := ipc.Dial(t.Context(), r.Servers[0].YARNAddress, borrowed); err == nil {
		c.Close()
		t.Error("one token's password opened another")
	}

	job := must(r.admin.Job(t.Context(), &api.GetJobRequest{Id: hadoopio.ApplicationOf(id).Job().String()}))
	if job.User != "etl" || job.Spec.GetApplication().GetMaster() != nil {
		t.Errorf("the job is %v", job)
	}
	_ = filepath.WalkDir(r.Servers[0].Dir, func(path string, _ os.DirEntry, _ error) error {
		if content, _ := os.ReadFile(path); strings.Contains(string(content), "sesame-opens") {
			t.Errorf("%s has the launch context in the clear", path)
		}
		return nil
	})

	r.until("it is killed", func() bool {
		return call[pb.KillApplicationResponse](r, etl, ipc.ClientProtocol, "forceKillApplication", kill).GetIsKillCompleted()
	})
	if report := r.report(viewer, id); report.GetYarnApplicationState() != pb.YarnApplicationState_KILLED || report.GetDiagnostics() != "killed by etl" {
		t.Errorf("got %v", report)
	}
	must(r.admin.RevokeTokens(t.Context(), &api.RevokeTokensRequest{User: "etl"}))
	r.refused(etl, ipc.ClientProtocol, "getClusterMetrics", metrics, "InvalidToken", "revoked")
}

func TestClientsSeeEveryJobAndOurRefusals(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 1, Nodes: 1, ServerFlags: []string{"--yarn-trust-users"}})
	etl := ipc.Identity{User: "etl"}
	must(r.admin.ApplyQueues(t.Context(), &api.ApplyQueuesRequest{Config: &api.QueueConfig{Queues: []*api.Queue{
		{Name: "prod", Guarantee: &api.Share{Percent: 50}}, {Name: "nightly", Parent: "prod"}, {Name: "closed", Submit: &api.ACL{Users: []string{"other"}}},
	}}}))
	submit := func(change func(*pb.ApplicationSubmissionContext)) *pb.SubmitApplicationRequest {
		request := r.submission(etl, "echo no class 1><LOG_DIR>/stderr; exit 1")
		request.ApplicationSubmissionContext.Queue = new("root.prod.nightly")
		change(request.ApplicationSubmissionContext)
		return request
	}
	type context = pb.ApplicationSubmissionContext
	r.refused(etl, ipc.ClientProtocol, "submitApplication", submit(func(s *context) { s.Queue = new("nope") }), "YarnException", `Queue "nope" does not exist`)
	r.refused(etl, ipc.ClientProtocol, "submitApplication", submit(func(s *context) { s.Queue = new("closed") }), "AccessControlException", "SUBMIT_JOB")
	r.refused(etl, ipc.ClientProtocol, "submitApplication", submit(func(s *context) { s.Resource = size(1, 4) }), "InvalidResourceRequestException", "each master needs 4 CPUs")
	r.refused(etl, ipc.ClientProtocol, "submitApplication", submit(func(s *context) { s.UnmanagedAm = new(true) }), "YarnException", "unmanaged")
	r.refused(etl, ipc.ClientProtocol, "submitApplication", &pb.SubmitApplicationRequest{}, "YarnException", "getNewApplication")
	r.refused(etl, ipc.ClientProtocol, "getApplicationReport", &pb.GetApplicationReportRequest{}, string(rm.ApplicationNotFound), "does not exist")
	r.refused(etl, ipc.ClientProtocol, "getDelegationToken", &pb.GetClusterMetricsRequest{}, "UnsupportedOperationException", "getDelegationToken")
	r.refused(ipc.Identity{User: "node n1"}, ipc.ClientProtocol, "getClusterMetrics", &pb.GetClusterMetricsRequest{}, "AccessControlException", "cannot name a user")

	failing := submit(func(*context) {})
	call[pb.SubmitApplicationResponse](r, etl, ipc.ClientProtocol, "submitApplication", failing)
	must(r.admin.Submit(t.Context(), &api.SubmitJobRequest{Spec: &api.JobSpec{Name: "held", Queue: "nightly", Hold: true, Kind: &api.JobSpec_Command{Command: &api.Command{Argv: []string{"true"}}}}}))
	id := failing.ApplicationSubmissionContext.ApplicationId
	r.until("it fails", func() bool { return r.report(etl, id).GetYarnApplicationState() == pb.YarnApplicationState_FAILED })
	attempts := call[pb.GetApplicationAttemptsResponse](r, etl, ipc.ClientProtocol, "getApplicationAttempts", &pb.GetApplicationAttemptsRequest{ApplicationId: id}).ApplicationAttempts
	if diagnostics := r.report(etl, id).GetDiagnostics(); len(attempts) != 2 || !strings.Contains(diagnostics, "failed 2 times") || !strings.Contains(diagnostics, "no class") {
		t.Errorf("%d attempts ended in %q", len(attempts), diagnostics)
	}

	for filter, want := range map[*pb.GetApplicationsRequest]string{
		{Queues: []string{"root.prod.nightly"}}:                                     "held sums",
		{Limit: new(int64(1))}:                                                      "held",
		{ApplicationTags: []string{"nightly"}}:                                      "sums",
		{Scope: pb.ApplicationsRequestScope_OWN.Enum()}:                             "sums",
		{ApplicationStates: []pb.YarnApplicationState{pb.YarnApplicationState_NEW}}: "",
		{ApplicationStates: []pb.YarnApplicationState{pb.YarnApplicationState_ACCEPTED}, ApplicationTypes: []string{"command"}}: "held",
	} {
		var names []string
		for _, report := range call[pb.GetApplicationsResponse](r, etl, ipc.ClientProtocol, "getApplications", filter).Applications {
			names = append(names, report.GetName())
		}
		if strings.Join(names, " ") != want {
			t.Errorf("%v lists %v", filter, names)
		}
	}

	root := call[pb.GetQueueInfoResponse](r, etl, ipc.ClientProtocol, "getQueueInfo",
		&pb.GetQueueInfoRequest{QueueName: new("root"), IncludeChildQueues: new(true), Recursive: new(true), IncludeApplications: new(true)}).QueueInfo
	if prod := root.ChildQueues[0]; len(root.Applications) != 1 || prod.GetCapacity() != 0.5 || prod.ChildQueues[0].GetQueuePath() != "root.prod.nightly" {
		t.Errorf("the queues are %v", root)
	}
	for _, q := range call[pb.GetQueueUserAclsInfoResponse](r, etl, ipc.ClientProtocol, "getQueueUserAcls", &pb.GetQueueUserAclsInfoRequest{}).QueueUserAcls {
		if rights := len(q.UserAcls); rights > 1 || (rights == 0) != (q.GetQueueName() == "closed") {
			t.Errorf("etl has %v", q)
		}
	}
}
