package storage_test

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"example.com/jobtracker/internal/storage"
)

func TestAttemptRefusesWhatItCannotPublish(t *testing.T) {
	f := localBackend(t).New(t)
	out := f.Client.Output(f.Dir, "job")
	f.Must(out.Setup(t.Context()))
	a, err := out.Attempt(t.Context(), "r0")
	f.Must(err)
	open, err := a.Create(t.Context(), "part-00000")
	f.Must(err)
	defer open.Discard()
	for _, name := range []string{"../escape", "/absolute", "", ".", "_SUCCESS", "_temporary/x", "_CLAIM", "_CLAIM.job", "side/_CLAIM", "part-00000", "\xff"} {
		if _, err := a.Create(t.Context(), name); err == nil {
			t.Errorf("%q was accepted", name)
		}
	}
	side := t.TempDir()
	f.Must(syscall.Mkfifo(filepath.Join(side, "pipe"), 0o666))
	if err := a.AddFolder(t.Context(), side); err == nil || !strings.Contains(err.Error(), "pipe") {
		t.Errorf("a pipe as a side file gave %v", err)
	}
	if _, err := a.Finish(t.Context()); err == nil {
		t.Error("an attempt with an unclosed file got a receipt")
	}
}

func TestCommitRefusesBadReceipts(t *testing.T) {
	f := localBackend(t).New(t)
	out := f.Client.Output(f.Dir.Join("out"), "job")
	f.Must(out.Setup(t.Context()))
	for receipt, want := range map[string]string{
		``:                           "receipt of r0",
		`{"v":2,"t":"T"}`:            "format 2",
		`{"v":1,"t":"../.."}`:        "plain name",
		`{"v":1,"t":"T","f":[null]}`: "damaged",
		`{"v":1,"t":"T","f":[{"n":"../escape"}]}`:     "inside the output",
		`{"v":1,"t":"T","f":[{"n":"a"},{"n":"a/b"}]}`: "as a folder",
	} {
		err := out.Commit(t.Context(), []storage.Winner{{Attempt: "r0", Receipt: []byte(receipt)}})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", receipt, err, want)
		}
	}
	f.Expect(f.Dir, map[string]string{"out/_temporary/job/": ""})
}

func TestListFollowsLinksAndShowsBrokenOnes(t *testing.T) {
	f := localBackend(t).New(t)
	f.Write("data", "12345")
	f.Must(os.Symlink("data", f.Dir.Join("link").Name))
	f.Must(os.Symlink("gone", f.Dir.Join("stale").Name))
	infos, err := f.Client.List(t.Context(), f.Dir)
	if err != nil || len(infos) != 3 || infos[1].Size != 5 {
		t.Fatalf("got %+v, %v", infos, err)
	}
}

// BenchmarkLocalJob is what storage adds to a job: set-up, scratch, one attempt and the commit, with real fsync.
func BenchmarkLocalJob(b *testing.B) {
	var client storage.Client
	root := localBackend(b).Root
	for i := 0; b.Loop(); i++ {
		out := client.Output(root.Join(strconv.Itoa(i)), "job")
		err := errors.Join(out.Setup(b.Context()), out.WriteScratch(b.Context(), "s", "splits", []byte("x")))
		a, attemptErr := out.Attempt(b.Context(), "r0")
		if err := errors.Join(err, attemptErr); err != nil {
			b.Fatal(err)
		}
		w, err := a.Create(b.Context(), "part-00000")
		if err != nil {
			b.Fatal(err)
		}
		_, err = w.Write([]byte("a\t1\n"))
		err = errors.Join(err, w.Close())
		receipt, finishErr := a.Finish(b.Context())
		if err := errors.Join(err, finishErr, out.Commit(b.Context(), []storage.Winner{{Attempt: "r0", Receipt: receipt}})); err != nil {
			b.Fatal(err)
		}
	}
}
