package fsm_test

import (
	"bytes"
	"slices"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/test/fsmtest"
)

func TestANewEpochHoldsJobsAndSkipsEveryNumberThatMayHaveBeenUsed(t *testing.T) {
	w := fsmtest.New(t)
	w.AddNodes(fsmtest.CPUs(4), "n1")
	failed := w.Submit(&api.JobSpec{})
	w.Schedule()
	w.End(api.Attempt_EXIT_CODE, w.Live(failed)...)
	once := w.Submit(&api.JobSpec{NoRerun: true})
	w.Schedule()
	array := w.Submit(&api.JobSpec{Array: fsmtest.Tasks(5)})
	w.Schedule()
	w.End(api.Attempt_SUCCEEDED, w.Live(array)[0])
	reserved := w.Do(&statepb.Reserve{}).Jobs[0].Job
	before := w.View().Meta()

	rewind := fsm.Rewind{Epoch: fsmtest.Stamp, Index: before.Index + 1, WallMicros: before.WallMicros + 60e6, Cause: "restored"}
	if _, err := w.Machine.BeginEpoch(rewind); err == nil {
		t.Error("an epoch began with the old stamp")
	}
	rewind.Epoch++
	report, err := w.Machine.BeginEpoch(rewind)
	if err != nil || report.WrittenOff != 3 || !slices.Equal(report.Held, []string{w.ID(array)}) || !slices.Equal(report.Ended, []string{w.ID(once)}) {
		t.Fatalf("got %+v, %v", report, err)
	}
	if forgotten := w.View().EventsForgotten(); forgotten < before.LastEvent+1e9 {
		t.Errorf("events after %d would be taken for those of the old history", forgotten)
	}
	if job := w.View().Job(array); fsm.FirstAttemptOf(job, 3) != 0 || fsm.FirstAttemptOf(job, 4) != 1600 {
		t.Errorf("the array is numbered as %v", job.Status)
	}
	var snapshot bytes.Buffer
	_, _ = w.View().WriteTo(&snapshot)
	if err := w.Machine.Restore(&snapshot); err != nil {
		t.Fatal(err)
	}

	w.AddNodes(fsmtest.CPUs(8), "n2")
	if w.Schedule(); len(w.Live(array)) > 0 {
		t.Error("a held job runs")
	}
	w.Do(&api.UpdateJobRequest{Id: w.ID(array), Held: new(false)})
	w.Do(&api.RetryJobRequest{Id: w.ID(failed)})
	w.Schedule()
	live := slices.Concat(w.Live(array), w.Live(failed))
	if len(live) != 5 || slices.ContainsFunc(live, func(key fsm.AttemptKey) bool { return key.Number != 1600 }) {
		t.Errorf("the new attempts are %v", live)
	}
	fresh := w.Submit(&api.JobSpec{})
	if job := w.View().Job(fresh); job.Profile.Stamp != rewind.Epoch || job.Profile.Seq <= reserved {
		t.Errorf("a new job is %s", fsm.JobID(job))
	}
}
