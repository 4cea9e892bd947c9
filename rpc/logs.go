package rpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/ids"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/store"
)

const (
	// nodeTimeout is how long a node may take to answer, and nodeWait how much longer if it is asked to wait.
	nodeTimeout = 2 * time.Second
	nodeWait    = 6 * time.Second
	// storeTimeout outlasts the store's own wait for what the last leader left open.
	storeTimeout = 3500 * time.Millisecond
	// arrivalWait covers the moment between a placement's commit and its arrival at the node.
	arrivalWait = time.Second
	// reportWait covers the moment between an attempt's end and the commit of its report.
	reportWait = time.Second

	maxLogChunkBytes = 1 << 20
)

// errNodeSilent is the failure of a read of a live attempt's log, whose node has the only copy of what comes next.
type errNodeSilent struct {
	node  string
	cause error
}

func (e errNodeSilent) Error() string {
	return fmt.Sprintf("the log is on node %s, which does not answer: %v", e.node, e.cause)
}

// notArrived reports whether the node has yet to hear of the attempt.
func (e errNodeSilent) notArrived() bool { return connect.CodeOf(e.cause) == connect.CodeNotFound }

func (c *call) readLog(ctx context.Context, r *api.ReadLogRequest) (*api.ReadLogResponse, error) {
	return c.readLogFrom(ctx, r, false)
}

func (c *call) readLogFrom(ctx context.Context, r *api.ReadLogRequest, storeFirst bool) (*api.ReadLogResponse, error) {
	id, err := ids.ParseAttempt(r.AttemptId)
	if err != nil {
		return nil, fail(api.Error_INVALID, "%v", err)
	}
	if err := checkStream(r.Stream); err != nil {
		return nil, err
	}
	start := time.Now()
	for wait := time.Millisecond; ; wait = min(2*wait, 100*time.Millisecond) {
		response, err := c.tryReadLog(ctx, id, r, storeFirst)
		silent, isSilent := errors.AsType[errNodeSilent](err)
		switch {
		case !isSilent:
			return response, err
		case time.Since(start) > arrivalWait && silent.notArrived():
			return &api.ReadLogResponse{Offset: max(r.Offset, 0)}, nil
		case time.Since(start) > arrivalWait || !c.pause(ctx, nil, wait):
			return nil, err
		}
	}
}

func checkStream(stream api.LogStream) error {
	if stream != api.LogStream_STDOUT && stream != api.LogStream_STDERR {
		return fail(api.Error_INVALID, "a log's stream is STDOUT or STDERR")
	}
	return nil
}

func (c *call) tryReadLog(ctx context.Context, id ids.Attempt, r *api.ReadLogRequest, storeFirst bool) (*api.ReadLogResponse, error) {
	view := c.Machine.View()
	job, _, err := c.findWork(view, id.Job.String(), "logs")
	if err != nil {
		return nil, err
	}
	if r.Consume {
		if err := c.checkOwnsPipe(job); err != nil {
			return nil, err
		}
	}
	key, known := view.FindAttempt(id.String())
	if !known {
		return nil, fail(api.Error_NOT_FOUND, "%s has no stage to which %s could belong", id.Job, id)
	}
	log := &attemptLog{storedJob: c.openStored(view, job, storeTimeout), key: key, stream: r.Stream, storeFirst: storeFirst}
	defer log.close()
	if log.record, log.rowErr = log.attempt(ctx, key); endsCall(ctx, log.rowErr) {
		return nil, log.rowErr
	}
	r = proto.CloneOf(r)
	if r.Offset < 0 {
		end, _, err := log.end(ctx)
		if err != nil {
			return nil, err
		}
		r.Offset = max(end+r.Offset, 0)
	}
	return log.read(ctx, r)
}

// attemptLog is one stream of an attempt. Its node has the newest bytes and a bounded part of the rest,
// the store has all that has reached it, and the state has the tail of some failures.
type attemptLog struct {
	*storedJob
	key    fsm.AttemptKey
	stream api.LogStream
	// record names no node if the attempt has neither a record nor a row. rowErr is why its row could not be read.
	record *statepb.Attempt
	rowErr error
	// storeFirst is for those who read many logs: it spares the nodes, and a round trip for each. It is cleared if the store fails.
	storeFirst bool
}

// length returns how much the attempt wrote, if it has ended and its node has said so.
func (l *attemptLog) length() (length int64, known bool) {
	return logLength(l.record.GetEnd(), l.stream)
}

func logLength(end *statepb.AttemptEnd, stream api.LogStream) (length int64, known bool) {
	if lengths := end.GetLogBytes(); int(stream) < len(lengths) {
		return lengths[stream], true
	}
	return 0, false
}

// end returns where the log ends so far. With a gap, that is only where what can be had of it ends.
func (l *attemptLog) end(ctx context.Context) (int64, *api.LogGap, error) {
	if length, known := l.length(); known {
		return length, nil, nil
	}
	last, nodeErr := l.readNode(ctx, &api.ReadLogRequest{Offset: -1})
	end := last.GetOffset() + int64(len(last.GetData()))
	if l.record.GetNodeId() == "" {
		return end, last.GapFrom(end), nodeErr
	} else if nodeErr == nil && last.Notice == "" && (last.End || l.record.End == nil) {
		return end, nil, nil
	}
	stored, storeErr := readStored(ctx, l.storedJob, func(ctx context.Context, r *store.Reader) (int64, error) {
		return r.End(ctx, l.key, wirepb.Stream(l.stream))
	})
	if endsCall(ctx, storeErr) {
		return 0, nil, storeErr
	}
	tail, tailOffset := l.keptTail()
	end = max(end, stored, tailOffset+int64(len(tail)))
	return end, l.explain(ctx, &api.LogGap{Offset: end}, sources{node: last, nodeErr: nodeErr, storeErr: storeErr}), nil
}

// sources is what the node and the store have given for one read. Each answer is nil if there was an error,
// and the store's also if it has no byte from the offset on.
type sources struct {
	node, store       *api.ReadLogResponse
	nodeErr, storeErr error
}

// read gives the first bytes that can be had from an offset that is not negative, and the gap before them.
func (l *attemptLog) read(ctx context.Context, r *api.ReadLogRequest) (*api.ReadLogResponse, error) {
	if length, known := l.length(); known && length <= r.Offset {
		return &api.ReadLogResponse{Offset: r.Offset, End: true}, nil
	}
	if l.record.GetNodeId() == "" {
		response, err := l.readNode(ctx, r)
		if err == nil {
			response.Gap = response.GapFrom(r.Offset)
		}
		return response, err
	}
	var from sources
	// A node with no stream may take seconds not to answer.
	if l.storeFirst || !l.term.Connected(l.record.NodeId) {
		if from.store, from.storeErr = l.readStore(ctx, r.Offset); from.store != nil && from.store.Offset == r.Offset {
			return from.store, nil
		}
	}
	if from.node, from.nodeErr = l.readNode(ctx, r); from.nodeErr == nil && from.node.GapFrom(r.Offset) == nil {
		return from.node, nil
	}
	// What the node has dropped may have reached the store since that was last read.
	if from.storeErr == nil {
		l.close()
		from.store, from.storeErr = l.readStore(ctx, r.Offset)
	}
	if ctx.Err() != nil || endsCall(ctx, from.storeErr) {
		return nil, cmp.Or(ctx.Err(), from.storeErr)
	}
	return l.choose(ctx, r, from)
}

// choose answers a read that the node could not serve.
func (l *attemptLog) choose(ctx context.Context, r *api.ReadLogRequest, from sources) (*api.ReadLogResponse, error) {
	var first *api.ReadLogResponse
	for _, next := range []*api.ReadLogResponse{from.store, from.node, l.readTail(r.Offset)} {
		if len(next.GetData()) > 0 && (first == nil || next.Offset < first.Offset) {
			first = next
		}
	}
	length, known := l.length()
	switch {
	case first != nil && first.Offset == r.Offset:
		return first, nil
	case l.record.End == nil && from.nodeErr != nil && (first == nil || r.Wait):
		return nil, errNodeSilent{l.record.NodeName, from.nodeErr}
	case first != nil:
	case known:
		first = &api.ReadLogResponse{Offset: length, End: true}
	case from.nodeErr == nil && from.node.Notice == "":
		first = from.node
	default:
		first = &api.ReadLogResponse{Offset: r.Offset, End: true}
	}
	gap := &api.LogGap{Offset: r.Offset}
	if first.Offset > r.Offset {
		gap.SizeBytes = new(first.Offset - r.Offset)
	}
	first.Gap = l.explain(ctx, gap, from)
	if gap.Cause != api.LogGap_DROPPED || gap.SizeBytes == nil {
		first.Notice, first.Lost = gap.Reason, gap.Lost
	}
	return first, nil
}

func (l *attemptLog) storedBytes(ctx context.Context, offset int64, limit int) (store.Run, error) {
	return readStored(ctx, l.storedJob, func(ctx context.Context, r *store.Reader) (store.Run, error) {
		return r.Bytes(ctx, l.key, wirepb.Stream(l.stream), offset, limit)
	})
}

// readStore returns nil if the store has no byte from the offset on.
func (l *attemptLog) readStore(ctx context.Context, offset int64) (*api.ReadLogResponse, error) {
	run, err := l.storedBytes(ctx, offset, maxLogChunkBytes)
	if err != nil {
		l.storeFirst = false
	}
	if len(run.Data) == 0 {
		return nil, err
	}
	length, known := l.length()
	return &api.ReadLogResponse{Data: run.Data, Offset: run.Offset, End: known && run.Offset+int64(len(run.Data)) >= length}, nil
}

// keptTail returns what the state has of the log's end.
func (l *attemptLog) keptTail() (tail []byte, offset int64) {
	end := l.record.End
	tail, offset = end.GetStdoutTail(), end.GetStdoutTailOffset()
	if l.stream == api.LogStream_STDERR {
		tail, offset = end.GetStderrTail(), end.GetStderrTailOffset()
	}
	return l.sealer().UnsealTail(l.job.Profile.User, tail), offset
}

func (l *attemptLog) readTail(offset int64) *api.ReadLogResponse {
	tail, start := l.keptTail()
	skip := min(max(offset-start, 0), int64(len(tail)))
	return &api.ReadLogResponse{Data: tail[skip:], Offset: start + skip, End: true}
}
