package scenario

import (
	"bytes"
	"net/url"
	"strings"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/model/describe"
	"example.com/jobtracker/internal/model/usagetext"
	"example.com/jobtracker/internal/test/fsmtest"
	"example.com/jobtracker/rpc/present"
	"example.com/jobtracker/rpc/usagereport"
)

func (s story) wall(args []string) *api.Error {
	wall, _, err := units.ParseMoment(args[0], time.Time{})
	s.ts.Check(err)
	s.WallAhead = wall.UnixMilli() - s.Clock
	s.Advance(0)
	return nil
}

func (s story) restore([]string) *api.Error {
	var snapshot bytes.Buffer
	_, err := s.View().WriteTo(&snapshot)
	s.ts.Check(err)
	s.Machine = fsmtest.NewMachine(s.T)
	s.ts.Check(s.Machine.Restore(&snapshot))
	return nil
}

// usage takes the command's flags, as in by=queue. It prints each resource as held/used/unmeasured, in hours.
func (s story) usage(args []string) *api.Error {
	flags, err := url.ParseQuery(strings.Join(args, "&"))
	s.ts.Check(err)
	now := usagereport.Now{At: s.Clock, Wall: time.UnixMilli(s.Clock + s.WallAhead)}
	form := usagetext.Form{By: flags.Get("by"), Since: flags.Get("since"), Until: flags.Get("until"), User: flags.Get("user"), Queue: flags.Get("queue"), Tag: flags.Get("tag"), Per: flags.Get("per"), Sort: flags.Get("sort")}
	request, err := form.Request(now.Wall)
	s.ts.Check(err)
	if flags.Has("top") {
		request.Top = int32(number(s.ts, flags.Get("top")))
	}
	report, refusal := usagereport.Make(s.View(), request, now)
	if refusal != nil {
		return refusal
	}
	s.printf("%s\n", usagetext.Range(report))
	for _, row := range report.Rows {
		if request.Step != api.GetUsageRequest_WHOLE {
			s.printf("%s ", usagetext.Step(row, request.Step))
		}
		s.printf("%s", row.Group)
		for _, m := range usagetext.Measures(row) {
			used := "?"
			if m.Used != nil {
				used = describe.Number(*m.Used / 3600)
			}
			s.printf(" %s %s/%s/%.0f%%", m.Name, describe.Number(m.Held/3600), used, 100*m.Unmeasured)
		}
		s.printf("\n")
	}
	s.printf("%d rows, may be short: %t\n", len(report.Rows), report.MayBeShort)
	return nil
}

// settled stands for a leader that has nothing to add to the state.
type settled struct{ present.Soft }

func (settled) Now() int64                   { return 0 }
func (settled) Connected(string) bool        { return true }
func (settled) Overgrown() map[string]string { return nil }

func (s story) advice(args []string) *api.Error {
	presenter := present.Presenter{View: s.View(), Soft: settled{}}
	for _, advice := range presenter.Job(s.View().Job(number(s.ts, args[0]))).Advice {
		s.printf("%s\n", advice.Text)
	}
	return nil
}
