package judge

import (
	"slices"

	"example.com/jobtracker/api"
	"example.com/jobtracker/chaos/internal/history"
	"example.com/jobtracker/internal/model/ids"
)

// runsTestTask reports whether a task runs the workload's own program, which setup and cleanup do not.
func runsTestTask(task *history.Task) bool { return task.Stage != "setup" && task.Stage != "cleanup" }

func oneSuccess(t *checker) {
	for i := range t.Final.Jobs {
		job := &t.Final.Jobs[i]
		var done int64
		for j := range job.Tasks {
			task := &job.Tasks[j]
			t.Examined++
			t.judgeTask(job, task)
			if task.State == api.Task_SUCCEEDED && (task.Stage == "task" || task.Stage == "map") {
				done++
			}
		}
		if want := t.Plans[job.Name].Tasks; job.State == api.Job_SUCCEEDED && done != want {
			t.fail(t.submitted(job.Name), "%s succeeded with %d successful tasks, not %d", job.ID, done, want)
		}
	}
	if t.Final.Status == nil {
		return
	}
	// The tracker lists only a task's latest attempts, so one below the oldest that is listed may be real.
	listed, oldest := map[string]bool{}, map[ids.Attempt]int32{}
	for _, a := range t.attempts {
		listed[a.ID] = true
		task, _ := ids.ParseAttempt(a.task.Attempts[0].ID)
		number := task.Number
		task.Number = 0
		oldest[task] = number
	}
	for id, runs := range t.runsOf {
		if main := t.mainRuns(id); len(main) > 1 {
			t.fail(main[1].Start, "%s was started %d times", id, len(main))
		}
		task, _ := ids.ParseAttempt(id)
		number := task.Number
		task.Number = 0
		if !listed[id] && number >= oldest[task] {
			t.fail(runs[0].Start, "%s ran, and the tracker knows nothing of it", id)
		}
	}
}

func (t *checker) judgeTask(job *history.Job, task *history.Task) {
	var winners, starts []string
	at := t.submitted(job.Name)
	for _, a := range task.Attempts {
		runs := t.mainRuns(a.ID)
		if len(runs) > 0 {
			starts, at = append(starts, a.ID), runs[0].End
		}
		if a.Outcome != api.Attempt_SUCCEEDED {
			continue
		}
		winners = append(winners, a.ID)
		if runsTestTask(task) && (len(runs) == 0 || runs[0].Exit == nil || *runs[0].Exit != 0) {
			t.fail(at, "%s counts as a success, but never ran to a good end", a.ID)
		}
	}
	if len(winners) > 1 || (len(winners) == 1) != (task.State == api.Task_SUCCEEDED) {
		t.fail(at, "%s %d of %s is %s with %d successes %v", task.Stage, task.Index, job.ID, task.State, len(winners), winners)
	}
	if t.Plans[job.Name].NoRerun && len(starts) > 1 && !t.mayHave(job.Name, history.Retry) {
		t.fail(at, "%s allows no rerun, and a task of it started %d times %v", job.ID, len(starts), starts)
	}
}

func output(t *checker) {
	for _, job := range t.Final.Jobs {
		answer, at := t.Plans[job.Name].Answer, t.submitted(job.Name)
		if answer == "" || !job.State.Ended() || job.Output == nil {
			continue
		}
		t.Examined++
		var winners []string
		for _, a := range t.attemptsOf[job.ID] {
			if a.task.Stage == "reduce" && a.Outcome == api.Attempt_SUCCEEDED {
				winners = append(winners, a.ID)
			}
		}
		slices.Sort(winners)
		switch out := job.Output; {
		case job.State != api.Job_SUCCEEDED:
			if out.Success || out.Parts > 0 {
				t.fail(at, "%s is %s, yet its output is published (%d part files, _SUCCESS %t)", job.ID, job.State, out.Parts, out.Success)
			}
		case !out.Success:
			t.fail(at, "%s succeeded, but its output has no _SUCCESS", job.ID)
		case out.Digest != answer:
			t.fail(at, "%s succeeded with a wrong answer in its %d part files", job.ID, out.Parts)
		case !slices.Equal(winners, slices.Sorted(slices.Values(out.Authors))):
			t.fail(at, "the output of %s was written by %v, and the winners are %v", job.ID, out.Authors, winners)
		}
	}
}

// writtenOff reports whether the tracker gave an attempt up without hearing of its end. Its process may
// run on, until its node is back in touch.
// One that was being stopped when its node was lost is listed with the stop's outcome.
func (f *facts) writtenOff(a attempt) bool {
	if a.Outcome != api.Attempt_KILLED && a.Outcome != api.Attempt_PREEMPTED && a.Outcome != api.Attempt_DRAINED {
		return a.Outcome == api.Attempt_NODE_LOST
	}
	return slices.ContainsFunc(f.absences(a.Node), func(absence history.Span) bool {
		return absence.End >= f.submitted(a.job.Name) && slices.ContainsFunc(f.runsOf[a.ID], func(run *history.Run) bool { return run.End >= absence.Start })
	})
}

func order(t *checker) {
	for _, job := range t.Final.Jobs {
		plan := t.Plans[job.Name]
		if !plan.Held && plan.After == "" {
			continue
		}
		t.Examined++
		// The end of a job lifts its hold, so a retry frees it too.
		release := t.first(job.Name, func(op *history.Op) bool {
			return op.Kind == history.Retry || op.Kind == history.Update && op.Change.Held != nil && !*op.Change.Held
		})
		for _, a := range t.attemptsOf[job.ID] {
			if plan.Held && (release == nil || a.run != nil && a.run.Start < release.Call) {
				t.fail(t.when(a), "%s started while its job was held", a.ID)
			}
			if awaited := t.named[plan.After]; len(awaited) > 0 && !t.mayHave(plan.After, history.Retry) {
				t.judgeDependency(a, plan.Condition, awaited[0])
			}
		}
	}
}

func met(condition api.Dependency_Condition, state api.Job_State) bool {
	return state.Ended() && (condition == api.Dependency_ANY || (condition == api.Dependency_SUCCESS) == (state == api.Job_SUCCEEDED))
}

func (t *checker) judgeDependency(a attempt, condition api.Dependency_Condition, awaited *history.Job) {
	if !met(condition, awaited.State) {
		t.fail(t.when(a), "%s started, though it was to wait for %s of %s, which is %s", a.ID, condition, awaited.ID, awaited.State)
		return
	}
	for _, earlier := range t.attemptsOf[awaited.ID] {
		if a.run != nil && earlier.run != nil && !t.writtenOff(earlier) && a.run.Start < earlier.run.End {
			t.fail(a.run.Start, "%s started while %s, which it was to wait for, still ran", a.ID, earlier.ID)
		}
	}
}

func orphans(t *checker) {
	t.Examined = len(t.Runs)
	if len(t.Final.Unsettled) == 0 {
		for _, id := range t.Final.Survivors {
			t.fail(t.Final.At, "a process of %s is still there, though every job has ended", id)
		}
	}
	for _, a := range t.attempts {
		if t.writtenOff(a) || t.mayHave(a.job.Name, history.Retry) {
			continue
		}
		for _, run := range t.runsOf[a.ID] {
			if seen := t.first(a.job.Name, func(op *history.Op) bool {
				return op.Seen != nil && op.Seen.State.Ended() && op.Return < run.End
			}); seen != nil {
				t.fail(run.End, "process %d of %s was alive at %s, after its job was shown as %s at %s", run.PID, a.ID, seconds(run.End), seen.Seen.State, seconds(seen.Return))
			}
		}
	}
}

func progress(t *checker) {
	for _, fault := range t.Faults {
		// No election can be won while nobody gets a processor in time.
		starved := slices.ContainsFunc(t.Stalls, func(stall history.Span) bool { return stall.End > fault.Start && stall.Start < fault.End })
		if fault.Leaderless && !starved {
			t.fail(fault.Start, "no server took over from %v during %s: %s", fault.Targets, fault.Kind, fault.Evidence)
		}
	}
	for _, amiss := range t.Final.Unsettled {
		t.fail(t.Final.At, "%v after the last fault, %s", t.Setup.SettleLimit, amiss)
	}
	if t.Final.Status == nil {
		t.fail(t.Final.At, "the cluster's final state could not be read")
		return
	}
	if len(t.acknowledged()) == 0 {
		t.fail(t.Final.At, "no submission was acknowledged in the whole run")
	}
	for i := range t.Final.Jobs {
		job := &t.Final.Jobs[i]
		t.Examined++
		if !job.State.Ended() {
			t.fail(t.Final.At, "%s (%s) is still %s: %s", job.ID, job.Name, job.State, job.Why)
		} else if !t.endedRightly(job) {
			t.fail(t.submitted(job.Name), "%s (%s) ended as %s for no good reason: %s", job.ID, job.Name, job.State, job.Why)
		}
	}
	for node, used := range t.Final.Status.UsedCPUs {
		if used != 0 && len(t.Final.Unsettled) == 0 {
			t.fail(t.Final.At, "%v CPUs of node %s are still taken, though every job has ended", used, node)
		}
	}
}

func (t *checker) endedRightly(job *history.Job) bool {
	plan := t.Plans[job.Name]
	if job.Skipped && plan.Workflow != "" {
		return t.skippedWithCause(plan)
	}
	if job.State == api.Job_KILLED {
		awaited := t.named[plan.After]
		return t.mayHave(job.Name, history.Kill) || t.replaced(job) || len(awaited) > 0 && !met(plan.Condition, awaited[0].State)
	}
	// Whether an attempt was stopped with cause is the restarts check's business.
	interrupted := slices.ContainsFunc(t.attemptsOf[job.ID], func(a attempt) bool {
		return a.Outcome == api.Attempt_NODE_LOST || a.Outcome == api.Attempt_NODE_FAULT || a.Outcome == api.Attempt_DRAINED
	})
	return plan.Expect == 0 || job.State == plan.Expect || job.State == api.Job_FAILED && plan.NoRerun && interrupted
}
