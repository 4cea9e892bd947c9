package rpc

import (
	"context"
	"slices"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/daemon/transport"
	rpcs "example.com/jobtracker/internal/model/api/apiconnect"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
)

const (
	renewPipeEvery = 2 * time.Second
	// maxUnreadTasks bounds what a leader keeps of each pipe, and sends to its nodes.
	maxUnreadTasks     = 512
	maxInputWriteBytes = 2 << 20
	maxInputReadBytes  = 1 << 20
)

// checkOwnsPipe lets nobody else slow a job or feed it, not even those who may read or kill it.
func (c *call) checkOwnsPipe(job *statepb.Job) error {
	if c.caller.User != job.Profile.User {
		return fail(api.Error_DENIED, "only %s, who owns %s, may use its pipe", job.Profile.User, fsm.JobID(job))
	}
	return nil
}

func (c *call) findPipedJob(ref string) (*statepb.Job, error) {
	view := c.Machine.View()
	job, err := c.findJob(view, ref)
	if err != nil {
		return nil, err
	}
	if err := c.checkOwnsPipe(job); err != nil {
		return nil, err
	}
	if refusal := view.Require(2, "a job's pipe"); refusal != nil {
		return nil, apiError{refusal}
	}
	if spec := job.Profile.Spec; !spec.Stdin && !spec.Submitter.GetPiped() {
		return nil, fail(api.Error_WRONG_STATE, "%s has no pipe; submit it with stdin or with submitter.piped", fsm.JobID(job))
	}
	return job, nil
}

func (c *call) renewPipe(_ context.Context, r *api.RenewPipeRequest) (*api.RenewPipeResponse, error) {
	job, err := c.findPipedJob(r.JobId)
	if err != nil {
		return nil, err
	}
	if except := r.Progress.GetExcept(); int64(len(except)) > min(maxUnreadTasks, job.Status.Stages[0].Started) || !slices.IsSorted(except) {
		return nil, fail(api.Error_INVALID, "the unread tasks must have started, be in rising order, and number at most %d", maxUnreadTasks)
	}
	c.term.RenewPipe(job, r)
	return &api.RenewPipeResponse{}, nil
}

// keepPipeOpen runs on any server, and outlasts changes of leader, since its caller may be in no state to call again.
func (c *call) keepPipeOpen(ctx context.Context, r *api.KeepPipeOpenRequest) (*api.KeepPipeOpenResponse, error) {
	transport.ProbeCaller(ctx)
	for {
		pause := renewPipeEvery
		_, err := askLeader(ctx, c, rpcs.PipeServiceRenewPipeProcedure, read, (*call).renewPipe, &api.RenewPipeRequest{JobId: r.JobId})
		if err != nil && !classify(err).tryAgain() {
			return nil, err
		} else if err != nil {
			pause /= 8
		}
		if !c.pause(ctx, nil, pause) {
			return nil, fail(api.Error_UNAVAILABLE, "this server is stopping")
		}
	}
}

func (c *call) writeInput(ctx context.Context, r *api.WriteInputRequest) (*api.WriteInputResponse, error) {
	job, err := c.findPipedJob(r.JobId)
	switch {
	case err != nil:
		return nil, err
	case !job.Profile.Spec.Stdin:
		return nil, fail(api.Error_WRONG_STATE, "%s takes no standard input; submit it with stdin", fsm.JobID(job))
	case len(r.Data) > maxInputWriteBytes:
		return nil, fail(api.Error_TOO_LARGE, "one write has at most %s of input", units.Bytes(maxInputWriteBytes))
	case job.Status.State.Ended() || fsm.Ending(job):
		return &api.WriteInputResponse{JobOver: true}, nil
	}
	leader, err := c.Store.Leader()
	if err != nil {
		return nil, err
	}
	c.term.RenewPipe(job, &api.RenewPipeRequest{})
	stored, err := leader.WriteInput(ctx, job, r.Offset, r.Data, r.End)
	return &api.WriteInputResponse{Stored: stored}, err
}

// readInput kills a job whose input can have no end any more. Its task must not take a part for the whole.
func (c *call) readInput(ctx context.Context, r *wirepb.ReadInputRequest) (*wirepb.ReadInputResponse, error) {
	view := c.Machine.View()
	key, err := c.liveAttempt(view, r.AttemptId)
	if err != nil {
		return nil, err
	}
	job := view.Job(key.Job)
	if !job.Profile.Spec.Stdin || r.Offset < 0 {
		return nil, fail(api.Error_INVALID, "%s has no standard input at byte %d", fsm.JobID(job), r.Offset)
	}
	leader, err := c.Store.Leader()
	if err != nil {
		return nil, err
	}
	if open, _ := c.term.Pipe(job); !open && !fsm.Ending(job) {
		whole, err := leader.HasWholeInput(ctx, job)
		if err != nil {
			return nil, err
		} else if !whole {
			return &wirepb.ReadInputResponse{}, c.killForShortInput(ctx, job)
		}
	}
	data, end, err := leader.ReadInput(ctx, job, r.Offset, maxInputReadBytes)
	return &wirepb.ReadInputResponse{Data: data, End: end}, err
}

func (c *call) killForShortInput(ctx context.Context, job *statepb.Job) error {
	kill := &api.KillJobsRequest{Ids: []string{fsm.JobID(job).String()}, Reason: "its client went away before the end of its standard input"}
	_, err := c.term.Commit(ctx, &statepb.Command{Caller: &statepb.Caller{User: job.Profile.User}, Kind: &statepb.Command_Kill{Kill: kill}})
	return err
}
