package store

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/store/segment"
	"example.com/jobtracker/internal/test/fsmtest"
	"example.com/jobtracker/raftnode"
)

const stdout, content = wirepb.Stream_STDOUT, wirepb.Stream_CONTENT

func (c *cluster) wantDisksToMatchState() {
	c.Helper()
	for _, s := range c.servers {
		c.eventually(s.matchesState)
	}
}

func TestAFailoverKeepsWhatOnlyABareMajorityHad(t *testing.T) {
	c := start(t, 3, "")
	a, b := c.runOne("etl"), c.runOne("analyst")
	a.print(0, 1000)
	leader, first, second := c.roles()
	// Each survivor has a segment that the other lacks.
	first.refusing.Store(true)
	a.send(content, 0, 70_000)
	c.eventually(func() error { return unless(anyHolds(second.paths(), string(a.text(69_000, 70_000))), "no copy") })
	second.refusing.Store(true)
	first.refusing.Store(false)
	b.print(0, 5000)
	// A rewrite that was cut short must not double what it had copied.
	old := c.leader()
	halfDone := must(old.openSegment(lane{user: "etl", class: statepb.Segment_RESULTS}, true))
	c.check(halfDone.add(t.Context(), []segment.Piece{old.bytesPiece("etl", a.key, content, 0, a.text(0, 70_000))}, 0, true))
	c.check(halfDone.writer.Await(t.Context(), halfDone.writer.Size()))
	leader.crash()
	halfDone.writer.Close()
	second.refusing.Store(false)

	if _, err := a.try(old, a.pieces(stdout, 1000, 2000)...); err == nil {
		t.Error("a leader that has been replaced took an upload")
	}
	// The node sends again what it is not sure of, cut in another place.
	a.print(500, 3000)
	a.wantStored(stdout, 3000)
	a.wantStored(content, 70_000)
	b.wantStored(stdout, 5000)
	if holding := c.leader().Holding("etl"); holding.Results > 80_000 {
		t.Errorf("70,000 bytes of results count as %+v", holding)
	}
	leader.start()
	c.seal()
	c.wantDisksToMatchState()
}

func TestAFailoverPiecesASegmentTogetherFromDamagedCopies(t *testing.T) {
	c := start(t, 3, "")
	a := c.runOne("etl")
	leader, first, second := c.roles()
	for offset := int64(0); offset < 4000; offset += 1000 {
		a.print(offset, offset+1000)
	}
	// With the lane's lock, so that the segment is not sealed meanwhile.
	unlock := must(c.leader().lanes.Lock(t.Context(), lane{user: "etl"}))
	defer unlock()
	for s, at := range map[*server]int64{first: 7, second: 2500} {
		c.eventually(func() error { return unless(anyHolds(s.paths(), string(a.text(3000, 4000))), "%s lags", s.name) })
		flip(s.paths()[0], at)
	}
	leader.crash()
	a.wantStored(stdout, 4000)
}

func TestAWipedAndADamagedServerAreRepaired(t *testing.T) {
	c := start(t, 3, "")
	a := c.runOne("etl")
	a.send(content, 0, 600_000)
	c.seal()
	c.wantDisksToMatchState()
	leader, wiped, last := c.roles()
	flip(leader.paths()[0], 300_000)
	a.wantStored(content, 600_000)
	leader.Files.Scrub(t.Context())
	a.print(0, 1000)

	wiped.crash()
	c.check(os.RemoveAll(wiped.dir))
	wiped.start()
	c.eventually(func() error { return unless(isVoter(wiped), "%s does not vote", wiped.name) })
	for _, text := range [][]byte{a.text(0, 1000), a.text(590_000, 600_000)} {
		if !anyHolds(wiped.paths(), string(text)) {
			t.Fatalf("%s votes, and has only %q", wiped.name, wiped.paths())
		}
	}
	c.seal()
	c.wantDisksToMatchState()
	if health := last.Health(); health.Lacking > 0 || len(health.Problems) > 0 {
		t.Errorf("the server that nothing happened to says %+v", health)
	}
}

func isVoter(s *server) bool {
	return slices.ContainsFunc(s.raft.Servers(), func(member raftnode.Server) bool { return member.Voter && member.ID == s.id })
}

func TestAnOutageLeavesOneSegmentHoweverOftenANodeTries(t *testing.T) {
	c := start(t, 3, "")
	a := c.run("etl", &api.JobSpec{Outputs: []string{"out"}})[0]
	leader, first, second := c.roles()
	first.refusing.Store(true)
	second.refusing.Store(true)
	l := c.leader()
	for range 10 {
		if refusal, err := a.try(l, a.pieces(content, 0, 1<<20)...); err == nil {
			t.Fatalf("with no majority, an upload was answered: %q", refusal)
		}
	}
	if open := must(filepath.Glob(leader.dir + "/segments/*")); len(open) != 1 || len(leader.Health().Problems) != 1 {
		t.Errorf("the leader has %q, and says %+v", open, leader.Health())
	}
	first.refusing.Store(false)
	a.send(content, 0, 1<<20)
	a.wantStored(content, 1<<20)
	if health := leader.Health(); len(health.Problems) > 0 {
		t.Errorf("afterwards it says %+v", health)
	}
}

func TestARewoundSegmentKeepsNothingOfTheHistoryThatWasDropped(t *testing.T) {
	w := fsmtest.New(t)
	kept, later := w.Submit(&api.JobSpec{}), w.Submit(&api.JobSpec{})
	source := &statepb.Segment{Class: statepb.Segment_RESULTS, Rewound: &statepb.Segment_Rewound{Index: 50, LastJob: kept}}
	for key, want := range map[segment.Key]bool{
		{Job: kept, Stream: wirepb.Stream_ROW, End: 50}: true,
		{Job: kept, Stream: wirepb.Stream_ROW, End: 51}: false,
		{Job: kept, Stream: stdout, End: 51}:            true,
		{Job: later, Stream: stdout, End: 1}:            false,
	} {
		if isWanted(w.View(), source, key) != want {
			t.Errorf("%+v: want %t", key, want)
		}
	}
}
