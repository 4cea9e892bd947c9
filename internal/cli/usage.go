package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/terminal"
	"example.com/jobtracker/internal/model/usagetext"
)

func (a *app) usageCommand() *cobra.Command {
	var (
		form         usagetext.Form
		tags         []string
		top          uint16
		asCSV, stale bool
	)
	command := &cobra.Command{
		Use:   "usage",
		Short: "Sum the CPU, memory and GPU time that jobs held and really used",
		Long: `Sum the CPU, memory and GPU time that jobs held and really used, in any range of the last 400 days.

Times are in UTC unless they name an offset. A range grows to whole hours in the last 72 hours, and to whole days
before that; the answer says what it covers. What a task really used is known once it has ended.`,
		Example: `  jobtracker usage                      # by user, for the last 30 days
  jobtracker usage --by queue --since 2026-01 --until 2026-01
  jobtracker usage --by tag:project --since 7d --per day --csv`,
		Args:       arguments(0, 0),
		SuggestFor: []string{"accounting", "report", "sacct", "sreport"},
	}
	flags := command.Flags()
	flags.StringVar(&form.By, "by", "", "sum by this `GROUP`: user (the default), queue or tag:NAME")
	flags.StringVar(&form.Since, "since", "", "from this `TIME`: an age such as 7d, a month, a date, or a date and time (default 30 days before the end)")
	flags.StringVar(&form.Until, "until", "", "up to this `TIME`, with all of a date or a month (default now)")
	flags.StringVar(&form.User, "user", "", "only the jobs of this `USER`")
	flags.StringVar(&form.Queue, "queue", "", "only jobs in this `QUEUE`, or below it")
	flags.StringArrayVar(&tags, "tag", nil, "only jobs with this tag, `NAME=VALUE`")
	flags.StringVar(&form.Per, "per", "", "give rows for each `STEP`: day or hour")
	flags.StringVar(&form.Sort, "sort", "", "put first those with most of this `RESOURCE`: cpu (the default), memory or gpu")
	flags.Uint16Var(&top, "top", 0, "sum all but the first `N` groups as (other)")
	flags.BoolVar(&asCSV, "csv", false, "print the rows as CSV")
	staleFlag(command, &stale)
	refuseEmpty(flags, "by", "since", "until", "user", "queue", "tag", "per", "sort")
	completeFlag(command, "by", completeWords("user", "queue", "tag:"))
	completeFlag(command, "per", completeWords("day", "hour"))
	completeFlag(command, "sort", completeWords("cpu", "memory", "gpu"))
	completeFlag(command, "queue", a.completeWith(queueNames))
	return a.clientCommand(command, func(ctx context.Context, c *client.Client, _ []string) error {
		switch {
		case asCSV && a.json:
			return usageError("choose one of --csv and --json")
		case len(tags) > 1:
			return usageError("each tag is counted by itself, so only one --tag can be given")
		case len(tags) == 1:
			form.Tag = tags[0]
		}
		request, err := form.Request(time.Now())
		if err != nil {
			return usageError("%v", err)
		}
		request.Top, request.Stale = int32(top), stale
		report, err := c.Usage(ctx, request)
		if err != nil {
			return err
		}
		return a.printUsage(request, report, asCSV)
	})
}

func (a *app) printUsage(request *api.GetUsageRequest, report *api.GetUsageResponse, asCSV bool) (err error) {
	if report.GetMayBeShort() {
		defer a.notef("%s", usagetext.Short)
	}
	heading := usagetext.Heading(request)
	switch {
	case a.json:
		return writeJSON(a.stdout, usageObjects(heading, report.GetRows()))
	case asCSV:
		_, err = a.stdout.Write(usagetext.CSV(heading, report.GetRows()))
	case len(report.GetRows()) == 0:
		a.notef("no usage matches: %s", usagetext.Range(report))
	default:
		_, err = fmt.Fprintf(a.stdout, "Usage %s\n\n%s", usagetext.Range(report), usageTable(request, report).Render(terminal.For(a.stdout), 0))
	}
	return err
}

func usageObjects(heading string, rows []*api.UsageRow) []object {
	objects := make([]object, len(rows))
	for i, row := range rows {
		for _, field := range usagetext.Fields(heading, row) {
			objects[i] = append(objects[i], member{field.Name, field.Value})
		}
		// Tags differ in name, so their rows have these too, for a program that reads any.
		if name, byTag := strings.CutPrefix(heading, "tag:"); byTag {
			objects[i] = slices.Insert(objects[i], 1, member{"tag", name}, member{"value", row.GetGroup()})
		}
	}
	return objects
}

// usageTable has columns for GPUs only if some were held.
func usageTable(request *api.GetUsageRequest, report *api.GetUsageResponse) *terminal.Table {
	totals := usagetext.Measures(report.GetTotal())
	if totals[api.GetUsageRequest_GPU].Held == 0 {
		totals = totals[:api.GetUsageRequest_GPU]
	}
	header := []string{request.GetStep().String(), strings.ToUpper(strings.TrimPrefix(usagetext.Heading(request), "tag:"))}
	for _, total := range totals {
		header = append(header, strings.ToUpper(usagetext.ScaleFor(total).Name)+" HELD", "USED")
	}
	table := terminal.NewTable(header...)
	add := func(step string, group any, row *api.UsageRow) {
		cells := []any{step, group}
		for i, measure := range usagetext.Measures(row)[:len(totals)] {
			scale := usagetext.ScaleFor(totals[i])
			cells = append(cells, scale.Figure(measure.Held), scale.Used(measure))
		}
		table.Row(cells...)
	}
	for _, row := range report.GetRows() {
		step := ""
		if request.GetStep() != api.GetUsageRequest_WHOLE {
			step = usagetext.Step(row, request.GetStep())
		}
		add(step, row.GetGroup(), row)
	}
	if len(report.GetRows()) > 1 {
		add("", terminal.Cell{Text: "(total)", Colour: terminal.Bold}, report.GetTotal())
	}
	return table
}
