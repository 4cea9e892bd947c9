package rpc

import (
	"context"
	"math"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/control/plan"
	"example.com/jobtracker/internal/model/statepb"
)

const (
	maxAllocateBytes    = 512 << 10
	maxDiagnosticsBytes = 4 << 10
	// confirmAfter is how many notices a master may have read before a call that changes nothing is committed, to drop them.
	confirmAfter = 256
)

// checkMaster keeps a master to its own attempt.
func (c *call) checkMaster(attemptID string) error {
	if c.secure() && c.principal.master != attemptID {
		return fail(api.Error_DENIED, "this credential is for %s, not %.64q", c.principal.master, attemptID)
	}
	return nil
}

func (c *call) registerMaster(ctx context.Context, r *api.RegisterMasterRequest) (*api.RegisterMasterResponse, error) {
	if err := c.checkMaster(r.AttemptId); err != nil {
		return nil, err
	}
	if err := plan.CheckMaster(r.Address, r.Url); err != nil {
		return nil, fail(api.Error_INVALID, "%v", err)
	}
	job, err := c.changeJob(ctx, &statepb.Command{Kind: &statepb.Command_RegisterMaster{RegisterMaster: r}})
	if err != nil {
		return nil, err
	}
	view := c.Machine.View()
	return &api.RegisterMasterResponse{Job: job, MaxResources: view.LargestTask(view.Queues().Get(job.Queue)).API()}, nil
}

func (c *call) finishApplication(ctx context.Context, r *api.FinishApplicationRequest) (*api.FinishApplicationResponse, error) {
	if err := c.checkMaster(r.AttemptId); err != nil {
		return nil, err
	}
	// Neither a long text nor a bad link should cost an application its outcome.
	r.Diagnostics = units.Cut(r.Diagnostics, maxDiagnosticsBytes)
	if plan.CheckMaster("", r.Url) != nil {
		r.Url = ""
	}
	_, err := c.commit(ctx, &statepb.Command{Kind: &statepb.Command_FinishApplication{FinishApplication: c.sealDiagnostics(r)}})
	return &api.FinishApplicationResponse{}, err
}

func (c *call) allocate(ctx context.Context, r *api.AllocateRequest) (*api.AllocateResponse, error) {
	if err := c.checkMaster(r.AttemptId); err != nil {
		return nil, err
	}
	if size := proto.Size(r); size > maxAllocateBytes {
		return nil, fail(api.Error_TOO_LARGE, "the call has %s, and the limit is %s; spread its asks over several", units.Bytes(int64(size)), units.Bytes(maxAllocateBytes))
	}
	if err := c.Raft.Barrier(ctx); err != nil {
		return nil, err
	}
	job, _, refusal := c.Machine.View().NoticesAfter(r.AttemptId, r.Cursor)
	if refusal != nil {
		return nil, apiError{refusal}
	}
	for _, ask := range r.Asks {
		if err := plan.CheckAsk(job.Profile.Spec, ask); err != nil {
			return nil, fail(api.Error_INVALID, "ask %.64q: %v", ask.GetId(), err)
		}
	}
	if !math.IsNaN(r.Progress) {
		c.term.NoteProgress(fsm.MasterKey(job), r.Progress)
	}
	if len(r.Asks)+len(r.Release)+len(r.AvoidNodes)+len(r.AllowNodes) > 0 || r.Cursor-job.Status.Master.Heard >= confirmAfter {
		if _, err := c.commit(ctx, &statepb.Command{Kind: &statepb.Command_Allocate{Allocate: r}}); err != nil {
			return nil, err
		}
	}
	return c.awaitNotices(ctx, job.Profile.Seq, r, min(r.MaxWait.AsDuration(), maxWait))
}

func (c *call) awaitNotices(ctx context.Context, seq uint64, r *api.AllocateRequest, limit time.Duration) (*api.AllocateResponse, error) {
	err := c.awaitJob(ctx, seq, limit, func(*statepb.Job) bool {
		_, notices, refusal := c.Machine.View().NoticesAfter(r.AttemptId, r.Cursor)
		return len(notices) > 0 || refusal != nil
	})
	if err != nil {
		return nil, err
	}
	p := c.presenter()
	job, notices, refusal := p.View.NoticesAfter(r.AttemptId, r.Cursor)
	if refusal != nil {
		return nil, apiError{refusal}
	}
	// The master may see what its owner may.
	p.Reader = nil
	return p.Notices(job, r.Cursor, notices), nil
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
