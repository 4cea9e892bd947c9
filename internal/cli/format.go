package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/terminal"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/model/describe"
)

// notef tells the user something on stderr.
func (a *app) notef(format string, args ...any) {
	a.progress.Clear()
	fmt.Fprintln(a.stderr, terminal.For(a.stderr).Paint(terminal.Dim, "jobtracker: "+terminal.Lines(fmt.Sprintf(format, args...))))
}

// result prints value as JSON, or else one line.
func (a *app) result(value any, format string, args ...any) error {
	a.progress.Clear()
	if a.json {
		return writeJSON(a.stdout, value)
	}
	_, err := fmt.Fprintln(a.stdout, terminal.Line(fmt.Sprintf(format, args...)))
	return err
}

// printTable prints value as JSON, or else the table.
func (a *app) printTable(value any, table *terminal.Table) error {
	if a.json {
		return writeJSON(a.stdout, value)
	}
	return table.Print(a.stdout)
}

func byteRate(perSecond float64) string { return units.Bytes(int64(perSecond)) + "/s" }

func ago(t *timestamppb.Timestamp) string {
	if t == nil {
		return ""
	}
	// Less than a minute ahead is another host's clock, more often than not.
	if left := time.Until(t.AsTime()); left > time.Minute {
		return "in " + units.Duration(left.Round(time.Minute))
	}
	return units.Duration(max(time.Since(t.AsTime()).Truncate(time.Second), 0)) + " ago"
}

func moment(t *timestamppb.Timestamp) string {
	if t == nil {
		return ""
	}
	return t.AsTime().Local().Format("2006-01-02 15:04:05 MST") + " (" + ago(t) + ")"
}

func elapsed(start, finish *timestamppb.Timestamp) string {
	if start == nil {
		return ""
	}
	return units.Duration(max(cmp.Or(finish, timestamppb.Now()).AsTime().Sub(start.AsTime()), 0))
}

func joinPresent(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), separator)
}

// unlessZero formats a value, or gives "" for a zero one.
func unlessZero[T comparable](format string, value T) string {
	var zero T
	if value == zero {
		return ""
	}
	return fmt.Sprintf(format, value)
}

func pairs[V any](values map[string]V) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(values)) {
		parts = append(parts, fmt.Sprintf("%s=%v", name, values[name]))
	}
	return strings.Join(parts, ", ")
}

func size(bytes int64) string {
	if bytes == 0 {
		return ""
	}
	return units.Bytes(bytes)
}

// stateCell colours the state of a job, task, server, node or queue.
func stateCell(state string) terminal.Cell {
	cell := terminal.Cell{Text: state, Colour: terminal.Yellow}
	switch strings.ToLower(state) {
	case "succeeded", "ready", "leader", "open":
		cell.Colour = terminal.Green
	case "failed", "lost", "unreachable", "unhealthy", "quarantined":
		cell.Colour = terminal.Red
	case "running":
		cell.Colour = terminal.Cyan
	case "follower", "left", "skipped":
		cell.Colour = terminal.Plain
	}
	return cell
}

// jobStateCell does not call a job running that has started, but is held with nothing left on any node.
func jobStateCell(job *api.Job) terminal.Cell {
	running := slices.ContainsFunc(job.GetStages(), func(stage *api.Stage) bool { return stage.GetRunning() > 0 })
	if job.GetState() == api.Job_RUNNING && job.GetHeld() && job.GetEnding() == api.Job_STATE_UNSPECIFIED && !running {
		return stateCell("HELD")
	} else if job.GetSkipped() && job.GetStep() != "" {
		return stateCell("SKIPPED")
	}
	return stateCell(job.GetState().String())
}

func describeProgress(job *api.Job) string {
	sum := describe.Work(job)
	switch job.GetKind() {
	case "streaming":
		return fmt.Sprintf("map %s reduce %s", describe.Percent(job.GetMapProgress()), describe.Percent(job.GetReduceProgress()))
	case "array":
		return joinPresent(", ", fmt.Sprintf("%d/%d", sum.Succeeded, sum.Tasks), unlessZero("%d failed", sum.Failed))
	case "workflow":
		return joinPresent(", ", fmt.Sprintf("%d/%d steps", sum.Succeeded, sum.Tasks), unlessZero("%d failed", sum.Failed))
	case "application":
		if !job.GetState().Ended() {
			return joinPresent(", ", describe.Percent(job.GetMapProgress()), unlessZero("%d running", job.GetStages()[1].GetRunning()))
		}
	}
	return ""
}

// jobInfo says in a line why a job waits or why it ended badly.
func jobInfo(job *api.Job) string {
	diagnostics, _, _ := strings.Cut(job.GetDiagnostics(), "\n")
	switch {
	case job.GetState().Ended():
		return diagnostics
	case job.GetEnding() == api.Job_KILLED, job.GetEnding() == api.Job_FAILED:
		return joinPresent(": ", "stopping", diagnostics)
	case job.GetHeld():
		return cmp.Or(job.GetSchedulingInfo(), "held")
	}
	return job.GetSchedulingInfo()
}

// showProgress puts an unfinished job on the progress line.
func (a *app) showProgress(job *api.Job) {
	sum, step := describe.Work(job), terminal.Step{Label: job.GetId()}
	switch {
	case job.GetState() == api.Job_PREP:
		step.Detail = cmp.Or(jobInfo(job), "waiting to start")
	case job.GetKind() == "streaming":
		step.Done, step.Total, step.Detail = job.GetMapProgress(), 1, describeProgress(job)
		if slices.ContainsFunc(job.GetStages(), func(stage *api.Stage) bool { return stage.Name == "reduce" && stage.Tasks > 0 }) {
			step.Done, step.Total = step.Done+job.GetReduceProgress(), 2
		}
	case job.GetKind() == "array":
		step.Done, step.Total = float64(sum.Succeeded+sum.Failed), float64(sum.Tasks)
		step.Detail = joinPresent(", ", describeProgress(job), unlessZero("%d running", sum.Running))
		step.Rate = func(rate float64) string { return fmt.Sprintf("%.1f tasks/s", rate) }
	case job.GetKind() == "workflow":
		step.Done, step.Total = float64(sum.Succeeded+sum.Failed+sum.Killed), float64(sum.Tasks)
		step.Detail = joinPresent("; ", describeProgress(job), jobInfo(job))
	case job.GetKind() == "application":
		step.Done, step.Total, step.Detail = job.GetMapProgress(), 1, cmp.Or(jobInfo(job), describeProgress(job))
	default:
		step.Detail = cmp.Or(jobInfo(job), "running")
	}
	a.progress.Show(step)
}
