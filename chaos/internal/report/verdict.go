// Package report turns a history into a verdict, and shows that as text, as JSON and as a page with a timeline.
package report

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"example.com/jobtracker/chaos/internal/history"
	"example.com/jobtracker/chaos/internal/judge"
	"example.com/jobtracker/internal/base/terminal"
	"example.com/jobtracker/internal/model/describe"
)

// Verdict is the result of a run. Its JSON form is for scripts.
type Verdict struct {
	Passed bool `json:"passed"`
	// Inconclusive says that no violation was found, but that most faults never took effect. That is no pass.
	Inconclusive bool    `json:"inconclusive"`
	Seed         uint64  `json:"seed"`
	Servers      int     `json:"servers"`
	Nodes        int     `json:"nodes"`
	Seconds      float64 `json:"seconds"`
	// SettleSeconds runs from the end of the last fault until all had ended and been read.
	SettleSeconds float64 `json:"settle_seconds"`
	// Stalls counts the times that the harness itself waited an election timeout for a processor.
	Stalls int `json:"stalls"`

	JobsAcknowledged int `json:"jobs_acknowledged"`
	TasksStarted     int `json:"tasks_started"`
	Calls            int `json:"calls"`
	CallsInDoubt     int `json:"calls_in_doubt"`
	// Leaders counts the terms in which a server was seen to lead.
	Leaders int `json:"leaders"`

	FaultsApplied       int     `json:"faults_applied"`
	FaultsWithoutEffect int     `json:"faults_without_effect"`
	FaultsSkipped       int     `json:"faults_skipped"`
	Faults              []Fault `json:"faults"`
	Failover            Spread  `json:"failover_ms"`

	Checks     []judge.Check     `json:"checks"`
	Violations []judge.Violation `json:"violations"`
	// Report is the folder with the history, the timeline and the members' logs, if there is one.
	Report string `json:"report"`
}

// Fault is one fault, with times in seconds from the start of the run.
type Fault struct {
	Kind       string         `json:"kind"`
	Class      string         `json:"class"`
	Targets    []string       `json:"targets"`
	Start      float64        `json:"start"`
	End        float64        `json:"end"`
	Effect     history.Effect `json:"effect"`
	Evidence   string         `json:"evidence"`
	FailoverMS int64          `json:"failover_ms,omitempty"`
}

// Spread sums up some whole numbers.
type Spread struct {
	Count  int   `json:"count"`
	Min    int64 `json:"min"`
	Median int64 `json:"median"`
	P90    int64 `json:"p90"`
	Max    int64 `json:"max"`
}

func spreadOf(values []int64) Spread {
	if len(values) == 0 {
		return Spread{}
	}
	slices.Sort(values)
	rank := func(percent int) int64 { return values[(len(values)*percent+99)/100-1] }
	return Spread{Count: len(values), Min: values[0], Median: rank(50), P90: rank(90), Max: rank(100)}
}

func seconds(t time.Duration) float64 { return float64(t.Milliseconds()) / 1000 }

// Judge gives the verdict on a history.
func Judge(h *history.History) *Verdict {
	v := &Verdict{
		Seed: h.Setup.Seed, Servers: len(h.Setup.Servers), Nodes: len(h.Setup.Nodes), Calls: len(h.Ops),
		Seconds: seconds(h.Healed), SettleSeconds: seconds(h.Final.At - h.Healed), Stalls: len(h.Stalls), Faults: []Fault{},
	}
	v.Checks, v.Violations = judge.Judge(h)
	jobs, terms := map[string]bool{}, map[uint64]bool{}
	for _, op := range h.Ops {
		if op.Kind == history.Submit && op.Outcome == history.OK {
			jobs[op.ID] = true
		} else if op.Outcome == history.Unknown {
			v.CallsInDoubt++
		}
	}
	for _, role := range h.Roles {
		if role.State == "leader" {
			terms[role.Term] = true
		}
	}
	for _, run := range h.Runs {
		if !run.Detached {
			v.TasksStarted++
		}
	}
	v.JobsAcknowledged, v.Leaders = len(jobs), len(terms)
	var failovers []int64
	for _, f := range slices.SortedStableFunc(slices.Values(h.Faults), func(a, b history.Fault) int { return int(a.Start - b.Start) }) {
		switch f.Effect {
		case history.Applied:
			v.FaultsApplied++
		case history.NoEffect:
			v.FaultsWithoutEffect++
		default:
			v.FaultsSkipped++
		}
		fault := Fault{Kind: f.Kind, Class: f.Class, Targets: f.Targets, Start: seconds(f.Start), End: seconds(f.End), Effect: f.Effect, Evidence: f.Evidence}
		if f.Failover > 0 {
			fault.FailoverMS = max(f.Failover.Milliseconds(), 1)
			failovers = append(failovers, fault.FailoverMS)
		}
		v.Faults = append(v.Faults, fault)
	}
	v.Failover = spreadOf(failovers)
	v.Inconclusive = len(v.Violations) == 0 && 2*v.FaultsApplied < len(v.Faults)
	v.Passed = len(v.Violations) == 0 && !v.Inconclusive
	return v
}

// shownLines bounds each list in the text, so that it fits a screen.
const shownLines = 5

// WriteText prints the verdict for a person.
func (v *Verdict) WriteText(w io.Writer) error {
	screen := terminal.For(w)
	var text strings.Builder
	for _, c := range v.Checks {
		mark, colour, count := "ok  ", terminal.Green, fmt.Sprintf("%d %s", c.Examined, c.Unit)
		if c.Violations > 0 {
			mark, colour, count = "FAIL", terminal.Red, fmt.Sprintf("%s, in %s", describe.Plural(c.Violations, "violation"), count)
		} else if c.Examined == 0 {
			mark, colour, count = "-   ", terminal.Yellow, "not tested: no "+c.Unit
		}
		fmt.Fprintf(&text, "%s %-15s %-37s %s\n", screen.Paint(colour, mark), c.Name, c.Promise, screen.Paint(terminal.Dim, count))
	}
	fmt.Fprintf(&text, "\nWork      %s acknowledged, %s started, %s (%d left in doubt)\n",
		describe.Plural(v.JobsAcknowledged, "job"), describe.Plural(v.TasksStarted, "task"), describe.Plural(v.Calls, "call"), v.CallsInDoubt)
	fmt.Fprintf(&text, "Faults    %d took effect, %d had none, %d skipped\n", v.FaultsApplied, v.FaultsWithoutEffect, v.FaultsSkipped)
	var lines []string
	for _, f := range v.Faults {
		if f.Effect != history.Applied {
			lines = append(lines, fmt.Sprintf("%s at %.1fs, %s: %s", f.Kind, f.Start, f.Effect, f.Evidence))
		}
	}
	writeList(&text, "          ", lines)
	if s := v.Failover; s.Count > 0 {
		fmt.Fprintf(&text, "Failover  %d timed: least %d ms, median %d ms, 90%% %d ms, most %d ms\n", s.Count, s.Min, s.Median, s.P90, s.Max)
	}
	if v.Stalls > 0 {
		fmt.Fprintf(&text, "Machine   overloaded (%s), which slows failovers and causes elections\n", describe.Plural(v.Stalls, "stall"))
	}
	if v.Report != "" {
		fmt.Fprintf(&text, "Report    %s\n", terminal.Line(v.Report))
	}
	word := screen.Paint(terminal.Green, "PASSED")
	if v.Inconclusive {
		word = screen.Paint(terminal.Yellow, "INCONCLUSIVE")
		text.WriteString("\nNo guarantee was broken, but most faults did not take effect. Run it again on a quieter machine.\n")
	} else if !v.Passed {
		word = screen.Paint(terminal.Red, "FAILED")
		text.WriteString("\n")
		writeList(&text, "", v.firstOfEachCheck())
	}
	fmt.Fprintf(&text, "\n%s  seed %d, %d servers, %s, %.0fs under fault, settled %.1fs later\n", word, v.Seed, v.Servers, describe.Plural(v.Nodes, "node"), v.Seconds, v.SettleSeconds)
	_, err := io.WriteString(w, text.String())
	return err
}

// firstOfEachCheck lists the violations, with the first of every check ahead of the second of any.
func (v *Verdict) firstOfEachCheck() []string {
	var firsts, others []string
	for i, violation := range v.Violations {
		line := fmt.Sprintf("%s at %.1fs: %s", violation.Check, violation.Seconds, violation.Message)
		if i == 0 || v.Violations[i-1].Check != violation.Check {
			firsts = append(firsts, line)
		} else {
			others = append(others, line)
		}
	}
	return append(firsts, others...)
}

func writeList(w io.Writer, indent string, lines []string) {
	for _, line := range lines[:min(len(lines), shownLines)] {
		fmt.Fprintln(w, indent+terminal.Lines(line))
	}
	if len(lines) > shownLines {
		fmt.Fprintf(w, "%sand %d more\n", indent, len(lines)-shownLines)
	}
}
