package rpc

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/sync/errgroup"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/fsm"
	"example.com/jobtracker/internal/ids"
	"example.com/jobtracker/internal/statepb"
	"example.com/jobtracker/internal/wirepb/wirepbconnect"
)

const (
	// nodePatience is how long a node may take to answer, and nodeWait how much longer if it is asked to wait.
	nodePatience = 2 * time.Second
	nodeWait     = 6 * time.Second
	// arrivalPatience covers the moment between a placement's commit and its arrival at the node.
	arrivalPatience = time.Second
)

func (c *call) readLog(ctx context.Context, r *api.ReadLogRequest) (*api.ReadLogResponse, error) {
	id, err := ids.ParseAttempt(r.AttemptId)
	if err != nil {
		return nil, fail(api.Error_INVALID, "%v", err)
	}
	r.AttemptId = id.String()
	for start, wait := time.Now(), time.Millisecond; ; wait = min(2*wait, 100*time.Millisecond) {
		view := c.Machine.View()
		job, err := findJob(view, c, id.Job.String())
		if err != nil {
			return nil, err
		}
		if c.secure() && !view.MayControl(c.caller, job) {
			return nil, fail(api.Error_DENIED, "User %s cannot perform operation ADMINISTER_JOBS on queue %s, which reading the logs of %s needs: it belongs to %s",
				c.caller.User, job.Status.Queue, id.Job, job.Profile.User)
		}
		key, ok := view.FindAttempt(r.AttemptId)
		attempt := view.Attempt(key)
		if !ok || attempt == nil {
			return c.searchLog(ctx, view, r)
		}
		response, err := c.readNodeLog(ctx, view.Node(attempt.NodeId), r)
		switch {
		case err == nil:
			return response, nil
		case attempt.End != nil:
			return c.keptTail(job, attempt, r, err), nil
		case time.Since(start) > arrivalPatience && connect.CodeOf(err) == connect.CodeNotFound:
			return &api.ReadLogResponse{Offset: max(r.Offset, 0)}, nil
		case time.Since(start) > arrivalPatience || !c.pause(ctx, nil, wait):
			return nil, fail(api.Error_UNAVAILABLE, "the log is on node %s, which does not answer: %v", attempt.NodeName, err)
		}
	}
}

func (c *call) readNodeLog(ctx context.Context, node *fsm.Node, r *api.ReadLogRequest) (*api.ReadLogResponse, error) {
	if node == nil || !node.Present() {
		return nil, errors.New("the node is gone")
	}
	limit := nodePatience
	if r.Wait {
		limit += nodeWait
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	client := wirepbconnect.NewNodeServiceClient(c.Transport.NodeClient(), c.Transport.URL(node.Info.Address), connect.WithReadMaxBytes(maxRequestBytes), connect.WithAcceptCompression("gzip", nil, nil))
	return client.ReadLog(ctx, r)
}

// keptTail answers from the state, when the node cannot.
func (c *call) keptTail(job *statepb.Job, attempt *statepb.Attempt, r *api.ReadLogRequest, cause error) *api.ReadLogResponse {
	tail, offset := attempt.End.StdoutTail, attempt.End.StdoutTailOffset
	if r.Stream == api.LogStream_STDERR {
		tail, offset = attempt.End.StderrTail, attempt.End.StderrTailOffset
	}
	tail = c.sealer().UnsealTail(job.Profile.User, tail)
	skip := min(max(r.Offset-offset, 0), int64(len(tail)))
	if r.Offset < 0 {
		skip = max(int64(len(tail))+r.Offset, 0)
	}
	notice := fmt.Sprintf("the log on node %s cannot be read (%v)", attempt.NodeName, cause)
	if connect.CodeOf(cause) == connect.CodeNotFound {
		notice = fmt.Sprintf("node %s does not have the log any more", attempt.NodeName)
	}
	if len(tail) > 0 {
		notice += "; this is its end, which the servers keep"
	}
	return &api.ReadLogResponse{Data: tail[skip:], Offset: max(offset+skip, r.Offset), End: true, Notice: notice}
}

// searchLog asks the nodes for an attempt of which the state keeps no details, as in a huge array.
func (c *call) searchLog(ctx context.Context, view *fsm.View, r *api.ReadLogRequest) (*api.ReadLogResponse, error) {
	var found atomic.Pointer[api.ReadLogResponse]
	var searches errgroup.Group
	searches.SetLimit(32)
	ctx, cancel := context.WithTimeout(ctx, nodeWait)
	defer cancel()
	for node := range view.Nodes() {
		if ctx.Err() == nil && c.term.Connected(node.Info.Id) {
			searches.Go(func() error {
				response, err := c.readNodeLog(ctx, node, r)
				if err == nil {
					found.Store(response)
					cancel()
				}
				return nil
			})
		}
	}
	if _ = searches.Wait(); found.Load() == nil {
		return nil, fail(api.Error_NOT_FOUND, "no node has a log of %s", r.AttemptId)
	}
	return found.Load(), nil
}
