package judge

import (
	"cmp"
	"slices"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/chaos/internal/history"
)

// rejoinTime is what a node is allowed, after a fault, for getting back in touch.
const rejoinTime = 2 * time.Second

// restarts demands a cause for the end of every attempt that did not succeed. An election, a loss of quorum,
// a wrong clock or a node's short absence is no cause.
func restarts(t *checker) {
	for _, a := range t.attempts {
		t.Examined++
		if !t.explained(a) {
			t.fail(t.when(a), "%s ended as %s on %s (%s), and no fault or call accounts for that", a.ID, a.Outcome, a.Node, a.Why)
		}
	}
	for _, job := range t.Final.Jobs {
		plan := t.Plans[job.Name]
		for _, task := range job.Tasks {
			var failures int32
			for _, a := range task.Attempts {
				if a.Outcome == api.Attempt_EXIT_CODE || a.Outcome == api.Attempt_TIME_LIMIT {
					failures++
				}
			}
			early := task.State == api.Task_FAILED && failures <= plan.Retries && !plan.NoRerun
			if (task.Stage == "task" || task.Stage == masterStage) && (failures > plan.Retries+1 || early) && !t.mayHave(job.Name, history.Retry) {
				t.fail(t.submitted(job.Name), "%s %d of %s is %s after %d failures of its own, with %d retries allowed", task.Stage, task.Index, job.ID, task.State, failures, plan.Retries)
			}
		}
	}
}

func (t *checker) explained(a attempt) bool {
	exited := func(status int) bool { return a.run != nil && a.run.Exit != nil && *a.run.Exit == status }
	meantToFail := exited(history.ExitOnPurpose) || a.task.Stage == masterStage && exited(0) && !t.finished(a.ID)
	switch a.Outcome {
	case api.Attempt_RUNNING, api.Attempt_SUCCEEDED:
		return true
	case api.Attempt_EXIT_CODE:
		return meantToFail
	case api.Attempt_TIME_LIMIT:
		return t.Plans[a.job.Name].Overruns
	case api.Attempt_KILLED:
		if a.task.Stage == containerStage {
			return t.stoppedWithCause(a)
		}
		raced := slices.ContainsFunc(a.task.Attempts, func(other history.Attempt) bool { return other.Speculative })
		return raced || a.job.State == api.Job_FAILED || a.job.State == api.Job_KILLED || t.mayHave(a.job.Name, history.Kill)
	case api.Attempt_PREEMPTED:
		// A reduce gives way to the maps that it waits for.
		return a.task.Stage == "reduce" || t.preemptible(a.job.Name)
	case api.Attempt_DRAINED:
		return t.drained(a)
	case api.Attempt_OUTPUT_LOST:
		// Its reader's node may be the one that is cut off.
		return slices.ContainsFunc(t.Setup.Nodes, func(node string) bool { return t.faultTouched(node, t.earliest(a)) })
	case api.Attempt_NODE_LOST, api.Attempt_NODE_FAULT:
		if a.run == nil && runsTestTask(a.task) {
			return t.faultTouched(a.Node, t.earliest(a)) // It was not yet running.
		}
		return t.lost(a) || a.Outcome == api.Attempt_NODE_FAULT && meantToFail || !runsTestTask(a.task) && t.faultTouched(a.Node, t.earliest(a))
	}
	return false
}

// earliest returns a time before which an attempt was not running.
func (f *facts) earliest(a attempt) history.Time {
	if a.run != nil {
		return a.run.Start
	}
	return f.submitted(a.job.Name)
}

func (f *facts) preemptible(job string) bool {
	for _, op := range f.ofKind[history.ApplyQueues] {
		for _, queue := range op.Queues.Preemptible {
			if f.Plans[job].Queue == queue || f.first(job, func(op *history.Op) bool { return op.Change != nil && op.Change.Queue == queue }) != nil {
				return true
			}
		}
	}
	return false
}

func (f *facts) drained(a attempt) bool {
	return slices.ContainsFunc(f.ofKind[history.Drain], func(drain *history.Op) bool {
		over := drain.Outcome == history.OK && slices.ContainsFunc(f.ofKind[history.Resume], func(resume *history.Op) bool {
			return resume.Node == a.Node && resume.Outcome == history.OK && resume.Call > drain.Return && resume.Return < f.submitted(a.job.Name)
		})
		return drain.Node == a.Node && drain.Possible() && !over
	})
}

// faultTouched reports whether any fault touched a node after a time.
func (f *facts) faultTouched(node string, after history.Time) bool {
	return slices.ContainsFunc(f.Faults, func(fault history.Fault) bool {
		return fault.End+rejoinTime >= after && slices.Contains(slices.Concat(fault.Silenced, fault.Harmed, fault.Hindered), node)
	}) || slices.ContainsFunc(f.absences(node), func(absence history.Span) bool { return absence.End >= after })
}

// lost reports whether an attempt's node was harmed, or away for the grace period, while the attempt was live.
func (f *facts) lost(a attempt) bool {
	spans := f.absences(a.Node)
	for _, fault := range f.Faults {
		if slices.Contains(fault.Harmed, a.Node) {
			spans = append(spans, history.Span{Start: fault.Start, End: fault.End + rejoinTime})
		}
	}
	// It was live from its start until, at the latest, its task was started again.
	start, replaced := f.earliest(a), f.Final.At
	for _, other := range f.attemptsOf[a.job.ID] {
		if other.task == a.task && other.run != nil && other.run.Start > start && !other.Speculative && a.run != nil && !a.Speculative {
			replaced = min(replaced, other.run.Start)
		}
	}
	return slices.ContainsFunc(spans, func(span history.Span) bool { return span.End >= start && span.Start <= replaced })
}

// absences returns the stretches, as long as the grace period, for which a node may have been out of touch.
// Times when the machine itself stood still for a second or more count too.
func (f *facts) absences(node string) []history.Span {
	silences := slices.DeleteFunc(slices.Clone(f.Stalls), func(stall history.Span) bool { return stall.End-stall.Start < time.Second })
	for _, fault := range f.Faults {
		if slices.Contains(fault.Silenced, node) {
			silences = append(silences, fault.Span)
		}
	}
	slices.SortFunc(silences, func(a, b history.Span) int { return cmp.Compare(a.Start, b.Start) })
	var merged []history.Span
	for _, silence := range silences {
		silence.End += rejoinTime
		if n := len(merged); n > 0 && silence.Start <= merged[n-1].End {
			merged[n-1].End = max(merged[n-1].End, silence.End)
		} else {
			merged = append(merged, silence)
		}
	}
	return slices.DeleteFunc(merged, func(span history.Span) bool { return span.End-span.Start < f.Setup.NodeGrace })
}
