package judge

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/chaos/internal/history"
)

const (
	s = time.Second

	arrayID, countID, laterID = "job_1_0001", "job_1_0002", "job_1_0003"
)

// story is a history that can be spoiled.
type story struct{ history.History }

func view(state api.Job_State) history.JobView {
	return history.JobView{State: state, Queue: "default", Priority: api.Priority_NORMAL}
}

func (h *story) call(at history.Time, op history.Op) {
	op.Client, op.Call, op.Return = "client", at, at+10*time.Millisecond
	if op.Outcome == "" {
		op.Outcome = history.OK
	}
	h.Ops = append(h.Ops, op)
}

func (h *story) read(at history.Time, job string, seen history.JobView) {
	h.call(at, history.Op{Kind: history.Read, Job: job, Seen: &seen})
}

func (h *story) fault(start, end history.Time, fault history.Fault) {
	fault.Span = history.Span{Start: start, End: end}
	h.Faults = append(h.Faults, fault)
}

// run adds an attempt to a task, and the process that it ran. A negative exit status is a kill.
func (h *story) run(job int, stage string, index int64, node string, outcome api.Attempt_Outcome, start, end history.Time, exit int) string {
	j := &h.Final.Jobs[job]
	i := slices.IndexFunc(j.Tasks, func(t history.Task) bool { return t.Stage == stage && t.Index == index })
	if i < 0 {
		i, j.Tasks = len(j.Tasks), append(j.Tasks, history.Task{Stage: stage, Index: index, State: api.Task_SUCCEEDED})
	}
	id := fmt.Sprintf("attempt_1_%04d_%c_%06d_%d", job+1, stage[0], index, len(j.Tasks[i].Attempts))
	j.Tasks[i].Attempts = append(j.Tasks[i].Attempts, history.Attempt{ID: id, Node: node, Outcome: outcome})
	run := history.Run{Attempt: id, PID: 100 + len(h.Runs), Span: history.Span{Start: start, End: end}}
	if exit >= 0 {
		run.Exit = &exit
	}
	h.Runs = append(h.Runs, run)
	return id
}

// interrupt makes the array's first attempt end as something else at 3s, and a second one succeed.
func (h *story) interrupt(outcome api.Attempt_Outcome) {
	h.Final.Jobs[0].Tasks[0].Attempts[0].Outcome, h.Runs[0].End, h.Runs[0].Exit = outcome, 3*s, nil
	winner := h.run(0, "task", 1, "n2", api.Attempt_SUCCEEDED, 14*s, 15*s, 0)
	h.Loss.Reads.Results[0].Tasks[1] = h.resultsOf(1, winner)
}

func (h *story) replan(job string, change func(*history.Plan)) {
	plan := h.Plans[job]
	change(&plan)
	h.Plans[job] = plan
}

// end changes how a job ended, in the events too.
func (h *story) end(job int, change func(*history.JobView)) {
	change(&h.Final.Jobs[job].JobView)
	for _, w := range h.Watchers {
		w.Events[4+job].JobView = h.Final.Jobs[job].JobView
	}
}

// goodStory has an array of two tasks, a word count, a held job that waits for the array, and an application.
func goodStory() *story {
	plan := history.Plan{Queue: "default", Priority: api.Priority_NORMAL, Tasks: 1, CPUs: 1, Expect: api.Job_SUCCEEDED}
	h := &story{history.History{
		Setup:           history.Setup{Servers: []string{"s1", "s2"}, Nodes: []string{"n1", "n2"}, NodeCPUs: 2, NodeGrace: 7 * s, SettleLimit: time.Minute},
		Plans:           map[string]history.Plan{"array": plan, "count": plan, "later": plan},
		Roles:           []history.Role{{Server: "s1", State: "leader", Term: 2}, {Server: "s2", State: "leader", Term: 3}},
		Hashes:          []history.Hash{{Server: "s1", Index: 9, Sum: "aa"}, {Server: "s2", Index: 9, Sum: "aa"}, {Server: "s2", Index: 10, Sum: "bb"}},
		Unauthenticated: []history.Op{{Kind: history.Read, Outcome: history.Refused, Reason: api.Error_UNAUTHENTICATED}, {Kind: history.Kill, Outcome: history.Unknown}},
		Healed:          30 * s,
		Final: history.Final{
			At: 40 * s, Status: &history.Status{Submissions: 4, Accepted: 4, LastEvent: 8, UsedCPUs: map[string]float64{"n1": 0}}, QueueSubmissions: 4,
			Jobs: []history.Job{
				{ID: arrayID, Name: "array", JobView: view(api.Job_SUCCEEDED)},
				{ID: countID, Name: "count", JobView: view(api.Job_SUCCEEDED)},
				{ID: laterID, Name: "later", JobView: view(api.Job_SUCCEEDED)},
				{ID: "job_1_0004", Name: "application", JobView: view(api.Job_SUCCEEDED)},
			},
		},
	}}
	h.replan("array", func(p *history.Plan) { p.Tasks, p.MaxParallel = 2, 2 })
	h.replan("count", func(p *history.Plan) { p.Answer = "right" })
	h.replan("later", func(p *history.Plan) { p.Held, p.After = true, "array" })
	h.call(0, history.Op{Kind: history.ApplyQueues, Queues: &history.Queues{Version: 1, MaxCPUs: map[string]float64{"default": 3}}})
	var events []history.Event
	for i, job := range h.Final.Jobs {
		h.call(s+time.Duration(i)*s/10, history.Op{Kind: history.Submit, Job: job.Name, ID: job.ID})
		events = append(events, history.Event{Sequence: uint64(i + 1), Type: api.Event_JOB_ADDED, ID: job.ID, JobView: view(api.Job_PREP)})
	}
	for i, job := range h.Final.Jobs {
		events = append(events, history.Event{Sequence: uint64(i + 5), Type: api.Event_JOB_UPDATED, ID: job.ID, JobView: job.JobView})
	}
	h.Watchers = []history.Watcher{{Name: "first", Events: events}, {Name: "second", Events: slices.Clone(events)}}
	h.call(2*s, history.Op{Kind: history.Submit, Job: "array", ID: arrayID, Duplicate: true})
	h.call(3*s, history.Op{Kind: history.ReadStatus, Status: &history.Status{Submissions: 4, LastEvent: 4, UsedCPUs: map[string]float64{"n1": 2}}})
	h.call(18*s, history.Op{Kind: history.Update, Job: "later", Change: &history.Change{Held: new(false)}})
	h.read(3*s, "array", view(api.Job_RUNNING))
	h.read(17*s, "array", view(api.Job_SUCCEEDED))
	h.run(0, "task", 1, "n1", api.Attempt_SUCCEEDED, 2*s, 5*s, 0)
	h.run(0, "task", 2, "n1", api.Attempt_SUCCEEDED, 2*s, 6*s, 0)
	h.run(1, "map", 0, "n2", api.Attempt_SUCCEEDED, 3*s, 4*s, 0)
	author := h.run(1, "reduce", 0, "n2", api.Attempt_SUCCEEDED, 7*s, 8*s, 0)
	h.Final.Jobs[1].Output = &history.Output{Success: true, Digest: "right", Parts: 1, Authors: []string{author}}
	h.run(2, "task", 0, "n1", api.Attempt_SUCCEEDED, 20*s, 21*s, 0)
	h.addApplication()
	h.addWork()
	return h
}

func highPriority(state api.Job_State) history.JobView {
	return history.JobView{State: state, Queue: "default", Priority: api.Priority_HIGH}
}

func (h *story) raisePriority(at history.Time, outcome history.Outcome) {
	h.call(at, history.Op{Kind: history.Update, Job: "array", Change: &history.Change{Priority: api.Priority_HIGH}, Outcome: outcome})
}

func (h *story) keepPriorityHigh() {
	h.Ops = slices.DeleteFunc(h.Ops, func(op history.Op) bool { return op.Kind == history.Read && op.Call == 17*s })
	h.end(0, func(v *history.JobView) { v.Priority = api.Priority_HIGH })
}

func TestAGoodHistoryPassesAndEveryCheckLooksAtIt(t *testing.T) {
	h := goodStory()
	h.addWorkflow()
	h.addSchedule()
	results, violations := Judge(&h.History)
	if len(violations) > 0 {
		t.Fatalf("violations: %+v", violations)
	}
	for _, check := range results {
		if check.Examined == 0 {
			t.Errorf("%s examined nothing", check.Name)
		}
	}
}

func TestOddHistoriesThatBreakNoPromisePass(t *testing.T) {
	odd := map[string]func(*story){
		"a change in doubt never lands": func(h *story) { h.raisePriority(2*s, history.Unknown) },
		"a change in doubt lands long after its caller gave up": func(h *story) {
			h.raisePriority(2*s, history.Unknown)
			h.read(5*s, "array", highPriority(api.Job_RUNNING))
			h.keepPriorityHigh()
		},
		"a kill in doubt never lands":      func(h *story) { h.call(2*s, history.Op{Kind: history.Kill, Job: "array", Outcome: history.Unknown}) },
		"a submission in doubt made a job": func(h *story) { h.Ops[2].Outcome, h.Ops[2].ID = history.Unknown, "" },
		"a submission in doubt made none":  func(h *story) { h.call(2*s, history.Op{Kind: history.Submit, Job: "ghost", Outcome: history.Unknown}) },
		"a kill comes too late": func(h *story) {
			h.call(9*s, history.Op{Kind: history.Kill, Job: "count", Outcome: history.Refused, Reason: api.Error_WRONG_STATE})
		},
		"a task restarts after a long absence of its node": func(h *story) {
			h.interrupt(api.Attempt_NODE_LOST)
			h.fault(3*s, 12*s, history.Fault{Silenced: []string{"n1"}})
		},
		"two short absences add up": func(h *story) {
			h.interrupt(api.Attempt_NODE_LOST)
			h.fault(3*s, 5*s, history.Fault{Silenced: []string{"n1"}})
			h.fault(6*s, 9*s, history.Fault{Silenced: []string{"n1"}})
		},
		"the whole machine stands still": func(h *story) {
			h.interrupt(api.Attempt_NODE_LOST)
			h.Stalls = []history.Span{{Start: 3 * s, End: 11 * s}}
		},
		"a starved machine elects nobody": func(h *story) {
			h.fault(3*s, 33*s, history.Fault{Leaderless: true})
			h.Stalls = []history.Span{{Start: 4 * s, End: 5 * s}}
		},
		"a lost node's task runs on beside its rerun": func(h *story) {
			h.interrupt(api.Attempt_NODE_LOST)
			h.fault(3*s, 25*s, history.Fault{Silenced: []string{"n1"}})
			h.Runs[0].End = 25 * s
		},
		"a task restarts after a drain": func(h *story) {
			h.interrupt(api.Attempt_DRAINED)
			h.call(2*s, history.Op{Kind: history.Drain, Node: "n1", Outcome: history.Unknown})
		},
		"a queue's maximum is lowered under running tasks": func(h *story) {
			h.call(2500*time.Millisecond, history.Op{Kind: history.ApplyQueues, Queues: &history.Queues{Version: 2, MaxCPUs: map[string]float64{"default": 1}}})
		},
		"a failed job is retried": func(h *story) {
			h.read(9*s, "array", view(api.Job_FAILED))
			h.call(10*s, history.Op{Kind: history.Retry, Job: "array"})
			h.read(11*s, "array", view(api.Job_PREP))
		},
	}
	maps.Copy(odd, oddApplications)
	maps.Copy(odd, oddWork)
	for name, change := range oddWorkflows {
		odd[name] = func(h *story) {
			h.addWorkflow()
			change(h)
		}
	}
	for name, change := range oddSchedules {
		odd[name] = func(h *story) {
			h.addWorkflow()
			h.addSchedule()
			change(h)
		}
	}
	for name, change := range odd {
		t.Run(name, func(t *testing.T) {
			h := goodStory()
			change(h)
			if _, violations := Judge(&h.History); len(violations) > 0 {
				t.Errorf("violations: %+v", violations)
			}
		})
	}
}

// withMore adds to the good story before each case spoils it.
func withMore(cases []badHistory, additions ...func(*story)) (longer []badHistory) {
	for _, c := range cases {
		longer = append(longer, badHistory{c.check, c.name, c.says, func(h *story) {
			for _, add := range additions {
				add(h)
			}
			c.spoil(h)
		}})
	}
	return longer
}

func TestEveryCheckFailsOnBadHistories(t *testing.T) {
	ofWorkflows, ofSchedules := withMore(badWorkflows, (*story).addWorkflow), withMore(badSchedules, (*story).addWorkflow, (*story).addSchedule)
	proven := map[string]bool{}
	for _, c := range slices.Concat(badHistories, badApplications, badWork, ofWorkflows, ofSchedules) {
		proven[c.check] = true
		t.Run(c.check+"/"+c.name, func(t *testing.T) {
			h := goodStory()
			c.spoil(h)
			_, violations := Judge(&h.History)
			if !slices.ContainsFunc(violations, func(v Violation) bool { return v.Check == c.check && strings.Contains(v.Message, c.says) }) {
				t.Errorf("no violation of %s says %q: %+v", c.check, c.says, violations)
			}
		})
	}
	for _, check := range checks {
		if !proven[check.name] {
			t.Errorf("no bad history shows that %s can fail", check.name)
		}
	}
}

func TestViolationsAreCountedInFullAndListedInPart(t *testing.T) {
	h := goodStory()
	for range 3 * keptViolations {
		h.Crashes = append(h.Crashes, history.Crash{Member: "s1", Detail: "s1 ended"})
	}
	results, violations := Judge(&h.History)
	if counted := results[len(results)-1].Violations; counted != 3*keptViolations || len(violations) != keptViolations {
		t.Errorf("%d counted and %d listed", counted, len(violations))
	}
}
