package rpc

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/fsm/sentence"
	"example.com/jobtracker/internal/control/plan"
	"example.com/jobtracker/internal/control/slots"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/model/calendar"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/rpc/present"
)

// advanceTries bounds how often a change of a schedule's record is worked out again, because a slot came first.
const advanceTries = 20

// ownTokenOnly is for the changes of schedules. One outlasts any credential that stands in for a token, so those may not make or change one.
func ownTokenOnly[Req, Res any](handle handler[Req, Res]) handler[Req, Res] {
	return func(c *call, ctx context.Context, request *Req) (*Res, error) {
		if auth.IsCallerTicket(string(c.principal.token)) {
			return nil, fail(api.Error_DENIED, "a credential that was made for a task or for Hadoop cannot make or change a schedule; use the user's own token")
		}
		return handle(c, ctx, request)
	}
}

// moment is for a change that puts a time on record.
func (c *call) moment() (slots.Moment, error) {
	at, err := c.Moment(c.term)
	if errors.Is(err, slots.ErrClocksUnknown) {
		return at, fail(api.Error_UNAVAILABLE, "%v", err)
	} else if err != nil {
		return at, fail(api.Error_WRONG_STATE, "%v", err)
	}
	return at, nil
}

// commitAdvance commits what decide makes of a schedule as it is then. It has no request ID, since a
// refusal for a stale revision would be remembered; to repeat it does no harm.
func (c *call) commitAdvance(ctx context.Context, id uint64, decide func(*fsm.View, *fsm.Schedule) (*statepb.AdvanceSchedule, error)) error {
	repeatable := *c
	repeatable.requestID = ""
	for range advanceTries {
		view := c.Machine.View()
		s := view.Schedule(id)
		if s == nil {
			return fail(api.Error_NOT_FOUND, sentence.ScheduleIsGone)
		}
		advance, err := decide(view, s)
		if err != nil {
			return fail(api.Error_INVALID, "%v", err)
		}
		_, err = repeatable.commit(ctx, &statepb.Command{Kind: &statepb.Command_AdvanceSchedule{AdvanceSchedule: advance}})
		if err == nil || classify(err).detail.Reason != api.Error_CONFLICT {
			return err
		}
	}
	return fail(api.Error_OVERLOADED, "the schedule is busy starting its slots").retryAfter(time.Second)
}

// scheduleAfter presents a schedule that has just been changed, and may since have been deleted.
func (c *call) scheduleAfter(id uint64) (*api.Schedule, error) {
	p := c.schedulePresenter()
	if s := p.View.Schedule(id); s != nil {
		return p.Full(s), nil
	}
	return nil, fail(api.Error_NOT_FOUND, sentence.ScheduleIsGone)
}

func (c *call) putSchedule(ctx context.Context, r *api.PutScheduleRequest) (*api.PutScheduleResponse, error) {
	view := c.Machine.View()
	if refusal := view.Require(2, "a schedule"); refusal != nil {
		return nil, apiError{refusal}
	}
	at, err := c.moment()
	if err != nil {
		return nil, err
	}
	put := &statepb.PutSchedule{User: c.caller.User, Groups: c.caller.Groups, Now: at.Now, Paused: r.Paused, DryRun: r.DryRun}
	old := view.ScheduleNamed(c.caller.User, r.Spec.GetName())
	var kept *statepb.ScheduleDefinition
	switch {
	case api.PutScheduleRequest_Mode_name[int32(r.Mode)] == "":
		return nil, fail(api.Error_INVALID, "the mode is CREATE, UPDATE or APPLY")
	case r.Mode == api.PutScheduleRequest_UPDATE && old == nil:
		return nil, fail(api.Error_NOT_FOUND, "user %s has no schedule %.64q; only its owner can change one", c.caller.User, r.Spec.GetName())
	case r.Mode == api.PutScheduleRequest_UPDATE && r.Paused:
		return nil, fail(api.Error_INVALID, "only a new schedule can start out paused; pause this one by itself")
	case r.Mode == api.PutScheduleRequest_UPDATE:
		kept = old.Definition
	}
	if old != nil && r.Mode != api.PutScheduleRequest_CREATE {
		put.Id, put.ReplacesMicros = old.Id, old.UpdateMicros
	}
	if r.ReplacesUpdateTime != nil {
		put.ReplacesMicros = r.ReplacesUpdateTime.AsTime().UnixMicro()
	}
	if put.Definition, err = c.define(c.caller.User, r.Spec, kept); err != nil {
		return nil, err
	}
	if put.Id != 0 && !r.DryRun && !proto.Equal(old.Definition.Timing, put.Definition.Timing) {
		settle := func(view *fsm.View, s *fsm.Schedule) (*statepb.AdvanceSchedule, error) {
			return slots.Settle(view, s, at)
		}
		if err := c.commitAdvance(ctx, old.Id, settle); err != nil {
			return nil, err
		}
	}
	result, err := c.commit(ctx, &statepb.Command{Kind: &statepb.Command_PutSchedule{PutSchedule: put}})
	if err != nil {
		return nil, err
	}
	if r.DryRun {
		record := &statepb.ScheduleRecord{User: put.User, Groups: put.Groups, Definition: put.Definition, Cursor: at.Now}
		return &api.PutScheduleResponse{Schedule: c.schedulePresenter().Full(&fsm.Schedule{ScheduleRecord: record}), Change: result.Change}, nil
	}
	schedule, err := c.scheduleAfter(result.Schedule)
	return &api.PutScheduleResponse{Schedule: schedule, Change: result.Change}, err
}

// define checks a spec, and plans and seals its job for a user. What the spec leaves unset comes from kept, which may be nil.
func (c *call) define(user string, spec *api.ScheduleSpec, kept *statepb.ScheduleDefinition) (*statepb.ScheduleDefinition, error) {
	job := kept.GetJob()
	if spec.GetJob() != nil || job == nil {
		named, err := plan.ScheduledSpec(spec)
		if err != nil {
			return nil, fail(api.Error_INVALID, "%v", err)
		}
		job = c.prepare(user, &api.SubmitJobRequest{Spec: named}, true)
		if job.Refusal != nil {
			return nil, apiError{job.Refusal}
		}
	}
	definition, err := plan.Schedule(spec, job, kept)
	if err != nil {
		return nil, fail(api.Error_INVALID, "%v", err)
	}
	return definition, nil
}

func (c *call) pauseSchedule(ctx context.Context, r *api.PauseScheduleRequest) (*api.PauseScheduleResponse, error) {
	s, err := c.findSchedule(c.Machine.View(), r.Name)
	if err != nil {
		return nil, err
	} else if len(r.Reason) > maxPauseReasonBytes {
		return nil, fail(api.Error_TOO_LARGE, "a reason is at most %d bytes", maxPauseReasonBytes)
	}
	pause := &api.Pause{Reason: sentence.PausedByPrefix + c.caller.User}
	if r.Reason != "" {
		pause.Reason += ": " + r.Reason
	}
	if _, err := c.commit(ctx, &statepb.Command{Kind: &statepb.Command_PauseSchedule{PauseSchedule: &statepb.PauseSchedule{Id: s.Id, Pause: pause}}}); err != nil {
		return nil, err
	}
	schedule, err := c.scheduleAfter(s.Id)
	return &api.PauseScheduleResponse{Schedule: schedule}, err
}

// maxPauseReasonBytes is small, since each record of the slots that a pause covers has it.
const maxPauseReasonBytes = 256

// findRunnable is findSchedule for a call that would have it make jobs.
func (c *call) findRunnable(ref string) (*fsm.Schedule, slots.Moment, error) {
	view := c.Machine.View()
	s, err := c.findSchedule(view, ref)
	if err != nil {
		return nil, slots.Moment{}, err
	}
	at, err := c.moment()
	if err == nil && c.secure() && !slots.HasToken(s, c.LiveTokens(view)[s.User], time.Unix(at.Now, 0)) {
		err = fail(api.Error_WRONG_STATE, "%s (%s); an admin can make one or transfer the schedule, and an update by its owner gives it their present groups",
			fsm.NoTokenPause(s.User).Reason, cmp.Or(strings.Join(s.Groups, ", "), "none"))
	}
	return s, at, err
}

func (c *call) resumeSchedule(ctx context.Context, r *api.ResumeScheduleRequest) (*api.ResumeScheduleResponse, error) {
	s, at, err := c.findRunnable(r.Name)
	if err != nil {
		return nil, err
	}
	if slots.IsAhead(s, at.Now) {
		setBack := func(view *fsm.View, s *fsm.Schedule) (*statepb.AdvanceSchedule, error) {
			return slots.SetBack(view, s, at.Now)
		}
		if err := c.commitAdvance(ctx, s.Id, setBack); err != nil {
			return nil, err
		}
	}
	if _, err := c.commit(ctx, &statepb.Command{Kind: &statepb.Command_PauseSchedule{PauseSchedule: &statepb.PauseSchedule{Id: s.Id}}}); err != nil {
		return nil, err
	}
	schedule, err := c.scheduleAfter(s.Id)
	return &api.ResumeScheduleResponse{Schedule: schedule}, err
}

func (c *call) runSchedule(ctx context.Context, r *api.RunScheduleRequest) (*api.RunScheduleResponse, error) {
	s, at, err := c.findRunnable(r.Name)
	if err != nil {
		return nil, err
	}
	times, err := calendar.New(s.Definition.Timing)
	if err != nil {
		return nil, fail(api.Error_WRONG_STATE, "%v", err)
	}
	job, err := c.changeJob(ctx, &statepb.Command{Kind: &statepb.Command_RunSchedule{RunSchedule: &statepb.RunSchedule{Id: s.Id, ScheduledAt: times.Format(at.Now)}}})
	return &api.RunScheduleResponse{Job: job}, err
}

func (c *call) backfillSchedule(ctx context.Context, r *api.BackfillScheduleRequest) (*api.BackfillScheduleResponse, error) {
	s, at, err := c.findRunnable(r.Name)
	if err != nil {
		return nil, err
	} else if !r.FromTime.IsValid() || r.ToTime != nil && !r.ToTime.IsValid() {
		return nil, fail(api.Error_INVALID, "a backfill needs the time at which its range begins")
	}
	asked := slots.Range{From: r.FromTime.AsTime().Add(time.Second - 1).Unix(), To: at.Now, Parallel: r.Parallel}
	if r.ToTime != nil {
		asked.To = r.ToTime.Seconds
	}
	var response *api.BackfillScheduleResponse
	decide := func(view *fsm.View, s *fsm.Schedule) (*statepb.AdvanceSchedule, error) {
		advance, chosen, err := slots.Backfill(view, s, at, asked)
		response = &api.BackfillScheduleResponse{Parallel: advance.GetBackfillParallel()}
		for _, record := range chosen {
			response.Slots, response.Count = append(response.Slots, present.SlotsInBrief(record)), response.Count+record.Count
		}
		return advance, err
	}
	if !r.DryRun {
		err = c.commitAdvance(ctx, s.Id, decide)
	} else if _, err = decide(c.Machine.View(), s); err != nil {
		err = fail(api.Error_INVALID, "%v", err)
	}
	return response, err
}

// isRepeat is for a call that takes its schedule's name away. Any command of its kind then gets the first one's result.
func (c *call) isRepeat() bool {
	return c.requestID != "" && c.Machine.View().KnowsRequest(c.caller.User, c.requestID)
}

func (c *call) transferSchedule(ctx context.Context, r *api.TransferScheduleRequest) (*api.TransferScheduleResponse, error) {
	put := &statepb.PutSchedule{}
	if !c.isRepeat() {
		var err error
		if put, err = c.handOver(r); err != nil {
			return nil, err
		}
	}
	result, err := c.commit(ctx, &statepb.Command{Kind: &statepb.Command_PutSchedule{PutSchedule: put}})
	if err != nil {
		return nil, err
	}
	schedule, err := c.scheduleAfter(result.Schedule)
	return &api.TransferScheduleResponse{Schedule: schedule}, err
}

// handOver seals the schedule's secrets anew, since each is bound to its user.
func (c *call) handOver(r *api.TransferScheduleRequest) (*statepb.PutSchedule, error) {
	view := c.Machine.View()
	s, err := c.findSchedule(view, r.Name)
	if err != nil {
		return nil, err
	}
	groups, err := c.groupsOf(view, r.ToUser)
	if err != nil {
		return nil, err
	}
	job := c.sealer().UnsealSpec(s.User, plan.SpecOf(s.Definition.Job))
	if c.secure() && auth.HasSealed(job) {
		return nil, fail(api.Error_WRONG_STATE, "the schedule's secrets were sealed under another seal.key than the servers have; make it anew")
	}
	definition, err := c.define(r.ToUser, &api.ScheduleSpec{Name: s.Name(), Job: job}, s.Definition)
	return &statepb.PutSchedule{Id: s.Id, ReplacesMicros: s.UpdateMicros, User: r.ToUser, Groups: groups, Definition: definition}, err
}

// groupsOf returns those of the newest token with which a user may submit.
func (c *call) groupsOf(view *fsm.View, user string) ([]string, error) {
	if user == "" || !plainName(user) {
		return nil, fail(api.Error_INVALID, "name the user to hand the schedule to")
	} else if !c.secure() {
		return nil, nil
	}
	tokens := slices.DeleteFunc(c.LiveTokens(view)[user], func(token *api.Token) bool { return token.Role < api.Token_USER || checkTokenLife(token) != nil })
	if len(tokens) == 0 {
		return nil, fail(api.Error_WRONG_STATE, "user %s has no live token that may submit; make one with `jobtracker token create` first", user)
	}
	return slices.MaxFunc(tokens, func(a, b *api.Token) int { return a.CreateTime.AsTime().Compare(b.CreateTime.AsTime()) }).Groups, nil
}

func (c *call) deleteSchedule(ctx context.Context, r *api.DeleteScheduleRequest) (*api.DeleteScheduleResponse, error) {
	remove := &statepb.DeleteSchedule{}
	if !c.isRepeat() {
		s, err := c.findSchedule(c.Machine.View(), r.Name)
		if err != nil {
			return nil, err
		}
		remove.Id = s.Id
	}
	_, err := c.commit(ctx, &statepb.Command{Kind: &statepb.Command_DeleteSchedule{DeleteSchedule: remove}})
	return &api.DeleteScheduleResponse{}, err
}
