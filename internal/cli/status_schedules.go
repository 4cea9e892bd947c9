package cli

import (
	"fmt"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/terminal"
	"example.com/jobtracker/internal/daemon/doctor"
)

// addScheduleRows takes nil if the caller sees no schedule. No trouble changes the exit status, since
// operators' checks go by that, and any user could make them fail.
func addScheduleRows(table *terminal.Table, summary *api.ScheduleSummary) {
	if summary == nil {
		return
	}
	counts := terminal.Cell{Text: joinPresent(", ", fmt.Sprintf("%d active", summary.Schedules-summary.Paused), unlessZero("%d paused", summary.Paused))}
	if summary.Troubled > 0 {
		counts.Text += fmt.Sprintf("; %d in trouble, which 'jobtracker schedule list --troubled' lists", summary.Troubled)
		counts.Colour = terminal.Yellow
	}
	table.Field("Schedules", counts)
	if summary.ClockProblem != "" {
		table.Field("Problem", terminal.Cell{Text: summary.ClockProblem, Colour: terminal.Red})
	}
}

func renderTroubles(screen terminal.Screen, troubles []*api.ScheduleTrouble) string {
	findings := make([]*api.Finding, len(troubles))
	for i, trouble := range troubles {
		findings[i] = &api.Finding{Severity: doctor.Warning, Member: "schedule " + trouble.User + "/" + trouble.Schedule, Message: trouble.Text, Fix: trouble.Remedy}
	}
	return renderFindings(screen, findings)
}
