package present_test

import (
	"fmt"
	"strings"
	"testing"

	"example.com/jobtracker/internal/control/redact"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/test/fsmtest"
	"example.com/jobtracker/rpc/present"
)

const secret = "sesame"

var (
	sealer = auth.NewSealer([]byte("key"))

	owner, admin, stranger = &statepb.Caller{User: "etl"}, &statepb.Caller{User: "admin", Admin: true}, &statepb.Caller{User: "analyst"}
)

type idle struct{}

func (idle) Now() int64                                        { return 0 }
func (idle) Overgrown() map[string]string                      { return nil }
func (idle) Connected(string) bool                             { return true }
func (idle) Progress(string, fsm.AttemptKey) (float64, string) { return 0, "" }

func presenter(w *fsmtest.World, reader *statepb.Caller) *present.Presenter {
	return &present.Presenter{View: w.View(), Soft: idle{}, Reader: reader, Sealer: sealer}
}

// atBothVersions gives a test what seals in its world: nothing at version 1, as in what the release has stored.
func atBothVersions(t *testing.T, test func(*testing.T, *fsmtest.World, *auth.Sealer)) {
	for version, stored := range map[uint32]*auth.Sealer{1: nil, 2: sealer} {
		t.Run(fmt.Sprint("version ", version), func(t *testing.T) {
			w := fsmtest.NewAt(t, version)
			w.AddNodes(fsmtest.CPUs(1), "n1")
			test(t, w, stored)
		})
	}
}

func TestASpecsSecretsAreShownOnlyOnRequest(t *testing.T) {
	atBothVersions(t, func(t *testing.T, w *fsmtest.World, stored *auth.Sealer) {
		submission := w.Submission(&api.JobSpec{})
		submission.Spec = stored.SealSpec("etl", &api.JobSpec{
			Env: map[string]string{"PASS": secret}, WebhookUrl: "https://hooks.example/" + secret,
			Kind: &api.JobSpec_Streaming{Streaming: &api.Streaming{Settings: map[string]string{
				"mapreduce.map.env": "PASS=" + secret, "db.url": secret, "mapreduce.output.fileoutputformat.outputdir": "/sums",
			}}},
		})
		seq := w.Do(fsmtest.Batch(submission)).Jobs[0].Job
		job := w.View().Job(seq)
		for _, reader := range []*statepb.Caller{owner, admin, stranger, nil} {
			if shown := presenter(w, reader).Job(job).String(); strings.Contains(shown, secret) || strings.Contains(shown, "sealed") || !strings.Contains(shown, "/sums") {
				t.Errorf("%v sees %s", reader, shown)
			}
		}
		p := presenter(w, owner)
		p.WithSecrets = true
		if shown := p.Job(job).String(); strings.Count(shown, secret) != 4 {
			t.Errorf("its owner asked, and sees %s", shown)
		}
	})
}

func TestATasksWordsAreForThoseWhoMayReadItsLogs(t *testing.T) {
	atBothVersions(t, func(t *testing.T, w *fsmtest.World, stored *auth.Sealer) {
		const words = `cannot add the record "` + secret + `"`
		for want, spec := range map[string]*api.JobSpec{
			"the task failed on node n1":                    {},
			"1 of 1 tasks failed; task 1 failed on node n1": {Array: fsmtest.Tasks(1)},
		} {
			seq := w.Submit(spec)
			w.Schedule()
			key := w.Live(seq)[0]
			w.Do(w.Report(key, &statepb.AttemptEnd{
				Outcome: api.Attempt_EXIT_CODE, ExitCode: 3, Diagnostics: stored.SealText("etl", words), StderrTail: stored.SealTail("etl", []byte(secret)),
			}))
			job := w.View().Job(seq)
			for _, reader := range []*statepb.Caller{owner, admin} {
				if shown := presenter(w, reader).Job(job); shown.Diagnostics != want+": "+words || shown.Failure.Diagnostics != words || shown.Failure.StderrTail != secret {
					t.Errorf("%v sees %v", reader, shown)
				}
			}
			p := presenter(w, stranger)
			if shown := p.Job(job); shown.Diagnostics != want+": exited with status 3" || strings.Contains(shown.String()+p.Task(job, p.View.Task(key.TaskKey)).String(), secret) {
				t.Errorf("a stranger sees %v", shown)
			}
			if expired := redact.Diagnostics(w.View(), nil, job.Status.Diagnostics); expired != want {
				t.Errorf("once the job has expired, its webhook gets %q", expired)
			}
		}
	})
}

func TestAMastersVerdictIsForThoseWhoMayReadItsLogs(t *testing.T) {
	atBothVersions(t, func(t *testing.T, w *fsmtest.World, stored *auth.Sealer) {
		seq := w.Submit(fsmtest.Application(&api.JobSpec{}))
		w.Schedule()
		master := fsm.AttemptID(w.View().Job(seq), w.Live(seq)[0])
		w.Do(&api.FinishApplicationRequest{AttemptId: master, State: api.Job_FAILED, Diagnostics: stored.SealText("etl", secret)})
		job := w.View().Job(seq)
		for reader, want := range map[*statepb.Caller]string{owner: secret, admin: secret, stranger: "(redacted)"} {
			if got := presenter(w, reader).Brief(job).Diagnostics; got != want {
				t.Errorf("%v sees %q", reader, got)
			}
		}
		if expired := redact.Diagnostics(w.View(), nil, job.Status.Diagnostics); expired != "(redacted)" {
			t.Errorf("once the job has expired, its webhook gets %q", expired)
		}
	})
}

func TestOnlyAdminsSeeTheWordsForWhichVersion1QuarantinedANode(t *testing.T) {
	w := fsmtest.NewAt(t, 1)
	w.AddNodes(fsmtest.CPUs(1), "n1")
	seq := w.Submit(&api.JobSpec{Array: fsmtest.Tasks(100)})
	for range 10 {
		w.Advance(60_000)
		w.Schedule()
		w.Do(w.Report(w.Live(seq)[0], &statepb.AttemptEnd{Outcome: api.Attempt_NODE_FAULT, Diagnostics: secret}))
	}
	for reader, shown := range map[*statepb.Caller]bool{admin: true, stranger: false} {
		if node := presenter(w, reader).Nodes()[0]; node.State != "quarantined" || strings.Contains(node.Reason, secret) != shown {
			t.Errorf("%v sees %v", reader, node)
		}
	}
}

// A backup shows what is sealed to whoever holds it.
func TestAUserCannotHaveAnothersWordsOpened(t *testing.T) {
	w := fsmtest.New(t).As("analyst")
	w.AddNodes(fsmtest.CPUs(1), "n1")
	seq := w.Submit(&api.JobSpec{})
	w.Do(&api.KillJobsRequest{Ids: []string{w.ID(seq)}, Reason: sealer.SealText("etl", secret)})
	if got := presenter(w, stranger).Brief(w.View().Job(seq)).Diagnostics; !strings.HasSuffix(got, ": (redacted)") {
		t.Errorf("got %q", got)
	}
}
