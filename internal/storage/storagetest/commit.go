package storagetest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"example.com/jobtracker/internal/storage"
)

const job = "job_1_0001"

func (f *Fixture) setUp(dir storage.Path) *storage.Output {
	f.Helper()
	out := f.Client.Output(dir, job)
	f.Must(out.Setup(f.ctx))
	return out
}

func writeAttempt(ctx context.Context, out *storage.Output, id string, files map[string]string) (storage.Winner, error) {
	a, err := out.Attempt(ctx, id)
	if err != nil {
		return storage.Winner{}, err
	}
	defer a.Discard(ctx)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		w, err := a.Create(ctx, name)
		if err != nil {
			return storage.Winner{}, err
		}
		_, err = io.WriteString(w, files[name])
		if err = errors.Join(err, w.Close()); err != nil {
			return storage.Winner{}, err
		}
	}
	receipt, err := a.Finish(ctx)
	if len(receipt) > storage.MaxReceiptBytes {
		err = fmt.Errorf("a receipt of %d bytes", len(receipt))
	}
	return storage.Winner{Attempt: id, Receipt: receipt}, err
}

func (f *Fixture) attempt(out *storage.Output, id string, files map[string]string) storage.Winner {
	f.Helper()
	winner, err := writeAttempt(f.ctx, out, id, files)
	f.Must(err)
	return winner
}

// longNames are too much for a receipt, which must then refer to a scratch file.
func longNames(content string) map[string]string {
	files := map[string]string{}
	for _, name := range []string{"x", "y", "z"} {
		files[strings.Repeat("d", 190)+"/"+strings.Repeat(name, 190)] = content
	}
	return files
}

// runTasks does all of a job but its commit: a scratch file, two winners that write the same side
// file, and a loser. It gives what the output must hold in the end.
func (f *Fixture) runTasks(out *storage.Output) (winners []storage.Winner, want map[string]string) {
	f.Helper()
	f.Must(out.WriteScratch(f.ctx, "setup0", "splits", []byte("list")))
	f.attempt(out, "r0_0", map[string]string{"part-00000": "lost", "only-the-losers": "lost"})
	first := map[string]string{"part-00000": "zero", "shared": "same"}
	second := longNames("side")
	second["part-00001"], second["shared"] = "", "same"
	want = map[string]string{"_SUCCESS": ""}
	maps.Copy(want, first)
	maps.Copy(want, second)
	return []storage.Winner{f.attempt(out, "r0_1", first), f.attempt(out, "r1_0", second)}, want
}

func (f *Fixture) finishJob(out *storage.Output) map[string]string {
	f.Helper()
	winners, want := f.runTasks(out)
	f.Must(out.Commit(f.ctx, winners))
	return want
}

// RunJob does all that a job does to its output, and gives what dir must then hold.
func (f *Fixture) RunJob(dir storage.Path) map[string]string {
	f.Helper()
	return f.finishJob(f.setUp(dir))
}

func testCommit(f *Fixture) {
	dir := f.Dir.Join("new/out")
	out := f.setUp(dir)
	f.Must(out.Setup(f.ctx))
	winners, want := f.runTasks(out)
	if got := f.Read(out.ScratchPath("setup0", "splits"), 1, 2); got != "is" {
		f.Errorf("the scratch file gave %q", got)
	}

	side := f.TempDir()
	f.Must(os.MkdirAll(filepath.Join(side, "logs"), 0o777))
	f.Must(os.WriteFile(filepath.Join(side, "logs", "a.txt"), []byte("note"), 0o666))
	a, err := out.Attempt(f.ctx, "r2_0")
	f.Must(err)
	f.Must(a.AddFolder(f.ctx, side))
	receipt, err := a.Finish(f.ctx)
	f.Must(err)
	a.Discard(f.ctx)
	winners, want["logs/a.txt"] = append(winners, storage.Winner{Attempt: "r2_0", Receipt: receipt}), "note"

	if visible := f.glob("new/out/[^_]*"); len(visible) > 0 {
		f.Fatalf("visible before the commit: %q", visible)
	}
	for range 2 {
		f.Must(out.Commit(f.ctx, winners))
		f.Expect(dir, want)
	}
	_, err = out.Attempt(f.ctx, "late")
	f.expectError("a late attempt", err, storage.ErrOutputClosed)
	f.expectError("a late scratch file", out.WriteScratch(f.ctx, "late", "splits", nil), storage.ErrOutputClosed)
	f.expectError("a late set-up", out.Setup(f.ctx), storage.ErrOutputExists)
	f.Must(out.Abort(f.ctx))
	f.Expect(dir, want)
	if beside := f.glob("new/*"); len(beside) != 1 {
		f.Errorf("left beside the output: %q", beside)
	}
}

func testSideFilesOfOneName(f *Fixture) {
	out := f.setUp(f.Dir)
	err := out.Commit(f.ctx, []storage.Winner{f.attempt(out, "r0", map[string]string{"totals": "10"}), f.attempt(out, "r1", map[string]string{"totals": "20"})})
	if err == nil || !strings.Contains(err.Error(), `"totals"`) {
		f.Errorf("got %v, want a failure that names the file", err)
	}
	f.expectMissing(f.Dir.Join("_SUCCESS"))
}

func testCommitOfNothing(f *Fixture) {
	f.expectError("a commit with no set-up", f.Client.Output(f.Dir, job).Commit(f.ctx, nil), storage.ErrOutputClosed)
	out := f.setUp(f.Dir)
	f.Must(out.Commit(f.ctx, []storage.Winner{f.attempt(out, "lazy", nil)}))
	f.Expect(f.Dir, map[string]string{"_SUCCESS": ""})
}

func testCommitOfLostFiles(f *Fixture) {
	out := f.setUp(f.Dir)
	stale := f.attempt(out, "r0", map[string]string{"part-00000": "x"})
	f.Must(out.Abort(f.ctx))
	f.Must(out.Setup(f.ctx))
	if err := out.Commit(f.ctx, []storage.Winner{stale}); err == nil || !strings.Contains(err.Error(), "part-00000") {
		f.Fatalf("got %v, want an error that names the lost file", err)
	}
	f.expectMissing(f.Dir.Join("_SUCCESS"))
	f.Must(out.Abort(f.ctx))
}

func testCommitOverAnotherJob(f *Fixture) {
	out := f.setUp(f.Dir)
	stale := f.attempt(out, "r0", map[string]string{"part-00000": "x"})
	f.Must(out.Abort(f.ctx))
	other := f.Client.Output(f.Dir, "job_1_0002")
	f.Must(other.Setup(f.ctx))
	want := f.finishJob(other)
	f.expectError("commit", out.Commit(f.ctx, []storage.Winner{stale}), storage.ErrOutputExists)
	f.Expect(f.Dir, want)
}

func testConcurrentCommits(f *Fixture) {
	for round := range 10 {
		dir := f.Dir.Join(fmt.Sprint(round))
		winners, want := f.runTasks(f.setUp(dir))
		var group errgroup.Group
		for range 3 {
			group.Go(func() error {
				client := f.newClient()
				defer client.Close()
				return client.Output(dir, job).Commit(f.ctx, winners)
			})
		}
		f.Must(group.Wait())
		f.Expect(dir, want)
	}
}

func testExistingOutput(f *Fixture) {
	f.Write("file", "x")
	f.Write("full/part-00000", "x")
	f.Must(f.Client.MkdirAll(f.ctx, f.Dir.Join("empty")))
	f.setUp(f.Dir.Join("claimed"))
	before := f.Files(f.Dir)
	for _, name := range []string{"file", "full", "empty", "claimed"} {
		out := f.Client.Output(f.Dir.Join(name), "job_1_0002")
		err := out.Setup(f.ctx)
		f.expectError(name, err, storage.ErrOutputExists)
		if name == "claimed" && !strings.Contains(err.Error(), job) {
			f.Errorf("the error should name the job that has the folder: %v", err)
		}
		f.Must(out.Abort(f.ctx))
	}
	f.Expect(f.Dir, before)
	f.setUp(f.Dir.Join("ful")) // a prefix of another name is free
}

func testRacingJobs(f *Fixture) {
	for round := range 10 {
		dir := f.Dir.Join(fmt.Sprint(round))
		results := make([]error, 4)
		var group errgroup.Group
		for i := range results {
			group.Go(func() error {
				client := f.newClient()
				defer client.Close()
				results[i] = client.Output(dir, fmt.Sprint("job", i)).Setup(f.ctx)
				return nil
			})
		}
		f.Must(group.Wait())
		won := slices.DeleteFunc(slices.Clone(results), func(err error) bool { return errors.Is(err, storage.ErrOutputExists) })
		if len(won) != 1 || won[0] != nil {
			f.Fatalf("want one winner and three refusals, got %v", results)
		}
		f.Must(f.Client.Output(dir, fmt.Sprint("job", slices.Index(results, nil))).Commit(f.ctx, nil))
		f.Expect(dir, map[string]string{"_SUCCESS": ""})
	}
}

func testAbortThenRetry(f *Fixture) {
	f.Write("neighbour", "x")
	dir := f.Dir.Join("out")
	out := f.setUp(dir)
	f.runTasks(out)
	for range 2 {
		f.Must(out.Abort(f.ctx))
		f.Expect(f.Dir, map[string]string{"neighbour": "x"})
	}
	_, err := out.Attempt(f.ctx, "late")
	f.expectError("an attempt after the abort", err, storage.ErrOutputClosed)
	f.Expect(dir, f.RunJob(dir))
}

// commitHalf has a commit fail for good after it has published a file.
func (f *Fixture) commitHalf(name string) *storage.Output {
	out := f.setUp(f.Dir)
	lost := f.attempt(out, "r1", map[string]string{"part-00001": "lost"})
	f.Must(out.Abort(f.ctx))
	f.Must(out.Setup(f.ctx))
	winner := f.attempt(out, "r0", map[string]string{name: "first run"})
	if out.Commit(f.ctx, []storage.Winner{winner, lost}) == nil {
		f.Fatal("a lost file was committed")
	}
	// S3 publishes in parallel, and may have failed first.
	f.Write(name, "first run")
	f.Must(out.Abort(f.ctx))
	return out
}

func testAbortOfHalfACommit(f *Fixture) {
	f.commitHalf("part-00000")
	f.Expect(f.Dir, f.RunJob(f.Dir))
}

func testRetryOverStaleFiles(f *Fixture) {
	out := f.commitHalf("side/of-attempt-0")
	f.Must(out.Setup(f.ctx))
	winners, _ := f.runTasks(out)
	if err := out.Commit(f.ctx, winners); !errors.Is(err, storage.ErrOutputExists) || !strings.Contains(err.Error(), `"side/of-attempt-0"`) {
		f.Fatalf("got %v, want an error that names the stale file", err)
	}
	f.expectMissing(f.Dir.Join("_SUCCESS"))
	f.Must(out.Abort(f.ctx))
	f.Must(f.Client.RemoveAll(f.ctx, f.Dir))
	f.Expect(f.Dir, f.RunJob(f.Dir))
}

func testNestedOutputs(f *Fixture) {
	outer, inner := f.setUp(f.Dir), f.Client.Output(f.Dir.Join("by-day/monday"), "job_1_0002")
	f.Must(inner.Setup(f.ctx))
	winners, innerFiles := f.runTasks(inner)
	ended := f.RunJob(f.Dir.Join("by-day/sunday"))
	f.Must(outer.Setup(f.ctx))
	want := f.finishJob(outer)
	f.Must(inner.Commit(f.ctx, winners))
	for name, content := range innerFiles {
		want["by-day/monday/"+name], want["by-day/sunday/"+name] = content, ended[name]
	}
	f.Expect(f.Dir, want)
}
