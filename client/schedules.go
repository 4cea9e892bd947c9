package client

import (
	"cmp"
	"context"
	"errors"
	"iter"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/api/apiconnect"
)

func scheduleCall[Res, Req any](ctx context.Context, c *Client, p policy, procedure string, request *Req) (*Res, error) {
	response, err := call[Res](ctx, c, p, procedure, request)
	if errors.Is(err, ErrVersionMismatch) {
		return nil, needsUpgrade("a schedule")
	}
	return response, err
}

// PutSchedule uploads the files, and makes or changes a schedule whose job has them, leaving the request as it was.
// The servers keep the files and the job's secrets for as long as the schedule.
func (c *Client) PutSchedule(ctx context.Context, request *api.PutScheduleRequest, files ...File) (*api.PutScheduleResponse, error) {
	if len(files) > 0 && request.GetSpec().GetJob() == nil {
		return nil, &Error{Reason: api.Error_INVALID, Message: "files go with a job, and the request has none"}
	}
	return withFiles(ctx, c, request, func(r *api.PutScheduleRequest) *api.JobSpec { return r.Spec.Job }, files,
		func(ctx context.Context, r *api.PutScheduleRequest) (*api.PutScheduleResponse, error) {
			return scheduleCall[api.PutScheduleResponse](ctx, c, change, apiconnect.ScheduleServicePutScheduleProcedure, r)
		})
}

// Schedule returns one with its job and its next few times. An admin names another user's as USER/NAME, here and in the calls below.
func (c *Client) Schedule(ctx context.Context, request *api.GetScheduleRequest) (*api.Schedule, error) {
	response, err := scheduleCall[api.GetScheduleResponse](ctx, c, read, apiconnect.ScheduleServiceGetScheduleProcedure, request)
	return response.GetSchedule(), err
}

// Schedules lists the caller's, or for an admin everyone's, fetching pages as needed. A nil request matches all.
func (c *Client) Schedules(ctx context.Context, request *api.ListSchedulesRequest) iter.Seq2[*api.Schedule, error] {
	return pages(request.GetPageToken(), func(token string) ([]*api.Schedule, string, error) {
		page := cmp.Or(proto.CloneOf(request), &api.ListSchedulesRequest{})
		page.PageToken = token
		response, err := scheduleCall[api.ListSchedulesResponse](ctx, c, read, apiconnect.ScheduleServiceListSchedulesProcedure, page)
		return response.GetSchedules(), response.GetNextPageToken(), err
	})
}

// Slots lists a schedule's record, newest first, fetching pages as needed.
func (c *Client) Slots(ctx context.Context, request *api.ListSlotsRequest) iter.Seq2[*api.Slots, error] {
	return pages(request.GetPageToken(), func(token string) ([]*api.Slots, string, error) {
		page := cmp.Or(proto.CloneOf(request), &api.ListSlotsRequest{})
		page.PageToken = token
		response, err := scheduleCall[api.ListSlotsResponse](ctx, c, read, apiconnect.ScheduleServiceListSlotsProcedure, page)
		return response.GetSlots(), response.GetNextPageToken(), err
	})
}

// PauseSchedule lets none of its slots start. Runs that are under way carry on.
func (c *Client) PauseSchedule(ctx context.Context, request *api.PauseScheduleRequest) (*api.Schedule, error) {
	response, err := scheduleCall[api.PauseScheduleResponse](ctx, c, change, apiconnect.ScheduleServicePauseScheduleProcedure, request)
	return response.GetSchedule(), err
}

// ResumeSchedule goes on with the next slot from now.
func (c *Client) ResumeSchedule(ctx context.Context, request *api.ResumeScheduleRequest) (*api.Schedule, error) {
	response, err := scheduleCall[api.ResumeScheduleResponse](ctx, c, change, apiconnect.ScheduleServiceResumeScheduleProcedure, request)
	return response.GetSchedule(), err
}

// RunSchedule makes a schedule's job now, outside any slot.
func (c *Client) RunSchedule(ctx context.Context, request *api.RunScheduleRequest) (*api.Job, error) {
	response, err := scheduleCall[api.RunScheduleResponse](ctx, c, change, apiconnect.ScheduleServiceRunScheduleProcedure, request)
	return response.GetJob(), err
}

// BackfillSchedule has the slots of a past range that made no job make theirs, a few at a time. It returns once they are on record as waiting.
func (c *Client) BackfillSchedule(ctx context.Context, request *api.BackfillScheduleRequest) (*api.BackfillScheduleResponse, error) {
	return scheduleCall[api.BackfillScheduleResponse](ctx, c, change, apiconnect.ScheduleServiceBackfillScheduleProcedure, request)
}

// TransferSchedule hands a schedule to another user. It needs an admin.
func (c *Client) TransferSchedule(ctx context.Context, request *api.TransferScheduleRequest) (*api.Schedule, error) {
	response, err := scheduleCall[api.TransferScheduleResponse](ctx, c, change, apiconnect.ScheduleServiceTransferScheduleProcedure, request)
	return response.GetSchedule(), err
}

// DeleteSchedule removes a schedule and its record. Its jobs stay.
func (c *Client) DeleteSchedule(ctx context.Context, request *api.DeleteScheduleRequest) error {
	_, err := scheduleCall[api.DeleteScheduleResponse](ctx, c, change, apiconnect.ScheduleServiceDeleteScheduleProcedure, request)
	return err
}
