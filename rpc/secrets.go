package rpc

import (
	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/model/api/apiconnect"
	"example.com/jobtracker/internal/model/statepb"
)

// allowSecrets decides whether the caller gets the sealed values of a job's spec, and notes it if so.
func (c *call) allowSecrets(job *statepb.Job, r *api.GetJobRequest) error {
	switch id := fsm.JobID(job).String(); {
	case c.caller.User != job.Profile.User:
		return fail(api.Error_DENIED, "only %s, who owns %s, may see its secrets", job.Profile.User, id)
	case c.secure() && !c.principal.has(auth.Submit):
		return fail(api.Error_DENIED, "seeing the secrets of %s needs the right \"submit\", and a viewer's token does not give it", id)
	case r.Stale:
		return fail(api.Error_INVALID, "only the leader shows secrets, since another server may not have heard that a token was revoked; ask without stale")
	default:
		c.audit(c.principal, apiconnect.JobServiceGetJobProcedure, "the secrets of "+id, outcomeOf(nil))
		return nil
	}
}

// sealDiagnostics returns a master's request to finish as it enters the log.
func (c *call) sealDiagnostics(r *api.FinishApplicationRequest) *api.FinishApplicationRequest {
	view := c.Machine.View()
	if view.Version() == 1 {
		return r
	}
	key, _ := view.FindAttempt(r.AttemptId)
	r = proto.CloneOf(r) // The call may yet be made again.
	r.Diagnostics = c.sealer().SealText(view.Job(key.Job).GetProfile().GetUser(), r.Diagnostics)
	return r
}

// redacted is for a refusal in which the state machine quotes an attempt's diagnostics.
func (e apiError) redacted() apiError {
	if message := auth.RedactText(e.detail.Message); message != e.detail.Message {
		e.detail = proto.CloneOf(e.detail)
		e.detail.Message = message
	}
	return e
}
