package store

import (
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/test/fsmtest"
)

func (s *server) bytesOnDisk() (total int64) {
	for _, path := range s.paths() {
		if info, err := os.Stat(path); err == nil {
			total += info.Size()
		}
	}
	return total
}

func TestAFloodOfLogsCostsOnlyItsUsersOldest(t *testing.T) {
	c := start(t, 1, "")
	other, earlier, flood := c.runOne("analyst"), c.runOne("etl"), c.runOne("etl")
	other.print(0, 300_000)
	earlier.print(0, 300_000)
	earlier.send(content, 0, 1<<20)
	c.seal()
	const flooded, step = 3 * storeBytes, 512 << 10
	for offset := int64(0); offset < flooded; offset += step {
		flood.print(offset, offset+step)
	}
	c.seal()

	other.wantStored(stdout, 300_000)
	earlier.wantStored(content, 1<<20)
	earlier.wantStored(stdout, 0)
	holding := c.leader().Holding("etl")
	if from, to := flood.stored(stdout); to != flooded || to-from < 3<<20 || holding.Bytes > holding.Share {
		t.Errorf("of the flood, the store has bytes %d to %d, and its user %+v", from, to, holding)
	}
	c.wantDisksToMatchState()
	if used := c.servers[0].bytesOnDisk(); used > storeBytes*3/4+300_000 {
		t.Errorf("the disk has %d bytes", used)
	}

	// Results push out logs too, but never the newest.
	earlier.send(content, 1<<20, holding.Share-100_000)
	c.seal()
	if from, to := flood.stored(stdout); to != flooded || to-from > step {
		t.Errorf("beside a share of results, the store has bytes %d to %d", from, to)
	}
}

func TestManyNodesAtOnceCannotPassAShare(t *testing.T) {
	c := start(t, 1, "")
	attempts, l := c.run("etl", &api.JobSpec{Array: fsmtest.Tasks(24)}), c.leader()
	var admitted atomic.Int64
	var sending sync.WaitGroup
	for _, a := range attempts {
		sending.Go(func() {
			refusal, err := a.try(l, a.pieces(content, 0, 1_000_000)...)
			switch {
			case err != nil:
				t.Error(err)
			case refusal == "":
				admitted.Add(1)
			case !strings.Contains(refusal, "user etl has") || !strings.Contains(refusal, "job delete"):
				t.Errorf("the refusal is %q", refusal)
			}
		})
	}
	sending.Wait()
	if admitted.Load() != 6 {
		t.Errorf("a share of 6 MiB took %d uploads of 1 MB", admitted.Load())
	}
	listing := &wirepb.Piece{Stream: wirepb.Stream_OTHERS, Undeclared: true, Data: make([]byte, smallListingBytes)}
	if refusal := attempts[0].upload(listing); refusal != "" {
		t.Errorf("a node cannot say what it could not store: %s", refusal)
	}
	c.runOne("analyst").send(content, 0, 1_000_000)

	// Even when others hold more than all of it, as after the limit has shrunk.
	c.limit.Store(storeBytes / 2)
	c.runOne("reports").send(content, 0, storeBytes/2/allowance)
}

func TestUndeclaredFilesLeaveRoomForOutputs(t *testing.T) {
	c := start(t, 1, "")
	a := c.runOne("etl")
	undeclared := func(size int64) string {
		return a.upload(&wirepb.Piece{Stream: content, Data: a.text(0, 64), BytesAhead: size - 64, Undeclared: true})
	}
	if refusal := undeclared(5 << 20); !strings.Contains(refusal, "nobody declared") {
		t.Errorf("5 MiB of a share of 6 got %q", refusal)
	}
	a.wantStored(content, 0)
	if refusal := undeclared(4 << 20); refusal != "" {
		t.Error(refusal)
	}
	a.send(content, 0, 5<<20)
}

func TestALosersOutputsMakeWayForTheNextAttemptAlsoUnderANewLeader(t *testing.T) {
	c := start(t, 1, "")
	attempts := c.run("etl", &api.JobSpec{Array: fsmtest.Tasks(2), Outputs: []string{"out"}})
	winner, loser := attempts[0], attempts[1]
	// The two share each segment, and the loser has less than half.
	for offset := int64(0); offset < 3_000_000; offset += 150_000 {
		winner.send(content, offset, offset+150_000)
		loser.send(content, offset*3/4, (offset+150_000)*3/4)
	}
	c.seal()
	c.leader().tidy(t.Context(), "etl", true)
	loser.wantStored(content, 2_250_000)
	winner.end(api.Attempt_SUCCEEDED, nil)
	loser.end(api.Attempt_NODE_FAULT, nil)
	c.servers[0].restart()

	if refusal := loser.upload(loser.pieces(content, 0, 10)...); !strings.Contains(refusal, "did not win") {
		t.Errorf("the loser got %q", refusal)
	}
	c.ahead.Add(time.Minute.Milliseconds())
	c.do("", &statepb.Tick{})
	next := c.place(loser.key.Job)[0]
	next.send(content, 0, 2_250_000)
	winner.wantStored(content, 3_000_000)
	next.wantStored(content, 2_250_000)
	loser.wantStored(content, 0)
}

func TestOnlyAnAttemptsOwnNodeAndUserStoreForIt(t *testing.T) {
	c := start(t, 1, "")
	a, l := c.runOne("etl"), c.leader()
	own := Origin{NodeID: "n1", User: "etl", Logs: true}
	results := Origin{NodeID: "n1", User: "etl"}
	for name, test := range map[string]struct {
		from  Origin
		piece *wirepb.Piece
	}{
		"another node":         {Origin{NodeID: "n2", User: "etl", Logs: true}, &wirepb.Piece{Data: []byte("x")}},
		"another user's share": {Origin{NodeID: "n1", User: "analyst", Logs: true}, &wirepb.Piece{Data: []byte("x")}},
		"results as logs":      {own, &wirepb.Piece{Stream: content, Data: []byte("x")}},
		"logs as results":      {results, &wirepb.Piece{Data: []byte("x")}},
		"a row":                {results, &wirepb.Piece{Stream: wirepb.Stream_ROW, Data: []byte("x")}},
		"input":                {results, &wirepb.Piece{Stream: wirepb.Stream_INPUT, Data: []byte("x")}},
		"no bytes":             {own, &wirepb.Piece{}},
		"too many bytes":       {own, &wirepb.Piece{Data: make([]byte, wirepb.MaxPieceBytes+1)}},
		"a negative offset":    {own, &wirepb.Piece{Offset: -1, Data: []byte("x")}},
		"a vast offset":        {own, &wirepb.Piece{Offset: 1<<63 - 1, Data: []byte("x")}},
	} {
		test.piece.AttemptId = a.id
		response, err := l.Receive(t.Context(), test.from, &wirepb.Upload{Pieces: []*wirepb.Piece{test.piece, test.piece}})
		if err != nil || len(response.Refusals) != 1 || !response.Refusals[0].Unwanted {
			t.Errorf("%s: %v, %v", name, response, err)
		}
	}
	if count := c.view().SegmentCount(); count > 0 {
		t.Errorf("the store has %d segments", count)
	}

	inMemory := 0
	for {
		if _, err := l.BeginUpload(results, wirepb.UploadBytes); err != nil {
			break
		}
		inMemory++
	}
	must(l.BeginUpload(own, wirepb.UploadBytes))
	must(l.BeginUpload(Origin{User: "analyst"}, wirepb.UploadBytes))
	if inMemory != 24 {
		t.Errorf("one user may have %d uploads in memory", inMemory)
	}
}
