package rpc

import (
	"cmp"
	"context"
	"crypto/sha256"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/control/plan"
	"example.com/jobtracker/internal/model/ability"
	"example.com/jobtracker/internal/model/ids"
	"example.com/jobtracker/internal/model/statepb"
)

const (
	maxSpecBytes    = 512 << 10
	maxKeyBytes     = 256
	maxBatch        = 1000
	maxRefusalBytes = 2 << 10
)

func (c *call) reserveJobID(ctx context.Context, r *api.ReserveJobIDRequest) (*api.ReserveJobIDResponse, error) {
	result, err := c.commit(ctx, &statepb.Command{Kind: &statepb.Command_Reserve{Reserve: &statepb.Reserve{Queue: r.Queue}}})
	if err != nil {
		return nil, err
	}
	view := c.Machine.View()
	return &api.ReserveJobIDResponse{
		Id: presentResult(result.Jobs[0]).Id, MinResources: &api.Resources{Cpus: 0.001},
		MaxResources: view.LargestTask(view.Queues().Get(cmp.Or(r.Queue, fsm.DefaultQueue))).API(),
	}, nil
}

func (c *call) submitJob(ctx context.Context, r *api.SubmitJobRequest) (*api.SubmitJobResponse, error) {
	results, err := c.commitJobs(ctx, c.prepare(c.caller.User, r, false))
	if err != nil {
		return nil, err
	}
	result := results[0]
	if result.Error != nil {
		return nil, apiError{result.Error}
	}
	p := c.presenter()
	if job := p.View.Job(result.Job); job != nil {
		return &api.SubmitJobResponse{Job: p.Brief(job), Duplicate: result.Duplicate}, nil
	}
	// A key outlives its job.
	return &api.SubmitJobResponse{Job: &api.Job{Id: presentResult(result).Id, User: c.caller.User}, Duplicate: result.Duplicate}, nil
}

func (c *call) submitJobs(ctx context.Context, r *api.SubmitJobsRequest) (*api.SubmitJobsResponse, error) {
	if len(r.Jobs) > maxBatch {
		return nil, fail(api.Error_TOO_LARGE, "a batch of %d jobs is over the limit of %d; split it", len(r.Jobs), maxBatch)
	}
	submissions := make([]*statepb.Submission, len(r.Jobs))
	var steps, stepBytes int
	for i, job := range r.Jobs {
		submissions[i] = c.prepare(c.caller.User, job, false)
		// With what their steps inherit, workflows can be far larger than their request.
		for _, step := range submissions[i].Steps {
			steps, stepBytes = steps+1, stepBytes+proto.Size(step)
		}
		if i > 0 && (steps > fsm.MaxSteps || stepBytes > plan.MaxWorkflowBytes) {
			return nil, fail(api.Error_TOO_LARGE, "the workflows of one batch have at most %d steps, of %s together; split it", fsm.MaxSteps, units.Bytes(plan.MaxWorkflowBytes))
		}
	}
	results, err := c.commitJobs(ctx, submissions...)
	return &api.SubmitJobsResponse{Results: presentResults(results)}, err
}

// prepare checks a request, plans the job's stages and seals its secrets for a user. A request that it refuses becomes
// a submission too, since the state machine counts refusals, and remembers them for a repeat of the call.
func (c *call) prepare(user string, r *api.SubmitJobRequest, scheduled bool) *statepb.Submission {
	refuse := func(err apiError) *statepb.Submission {
		err.detail.Message = units.Cut(err.detail.Message, maxRefusalBytes)
		return fsm.Refused(&statepb.Submission{Spec: r.Spec}, err.detail)
	}
	if err := c.checkSpec(r.Spec); err != nil {
		return refuse(classify(err))
	}
	if len(r.Key) > maxKeyBytes || len(r.Id) > maxKeyBytes {
		return refuse(fail(api.Error_TOO_LARGE, "a key or ID is at most %d bytes", maxKeyBytes))
	}
	view, spec := c.Machine.View(), r.Spec
	if refusal := view.Require(2, "a workflow"); refusal != nil && spec.GetWorkflow() != nil {
		return refuse(apiError{refusal})
	} else if refusal != nil {
		spec = withoutSubmitter(spec)
	}
	submission, err := plan.Submission(spec)
	if err != nil {
		return refuse(fail(api.Error_INVALID, "%v", err))
	}
	submission.Key, submission.Id = r.Key, r.Id
	if r.Key != "" || r.Id != "" || scheduled {
		// Before sealing, which gives other bytes each time.
		if submission.SpecHash, err = c.hashSpec(spec); err != nil {
			return refuse(fail(api.Error_INVALID, "%v", err))
		}
	}
	if view.Version() == 1 {
		return c.prepareAtVersion1(view, submission)
	}
	for job := range plan.Jobs(submission) {
		plan.Need(job.Plan, ability.MayNeed(job.Spec)...)
		if c.secure() {
			plan.Need(job.Plan, ability.Accounts)
		}
		if scheduled {
			plan.Need(job.Plan, ability.ScheduledAt)
		}
		job.Spec = c.sealer().SealSpec(user, job.Spec)
	}
	return submission
}

// checkSpec has the checks that planning leaves to a server, for a job or for each step. Planning limits a workflow's whole size.
func (c *call) checkSpec(spec *api.JobSpec) error {
	for _, step := range spec.GetWorkflow().GetSteps() {
		if step.GetSpec().GetWorkflow() != nil {
			continue // Planning refuses it.
		}
		if err := c.checkSpec(step.GetSpec()); err != nil {
			return fail(classify(err).detail.Reason, "step %.64s: %v", step.Name, err)
		}
	}
	if size := proto.Size(spec); size > maxSpecBytes && spec.GetWorkflow() == nil {
		return fail(api.Error_TOO_LARGE, "the job's spec has %s, and the limit is %s; ship large data as files", units.Bytes(int64(size)), units.Bytes(maxSpecBytes))
	}
	if url := spec.GetWebhookUrl(); url != "" {
		if err := c.Webhooks.Check(url); err != nil {
			return fail(api.Error_INVALID, "%v", err)
		}
	}
	return nil
}

// prepareAtVersion1 finishes a submission as older servers store it.
func (c *call) prepareAtVersion1(view *fsm.View, submission *statepb.Submission) *statepb.Submission {
	view.Downgrade(submission)
	// Commit checks this too, but would refuse the whole batch.
	if refusal := view.CheckVersion(submission); refusal != nil {
		return fsm.Refused(submission, refusal)
	}
	submission.Spec = c.sealer().SealVersion1Spec(c.caller.User, submission.Spec)
	return submission
}

// commitJobs puts submissions in the log as one command, and returns a result for each.
func (c *call) commitJobs(ctx context.Context, submissions ...*statepb.Submission) ([]*statepb.JobResult, error) {
	// The log gets a refusal's reason without its words, which may quote a secret. Only this caller hears those.
	refusals := make([]*api.Error, len(submissions))
	for i, submission := range submissions {
		if submission.Refusal != nil {
			refusals[i] = submission.Refusal
			submission.Refusal = &api.Error{Reason: refusals[i].Reason, Message: "the spec was refused; submit it again to hear why"}
		}
	}
	result, err := c.commit(ctx, &statepb.Command{Kind: &statepb.Command_Submit{Submit: &statepb.Submit{Jobs: submissions}}})
	if err != nil {
		return nil, err
	}
	if len(result.Jobs) != len(submissions) {
		return nil, c.requestIDReused()
	}
	for i, refusal := range refusals {
		if refusal != nil && refusal.Reason == result.Jobs[i].Error.GetReason() {
			result.Jobs[i] = &statepb.JobResult{Error: refusal}
		}
	}
	return result.Jobs, nil
}

func (c *call) requestIDReused() error {
	return fail(api.Error_CONFLICT, "request ID %q was used for another call; give each call its own", c.requestID)
}

// hashSpec tells a repeat from another job with the same key. With credentials the hash is keyed, so that nobody can test a guess at a secret against it.
func (c *call) hashSpec(spec *api.JobSpec) ([]byte, error) {
	encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(withoutSubmitter(spec))
	sum := sha256.Sum256(encoded)
	if c.secure() {
		return c.sealer().Digest("spec", string(sum[:]))[:16], err
	}
	return sum[:16], err
}

// withoutSubmitter returns only what the user asked for. It copies, since the call may yet be made again.
func withoutSubmitter(spec *api.JobSpec) *api.JobSpec {
	if spec.GetSubmitter() == nil && spec.GetWorkflow() == nil {
		return spec
	}
	spec = proto.CloneOf(spec)
	spec.Submitter = nil
	for _, step := range spec.GetWorkflow().GetSteps() {
		if step.GetSpec() != nil {
			step.Spec.Submitter = nil
		}
	}
	return spec
}

func presentResult(r *statepb.JobResult) *api.JobResult {
	out := &api.JobResult{State: r.State, Duplicate: r.Duplicate, Error: r.Error}
	if r.Job != 0 {
		out.Id = ids.Job{Stamp: r.Stamp, Seq: r.Job}.String()
	}
	return out
}

func presentResults(results []*statepb.JobResult) []*api.JobResult {
	out := make([]*api.JobResult, len(results))
	for i, r := range results {
		out[i] = presentResult(r)
	}
	return out
}
