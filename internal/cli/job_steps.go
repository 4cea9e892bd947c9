package cli

import (
	"cmp"
	"fmt"
	"strings"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/terminal"
	"example.com/jobtracker/internal/cli/jobfile"
	"example.com/jobtracker/internal/cli/stepgraph"
	"example.com/jobtracker/internal/hadoop/mapreduce/conf"
	"example.com/jobtracker/internal/model/describe"
	"example.com/jobtracker/internal/model/ids"
	"example.com/jobtracker/internal/model/workflow"
	"example.com/jobtracker/internal/storage/bundle"
)

// shownNeeds keeps a step's row to a line.
const shownNeeds = 4

func describeNeeds(needs []*api.Need) string {
	suffixes := map[api.Dependency_Condition]string{api.Dependency_FAILURE: " (failure)", api.Dependency_ANY: " (any end)"}
	var parts []string
	for _, need := range needs[:min(len(needs), shownNeeds)] {
		parts = append(parts, need.GetStep()+suffixes[need.GetCondition()])
	}
	return joinPresent(" and ", strings.Join(parts, ", "), unlessZero("%d more", max(len(needs)-shownNeeds, 0)))
}

// stepTable draws a workflow's steps, each with its state and time.
func stepTable(workflow *api.Job) *terminal.Table {
	table, drawing := terminal.NewTable("", "STEP", "STATE", "TASKS", "TIME", "NEEDS", "JOB", "INFO"), stepgraph.Draw(workflow.GetSteps())
	for i, step := range workflow.GetSteps() {
		state := step.GetState().String()
		if step.GetSkipped() {
			state = "SKIPPED"
		} else if step.GetHeld() {
			state = "HELD"
		}
		var tasks string
		if step.GetKind() != "command" && step.GetTasks() > 0 {
			tasks = joinPresent(", ", fmt.Sprintf("%d/%d", step.GetSucceededTasks(), step.GetTasks()), unlessZero("%d failed", step.GetFailedTasks()))
		}
		info, _, _ := strings.Cut(step.GetDiagnostics(), "\n")
		id, _ := ids.ParseJob(step.GetJobId()) // The number at its end is enough to name it.
		table.Row(drawing[i], step.GetName(), stateCell(state), tasks, elapsed(step.GetStartTime(), step.GetFinishTime()), describeNeeds(step.GetNeeds()), id.Seq, info)
	}
	return table
}

// firstFailedStep returns nil if none has failed.
func firstFailedStep(workflow *api.Job) *api.StepStatus {
	for _, step := range workflow.GetSteps() {
		if step.GetState() == api.Job_FAILED {
			return step
		}
	}
	return nil
}

// describeFailedStep leads from a workflow to the step that failed first, or is empty.
func describeFailedStep(workflow *api.Job) string {
	step := firstFailedStep(workflow)
	if step == nil {
		return ""
	}
	return fmt.Sprintf("Step %[2]s failed.\n  see it:    jobtracker job show %[1]s/%[2]s\n  its log:   jobtracker job logs --failed %[1]s/%[2]s\n  try again: jobtracker job retry %[1]s",
		workflow.GetId(), step.GetName())
}

// describeOrigin names the workflow and the schedule that a job comes from.
func describeOrigin(job *api.Job) (workflow, schedule string) {
	if job.GetStep() != "" {
		workflow = fmt.Sprintf("%s, as step %s", job.GetWorkflowId(), job.GetStep())
	}
	switch by := job.GetScheduledBy(); {
	case by == nil:
	case by.GetManual():
		schedule = by.GetSchedule() + ", run by hand"
	case by.GetBackfill():
		schedule = by.GetSchedule() + ", backfilling " + by.GetScheduledAt()
	default:
		schedule = by.GetSchedule() + ", for " + by.GetScheduledAt()
	}
	return workflow, schedule
}

// printDryRun checks all that needs no cluster, and shows what would run in which order.
func (a *app) printDryRun(job *jobfile.Job) error {
	if err := cmp.Or(job.Check(), job.PlaceStepError(checkUploads(job.Uploads()))); err != nil {
		return err
	}
	if a.json {
		return writeJSON(a.stdout, job.Spec)
	}
	if len(job.Steps) == 0 {
		return a.result(nil, "would run %s", describeWork(job))
	}
	steps := job.Spec.GetWorkflow().GetSteps()
	table, drawing, levels := terminal.NewTable("", "STEP", "ORDER", "NEEDS", "RUNS"), stepgraph.Draw(steps), workflow.Levels(steps)
	for i, step := range job.Steps {
		table.Row(drawing[i], step.Name, levels[i]+1, describeNeeds(step.Needs), describeWork(step.Job))
	}
	return table.Print(a.stdout)
}

func checkUploads(files []client.File) error {
	checked := map[string]bool{}
	for _, file := range files {
		if checked[file.Path] {
			continue
		}
		checked[file.Path] = true
		if err := checkUpload(file); err != nil && file.Step != "" {
			return &workflow.Error{Step: file.Step, Err: err}
		} else if err != nil {
			return err
		}
	}
	return nil
}

func checkUpload(file client.File) error {
	if err := bundle.CheckSize(file.Path); err != nil {
		return err
	}
	open := func() (*bundle.Content, error) { return bundle.Open(file.Path, file.Unpack) }
	if file.Items {
		open = func() (*bundle.Content, error) { return bundle.OpenItems(file.Path) }
	}
	content, err := open()
	if err != nil {
		return err
	}
	return content.Close()
}

func describeWork(job *jobfile.Job) string {
	spec := job.Spec
	if settings := spec.GetStreaming().GetSettings(); settings != nil {
		return fmt.Sprintf("streaming from %s to %s", settings[conf.InputDir], settings[conf.OutputDir])
	}
	command := terminal.ShellWords(cmp.Or(spec.GetCommand(), spec.GetApplication().GetCommand()).GetArgv())
	if list := cmp.Or(job.ItemsPath, spec.GetArray().GetInput()); list != "" {
		return fmt.Sprintf("for each line of %s: %s", list, command)
	} else if spec.Array != nil {
		return fmt.Sprintf("%s of: %s", describe.Plural(job.CountTasks(), "task"), command)
	}
	return command
}
