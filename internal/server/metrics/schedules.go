package metrics

import (
	"example.com/jobtracker/internal/control/slots"
	"example.com/jobtracker/internal/daemon/exporter"
)

// collectSchedules counts troubles by user and not by schedule, of which there may be very many.
func (c Server) collectSchedules(out exporter.Sink) {
	view, now := c.Machine.View(), c.Leadership.Now()
	type userCause struct{ user, cause string }
	var active, paused int64
	troubled := map[userCause]int64{}
	for s := range view.SchedulesFrom("", "") {
		if s.Pause == nil {
			active++
		} else {
			paused++
		}
		for _, trouble := range slots.Troubles(view, s, s.Name(), now) {
			troubled[userCause{s.User, trouble.Cause}]++
		}
	}
	out.Gauge("schedules", "Schedules by state.", active, "state", "active")
	out.Gauge("schedules", "Schedules by state.", paused, "state", "paused")
	for key, n := range troubled {
		out.Gauge("schedules_in_trouble", "A user's schedules that keep failing, miss slots or cannot run.", n, "user", key.user, "cause", key.cause)
	}
	var stopped int64
	if active > 0 && c.ClockProblem() != "" {
		stopped = 1
	}
	out.Gauge("schedules_stopped_by_clock", "1 on a leader that fires no schedule, since its clock is far from the other servers'.", stopped)
}
