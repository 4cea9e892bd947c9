package judge

import (
	"fmt"
	"slices"

	"example.com/jobtracker/api"
	"example.com/jobtracker/chaos/internal/content"
	"example.com/jobtracker/chaos/internal/history"
)

// The places of the workflow's jobs in the final listing.
const (
	flow = iota + 4
	listStep
	scoreStep
	publishStep
	alertStep
)

// addJob adds one that waits, with its event, and returns its place in the final listing.
func (h *story) addJob(job history.Job, plan history.Plan) int {
	place := len(h.Final.Jobs)
	job.ID, job.JobView = fmt.Sprintf("job_1_%04d", place+1), view(api.Job_PREP)
	plan.Queue, plan.Priority = job.Queue, job.Priority
	h.Final.Jobs, h.Plans[job.Name] = append(h.Final.Jobs, job), plan
	h.Final.Status.Submissions++
	h.Final.QueueSubmissions++
	if job.WorkflowID == "" {
		h.Final.Status.Accepted++
	}
	h.announce(api.Event_JOB_ADDED, place)
	return place
}

func (h *story) announce(kind api.Event_Type, job int) {
	h.Final.Status.LastEvent++
	event := history.Event{Sequence: h.Final.Status.LastEvent, Type: kind, ID: h.Final.Jobs[job].ID, JobView: h.Final.Jobs[job].JobView}
	for i := range h.Watchers {
		h.Watchers[i].Events = append(h.Watchers[i].Events, event)
	}
}

func (h *story) become(state api.Job_State, jobs ...int) {
	for _, job := range jobs {
		h.Final.Jobs[job].State = state
		h.announce(api.Event_JOB_UPDATED, job)
	}
}

// moveEvent makes the first event that gives one job a state come just before that of another.
func (h *story) moveEvent(job int, state api.Job_State, other int, otherState api.Job_State) {
	events := h.Watchers[0].Events
	find := func(job int, state api.Job_State) int {
		return slices.IndexFunc(events, func(e history.Event) bool { return e.ID == h.Final.Jobs[job].ID && e.State == state })
	}
	from := find(job, state)
	moved := events[from]
	events = slices.Delete(events, from, from+1)
	events = slices.Insert(events, find(other, otherState), moved)
	for i := range events {
		events[i].Sequence = uint64(i + 1)
	}
	h.Watchers[0].Events, h.Watchers[1].Events = events, slices.Clone(events)
}

// processOf returns that of a task's latest attempt. Tasks count from 0, whatever their indexes.
func (h *story) processOf(job, task int) *history.Run {
	attempts := h.Final.Jobs[job].Tasks[task].Attempts
	return &h.Runs[slices.IndexFunc(h.Runs, func(run history.Run) bool { return run.Attempt == attempts[len(attempts)-1].ID })]
}

const outputSize = 2 * content.LineBytes

func outputOf(attempt string) history.Bytes {
	return expected(content.File(attempt, "out"), 0, outputSize)
}

// addWorkflow has a list of two items, and an array over them whose second task fails. So one step is skipped and an alert runs.
// After a retry at 27s, all succeed.
func (h *story) addWorkflow() {
	h.addJob(history.Job{Name: "flow"}, history.Plan{Steps: []string{"list", "score", "publish", "alert"}})
	id, files := h.Final.Jobs[flow].ID, []history.PlannedFile{{Path: "out", Size: outputSize, Declared: true}}
	for i, plan := range []history.Plan{
		{Tasks: 1, Files: files},
		{Tasks: 2, Files: files, Needs: []history.Need{{Step: "list"}}, Array: true, Items: "out"},
		{Tasks: 1, Needs: []history.Need{{Step: "score"}}},
		{Tasks: 1, Needs: []history.Need{{Step: "score", Condition: api.Dependency_FAILURE}}},
	} {
		plan.Workflow = "flow"
		h.addJob(history.Job{Name: history.StepName("flow", h.Plans["flow"].Steps[i]), WorkflowID: id}, plan)
	}
	h.call(21*s, history.Op{Kind: history.Submit, Job: "flow", ID: id})
	h.readCount(22*s, 9)
	runStep := func(job int, index int64, start history.Time, inputs map[string]history.Bytes) string {
		attempt := h.run(job, "task", index, "n2", api.Attempt_SUCCEEDED, start, start+s/2, 0)
		h.Runs[len(h.Runs)-1].Inputs = inputs
		return attempt
	}

	h.become(api.Job_RUNNING, listStep, flow)
	list := runStep(listStep, 0, 23*s, nil)
	h.become(api.Job_SUCCEEDED, listStep)
	score := func(index int64, start history.Time) string {
		attempt := runStep(scoreStep, index, start, map[string]history.Bytes{"list/out": outputOf(list)})
		h.Runs[len(h.Runs)-1].Item = content.File(list, "out").Line(uint32(index - 1))
		return attempt
	}
	h.become(api.Job_RUNNING, scoreStep)
	first := score(1, 24*s)
	score(2, 24*s)
	*h.processOf(scoreStep, 1).Exit, h.Final.Jobs[scoreStep].Tasks[1].Attempts[0].Outcome = history.ExitOnPurpose, api.Attempt_EXIT_CODE
	h.become(api.Job_FAILED, scoreStep)
	h.become(api.Job_KILLED, publishStep)
	h.become(api.Job_RUNNING, alertStep)
	runStep(alertStep, 0, 25*s, map[string]history.Bytes{"score/1/out": outputOf(first)})
	h.become(api.Job_SUCCEEDED, alertStep)
	h.become(api.Job_FAILED, flow)

	h.call(27*s, history.Op{Kind: history.Retry, Job: "flow"})
	h.become(api.Job_PREP, scoreStep, flow, publishStep)
	h.become(api.Job_RUNNING, scoreStep, flow)
	second := score(2, 28*s)
	h.become(api.Job_SUCCEEDED, scoreStep)
	h.become(api.Job_RUNNING, publishStep)
	runStep(publishStep, 0, 29*s, map[string]history.Bytes{"score/1/out": outputOf(first), "score/2/out": outputOf(second)})
	h.become(api.Job_SUCCEEDED, publishStep, flow)

	h.keepOutput("flow/list", 0, list)
	h.keepOutput("flow/score", 1, first)
	h.keepOutput("flow/score", 2, second)
}

func (h *story) keepOutput(job string, index int64, attempt string) {
	file := history.FileRead{Path: "out", Declared: true, Listed: outputOf(attempt), Got: outputOf(attempt)}
	h.Loss.Reads.Results = append(h.Loss.Reads.Results, history.ResultRead{Job: job, Tasks: []history.TaskResults{{Index: index, Attempt: attempt, Files: []history.FileRead{file}}}})
}

// readCount reads the status as of the latest event.
func (h *story) readCount(at history.Time, submissions int64) {
	h.call(at, history.Op{Kind: history.ReadStatus, Status: &history.Status{Submissions: submissions, LastEvent: h.Final.Status.LastEvent}})
}

func (h *story) latestCall(kind history.Kind) *history.Op {
	for i, op := range slices.Backward(h.Ops) {
		if op.Kind == kind {
			return &h.Ops[i]
		}
	}
	return nil
}

func (h *story) holdFlow(at history.Time) {
	h.call(at, history.Op{Kind: history.Update, Job: "flow", Change: &history.Change{Held: new(true)}})
}

func heldAndRunning() history.JobView {
	seen := view(api.Job_RUNNING)
	seen.Held = true
	return seen
}

var oddWorkflows = map[string]func(*story){
	"a workflow that has not ended is retried, and stays held": func(h *story) {
		h.holdFlow(26 * s)
		h.read(28*s, "flow", heldAndRunning())
	},
}

var badWorkflows = []badHistory{
	{"workflows", "a step is missing", "without its step alert", func(h *story) { h.Final.Jobs = h.Final.Jobs[:alertStep] }},
	{"workflows", "steps have no workflow", "does not exist", func(h *story) { h.Final.Jobs = slices.Delete(h.Final.Jobs, flow, flow+1) }},
	{"workflows", "a reader sees some of the steps", "only a part", func(h *story) { h.latestCall(history.ReadStatus).Status.LastEvent-- }},
	{"workflows", "it succeeds with a failed step", "is SUCCEEDED, and its step", func(h *story) { h.Final.Jobs[scoreStep].State = api.Job_FAILED }},
	{"workflows", "it ends before its steps", "is RUNNING", func(h *story) {
		h.become(api.Job_KILLED, flow)
		h.Final.Jobs[alertStep].State = api.Job_RUNNING
	}},
	{"workflows", "it fails by itself", "none of its steps", func(h *story) { h.become(api.Job_FAILED, flow) }},
	{"workflows", "a retry reopens a success", "makes it PREP", func(h *story) {
		h.become(api.Job_PREP, listStep)
		h.become(api.Job_SUCCEEDED, listStep)
	}},
	{"workflows", "a retry reruns a task that succeeded", "run again", func(h *story) { h.run(scoreStep, "task", 1, "n2", api.Attempt_KILLED, 28*s, 29*s, -1) }},

	{"needs", "a step starts before its need has ended", "were map[list:RUNNING]", func(h *story) { h.moveEvent(scoreStep, api.Job_RUNNING, listStep, api.Job_SUCCEEDED) }},
	{"needs", "a skipped step is retried at once", "were map[score:RUNNING]", func(h *story) { h.moveEvent(publishStep, api.Job_RUNNING, scoreStep, api.Job_SUCCEEDED) }},
	{"needs", "a step that was cleared to start does so during a retry", "were map[score:RUNNING]", func(h *story) {
		h.moveEvent(alertStep, api.Job_SUCCEEDED, scoreStep, api.Job_SUCCEEDED)
		h.moveEvent(alertStep, api.Job_RUNNING, alertStep, api.Job_SUCCEEDED)
		h.processOf(alertStep, 0).Span = history.Span{Start: 28*s + s/4, End: 29 * s}
	}},
	{"needs", "a step's process runs beside its need's", "still ran", func(h *story) { h.processOf(listStep, 0).End = 25 * s }},
	{"needs", "a step runs after a failure", "were map[score:FAILED]", func(h *story) {
		h.replan("flow/alert", func(p *history.Plan) { p.Needs[0].Condition = api.Dependency_SUCCESS })
	}},
	{"needs", "an alert runs after a success", "were map[list:SUCCEEDED]", func(h *story) {
		h.replan("flow/score", func(p *history.Plan) { p.Needs[0].Condition = api.Dependency_FAILURE })
	}},

	{"inputs", "one is missing", "lacked inputs/score/2/out", func(h *story) { delete(h.processOf(publishStep, 0).Inputs, "score/2/out") }},
	{"inputs", "an alert gets none", "lacked inputs/score/1/out", func(h *story) { h.processOf(alertStep, 0).Inputs = nil }},
	{"inputs", "one is a loser's", "are not the", func(h *story) {
		h.processOf(publishStep, 0).Inputs["score/2/out"] = outputOf(h.Final.Jobs[scoreStep].Tasks[1].Attempts[0].ID)
	}},
	{"inputs", "one was not declared", "[list/notes]", func(h *story) { h.processOf(scoreStep, 0).Inputs["list/notes"] = history.Bytes{} }},
	{"inputs", "two tasks get one item", "line 2 of the list", func(h *story) { h.processOf(scoreStep, 1).Item = h.processOf(scoreStep, 0).Item }},

	{"deduplication", "a step is doubled", "flow/alert exists 2 times", func(h *story) { h.Final.Jobs = append(h.Final.Jobs, h.Final.Jobs[alertStep]) }},
	{"deduplication", "a refused workflow left steps", "flow/list exists as", func(h *story) { h.latestCall(history.Submit).Outcome = history.Refused }},
	{"counters", "steps are not counted", "from 9 to 9", func(h *story) { h.latestCall(history.ReadStatus).Status.Submissions = 5 }},
	{"counters", "a step counts as accepted", "4 of them steps", func(h *story) { h.Final.Status.Accepted++ }},
	{"linearizability", "a retry holds a workflow", "held true", func(h *story) { h.read(28*s, "flow", heldAndRunning()) }},
	{"progress", "a retry leaves a step skipped", "(flow/publish) ended as KILLED", func(h *story) {
		h.Final.Jobs[publishStep].State, h.Final.Jobs[publishStep].Skipped = api.Job_KILLED, true
	}},
	{"orphans", "a step outlives its workflow", "was alive at 35", func(h *story) {
		h.latestCall(history.Retry).Outcome = history.TryAgain
		h.read(31*s, "flow", view(api.Job_SUCCEEDED))
		h.processOf(publishStep, 0).End = 35 * s
	}},
}
