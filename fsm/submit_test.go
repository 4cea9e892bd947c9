package fsm_test

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/statepb"
	. "example.com/jobtracker/internal/test/fsmtest"
)

const (
	minute = 60_000
	day    = 24 * 60 * minute
)

func wantRefusal(t *testing.T, result *statepb.Result, reason api.Error_Reason, words string) {
	t.Helper()
	if got := fsm.FirstRefusal(result); got.GetReason() != reason || !strings.Contains(got.GetMessage(), words) {
		t.Errorf("got %v; want %v with %q", got, reason, words)
	}
}

func wantState(w *World, seq uint64, state api.Job_State, words string) {
	w.T.Helper()
	if status := w.Status(seq); status.GetState() != state || !strings.Contains(status.GetDiagnostics(), words) {
		w.T.Fatalf("job %d is %v; want %v with %q", seq, status, state, words)
	}
}

func keyed(w *World, key string, spec *api.JobSpec) *statepb.Submit {
	submission := w.Submission(spec)
	submission.Key = key
	return Batch(submission)
}

func TestSubmissionDecidesInTheClassicOrder(t *testing.T) {
	w := New(t)
	first := w.Do(keyed(w, "k", &api.JobSpec{Hold: true})).Jobs[0]
	w.Queues(&api.Queue{Name: "default", Submit: &api.ACL{Groups: []string{"data"}}, MaxTask: &api.Resources{MemoryBytes: 1 << 30}})
	huge := &api.Resources{MemoryBytes: 2 << 30}

	if again := w.Do(keyed(w, "k", &api.JobSpec{Hold: true})).Jobs[0]; again.Job != first.Job || !again.Duplicate {
		t.Errorf("a duplicate from a user who has since lost access got %v", again)
	}
	wantRefusal(t, w.Try(keyed(w, "", &api.JobSpec{Queue: "x", Resources: huge})), api.Error_UNKNOWN_QUEUE, `Queue "x" does not exist`)
	wantRefusal(t, w.Try(keyed(w, "", &api.JobSpec{Resources: huge})), api.Error_DENIED, "User etl cannot perform operation SUBMIT_JOB on queue default")
	wantRefusal(t, w.As("etl", "data").Try(keyed(w, "", &api.JobSpec{Resources: huge})), api.Error_EXCEEDS_RESOURCES, "needs 2 GiB of memory, but queue default allows a task at most 1 GiB")

	meta := w.View().Meta()
	want := map[string]int64{"accepted": 1, "duplicate": 1, "unknown_queue": 1, "denied": 1, "exceeds_resources": 1}
	if meta.Submissions != 1 || meta.SubmissionsByQueue["default"] != 1 || !maps.Equal(meta.SubmissionsByOutcome, want) || meta.LastEvent != 1 || meta.LastJob != 1 {
		t.Errorf("counters: %v", meta)
	}
}

func TestKeysArePerUserAndLastADayAndAsLongAsTheJob(t *testing.T) {
	w := New(t)
	w.Do(&statepb.Configure{Settings: &statepb.Settings{RetainMillis: minute, RetainJobs: 10, RetainBytes: 1 << 20}})
	submit := func(key string) uint64 { return w.Do(keyed(w, key, &api.JobSpec{})).Jobs[0].Job }
	short, long := submit("short"), submit("long")
	wantRefusal(t, w.Try(keyed(w, "short", &api.JobSpec{Name: "other"})), api.Error_CONFLICT, w.ID(short))
	if w.As("analyst"); submit("short") == short {
		t.Error("two users share a key")
	}
	w.As("etl").Do(&api.KillJobsRequest{Ids: []string{w.ID(short)}})
	if w.Advance(day - 1); w.View().Job(short) != nil || submit("short") != short {
		t.Error("a key did not outlive its job")
	}
	if w.Advance(1); submit("short") == short || submit("long") != long {
		t.Error("after a day, only the key whose job is kept should stand")
	}
	w.Do(&api.KillJobsRequest{Ids: []string{w.ID(long)}})
	if w.Advance(minute); submit("long") == long {
		t.Error("a key outlived both its day and its job")
	}
}

func TestAReservedIDIsUsedOnceByItsOwner(t *testing.T) {
	w := New(t)
	id := fmt.Sprintf("job_%d_%04d", Stamp, w.Do(&statepb.Reserve{}).Jobs[0].Job)
	with := func(spec *api.JobSpec) *statepb.Submit {
		submission := w.Submission(spec)
		submission.Id = id
		return Batch(submission)
	}
	later := w.Submit(&api.JobSpec{})
	wantRefusal(t, w.As("analyst").Try(with(&api.JobSpec{})), api.Error_DENIED, "reserved by another user")
	first, again := w.As("etl").Do(with(&api.JobSpec{})).Jobs[0], w.Do(with(&api.JobSpec{})).Jobs[0]
	if w.ID(first.Job) != id || first.Job >= later || first.Duplicate || !again.Duplicate || again.Job != first.Job {
		t.Errorf("got %v and %v", first, again)
	}
	wantRefusal(t, w.Try(with(&api.JobSpec{Name: "other"})), api.Error_CONFLICT, id)
	id = fmt.Sprintf("job_%d_0099", Stamp)
	wantRefusal(t, w.Try(with(&api.JobSpec{})), api.Error_NOT_FOUND, "reserve a new ID")
}

func TestARequestIDRepeatsARefusalToo(t *testing.T) {
	w := New(t)
	command := w.Command(keyed(w, "", &api.JobSpec{Queue: "new"}))
	command.RequestId = "r"
	w.Apply(command)
	w.Queues(&api.Queue{Name: "new"})
	wantRefusal(t, w.Apply(command)[0], api.Error_UNKNOWN_QUEUE, "new")
	kill := w.Command(&api.KillJobsRequest{})
	kill.RequestId = "r"
	wantRefusal(t, w.Apply(kill)[0], api.Error_CONFLICT, "another call")
}

func TestImpossibleTasksAreRefusedWithTheNumbers(t *testing.T) {
	w := New(t)
	w.Submit(&api.JobSpec{Resources: CPUs(64)}) // No node is known yet.
	w.AddNodes(&api.Resources{Cpus: 8, MemoryBytes: 1 << 30}, "wide")
	w.AddNodes(&api.Resources{Cpus: 2, MemoryBytes: 8 << 30}, "deep")
	w.Do(&api.ApplyQueuesRequest{Config: &api.QueueConfig{Counts: map[string]int64{"db": 4}, Queues: []*api.Queue{{Name: "default"}, {Name: "small", Max: &api.Share{Percent: 20}}}}})
	for words, spec := range map[string]*api.JobSpec{
		"needs 9 CPUs, but the largest node has 8 CPUs":        {Resources: CPUs(9)},
		"needs 1 GPU, but the largest node has 0 GPUs":         {Resources: &api.Resources{Gpus: 1}},
		"no one node has all of that":                          {Resources: &api.Resources{Cpus: 4, MemoryBytes: 4 << 30}},
		"there is no node with disk=ssd":                       {Constraints: []*api.Constraint{{Label: "disk", Values: []string{"ssd"}}}},
		"the largest node with name!=wide has 2 CPUs":          {Resources: CPUs(3), Constraints: []*api.Constraint{{Label: "name", Operator: api.Constraint_NOT_IN, Values: []string{"wide"}}}},
		"queue small allows the whole queue at most 2 CPUs":    {Resources: CPUs(3), Queue: "small"},
		"needs 2 licence, but the largest node has 0 licence;": {Resources: &api.Resources{Counts: map[string]int64{"licence": 2}}},
	} {
		wantRefusal(t, w.Try(keyed(w, "", spec)), api.Error_EXCEEDS_RESOURCES, words)
		spec.WaitForNode = true
		w.Submit(spec)
	}
	wantRefusal(t, w.Try(keyed(w, "", &api.JobSpec{Resources: &api.Resources{Counts: map[string]int64{"db": 5}}, WaitForNode: true})), api.Error_EXCEEDS_RESOURCES, "needs 5 db, but the cluster has 4")
}

func TestQueuesPassLimitsAndDefaultsDown(t *testing.T) {
	w := New(t)
	parent := &api.Queue{Name: "prod", DefaultTask: &api.Resources{Cpus: 2, MemoryBytes: 1 << 30}, MaxWaitingJobs: 3, UserMaxWaitingJobs: 2, Administer: &api.ACL{Groups: []string{"ops"}}}
	w.Queues(parent, &api.Queue{Name: "a", Parent: "prod", DefaultTask: CPUs(0.5)}, &api.Queue{Name: "b", Parent: "prod"})
	job := w.Submit(&api.JobSpec{Queue: "root.prod.a"})
	if status := w.Status(job); status.Queue != "a" || status.Stages[0].MilliCpu != 500 || status.Stages[0].MemoryBytes != 1<<30 {
		t.Errorf("got %v", status)
	}
	w.Submit(&api.JobSpec{Queue: "b"})
	wantRefusal(t, w.Try(keyed(w, "", &api.JobSpec{Queue: "prod"})), api.Error_INVALID, "use one of: a, b")
	wantRefusal(t, w.Try(keyed(w, "", &api.JobSpec{Queue: "b"})), api.Error_LIMIT_REACHED, "user etl has 2 waiting jobs in queue prod")
	w.As("analyst").Submit(&api.JobSpec{Queue: "b"})
	wantRefusal(t, w.Try(keyed(w, "", &api.JobSpec{Queue: "b"})), api.Error_LIMIT_REACHED, "queue prod has 3 waiting jobs")

	move := &api.UpdateJobRequest{Id: w.ID(job), Queue: "b"}
	wantRefusal(t, w.Try(move), api.Error_DENIED, "ADMINISTER_JOBS")
	w.As("operator", "ops").Do(move) // The parent is full, but counts this job already.
	parent.Stopped = true
	w.Queues(parent, &api.Queue{Name: "b", Parent: "prod"})
	wantRefusal(t, w.Try(keyed(w, "", &api.JobSpec{Queue: "b"})), api.Error_QUEUE_STOPPED, `"prod" is stopped`)
}

func TestApplyingQueuesIsAllOrNothing(t *testing.T) {
	w := New(t)
	w.Submit(&api.JobSpec{})
	apply := func(queues ...*api.Queue) *api.ApplyQueuesRequest {
		return &api.ApplyQueuesRequest{Config: &api.QueueConfig{Queues: queues}}
	}
	usual, percent := &api.Queue{Name: "default"}, func(p float64) *api.Share { return &api.Share{Percent: p} }
	wantRefusal(t, w.Try(apply(&api.Queue{Name: "other"})), api.Error_WRONG_STATE, `"default" is busy`)
	wantRefusal(t, w.Try(apply(usual, &api.Queue{Name: "child", Parent: "default"})), api.Error_WRONG_STATE, "busy")
	for words, request := range map[string]*api.ApplyQueuesRequest{
		"two queues named":        apply(usual, usual),
		"does not exist":          apply(usual, &api.Queue{Name: "a", Parent: "b"}),
		"own ancestors":           apply(usual, &api.Queue{Name: "a", Parent: "b"}, &api.Queue{Name: "b", Parent: "a"}),
		"add up to 110%":          apply(usual, &api.Queue{Name: "a", Guarantee: percent(60)}, &api.Queue{Name: "b"}, &api.Queue{Name: "c", Parent: "b", Guarantee: percent(50)}),
		"more than its own":       apply(usual, &api.Queue{Name: "a", Guarantee: percent(10)}, &api.Queue{Name: "b", Parent: "a", Guarantee: percent(20)}),
		"above its maximum":       apply(&api.Queue{Name: "default", Guarantee: percent(50), Max: percent(40)}),
		"letters, digits":         apply(usual, &api.Queue{Name: "a b"}),
		"larger than its largest": apply(&api.Queue{Name: "default", DefaultTask: CPUs(4), MaxTask: CPUs(2)}),
	} {
		wantRefusal(t, w.Try(request), api.Error_INVALID, words)
	}
	dry := apply(&api.Queue{Name: "default", Max: percent(40)}, &api.Queue{Name: "new", Weight: 2})
	dry.DryRun = true
	if got := strings.Join(w.Do(dry).Changes, "\n"); got != "~ default: max unset -> 40%\n+ new\n~ new: weight unset -> 2" || len(w.View().Queues().Ordered) != 1 {
		t.Errorf("the dry run gave %q, and left %d queues", got, len(w.View().Queues().Ordered))
	}
}

func TestFilesLastAsLongAsSomeoneNeedsThem(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(1), "n1")
	digest := strings.Repeat("0f", 32)
	spec := &api.JobSpec{Files: []*api.File{{Name: "f", Sha256: digest}}}
	upload := func() {
		w.Do(&api.LeaseFileRequest{Sha256: digest, SizeBytes: 5})
		w.Do(&statepb.FileStored{Sha256: digest, Generation: w.View().File(digest).Generation})
	}
	wantFile := func(want bool, when string) {
		t.Helper()
		if got := w.View().File(digest) != nil; got != want {
			t.Fatalf("the file is kept %s: %v", when, got)
		}
	}
	upload()
	wantRefusal(t, w.As("analyst").Try(keyed(w, "", spec)), api.Error_FILE_MISSING, "upload it")
	w.As("etl").Advance(60 * minute)
	wantFile(false, "after an abandoned upload")

	upload()
	w.Try(keyed(w, "", &api.JobSpec{Queue: "x", Files: spec.Files}))
	wantFile(false, "after a refusal")

	upload()
	job := w.Submit(spec)
	w.Advance(day)
	w.Schedule()
	w.End(api.Attempt_EXIT_CODE, w.Live(job)...)
	wantFile(true, "for a job that can be retried")
	w.Do(&api.RetryJobRequest{Id: w.ID(job)})
	w.Schedule()
	w.End(api.Attempt_SUCCEEDED, w.Live(job)...)
	wantFile(false, "after success")

	upload()
	w.Do(&api.KillJobsRequest{Ids: []string{w.ID(w.Submit(spec))}})
	w.Advance(7 * day)
	wantFile(false, "after retirement")
}

func TestJobsThatDifferInOneThingShareNoStatus(t *testing.T) {
	w := New(t)
	w.Queues(&api.Queue{Name: "default"}, &api.Queue{Name: "other"})
	submit := func(spec *api.JobSpec) *statepb.JobStatus {
		return w.Status(w.Do(Batch(w.Submission(spec))).Jobs[0].Job)
	}
	plain := submit(&api.JobSpec{})
	before := plain.String()
	for _, spec := range []*api.JobSpec{
		{Queue: "other"}, {Priority: api.Priority_HIGH}, {Hold: true}, {After: []*api.Dependency{{JobId: "1"}}},
		{Resources: &api.Resources{Cpus: 2}}, {Resources: &api.Resources{MemoryBytes: 1 << 30}}, {Resources: &api.Resources{Gpus: 1}},
		{Array: &api.Array{Ranges: []*api.Array_Range{{First: 1, Last: 2}}}},
	} {
		if got := submit(spec).String(); got == before || plain.String() != before {
			t.Errorf("a job with %v has the status %v, and a plain one %v", spec, got, plain)
		}
	}
	if submit(&api.JobSpec{Name: "alike"}) != plain {
		t.Error("like jobs keep a status each")
	}
}
