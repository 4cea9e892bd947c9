package fsm_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/model/statepb"
	. "example.com/jobtracker/internal/test/fsmtest"
)

func killed(w *World, spec *api.JobSpec, reason string) uint64 {
	job := w.Submit(spec)
	w.Do(&api.KillJobsRequest{Ids: []string{w.ID(job)}, Reason: reason})
	return job
}

func TestHistoryIsTakenFromWhoeverHoldsMost(t *testing.T) {
	for name, flood := range map[string]struct {
		jobs int
		spec *api.JobSpec
	}{
		"bytes": {30, &api.JobSpec{Env: map[string]string{"A": strings.Repeat("x", 100_000)}}},
		"jobs":  {300, &api.JobSpec{}},
	} {
		w := New(t)
		w.Do(&statepb.Configure{Settings: &statepb.Settings{RetainMillis: day, RetainJobs: 100, RetainBytes: 1 << 20}})
		modest := killed(w.As("analyst"), &api.JobSpec{}, "")
		w.Advance(2 * minute)
		var last uint64
		for range flood.jobs {
			last = killed(w.As("etl"), flood.spec, "")
		}
		w.Advance(minute)
		_, total := w.View().Consumed("", fsm.History)
		if w.View().Job(modest) == nil || w.View().Job(last) == nil || w.View().Job(modest+1) != nil || total.Items > 100 || total.Bytes > 1<<20 {
			t.Errorf("%s: history holds %v, and the other user's job is %v", name, total, w.Status(modest))
		}
	}
}

func TestWordingDecidesNoRetention(t *testing.T) {
	w := New(t)
	short, long := killed(w, &api.JobSpec{}, ""), killed(w, &api.JobSpec{}, strings.Repeat("because ", 100))
	if a, b := w.Status(short).RetainedBytes, w.Status(long).RetainedBytes; a != b || a == 0 {
		t.Errorf("they count for %d and %d bytes", a, b)
	}
}

func TestAJobIsKeptUntilItIsArchived(t *testing.T) {
	w := New(t)
	w.Do(&statepb.Configure{Settings: &statepb.Settings{RetainMillis: minute, RetainJobs: 100, RetainBytes: 1 << 20, Archive: true}})
	job := killed(w, &api.JobSpec{}, "")
	w.Advance(10 * minute)
	wantRefusal(t, w.Try(&api.DeleteJobsRequest{Ids: []string{w.ID(job)}}), api.Error_WRONG_STATE, "has not reached the archive")
	if w.Do(&statepb.Delivered{Ids: []uint64{1}}); w.View().Job(job) != nil {
		t.Errorf("it is still there: %v", w.Status(job))
	}
}

func TestDeletingAJobFreesAllThatItHeld(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(2), "n1")
	w.Do(&api.LeaseFileRequest{Sha256: simulatedFile, SizeBytes: 5000})
	w.Do(&statepb.FileStored{Sha256: simulatedFile, Generation: w.View().File(simulatedFile).Generation})
	job := w.Submit(&api.JobSpec{Array: Tasks(2), Files: []*api.File{{Name: "f", Sha256: simulatedFile}}})
	w.Schedule()
	request := &api.DeleteJobsRequest{Ids: []string{w.ID(job)}}
	wantRefusal(t, w.Try(request), api.Error_WRONG_STATE, "kill it first")
	w.End(api.Attempt_EXIT_CODE, w.Live(job)...)
	wantRefusal(t, w.As("analyst").Try(request), api.Error_DENIED, "belongs to etl")
	if files, _ := w.View().Consumed("etl", fsm.Files); files != share.One(8192) {
		t.Errorf("the user holds %v", files)
	}
	w.As("etl").Do(request)
	if w.Advance(10 * minute); w.View().FileCount() != 0 || len(slices.Collect(w.View().Consumers())) != 0 {
		t.Errorf("this is left:\n%s", w.View().Derived())
	}
}

func TestOneUsersWrongSizeDoesNotBlockAnothersFile(t *testing.T) {
	w := New(t)
	w.As("analyst").Do(&api.LeaseFileRequest{Sha256: simulatedFile, SizeBytes: 1 << 30})
	w.As("etl").Do(&api.LeaseFileRequest{Sha256: simulatedFile, SizeBytes: 7})
	w.Do(&statepb.FileStored{Sha256: simulatedFile, Generation: w.View().File(simulatedFile).Generation, SizeBytes: new(int64(7))})
	own, total := w.View().Consumed("etl", fsm.Files)
	if file := w.View().File(simulatedFile); file.SizeBytes != 7 || own != share.One(4096) || total.Bytes != 1<<30+4096 {
		t.Errorf("%v, of which the user holds %v of %v", file, own, total)
	}
	restored(t, w.Machine)
}

func token(w *World, id string, life time.Duration) *statepb.Token {
	now := time.UnixMilli(w.Clock)
	return &statepb.Token{Info: &api.Token{Id: id, User: "etl", CreateTime: timestamppb.New(now), ExpireTime: timestamppb.New(now.Add(life))}}
}

func TestRevokingAUsersLastTokenFreesTheirLeasesAndReservedIDs(t *testing.T) {
	w := New(t)
	first, second := token(w, "a", time.Hour), token(w, "b", time.Hour)
	w.Do(first)
	w.Do(second)
	w.Do(&api.LeaseFileRequest{Sha256: simulatedFile, SizeBytes: 1 << 30})
	w.Do(&statepb.Reserve{})
	if w.Do(&statepb.RevokeTokens{Tokens: []*statepb.Token{first}}); w.View().FileCount() != 1 {
		t.Error("a user who has another token lost a lease")
	}
	if w.Do(&statepb.RevokeTokens{Tokens: []*statepb.Token{second}}); len(slices.Collect(w.View().Consumers())) != 0 {
		t.Errorf("this is left:\n%s", w.View().Derived())
	}
}

func TestAWrongWallClockDeletesNoCredential(t *testing.T) {
	for _, version := range []uint32{1, 2} {
		w := NewAt(t, version)
		w.Do(token(w, "kept", 90*24*time.Hour))
		w.Do(&statepb.NodeKey{NodeId: "n1@a", PublicKeySha256: []byte("key"), ExpireMicros: w.Clock*1000 + 1e12})
		w.Do(&statepb.RaiseVersion{Version: 2})
		w.WallAhead = 10 * 365 * day
		w.Do(token(w, "second", time.Hour))
		w.Do(&statepb.NodeKey{NodeId: "n2@a"})
		wantRefusal(t, w.Try(&statepb.NodeKey{NodeId: "n1@a", PublicKeySha256: []byte("another")}), api.Error_CONFLICT, "another key")
		if w.View().Token("kept") == nil {
			t.Error("the token is gone")
		}
		w.Advance(121 * day)
		if w.Do(token(w, "third", time.Hour)); w.View().Token("kept") != nil {
			t.Error("the token is never forgotten")
		}
	}
}

func TestAJobFailsPastItsLimitOfCounters(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(3), "n1")
	job := w.Submit(&api.JobSpec{Array: Tasks(3)})
	w.Schedule()
	for _, key := range w.Live(job) {
		end := &statepb.AttemptEnd{Outcome: api.Attempt_SUCCEEDED}
		for i := range 400 {
			end.Counters = append(end.Counters, &api.Counter{Group: fmt.Sprint(key.Index), Name: fmt.Sprint(i), Value: 1})
		}
		w.Do(w.Report(key, end))
	}
	wantState(w, job, api.Job_FAILED, "more than 1000 counters")

	job = w.Submit(&api.JobSpec{Array: Tasks(2)})
	w.Schedule()
	for _, key := range w.Live(job) {
		w.Do(w.Report(key, &statepb.AttemptEnd{Outcome: api.Attempt_SUCCEEDED, Counters: []*api.Counter{{Value: math.MaxInt64 - 1}}}))
	}
	wantState(w, job, api.Job_FAILED, "64-bit")
}

func TestAFailedJobWhoseQueueIsGoneCanBeMovedOrRetried(t *testing.T) {
	w := New(t)
	w.Do(&statepb.Configure{Settings: &statepb.Settings{RetainMillis: day, RetainJobs: 100, RetainBytes: 1 << 20, Archive: true}})
	w.Queues(&api.Queue{Name: "old"})
	first, second := killed(w, &api.JobSpec{Queue: "old"}, ""), killed(w, &api.JobSpec{Queue: "old"}, "")
	w.Queues(&api.Queue{Name: "nightly"})
	wantRefusal(t, w.Try(&api.RetryJobRequest{Id: w.ID(first)}), api.Error_UNKNOWN_QUEUE, "move the job to another first: nightly")
	w.Do(&api.UpdateJobRequest{Id: w.ID(first), Queue: "nightly"})
	w.Do(&api.RetryJobRequest{Id: w.ID(first)})
	w.Queues(&api.Queue{Name: "nightly"}, &api.Queue{Name: "default"})
	w.Do(&api.RetryJobRequest{Id: w.ID(second)})
	if a, b := w.Status(first), w.Status(second); a.Queue != "nightly" || b.Queue != "default" || w.View().QueueUse("", "").WaitingJobs != 2 || w.View().OutboxSize() != 2 {
		t.Errorf("%v and %v, with %d deliveries", a, b, w.View().OutboxSize())
	}
}

func TestAFailedTaskPastTheDetailedOnesStillSaysHowAndWhere(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(4000), "n1")
	job := w.Submit(&api.JobSpec{Array: Tasks(fsm.DetailedTasks + 5)})
	for !w.Status(job).State.Ended() {
		w.Schedule()
		w.End(api.Attempt_EXIT_CODE, w.Live(job)...)
	}
	if attempts := w.View().Task(fsm.TaskKey{Job: job, Index: fsm.DetailedTasks + 5}).Attempts; len(attempts) != 1 || attempts[0].NodeName != "n1" || attempts[0].End.ExitCode != 3 {
		t.Errorf("got %v", attempts)
	}
}

func TestTheEndOfAJobWithAGreatManyDependentsIsSpreadOverEntries(t *testing.T) {
	w := New(t)
	root := w.Submit(&api.JobSpec{})
	dependent := w.Submission(&api.JobSpec{After: []*api.Dependency{{JobId: w.ID(root)}}})
	w.Do(Batch(slices.Repeat([]*statepb.Submission{dependent}, 10_000)...))
	w.Do(&api.KillJobsRequest{Ids: []string{w.ID(root)}})
	if urgent, _ := w.View().Deadlines(); w.View().JobsInState(api.Job_KILLED) > 5000 || urgent > w.Clock {
		t.Fatalf("one entry killed %d jobs, and the next is due at %d", w.View().JobsInState(api.Job_KILLED), urgent)
	}
	wantRefusal(t, w.Try(&api.RetryJobRequest{Id: w.ID(root)}), api.Error_WRONG_STATE, "still being passed on")
	w.Machine = restored(t, w.Machine)
	w.Advance(0)
	if urgent, _ := w.View().Deadlines(); w.View().JobsInState(api.Job_PREP) != 0 || urgent != math.MaxInt64 {
		t.Errorf("%d jobs still wait", w.View().JobsInState(api.Job_PREP))
	}
}

// denseDependencies has n jobs that each wait for the same n, and returns a function that ends one of those.
func denseDependencies(t testing.TB, n int) (endNext func()) {
	w := New(t)
	var after []*api.Dependency
	for range n {
		after = append(after, &api.Dependency{JobId: w.ID(w.Submit(&api.JobSpec{})), Condition: api.Dependency_ANY})
	}
	for range n {
		w.Submit(&api.JobSpec{After: after})
	}
	return func() {
		w.Do(&api.KillJobsRequest{Ids: []string{after[0].JobId}})
		after = after[1:]
	}
}

// Allocations stand for work, since they do not depend on the machine.
func TestADependencyCostsTheSameHoweverManyAJobHas(t *testing.T) {
	perEdge := func(n int) float64 { return testing.AllocsPerRun(5, denseDependencies(t, n)) / float64(n) }
	if few, many := perEdge(30), perEdge(300); many > few {
		t.Errorf("an edge takes %.0f allocations among 30, and %.0f among 300", few, many)
	}
}

func BenchmarkAThousandJobsWaitingForTheSameThousand(b *testing.B) {
	for b.Loop() {
		endNext := denseDependencies(b, 1000)
		for range 1000 {
			endNext()
		}
	}
}

func TestARestoreFailsWhatMayHaveStartedAndAllowsNoRerun(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(1), "n1")
	job := w.Submit(&api.JobSpec{NoRerun: true, Array: Tasks(3)})
	w.Schedule()
	w.End(api.Attempt_SUCCEEDED, w.Live(job)...)
	held, ordinary := w.Submit(&api.JobSpec{NoRerun: true, Hold: true}), w.Submit(&api.JobSpec{})
	report, err := w.Machine.BeginEpoch(fsm.Rewind{Epoch: Stamp + 1, Index: 100, Cause: "restored"})
	if err != nil || !slices.Equal(report.Ended, []string{w.ID(job), w.ID(held)}) || !slices.Equal(report.Held, []string{w.ID(ordinary)}) {
		t.Fatalf("%+v, %v", report, err)
	}
	wantState(w, job, api.Job_FAILED, "may have started, and it allows no rerun")
	wantRefusal(t, w.Try(&api.UpdateJobRequest{Id: w.ID(job), Held: new(false)}), api.Error_WRONG_STATE, "has ended")
	w.Do(&statepb.RegisterNode{Node: &statepb.NodeInfo{Id: "n2", Name: "n2", Capacity: CPUs(8)}})
	w.Do(&api.RetryJobRequest{Id: w.ID(job)})
	if w.Schedule(); len(w.Live(job)) != 2 {
		t.Errorf("after a retry it is %v", w.Status(job))
	}
}
