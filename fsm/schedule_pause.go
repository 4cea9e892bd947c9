package fsm

import (
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm/sentence"
	"example.com/jobtracker/internal/model/statepb"
)

// A paused schedule costs nothing: its slots are put on record only when it is resumed, changed or backfilled.

func (t *txn) pauseOrResume(p *statepb.PauseSchedule) *api.Error {
	switch s := t.schedules.get(p.Id); {
	case s == nil:
		return refuse(api.Error_NOT_FOUND, sentence.ScheduleIsGone)
	case p.Revision != 0 && p.Revision != s.Revision:
		return refuse(api.Error_CONFLICT, sentence.ScheduleHasChanged)
	case p.Pause != nil:
		t.pause(p.Id, p.Pause)
	default:
		t.resume(p.Id)
		t.changeSchedule(p.Id, func(s *statepb.ScheduleRecord) { s.MissedSlots = 0 })
	}
	return nil
}

// pause replaces a cause only by one that lasts as long: a new token ends a want of tokens, and a hand-over
// ends a revocation, but only someone's word ends a pause that was asked for.
func (t *txn) pause(id uint64, pause *api.Pause) {
	s := t.schedules.get(id)
	t.passOverWaiting(id, api.Slots_PAUSED, pause.Reason)
	if s.Pause == nil && pause.Cause != api.Pause_ASKED {
		t.announce(s, &statepb.ScheduleNews{Outcome: api.Slots_PAUSED}, pause.Reason)
	}
	pause = &api.Pause{Cause: pause.Cause, Reason: pause.Reason, Time: timestamppb.New(time.UnixMicro(t.meta.WallMicros))}
	t.changeSchedule(id, func(s *statepb.ScheduleRecord) {
		if s.Pause == nil || s.Pause.Cause == api.Pause_NO_TOKEN || pause.Cause == api.Pause_ASKED {
			s.Pause = pause
		}
		if s.Gap == nil {
			s.Due = Never
		}
	})
}

func (t *txn) resume(id uint64) {
	t.changeSchedule(id, func(s *statepb.ScheduleRecord) {
		if s.Pause != nil && s.Gap.GetOutcome() != api.Slots_REWOUND {
			s.Gap = &statepb.ScheduleRecord_Gap{Until: time.UnixMicro(t.meta.WallMicros).Unix(), Outcome: api.Slots_PAUSED, Reason: s.Pause.Reason}
		}
		s.Pause, s.Due = nil, 0
	})
}

// KeepsRunning reports whether a token is live at a time, and may submit as the schedule does.
func (s *Schedule) KeepsRunning(token *api.Token, now time.Time) bool {
	lacks := func(group string) bool { return !slices.Contains(token.Groups, group) }
	return token.User == s.User && token.Role >= api.Token_USER && token.RevokeTime == nil && now.Before(token.ExpireTime.AsTime()) &&
		!slices.ContainsFunc(s.Groups, lacks)
}

// NoTokenPause is for a schedule that no token keeps running.
func NoTokenPause(user string) *api.Pause {
	return &api.Pause{Cause: api.Pause_NO_TOKEN, Reason: fmt.Sprintf(sentence.NoLiveToken, user)}
}

// pauseForWantOfTokens is part of a revocation, so that no slot starts after it. Only the leader sees a token expire.
func (t *txn) pauseForWantOfTokens(user string, r *statepb.RevokeTokens) {
	var tokens []*api.Token
	for token := range t.Tokens() {
		if token.Info.User == user && token.Info.RevokeTime == nil {
			tokens = append(tokens, token.Info)
		}
	}
	if r.First != nil && t.tokens.get(r.First.Id) == nil {
		tokens = append(tokens, r.First)
	}
	pause, now := NoTokenPause(user), time.UnixMicro(t.meta.WallMicros)
	if r.WholeUser {
		pause = &api.Pause{Cause: api.Pause_USER_REVOKED, Reason: fmt.Sprintf(sentence.UserWasRevoked, user)}
	}
	for _, s := range slices.Collect(t.SchedulesOf(user)) {
		if !slices.ContainsFunc(tokens, func(token *api.Token) bool { return s.KeepsRunning(token, now) }) {
			t.pause(s.Id, pause)
		}
	}
}

func (t *txn) resumeForToken(token *api.Token) {
	for _, s := range slices.Collect(t.SchedulesOf(token.User)) {
		if s.Pause.GetCause() == api.Pause_NO_TOKEN && s.KeepsRunning(token, time.UnixMicro(t.meta.WallMicros)) {
			t.resume(s.Id)
		}
	}
}
