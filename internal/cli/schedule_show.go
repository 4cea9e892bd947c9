package cli

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/terminal"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/model/calendar"
	"example.com/jobtracker/internal/model/describe"
)

// shownSlotRows is how much of a schedule's record is shown unasked.
const shownSlotRows = 20

func (a *app) scheduleListCommand() *cobra.Command {
	var request api.ListSchedulesRequest
	command := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List your schedules or, as an admin, everybody's",
		Example: "  jobtracker schedule list\n  jobtracker schedule list --user etl --troubled",
		Args:    arguments(0, 0),
	}
	command.Flags().StringVar(&request.User, "user", "", "only those of this `USER`")
	command.Flags().BoolVar(&request.Troubled, "troubled", false, "only those that keep failing, miss slots or cannot run")
	refuseEmpty(command.Flags(), "user")
	staleFlag(command, &request.Stale)
	return a.clientCommand(command, func(ctx context.Context, c *client.Client, _ []string) error {
		schedules, err := collectSchedules(ctx, c, &request, 0)
		switch {
		case err != nil:
			return err
		case a.json || len(schedules) > 0:
			return a.printTable(plainList(schedules), scheduleTable(schedules))
		case request.User != "" || request.Troubled:
			a.notef("no schedule matches")
		default:
			a.notef("no schedules yet; try 'jobtracker schedule create hourly --every 1h -- echo hello'")
		}
		return nil
	})
}

func scheduleState(schedule *api.Schedule) terminal.Cell {
	if schedule.GetPause() != nil {
		return terminal.Cell{Text: "paused", Colour: terminal.Yellow}
	}
	return terminal.Cell{Text: "active", Colour: terminal.Green}
}

func lastRunState(schedule *api.Schedule) terminal.Cell {
	switch {
	case schedule.GetLastJobId() == "":
		return terminal.Cell{}
	case schedule.GetLastState().Ended():
		return stateCell(schedule.GetLastState().String())
	}
	return terminal.Cell{Text: "under way", Colour: terminal.Cyan}
}

func scheduleTable(schedules []*api.Schedule) *terminal.Table {
	table := terminal.NewTable("NAME", "USER", "WHEN", "STATE", "NEXT", "LAST RUN", "RESULT", "TROUBLE")
	for _, schedule := range schedules {
		timing, next := schedule.GetSpec().GetTiming(), ""
		if times := schedule.GetNextTimes(); len(times) > 0 {
			next = slotTime(times[0], zoneOf(timing))
		}
		var causes []string
		for _, trouble := range schedule.GetTroubles() {
			causes = append(causes, trouble.GetCause())
		}
		table.Row(schedule.GetSpec().GetName(), schedule.GetUser(), calendar.Describe(timing), scheduleState(schedule), next,
			schedule.GetLastJobId(), lastRunState(schedule), terminal.Cell{Text: strings.Join(causes, ", "), Colour: terminal.Red})
	}
	return table
}

func (a *app) scheduleShowCommand() *cobra.Command {
	var (
		request api.GetScheduleRequest
		limit   int
		all     bool
	)
	command := &cobra.Command{
		Use:   "show NAME",
		Short: "Show a schedule, its troubles, its next times and the record of its slots",
		Long: `Show a schedule, its troubles, its next times and the record of its slots, the newest first.
A row of the record is a slot with its job, or several in a row that made none for the same reason.`,
		Example:           "  jobtracker schedule show nightly\n  jobtracker schedule show nightly --all --json",
		Args:              arguments(1, 1),
		ValidArgsFunction: a.completeSchedule(),
		SuggestFor:        []string{"history", "slots", "get", "describe", "status"},
	}
	command.Flags().IntVarP(&limit, "limit", "n", shownSlotRows, "the newest `N` rows of the record")
	command.Flags().BoolVarP(&all, "all", "a", false, "the whole record")
	command.Flags().BoolVar(&request.WithSecrets, "secrets", false, "also show the sealed values, such as the environment's; only the schedule's owner may")
	command.MarkFlagsMutuallyExclusive("limit", "all")
	staleFlag(command, &request.Stale)
	return a.clientCommand(command, func(ctx context.Context, c *client.Client, args []string) error {
		if limit < 1 {
			return usageError("--limit must be more than 0; --all shows the whole record")
		} else if all {
			limit = 0
		}
		request.Name = args[0]
		schedule, err := c.Schedule(ctx, &request)
		if err != nil {
			return err
		}
		record, more, err := collectSlots(ctx, c, &api.ListSlotsRequest{Name: fullName(schedule), Stale: request.Stale}, limit)
		if err != nil {
			return err
		}
		if a.json {
			return writeJSON(a.stdout, append(plainSchedule(schedule, request.WithSecrets), member{"slots", plainList(record)}, member{"more_slots", more}))
		}
		_, err = io.WriteString(a.stdout, renderSchedule(terminal.For(a.stdout), schedule, record, request.WithSecrets))
		if more {
			a.notef("older slots are left out; --all shows the whole record")
		}
		return err
	})
}

// collectSlots returns up to limit rows of a record, or all if that is 0, and whether there are more.
func collectSlots(ctx context.Context, c *client.Client, request *api.ListSlotsRequest, limit int) (record []*api.Slots, more bool, err error) {
	request.PageSize = 1000
	if limit > 0 && limit < 1000 {
		request.PageSize = int32(limit + 1) // one more shows whether there are more
	}
	for slots, err := range c.Slots(ctx, request) {
		if err != nil {
			return nil, false, err
		} else if limit > 0 && len(record) == limit {
			return record, true, nil
		}
		record = append(record, slots)
	}
	return record, false, nil
}

func renderSchedule(screen terminal.Screen, schedule *api.Schedule, record []*api.Slots, withSecrets bool) string {
	job := schedule.GetSpec().GetJob()
	sections := []string{definitionTable(schedule).Render(screen, 0)}
	if job.GetWorkflow() != nil {
		sections = append(sections, scheduledStepTable(job).Render(screen, 0))
	}
	if withSecrets {
		sections = append(sections, renderSecrets(screen, job)...)
	}
	if len(schedule.GetTroubles()) > 0 {
		sections = append(sections, renderTroubles(screen, schedule.GetTroubles()))
	}
	if len(record) == 0 {
		sections = append(sections, "No slot has come yet.\n")
	} else {
		sections = append(sections, slotTable(record, zoneOf(schedule.GetSpec().GetTiming())).Render(screen, 0))
	}
	return strings.Join(sections, "\n")
}

// renderSecrets returns a section for the job, and for each of its steps, that has any.
func renderSecrets(screen terminal.Screen, job *api.JobSpec) (sections []string) {
	none := secretTable(&api.JobSpec{}).Render(screen, 0)
	add := func(title string, spec *api.JobSpec) {
		if secrets := secretTable(spec).Render(screen, 0); secrets != none {
			sections = append(sections, title+secrets)
		}
	}
	add("", job)
	for _, step := range job.GetWorkflow().GetSteps() {
		add("Step "+terminal.Line(step.GetName())+":\n", step.GetSpec())
	}
	if len(sections) == 0 {
		return []string{"It has no sealed values.\n"}
	}
	return sections
}

func definitionTable(schedule *api.Schedule) *terminal.Table {
	table, spec := terminal.NewTable(), schedule.GetSpec()
	row := table.Field
	row("Name", spec.GetName())
	row("State", scheduleState(schedule))
	if pause := schedule.GetPause(); pause != nil {
		row("Reason", pause.GetReason())
		row("Since", moment(pause.GetTime()))
	}
	row("User", schedule.GetUser())
	row("Groups", strings.Join(schedule.GetGroups(), ", "))
	row("When", calendar.Describe(spec.GetTiming()))
	row("Missed", describeMissed(spec.GetMissed()))
	row("Overlap", describeOverlap(spec.GetOverlap()))
	addScheduledJobRows(table, schedule)
	row("Created", moment(schedule.GetCreateTime()))
	if schedule.GetUpdateTime().AsTime().After(schedule.GetCreateTime().AsTime()) {
		row("Changed", moment(schedule.GetUpdateTime()))
	}
	row("Last run", joinPresent(", ", schedule.GetLastJobId(), lastRunState(schedule).Text, describeOccasion(schedule.GetLastScheduledBy())))
	unlisted := schedule.GetActiveRuns() - int64(len(schedule.GetActiveJobIds()))
	row("Under way", strings.Join(schedule.GetActiveJobIds(), ", ")+unlessZero(" and %d more", unlisted))
	if waiting := schedule.GetWaitingSlots(); waiting > 0 {
		row("Waiting", describe.Plural(waiting, "slot"))
	}
	label := "Next"
	for _, slot := range schedule.GetNextTimes() {
		row(label, comingSlot(slot, zoneOf(spec.GetTiming())))
		label = ""
	}
	return table
}

func describeMissed(missed api.ScheduleSpec_Missed) string {
	switch missed {
	case api.ScheduleSpec_ALL:
		return "all: after an outage, every missed slot runs"
	case api.ScheduleSpec_LAST:
		return "last: after an outage, only the last missed slot runs"
	case api.ScheduleSpec_NONE:
		return "skip: after an outage, no missed slot runs"
	}
	return missed.String()
}

func describeOverlap(overlap api.ScheduleSpec_Overlap) string {
	switch overlap {
	case api.ScheduleSpec_ALLOW:
		return "allow: a slot starts even while a run is under way"
	case api.ScheduleSpec_WAIT:
		return "wait: a slot waits for a run that is under way"
	case api.ScheduleSpec_SKIP:
		return "skip: a slot makes no job while a run is under way"
	case api.ScheduleSpec_REPLACE:
		return "replace: a slot kills a run that is under way"
	}
	return overlap.String()
}

func describeOccasion(by *api.ScheduledBy) string {
	switch {
	case by == nil:
		return ""
	case by.GetManual():
		return "asked for at " + by.GetScheduledAt()
	case by.GetBackfill():
		return "backfilled for " + by.GetScheduledAt()
	}
	return "for " + by.GetScheduledAt()
}

func addScheduledJobRows(table *terminal.Table, schedule *api.Schedule) {
	job, row := schedule.GetSpec().GetJob(), table.Field
	row("Job", fmt.Sprintf("%s (%s)", job.GetName(), schedule.GetKind()))
	row("Command", describeProgram(job))
	row("Folder", job.GetCommand().GetWorkingDir())
	row("Queue", job.GetQueue())
	if job.GetPriority() != api.Priority_PRIORITY_UNSPECIFIED {
		row("Priority", job.GetPriority().String())
	}
	row("Tags", pairs(job.GetTags()))
	row("Each task", describe.Resources(job.GetResources()))
	row("Constraints", describe.Constraints(job.GetConstraints()))
	row("Files", strings.Join(namesOf(job.GetFiles()), ", "))
	row("Outputs", describe.Outputs(job))
	row("Environment", strings.Join(slices.Sorted(maps.Keys(job.GetEnv())), ", "))
	row("Retries", unlessZero("%d", job.GetRetries()))
	if timeout := job.GetTimeout().AsDuration(); timeout > 0 {
		row("Time limit", units.Duration(timeout))
	}
	if job.GetHold() {
		row("Held", "each run waits for 'jobtracker job release'")
	}
	if job.GetWebhookUrl() != "" {
		row("Webhook", "set")
	}
}

// describeProgram is "" for a workflow.
func describeProgram(job *api.JobSpec) string {
	if streaming := job.GetStreaming(); streaming != nil {
		settings := streaming.GetSettings()
		return joinPresent(", ", unlessZero("mapper %s", settings["stream.map.streamprocessor"]), unlessZero("reducer %s", settings["stream.reduce.streamprocessor"]))
	} else if application := job.GetApplication(); application != nil {
		return terminal.ShellWords(application.GetCommand().GetArgv())
	}
	return terminal.ShellWords(job.GetCommand().GetArgv())
}

func scheduledStepTable(workflow *api.JobSpec) *terminal.Table {
	const commandColumns = 80
	conditions := map[api.Dependency_Condition]string{api.Dependency_FAILURE: " (failure)", api.Dependency_ANY: " (any end)"}
	table := terminal.NewTable("STEP", "NEEDS", "EACH TASK", "FILES", "COMMAND")
	for _, step := range workflow.GetWorkflow().GetSteps() {
		var needs []string
		for _, need := range step.GetNeeds() {
			needs = append(needs, need.GetStep()+conditions[need.GetCondition()])
		}
		job := step.GetSpec()
		table.Row(step.GetName(), strings.Join(needs, ", "), describe.Resources(job.GetResources()), strings.Join(namesOf(job.GetFiles()), ", "),
			terminal.Fit(terminal.Line(describeProgram(job)), commandColumns))
	}
	return table
}

func slotTable(record []*api.Slots, zone *time.Location) *terminal.Table {
	table := terminal.NewTable("SLOT", "THROUGH", "SLOTS", "OUTCOME", "JOB", "STATE", "REASON")
	for _, slots := range record {
		var through, count, state string
		if slots.GetCount() > 1 {
			through, count = slotTime(slots.GetLastTime(), zone), fmt.Sprint(slots.GetCount())
		}
		if slots.GetJobState() != api.Job_STATE_UNSPECIFIED {
			state = slots.GetJobState().String()
		}
		table.Row(slotTime(slots.GetFirstTime(), zone), through, count, outcomeCell(slots), slots.GetJobId(), stateCell(state), slotReason(slots))
	}
	return table
}

func outcomeCell(slots *api.Slots) terminal.Cell {
	cell := terminal.Cell{Text: strings.ToLower(slots.GetOutcome().String())}
	switch slots.GetOutcome() {
	case api.Slots_MISSED, api.Slots_REFUSED, api.Slots_REWOUND:
		cell.Colour = terminal.Red
	case api.Slots_OVERLAPPED, api.Slots_PAUSED:
		cell.Colour = terminal.Yellow
	}
	if slots.GetBackfill() {
		cell.Text += " (backfill)"
	}
	return cell
}

func slotReason(slots *api.Slots) string {
	switch {
	case slots.GetOutcome() == api.Slots_FORGOTTEN:
		return "the record is too short to tell which of them made jobs"
	case slots.GetOutcome() == api.Slots_STARTED && slots.GetCount() > 1:
		return "each made a job, whose ID the record is too short to keep"
	}
	return slots.GetReason()
}

// plainSchedule is plain, but leaves in the secrets if they have been asked for.
func plainSchedule(schedule *api.Schedule, withSecrets bool) object {
	out := plainFields(schedule.ProtoReflect())
	if !withSecrets {
		return out
	}
	spec := plainFields(schedule.GetSpec().ProtoReflect())
	return replaceMember(out, "spec", replaceMember(spec, "job", plainUnredacted(schedule.GetSpec().GetJob())))
}

func plainUnredacted(job *api.JobSpec) object {
	out := plainFields(job.ProtoReflect())
	if job.GetWorkflow() == nil {
		return out
	}
	var steps []object
	for _, step := range job.GetWorkflow().GetSteps() {
		steps = append(steps, replaceMember(plainFields(step.ProtoReflect()), "spec", plainUnredacted(step.GetSpec())))
	}
	return replaceMember(out, "workflow", replaceMember(plainFields(job.GetWorkflow().ProtoReflect()), "steps", steps))
}

func replaceMember(o object, name string, value any) object {
	o[slices.IndexFunc(o, func(m member) bool { return m.name == name })].value = value
	return o
}
