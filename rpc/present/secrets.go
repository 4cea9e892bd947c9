package present

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/lazy"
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

func (p *Presenter) spec(job *statepb.Job) *api.JobSpec {
	spec := job.Profile.Spec
	if spec.GetApplication().GetYarnContext() != nil {
		spec = proto.CloneOf(spec)
		spec.GetApplication().Master = nil
	}
	if p.WithSecrets {
		return p.Sealer.RevealSpec(job.Profile.User, spec)
	}
	return auth.RedactSpec(spec)
}

func (p *Presenter) jobDiagnostics(job *statepb.Job) string {
	if job.Status.Diagnostics != "" && p.private(job) {
		return PublicDiagnostics(p.View, job, job.Status.Diagnostics)
	}
	return p.Sealer.UnsealText(job.Profile.User, job.Status.Diagnostics)
}

func (p *Presenter) attemptDiagnostics(job *statepb.Job, end *statepb.AttemptEnd) string {
	switch {
	case p.private(job):
		return publicEnd(end)
	case end.Outcome == api.Attempt_SUCCEEDED:
		return p.Sealer.UnsealText(job.Profile.User, end.Diagnostics)
	}
	return p.Sealer.UnsealText(job.Profile.User, fsm.DescribeEnd(end))
}

// publicEnd says how an attempt ended without its node's words, any of which may quote the task's data.
func publicEnd(end *statepb.AttemptEnd) string {
	switch end.Outcome {
	case api.Attempt_SUCCEEDED:
		return ""
	case api.Attempt_EXIT_CODE:
		return fmt.Sprintf("exited with status %d", end.ExitCode)
	case api.Attempt_SIGNAL:
		return fmt.Sprintf("ended by signal %d", end.Signal)
	case api.Attempt_TIME_LIMIT:
		return "ran past its time limit"
	case api.Attempt_OUT_OF_MEMORY:
		return "ran out of memory"
	case api.Attempt_START_FAILED:
		return "could not start"
	case api.Attempt_NODE_FAULT:
		return "its node could not run it"
	}
	return auth.RedactText(fsm.DescribeEnd(end))
}

// These find a node's words in what version 1 stored unsealed. Its wording is part of the format.
var taskFailed = lazy.Regexp(`^(the \w+|\d+ of \d+ \w+ failed; \w+ \d+) failed( \d+ times, last)? on node [^:]+`)

const lastNodeFault = ", the last because: "

// PublicDiagnostics returns what anyone may read of the diagnostics with which a job ended.
// The job is nil if it has expired, and may have been retried since.
func PublicDiagnostics(view *fsm.View, job *statepb.Job, text string) string {
	current := job != nil && job.Status.Diagnostics == text
	if text == "" {
		return ""
	} else if current && job.Status.Master.GetFinished() {
		return auth.Redacted
	}
	if key, found := view.FindAttempt(job.GetStatus().GetFailureId()); current && found {
		if end := view.Attempt(key).GetEnd(); end != nil {
			if before, after, quoted := strings.Cut(text, ": "+fsm.DescribeEnd(end)); quoted {
				return auth.RedactText(before + ": " + publicEnd(end) + after)
			}
		}
	}
	if where := taskFailed().FindString(text); where != "" {
		return where
	} else if !current {
		return auth.Redacted // It may be a master's verdict.
	}
	return auth.RedactText(text)
}

// nodeReason shows only admins the words of the task for which version 1 quarantined a node.
func (p *Presenter) nodeReason(reason string) string {
	if p.Reader != nil && !p.Reader.Admin {
		reason, _, _ = strings.Cut(reason, lastNodeFault)
	}
	return reason
}
