package storereport

import (
	"crypto/sha256"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/control/quota"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/store"
	"example.com/jobtracker/internal/test/fsmtest"
)

const megabyte = 1 << 20

// newReporter is that of s1, which does not lead.
func newReporter(t testing.TB, w *fsmtest.World, limit int64) *Reporter {
	s, err := store.Open(store.Config{DataDir: t.TempDir(), Machine: w.Machine, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	room := func() quota.Room { return quota.Room{Disk: 1 << 50, StoreSize: limit} }
	return &Reporter{Store: s, ID: "s1", OwnRoom: room, CommonRoom: room}
}

func addSegment(w *fsmtest.World, user string, class statepb.Segment_Class, bytes int64) {
	w.Do(&statepb.OpenSegment{User: user, Class: class})
	id := w.View().Meta().LastSegment
	w.Do(&statepb.ReplaceSegments{User: user, Sealed: &statepb.Segment{Id: id, Sha256: fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, id))), SizeBytes: bytes}})
}

func voter(name, state string) *api.Server {
	return &api.Server{Name: name, Id: name, State: state, Voter: true}
}

func TestAReportIsBoundedAndAlwaysHasItsCaller(t *testing.T) {
	w := fsmtest.New(t)
	for i := range int64(50) {
		addSegment(w, fmt.Sprint("user", i), statepb.Segment_Class(i%3), (i+1)*megabyte)
	}
	const total, limit = 50 * 51 / 2 * megabyte, 4000 * megabyte
	r := newReporter(t, w, limit)
	status := r.Report(nil, "user0")
	if len(status.Users) != maxUsers+1 || status.OtherUsers != 50-maxUsers-1 || status.Users[0].User != "user49" {
		t.Fatalf("got %v", status)
	}
	if own := status.Users[maxUsers]; own.User != "user0" || own.SizeBytes != megabyte || own.LogBytes != megabyte || own.ShareBytes != (limit-total+megabyte)/4*3 {
		t.Errorf("the caller has %v", own)
	}
	if status.SizeBytes != total || status.LogBytes != 425*megabyte || status.ResultBytes != 442*megabyte || status.InputBytes != 408*megabyte || status.ShippedBytes != 0 || !status.Partial {
		t.Errorf("got %v", status)
	}
	if newcomer := r.Report(nil, "analyst"); newcomer.Users[maxUsers].ShareBytes != (limit-total)/4*3 || newcomer.OtherUsers != 50-maxUsers {
		t.Errorf("one who holds nothing gets %v", newcomer)
	}
}

func TestAUserWhoHasOnlyAnOpenSegmentIsListed(t *testing.T) {
	w := fsmtest.New(t)
	w.Do(&statepb.OpenSegment{User: "analyst"})
	if users := newReporter(t, w, 100*megabyte).Report(nil, "").Users; len(users) != 1 || users[0].User != "analyst" {
		t.Errorf("got %v", users)
	}
}

func TestAServerThatHasNotCountedIsNeverTakenToLackNothing(t *testing.T) {
	w := fsmtest.New(t)
	for range 3 {
		addSegment(w, "etl", statepb.Segment_LOGS, megabyte)
	}
	r := newReporter(t, w, 100*megabyte)
	same := func(missing int64) *api.ServerStore {
		return &api.ServerStore{SizeSettingBytes: 100 * megabyte, MissingCopies: missing}
	}
	r.Note("down", same(0))
	r.Note("wiped", same(0))
	r.Note("repairing", same(2))
	r.Note("older", nil)
	status := r.Report([]*api.Server{
		voter("s1", "follower"), voter("down", "unreachable"), {Name: "wiped", Id: "wiped", State: "starting"}, voter("repairing", "follower"), voter("older", "follower"),
	}, "")
	var got []string
	for _, server := range status.Servers {
		got = append(got, fmt.Sprint(server.State, " ", server.MissingCopies))
	}
	if want := []string{"counted 0", "unreachable 3", "counted 3", "counted 2", "unknown 0"}; !slices.Equal(got, want) || len(status.Findings) != 3 {
		t.Errorf("got %q, want %q; and %v", got, want, status.Findings)
	}
}

func TestAStoreThatIsFullOfLogsIsOnlyAWarning(t *testing.T) {
	for class, want := range map[statepb.Segment_Class]string{statepb.Segment_LOGS: "warning", statepb.Segment_RESULTS: "problem"} {
		w := fsmtest.New(t)
		r := newReporter(t, w, 100*megabyte)
		for i := range 4 {
			addSegment(w, fmt.Sprint("user", i), class, 23*megabyte)
		}
		if first := r.Report(nil, "").Findings[0]; first.Severity != want || !strings.Contains(first.Message, "it holds 92 MiB of 100 MiB") {
			t.Errorf("with %s: %v", class, first)
		}
	}
}

func BenchmarkReportOf100000Segments(b *testing.B) {
	w := fsmtest.New(b)
	for i := range 100_000 {
		addSegment(w, fmt.Sprint("user", i%1000), statepb.Segment_LOGS, megabyte)
	}
	r := newReporter(b, w, 1<<40)
	b.Run("report", func(b *testing.B) {
		for b.Loop() {
			r.Report(nil, "user0")
		}
	})
	b.Run("census", func(b *testing.B) {
		for b.Loop() {
			takeCensus(w.View(), r.Store.Places.IsWanted)
		}
	})
}
