package rpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/ids"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/model/wirepb/wirepbconnect"
	"example.com/jobtracker/internal/store"
)

const (
	// nodeTimeout is how long a node may take to answer, and nodeWait how much longer if it is asked to wait.
	nodeTimeout = 2 * time.Second
	nodeWait    = 6 * time.Second
	// arrivalWait covers the moment between a placement's commit and its arrival at the node.
	arrivalWait = time.Second
	// reportWait covers the moment between an attempt's end and the commit of its report.
	reportWait = time.Second

	maxLogChunkBytes = 1 << 20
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
		view, log := c.Machine.View(), &logRead{call: c, request: proto.CloneOf(r)}
		if log.job, log.stored, err = c.findWork(view, id.Job.String(), "logs"); err != nil {
			return nil, err
		}
		if r.Consume {
			if err := c.checkOwnsPipe(log.job); err != nil {
				return nil, err
			}
		}
		var known bool
		if log.key, known = view.FindAttempt(r.AttemptId); known {
			log.attempt, log.storeErr = log.stored.Attempt(ctx, log.key)
		}
		if log.attempt == nil {
			return c.searchLog(ctx, view, r, log.storeErr)
		}
		response, err := log.read(ctx)
		switch {
		case err == nil:
			return response, nil
		case time.Since(start) > arrivalWait && connect.CodeOf(err) == connect.CodeNotFound:
			return &api.ReadLogResponse{Offset: max(r.Offset, 0)}, nil
		case time.Since(start) > arrivalWait || !c.pause(ctx, nil, wait):
			return nil, fail(api.Error_UNAVAILABLE, "the log is on node %s, which does not answer: %v", log.attempt.NodeName, err)
		}
	}
}

// logRead is one read of an attempt's log. Its node has the newest bytes and a bounded part of the rest,
// the store has all that has reached it, and the state has the tail of some failures.
type logRead struct {
	*call
	request *api.ReadLogRequest
	job     *statepb.Job
	key     fsm.AttemptKey
	attempt *statepb.Attempt
	stored  *store.Reader
	// storeErr is why the store could not be read, if it could not.
	storeErr error
}

// read gives the first bytes that can be had. It fails only for a live attempt whose node does not answer.
func (l *logRead) read(ctx context.Context) (*api.ReadLogResponse, error) {
	r, node := l.request, l.Machine.View().Node(l.attempt.NodeId)
	if length, known := logLength(l.attempt.End, r.Stream); known && length <= max(r.Offset, 0) {
		return &api.ReadLogResponse{Offset: max(r.Offset, 0), End: true}, nil
	} else if known && r.Offset < 0 {
		r.Offset = max(length+r.Offset, 0)
	}
	// A node with no stream may take seconds not to answer, so the store comes first.
	fromStore := sync.OnceValue(func() *api.ReadLogResponse { return l.readStore(ctx) })
	if !l.term.Connected(l.attempt.NodeId) && l.isNext(fromStore()) {
		return fromStore(), nil
	}
	fromNode, err := l.readNodeLog(ctx, node, r)
	if err == nil && fromNode.End {
		err = l.confirmEnd(ctx, fromNode)
	}
	switch {
	case err == nil && l.isNext(fromNode) && fromNode.Notice == "":
		return fromNode, nil
	case err == nil && (fromStore() == nil || len(fromNode.Data) > 0 && fromNode.Offset <= fromStore().Offset):
		return fromNode, nil
	case err == nil || l.isNext(fromStore()):
		return fromStore(), nil
	case l.attempt.End == nil:
		return nil, err
	}
	response := cmp.Or(fromStore(), l.keptTail())
	response.Notice, response.Lost = l.explainGap(node, err)
	if fromStore() == nil && len(response.Data) > 0 {
		response.Notice += "; this is its end, which the servers keep"
	}
	return response, nil
}

// isNext reports whether a response leaves no gap.
func (l *logRead) isNext(response *api.ReadLogResponse) bool {
	return response != nil && (l.request.Offset < 0 || response.Offset <= l.request.Offset)
}

// readStore returns nil if the store gives no byte from the offset on.
func (l *logRead) readStore(ctx context.Context) *api.ReadLogResponse {
	stream, offset := wirepb.Stream(l.request.Stream), l.request.Offset
	if offset < 0 {
		end, err := l.stored.End(ctx, l.key, stream)
		offset, l.storeErr = max(end+offset, 0), err
	}
	var run store.Run
	if l.storeErr == nil {
		run, l.storeErr = l.stored.Bytes(ctx, l.key, stream, offset, maxLogChunkBytes)
	}
	if len(run.Data) == 0 {
		return nil
	}
	length, known := logLength(l.attempt.End, l.request.Stream)
	return &api.ReadLogResponse{Data: run.Data, Offset: run.Offset, End: known && run.Offset+int64(len(run.Data)) >= length}
}

// explainGap says why neither an ended attempt's node nor the store gives some bytes, and whether that is for good.
func (l *logRead) explainGap(node *fsm.Node, cause error) (notice string, lost bool) {
	notice = fmt.Sprintf("the log on node %s cannot be read (%v)", l.attempt.NodeName, cause)
	lost = !l.mayReturn(node) || l.attempt.End.Outcome == api.Attempt_NODE_LOST
	if connect.CodeOf(cause) == connect.CodeNotFound {
		notice, lost = fmt.Sprintf("node %s does not have the log any more", l.attempt.NodeName), true
	}
	_, lengthKnown := logLength(l.attempt.End, l.request.Stream)
	switch {
	case l.storeErr != nil:
		return fmt.Sprintf("node %s cannot give the log, and the store cannot be read: %v", l.attempt.NodeName, l.storeErr), false
	case l.Machine.View().Version() == 1:
	case lengthKnown:
		notice += ", and that part had not reached the store, or has made way for its user's newer work"
	default:
		notice += ", and the store has all but its last few seconds"
	}
	return notice, lost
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
func (l *logRead) confirmEnd(ctx context.Context, last *api.ReadLogResponse) error {
	running := func() bool {
		attempt := l.Machine.View().Attempt(l.key)
		return attempt != nil && attempt.End == nil
	}
	if err := l.awaitJob(ctx, l.key.Job, reportWait, func(*statepb.Job) bool { return !running() }); err != nil {
		return err
	}
	if running() {
		last.End = false
		return nil
	}
	view := l.Machine.View()
	length, _ := logLength(cmp.Or(l.attempt.End, view.Attempt(l.key).GetEnd(), view.WaitingRow(l.key).GetAttempt().GetEnd()), l.request.Stream)
	switch {
	case last.Offset+int64(len(last.Data)) >= length:
	case len(last.Data) > 0:
		last.End = false // The next answer shows the gap.
	default:
		last.Offset = length
	}
	return nil
}

// keptTail answers from the state.
func (l *logRead) keptTail() *api.ReadLogResponse {
	end, r := l.attempt.End, l.request
	tail, offset := end.StdoutTail, end.StdoutTailOffset
	if r.Stream == api.LogStream_STDERR {
		tail, offset = end.StderrTail, end.StderrTailOffset
	}
	tail = l.sealer().UnsealTail(l.job.Profile.User, tail)
	if len(tail) == 0 {
		offset, _ = logLength(end, r.Stream)
	}
	skip := min(max(r.Offset-offset, 0), int64(len(tail)))
	if r.Offset < 0 {
		skip = max(int64(len(tail))+r.Offset, 0)
	}
	return &api.ReadLogResponse{Data: tail[skip:], Offset: max(offset+skip, r.Offset), End: true}
}

func (c *call) mayReturn(node *fsm.Node) bool { return store.MayReturn(node, c.term.Now()) }

// searchLog asks the nodes for an attempt that has neither a record nor a row, as in a huge array at cluster version 1.
// storeErr is why its row could not be read, if it could not.
func (c *call) searchLog(ctx context.Context, view *fsm.View, r *api.ReadLogRequest, storeErr error) (*api.ReadLogResponse, error) {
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
	if storeErr != nil {
		return nil, storeErr
	}
	if node := silent.Load(); node != nil {
		return &api.ReadLogResponse{Offset: max(r.Offset, 0), End: true, Notice: fmt.Sprintf("the log may be on node %s, which does not answer", node.Info.Name)}, nil
	}
	return nil, fail(api.Error_NOT_FOUND, "no node has a log of %s", r.AttemptId)
}
