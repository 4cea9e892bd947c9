package replica

import (
	"errors"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"
)

var firstSegment = GrowingName{Epoch: 1, ID: 7}

func until(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (s *server) openCopy() string {
	content, _ := os.ReadFile(s.growing.path(firstSegment))
	return string(content)
}

func (s *server) writer(t *testing.T, voters []string) *Writer {
	w := must(s.growing.NewWriter(t.Context(), firstSegment, func() []string { return voters }))
	t.Cleanup(w.Close)
	return w
}

func write(t *testing.T, w *Writer, data string) error {
	size, err := w.Append(t.Context(), []byte(data), false)
	if err != nil {
		return err
	}
	return w.Await(t.Context(), size)
}

func refuse() error { return syscall.EIO }
func accept() error { return nil }

func TestAWriteNeedsAMajorityAndNoMore(t *testing.T) {
	servers, voters := start(t, 3)
	w, large := servers[0].writer(t, voters), strings.Repeat("0123456789", maxUnsyncedBytes/8)
	hung := make(chan struct{})
	servers[2].breakDisk(func() error { <-hung; return syscall.EIO })
	check(t, write(t, w, large))
	if servers[1].openCopy() != large {
		t.Fatal("a write returned before a second server had it")
	}

	close(hung)
	servers[1].breakDisk(refuse)
	if err := write(t, w, "waits"); !errors.Is(err, ErrNoMajority) || w.IsSettled() {
		t.Fatalf("with one server of three: %v", err)
	}
	if err := write(t, w, "is refused"); !errors.Is(err, ErrNoMajority) || w.Size() != int64(len(large+"waits")) {
		t.Fatalf("a segment that cannot be copied grew to %d bytes: %v", w.Size(), err)
	}

	servers[2].breakDisk(accept)
	until(t, "the third server has caught up", w.IsSettled)
	if servers[2].openCopy() != large+"waits" {
		t.Error("its copy differs")
	}
}

func TestTwoVotesAtOneAddressAreOneCopy(t *testing.T) {
	servers, addresses := start(t, 2)
	servers[1].breakDisk(refuse)
	if err := write(t, servers[0].writer(t, append(addresses, addresses[0])), "text"); !errors.Is(err, ErrNoMajority) {
		t.Errorf("got %v", err)
	}
}

func TestAServerThatLosesItsCopyGetsAllOfItAgain(t *testing.T) {
	servers, voters := start(t, 2)
	w := servers[0].writer(t, voters)
	check(t, write(t, w, "first "))
	servers[1].growing.Remove(firstSegment)
	must(w.Append(t.Context(), []byte("second"), false))
	until(t, "a majority has it", w.IsSettled)
	if got := servers[1].openCopy(); got != "first second" {
		t.Errorf("its copy is %q", got)
	}
}

func TestAWriterWhoseOwnCopyFailsTakesNothingMore(t *testing.T) {
	servers, voters := start(t, 1)
	w := servers[0].writer(t, voters)
	servers[0].breakDisk(refuse)
	if err := write(t, w, "refused"); !errors.Is(err, syscall.EIO) || errors.Is(err, ErrBroken) {
		t.Fatalf("a write that never began: %v", err)
	}
	servers[0].breakDisk(accept)
	check(t, write(t, w, "kept"))
	w.file.Close()
	if err := write(t, w, "lost"); !errors.Is(err, ErrBroken) || !errors.Is(w.Await(t.Context(), 0), ErrBroken) || servers[0].openCopy() != "kept" {
		t.Errorf("got %v, and the copy is %q", err, servers[0].openCopy())
	}
}

func TestOnlyWhatClosesASegmentMayUseTheReserve(t *testing.T) {
	servers, voters := start(t, 1)
	free := servers[0].free()
	servers[0].KeptFree = func() int64 { return free * 3 / 2 }
	w := servers[0].writer(t, voters)
	if err := write(t, w, "more"); !errors.Is(err, ErrDiskFull) {
		t.Errorf("an ordinary write: %v", err)
	}
	must(w.Append(t.Context(), []byte("index"), true))
}

func TestACopyHasNoHoleAndBecomesAFileOnlyOnceItIsWhole(t *testing.T) {
	servers, addresses := start(t, 2)
	whole, part, f := servers[0].growing, servers[1].growing, fileOf("all of it", 9)
	check(t, whole.Extend(firstSegment, 0, strings.NewReader("all of it")))
	for _, offset := range []int64{1, 4} {
		if err := part.Extend(firstSegment, offset, strings.NewReader("x")); !errors.Is(err, errBehind) {
			t.Fatalf("a write at %d, past the end: %v", offset, err)
		}
		check(t, part.Extend(firstSegment, 0, strings.NewReader("all")))
	}
	if part.Finish(firstSegment, f); servers[1].Exists(f) {
		t.Fatal("a part was taken for the file")
	}
	for range 2 {
		check(t, part.CatchUp(t.Context(), firstSegment, addresses[0]))
	}
	part.Finish(firstSegment, f)
	part.Remove(firstSegment)
	if got := read(servers[1].Open(f)); got != "all of it" || len(part.List()) > 0 {
		t.Errorf("the file is %q, beside %v", got, part.List())
	}
	absent := must(whole.Open(t.Context(), addresses[1], firstSegment, 0))
	if got := must(io.ReadAll(absent)); len(got) > 0 {
		t.Errorf("a copy that is gone gives %q", got)
	}
}
