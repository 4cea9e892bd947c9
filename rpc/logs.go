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
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/ids"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb/wirepbconnect"
)

const (
	// nodeTimeout is how long a node may take to answer, and nodeWait how much longer if it is asked to wait.
	nodeTimeout = 2 * time.Second
	nodeWait    = 6 * time.Second
	// arrivalWait covers the moment between a placement's commit and its arrival at the node.
	arrivalWait = time.Second
	// reportWait covers the moment between an attempt's end and the commit of its report.
	reportWait = time.Second
	// returnWait is how long a node that has gone is still expected back, as after a restart.
	returnWait = time.Minute
)

func (c *call) readLog(ctx context.Context, r *api.ReadLogRequest) (*api.ReadLogResponse, error) {
	id, err := ids.ParseAttempt(r.AttemptId)
	if err != nil {
		return nil, fail(api.Error_INVALID, "%v", err)
	}
	if r.Stream != api.LogStream_STDOUT && r.Stream != api.LogStream_STDERR {
		return nil, fail(api.Error_INVALID, "a log's stream is STDOUT or STDERR")
	}
	r.AttemptId = id.String()
	start := time.Now()
	for wait := time.Millisecond; ; wait = min(2*wait, 100*time.Millisecond) {
		view := c.Machine.View()
		job, err := c.findJob(view, id.Job.String())
		if err != nil {
			return nil, err
		}
		if c.secure() && !view.MayControl(c.caller, job) {
			return nil, fail(api.Error_DENIED, "User %s cannot perform operation ADMINISTER_JOBS on queue %s, which reading the logs of %s needs: it belongs to %s",
				c.caller.User, job.Status.Queue, id.Job, job.Profile.User)
		}
		key, ok := view.FindAttempt(r.AttemptId)
		attempt := view.Attempt(key)
		if !ok || attempt.GetNodeId() == "" {
			return c.searchLog(ctx, view, r)
		}
		if length, known := logLength(attempt.End, r.Stream); known && length <= max(r.Offset, 0) {
			return &api.ReadLogResponse{Offset: max(r.Offset, 0), End: true}, nil
		}
		response, err := c.readNodeLog(ctx, view.Node(attempt.NodeId), r)
		switch {
		case err == nil && response.End:
			return c.confirmEnd(ctx, key, r, response)
		case err == nil:
			return response, nil
		case attempt.End != nil:
			return c.keptTail(job, attempt, r, err), nil
		case time.Since(start) > arrivalWait && connect.CodeOf(err) == connect.CodeNotFound:
			return &api.ReadLogResponse{Offset: max(r.Offset, 0)}, nil
		case time.Since(start) > arrivalWait || !c.pause(ctx, nil, wait):
			return nil, fail(api.Error_UNAVAILABLE, "the log is on node %s, which does not answer: %v", attempt.NodeName, err)
		}
	}
}

func (c *call) readNodeLog(ctx context.Context, node *fsm.Node, r *api.ReadLogRequest) (*api.ReadLogResponse, error) {
	if node == nil || !node.Present() {
		return nil, errors.New("the node is gone")
	}
	limit := nodeTimeout
	if r.Wait {
		limit += nodeWait
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	client := wirepbconnect.NewNodeServiceClient(c.Transport.NodeClient(), c.Transport.URL(node.Info.Address), connect.WithReadMaxBytes(maxRequestBytes), connect.WithAcceptCompression("gzip", nil, nil))
	return client.ReadLog(ctx, r)
}

// logLength returns how much an attempt wrote to a stream, if it has ended and its node has said so.
func logLength(end *statepb.AttemptEnd, stream api.LogStream) (length int64, known bool) {
	if lengths := end.GetLogBytes(); int(stream) < len(lengths) {
		return lengths[stream], true
	}
	return 0, false
}

// confirmEnd checks the end of a node's copy against the attempt's report. A full disk, or a crash of the
// node's machine, leaves a copy that is short with no sign of it.
func (c *call) confirmEnd(ctx context.Context, key fsm.AttemptKey, r *api.ReadLogRequest, last *api.ReadLogResponse) (*api.ReadLogResponse, error) {
	running := func() bool {
		attempt := c.Machine.View().Attempt(key)
		return attempt != nil && attempt.End == nil
	}
	if err := c.awaitJob(ctx, key.Job, reportWait, func(*statepb.Job) bool { return !running() }); err != nil {
		return nil, err
	}
	if running() {
		last.End = false
		return last, nil
	}
	length, _ := logLength(c.Machine.View().Attempt(key).GetEnd(), r.Stream)
	switch {
	case last.Offset+int64(len(last.Data)) >= length:
	case len(last.Data) > 0:
		last.End = false // The next answer shows the gap.
	default:
		last.Offset = length
	}
	return last, nil
}

// keptTail answers from the state, when the node cannot.
func (c *call) keptTail(job *statepb.Job, attempt *statepb.Attempt, r *api.ReadLogRequest, cause error) *api.ReadLogResponse {
	tail, offset := attempt.End.StdoutTail, attempt.End.StdoutTailOffset
	if r.Stream == api.LogStream_STDERR {
		tail, offset = attempt.End.StderrTail, attempt.End.StderrTailOffset
	}
	tail = c.sealer().UnsealTail(job.Profile.User, tail)
	if len(tail) == 0 {
		offset, _ = logLength(attempt.End, r.Stream)
	}
	skip := min(max(r.Offset-offset, 0), int64(len(tail)))
	if r.Offset < 0 {
		skip = max(int64(len(tail))+r.Offset, 0)
	}
	response := &api.ReadLogResponse{
		Data: tail[skip:], Offset: max(offset+skip, r.Offset), End: true,
		Notice: fmt.Sprintf("the log on node %s cannot be read (%v)", attempt.NodeName, cause),
		Lost:   !c.mayReturn(c.Machine.View().Node(attempt.NodeId)) || attempt.End.Outcome == api.Attempt_NODE_LOST,
	}
	if connect.CodeOf(cause) == connect.CodeNotFound {
		response.Notice, response.Lost = fmt.Sprintf("node %s does not have the log any more", attempt.NodeName), true
	}
	if len(tail) > 0 {
		response.Notice += "; this is its end, which the servers keep"
	}
	return response
}

// mayReturn reports whether a node that does not answer is worth waiting for.
func (c *call) mayReturn(node *fsm.Node) bool {
	return node != nil && (node.Present() || c.term.Now()-node.GoneAt() < returnWait.Milliseconds())
}

// searchLog asks the nodes for an attempt of which the state keeps no details, as in a huge array.
func (c *call) searchLog(ctx context.Context, view *fsm.View, r *api.ReadLogRequest) (*api.ReadLogResponse, error) {
	var (
		found    atomic.Pointer[api.ReadLogResponse]
		silent   atomic.Pointer[fsm.Node]
		searches errgroup.Group
	)
	searches.SetLimit(32)
	ctx, cancel := context.WithTimeout(ctx, nodeWait)
	defer cancel()
	for node := range view.Nodes() {
		switch {
		case !c.mayReturn(node):
		case ctx.Err() != nil || !c.term.Connected(node.Info.Id):
			silent.Store(node)
		default:
			searches.Go(func() error {
				if response, err := c.readNodeLog(ctx, node, r); err == nil {
					found.Store(response)
					cancel()
				} else if connect.CodeOf(err) != connect.CodeNotFound {
					silent.Store(node)
				}
				return nil
			})
		}
	}
	_ = searches.Wait()
	if response := found.Load(); response != nil {
		return response, nil
	}
	if node := silent.Load(); node != nil {
		return &api.ReadLogResponse{Offset: max(r.Offset, 0), End: true, Notice: fmt.Sprintf("the log may be on node %s, which does not answer", node.Info.Name)}, nil
	}
	return nil, fail(api.Error_NOT_FOUND, "no node has a log of %s", r.AttemptId)
}
