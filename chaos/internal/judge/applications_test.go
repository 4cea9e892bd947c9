package judge

import (
	"fmt"
	"slices"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/chaos/internal/history"
)

const (
	firstMaster, secondMaster = "attempt_1_0004_m_000000_0", "attempt_1_0004_m_000000_1"
	application               = 3
)

// The places of the calls that addApplication makes.
const (
	grantToFirst = iota
	firstIsRefused
	askInDoubt
	grantToSecond
	endsAreTold
	secondFinishes
)

func containerID(index int64) string {
	return fmt.Sprintf("attempt_1_0004_c_%06d_%d", index, min(index, 1))
}

func told(index int64, outcome api.Attempt_Outcome) history.Container {
	return history.Container{Index: index, Ask: "work", Attempt: containerID(index), Node: "n2", Outcome: outcome}
}

// container runs on n2. Container 0 is the first master's, and the others are the second's.
func (h *story) container(index int64, outcome api.Attempt_Outcome, start, end history.Time) {
	state, exit := api.Task_KILLED, -1
	if outcome == api.Attempt_SUCCEEDED {
		state, exit = api.Task_SUCCEEDED, 0
	}
	h.run(application, containerStage, index, "n2", outcome, start, end, exit)
	task := h.task(index)
	task.State, task.Attempts[0].ID, h.Runs[len(h.Runs)-1].Attempt = state, containerID(index), containerID(index)
}

func (h *story) task(container int64) *history.Task {
	return &h.Final.Jobs[application].Tasks[1+container]
}

func (h *story) masters() []history.Attempt { return h.Final.Jobs[application].Tasks[0].Attempts }

func (h *story) runOf(attempt string) *history.Run {
	return &h.Runs[slices.IndexFunc(h.Runs, func(run history.Run) bool { return run.Attempt == attempt })]
}

func (h *story) masterCall(attempt string, at history.Time, call history.MasterCall) {
	call.Attempt, call.Call, call.Return = attempt, at, at+10*time.Millisecond
	if call.Outcome == "" {
		call.Outcome = history.OK
	}
	h.MasterCalls = append(h.MasterCalls, call)
}

// addApplication has a first master exit without finishing, and leave a container. The second gets two, releases one, and finishes.
func (h *story) addApplication() {
	h.Plans["application"] = history.Plan{Queue: "default", Priority: api.Priority_NORMAL, CPUs: 0.5, ContainerCPUs: 1, Retries: 1, Expect: api.Job_SUCCEEDED}
	h.run(application, masterStage, 0, "n1", api.Attempt_EXIT_CODE, 22*s, 24*s, 0)
	h.run(application, masterStage, 0, "n1", api.Attempt_SUCCEEDED, 25*s, 30*s, 0)
	h.container(0, api.Attempt_KILLED, 23*s, 25*s)
	h.container(1, api.Attempt_SUCCEEDED, 26*s, 27*s)
	h.container(2, api.Attempt_KILLED, 26*s, 28*s)
	work := func(count int64) map[string]int64 { return map[string]int64{"work": count} }
	h.masterCall(firstMaster, 23*s, history.MasterCall{Kind: history.Allocate, Asks: work(1), Granted: []history.Container{told(0, 0)}})
	h.masterCall(firstMaster, 26*s, history.MasterCall{Kind: history.Finish, State: api.Job_FAILED, Outcome: history.Refused, Reason: api.Error_WRONG_STATE})
	h.masterCall(secondMaster, 25*s, history.MasterCall{Kind: history.Allocate, Asks: work(2), Outcome: history.Unknown})
	h.masterCall(secondMaster, 26*s, history.MasterCall{Kind: history.Allocate, Asks: work(2), Granted: []history.Container{told(1, 0), told(2, 0)}})
	h.masterCall(secondMaster, 28*s, history.MasterCall{
		Kind: history.Allocate, Asks: work(0), Release: []int64{2}, Ended: []history.Container{told(1, api.Attempt_SUCCEEDED), told(2, api.Attempt_KILLED)},
	})
	h.masterCall(secondMaster, 29*s, history.MasterCall{Kind: history.Finish, State: api.Job_SUCCEEDED})
}

var oddApplications = map[string]func(*story){
	"a master never hears of its last grant": func(h *story) {
		h.masterCall(secondMaster, 28*s+s/2, history.MasterCall{Kind: history.Allocate, Asks: map[string]int64{"work": 1}, Outcome: history.Unknown})
		h.container(3, api.Attempt_KILLED, 29*s, 30*s)
	},
	"a master never hears that it has finished": func(h *story) {
		h.MasterCalls[secondFinishes].Outcome, h.runOf(secondMaster).Exit = history.Unknown, nil
		h.Final.Jobs[application].Tasks[0].State, h.masters()[1].Outcome = api.Task_KILLED, api.Attempt_NODE_LOST
		h.fault(29*s, 31*s, history.Fault{Harmed: []string{"n1"}})
	},
	"a call in the name of a master that has gone is left in doubt": func(h *story) {
		h.MasterCalls[firstIsRefused].Outcome, h.MasterCalls[firstIsRefused].Reason = history.Unknown, 0
	},
	"a master's last answer arrives after its successor has started": func(h *story) {
		h.MasterCalls[grantToFirst].Return = 27 * s
	},
	"a released container runs on while its node is lost": func(h *story) {
		h.fault(20*s, 35*s, history.Fault{Silenced: []string{"n2"}})
		h.runOf(containerID(2)).End = 35 * s
		h.read(31*s, "application", view(api.Job_SUCCEEDED))
	},
}

var badApplications = []badHistory{
	{"applications", "a grant is told twice", "repeated, skipped", func(h *story) { h.MasterCalls[endsAreTold].Granted = []history.Container{told(2, 0)} }},
	{"applications", "a grant is never told", "repeated, skipped", func(h *story) { h.MasterCalls[grantToSecond].Granted = []history.Container{told(2, 0)} }},
	{"applications", "a master inherits a container", "repeated, skipped", func(h *story) { h.MasterCalls[grantToSecond].Granted[0] = told(0, 0) }},
	{"applications", "a grant names the wrong node", "on n1", func(h *story) { h.MasterCalls[grantToSecond].Granted[0].Node = "n1" }},
	{"applications", "a repeated ask gets more", "had asked for 1", func(h *story) {
		h.MasterCalls[askInDoubt].Asks["work"], h.MasterCalls[grantToSecond].Asks["work"] = 1, 1
	}},
	{"applications", "a container runs unasked and untold", "asked for 0 more", func(h *story) { h.container(3, api.Attempt_KILLED, 29*s, 30*s) }},
	{"applications", "an end is told twice", "twice, or before", func(h *story) {
		h.MasterCalls[grantToSecond].Ended = h.MasterCalls[endsAreTold].Ended
	}},
	{"applications", "an end is told with no grant", "twice, or before", func(h *story) {
		h.MasterCalls[grantToFirst].Granted, h.MasterCalls[grantToFirst].Ended = nil, []history.Container{told(0, api.Attempt_KILLED)}
	}},
	{"applications", "an end is told wrongly", "listed as KILLED", func(h *story) { h.MasterCalls[endsAreTold].Ended[1].Outcome = api.Attempt_SUCCEEDED }},
	{"applications", "an end is told early", "after its master had heard", func(h *story) { h.runOf(containerID(2)).End = 29 * s }},
	{"applications", "a container is tried again", "tried again, as", func(h *story) {
		h.run(application, containerStage, 0, "n2", api.Attempt_SUCCEEDED, 28*s, 29*s, 0)
	}},
	{"applications", "a superseded master is obeyed", "had taken its place", func(h *story) {
		h.MasterCalls[firstIsRefused].Outcome, h.MasterCalls[firstIsRefused].Reason = history.OK, 0
	}},
	{"applications", "a refused master is obeyed again", "told to exit", func(h *story) {
		h.masterCall(secondMaster, 27*s, history.MasterCall{Kind: history.Register, Outcome: history.Refused, Reason: api.Error_WRONG_STATE})
	}},
	{"applications", "a killed job's master is obeyed", "had been killed", func(h *story) {
		h.call(27*s, history.Op{Kind: history.Kill, Job: "application", Seen: &history.JobView{State: api.Job_RUNNING}})
		h.end(application, func(v *history.JobView) { v.State = api.Job_KILLED })
	}},
	{"applications", "a failover loses a master's cursor", "refused as INVALID", func(h *story) {
		h.MasterCalls[askInDoubt].Outcome, h.MasterCalls[askInDoubt].Reason = history.Refused, api.Error_INVALID
	}},
	{"applications", "a master's word is overruled", "as FAILED, and", func(h *story) { h.MasterCalls[secondFinishes].State = api.Job_FAILED }},
	{"applications", "a master that finished is tried again", "and was tried again", func(h *story) {
		h.masterCall(firstMaster, 24*s, history.MasterCall{Kind: history.Finish, State: api.Job_SUCCEEDED})
	}},
	{"applications", "a silent exit is a success", "never finished", func(h *story) { h.masters()[0].Outcome = api.Attempt_SUCCEEDED }},
	{"applications", "an application succeeds by itself", "no master said so", func(h *story) { h.MasterCalls = h.MasterCalls[:secondFinishes] }},

	{"restarts", "a container is stopped unreleased", containerID(2) + " ended as KILLED", func(h *story) { h.MasterCalls[endsAreTold].Release = nil }},
	{"restarts", "a master that finished counts as failed", "EXIT_CODE", func(h *story) { h.masters()[1].Outcome = api.Attempt_EXIT_CODE }},
	{"restarts", "a master's retry is withheld", "master 0 of", func(h *story) { h.Final.Jobs[application].Tasks[0].State = api.Task_FAILED }},
	{"capacity", "containers take no room", "2.5 CPUs ran on node n2", func(h *story) { h.masters()[1].Node = "n2" }},
	{"orphans", "a container outlives its application", "was alive at 32", func(h *story) {
		h.read(31*s, "application", view(api.Job_SUCCEEDED))
		h.runOf(containerID(0)).End = 32 * s
	}},
	{"orphans", "a container outlives its application, and its node is lost only later", "was alive at 32", func(h *story) {
		h.read(31*s, "application", view(api.Job_SUCCEEDED))
		h.runOf(containerID(0)).End = 32 * s
		h.fault(33*s, 43*s, history.Fault{Silenced: []string{"n2"}})
	}},
	{"progress", "an application never ends", "(application) is still", func(h *story) {
		h.end(application, func(v *history.JobView) { v.State = api.Job_RUNNING })
	}},
}
