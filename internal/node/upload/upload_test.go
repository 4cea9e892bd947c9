package upload

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/executor/results"
	"example.com/jobtracker/internal/executor/tasklog"
	"example.com/jobtracker/internal/model/wirepb"
)

const logBytes = 1 << 20

var first = Attempt{ID: "first", User: "etl"}

// rig is an Uploader, on a clock of its own, and the store's side of it.
type rig struct {
	*testing.T
	*Uploader

	mu sync.Mutex
	// down fails a user's uploads, and refuses gives the reason to refuse a piece.
	down    map[string]bool
	refuses func(*wirepb.Piece) string
	stored  []*wirepb.Piece
	uploads int
}

func run(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, down: map[string]bool{}, refuses: func(*wirepb.Piece) string { return "" }}
		r.Uploader = New(r.receive, logBytes)
		defer func() { r.Close() }()
		test(r)
	})
}

func (r *rig) receive(_ context.Context, user string, _ bool, upload *wirepb.Upload) (*wirepb.UploadResponse, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.down[user] {
		return nil, errors.New("no majority")
	}
	if size := proto.Size(upload); size > wirepb.UploadBytes+2*wirepb.MaxPieceBytes {
		r.Errorf("an upload has %d bytes", size)
	}
	r.uploads++
	response, refused := &wirepb.UploadResponse{}, map[string]bool{}
	for i, piece := range upload.Pieces {
		if refused[piece.AttemptId] {
			continue
		}
		if reason := r.refuses(piece); reason != "" {
			refused[piece.AttemptId] = true
			response.Refusals = append(response.Refusals, &wirepb.UploadResponse_Refusal{Piece: int32(i), Reason: reason})
		} else {
			r.stored = append(r.stored, piece)
		}
	}
	return response, nil
}

func (r *rig) setDown(user string, down bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.down[user] = down
}

func (r *rig) restart() {
	r.Close()
	r.Uploader = New(r.receive, logBytes)
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (r *rig) piecesOf(id string, stream wirepb.Stream) []*wirepb.Piece {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.stored), func(p *wirepb.Piece) bool { return p.AttemptId != id || p.Stream != stream })
}

// read returns a part of a stream, with a zero for each byte that the store lacks.
func (r *rig) read(id string, stream wirepb.Stream, offset, size int64) []byte {
	data := make([]byte, size)
	for _, piece := range r.piecesOf(id, stream) {
		if from := max(offset, piece.Offset); from < min(offset+size, piece.Offset+int64(len(piece.Data))) {
			copy(data[from-offset:], piece.Data[from-piece.Offset:])
		}
	}
	return data
}

// printer is a task's stdout.
type printer struct {
	*tasklog.Writer
	dir string
	all []byte
}

func (r *rig) printer() *printer {
	dir := r.TempDir()
	p := &printer{Writer: tasklog.NewWriter(dir, api.LogStream_STDOUT, logBytes), dir: dir}
	r.Cleanup(p.Close)
	return p
}

func (p *printer) print(size int) {
	from := len(p.all)
	for len(p.all) < from+size {
		p.all = fmt.Appendf(p.all, "%-99d\n", len(p.all))
	}
	p.Append(p.all[from:])
}

func (r *rig) hasLog(a Attempt, p *printer, from, to int) bool {
	return bytes.Equal(r.read(a.ID, wirepb.Stream_STDOUT, int64(from), int64(to-from)), p.all[from:to])
}

func TestALogIsStoredWithinSecondsAndWholeThoughItOutgrowsItsNode(t *testing.T) {
	run(t, func(r *rig) {
		p, done := r.printer(), false
		r.FollowLogs(first, p.dir, Cursors{}, func(_ Cursors, finished bool) { done = finished })
		for range 150 {
			p.print(2 * minBytesPerSecond * 9 / 10)
			if pass(2 * time.Second); !r.hasLog(first, p, max(len(p.all)-100, 0), len(p.all)) {
				r.Fatalf("after 2 s, the store lacks byte %d", len(p.all)-1)
			}
		}
		r.EndLogs(first.ID, [2]int64{p.Written()})
		if pass(2 * time.Second); !done || len(p.all) < 4*logBytes || !r.hasLog(first, p, 0, len(p.all)) {
			r.Errorf("the log of %d bytes is not whole, or not done", len(p.all))
		}
	})
}

func TestAFloodCostsTheStoreLittleAndLeavesItsStartAndEnd(t *testing.T) {
	run(t, func(r *rig) {
		p := r.printer()
		r.FollowLogs(first, p.dir, Cursors{}, func(Cursors, bool) {})
		for second := range 30 {
			p.print(logBytes / 2)
			if pass(time.Second); second > 5 && !r.hasLog(first, p, len(p.all)-1000, len(p.all)) {
				r.Fatalf("after %d s, the store lacks the newest bytes", second)
			}
		}
		r.EndLogs(first.ID, [2]int64{p.Written()})
		pass(2 * time.Second)
		sent := 0
		for _, piece := range r.piecesOf(first.ID, wirepb.Stream_STDOUT) {
			sent += len(piece.Data)
		}
		if sent > 3*logBytes || !r.hasLog(first, p, 0, logBytes/2) || !r.hasLog(first, p, len(p.all)-logBytes*3/4, len(p.all)) {
			r.Errorf("%d of %d bytes were sent, and the start or the end may be missing", sent, len(p.all))
		}
	})
}

func TestARestartSendsWhatWasNotAcknowledgedAndNoMore(t *testing.T) {
	run(t, func(r *rig) {
		p := r.printer()
		var saved Cursors
		save := func(stored Cursors, _ bool) { saved = stored }
		r.FollowLogs(first, p.dir, saved, save)
		p.print(1000)
		pass(2 * time.Second)
		r.setDown("etl", true)
		p.print(1000)
		pass(5 * time.Second)
		r.restart()
		r.setDown("etl", false)
		r.FollowLogs(first, p.dir, saved, save)
		r.EndLogs(first.ID, [2]int64{p.Written()})
		r.Flush(r.Context())
		if pieces := r.piecesOf(first.ID, wirepb.Stream_STDOUT); len(pieces) != 2 || !r.hasLog(first, p, 0, 2000) {
			r.Errorf("the store has %v", pieces)
		}
	})
}

func TestALogThatCannotBeReadForAMomentIsNotPassedOver(t *testing.T) {
	run(t, func(r *rig) {
		p, link := r.printer(), filepath.Join(r.TempDir(), "logs")
		p.print(1000)
		r.check(os.Symlink(link, link))
		r.FollowLogs(first, link, Cursors{}, func(Cursors, bool) {})
		r.EndLogs(first.ID, [2]int64{p.Written()})
		pass(5 * time.Second)
		r.check(errors.Join(os.Remove(link), os.Symlink(p.dir, link)))
		if pass(2 * time.Second); !r.hasLog(first, p, 0, 1000) {
			r.Error("the store lacks it")
		}
	})
}

func TestManyAttemptsShareAnUploadAndOneUserHoldsUpNoOther(t *testing.T) {
	run(t, func(r *rig) {
		p := r.printer()
		p.print(100)
		r.setDown("etl", true)
		r.FollowLogs(first, p.dir, Cursors{}, func(Cursors, bool) {})
		done := 0
		for i := range 3000 {
			a := Attempt{ID: fmt.Sprint(i), User: "analyst"}
			r.FollowLogs(a, p.dir, Cursors{}, func(Cursors, bool) { done++ })
			r.EndLogs(a.ID, [2]int64{p.Written()})
		}
		if pass(time.Second); done != 3000 || r.uploads != 2 {
			r.Errorf("%d logs were stored, in %d uploads", done, r.uploads)
		}
	})
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// leave makes files of some sizes, of which those named out* are declared.
func (r *rig) leave(sizes map[string]int) (dir string, found results.Found) {
	dir = r.TempDir()
	for name, size := range sizes {
		r.check(os.WriteFile(filepath.Join(dir, name), bytes.Repeat([]byte(name), size)[:size], 0o600))
	}
	found, _ = (&results.Rule{Outputs: []string{"out*"}}).Find(dir) // Some tests declare nothing.
	return dir, found
}

// listed returns the last listing of a kind, once it has checked that each of its files is whole.
func (r *rig) listed(stream wirepb.Stream) (names string, listing *api.TaskResults) {
	r.Helper()
	pieces := r.piecesOf(first.ID, stream)
	if len(pieces) == 0 {
		return "", nil
	}
	last, listing := pieces[len(pieces)-1], &api.TaskResults{}
	r.check(proto.Unmarshal(last.Data, listing))
	for _, file := range listing.Files {
		data := r.read(first.ID, wirepb.Stream_CONTENT, file.Position, file.SizeBytes)
		if fmt.Sprintf("%x", sha256.Sum256(data)) != file.Sha256 || last.Offset != int64(len(listing.Files)) {
			r.Errorf("%v is not whole", file)
		}
		names += file.Path + " "
	}
	return strings.TrimSpace(names), listing
}

func (r *rig) sendOthers(found results.Found) {
	r.SendOthers(first, func() results.Found { return found }, func() {})
}

func TestResultsOfAnySizeArriveWholeAndApart(t *testing.T) {
	run(t, func(r *rig) {
		_, found := r.leave(map[string]int{"out0": 0, "out1": 1, "out2": wirepb.MaxPieceBytes, "out3": wirepb.UploadBytes + 1, "a": 5, "b": wirepb.MaxPieceBytes + 1})
		outcome := io.ErrNoProgress
		r.SendOutputs(first, found.Outputs, func(float64, string) {}, func(err error) { outcome = err })
		r.sendOthers(found)
		pass(time.Second)
		outputs, _ := r.listed(wirepb.Stream_OUTPUTS)
		if others, _ := r.listed(wirepb.Stream_OTHERS); outcome != nil || outputs != "out0 out1 out2 out3" || others != "a b" {
			r.Errorf("the store has %q and %q, after %v", outputs, others, outcome)
		}
	})
	for i := range 10_000 {
		f := &files{declared: i%2 == 0, find: func() ([]results.File, *api.TaskResults) { return nil, nil }}
		if f.begin(); f.declared != (f.first < positionsPerKind) || f.first%positionsPerKind >= positionsPerKind/2 {
			t.Fatalf("content that is declared (%t) begins at %d", f.declared, f.first)
		}
	}
}

func TestOutputsWaitForTheStoreAndFailOnlyIfRefusedOrChanged(t *testing.T) {
	run(t, func(r *rig) {
		dir, found := r.leave(map[string]int{"out": 100})
		var status string
		var outcomes []error
		send := func() {
			r.SendOutputs(first, found.Outputs, func(_ float64, text string) { status = text }, func(err error) { outcomes = append(outcomes, err) })
			pass(time.Hour)
		}
		r.setDown("etl", true)
		if send(); status != "waiting for the store: no majority" || len(outcomes) > 0 || !r.DropOutputs(first.ID) {
			r.Fatalf("while the store is down: %q, %v", status, outcomes)
		}
		pass(2 * time.Second)
		r.setDown("etl", false)
		r.refuses = func(*wirepb.Piece) string { return "the share is spent" }
		send()
		r.check(os.WriteFile(filepath.Join(dir, "out"), nil, 0o600))
		send()
		if got := fmt.Sprint(outcomes); got != `[the store has no room for "out": the share is spent "out" cannot be read: it changed after the task had ended]` || len(r.stored) > 0 {
			r.Errorf("got %s, and the store has %v", got, r.stored)
		}
	})
}

func TestUndeclaredFilesThatAreRefusedAreNamedAndCostNoSmallerOne(t *testing.T) {
	for name, test := range map[string]struct {
		refused func(*wirepb.Piece) bool
		kept    string
	}{
		"a large file": {func(p *wirepb.Piece) bool { return p.BytesAhead > wirepb.MaxPieceBytes }, "small medium"},
		"all content":  {func(p *wirepb.Piece) bool { return p.Stream == wirepb.Stream_CONTENT }, ""},
		"the listing":  {func(p *wirepb.Piece) bool { return p.Stream == wirepb.Stream_OTHERS && p.Offset > 0 }, ""},
	} {
		run(t, func(r *rig) {
			_, found := r.leave(map[string]int{"small": 10, "medium": wirepb.MaxPieceBytes + 10, "large": 1 << 20})
			r.refuses = func(p *wirepb.Piece) string { return map[bool]string{true: "no room"}[test.refused(p)] }
			r.sendOthers(found)
			pass(time.Second)
			kept, listing := r.listed(wirepb.Stream_OTHERS)
			if kept != test.kept || int(listing.GetUnkeptFiles())+len(listing.GetFiles()) != 3 || listing.UnkeptReason != "no room" || !slices.Contains(listing.UnkeptPaths, "large") {
				r.Errorf("with %s refused: %v", name, listing)
			}
		})
	}
}

func TestAStoreThatRefusesEverythingIsNotAskedForEver(t *testing.T) {
	run(t, func(r *rig) {
		_, found := r.leave(map[string]int{"small": 10})
		r.refuses = func(*wirepb.Piece) string { return "no room" }
		r.sendOthers(found)
		if pass(time.Minute); r.uploads != 2 {
			r.Errorf("it made %d uploads", r.uploads)
		}
	})
}

func TestFilesThatAreAbandonedDuringAnOutageAreClosedAndNamed(t *testing.T) {
	run(t, func(r *rig) {
		_, found := r.leave(map[string]int{"small": 10, "large": 2 * wirepb.UploadBytes})
		r.setDown("etl", true)
		r.sendOthers(found)
		pass(time.Second)
		source := r.entries[entryKey{first.ID, othersKind}].source.(*files)
		r.AbandonOthers(first.ID, "the disk ran short")
		if pass(2 * time.Second); source.open != nil {
			r.Error("a file still holds its blocks")
		}
		r.setDown("etl", false)
		pass(2 * time.Second)
		if kept, listing := r.listed(wirepb.Stream_OTHERS); kept != "small" || listing.UnkeptReason != "the disk ran short" {
			r.Errorf("the store has %v", listing)
		}
	})
}

func TestTheLinesAfterABurstReachTheStoreWhileTheAttemptRuns(t *testing.T) {
	run(t, func(r *rig) {
		p := r.printer()
		r.FollowLogs(first, p.dir, Cursors{}, func(Cursors, bool) {})
		p.print(40 * logBytes)
		pass(5 * time.Second)
		if !r.hasLog(first, p, len(p.all)-1000, len(p.all)) {
			r.Error("after 5 s, the store lacks the newest bytes")
		}
	})
}
