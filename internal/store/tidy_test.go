package store

import (
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/test/fsmtest"
)

// expireAll lets the retention of every ended job pass.
func (c *cluster) expireAll() {
	c.ahead.Add(2 * time.Hour.Milliseconds())
	c.do("", &statepb.Tick{})
}

func (c *cluster) wantEmptyDisks() {
	c.Helper()
	for _, s := range c.servers {
		c.eventually(func() error { return unless(len(s.paths()) == 0, "%s has %q", s.name, s.paths()) })
	}
}

func TestSegmentsAreMergedRidOfDeletedJobsAndAtLastGone(t *testing.T) {
	c := start(t, 1, "")
	kept, deleted, disk := c.runOne("etl"), c.runOne("etl"), c.servers[0]
	const rounds = 2 * mergeWidth
	for i := range int64(rounds) {
		kept.print(i*100, (i+1)*100)
		deleted.print(i*200, (i+1)*200)
		c.seal()
	}
	// A reader that has listed the segments follows them through the merge.
	early := kept.reader()
	must(early.End(t.Context(), kept.key, stdout))
	c.eventually(func() error { return unless(len(disk.paths()) < mergeWidth, "the disk has %q", disk.paths()) })
	early.leader.cache.blocks.Purge()
	if run := must(early.Bytes(t.Context(), kept.key, stdout, 0, 1<<20)); string(run.Data) != string(kept.text(0, rounds*100)) {
		t.Errorf("an earlier reader gets %q", run.Data)
	}
	deleted.wantStored(stdout, rounds*200)

	deleted.end(api.Attempt_SUCCEEDED, nil)
	deleted.deleteJob()
	c.eventually(func() error { return unless(!anyHolds(disk.paths(), deleted.id), "a deleted job's log is on the disk") })
	kept.wantStored(stdout, rounds*100)

	kept.end(api.Attempt_SUCCEEDED, nil)
	c.expireAll()
	c.seal()
	c.wantEmptyDisks()
	if view := c.view(); view.SegmentCount() > 0 || len(slices.Collect(view.Consumers())) > 0 {
		t.Errorf("the state has %d segments, and counts for %q", view.SegmentCount(), slices.Collect(view.Consumers()))
	}
}

func TestAReadOfOneTaskSearchesOnlyItsOwnSegment(t *testing.T) {
	c := start(t, 1, "")
	attempts := c.run("etl", &api.JobSpec{Array: fsmtest.Tasks(8)})
	for _, a := range attempts {
		a.send(content, 0, 100_000)
		a.list(1, 0)
		c.seal()
	}
	for _, stream := range []wirepb.Stream{content, wirepb.Stream_OTHERS} {
		searched := slices.DeleteFunc(must(attempts[3].reader().sourcesOf(t.Context(), statepb.Segment_RESULTS)), func(in source) bool {
			return !must(in.mayHave(spanOf(attempts[3].key, stream)))
		})
		if len(searched) != 1 {
			t.Errorf("for its %s, %d segments are searched", stream, len(searched))
		}
	}
}

// list sends a listing of files that nobody declared.
func (a attempt) list(kept, unkept int64) {
	listing := &api.TaskResults{UnkeptFiles: unkept}
	for range kept {
		listing.Files = append(listing.Files, &api.ResultFile{Path: "file", SizeBytes: 10})
	}
	a.upload(&wirepb.Piece{Stream: wirepb.Stream_OTHERS, Offset: kept, Data: must(proto.Marshal(listing)), Undeclared: true})
}

func (a attempt) results() *api.TaskResults {
	position, _ := fsm.PositionOf(a.view().Job(a.key.Job), a.key.Index)
	return must(a.reader().Results(a.Context(), position, a.key.Index))
}

func (a attempt) awaitRow() {
	a.Helper()
	a.eventually(func() error { return unless(a.view().WaitingRow(a.key) == nil, "the row of %s waits", a.id) })
}

func TestEveryUndeclaredFileIsAtLastKeptOrSaidNotToBe(t *testing.T) {
	c := start(t, 1, "")
	attempts := c.run("etl", &api.JobSpec{Array: fsmtest.Tasks(4)})
	sent, slow, forgotten, failed := attempts[0], attempts[1], attempts[2], attempts[3]
	for _, a := range attempts[:3] {
		a.end(api.Attempt_SUCCEEDED, &statepb.ResultsFound{Others: 2})
	}
	failed.end(api.Attempt_EXIT_CODE, nil)
	if got := sent.results(); got.PendingFiles != 2 || failed.results() != nil {
		t.Errorf("at first there are %v, and %v of a failure", got, failed.results())
	}
	sent.list(2, 0)
	sent.awaitRow()
	failed.awaitRow()
	c.seal()
	// Its node restarts, and no longer finds what it has sent.
	sent.list(0, 1)
	if got := sent.results(); len(got.Files) != 2 || got.UnkeptFiles != 0 {
		t.Errorf("after a second listing there are %v", got)
	}

	// That its node sends another attempt's files keeps nobody waiting for these.
	for range 2 {
		c.ahead.Add(uploadSilence.Milliseconds() * 2 / 3)
		slow.send(content, 0, 10)
	}
	forgotten.awaitRow()
	if got := forgotten.results(); got.UnkeptFiles != 2 || !strings.Contains(got.UnkeptReason, "n1 has not sent") || slow.results().PendingFiles != 2 {
		t.Errorf("there are %v, and %v", got, slow.results())
	}

	c.do("", &statepb.NodeGone{NodeId: "n1", Incarnation: 1})
	c.ahead.Add(returnWait.Milliseconds())
	slow.awaitRow()
	want := &api.ResultSummary{Files: 2, SizeBytes: 20, UnkeptFiles: 4, UnkeptReason: "node n1 has not sent them"}
	if got := c.view().Job(slow.key.Job).Status.Results; !proto.Equal(got, want) || !strings.Contains(slow.results().UnkeptReason, "was gone") {
		t.Errorf("the job has %v, and its slow task %v", got, slow.results())
	}
	if rows := must(failed.reader().Rows(t.Context(), sent.key, failed.key)); len(rows) != 4 || rows[3].Attempt.End.Outcome != api.Attempt_EXIT_CODE {
		t.Errorf("the rows are %v", rows)
	}
}
