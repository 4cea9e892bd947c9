package rpc

import (
	"cmp"
	"context"
	"time"

	"connectrpc.com/connect"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/api/apiconnect"
	"example.com/jobtracker/rpc/present"
)

const (
	eventsPerMessage  = 512
	eventsWithoutTurn = 16
	// keepAliveEvery lets a client tell a quiet cluster from a dead server.
	keepAliveEvery = time.Second
)

// watchEvents streams from this server's own state. Every server has the same events, so a stream costs the leader nothing.
func (c *call) watchEvents(ctx context.Context, r *api.WatchEventsRequest, stream *connect.ServerStream[api.WatchEventsResponse]) error {
	cursor, err := c.firstCursor(ctx, r)
	if err == nil {
		err = c.streamEvents(ctx, cursor, stream.Send)
	}
	// A stream that ends with its credential should say so, and not that it was cut off.
	return cmp.Or(c.stillValid(c.principal), err)
}

func (c *call) firstCursor(ctx context.Context, r *api.WatchEventsRequest) (*api.Cursor, error) {
	// Only the leader knows the newest event, since this server may lag. No job is before the first, so the page has only its cursor.
	page, err := askLeader(ctx, c, apiconnect.JobServiceListJobsProcedure, read, (*call).listJobs, &api.ListJobsRequest{PageToken: "1"})
	if err != nil {
		return nil, err
	}
	now := page.Cursor
	switch after := r.After; {
	case after == nil && r.FromOldest:
		return &api.Cursor{Epoch: now.Epoch, Sequence: c.Machine.View().EventsForgotten()}, nil
	case after == nil:
		return now, nil
	case after.Epoch != 0 && after.Epoch != now.Epoch || after.Sequence > now.Sequence:
		return nil, fail(api.Error_EVENT_GAP, "the cursor is not from this cluster's history, whose newest event is %d; list the jobs, and watch from that list's cursor", now.Sequence)
	}
	return &api.Cursor{Epoch: now.Epoch, Sequence: r.After.Sequence}, nil
}

func (c *call) streamEvents(ctx context.Context, cursor *api.Cursor, send func(*api.WatchEventsResponse) error) error {
	if err := send(&api.WatchEventsResponse{Cursor: cursor}); err != nil {
		return err
	}
	sent := time.Now()
	for {
		changed := c.Machine.Changed()
		view := c.Machine.View()
		if cursor.Sequence < view.EventsForgotten() || view.Meta().Epoch > cursor.Epoch {
			return fail(api.Error_EVENT_GAP, "events %d to %d are no longer kept; list the jobs, and watch from that list's cursor", cursor.Sequence+1, view.EventsForgotten())
		}
		if err := c.stillValid(c.principal); err != nil {
			return err
		}
		// A reader that has much to catch up on costs as much as a listing. With no turn, it only falls behind.
		response, limit := &api.WatchEventsResponse{}, eventsPerMessage
		if view.Meta().LastEvent > cursor.Sequence+eventsWithoutTurn && c.seat.TakeTurn(ctx) != nil {
			limit = eventsWithoutTurn
		}
		for _, event := range view.EventsAfter(cursor.Sequence, limit) {
			response.Events = append(response.Events, present.Event(cursor.Epoch, event))
			cursor = response.Events[len(response.Events)-1].Cursor
		}
		response.Cursor = cursor
		if len(response.Events) > 0 || time.Since(sent) >= keepAliveEvery {
			if err := send(response); err != nil {
				return err
			}
			sent = time.Now()
		}
		if time.Since(c.Raft.LastContact()) > leaderWait {
			return fail(api.Error_UNAVAILABLE, "this server is cut off from the leader, and hears of no new events")
		}
		if len(response.Events) < limit && !c.pause(ctx, changed, keepAliveEvery-time.Since(sent)) {
			return fail(api.Error_UNAVAILABLE, "this server is stopping")
		}
	}
}
