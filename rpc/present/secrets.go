package present

import (
	"slices"
	"strings"

	"example.com/jobtracker/internal/control/redact"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/model/statepb"
)

// A job has two kinds of secret. Those of its spec are for its owner, on request. What its tasks and its master
// have said is for those who may read its logs. Jobs of cluster version 1 hold most of both unsealed, so what
// is hidden here never depends on whether it is sealed.

// private reports whether a job's output is kept from the reader.
func (p *Presenter) private(job *statepb.Job) bool {
	return p.Reader != nil && !p.View.MayControl(p.Reader, job)
}

func (p *Presenter) specOf(user string, spec *api.JobSpec) *api.JobSpec {
	isYARN := func(step *api.Step) bool { return step.Spec.GetApplication().GetYarnContext() != nil }
	if spec.GetApplication().GetYarnContext() != nil || slices.ContainsFunc(spec.GetWorkflow().GetSteps(), isYARN) {
		spec = proto.CloneOf(spec)
		dropYARNContext(spec)
	}
	if p.WithSecrets {
		return p.Sealer.RevealSpec(user, spec)
	}
	return auth.RedactSpec(spec)
}

func dropYARNContext(spec *api.JobSpec) {
	if spec.GetApplication().GetYarnContext() != nil {
		spec.GetApplication().Master = nil
	}
	for _, step := range spec.GetWorkflow().GetSteps() {
		dropYARNContext(step.Spec)
	}
}

func (p *Presenter) jobDiagnostics(job *statepb.Job) string {
	if job.Status.Diagnostics != "" && p.private(job) {
		return redact.Diagnostics(p.View, job, job.Status.Diagnostics)
	}
	return p.Sealer.UnsealText(job.Profile.User, job.Status.Diagnostics)
}

func (p *Presenter) attemptDiagnostics(job *statepb.Job, end *statepb.AttemptEnd) string {
	switch {
	case p.private(job):
		return redact.End(end)
	case end.Outcome == api.Attempt_SUCCEEDED:
		return p.Sealer.UnsealText(job.Profile.User, end.Diagnostics)
	}
	return p.Sealer.UnsealText(job.Profile.User, fsm.DescribeEnd(end))
}

// lastNodeFault stands before a task's words in version 1's reason for a quarantine.
const lastNodeFault = ", the last because: "

// nodeReason shows only admins the words of the task for which version 1 quarantined a node.
func (p *Presenter) nodeReason(reason string) string {
	if p.Reader != nil && !p.Reader.Admin {
		reason, _, _ = strings.Cut(reason, lastNodeFault)
	}
	return reason
}
