package judge

import (
	"slices"

	"example.com/jobtracker/api"
	"example.com/jobtracker/chaos/internal/history"
)

// badHistory spoils the good story in one way, and names the check that must say so.
type badHistory struct {
	check, name, says string
	spoil             func(*story)
}

var badHistories = []badHistory{
	{"durability", "an acknowledged job is gone", "is gone", func(h *story) { h.call(4*s, history.Op{Kind: history.Submit, Job: "lost", ID: "job_1_0005"}) }},
	{"durability", "an ID is given out twice", "and then to", func(h *story) { h.call(4*s, history.Op{Kind: history.Submit, Job: "lost", ID: laterID}) }},

	{"deduplication", "a repeat gets a new ID", "its repeat as", func(h *story) { h.call(4*s, history.Op{Kind: history.Submit, Job: "array", ID: "job_1_0005"}) }},
	{"deduplication", "a repeat is not called one", "each told", func(h *story) { h.call(4*s, history.Op{Kind: history.Submit, Job: "array", ID: arrayID}) }},
	{"deduplication", "a retry doubles a job unseen", "exists 2 times", func(h *story) {
		h.Final.Jobs = append(h.Final.Jobs, history.Job{ID: "job_1_0005", Name: "array"})
	}},
	{"deduplication", "a failed submission made a job", "nothing had changed", func(h *story) { h.Ops[2].Outcome = history.TryAgain }},

	{"counters", "a reading lags", "from 4 to 4", func(h *story) {
		h.call(4*s, history.Op{Kind: history.ReadStatus, Status: &history.Status{Submissions: 3, LastEvent: 4}})
	}},
	{"counters", "a reading counts a repeat", "count of 5", func(h *story) {
		h.call(4*s, history.Op{Kind: history.ReadStatus, Status: &history.Status{Submissions: 5, LastEvent: 4}})
	}},
	{"counters", "the total is off", "5 submissions", func(h *story) { h.Final.Status.Submissions++ }},
	{"counters", "the queues' sum is off", "3 by the queues", func(h *story) { h.Final.QueueSubmissions-- }},

	{"linearizability", "a new job is not found", "refused as NOT_FOUND", func(h *story) {
		h.call(2*s, history.Op{Kind: history.Read, Job: "count", Outcome: history.Refused, Reason: api.Error_NOT_FOUND})
	}},
	{"linearizability", "a read misses a change", "this one: read by client from 3.000s", func(h *story) {
		h.raisePriority(2*s, history.OK)
		h.keepPriorityHigh()
	}},
	{"linearizability", "a change in doubt is seen and then unseen", "from 17.000s", func(h *story) {
		h.raisePriority(2*s, history.Unknown)
		h.read(5*s, "array", highPriority(api.Job_RUNNING))
	}},
	{"linearizability", "a change that failed lands", "HIGH", func(h *story) {
		h.raisePriority(4*s, history.TryAgain)
		h.keepPriorityHigh()
	}},
	{"linearizability", "a job goes back", "saw PREP", func(h *story) { h.read(4*s, "array", view(api.Job_PREP)) }},
	{"linearizability", "a killed job succeeds", "saw SUCCEEDED", func(h *story) {
		h.call(4*s, history.Op{Kind: history.Kill, Job: "array", Seen: &history.JobView{State: api.Job_RUNNING}})
	}},
	{"linearizability", "a kill does not show", "saw RUNNING", func(h *story) {
		h.call(2*s, history.Op{Kind: history.Kill, Job: "array", Seen: &history.JobView{State: api.Job_RUNNING}})
	}},
	{"linearizability", "a job that nobody killed is killed", "saw KILLED", func(h *story) { h.read(9*s, "count", view(api.Job_KILLED)) }},
	{"linearizability", "a held job runs", "saw RUNNING", func(h *story) {
		h.read(9*s, "later", history.JobView{State: api.Job_RUNNING, Queue: "default", Priority: api.Priority_NORMAL, Held: true})
	}},
	{"linearizability", "a job is changed after its end", "update by", func(h *story) { h.raisePriority(19*s, history.OK) }},
	{"linearizability", "a job that succeeded is retried", "retry by", func(h *story) { h.call(19*s, history.Op{Kind: history.Retry, Job: "array"}) }},
	{"linearizability", "old queues are read", "version 0", func(h *story) { h.call(4*s, history.Op{Kind: history.ReadQueues, Queues: &history.Queues{}}) }},
	{"linearizability", "the event cursor goes back", "number 2, after", func(h *story) {
		h.call(4*s, history.Op{Kind: history.ReadStatus, Status: &history.Status{Submissions: 4, LastEvent: 2}})
	}},
	{"linearizability", "job numbers go back", "new job with number 2", func(h *story) { h.Ops[2].Call, h.Ops[2].Return = 2*s, 2*s }},

	{"one-success", "two attempts succeed", "with 2 successes", func(h *story) { h.run(0, "task", 1, "n2", api.Attempt_SUCCEEDED, 9*s, 10*s, 0) }},
	{"one-success", "a success never ran", "never ran", func(h *story) { h.Runs = h.Runs[1:] }},
	{"one-success", "a success was cut short", "never ran to a good end", func(h *story) { h.Runs[0].Exit = nil }},
	{"one-success", "a task is skipped", "not 3", func(h *story) { h.replan("array", func(p *history.Plan) { p.Tasks = 3 }) }},
	{"one-success", "an attempt starts twice", "started 2 times", func(h *story) { h.Runs = append(h.Runs, h.Runs[0]) }},
	{"one-success", "an attempt is forgotten", "knows nothing", func(h *story) {
		h.Runs = append(h.Runs, history.Run{Attempt: "attempt_1_0001_t_000001_1"})
	}},
	{"one-success", "a task that allows no rerun runs again", "allows no rerun", func(h *story) {
		h.replan("array", func(p *history.Plan) { p.NoRerun = true })
		h.interrupt(api.Attempt_NODE_LOST)
	}},

	{"output", "the answer is wrong", "wrong answer", func(h *story) { h.Final.Jobs[1].Output.Digest = "wrong" }},
	{"output", "the marker is missing", "no _SUCCESS", func(h *story) { h.Final.Jobs[1].Output.Success = false }},
	{"output", "a loser's file is published", "the winners are", func(h *story) { h.Final.Jobs[1].Output.Authors[0] = "attempt_1_0002_r_000000_1" }},
	{"output", "a killed job publishes", "is published", func(h *story) { h.Final.Jobs[1].State = api.Job_KILLED }},

	{"restarts", "an election restarts a task", "NODE_LOST", func(h *story) {
		h.interrupt(api.Attempt_NODE_LOST)
		h.fault(3*s, 13*s, history.Fault{Kind: "kill-majority"})
	}},
	{"restarts", "a short absence restarts a task", "NODE_LOST", func(h *story) {
		h.interrupt(api.Attempt_NODE_LOST)
		h.fault(3*s, 5*s, history.Fault{Silenced: []string{"n1"}})
	}},
	{"restarts", "another node was away", "NODE_LOST", func(h *story) {
		h.interrupt(api.Attempt_NODE_LOST)
		h.fault(3*s, 13*s, history.Fault{Silenced: []string{"n2"}})
	}},
	{"restarts", "its node was away only later", "NODE_LOST", func(h *story) {
		h.interrupt(api.Attempt_NODE_LOST)
		h.fault(20*s, 30*s, history.Fault{Silenced: []string{"n1"}})
	}},
	{"restarts", "a time limit goes off early", "TIME_LIMIT", func(h *story) { h.interrupt(api.Attempt_TIME_LIMIT) }},
	{"restarts", "nobody drained the node", "DRAINED", func(h *story) { h.interrupt(api.Attempt_DRAINED) }},
	{"restarts", "the queue allows no preemption", "PREEMPTED", func(h *story) { h.interrupt(api.Attempt_PREEMPTED) }},
	{"restarts", "nobody killed the job", "KILLED", func(h *story) { h.interrupt(api.Attempt_KILLED) }},
	{"restarts", "a task fails that was not meant to", "EXIT_CODE", func(h *story) { h.interrupt(api.Attempt_EXIT_CODE) }},
	{"restarts", "output is lost with no fault", "OUTPUT_LOST", func(h *story) { h.interrupt(api.Attempt_OUTPUT_LOST) }},
	{"restarts", "a retry is withheld", "with 1 retries", func(h *story) {
		h.replan("array", func(p *history.Plan) { p.Retries = 1 })
		task := &h.Final.Jobs[0].Tasks[0]
		task.State, task.Attempts[0].Outcome, h.Runs[0].Exit = api.Task_FAILED, api.Attempt_EXIT_CODE, new(history.ExitOnPurpose)
	}},

	{"capacity", "a node is overfull", "3 CPUs ran on node n1", func(h *story) { h.Final.Jobs[1].Tasks[0].Attempts[0].Node = "n1" }},
	{"capacity", "a queue is overfull", "whose maximum was 2", func(h *story) { h.Ops[0].Queues.MaxCPUs["default"] = 2 }},
	{"capacity", "a lowered maximum is ignored", "whose maximum was 2", func(h *story) {
		h.call(s/2, history.Op{Kind: history.ApplyQueues, Queues: &history.Queues{Version: 2, MaxCPUs: map[string]float64{"default": 2}}})
	}},
	{"capacity", "an array runs too wide", "allows 1", func(h *story) { h.replan("array", func(p *history.Plan) { p.MaxParallel = 1 }) }},
	{"capacity", "the ledger is overfull", "2.5 CPUs placed", func(h *story) {
		h.call(4*s, history.Op{Kind: history.ReadStatus, Status: &history.Status{Submissions: 4, LastEvent: 4, UsedCPUs: map[string]float64{"n2": 2.5}}})
	}},

	{"order", "a held job starts", "was held", func(h *story) { h.Runs[4].Start = 10 * s }},
	{"order", "a dependent starts early", "still ran", func(h *story) { h.Runs[1].End = 21 * s }},
	{"order", "a dependent runs on the wrong outcome", "wait for FAILURE", func(h *story) {
		h.replan("later", func(p *history.Plan) { p.Condition = api.Dependency_FAILURE })
	}},

	{"events", "a silent gap", "no gap", func(h *story) { h.Watchers[1].Events = slices.Delete(h.Watchers[1].Events, 2, 3) }},
	{"events", "a repeat", "no gap", func(h *story) { h.Watchers[1].Events[3] = h.Watchers[1].Events[2] }},
	{"events", "listeners disagree", "event 2 is", func(h *story) { h.Watchers[1].Events[1].Held = true }},
	{"events", "the last is never heard", "heard 7 events of 8", func(h *story) { h.Watchers[1].Events = h.Watchers[1].Events[:7] }},
	{"events", "a stream is refused", "ended after", func(h *story) { h.Watchers[1].Error = "events no longer kept" }},
	{"events", "a change has no event", "the events leave", func(h *story) { h.Final.Jobs[1].Held = true }},
	{"events", "a job is added twice", "added once", func(h *story) { h.Watchers[0].Events[4].Type = api.Event_JOB_ADDED }},

	{"credentials", "a revoked token works", "was let in", func(h *story) { h.Unauthenticated[0].Outcome, h.Unauthenticated[0].Reason = history.OK, 0 }},
	{"credentials", "a good token does not", "its token is good", func(h *story) {
		h.call(4*s, history.Op{Kind: history.ReadStatus, Outcome: history.Refused, Reason: api.Error_UNAUTHENTICATED})
	}},

	{"replicas", "states differ", "at index 9", func(h *story) { h.Hashes[1].Sum = "ab" }},
	{"replicas", "two lead in one term", "both led", func(h *story) { h.Roles[1].Term = 2 }},

	{"orphans", "a process is left", "still there", func(h *story) { h.Final.Survivors = []string{h.Runs[0].Attempt} }},
	{"orphans", "a child outlives its job", "was alive at 19", func(h *story) {
		h.Runs = append(h.Runs, history.Run{Attempt: h.Runs[0].Attempt, Detached: true, Span: history.Span{Start: 2 * s, End: 19 * s}})
	}},

	{"progress", "a job never ends", "still RUNNING", func(h *story) { h.end(2, func(v *history.JobView) { v.State = api.Job_RUNNING }) }},
	{"progress", "a good job fails", "no good reason", func(h *story) { h.end(2, func(v *history.JobView) { v.State = api.Job_FAILED }) }},
	{"progress", "a job is killed unasked", "no good reason", func(h *story) { h.end(2, func(v *history.JobView) { v.State = api.Job_KILLED }) }},
	{"progress", "a node stays away", "n1 is lost", func(h *story) { h.Final.Unsettled = []string{"node n1 is lost"} }},
	{"progress", "nobody takes over", "no server took over", func(h *story) { h.fault(3*s, 33*s, history.Fault{Leaderless: true}) }},
	{"progress", "CPUs leak", "still taken", func(h *story) { h.Final.Status.UsedCPUs["n1"] = 1 }},
	{"progress", "the cluster never returns", "could not be read", func(h *story) { h.Final = history.Final{} }},
	{"progress", "nothing was tested", "no submission", func(h *story) { h.Ops, h.Runs, h.Final.Jobs = nil, nil, nil }},

	{"crashes", "a server dies", "panic", func(h *story) { h.Crashes = []history.Crash{{Member: "s1", Detail: "s1 ended: panic"}} }},
}
