package rpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"connectrpc.com/connect"
	"golang.org/x/sync/errgroup"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb/wirepbconnect"
	"example.com/jobtracker/internal/store"
)

func (c *call) mayReturn(node *fsm.Node) bool { return store.MayReturn(node, c.term.Now()) }

// readNode passes a request on to the attempt's node, as one for this log.
func (l *attemptLog) readNode(ctx context.Context, r *api.ReadLogRequest) (*api.ReadLogResponse, error) {
	r.AttemptId, r.Stream = fsm.AttemptID(l.job, l.key), l.stream
	if l.record.GetNodeId() == "" {
		return l.askEveryNode(ctx, r)
	}
	response, err := l.askNode(ctx, l.Machine.View().Node(l.record.NodeId), r)
	if err == nil && response.End {
		err = l.confirmEnd(ctx, response)
	}
	if err != nil {
		return nil, err
	}
	return response, nil
}

func (c *call) askNode(ctx context.Context, node *fsm.Node, r *api.ReadLogRequest) (*api.ReadLogResponse, error) {
	if node == nil || !node.Present() {
		return nil, errors.New("the node is gone")
	}
	limit := nodeTimeout
	if r.Wait {
		limit += nodeWait
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	url := c.Transport.URL(node.Info.Address)
	client, known := c.clients.Load(url)
	if !known {
		client, _ = c.clients.LoadOrStore(url, wirepbconnect.NewNodeServiceClient(c.Transport.NodeClient(), url, connect.WithReadMaxBytes(maxRequestBytes), connect.WithAcceptCompression("gzip", nil, nil)))
	}
	return client.(wirepbconnect.NodeServiceClient).ReadLog(ctx, r)
}

// confirmEnd checks the end of a node's copy against the attempt's report. A full disk, or a crash of the
// node's machine, leaves a copy that is short with no sign of it.
func (l *attemptLog) confirmEnd(ctx context.Context, last *api.ReadLogResponse) error {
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
	length, _ := logLength(cmp.Or(l.record.End, view.Attempt(l.key).GetEnd(), view.WaitingRow(l.key).GetAttempt().GetEnd()), l.stream)
	switch {
	case last.Offset+int64(len(last.Data)) >= length:
	case len(last.Data) > 0:
		last.End = false // The next answer shows the gap.
	default:
		last.Offset = length
	}
	return nil
}

// askEveryNode is for an attempt that has neither a record nor a row that can be read, as in a huge array of cluster version 1.
func (l *attemptLog) askEveryNode(ctx context.Context, r *api.ReadLogRequest) (*api.ReadLogResponse, error) {
	var (
		found    atomic.Pointer[api.ReadLogResponse]
		silent   atomic.Pointer[fsm.Node]
		searches errgroup.Group
	)
	searches.SetLimit(32)
	ctx, cancel := context.WithTimeout(ctx, nodeWait)
	defer cancel()
	for node := range l.view.Nodes() {
		switch {
		case !l.mayReturn(node):
		case ctx.Err() != nil || !l.term.Connected(node.Info.Id):
			silent.Store(node)
		default:
			searches.Go(func() error {
				if response, err := l.askNode(ctx, node, r); err == nil {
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
	offset := max(r.Offset, 0)
	switch {
	case found.Load() != nil:
		return found.Load(), nil
	case l.rowErr != nil:
		return missingFrom(offset, api.LogGap_STORE_DOWN, fmt.Sprintf("the store cannot be read (%v), and no node gives the log", l.rowErr)), nil
	case silent.Load() != nil:
		return missingFrom(offset, api.LogGap_NODE_SILENT, fmt.Sprintf("the log may be on node %s, which does not answer", silent.Load().Info.Name)), nil
	}
	return nil, fail(api.Error_NOT_FOUND, "no node has a log of %s", r.AttemptId)
}

// missingFrom is the answer for a log of unknown length, of which no more can be had for now.
func missingFrom(offset int64, cause api.LogGap_Cause, reason string) *api.ReadLogResponse {
	reason = strings.ToValidUTF8(reason, "?")
	return &api.ReadLogResponse{Offset: offset, End: true, Notice: reason, Gap: &api.LogGap{Offset: offset, Cause: cause, Reason: reason}}
}
