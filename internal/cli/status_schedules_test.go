package cli

import (
	"regexp"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/terminal"
)

func TestStatusSaysThatAClockStopsSchedules(t *testing.T) {
	status := &api.GetStatusResponse{Schedules: &api.ScheduleSummary{Schedules: 3, Paused: 1, ClockProblem: "the leader's clock is 1h ahead"}}
	text := summaryTable(status, false).Render(terminal.Screen{}, 0)
	if !regexp.MustCompile(`Schedules +2 active, 1 paused\nProblem +the leader's clock is 1h ahead\n`).MatchString(text) {
		t.Errorf("the summary is:\n%s", text)
	}
}
