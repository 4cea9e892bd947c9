package web

import (
	"fmt"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/jobtracker/api"
)

func TestAHugeArrayIsSummarised(t *testing.T) {
	var attempts []*attempt
	for i := range 10_000 {
		a := &attempt{Stage: "task", Task: fmt.Sprint("task ", i), Took: time.Second, Attempt: &api.Attempt{
			Node: fmt.Sprintf("n%02d", i%40), Outcome: api.Attempt_SUCCEEDED, StartTime: &timestamppb.Timestamp{Seconds: int64(i / 40)},
		}}
		switch {
		case i == 39:
			a.Took = time.Minute
		case i%1000 == 1:
			a.Outcome, a.ExitCode, a.StderrTail = api.Attempt_EXIT_CODE, 1, fmt.Sprintf("reading\nbad row %d in part-%d.csv\n", i, i)
		case i == 2:
			a.Outcome, a.ExitCode, a.StderrTail = api.Attempt_EXIT_CODE, 1, "disk full"
		}
		attempts = append(attempts, a)
	}
	markStragglers(attempts)
	drawn, bars := drawTimeline(attempts), 0
	for _, row := range drawn.Rows {
		bars += len(row.Bars)
	}
	if len(drawn.Stragglers) != 1 || drawn.Stragglers[0].Slowness != 60 || drawn.Rows[len(drawn.Rows)-1].Node != "n39" || drawn.MoreNodes != 24 || bars > 100 {
		t.Errorf("%d bars, in %+v", bars, drawn)
	}
	if causes := groupFailures(attempts); len(causes) != 2 || causes[0].Count != 10 || causes[0].LastLine != "bad row 1 in part-1.csv" || causes[1].LastLine != "disk full" {
		t.Errorf("the causes are %+v", causes)
	}
}

func TestAnApplicationIsAsFarAsItsMasterSays(t *testing.T) {
	job := &api.Job{State: api.Job_RUNNING, Application: &api.ApplicationStatus{}, MapProgress: 0.25, Stages: []*api.Stage{
		{Name: "master", Tasks: 1, Running: 1, Progress: 0.25}, {Name: "container", Tasks: 8, Failed: 5, Running: 3},
	}}
	if got, want := fmt.Sprint(jobProgress(job), jobBar(job), stageBar(job.Stages[0])), "25%[{busy 0 0.25}] [{busy 0 0.25}]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestHistoryIsBounded(t *testing.T) {
	var h History
	now := time.Unix(1e9, 0)
	for i := range uint64(10_000) {
		now = now.Add(time.Second)
		h.NoteUse(now, &api.Resources{Cpus: 1}, &api.Resources{Cpus: 4})
		h.NoteLeader(now, []string{"", "s1", "s1"}[i%3], i/3)
	}
	last := h.recentElections()[0]
	if len(h.steps) != 720 || len(h.elections) != maxElections || last.Term != 3332 || last.Gap != time.Second {
		t.Errorf("%d steps and %d elections are kept, the last %+v", len(h.steps), len(h.elections), last)
	}
	if c := h.chart(now, false); c.Span != time.Hour || c.Series[0].Line[len(c.Series[0].Line)-9:] != "1000,75.0" {
		t.Errorf("the chart is %+v", c)
	}
}

type fixedKey struct {
	Sessions
	key string
}

func (f fixedKey) SessionKey() []byte { return []byte(f.key) }

func TestSessionsEndAndBelongToOneCluster(t *testing.T) {
	cluster := func(key string) *ui { return &ui{Config: Config{Sessions: fixedKey{key: key}}} }
	past, future := time.Now().Add(-time.Second), time.Now().Add(time.Hour)
	for _, c := range []struct {
		session      session
		purpose, key string
		want         bool
	}{
		{session{Expires: future}, forCookie, "ours", true},
		{session{Expires: future}, forCookie, "theirs", false},
		{session{Expires: past}, forCookie, "ours", false},
		{session{Expires: future, TransferExpires: future}, forTransfer, "ours", true},
		{session{Expires: future, TransferExpires: past}, forTransfer, "ours", false},
	} {
		c.session.Mark = "any"
		if _, ok := cluster("ours").decrypt(cluster(c.key).encrypt(c.session, c.purpose), c.purpose); ok != c.want {
			t.Errorf("%+v opens: %v", c, ok)
		}
	}
}
