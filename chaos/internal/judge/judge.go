// Package judge decides, from a history alone, whether the cluster kept its guarantees.
//
// A slow machine must not cause a false alarm. So a check compares the order of events, and not their speed,
// wherever it can; and a call whose outcome is unknown may take effect at any later time, or never.
package judge

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"example.com/jobtracker/chaos/internal/history"
)

// Violation is one broken promise.
type Violation struct {
	Check   string `json:"check"`
	Message string `json:"message"`
	// Seconds is when it showed, from the start of the run.
	Seconds float64 `json:"seconds"`
}

// Check is how one promise fared. If it examined nothing, the run did not test it.
type Check struct {
	Name       string `json:"name"`
	Promise    string `json:"promise"`
	Examined   int    `json:"examined"`
	Unit       string `json:"unit"`
	Violations int    `json:"violations"`
}

// keptViolations bounds the list for each check, since one fault can break a promise thousands of times.
const keptViolations = 20

var checks = []struct {
	name, promise, unit string
	run                 func(*checker)
}{
	{"durability", "no acknowledged job is lost", "jobs", durability},
	{"deduplication", "a repeated submission is one job", "submissions", deduplication},
	{"counters", "counters equal the jobs accepted", "readings", counters},
	{"linearizability", "every server gives the latest truth", "calls", linearizability},
	{"one-success", "a task succeeds once, and really ran", "tasks", oneSuccess},
	{"output", "only winners' output is published", "MapReduce jobs", output},
	{"whole-logs", "a log given as whole has every byte", "readings", wholeLogs},
	{"whole-results", "results are the winner's, and whole", "tasks' results", wholeResults},
	{"whole-counters", "only winners count, and once", "readings", wholeCounters},
	{"whole-pipes", "run passes every byte, once", "pipes", wholePipes},
	{"kept-outputs", "outputs outlive their nodes", "files", keptOutputs},
	{"kept-logs", "so do logs, but for their last 5 s", "logs", keptLogs},
	{"applications", "masters' grants and news are exact", "calls of masters", applications},
	{"restarts", "no task restarts without cause", "attempts", restarts},
	{"capacity", "no node or queue passes its limit", "starts and readings", capacity},
	{"order", "holds and dependencies are obeyed", "jobs", order},
	{"slots", "a slot has one job at most, on record", "slots", slots},
	{"overlap", "runs that may not overlap do not", "runs", runsApart},
	{"workflows", "a workflow is whole, and ends rightly", "workflows", workflows},
	{"needs", "a step waits for what it needs", "starts of steps", needs},
	{"inputs", "a step gets its needs' outputs", "attempts of steps", inputs},
	{"events", "all listeners hear the same, in order", "events", events},
	{"credentials", "only good tokens are let in", "calls without one", credentials},
	{"replicas", "equal states, and one leader a term", "comparisons", replicas},
	{"orphans", "no process outlives its job", "processes", orphans},
	{"progress", "all ends rightly once faults stop", "jobs", progress},
	{"crashes", "no member ends by itself", "members", crashes},
}

// Judge runs every check.
func Judge(h *history.History) ([]Check, []Violation) {
	facts := gather(h)
	results, violations := make([]Check, len(checks)), []Violation{}
	for i, c := range checks {
		t := &checker{facts: facts, Check: Check{Name: c.name, Promise: c.promise, Unit: c.unit}}
		c.run(t)
		slices.SortFunc(t.found, func(a, b Violation) int {
			return cmp.Or(cmp.Compare(a.Seconds, b.Seconds), cmp.Compare(a.Message, b.Message))
		})
		t.Violations = len(t.found)
		results[i], violations = t.Check, append(violations, t.found[:min(len(t.found), keptViolations)]...)
	}
	return results, violations
}

// checker is one check at work.
type checker struct {
	*facts
	Check
	found []Violation
}

func (t *checker) fail(at history.Time, format string, args ...any) {
	t.found = append(t.found, Violation{Check: t.Name, Message: fmt.Sprintf(format, args...), Seconds: at.Round(time.Millisecond).Seconds()})
}

// facts is a history with the indexes that checks share.
type facts struct {
	*history.History
	work
	// opsOn holds the calls about each job, by its name, in the order in which they began.
	opsOn  map[string][]*history.Op
	ofKind map[history.Kind][]*history.Op
	named  map[string][]*history.Job
	// runsOf holds the processes of each attempt.
	runsOf   map[string][]*history.Run
	attempts []attempt
	// attemptsOf holds each job's attempts, by its ID.
	attemptsOf map[string][]attempt
	// callsBy holds the calls in the name of each master's attempt, in order.
	callsBy map[string][]*history.MasterCall
	// events is the most that any listener heard. eventsOf holds each job's, by its ID.
	events   []history.Event
	eventsOf map[string][]history.Event
	// stepsOf holds each workflow's, by its ID.
	stepsOf map[string][]*history.Job
}

// attempt joins the tracker's account of an attempt with the attempt's own.
type attempt struct {
	*history.Attempt
	job  *history.Job
	task *history.Task
	// run is its main process, or nil if it has none or never started it.
	run *history.Run
}

func gather(h *history.History) *facts {
	f := &facts{
		History: h, work: gatherWork(h), opsOn: map[string][]*history.Op{}, ofKind: map[history.Kind][]*history.Op{},
		named: map[string][]*history.Job{}, runsOf: map[string][]*history.Run{}, attemptsOf: map[string][]attempt{},
		callsBy: map[string][]*history.MasterCall{}, eventsOf: map[string][]history.Event{}, stepsOf: map[string][]*history.Job{},
	}
	for _, w := range h.Watchers {
		if len(w.Events) > len(f.events) {
			f.events = w.Events
		}
	}
	for _, event := range f.events {
		f.eventsOf[event.ID] = append(f.eventsOf[event.ID], event)
	}
	ops := make([]*history.Op, len(h.Ops))
	for i := range h.Ops {
		ops[i] = &h.Ops[i]
	}
	slices.SortStableFunc(ops, func(a, b *history.Op) int { return cmp.Compare(a.Call, b.Call) })
	for _, op := range ops {
		f.ofKind[op.Kind] = append(f.ofKind[op.Kind], op)
		if op.Job != "" {
			f.opsOn[op.Job] = append(f.opsOn[op.Job], op)
		}
	}
	for i := range h.Runs {
		f.runsOf[h.Runs[i].Attempt] = append(f.runsOf[h.Runs[i].Attempt], &h.Runs[i])
	}
	for i, call := range h.MasterCalls {
		f.callsBy[call.Attempt] = append(f.callsBy[call.Attempt], &h.MasterCalls[i])
	}
	for i := range h.Final.Jobs {
		job := &h.Final.Jobs[i]
		f.named[job.Name] = append(f.named[job.Name], job)
		if job.WorkflowID != "" {
			f.stepsOf[job.WorkflowID] = append(f.stepsOf[job.WorkflowID], job)
		}
		for j := range job.Tasks {
			task := &job.Tasks[j]
			for k := range task.Attempts {
				a := attempt{Attempt: &task.Attempts[k], job: job, task: task}
				if main := f.mainRuns(a.ID); len(main) > 0 {
					a.run = main[0]
				}
				f.attempts, f.attemptsOf[job.ID] = append(f.attempts, a), append(f.attemptsOf[job.ID], a)
			}
		}
	}
	return f
}

func (f *facts) mainRuns(attemptID string) []*history.Run {
	return slices.DeleteFunc(slices.Clone(f.runsOf[attemptID]), func(run *history.Run) bool { return run.Detached })
}

// callsOn returns the calls about a job. Those about a workflow are about its steps too.
func (f *facts) callsOn(job string) []*history.Op {
	if workflow := f.Plans[job].Workflow; workflow != "" {
		return f.opsOn[workflow]
	}
	return f.opsOn[job]
}

// first returns the earliest call about a job that matches and may have taken effect, or nil.
func (f *facts) first(job string, match func(*history.Op) bool) *history.Op {
	for _, op := range f.callsOn(job) {
		if op.Possible() && match(op) {
			return op
		}
	}
	return nil
}

// mayHave reports whether a call of some kind may have taken effect on a job.
func (f *facts) mayHave(job string, kind history.Kind) bool {
	return f.first(job, func(op *history.Op) bool { return op.Kind == kind }) != nil
}

// submitted returns a time before which a job did not exist.
func (f *facts) submitted(job string) history.Time {
	if ops := f.callsOn(job); len(ops) > 0 {
		return ops[0].Call
	}
	if jobs := f.named[job]; len(jobs) > 0 && f.Plans[job].Schedule != "" {
		return max(f.timeOf(slotOf(jobs[0]))-clockSlack, 0)
	}
	return 0
}

// when returns the best time to show for an attempt.
func (f *facts) when(a attempt) history.Time {
	if a.run != nil {
		return a.run.End
	}
	return f.submitted(a.job.Name)
}

func seconds(t history.Time) string { return fmt.Sprintf("%.3fs", t.Seconds()) }
