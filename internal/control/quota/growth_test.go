package quota_test

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/control/quota"
	"example.com/jobtracker/internal/control/scheduler"
	"example.com/jobtracker/internal/model/statepb"
	. "example.com/jobtracker/internal/test/fsmtest"
)

func (l *leader) input() scheduler.Input {
	in := l.Input()
	in.Overgrown = l.limiter.Overgrown()
	return in
}

// runAll ends each attempt as soon as it is placed, until no more are. The store keeps up with their rows.
func (l *leader) runAll(end *statepb.AttemptEnd) { l.runAllAnd(end, l.StoreRows) }

func (l *leader) runAllAnd(end *statepb.AttemptEnd, afterReports func()) {
	for proposal := l.Scheduler.Pass(l.input()); proposal != nil; proposal = l.Scheduler.Pass(l.input()) {
		l.Do(proposal)
		var reports []*statepb.Command
		for key := range l.View().Live() {
			reports = append(reports, l.Command(l.Report(key, end)))
		}
		l.Apply(reports...)
		afterReports()
	}
}

func (l *leader) fillWithJobs() {
	for l.call(Batch(slices.Repeat([]*statepb.Submission{l.Submission(&api.JobSpec{})}, 100)...), "") == nil {
	}
}

func (l *leader) wantStateToFit() {
	l.T.Helper()
	if size, err := l.View().WriteTo(io.Discard); err != nil || size > small.State() {
		l.T.Fatalf("a snapshot has %d bytes, and there is room for %d (%v)", size, small.State(), err)
	}
}

func (l *leader) unfinished() int64 {
	own, _ := l.View().Consumed("etl", fsm.Jobs)
	return own.Items
}

var wordyFailure = &statepb.AttemptEnd{Outcome: api.Attempt_EXIT_CODE, StdoutTail: make([]byte, 2048), Diagnostics: strings.Repeat("x", 1024)}

func TestAnArrayWhoseRecordsOutgrowItsUsersShareWaits(t *testing.T) {
	for _, version := range []uint32{1, 2} {
		l := newLeader(t, version)
		l.AddNodes(CPUs(50), "n1")
		array, modest := l.Submit(&api.JobSpec{Array: Tasks(5000)}), l.As("analyst").Submit(&api.JobSpec{Array: Tasks(20)})
		l.runAll(wordyFailure)
		l.wantStateToFit()
		why := scheduler.NewExplainer(l.input()).Explain(l.View().Job(array))
		if why.Limit != "share" || !strings.Contains(why.Summary, "user etl take") || !l.Status(modest).State.Ended() {
			t.Errorf("at version %d: %v, and the other user's job is %v", version, why, l.Status(modest))
		}
	}
}

func TestAUserWhoseRowsTheStoreDoesNotTakeWaitsForIt(t *testing.T) {
	l := newLeader(t, 2)
	l.AddNodes(CPUs(50), "n1")
	array, modest := l.Submit(&api.JobSpec{Array: Tasks(5000)}), l.As("analyst").Submit(&api.JobSpec{Array: Tasks(20)})
	success := &statepb.AttemptEnd{Outcome: api.Attempt_SUCCEEDED}
	l.runAllAnd(success, func() {})
	l.wantStateToFit()
	why := scheduler.NewExplainer(l.input()).Explain(l.View().Job(array))
	if why.Limit != "share" || !strings.Contains(why.Summary, "of user etl wait for the store") || !l.Status(modest).State.Ended() {
		t.Fatalf("%v, and the other user's job is %v", why, l.Status(modest))
	}
	l.StoreRows()
	l.runAll(success)
	if state := l.Status(array).State; state != api.Job_SUCCEEDED {
		t.Errorf("with the store back, the job is %s", state)
	}
}

func TestSmallJobsThatFailAtLengthRunOnlyAsFastAsTheyExpire(t *testing.T) {
	l := newLeader(t, 2)
	l.AddNodes(CPUs(50), "n1")
	l.fillWithJobs()
	for minutes := 0; l.unfinished() > 0; minutes++ {
		if minutes > 100 {
			t.Fatalf("%d jobs wait for ever", l.unfinished())
		}
		l.runAll(wordyFailure)
		l.wantStateToFit()
		l.Advance(60_000)
	}
}

func TestAnothersFloodStopsNoJobThatWasAdmitted(t *testing.T) {
	l := newLeader(t, 2)
	l.AddNodes(CPUs(50), "n1")
	l.fillWithJobs()
	l.As("analyst")
	l.fillWithJobs()
	if overgrown := l.limiter.Overgrown(); len(overgrown) > 0 {
		t.Error(overgrown)
	}
}

func TestLongReasonsForKillsCount(t *testing.T) {
	l := newLeader(t, 2)
	var ids []string
	for range 2000 {
		ids = append(ids, l.ID(l.Submit(&api.JobSpec{})))
	}
	var refusal *api.Error
	for some := range slices.Chunk(ids, 20) {
		if refusal = l.call(&api.KillJobsRequest{Ids: some, Reason: strings.Repeat("x", 1024)}, ""); refusal != nil {
			break
		}
	}
	if l.wantStateToFit(); !strings.HasPrefix(refusal.GetMessage(), "give a shorter reason: user etl has ") {
		t.Errorf("the last kill got %v", refusal)
	}
	if refusal := l.call(&api.KillJobsRequest{Ids: ids, Reason: "a mistake"}, ""); refusal != nil || l.unfinished() > 0 {
		t.Errorf("with a short reason: %v", refusal)
	}
}

func TestEventsFitASmallDisk(t *testing.T) {
	l := newLeader(t, 2)
	id := l.ID(l.Submit(&api.JobSpec{Name: strings.Repeat("x", 256)}))
	var changes []*statepb.Command
	for i := range 10_000 {
		changes = append(changes, l.Command(&api.UpdateJobRequest{Id: id, Held: new(i%2 == 0)}))
	}
	l.Apply(changes...)
	if l.wantStateToFit(); len(l.View().EventsAfter(l.View().EventsForgotten(), 10_000)) < 500 {
		t.Errorf("%d events are forgotten", l.View().EventsForgotten())
	}
}

func TestRetriesCannotPileUpDeliveries(t *testing.T) {
	l := newLeader(t, 2)
	id := l.ID(l.Submit(&api.JobSpec{WebhookUrl: strings.Repeat("x", 2000)}))
	var refusal *api.Error
	for n := 0; refusal == nil && n < 1000; n++ {
		l.Do(&api.KillJobsRequest{Ids: []string{id}})
		refusal = l.call(&api.RetryJobRequest{Id: id}, "")
	}
	if !strings.Contains(refusal.GetMessage(), "undelivered webhooks") {
		t.Errorf("the last retry got %v", refusal)
	}
}

func TestAnswersOnTheirWayCount(t *testing.T) {
	l := newLeader(t, 2)
	var admitted []*statepb.Command
	for n := range 192 {
		kill := l.Command(&api.KillJobsRequest{Ids: slices.Repeat([]string{"x"}, 1000)})
		kill.RequestId = fmt.Sprint(n)
		if _, refusal := l.limiter.Admit(kill); refusal == nil {
			admitted = append(admitted, kill)
		}
	}
	if l.Apply(admitted...); len(admitted) == 0 {
		t.Error("no kill was admitted")
	}
	l.wantStateToFit()
}

func TestAnUploadCountsAfterItsLeaseHasEnded(t *testing.T) {
	l := newLeader(t, 2)
	lease := func(digit string, size int64) *api.Error {
		return l.call(&api.LeaseFileRequest{Sha256: strings.Repeat(digit, 64), SizeBytes: size}, "")
	}
	lease("a", 4<<20)
	end := l.limiter.BeginUpload("etl", strings.Repeat("a", 64), 4<<20)
	if refusal := lease("b", 1<<20); refusal != nil {
		t.Errorf("an upload counts twice: %v", refusal)
	}
	l.Advance(3_600_000)
	meanwhile := lease("c", 4<<20)
	end()
	if after := lease("c", 4<<20); meanwhile.GetReason() != api.Error_LIMIT_REACHED || after != nil {
		t.Errorf("got %v, and then %v", meanwhile, after)
	}
}

func TestLeasesOfOneFileThatAreOnTheirWayTogetherCountOnce(t *testing.T) {
	l := newLeader(t, 2)
	lease := func(digit string) (*quota.Claim, *api.Error) {
		return l.limiter.Admit(l.Command(&api.LeaseFileRequest{Sha256: strings.Repeat(digit, 64), SizeBytes: 4 << 20}))
	}
	var claims []*quota.Claim
	for range 8 {
		claim, refusal := lease("a")
		if refusal != nil {
			t.Fatal(refusal)
		}
		claims = append(claims, claim)
	}
	for _, claim := range claims {
		if _, refusal := lease("b"); refusal == nil {
			t.Fatal("a second file fits while the first is on its way")
		}
		claim.Release()
	}
	if _, refusal := lease("b"); refusal != nil {
		t.Errorf("the room was not given back: %v", refusal)
	}
}
