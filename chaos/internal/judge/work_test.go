package judge

import (
	"slices"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/chaos/internal/content"
	"example.com/jobtracker/chaos/internal/history"
)

const (
	// The array's tasks both ran on n1, from 2s. The last job runs on n2 into the loss, which begins at 47s.
	firstTask, secondTask = "attempt_1_0001_t_000001_0", "attempt_1_0001_t_000002_0"
	lastTask              = "attempt_1_0009_t_000000_0"
)

func logRead(attempt string, size int64) history.LogRead {
	return history.LogRead{Attempt: attempt, ToEnd: true, Got: expected(content.Log(attempt, api.LogStream_STDOUT), 0, size)}
}

func (h *story) resultsOf(index int64, attempt string) history.TaskResults {
	task := history.TaskResults{Index: index, Attempt: attempt}
	for _, file := range h.Plans["array"].Files {
		bytes := expected(content.File(attempt, file.Path), 0, file.Size)
		task.Files = append(task.Files, history.FileRead{Path: file.Path, Declared: file.Declared, Listed: bytes, Got: bytes})
	}
	return task
}

func (h *story) addWork() {
	h.replan("array", func(p *history.Plan) {
		p.Files = []history.PlannedFile{{Path: "out", Size: 100, Declared: true}, {Path: "notes", Size: 10}}
	})
	h.replan("count", func(p *history.Plan) { p.Counters = map[string]int64{"Maps": 1} })
	for _, p := range []struct {
		attempt string
		at      history.Time
		size    int64
	}{{secondTask, 3 * s, 100}, {secondTask, 6 * s, 300}, {lastTask, 41 * s, 100}, {lastTask, 42 * s, 200}, {lastTask, 43 * s, 300}} {
		h.Prints = append(h.Prints, history.Print{Attempt: p.attempt, At: p.at, Bytes: [2]int64{p.size}})
	}
	reads := func() history.Reads {
		return history.Reads{
			Logs:     []history.LogRead{logRead(secondTask, 300)},
			Results:  []history.ResultRead{{Job: "array", Succeeded: []int64{2}, Tasks: []history.TaskResults{h.resultsOf(2, secondTask)}}},
			Counters: []history.CounterRead{{Job: "count", Counters: map[string]int64{"Maps": 1}}},
		}
	}
	h.Reads = reads()
	h.Pipes = []history.Pipe{{Job: "later", Size: 500, Got: expected(content.Input("later"), 0, 500)}}
	h.Loss = &history.Loss{Span: history.Span{Start: 47 * s, End: 48 * s}, Reads: reads(), Jobs: []history.Job{
		{Name: "last", Tasks: []history.Task{{Attempts: []history.Attempt{{ID: lastTask, Node: "n2"}}}}},
	}}
	results := &h.Loss.Reads.Results[0]
	results.Tasks = append(results.Tasks, h.resultsOf(1, firstTask))
	h.Loss.Reads.Logs = append(h.Loss.Reads.Logs, history.LogRead{})
	h.keepOfLog(1, lastTask, 200)
}

// keepOfLog leaves only the start of a log after the loss, and says so to its reader.
func (h *story) keepOfLog(read int, attempt string, size int64) {
	h.Loss.Reads.Logs[read] = logRead(attempt, size)
	h.Loss.Reads.Logs[read].Error = "the rest is missing"
}

// readTask and keptTask are the second task's results under faults, and after the loss.
func (h *story) readTask() *history.TaskResults { return &h.Reads.Results[0].Tasks[0] }
func (h *story) keptTask() *history.TaskResults { return &h.Loss.Reads.Results[0].Tasks[0] }

// awaitNotes has a reader told, at some time, that the second task's undeclared file is still to come.
func (h *story) awaitNotes(at history.Time) {
	h.Reads.Results[0].End, h.readTask().Files, h.readTask().Lacks = at, h.readTask().Files[:1], "one is on its way"
}

func (h *story) loseKeptFile(i int) {
	task := h.keptTask()
	task.Files, task.Lacks = slices.Delete(task.Files, i, i+1), "one is lost"
}

func (h *story) breakPipe() {
	h.Pipes[0].Got, h.Pipes[0].Error = expected(content.Input("later"), 0, 100), "exit status 1"
}

var oddWork = map[string]func(*story){
	"a reader is told that a log is cut short": func(h *story) {
		h.Reads.Logs[0] = logRead(secondTask, 50)
		h.Reads.Logs[0].Error = "the rest is missing"
	},
	"a live log is read to its present end": func(h *story) {
		h.Reads.Logs[0] = logRead(secondTask, 100)
		h.Reads.Logs[0].ToEnd = false
	},
	"a log is read from its middle": func(h *story) {
		h.Reads.Logs[0].Offset, h.Reads.Logs[0].Got = 70, expected(content.Log(secondTask, api.LogStream_STDOUT), 70, 230)
	},
	"a task is killed before it records its last print": func(h *story) { h.Reads.Logs[0] = logRead(secondTask, 350) },
	"a file is said to be on its way":                   func(h *story) { h.awaitNotes(7 * s) },
	"a listing fails":                                   func(h *story) { h.Reads.Results[0].Tasks, h.Reads.Results[0].Error = nil, "no leader" },
	"a node is wiped before its last bytes and its other files are owed": func(h *story) {
		h.fault(10*s, 11*s, history.Fault{Harmed: []string{"n1"}, SparesStore: true})
		h.keepOfLog(0, secondTask, 100)
		h.awaitNotes(7 * s)
		h.loseKeptFile(1)
	},
	"a node is wiped long after, with the store out of reach in between": func(h *story) {
		h.fault(4*s, 19*s, history.Fault{Kind: "full-store"})
		h.fault(25*s, 26*s, history.Fault{Harmed: []string{"n1"}, SparesStore: true})
		h.keepOfLog(0, secondTask, 0)
	},
	"a pipe breaks with its node": func(h *story) {
		h.breakPipe()
		h.fault(21*s, 22*s, history.Fault{Harmed: []string{"n1"}})
	},
}

var badWork = []badHistory{
	{"whole-logs", "a log ends early with no word", "whole at byte 100, and it printed 300", func(h *story) { h.Reads.Logs[0] = logRead(secondTask, 100) }},
	{"whole-logs", "so does one after the loss", "whole at byte 200", func(h *story) { h.Loss.Reads.Logs[1].Error = "" }},
	{"whole-logs", "bytes are skipped", "not those that it printed", func(h *story) {
		h.Reads.Logs[0].Got = expected(content.Log(secondTask, api.LogStream_STDOUT), 64, 300)
	}},
	{"whole-logs", "another attempt's log is given", "not those that it printed", func(h *story) { h.Reads.Logs[0].Got = logRead(firstTask, 300).Got }},
	{"whole-logs", "the streams are swapped", "of the STDERR", func(h *story) { h.Reads.Logs[0].Stream = api.LogStream_STDERR }},

	{"whole-results", "a loser's files are shown", "the winner of its task", func(h *story) { *h.readTask() = h.resultsOf(2, "attempt_1_0001_t_000002_1") }},
	{"whole-results", "a loser's bytes are given in the winner's name", "are not the 100", func(h *story) {
		h.readTask().Files[0].Got = h.resultsOf(2, "attempt_1_0001_t_000002_1").Files[0].Got
	}},
	{"whole-results", "a file is listed short", "listed wrongly", func(h *story) { h.readTask().Files[0].Listed.Size-- }},
	{"whole-results", "a file is left out with no word", "without [notes]", func(h *story) { h.readTask().Files = h.readTask().Files[:1] }},
	{"whole-results", "a shipped file is given back", "not a file that it made", func(h *story) {
		h.readTask().Files = append(h.readTask().Files, history.FileRead{Path: "cargo"})
	}},
	{"whole-results", "a task is left out", "left it out", func(h *story) { h.Reads.Results[0].Tasks = nil }},
	{"whole-results", "a task comes twice", "listed twice", func(h *story) { h.Reads.Results[0].Tasks = append(h.Reads.Results[0].Tasks, *h.readTask()) }},

	{"whole-counters", "a loser counts too", "map[Maps:2]", func(h *story) { h.Reads.Counters[0].Counters["Maps"]++ }},
	{"whole-counters", "they are gone after the loss", "map[]", func(h *story) { h.Loss.Reads.Counters[0].Counters = nil }},

	{"whole-pipes", "it ends early with status 0", "after 500 bytes of 501", func(h *story) { h.Pipes[0].Size++ }},
	{"whole-pipes", "bytes are skipped", "not those that went in", func(h *story) { h.Pipes[0].Got = expected(content.Input("later"), 1, 500) }},
	{"whole-pipes", "a failover breaks it", "left alone", func(h *story) {
		h.breakPipe()
		h.fault(20*s, 22*s, history.Fault{Kind: "kill-leader"})
	}},

	{"kept-outputs", "an output is lost, and the listing says so", "its out did not outlive node n1", func(h *story) { h.loseKeptFile(0) }},
	{"kept-outputs", "an output goes with a node that is wiped at once", "its out did not", func(h *story) {
		h.fault(6*s, 7*s, history.Fault{Harmed: []string{"n1"}})
		h.loseKeptFile(0)
	}},
	{"kept-outputs", "an output cannot be read", "damaged", func(h *story) { h.keptTask().Files[0].Error = "damaged" }},
	{"kept-outputs", "an output is cut short", "other bytes", func(h *story) { h.keptTask().Files[0].Got.Size-- }},
	{"kept-outputs", "another file is not stored in time", "its notes did not", func(h *story) {
		h.fault(12*s, 13*s, history.Fault{Harmed: []string{"n1"}})
		h.awaitNotes(7 * s)
		h.loseKeptFile(1)
	}},
	{"kept-outputs", "another file is listed, and then lost", "its notes did not", func(h *story) {
		h.fault(7*s, 8*s, history.Fault{Harmed: []string{"n1"}})
		h.loseKeptFile(1)
	}},
	{"kept-outputs", "a success just before the loss has no output", lastTask, func(h *story) {
		h.Plans["last"], h.Loss.Jobs[0].Tasks[0].Attempts[0].Outcome = h.Plans["array"], api.Attempt_SUCCEEDED
	}},
	{"kept-outputs", "no results are read", "not listed", func(h *story) { h.Loss.Reads.Results = nil }},
	{"kept-outputs", "the servers that are left do not answer", "no server leads", func(h *story) { h.Loss.Error = "no server leads" }},

	{"kept-logs", "a live log lacks more than its last 5 s", "200 bytes of STDOUT by 42.000s, and only 199", func(h *story) { h.keepOfLog(1, lastTask, 199) }},
	{"kept-logs", "a log is not sent once an outage is over", "only 100", func(h *story) {
		h.fault(4*s, 30*s, history.Fault{Silenced: []string{"n1"}})
		h.keepOfLog(0, secondTask, 100)
	}},
	{"kept-logs", "a log goes with a node that is wiped later", "only 100", func(h *story) {
		h.fault(11*s, 12*s, history.Fault{Harmed: []string{"n1"}})
		h.keepOfLog(0, secondTask, 100)
	}},
	{"kept-logs", "no logs are read", "only 0", func(h *story) { h.Loss.Reads.Logs = nil }},
}

func TestWhenTheStoreIsInReach(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*story)
		until  history.Time
	}{
		"nothing is wrong":               {func(*story) {}, 42 * s},
		"a fault on another node":        {func(h *story) { h.fault(44*s, 45*s, history.Fault{Silenced: []string{"n2"}, SparesStore: true}) }, 42 * s},
		"a fault on this node":           {func(h *story) { h.fault(44*s, 45*s, history.Fault{Silenced: []string{"n1"}, SparesStore: true}) }, 39 * s},
		"a fault on the servers":         {func(h *story) { h.fault(30*s, 40*s, history.Fault{}) }, 42 * s},
		"too short a recovery from that": {func(h *story) { h.fault(30*s, 41*s, history.Fault{}) }, 25 * s},
		"the node was wiped before":      {func(h *story) { h.fault(8*s, 9*s, history.Fault{Harmed: []string{"n1"}}) }, 42 * s},
		"the node is wiped":              {func(h *story) { h.fault(20*s, 21*s, history.Fault{Harmed: []string{"n1"}}) }, 15 * s},
		"the machine stands still":       {func(h *story) { h.Stalls = []history.Span{{Start: 40 * s, End: 41 * s}, {Start: 43 * s, End: 45 * s}} }, 39 * s},
		"an election that no fault caused": {func(h *story) {
			h.Roles = append(h.Roles, history.Role{At: 44 * s, Server: "s1", State: "leader", Term: 4})
		}, 39 * s},
		"the leader stops answering": {func(h *story) {
			h.Roles = append(h.Roles, history.Role{At: 30 * s, Server: "s2", State: "unreachable"})
		}, 25 * s},
		"short calms do not add up": {func(h *story) {
			for at := 20 * s; at < 47*s; at += 7 * s {
				h.fault(at, at+s, history.Fault{})
			}
		}, 15 * s},
	} {
		h := goodStory()
		c.change(h)
		if until := gather(&h.History).storedUntil("n1", 10*s); until != c.until {
			t.Errorf("%s: the store owes what was written until %v, not %v", name, until, c.until)
		}
	}
}
