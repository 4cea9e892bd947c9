package rm

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/daemon/inprocess"
	"example.com/jobtracker/internal/hadoop/yarn/hadoopio"
	"example.com/jobtracker/internal/hadoop/yarn/ipc"
	"example.com/jobtracker/internal/hadoop/yarn/yarnpb"
	rpcs "example.com/jobtracker/internal/model/api/apiconnect"
	"example.com/jobtracker/internal/model/ids"
)

const (
	// defaultAttempts is YARN's.
	defaultAttempts = 2
	maxAttempts     = 1000
	// killGrace is between YARN's quarter of a second and our ten: enough for a JVM's shutdown hooks.
	killGrace = 2 * time.Second
	// killWait spares a client most of its polls for the end of a kill.
	killWait = time.Second
	// MaxListed bounds a list, which the protocol sends whole.
	MaxListed = 10_000
	pageSize  = 1000
)

// ErrTooManyApplications ends a list at its first application past MaxListed. The protocol cannot say that a list is partial.
var ErrTooManyApplications = ipc.Errorf(ipc.YarnException,
	"more than %d applications match, which is the limit of one list; ask for fewer states, types or tags, or use `jobtracker job list`", MaxListed)

func jobID(id *yarnpb.ApplicationId) string { return hadoopio.ApplicationOf(id).Job().String() }

// GetNewApplication reserves an ID. The queue is not known yet, so the limits are the cluster's.
func (c Client) GetNewApplication(ctx context.Context, _ *yarnpb.GetNewApplicationRequest) (*yarnpb.GetNewApplicationResponse, error) {
	reserved, err := inprocess.Call[api.ReserveJobIDResponse](ctx, c.Caller, rpcs.JobServiceReserveJobIDProcedure, &api.ReserveJobIDRequest{Queue: rootQueue})
	if err != nil {
		return nil, err
	}
	id, err := ids.ParseJob(reserved.Id)
	if err == nil && id.Seq > math.MaxInt32 {
		err = ipc.Errorf(ipc.YarnException, "this cluster has had more jobs than YARN's IDs can count (%d)", math.MaxInt32)
	}
	return &yarnpb.GetNewApplicationResponse{ApplicationId: hadoopio.ApplicationFor(id).Proto(), MaximumCapability: largest(reserved.MaxResources)}, err
}

// SubmitApplication returns once the application is on a majority of disks.
func (c Client) SubmitApplication(ctx context.Context, r *yarnpb.SubmitApplicationRequest) (*yarnpb.SubmitApplicationResponse, error) {
	spec, err := specOf(r.GetApplicationSubmissionContext())
	if err != nil {
		return nil, err
	}
	request := &api.SubmitJobRequest{Id: jobID(r.ApplicationSubmissionContext.ApplicationId), Spec: spec}
	_, err = inprocess.Call[api.SubmitJobResponse](ctx, c.Caller, rpcs.JobServiceSubmitJobProcedure, request)
	if detail := inprocess.Detail(err); detail.GetReason() == api.Error_EXCEEDS_RESOURCES {
		// Our own advice names a flag that a Hadoop client does not have.
		cause, _, _ := strings.Cut(detail.Message, "; ask for less")
		return nil, ipc.Errorf(badResourceRequest, "%s; only node managers with --yarn-listen, which have the label %s, run YARN applications", cause, nodeLabel)
	}
	return &yarnpb.SubmitApplicationResponse{}, err
}

func specOf(s *yarnpb.ApplicationSubmissionContext) (*api.JobSpec, error) {
	switch {
	case s.GetUnmanagedAm():
		return nil, unsupported("an unmanaged application master", "let the cluster start it")
	case s.GetReservationId() != nil:
		return nil, unsupported("reservations", "give the queue a guarantee")
	case s.GetApplicationId() == nil || len(s.GetAmContainerSpec().GetCommand()) == 0:
		return nil, ipc.Errorf(ipc.YarnException, "an application needs an ID from getNewApplication, and a command for its master")
	}
	size, label := s.Resource, s.GetNodeLabelExpression()
	for _, request := range s.AmContainerResourceRequest {
		if request.GetResourceName() == anywhere {
			if !request.GetRelaxLocality() {
				return nil, errStrictLocality
			}
			size, label = request.Capability, cmp.Or(label, request.GetNodeLabelExpression())
		}
	}
	resources, err := resourcesOf(size)
	if err != nil {
		return nil, err
	}
	// Deterministic, so that a repeat of the submission is known for one.
	launch, err := proto.MarshalOptions{Deterministic: true}.Marshal(s.AmContainerSpec)
	application := &api.Application{Master: &api.Application_YarnContext{YarnContext: launch}, Type: text(s.GetApplicationType())}
	for _, tag := range s.ApplicationTags {
		application.Tags = append(application.Tags, strings.ToLower(text(tag)))
	}
	spec := &api.JobSpec{
		Name: shorten(text(s.GetApplicationName())), Queue: text(s.GetQueue()), Priority: priorityOf(s.Priority), Kind: &api.JobSpec_Application{Application: application},
		Resources: resources, Constraints: append(labelled(nodeLabel), labelled(text(label))...),
		Retries: min(cmp.Or(max(s.GetMaxAppAttempts(), 0), defaultAttempts), maxAttempts) - 1, KillGrace: durationpb.New(killGrace),
	}
	for _, timeout := range s.ApplicationTimeouts {
		if timeout.GetTimeout() > 0 {
			spec.Timeout = &durationpb.Duration{Seconds: timeout.GetTimeout()}
		}
	}
	return spec, err
}

// text makes a proto2 string, which may hold any bytes, fit for a proto3 one.
func text(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }

// shorten fits a name to the limit, since Hive and others name a job by its whole query.
func shorten(name string) string {
	const maxNameBytes = 256
	return units.Cut(name, maxNameBytes)
}

// Job returns the job that an application is.
func (c Client) Job(ctx context.Context, id *yarnpb.ApplicationId) (*api.Job, error) {
	response, err := inprocess.Call[api.GetJobResponse](ctx, c.Caller, rpcs.JobServiceGetJobProcedure, &api.GetJobRequest{Id: jobID(id)})
	return response.GetJob(), err
}

// GetApplicationReport describes any kind of job.
func (c Client) GetApplicationReport(ctx context.Context, r *yarnpb.GetApplicationReportRequest) (*yarnpb.GetApplicationReportResponse, error) {
	job, err := c.Job(ctx, r.ApplicationId)
	if err != nil {
		return nil, err
	}
	return &yarnpb.GetApplicationReportResponse{ApplicationReport: Report(job)}, nil
}

// GetApplications lists jobs of every kind, newest first.
func (c Client) GetApplications(ctx context.Context, r *yarnpb.GetApplicationsRequest) (*yarnpb.GetApplicationsResponse, error) {
	response := &yarnpb.GetApplicationsResponse{}
	err := c.EachApplication(ctx, r, func(_ *api.Job, report *yarnpb.ApplicationReport) bool {
		response.Applications = append(response.Applications, report)
		return true
	})
	return response, err
}

// EachApplication visits the jobs that match a request, newest first. Those that visit takes count towards the request's limit.
func (c Client) EachApplication(ctx context.Context, r *yarnpb.GetApplicationsRequest, visit func(*api.Job, *yarnpb.ApplicationReport) (taken bool)) error {
	users, err := c.usersIn(ctx, r)
	if err != nil {
		return err
	}
	request := &api.ListJobsRequest{PageSize: pageSize, Name: text(r.GetName())}
	for _, state := range r.ApplicationStates {
		request.States = append(request.States, jobStates[state]...)
	}
	if len(r.ApplicationStates) > 0 && len(request.States) == 0 {
		return nil
	}
	if len(users) == 1 {
		request.User = text(users[0])
	}
	for taken := int64(0); ; {
		page, err := inprocess.Call[api.ListJobsResponse](ctx, c.Caller, rpcs.JobServiceListJobsProcedure, request)
		if err != nil {
			return err
		}
		for _, job := range page.Jobs {
			if report := Report(job); among(users, job.User) && matches(report, r) && visit(job, report) {
				taken++
				if taken == r.GetLimit() {
					return nil
				} else if taken > MaxListed {
					return ErrTooManyApplications
				}
			}
		}
		request.PageToken = page.NextPageToken
		if request.PageToken == "" {
			return nil
		}
	}
}

func (c Client) usersIn(ctx context.Context, r *yarnpb.GetApplicationsRequest) ([]string, error) {
	switch {
	case r.GetScope() != yarnpb.ApplicationsRequestScope_OWN:
		return r.Users, nil
	case c.Credential == "":
		return []string{c.User}, nil
	}
	caller, err := inprocess.Call[api.GetCallerResponse](ctx, c.Caller, rpcs.AccessServiceGetCallerProcedure, &api.GetCallerRequest{})
	return []string{caller.GetToken().GetUser()}, err
}

func among[T comparable](filter []T, value T) bool {
	return len(filter) == 0 || slices.Contains(filter, value)
}

func matches(report *yarnpb.ApplicationReport, r *yarnpb.GetApplicationsRequest) bool {
	anyOf := func(filter []string, values ...string) bool {
		return len(filter) == 0 || slices.ContainsFunc(filter, func(wanted string) bool {
			return slices.ContainsFunc(values, func(value string) bool { return strings.EqualFold(strings.TrimSpace(wanted), value) })
		})
	}
	within := func(at int64, begin, end *int64) bool {
		return (begin == nil || *begin <= at) && (end == nil || at <= *end)
	}
	inQueue := func(path string) bool { return path[strings.LastIndexByte(path, '.')+1:] == report.GetQueue() }
	return among(r.ApplicationStates, report.GetYarnApplicationState()) && (r.GetName() == "" || r.GetName() == report.GetName()) &&
		anyOf(r.ApplicationTypes, report.GetApplicationType()) && anyOf(r.ApplicationTags, report.ApplicationTags...) &&
		(len(r.Queues) == 0 || slices.ContainsFunc(r.Queues, inQueue)) &&
		within(report.GetStartTime(), r.StartBegin, r.StartEnd) && within(report.GetFinishTime(), r.FinishBegin, r.FinishEnd)
}

// ForceKillApplication says whether the application has ended yet. Clients repeat it until it has.
func (c Client) ForceKillApplication(ctx context.Context, r *yarnpb.KillApplicationRequest) (*yarnpb.KillApplicationResponse, error) {
	id := jobID(r.ApplicationId)
	killed, err := inprocess.Call[api.KillJobsResponse](ctx, c.Caller, rpcs.JobServiceKillJobsProcedure, &api.KillJobsRequest{Ids: []string{id}, Reason: shorten(text(r.GetDiagnostics()))})
	if err != nil {
		return nil, err
	}
	// One that it is too late to kill is about to end by itself.
	if refusal := killed.Results[0].Error; refusal != nil && refusal.Reason != api.Error_WRONG_STATE {
		return nil, exceptionFor(refusal)
	}
	waited, err := inprocess.Call[api.WaitJobResponse](ctx, c.Caller, rpcs.JobServiceWaitJobProcedure, &api.WaitJobRequest{Id: id, MaxWait: durationpb.New(killWait)})
	return &yarnpb.KillApplicationResponse{IsKillCompleted: new(waited.GetJob().GetState().Ended())}, err
}

// MoveApplicationAcrossQueues is `job move`.
func (c Client) MoveApplicationAcrossQueues(ctx context.Context, r *yarnpb.MoveApplicationAcrossQueuesRequest) (*yarnpb.MoveApplicationAcrossQueuesResponse, error) {
	_, err := c.update(ctx, &api.UpdateJobRequest{Id: jobID(r.ApplicationId), Queue: text(r.GetTargetQueue())})
	return &yarnpb.MoveApplicationAcrossQueuesResponse{}, err
}

// UpdateApplicationPriority is `job priority`.
func (c Client) UpdateApplicationPriority(ctx context.Context, r *yarnpb.UpdateApplicationPriorityRequest) (*yarnpb.UpdateApplicationPriorityResponse, error) {
	job, err := c.update(ctx, &api.UpdateJobRequest{Id: jobID(r.ApplicationId), Priority: cmp.Or(priorityOf(r.ApplicationPriority), api.Priority_NORMAL)})
	return &yarnpb.UpdateApplicationPriorityResponse{ApplicationPriority: priority(job.GetPriority())}, err
}

func (c Client) update(ctx context.Context, request *api.UpdateJobRequest) (*api.Job, error) {
	response, err := inprocess.Call[api.UpdateJobResponse](ctx, c.Caller, rpcs.JobServiceUpdateJobProcedure, request)
	return response.GetJob(), err
}
