package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/terminal"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/model/describe"
)

const (
	shownTailLines = 20
	// sampledTasks are read without --tasks, for their accounts and their nodes' notes.
	sampledTasks = 100
)

func (a *app) jobShowCommand() *cobra.Command {
	var (
		withTasks bool
		request   api.GetJobRequest
	)
	command := &cobra.Command{
		Use:               "show JOB",
		Short:             "Show a job's state, settings, counters and first failure, or a workflow's steps",
		Example:           "  jobtracker job show last\n  jobtracker job show 42 --tasks\n  jobtracker job show 42 --json",
		Args:              arguments(1, 1),
		ValidArgsFunction: completeEach(a.completeWith(recentJobIDs)),
		SuggestFor:        []string{"get", "describe", "inspect", "info"},
	}
	command.Flags().BoolVar(&withTasks, "tasks", false, "also list every task's attempts")
	command.Flags().BoolVar(&request.WithSecrets, "secrets", false, "also show the sealed values, such as the environment's; only the job's owner may")
	staleFlag(command, &request.Stale)
	return a.clientCommand(command, func(ctx context.Context, c *client.Client, args []string) (err error) {
		request.Id = args[0]
		job, err := c.Job(ctx, &request)
		if err != nil {
			return err
		}
		var tasks []*api.Task
		isWorkflow := job.GetKind() == "workflow"
		if withTasks && isWorkflow {
			return usageError("%[1]s is a workflow, and its steps have the tasks; name one as %[1]s/STEP", job.GetId())
		}
		if withTasks || !a.json && job.GetStartTime() != nil && !isWorkflow {
			if tasks, err = collectTasks(ctx, c, &api.ListTasksRequest{JobId: job.GetId(), Stale: request.Stale}, withTasks); err != nil {
				return err
			}
		}
		if withTasks {
			defer func() { err = cmp.Or(err, a.noteUnlisted(job, tasks, request.Stale)) }()
		}
		if a.json {
			result := plain(job).(object)
			if request.WithSecrets {
				result = plainWithSecrets(job)
			}
			if withTasks {
				result = append(result, member{"tasks", plainList(tasks)})
			}
			return writeJSON(a.stdout, result)
		}
		screen := terminal.For(a.stdout)
		sections := []string{profileTable(job, tasks).Render(screen, 0)}
		if request.WithSecrets {
			sections = append(sections, secretTable(job.GetSpec()).Render(screen, 0))
		}
		if isWorkflow {
			sections = append(sections, stepTable(job).Render(screen, 0))
		} else if job.GetKind() != "command" {
			sections = append(sections, stageTable(job).Render(screen, 0))
		}
		if len(tasks) > 0 && (withTasks || job.GetKind() == "command") {
			sections = append(sections, attemptTable(tasks).Render(screen, 0))
		} else if note := describeSuccessNotes(tasks); note != "" {
			sections = append(sections, terminal.Lines(note)+"\n")
		}
		if len(job.GetCounters()) > 0 {
			sections = append(sections, counterTable(job).Render(screen, 0))
		}
		if job.GetFailure() != nil {
			sections = append(sections, terminal.Lines(describeFailure(job.GetFailure()))+"\n")
		}
		if hint := describeFailedStep(job); hint != "" {
			sections = append(sections, terminal.Lines(hint)+"\n")
		}
		_, err = io.WriteString(a.stdout, strings.Join(sections, "\n"))
		return err
	})
}

// collectTasks returns all tasks, or the first few.
func collectTasks(ctx context.Context, c *client.Client, request *api.ListTasksRequest, all bool) (tasks []*api.Task, err error) {
	request.PageSize = sampledTasks
	if all {
		request.PageSize = 1000
	}
	for task, err := range c.Tasks(ctx, request) {
		tasks = append(tasks, task)
		if err != nil || !all && len(tasks) == sampledTasks {
			return tasks, err
		}
	}
	return tasks, nil
}

// noteUnlisted says so if the list lacks some of a job's attempts. It fails if the store has them and was not read, unless that was asked for.
func (a *app) noteUnlisted(job *api.Job, tasks []*api.Task, stale bool) error {
	if i := slices.IndexFunc(tasks, func(task *api.Task) bool { return task.GetIncomplete() != "" }); i >= 0 {
		err := fmt.Errorf("the list may lack attempts or their details, from %s on: %s", describe.Task(tasks[i]), tasks[i].GetIncomplete())
		if !stale {
			return err
		}
		a.notef("%v", err)
		return nil
	}
	var unlisted int64
	for _, stage := range job.GetStages() {
		unlisted += stage.GetAttempts()
	}
	for _, task := range tasks {
		unlisted -= int64(len(task.GetAttempts()))
	}
	if unlisted > 0 {
		a.notef("the list lacks %s, of which the servers keep no record", describe.Plural(unlisted, "attempt"))
	}
	return nil
}

// describeAccounts names the accounts that attempts have run as, which may differ by node. Until one has ended, only the rule is known.
func describeAccounts(job *api.Job, tasks []*api.Task) string {
	accounts := map[string]bool{job.GetFailure().GetAccount(): true}
	for _, task := range tasks {
		for _, attempt := range task.GetAttempts() {
			accounts[attempt.GetAccount()] = true
		}
	}
	assigned := unlessZero("ID %d is assigned, for nodes where the user has no account", job.GetAssignedUid())
	return joinPresent("; ", joinPresent(", ", slices.Sorted(maps.Keys(accounts))...), assigned)
}

// describeSuccessNotes gives the first thing that a node had to say of an attempt that succeeded.
func describeSuccessNotes(tasks []*api.Task) string {
	for _, task := range tasks {
		for _, attempt := range task.GetAttempts() {
			if attempt.GetOutcome() == api.Attempt_SUCCEEDED && attempt.GetDiagnostics() != "" {
				return fmt.Sprintf("%s succeeded on %s: %s\n--tasks shows this for every task.", attempt.GetId(), attempt.GetNode(), attempt.GetDiagnostics())
			}
		}
	}
	return ""
}

// secretTable has the values that are otherwise redacted.
func secretTable(spec *api.JobSpec) *terminal.Table {
	table, redacted := terminal.NewTable("SEALED", "VALUE"), auth.RedactSpec(spec)
	add := func(kind string, values, hidden map[string]string) {
		for _, name := range slices.Sorted(maps.Keys(values)) {
			if hidden[name] == auth.Redacted {
				table.Row(kind, name+"="+values[name])
			}
		}
	}
	add("variable", spec.GetEnv(), redacted.GetEnv())
	add("setting", spec.GetStreaming().GetSettings(), redacted.GetStreaming().GetSettings())
	add("storage", spec.GetSubmitter().GetStorage(), redacted.GetSubmitter().GetStorage())
	if spec.GetWebhookUrl() != "" {
		table.Row("webhook", spec.GetWebhookUrl())
	}
	return table
}

func profileTable(job *api.Job, tasks []*api.Task) *terminal.Table {
	table, spec := terminal.NewTable(), job.GetSpec()
	row := table.Field
	row("ID", job.GetId())
	row("Name", job.GetName())
	row("State", jobStateCell(job))
	row("Reason", jobInfo(job))
	workflow, schedule := describeOrigin(job)
	row("Workflow", workflow)
	row("Schedule", schedule)
	row("User", job.GetUser())
	row("Account", describeAccounts(job, tasks))
	row("Queue", job.GetQueue())
	row("Priority", job.GetPriority().String())
	row("Tags", describe.Tags(job))
	command := cmp.Or(spec.GetCommand(), spec.GetApplication().GetCommand())
	row("Command", terminal.ShellWords(command.GetArgv()))
	row("Folder", command.GetWorkingDir())
	if application := job.GetApplication(); application != nil {
		row("Type", application.GetType())
		row("Master", joinPresent(" on ", describe.Resources(job.GetStages()[0].GetResources()), application.GetMasterNode()))
		row("Its page", application.GetMasterUrl())
		if !job.GetState().Ended() {
			row("Progress", describeProgress(job))
		}
	}
	settings := spec.GetStreaming().GetSettings()
	row("Input", settings["mapreduce.input.fileinputformat.inputdir"])
	row("Output", settings["mapreduce.output.fileoutputformat.outputdir"])
	if stages := job.GetStages(); len(stages) == 1 {
		row("Each task", describe.Resources(stages[0].GetResources()))
	}
	row("Constraints", describe.Constraints(spec.GetConstraints()))
	row("Files", strings.Join(namesOf(spec.GetFiles()), ", "))
	row("Outputs", describe.Outputs(spec))
	row("Stdout", spec.GetStdoutPath())
	row("Stderr", spec.GetStderrPath())
	// The values may be secrets, and this is what people paste when they ask for help.
	row("Environment", strings.Join(slices.Sorted(maps.Keys(spec.GetEnv())), ", "))
	row("After", describeDependencies(spec.GetAfter()))
	row("Items", spec.GetArray().GetInput())
	row("Parallel", unlessZero("at most %d", spec.GetArray().GetMaxParallel()))
	row("Retries", unlessZero("%d", spec.GetRetries()))
	if timeout := spec.GetTimeout().AsDuration(); timeout > 0 {
		row("Time limit", units.Duration(timeout))
	}
	row("Submitted", moment(job.GetSubmitTime()))
	row("Started", moment(job.GetStartTime()))
	row("Ended", moment(job.GetFinishTime()))
	row("Run time", elapsed(job.GetStartTime(), job.GetFinishTime()))
	if cpu := job.GetCpuTime().AsDuration(); cpu > 0 {
		row("CPU time", units.Duration(cpu))
	}
	row("Peak memory", size(job.GetPeakMemoryBytes()))
	row("Results", joinPresent(", ", describe.Results(job.GetResults()), describe.Skipped(job.GetResults().GetSkippedFiles())))
	row("Fetch", fetchHint(job))
	for _, advice := range job.GetAdvice() {
		row("Advice", advice.GetText())
	}
	row("Page", job.GetTrackingUrl())
	return table
}

// fetchHint is the command that brings back a job's results, or "" if it has none.
func fetchHint(job *api.Job) string {
	if job.GetResults().GetFiles() == 0 && job.GetResults().GetPendingFiles() == 0 {
		return ""
	}
	return "jobtracker job fetch " + job.GetId()
}

func describeDependencies(dependencies []*api.Dependency) string {
	verbs := map[api.Dependency_Condition]string{api.Dependency_SUCCESS: "succeeds", api.Dependency_FAILURE: "fails", api.Dependency_ANY: "ends"}
	var parts []string
	for _, dependency := range dependencies {
		parts = append(parts, dependency.GetJobId()+" "+verbs[dependency.GetCondition()])
	}
	return strings.Join(parts, ", ")
}

func stageTable(job *api.Job) *terminal.Table {
	table := terminal.NewTable("STAGE", "TASKS", "WAITING", "RUNNING", "SUCCEEDED", "FAILED", "KILLED", "ATTEMPTS", "PROGRESS")
	for _, s := range job.GetStages() {
		table.Row(s.Name, s.Tasks, s.Waiting, s.Running, s.Succeeded, s.Failed, s.Killed, s.Attempts, describe.Percent(s.Progress))
	}
	return table
}

func attemptTable(tasks []*api.Task) *terminal.Table {
	table := terminal.NewTable("TASK", "ATTEMPT", "NODE", "ACCOUNT", "STARTED", "TIME", "PEAK MEMORY", "RESULT")
	for _, task := range tasks {
		for _, attempt := range task.GetAttempts() {
			result := stateCell(describe.End(attempt))
			switch outcome := attempt.GetOutcome(); {
			case describe.OwnFailure(outcome):
				result.Colour = terminal.Red
			case outcome == api.Attempt_SUCCEEDED && attempt.GetDiagnostics() != "":
				result.Text = "succeeded: " + result.Text
			}
			result.Text = joinPresent(": ", result.Text, attempt.GetStatus())
			table.Row(describe.Task(task), attempt.GetNumber(), attempt.GetNode(), attempt.GetAccount(), ago(attempt.GetStartTime()),
				elapsed(attempt.GetStartTime(), attempt.GetFinishTime()), size(attempt.GetPeakMemoryBytes()), result)
		}
	}
	return table
}

func counterTable(job *api.Job) *terminal.Table {
	table := terminal.NewTable("GROUP", "COUNTER", "VALUE")
	for _, counter := range job.GetCounters() {
		table.Row(counter.GetGroup(), counter.GetName(), counter.GetValue())
	}
	return table
}

// describeFailure gives a failed attempt, how it ended and the end of its stderr.
func describeFailure(attempt *api.Attempt) string {
	end := cmp.Or(strings.TrimSpace(attempt.GetDiagnostics()), describe.End(attempt))
	text := fmt.Sprintf("%s failed on %s: %s", attempt.GetId(), attempt.GetNode(), end)
	lines := strings.Split(strings.TrimRight(attempt.GetStderrTail(), "\n"), "\n")
	// A streaming task's diagnostics end with its stderr already.
	if lines[len(lines)-1] == "" || strings.Contains(end, "\n") {
		return text
	}
	return text + "\nIts stderr ends:\n  " + strings.Join(lines[max(len(lines)-shownTailLines, 0):], "\n  ")
}
