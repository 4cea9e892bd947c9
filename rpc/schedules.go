package rpc

import (
	"context"
	"errors"
	"iter"
	"strconv"
	"strings"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/control/leader"
	"example.com/jobtracker/internal/control/slots"
	"example.com/jobtracker/internal/model/api/apiconnect"
	"example.com/jobtracker/rpc/present"
)

// This file has the calls that read schedules, and what the leader's runner needs of a server. schedule_changes.go has the rest.

// Moment reads the leader's clock, or says why that cannot be trusted.
func (s *Service) Moment(term *leader.Term) (slots.Moment, error) {
	var others []string
	for _, server := range s.Raft.Servers() {
		if server.Voter && server.Address != s.Transport.Addr() {
			others = append(others, server.ID)
		}
	}
	now := s.Leadership.Now()
	return slots.Moment{Now: now.Unix(), LedSince: now.Add(-term.Age()).Unix()}, s.clocks.Check(now, others)
}

// ClockProblem says why no schedule fires, if this server leads and its clock is wrong.
func (s *Service) ClockProblem() string {
	if term := s.Leadership.Term(); term != nil {
		if _, err := s.Moment(term); err != nil && !errors.Is(err, slots.ErrClocksUnknown) {
			return err.Error()
		}
	}
	return ""
}

// LiveTokens returns the tokens that are not revoked, by user.
func (s *Service) LiveTokens(view *fsm.View) map[string][]*api.Token {
	tokens := map[string][]*api.Token{}
	for token := range view.Tokens() {
		if token.Info.RevokeTime == nil && !s.replaced(token) {
			tokens[token.Info.User] = append(tokens[token.Info.User], token.Info)
		}
	}
	if first := s.firstToken().Info; view.Token(first.Id) == nil {
		tokens[first.User] = append(tokens[first.User], first)
	}
	return tokens
}

// seesAllSchedules is true under --insecure too, where anyone may control any job.
func (c *call) seesAllSchedules() bool { return c.caller.Admin || c.caller.Unverified }

// findSchedule takes NAME or USER/NAME. For an admin, a bare name that only one user has is enough.
func (c *call) findSchedule(view *fsm.View, ref string) (*fsm.Schedule, error) {
	if refusal := view.Require(2, "a schedule"); refusal != nil {
		return nil, apiError{refusal}
	}
	user, name := c.caller.User, ref
	if i := strings.LastIndexByte(ref, '/'); i >= 0 {
		user, name = ref[:i], ref[i+1:]
	}
	if user != c.caller.User && !c.seesAllSchedules() {
		return nil, fail(api.Error_DENIED, "another user's schedule needs the right \"admin\", and the token of %s does not give it", c.caller.User)
	}
	if s := view.ScheduleNamed(user, name); s != nil {
		return s, nil
	}
	var others []*fsm.Schedule
	if name == ref && c.seesAllSchedules() {
		for owner := range view.Consumers() {
			if s := view.ScheduleNamed(owner, name); s != nil {
				others = append(others, s)
			}
		}
	}
	switch len(others) {
	case 0:
		return nil, fail(api.Error_NOT_FOUND, "user %.128s has no schedule %.64q; `jobtracker schedule list` shows those that exist", user, name)
	case 1:
		return others[0], nil
	}
	return nil, fail(api.Error_INVALID, "%d users have a schedule %q; name one as USER/NAME, such as %s/%[2]s", len(others), name, others[0].User)
}

// visibleSchedules yields those that the caller may see, from a user and a name on. A user narrows them to that user's.
func (c *call) visibleSchedules(view *fsm.View, only, fromUser, fromName string) iter.Seq[*fsm.Schedule] {
	if !c.seesAllSchedules() {
		only = c.caller.User
	}
	if only > fromUser {
		fromUser, fromName = only, ""
	}
	return func(yield func(*fsm.Schedule) bool) {
		for s := range view.SchedulesFrom(fromUser, fromName) {
			if only != "" && s.User != only || !yield(s) {
				return
			}
		}
	}
}

func (c *call) schedulePresenter() present.Schedules {
	return present.Schedules{Presenter: c.presenter(), Now: c.Leadership.Now(), Caller: c.caller.User}
}

func (c *call) getSchedule(_ context.Context, r *api.GetScheduleRequest) (*api.GetScheduleResponse, error) {
	p := c.schedulePresenter()
	s, err := c.findSchedule(p.View, r.Name)
	if err != nil {
		return nil, err
	}
	if r.WithSecrets {
		if err := c.allowSecrets(apiconnect.ScheduleServiceGetScheduleProcedure, s.User, "schedule "+s.Name(), r.Stale); err != nil {
			return nil, err
		}
		p.WithSecrets = true
	}
	return &api.GetScheduleResponse{Schedule: p.Full(s)}, nil
}

func (c *call) listSchedules(_ context.Context, r *api.ListSchedulesRequest) (*api.ListSchedulesResponse, error) {
	p, response := c.schedulePresenter(), &api.ListSchedulesResponse{}
	if refusal := p.View.Require(2, "a schedule"); refusal != nil {
		return nil, apiError{refusal}
	}
	if r.User != "" && r.User != c.caller.User && !c.seesAllSchedules() {
		return nil, fail(api.Error_DENIED, "another user's schedules need the right \"admin\", and the token of %s does not give it", c.caller.User)
	}
	name, user, isToken := strings.Cut(r.PageToken, "/")
	if r.PageToken != "" && !isToken {
		return nil, badToken(r.PageToken)
	}
	for s := range c.visibleSchedules(p.View, r.User, user, name) {
		if len(response.Schedules) == pageSize(r.PageSize) {
			response.NextPageToken = s.Name() + "/" + s.User
			break
		}
		if !r.Troubled || len(p.Troubles(s)) > 0 {
			response.Schedules = append(response.Schedules, p.Listed(s))
		}
	}
	return response, nil
}

func (c *call) listSlots(_ context.Context, r *api.ListSlotsRequest) (*api.ListSlotsResponse, error) {
	p, response := c.schedulePresenter(), &api.ListSlotsResponse{}
	s, err := c.findSchedule(p.View, r.Name)
	if err != nil {
		return nil, err
	}
	from := int64(fsm.Never)
	if r.PageToken == "" {
		response.Slots = p.Unrecorded(s)
	} else if from, err = strconv.ParseInt(r.PageToken, 10, 64); err != nil {
		return nil, badToken(r.PageToken)
	}
	for record := range p.View.SlotsBackFrom(s.Id, from) {
		if len(response.Slots) >= pageSize(r.PageSize) {
			response.NextPageToken = strconv.FormatInt(record.First, 10)
			break
		}
		response.Slots = append(response.Slots, p.Slots(record))
	}
	return response, nil
}

// scheduleSummary is for the cluster's status.
func (c *call) scheduleSummary() *api.ScheduleSummary {
	p := c.schedulePresenter()
	summary := p.Summary(c.visibleSchedules(p.View, "", "", ""))
	if summary != nil {
		summary.ClockProblem = c.ClockProblem()
	}
	return summary
}
