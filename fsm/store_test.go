package fsm_test

import (
	"fmt"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/statepb"
	. "example.com/jobtracker/internal/test/fsmtest"
)

func sealOf(id uint64, size int64, job uint64) *statepb.Segment {
	return &statepb.Segment{Id: id, Sha256: fmt.Sprintf("%064x", id), SizeBytes: size, Pieces: 1, Jobs: []uint64{job}, JobBytes: []int64{size}}
}

func openSegment(w *World, class statepb.Segment_Class) uint64 {
	return w.Do(&statepb.OpenSegment{User: "etl", Class: class}).Segment
}

func sealedSegment(w *World, class statepb.Segment_Class, size int64) *statepb.Segment {
	id := openSegment(w, class)
	w.Do(&statepb.ReplaceSegments{User: "etl", Sealed: sealOf(id, size, 1)})
	return w.View().Segment("etl", id)
}

func moveOf(place string, segment *statepb.Segment) *statepb.MoveFiles {
	return &statepb.MoveFiles{Place: place, Files: []*statepb.MoveFiles_Moved{{Sha256: segment.Sha256, Generation: segment.Generation, User: segment.User, Segment: segment.Id}}}
}

func storeHolding(w *World) (bytes [4]int64) {
	for i, pool := range []fsm.Pool{fsm.Files, fsm.Logs, fsm.Results, fsm.OnServers} {
		own, _ := w.View().Consumed("etl", pool)
		bytes[i] = own.Bytes >> 10
	}
	return bytes
}

func TestSegmentsCountByClassAndPlace(t *testing.T) {
	w := New(t)
	logs, results := sealedSegment(w, statepb.Segment_LOGS, 8<<10), sealedSegment(w, statepb.Segment_RESULTS, 1)
	openSegment(w, statepb.Segment_LOGS)
	if got := storeHolding(w); got != [4]int64{12, 8, 4, 12} {
		t.Errorf("on the disks: %v KiB", got)
	}
	stale := proto.CloneOf(results)
	stale.Generation--
	w.Do(moveOf("s3://first/c", stale))
	w.Do(moveOf("s3://second/c", logs))
	w.Do(&statepb.MoveFiles{Emptied: "s3://first/c"})
	if got := storeHolding(w); got != [4]int64{12, 8, 4, 4} || !slices.Equal(w.View().Meta().StorePlaces, []string{"s3://second/c"}) {
		t.Errorf("after a move: %v KiB, in %q", got, w.View().Meta().StorePlaces)
	}
	w.Do(&statepb.ReplaceSegments{User: "analyst", Dropped: []uint64{results.Id}})
	w.Do(&statepb.ReplaceSegments{User: "etl", Dropped: []uint64{logs.Id, logs.Id}})
	if got := storeHolding(w); got != [4]int64{4, 0, 4, 4} {
		t.Errorf("after a drop: %v KiB", got)
	}
}

func TestARewriteNeitherRevivesNorLosesASegment(t *testing.T) {
	w := New(t)
	first, second := sealedSegment(w, statepb.Segment_LOGS, 1), sealedSegment(w, statepb.Segment_LOGS, 1)
	target := openSegment(w, statepb.Segment_LOGS)
	w.Do(&statepb.ReplaceSegments{User: "etl", Dropped: []uint64{first.Id}})
	merge := &statepb.ReplaceSegments{User: "etl", Sealed: sealOf(target, 2, 1), Dropped: []uint64{first.Id, second.Id}}
	if w.Try(merge).Error == nil || w.View().Segment("etl", second.Id) == nil {
		t.Fatal("a merge of a segment that has been dropped went through")
	}
	merge.Dropped = merge.Dropped[1:]
	w.Do(merge)
	// Its leader has not heard that the seal was committed.
	w.Do(&statepb.ReplaceSegments{User: "etl", Discarded: target})
	w.Do(&statepb.ReplaceSegments{User: "etl", Discarded: openSegment(w, statepb.Segment_LOGS)})
	if all := slices.Collect(w.View().Segments()); len(all) != 1 || all[0].Id != target || w.Try(merge).Error == nil {
		t.Errorf("the segments are %v", all)
	}
}

func rewind(w *World, r fsm.Rewind) {
	meta := w.View().Meta()
	r.Epoch, r.Index, r.WallMicros, r.Cause = Stamp+1, meta.Index+1, meta.WallMicros, "restored"
	if _, err := w.Machine.BeginEpoch(r); err != nil {
		w.T.Fatal(err)
	}
}

func TestANewEpochKeepsOnlyTheSegmentsThatItHas(t *testing.T) {
	w := New(t)
	job := w.Submit(&api.JobSpec{})
	lost, fetched, outside := sealedSegment(w, statepb.Segment_LOGS, 1), sealedSegment(w, statepb.Segment_LOGS, 1), sealedSegment(w, statepb.Segment_LOGS, 1)
	w.Do(moveOf("s3://bucket/c", fetched))
	w.Do(moveOf("s3://bucket/c", outside))
	open := openSegment(w, statepb.Segment_LOGS)
	cut := &statepb.Segment_Rewound{Index: w.View().Meta().Index, LastJob: job}
	rewind(w, fsm.Rewind{LostFiles: map[string]bool{lost.Sha256: true}, FilesOnDisk: map[string]bool{fetched.Sha256: true}})
	view := w.View()
	if view.Segment("etl", lost.Id) != nil || view.Segment("etl", fetched.Id).Place != "" || view.Segment("etl", outside.Id).Place == "" ||
		!proto.Equal(view.Segment("etl", open).Rewound, cut) || len(view.Meta().StorePlaces) > 0 {
		t.Errorf("it has %v, and would sweep %q", slices.Collect(view.Segments()), view.Meta().StorePlaces)
	}
}

func TestATaskThatBeganBeforeARestoreKeepsItsWinnersName(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(fsm.DetailedTasks+1), "n1")
	seq := w.Submit(&api.JobSpec{Array: Tasks(fsm.DetailedTasks + 1)})
	w.Schedule()
	w.End(api.Attempt_SUCCEEDED, w.Live(seq)[1:]...)
	rewind(w, fsm.Rewind{})
	w.AddNodes(CPUs(1), "n2")
	w.Do(&api.UpdateJobRequest{Id: w.ID(seq), Held: new(false)})
	w.Advance(60_000)
	w.Schedule()
	second := w.Live(seq)[0]
	w.End(api.Attempt_SUCCEEDED, second)
	if winner, _, won := w.View().WinnerOf(w.View().Job(seq), 0, second.Index); !won || winner != second {
		t.Errorf("%v won, and the state names %v", second, winner)
	}
}

func TestEveryEndMakesARowThatSettlesItsFilesOnce(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(2), "n1")
	seq := w.Submit(&api.JobSpec{Array: Tasks(2)})
	w.Schedule()
	live, found := w.Live(seq), &statepb.ResultsFound{Outputs: 1, OutputBytes: 10, Others: 3}
	w.Do(w.Report(live[0], &statepb.AttemptEnd{Outcome: api.Attempt_SUCCEEDED, Results: found}))
	w.Do(w.Report(live[1], &statepb.AttemptEnd{Outcome: api.Attempt_EXIT_CODE, ExitCode: 1, Results: found}))
	wantResults := func(want *api.ResultSummary) {
		t.Helper()
		if got := w.Status(seq).Results; !proto.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
	row := w.View().WaitingRow(live[0])
	stored := &statepb.RowsStored_Stored{Job: seq, Index: row.Index, Entry: row.Entry - 1, Others: &api.ResultSummary{Files: 2, SizeBytes: 5, UnkeptFiles: 1, UnkeptReason: "why"}}
	w.Do(&statepb.RowsStored{Rows: []*statepb.RowsStored_Stored{stored}})
	wantResults(&api.ResultSummary{Files: 1, SizeBytes: 10, PendingFiles: 3})
	stored.Entry = row.Entry
	w.Do(&statepb.RowsStored{Rows: []*statepb.RowsStored_Stored{stored, stored}})
	wantResults(&api.ResultSummary{Files: 3, SizeBytes: 15, UnkeptFiles: 1, UnkeptReason: "why"})

	if rows := slices.Collect(w.View().WaitingRows(fsm.AttemptKey{})); len(rows) != 1 || rows[0].Attempt.End.ExitCode != 1 {
		t.Errorf("the rows that wait are %v", rows)
	}
	w.Do(&api.DeleteJobsRequest{Ids: []string{w.ID(seq)}})
	if _, waiting := w.View().Consumed("etl", fsm.Rows); waiting.Items != 0 || w.View().WaitingRow(live[1]) != nil {
		t.Error("a row has outlived its job")
	}
}

func TestAJobWithOutputsOutlastsTheLimitOnJobsButNotItsTime(t *testing.T) {
	const hour = 3_600_000
	w := New(t)
	w.Do(&statepb.Configure{Settings: &statepb.Settings{RetainMillis: 24 * hour, RetainJobs: 1, RetainBytes: 1 << 30}})
	w.AddNodes(CPUs(1), "n1")
	var jobs []uint64
	for _, outputs := range [][]string{{"out"}, nil, {"out"}, nil} {
		jobs = append(jobs, w.Submit(&api.JobSpec{Outputs: outputs}))
		w.Schedule()
		w.End(api.Attempt_SUCCEEDED, w.Live(jobs[len(jobs)-1])...)
	}
	left := func() []uint64 {
		return slices.DeleteFunc(slices.Clone(jobs), func(seq uint64) bool { return w.View().Job(seq) == nil })
	}
	if w.Advance(23 * hour); !slices.Equal(left(), []uint64{jobs[0], jobs[2], jobs[3]}) {
		t.Errorf("within their time, %v are left", left())
	}
	if w.Advance(2 * hour); len(left()) > 0 {
		t.Errorf("after their time, %v are left", left())
	}
}

// storeCommand is what the leader's store might say next. Like any command, it may come late or twice.
func (s *simulation) storeCommand() proto.Message {
	segments := slices.Collect(s.View().Segments())
	if len(segments) == 0 || s.chance(15) {
		return &statepb.OpenSegment{User: pick(s, simulatedUsers...), Class: statepb.Segment_Class(s.rand.IntN(3)), IsRewrite: s.chance(20)}
	}
	one, other := pick(s, segments...), pick(s, segments...)
	switch n := s.rand.IntN(100); {
	case n < 30:
		return &statepb.ReplaceSegments{User: one.User, Sealed: sealOf(one.Id, s.rand.Int64N(10_000), s.View().Meta().LastJob), Dropped: pick(s, nil, []uint64{other.Id})}
	case n < 40:
		return &statepb.ReplaceSegments{User: one.User, Discarded: one.Id, Dropped: pick(s, nil, []uint64{other.Id})}
	case n < 60:
		move := moveOf(pick(s, "", "s3://bucket/c"), one)
		move.Files = append(move.Files, &statepb.MoveFiles_Moved{Sha256: simulatedFile, Generation: s.View().File(simulatedFile).GetGeneration()})
		return move
	}
	stored := &statepb.RowsStored{}
	for row := range s.View().WaitingRows(fsm.AttemptKey{}) {
		others := &api.ResultSummary{Files: row.Attempt.End.Results.GetOthers()}
		stored.Rows = append(stored.Rows, &statepb.RowsStored_Stored{Job: row.Job, Stage: row.Stage, Index: row.Index, Number: row.Attempt.Number, Entry: row.Entry, Others: others})
	}
	return stored
}

// checkResults holds that each file of a command's or an array's winners is counted once, as kept or as pending.
func checkResults(v *fsm.View, job *statepb.Job) error {
	if job.Profile.Spec.GetCommand() == nil {
		return nil
	}
	var found, pending int64
	for task := range v.Tasks(fsm.TaskKey{Job: job.Profile.Seq}) {
		winner := fsm.Winner(task)
		results := winner.GetEnd().GetResults()
		found += results.GetOutputs() + results.GetOthers()
		if v.WaitingRow(fsm.AttemptKey{TaskKey: fsm.KeyOf(task), Number: winner.GetNumber()}) != nil {
			pending += results.GetOthers()
		}
	}
	if sum := job.Status.Results; sum.GetPendingFiles() != pending || sum.GetFiles()+pending != found {
		return fmt.Errorf("the winners of %s left %d files, of which %d are pending, and it says %v", fsm.JobID(job), found, pending, sum)
	}
	return nil
}
