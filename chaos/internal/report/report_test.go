package report

import (
	"strings"
	"testing"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/chaos/internal/history"
)

const hostile = "<script>alert(1)</script>\x1b[2J"

func sample() *history.History {
	h := &history.History{
		Setup: history.Setup{Seed: 7, Servers: []string{"s1"}, Nodes: []string{"n1"}}, Healed: 9 * time.Second, Final: history.Final{At: 10 * time.Second},
		Roles:   []history.Role{{Server: "s1", State: "leader", Term: 2}},
		Crashes: []history.Crash{{Detail: hostile}},
		Faults: []history.Fault{
			{Kind: "full-disk", Effect: history.NoEffect, Evidence: "writes failed: 0"},
			{Kind: "transfer", Effect: history.Skipped, Evidence: hostile},
		},
	}
	for _, ms := range []time.Duration{900, 100, 300, 200, 400} {
		h.Faults = append(h.Faults, history.Fault{Kind: "kill-leader", Effect: history.Applied, Failover: ms * time.Millisecond})
	}
	return h
}

func TestTheTextSaysWhatWasNotTested(t *testing.T) {
	var text strings.Builder
	if err := Judge(sample()).WriteText(&text); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		"5 took effect, 1 had none, 1 skipped", "full-disk at 0.0s, no-effect: writes failed: 0", "not tested: no MapReduce jobs",
		"5 timed: least 100 ms, median 300 ms, 90% 900 ms, most 900 ms", "FAIL crashes", "FAILED  seed 7",
	} {
		if !strings.Contains(text.String(), want) {
			t.Errorf("it lacks %q:\n%s", want, &text)
		}
	}
	if strings.Contains(text.String(), "\x1b") {
		t.Error("a member's log can steer the terminal")
	}
}

func TestARunWhoseFaultsMostlyMissedIsNoPass(t *testing.T) {
	h := sample()
	h.Crashes, h.Plans = nil, map[string]history.Plan{"a": {}}
	h.Ops = []history.Op{{Kind: history.Submit, Outcome: history.OK, Job: "a", ID: "job_1_0001"}}
	h.Final.Status, h.Final.QueueSubmissions = &history.Status{Submissions: 1, Accepted: 1}, 1
	h.Final.Jobs = []history.Job{{ID: "job_1_0001", Name: "a", JobView: history.JobView{State: api.Job_SUCCEEDED}}}
	if v := Judge(h); !v.Passed {
		t.Fatalf("with most faults applied: %+v", v.Violations)
	}
	h.Faults = h.Faults[:3]
	if v := Judge(h); v.Passed || !v.Inconclusive {
		t.Errorf("with one fault of three applied: %+v", v)
	}
}

func TestThePageKeepsTextAsTextAndLoadsNothing(t *testing.T) {
	for _, h := range []*history.History{sample(), {}} {
		var page strings.Builder
		if err := WritePage(&page, h, Judge(h)); err != nil {
			t.Fatal(err)
		}
		for _, banned := range []string{"<script", "src=", "href=", "NaN", "ZgotmplZ"} {
			if strings.Contains(page.String(), banned) {
				t.Errorf("the page holds %q", banned)
			}
		}
		if len(h.Roles) > 0 && (!strings.Contains(page.String(), "&lt;script&gt;") || !strings.Contains(page.String(), "s1: leader in term 2")) {
			t.Errorf("the page lacks the crash or the leader:\n%s", &page)
		}
	}
}
