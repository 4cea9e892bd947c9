package client

import (
	"cmp"
	"context"
	"errors"
	"io"
	"iter"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/model/api/apiconnect"
)

// watchSilence is how long a stream may say nothing. Servers speak every second.
const watchSilence = 2500 * time.Millisecond

// Watch yields events in order until ctx ends, with no gap or repeat across failovers and outages. A nil
// request begins with the next event. If the events that come next are no longer kept, it ends with
// [ErrEventGap]; read the jobs afresh, and watch from the cursor that [Client.Status] gave before that.
func (c *Client) Watch(ctx context.Context, request *api.WatchEventsRequest) iter.Seq2[*api.Event, error] {
	return func(yield func(*api.Event, error) bool) {
		w := watch{client: c, request: cmp.Or(proto.CloneOf(request), &api.WatchEventsRequest{})}
		for {
			if err := c.retry(ctx, policy{forever: true}, func(try context.Context, address string) (string, error) {
				return "", w.open(ctx, try, address)
			}); err != nil {
				yield(nil, err)
				return
			}
			more, err := w.relay(yield)
			if !more {
				return
			}
			if failure := classify(err, w.address, false); errors.Is(failure, ErrRefused) {
				yield(nil, failure)
				return
			}
			c.routes.Failed(w.address)
			loop.Sleep(ctx, 10*time.Millisecond)
		}
	}
}

type watch struct {
	client  *Client
	request *api.WatchEventsRequest
	address string
	stream  *connect.ServerStreamForClient[api.WatchEventsResponse]
	cancel  context.CancelFunc
}

// open returns once the first response is in. The stream lives as long as ctx, but try can end the wait.
func (w *watch) open(ctx, try context.Context, address string) (err error) {
	ctx, w.cancel = context.WithCancel(ctx)
	defer context.AfterFunc(try, w.cancel)()
	w.address = address
	w.stream, err = stub[api.WatchEventsResponse, api.WatchEventsRequest](w.client, address, apiconnect.JobServiceWatchEventsProcedure).
		CallServerStream(ctx, newRequest(w.client, w.request))
	if err != nil {
		w.cancel()
		return err
	}
	if !w.stream.Receive() {
		return w.close()
	}
	return nil
}

// relay yields events until the stream breaks, or until the caller wants no more.
func (w *watch) relay(yield func(*api.Event, error) bool) (more bool, err error) {
	for received := true; received; {
		response := w.stream.Msg()
		for _, event := range response.GetEvents() {
			w.resumeAfter(event.GetCursor())
			if !yield(event, nil) {
				return false, w.close()
			}
		}
		w.resumeAfter(response.GetCursor())
		silence := time.AfterFunc(watchSilence, w.cancel)
		received = w.stream.Receive()
		silence.Stop()
	}
	return true, w.close()
}

// resumeAfter never moves back, as the cursor of a server that lags would make it.
func (w *watch) resumeAfter(cursor *api.Cursor) {
	if cursor != nil && cursor.GetSequence() >= w.request.GetAfter().GetSequence() {
		w.request = &api.WatchEventsRequest{After: proto.CloneOf(cursor)}
	}
}

// close returns why the stream ended.
func (w *watch) close() error {
	err := cmp.Or(w.stream.Err(), io.ErrUnexpectedEOF)
	w.cancel()
	w.stream.Close()
	return err
}
