package cli

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/terminal"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/daemon/doctor"
	"example.com/jobtracker/internal/model/describe"
)

func (a *app) doctorCommand() *cobra.Command {
	return a.clientCommand(&cobra.Command{
		Use:   "doctor",
		Short: "Check every host's ports, clock, disk, version and certificates, and the store",
		Long: `Check every host's ports, clock, disk, version and certificates, and the store.

The members probe each other over TCP and UDP, so a finding says from where to where.
With --store, each server writes a small file there, reads the others', and deletes its own.
One server that answers is enough. The exit status is 1 if there is a problem.`,
		Example: "  jobtracker doctor\n  jobtracker doctor --json",
		Args:    arguments(0, 0),
	}, func(ctx context.Context, c *client.Client, _ []string) error {
		a.progress.Show(terminal.Step{Label: "examining", Detail: "the members probe each other"})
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
			_, err = io.WriteString(a.stdout, renderDiagnosis(terminal.For(a.stdout), report, problems))
		}
		if err == nil && problems > 0 {
			return exitWith(exitFailed)
		}
		return err
	})
}

func renderDiagnosis(screen terminal.Screen, report *api.DiagnoseResponse, problems int) string {
	table := terminal.NewTable("MEMBER", "ROLE", "ADDRESS", "VERSION", "CLOCK", "DISK FREE", "FSYNC", "CERTIFICATE")
	for _, m := range report.Members {
		if !m.Answered {
			table.Row(m.Name, m.Role, m.Address, terminal.Cell{Text: "no answer", Colour: terminal.Red}, "", "", "", "")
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
	out.WriteString(renderFindings(screen, report.Findings))
	found := "no problems"
	if problems > 0 {
		found = describe.Plural(problems, "problem")
	}
	fmt.Fprintf(&out, "%s examined %s, and found %s\n", terminal.Line(report.Examiner), describe.Plural(len(report.Members), "member"), found)
	return out.String()
}

func renderFindings(screen terminal.Screen, findings []*api.Finding) string {
	var out strings.Builder
	for _, f := range findings {
		colour := terminal.Yellow
		if f.Severity == doctor.Problem {
			colour = terminal.Red
		}
		fmt.Fprintf(&out, "%s %s\n  fix: %s\n", screen.Paint(colour, terminal.Line(f.Severity)+":"), terminal.Line(joinPresent(": ", f.Member, f.Message)), terminal.Line(f.Fix))
	}
	return out.String()
}
