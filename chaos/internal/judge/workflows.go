package judge

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"

	"example.com/jobtracker/api"
	"example.com/jobtracker/chaos/internal/content"
	"example.com/jobtracker/chaos/internal/history"
)

// step returns the job of a workflow's step, or nil.
func (f *facts) step(workflow, name string) *history.Job {
	if jobs := f.named[history.StepName(workflow, name)]; len(jobs) > 0 {
		return jobs[0]
	}
	return nil
}

func workflows(t *checker) {
	for i := range t.Final.Jobs {
		job := &t.Final.Jobs[i]
		plan := t.Plans[job.Name]
		if len(plan.Steps) > 0 {
			t.Examined++
			t.judgeWhole(job)
			t.judgeOutcome(job)
		}
		if plan.Workflow == "" && job.WorkflowID == "" {
			continue
		}
		if !slices.ContainsFunc(t.named[plan.Workflow], func(workflow *history.Job) bool { return workflow.ID == job.WorkflowID }) {
			t.fail(t.submitted(job.Name), "%s (%s) is listed as a step of %q, which is not its workflow or does not exist", job.ID, job.Name, job.WorkflowID)
		}
		t.judgeReruns(job)
	}
}

// judgeWhole wants every step at the end, and no reading from a moment at which only some had been added.
func (t *checker) judgeWhole(workflow *history.Job) {
	for _, name := range t.Plans[workflow.Name].Steps {
		if t.step(workflow.Name, name) == nil {
			t.fail(t.submitted(workflow.Name), "%s exists without its step %s", workflow.ID, name)
		}
	}
	var added []uint64
	for _, job := range append([]*history.Job{workflow}, t.stepsOf[workflow.ID]...) {
		if events := t.eventsOf[job.ID]; len(events) > 0 {
			added = append(added, events[0].Sequence)
		}
	}
	if len(added) == 0 {
		return
	}
	first, last := slices.Min(added), slices.Max(added)
	for _, op := range t.ofKind[history.ReadStatus] {
		if op.Outcome == history.OK && first <= op.Status.LastEvent && op.Status.LastEvent < last {
			t.fail(op.Return, "%s read the cluster at event %d, when only a part of %s existed", op.Client, op.Status.LastEvent, workflow.ID)
		}
	}
}

// judgeOutcome leaves it to the check on progress whether a kill or a skip had a cause.
func (t *checker) judgeOutcome(workflow *history.Job) {
	at, steps := t.submitted(workflow.Name), t.stepsOf[workflow.ID]
	for _, step := range steps {
		isWell := step.State == api.Job_SUCCEEDED || step.Skipped
		if workflow.State.Ended() && !step.State.Ended() || workflow.State == api.Job_SUCCEEDED && !isWell {
			t.fail(at, "%s is %s, and its step %s is %s", workflow.ID, workflow.State, step.ID, step.State)
		}
	}
	if workflow.State == api.Job_FAILED && !slices.ContainsFunc(steps, func(step *history.Job) bool { return step.State == api.Job_FAILED }) {
		t.fail(at, "%s has failed, and none of its steps has", workflow.ID)
	}
}

// judgeReruns wants a success to be the last word, for a step and for each of its tasks.
func (t *checker) judgeReruns(step *history.Job) {
	succeeded := false
	for _, event := range t.eventsOf[step.ID] {
		if succeeded && event.State != api.Job_SUCCEEDED {
			t.fail(t.submitted(step.Name), "step %s had succeeded, and event %d makes it %s", step.ID, event.Sequence, event.State)
		}
		succeeded = event.State == api.Job_SUCCEEDED
	}
	for _, task := range step.Tasks {
		winner := slices.IndexFunc(task.Attempts, func(a history.Attempt) bool { return a.Outcome == api.Attempt_SUCCEEDED })
		if winner >= 0 && winner < len(task.Attempts)-1 {
			t.fail(t.submitted(step.Name), "%s had succeeded, and its task was run again as %s", task.Attempts[winner].ID, task.Attempts[winner+1].ID)
		}
	}
}

// needsMet takes the state of each step by its name. All must have ended; and of those whose failure is needed, one will do.
func needsMet(needs []history.Need, stateOf func(step string) api.Job_State) bool {
	var wantsFailure, hasFailure bool
	for _, need := range needs {
		state := stateOf(need.Step)
		if need.Condition == api.Dependency_FAILURE && state.Ended() {
			wantsFailure, hasFailure = true, hasFailure || state != api.Job_SUCCEEDED
		} else if !met(need.Condition, state) {
			return false
		}
	}
	return hasFailure || !wantsFailure
}

// skippedWithCause goes by how the needs ended at last, since a retry also takes up the steps that were skipped.
func (f *facts) skippedWithCause(plan history.Plan) bool {
	return !needsMet(plan.Needs, func(name string) api.Job_State {
		if step := f.step(plan.Workflow, name); step != nil {
			return step.State
		}
		return api.Job_STATE_UNSPECIFIED
	})
}

// needs goes by the order of the events, and again by the processes' own account.
func needs(t *checker) {
	for i := range t.Final.Jobs {
		step := &t.Final.Jobs[i]
		plan := t.Plans[step.Name]
		if len(plan.Needs) == 0 {
			continue
		}
		t.judgeStarts(step)
		for _, need := range plan.Needs {
			needed, condition := t.step(plan.Workflow, need.Step), need.Condition
			if needed == nil || t.mayHaveRunAgain(plan, need) {
				continue
			}
			if condition == api.Dependency_FAILURE {
				condition = api.Dependency_ANY // Another need may be the one that failed.
			}
			for _, a := range t.attemptsOf[step.ID] {
				t.judgeDependency(a, condition, needed)
			}
		}
	}
}

// mayHaveRunAgain reports whether a need may have been retried after it was met. One that has succeeded never is.
func (f *facts) mayHaveRunAgain(plan history.Plan, need history.Need) bool {
	return need.Condition != api.Dependency_SUCCESS && f.mayHave(plan.Workflow, history.Retry)
}

// judgeStarts wants a step's needs to be met at each of its starts.
func (t *checker) judgeStarts(step *history.Job) {
	plan := t.Plans[step.Name]
	events, nameOf := slices.Clone(t.eventsOf[step.ID]), map[string]string{}
	for _, need := range plan.Needs {
		if needed := t.step(plan.Workflow, need.Step); needed != nil {
			events, nameOf[needed.ID] = append(events, t.eventsOf[needed.ID]...), need.Step
		}
	}
	slices.SortFunc(events, func(a, b history.Event) int { return cmp.Compare(a.Sequence, b.Sequence) })
	states := map[string]api.Job_State{}
	var own api.Job_State
	mayStart := false
	for _, event := range events {
		if event.ID != step.ID {
			states[nameOf[event.ID]] = event.State
		} else if event.State != own {
			own = event.State
			if own == api.Job_RUNNING {
				t.Examined++
			}
			if own == api.Job_RUNNING && !mayStart {
				t.fail(t.submitted(step.Name), "%s (%s) started with event %d, when the steps that it needs were %v", step.ID, step.Name, event.Sequence, states)
			}
		}
		mayStart = own == api.Job_PREP && needsMet(plan.Needs, func(name string) api.Job_State { return states[name] })
	}
}

// inputs holds what each attempt of a step found in its folder against what the winners of its needs left.
func inputs(t *checker) {
	for _, a := range t.attempts {
		plan := t.Plans[a.job.Name]
		if plan.Workflow == "" || a.run == nil {
			continue
		}
		t.Examined++
		unexplained := maps.Clone(a.run.Inputs)
		for _, need := range plan.Needs {
			for name, want := range t.outputsFor(plan, need) {
				got, found := a.run.Inputs[name]
				delete(unexplained, name)
				if !found && !want.maybeLater {
					t.fail(a.run.Start, "%s lacked inputs/%s, which %s left", a.ID, name, want.winner)
				} else if found && got != want.Bytes {
					t.fail(a.run.Start, "the %d bytes that %s found in inputs/%s are not the %d that %s left", got.Size, a.ID, name, want.Size, want.winner)
				}
			}
		}
		if len(unexplained) > 0 {
			t.fail(a.run.Start, "%s found %v under inputs/, which no winner of its needs declared", a.ID, slices.Sorted(maps.Keys(unexplained)))
		}
		if plan.Items != "" && len(plan.Needs) > 0 {
			author := t.winners[history.StepName(plan.Workflow, plan.Needs[0].Step)][0]
			if want := content.File(author, plan.Items).Line(uint32(a.task.Index - 1)); a.run.Item != want {
				t.fail(a.run.Start, "%s had the item %.16q, and line %d of the list that %s left is %.16q", a.ID, a.run.Item, a.task.Index, author, want)
			}
		}
	}
}

// input is a declared output of a winner.
type input struct {
	history.Bytes
	winner string
	// maybeLater says that it may come from a retry, which a step that needs no success does not wait for.
	maybeLater bool
}

// outputsFor returns what one need gives a step, by its path under inputs/.
func (f *facts) outputsFor(plan history.Plan, need history.Need) map[string]input {
	outputs, name := map[string]input{}, history.StepName(plan.Workflow, need.Step)
	needed := f.Plans[name]
	for index, winner := range f.winners[name] {
		folder, maybeLater := need.Step, false
		if needed.Array {
			folder = path.Join(folder, fmt.Sprint(index))
		}
		if runs := f.mainRuns(winner); len(runs) > 0 && f.mayHaveRunAgain(plan, need) {
			retry := f.first(name, func(op *history.Op) bool { return op.Kind == history.Retry })
			maybeLater = retry.Call < runs[0].Start
		}
		for _, file := range needed.Files {
			if file.Declared {
				outputs[path.Join(folder, file.Path)] = input{expected(content.File(winner, file.Path), 0, file.Size), winner, maybeLater}
			}
		}
	}
	return outputs
}
