package slots

import (
	"fmt"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/describe"
	"example.com/jobtracker/internal/model/statepb"
)

// failingAfter is how many runs in a row must fail for a schedule to count as failing.
const failingAfter = 2

// The causes of troubles.
const (
	Failing     = "failing"
	Missed      = "missed"
	Overlapping = "overlapping"
	Refused     = "refused"
	NoToken     = "no_token"
	Clock       = "clock"
)

// Troubles returns what a schedule's owner should see to. Its remedies call the schedule by ref.
func Troubles(view *fsm.View, s *fsm.Schedule, ref string, now time.Time) (troubles []*api.ScheduleTrouble) {
	add := func(cause, text, remedy string) {
		troubles = append(troubles, &api.ScheduleTrouble{User: s.User, Schedule: s.Name(), Cause: cause, Text: text, Remedy: remedy})
	}
	switch {
	case s.Pause.GetCause() == api.Pause_NO_TOKEN:
		add(NoToken, "it is paused, since "+s.Pause.Reason, "it resumes once an admin makes such a token, or runs `jobtracker schedule transfer`")
	case s.Pause.GetCause() == api.Pause_USER_REVOKED:
		add(NoToken, "it is paused, since "+s.Pause.Reason, fmt.Sprintf("an admin can run `jobtracker schedule transfer %s/%s USER`, or delete it", s.User, s.Name()))
	case s.Pause != nil:
		return nil // Someone has seen to it.
	}
	if s.FailuresInARow >= failingAfter {
		text := fmt.Sprintf("its last %d runs have failed", s.FailuresInARow)
		if s.Definition.Overlap == api.ScheduleSpec_REPLACE {
			text += ", or were replaced before their end"
		}
		add(Failing, text, fmt.Sprintf("`jobtracker schedule show %s` lists them", ref))
	}
	if s.MissedSlots > 0 && now.Sub(time.UnixMicro(s.MissedMicros)) < fsm.MissesLast {
		add(Missed, "it has missed "+describe.Plural(s.MissedSlots, "slot"),
			fmt.Sprintf("`%s` runs them, and `jobtracker schedule resume %s` leaves them", backfillCommand(ref, firstMissed(view, s)), ref))
	}
	switch latest := latestDecided(view, s); latest.GetOutcome() {
	case api.Slots_OVERLAPPED:
		add(Overlapping, fmt.Sprintf("its last %s made no job, since %s", countSlots(latest), latest.Reason),
			fmt.Sprintf("`jobtracker schedule show %s` names that run; --overlap chooses another rule", ref))
	case api.Slots_REFUSED:
		add(Refused, fmt.Sprintf("its last %s made no job: %s", countSlots(latest), latest.Reason),
			fmt.Sprintf("once that is mended, `%s` runs them", backfillCommand(ref, latest.First)))
	}
	if IsAhead(s, now.Unix()) {
		add(Clock, fmt.Sprintf("it has passed its slots up to %s, which is yet to come, and runs none before then", formatUTC(s.Cursor)),
			fmt.Sprintf("if the servers' clocks are right now, `jobtracker schedule resume %s` sets it back", ref))
	}
	return troubles
}

func formatUTC(seconds int64) string { return time.Unix(seconds, 0).UTC().Format(time.RFC3339) }

func backfillCommand(ref string, from int64) string {
	return fmt.Sprintf("jobtracker schedule backfill %s --from %s", ref, formatUTC(from))
}

func isMissed(slots *statepb.Slots) bool {
	return slots.Outcome == api.Slots_MISSED || slots.Outcome == api.Slots_REWOUND
}

// firstMissed returns the time from which the slots lie that count as missed.
func firstMissed(view *fsm.View, s *fsm.Schedule) int64 {
	first, left := s.Cursor+1, s.MissedSlots
	for slots := range view.SlotsBackFrom(s.Id, s.Cursor) {
		if left <= 0 {
			break
		} else if isMissed(slots) {
			first, left = slots.First, left-slots.Count
		}
	}
	return first
}

func latestDecided(view *fsm.View, s *fsm.Schedule) *statepb.Slots {
	for slots := range view.SlotsBackFrom(s.Id, s.Cursor) {
		if !isWaiting(slots) {
			return slots
		}
	}
	return nil
}

func countSlots(slots *statepb.Slots) string {
	if slots.Count == 1 {
		return "slot"
	}
	return describe.Plural(slots.Count, "slot")
}
