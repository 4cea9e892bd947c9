package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/term"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/daemon/doctor"
	"example.com/jobtracker/internal/model/describe"
)

func (a *app) doctorCommand() *cobra.Command {
	return a.clientCommand(&cobra.Command{
		Use:   "doctor",
		Short: "Check every host's ports, clock, disk, version and certificates",
		Long: `Check every host's ports, clock, disk, version and certificates.

The members probe each other over TCP and UDP, so a finding says from where to where.
One server that answers is enough. The exit status is 1 if there is a problem.`,
		Example: "  jobtracker doctor\n  jobtracker doctor --json",
		Args:    arguments(0, 0),
	}, func(ctx context.Context, c *client.Client, _ []string) error {
		a.progress.Show(term.Step{Label: "examining", Detail: "the members probe each other"})
		report, err := c.Diagnose(ctx)
		if err != nil {
			return err
		}
		a.progress.Clear()
		problems := 0
		for _, finding := range report.Findings {
			if finding.Severity == doctor.Problem {
				problems++
			}
		}
		if a.json {
			err = writeJSON(a.stdout, report)
		} else {
			_, err = io.WriteString(a.stdout, renderDiagnosis(term.For(a.stdout), report, problems))
		}
		return cmp.Or(err, exitWith(min(problems, exitFailed)))
	})
}

func renderDiagnosis(screen term.Screen, report *api.DiagnoseResponse, problems int) string {
	table := term.NewTable("MEMBER", "ROLE", "ADDRESS", "VERSION", "CLOCK", "DISK FREE", "FSYNC", "CERTIFICATE")
	for _, m := range report.Members {
		if !m.Answered {
			table.Row(m.Name, m.Role, m.Address, term.Cell{Text: "no answer", Colour: term.Red}, "", "", "", "")
			continue
		}
		expiry := ""
		if m.CertificateExpireTime != nil {
			expiry = "until " + m.CertificateExpireTime.AsTime().Format(time.DateOnly)
		}
		table.Row(m.Name, m.Role, m.Address, m.Version, fmt.Sprintf("%+.3fs", m.ClockOffset.AsDuration().Seconds()),
			units.Bytes(m.DiskFreeBytes), fmt.Sprintf("%.1fms", 1000*m.DiskSync.AsDuration().Seconds()), expiry)
	}
	var out strings.Builder
	out.WriteString(table.Render(screen, 0) + "\n")
	for _, f := range report.Findings {
		colour := term.Yellow
		if f.Severity == doctor.Problem {
			colour = term.Red
		}
		fmt.Fprintf(&out, "%s %s\n  fix: %s\n", screen.Paint(colour, term.Line(f.Severity)+":"), term.Line(joinPresent(": ", f.Member, f.Message)), term.Line(f.Fix))
	}
	found := "no problems"
	if problems > 0 {
		found = describe.Plural(problems, "problem")
	}
	fmt.Fprintf(&out, "%s examined %s, and found %s\n", term.Line(report.Examiner), describe.Plural(len(report.Members), "member"), found)
	return out.String()
}
