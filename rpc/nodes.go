package rpc

import (
	"context"
	"net/http"
	"slices"
	"time"

	"connectrpc.com/connect"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/raftnode"
)

const (
	winnersWait = 3 * time.Second
	maxWinners  = 2048
)

type nodeStream struct {
	*connect.BidiStream[wirepb.NodeMessage, wirepb.Orders]
	writer http.ResponseWriter
	// certified is the ID in the node's certificate, if it has one.
	certified string
}

func (s nodeStream) Interrupt() { interrupt(s.writer) }

// Receive keeps a node to the ID and name in its certificate.
func (s nodeStream) Receive() (*wirepb.NodeMessage, error) {
	message, err := s.BidiStream.Receive()
	if err == nil && s.certified != "" && message.Hello != nil {
		if node := message.Hello.Node; node.GetId() != s.certified || node.GetName() != datadir.NameOf(s.certified) {
			return nil, notItself(s.certified, node.GetName()+" "+node.GetId())
		}
	}
	return message, err
}

// serveNode is never forwarded: a node opens its stream to the leader itself.
func (s *Service) serveNode(ctx context.Context, stream *connect.BidiStream[wirepb.NodeMessage, wirepb.Orders]) error {
	err := raftnode.ErrNotLeader
	if term := s.Leadership.Term(); term != nil {
		c := callOf(ctx)
		err = term.ServeNode(ctx, nodeStream{stream, c.writer, c.principal.member.ID})
	}
	if err == nil {
		return nil
	}
	wire := toWire(err)
	if leader, known := s.Raft.Leader(); known {
		wire.Meta().Set(api.HeaderLeader, leader.Address)
	}
	return wire
}

// liveAttempt fences attempts that have been written off, and those of other nodes.
func (c *call) liveAttempt(view *fsm.View, id string) (fsm.AttemptKey, error) {
	key, ok := view.FindAttempt(id)
	if attempt := view.Attempt(key); !ok || attempt == nil || attempt.End != nil {
		return key, fail(api.Error_WRONG_STATE, "%.64s has been written off", id)
	} else if c.secure() && attempt.NodeId != c.principal.member.ID {
		return key, fail(api.Error_DENIED, "%.64s is not placed on node %s", id, c.principal.member.ID)
	}
	return key, nil
}

// listWinners uses as its cursor one more than the stage's count of wins, so that 0 is left for "all, at once".
func (c *call) listWinners(ctx context.Context, r *wirepb.ListWinnersRequest) (*wirepb.ListWinnersResponse, error) {
	view := c.Machine.View()
	key, err := c.liveAttempt(view, r.AttemptId)
	if err != nil {
		return nil, err
	}
	stage := slices.IndexFunc(view.Job(key.Job).Profile.Plan, func(plan *statepb.StagePlan) bool { return plan.Name == r.Stage })
	if stage < 0 {
		return nil, fail(api.Error_NOT_FOUND, "the job has no stage %.32q", r.Stage)
	}
	wasComplete := fsm.Complete(view.Job(key.Job).Status.Stages[stage])
	err = c.awaitJob(ctx, key.Job, winnersWait, func(job *statepb.Job) bool {
		s := job.Status.Stages[stage]
		return s.Wins >= r.Cursor || fsm.Complete(s) != wasComplete || job.Status.State.Ended()
	})
	if err != nil {
		return nil, err
	}
	view = c.Machine.View()
	if _, err := c.liveAttempt(view, r.AttemptId); err != nil {
		return nil, err
	}
	return winnersSince(view, view.Job(key.Job), int32(stage), max(r.Cursor, 1)), nil
}

func winnersSince(view *fsm.View, job *statepb.Job, stage int32, cursor uint64) *wirepb.ListWinnersResponse {
	won := view.Winners(job, stage, cursor, maxWinners+1)
	status := job.Status.Stages[stage]
	response := &wirepb.ListWinnersResponse{Cursor: status.Wins + 1, Tasks: status.Tasks, Complete: fsm.Complete(status)}
	if len(won) > maxWinners {
		won, response.Cursor, response.Complete = won[:maxWinners], won[maxWinners].Win, false
	}
	for _, task := range won {
		attempt := fsm.Winner(task)
		winner := &wirepb.Winner{Index: task.Index, AttemptId: fsm.AttemptID(job, fsm.AttemptKey{TaskKey: fsm.KeyOf(task), Number: attempt.Number}), Result: attempt.End.Result}
		if node := view.Node(attempt.NodeId); node != nil {
			winner.NodeAddress = node.Info.Address
		}
		response.Winners = append(response.Winners, winner)
	}
	return response
}

func (c *call) reportUnreadable(ctx context.Context, r *wirepb.ReportUnreadableRequest) (*wirepb.ReportUnreadableResponse, error) {
	view := c.Machine.View()
	key, err := c.liveAttempt(view, r.AttemptId)
	if err != nil {
		return nil, err
	}
	if winner, ok := view.FindAttempt(r.WinnerId); !ok || winner.Job != key.Job {
		return nil, fail(api.Error_INVALID, "%.64s is not an attempt of the same job", r.WinnerId)
	}
	return &wirepb.ReportUnreadableResponse{}, c.term.OutputUnreadable(ctx, r.WinnerId, r.Cause)
}
