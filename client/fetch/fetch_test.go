package fetch

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
)

func shell(t *testing.T, dir, script string) {
	t.Helper()
	command := exec.Command("sh", "-ec", script)
	command.Dir = dir
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s", script, err, output)
	}
}

func whole(t *testing.T, s *source, request Request) *Report {
	t.Helper()
	report, err := Job(t.Context(), s, request)
	check(t, err)
	return report
}

func incomplete(t *testing.T, s *source, request Request, says ...string) *Report {
	t.Helper()
	report, err := Job(t.Context(), s, request)
	if !errors.Is(err, ErrIncomplete) {
		t.Fatalf("the error is %v", err)
	}
	for _, text := range says {
		if !strings.Contains(err.Error(), text) {
			t.Errorf("%q is not in: %v", text, err)
		}
	}
	return report
}

func TestModesAreKeptButNeverSetUserID(t *testing.T) {
	dir := t.TempDir()
	t.Cleanup(func() { _ = os.Chmod(filepath.Join(dir, "closed"), 0o700) })
	s := command("closed/run=x", "closed/", "empty/", "link>closed/run", "none=")
	modes := []uint32{0o4755 | uint32(fs.ModeSetuid), 0o500, 0o777, 0, 0o666}
	for i, file := range s.tasks[0].Files {
		file.Mode = modes[i]
	}
	first, second := whole(t, s, Request{Dir: dir}), whole(t, s, Request{Dir: dir})
	if first.Fetched != 5 || second.Fetched != 0 || second.Identical != 5 || s.bytes.Load() != 1 {
		t.Errorf("the reports are %+v and %+v, after %d bytes", first, second, s.bytes.Load())
	}
	expect(t, dir, "closed/", "closed/run=x", "empty/", "link>closed/run", "none=")
	// A folder that its mode closes is opened for a file that is to go in it, and closed again.
	check(t, os.WriteFile(filepath.Join(dir, "closed/run"), []byte("changed"), 0))
	whole(t, s, Request{Dir: dir, Overwrite: true})
	for name, want := range map[string]string{"closed/run": "-rwxr-xr-x", "closed": "dr-x------", "empty": "drwxrwxrwx", "none": "-rw-rw-rw-"} {
		if info, err := os.Stat(filepath.Join(dir, name)); err != nil || info.Mode().String() != want {
			t.Errorf("%s has %v, %v; want %s", name, info.Mode(), err, want)
		}
	}
}

func TestAListingIsNotTrusted(t *testing.T) {
	parent := t.TempDir()
	s := &source{array: true}
	bad := []string{
		"../up=x", "../../up=x", parent + "/absolute=x", "a/../../up=x", "./dot=x", "=x", "nul\x00=x", "../", "good=other",
		"far>/etc", "up>..", "sibling>../1", "chain>here/..", "blank>",
		"here/through=x", "good/below=x", "good/sub/",
	}
	s.addTask(append([]string{"good=1", "here>."}, bad...)...)
	report := incomplete(t, s, Request{Dir: filepath.Join(parent, "to"), Overwrite: true}, fmt.Sprintf("%d files could not be fetched: 0/../up (", len(bad)))
	expect(t, parent, "to/", "to/0/", "to/0/good=1", "to/0/here>.")
	if len(report.Failed.Examples) != maxExamples {
		t.Errorf("it names %q", report.Failed.Examples)
	}
	incomplete(t, command(partialFolder(jobID)+"/x=1", "line\nbreak>/"), Request{Dir: parent}, "where unfinished files lie", `"line\nbreak (`)
}

func TestWhatIsThereIsReplacedOnlyIfTold(t *testing.T) {
	parent := t.TempDir()
	dir := filepath.Join(parent, "to")
	shell(t, parent, `mkdir outside to; printf old >outside/a; cd to; mkdir real full hollow; touch full/x; printf old >differs; printf new >same; printf old >plain
		ln -s ../outside far; ln -s real near; ln -s ../outside/a link; ln ../outside/a hard; ln -s elsewhere pointer; chmod 644 same`)
	s := command("differs=new", "same=new", "far/a=new", "near/a=new", "link=new", "hard=new", "plain/a=new", "pointer>same", "hollow=new", "full=new", "fresh=new")

	report := incomplete(t, s, Request{Dir: dir}, "9 files not written, since something else is there: differs, far/a, near/a, link, hard and 4 more")
	expect(t, dir, "differs=old", "far>../outside", "fresh=new", "full/", "full/x=", "hard=old", "hollow/", "link>../outside/a", "near>real", "plain=old", "pointer>elsewhere", "real/", "same=new")
	if report.Fetched != 1 || report.Identical != 1 {
		t.Errorf("the report is %+v", report)
	}

	incomplete(t, s, Request{Dir: dir, Overwrite: true}, "1 file could not be fetched: full (a folder is in its place")
	expect(t, dir, "differs=new", "far/", "far/a=new", "fresh=new", "full/", "full/x=", "hard=new", "hollow=new", "link=new", "near/", "near/a=new", "plain/", "plain/a=new", "pointer>same", "real/", "same=new")
	expect(t, filepath.Join(parent, "outside"), "a=old")
}

func TestAFolderThatIsThereKeepsItsMode(t *testing.T) {
	dir := t.TempDir()
	shell(t, dir, "mkdir -m 700 private")
	whole(t, command("private/", "private/a=1"), Request{Dir: dir})
	if info, err := os.Stat(filepath.Join(dir, "private")); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("it has %v, %v", info.Mode(), err)
	}
}

func TestAFileThatIsDamagedOrLostCostsNoOther(t *testing.T) {
	dir := t.TempDir()
	s := command("a=1", "damaged=2", "lost=3", "z=4")
	s.content[1] = 'x'
	s.beforeRead = func(r *api.ReadResultsRequest) error {
		if part := r.Parts[0]; part.Position <= 2 && 2 < part.Position+part.SizeBytes {
			return client.ErrNotFound
		}
		return nil
	}
	incomplete(t, s, Request{Dir: dir}, "damaged (its bytes do not match its checksum), lost (not found)")
	expect(t, dir, "a=1", "z=4")
}

func TestAFetchResumesWithinAFile(t *testing.T) {
	var large strings.Builder
	for i := 0; large.Len() < 12<<20; i++ {
		fmt.Fprintln(&large, i)
	}
	for name, c := range map[string]struct {
		meddle  string
		resumes bool
	}{
		"as it was left":     {"true", true},
		"after a power cut":  {"printf x | dd of=$(echo .fetching-*/*) conv=notrunc", false},
		"with a second name": {"ln .fetching-*/* ../second", false},
	} {
		t.Run(name, func(t *testing.T) {
			dir := filepath.Join(t.TempDir(), "to")
			s := command("small=1", "large="+large.String())
			ctx, interrupt := context.WithCancel(t.Context())
			var had int64
			_, err := Job(ctx, s, Request{Dir: dir, Progress: func(p Progress) {
				had = p.Bytes
				if had > 3<<20 {
					interrupt()
				}
			}})
			if _, statErr := os.Lstat(filepath.Join(dir, "large")); !errors.Is(err, context.Canceled) || statErr == nil {
				t.Fatalf("it ended with %v, and the large file gives %v", err, statErr)
			}
			shell(t, dir, c.meddle)
			s.bytes.Store(0)
			var last Progress
			whole(t, s, Request{Dir: dir, Progress: func(p Progress) { last = p }})
			expect(t, dir, "large="+large.String(), "small=1")
			if size := int64(len(s.content)); (s.bytes.Load() == size-had) != c.resumes || last.Bytes != size || last.TotalBytes != size {
				t.Errorf("after %d bytes it read %d more of %d, and its progress ended at %+v", had, s.bytes.Load(), size, last)
			}
		})
	}
}

func TestManyTasksShareACall(t *testing.T) {
	s := &source{array: true}
	for i := range 2500 {
		s.addTask(fmt.Sprint("out=", i))
	}
	dir := t.TempDir()
	// Three list the tasks. Reads begin at 62 parts and double with each that is quick, and a few are on their way at once.
	if report := whole(t, s, Request{Dir: dir}); report.Fetched != 2500 || s.calls.Load() > 3+readsInFlight+7 {
		t.Errorf("it fetched %d in %d calls", report.Fetched, s.calls.Load())
	}
	expect(t, filepath.Join(dir, "2499"), "out=2499")
}

func TestPendingFilesAreAwaited(t *testing.T) {
	dir := t.TempDir()
	s := command("declared=1", "late=2")
	task := s.tasks[0]
	all := task.Files
	all[0].Declared, task.Files, task.PendingFiles = true, all[:1], 1
	incomplete(t, s, Request{Dir: dir, NoWait: true}, "1 file still on the way")
	expect(t, dir, "declared=1")

	waited := false
	s.beforeList = func() {
		if waited {
			task.Files, task.PendingFiles = all, 0
		}
	}
	report := whole(t, s, Request{Dir: dir, Progress: func(p Progress) { waited = waited || p.PendingFiles == 1 }})
	expect(t, dir, "declared=1", "late=2")
	if report.Fetched != 1 || report.Identical != 1 || report.Pending != 0 {
		t.Errorf("the report is %+v", report)
	}
}

func TestAllThatIsMissingIsSaid(t *testing.T) {
	s := &source{array: true}
	s.addTask("a=0", "b.csv=0").SkippedFiles = 1
	s.tasks = append(s.tasks, nil)
	unkept := s.addTask("a=2")
	unkept.UnkeptFiles, unkept.UnkeptReason, unkept.UnkeptPaths = 2, "the share is spent", []string{"core"}
	s.addTask().UnkeptFiles = -1
	dir := t.TempDir()
	incomplete(t, s, Request{Dir: dir}, "1 task did not succeed: task 1", "3 files not kept (the share is spent): 2/core, any that task 3 left and 1 more")
	expect(t, dir, "0/", "0/a=0", "0/b.csv=0", "2/", "2/a=2")

	if report := whole(t, s, Request{Dir: dir, Tasks: []*api.Array_Range{{}}}); report.Skipped.Count != 1 {
		t.Errorf("the report is %+v", report)
	}
	// Files that were not kept cannot be the one that is named, but could match a star.
	whole(t, s, Request{Dir: dir, Tasks: []*api.Array_Range{{Last: 2, Step: 2}}, Patterns: []string{"./a"}})
	incomplete(t, s, Request{Dir: dir, Tasks: []*api.Array_Range{{First: 2, Last: 2}}, Patterns: []string{"a*"}}, "2 files not kept")
	incomplete(t, s, Request{Dir: dir, Tasks: []*api.Array_Range{{}, {First: 4, Last: 9}}, Patterns: []string{"*.csv", "*.cvs"}}, "nothing matches tasks 4-9, the pattern *.cvs")
}

func TestTwoFetchesIntoOneFolderTakeTurns(t *testing.T) {
	dir := t.TempDir()
	first := command("a=1")
	reading, secondWaits := make(chan struct{}), make(chan struct{})
	first.beforeRead = func(*api.ReadResultsRequest) error {
		close(reading)
		<-secondWaits
		return nil
	}
	firstErr := make(chan error)
	go func() {
		_, err := Job(t.Context(), first, Request{Dir: dir})
		firstErr <- err
	}()
	<-reading
	noteWait := sync.OnceFunc(func() { close(secondWaits) })
	report := whole(t, command("a=1"), Request{Dir: dir, Progress: func(p Progress) {
		if p.OtherFetch {
			noteWait()
		}
	}})
	check(t, <-firstErr)
	expect(t, dir, "a=1")
	if report.Identical != 1 {
		t.Errorf("the second report is %+v", report)
	}
}

func TestALinkInPlaceOfTheHiddenFolderIsRefused(t *testing.T) {
	dir := t.TempDir()
	shell(t, dir, "mkdir mine; touch mine/x; ln -s mine "+partialFolder(jobID))
	if _, err := Job(t.Context(), command("a=1"), Request{Dir: dir}); err == nil || !strings.Contains(err.Error(), "is not a folder of yours") {
		t.Errorf("the error is %v", err)
	}
	expect(t, filepath.Join(dir, "mine"), "x=")
}

// BenchmarkSmallResults measures the client's side alone.
func BenchmarkSmallResults(b *testing.B) {
	for _, tasks := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint(tasks), func(b *testing.B) {
			s := &source{array: true}
			for i := range tasks {
				s.addTask(fmt.Sprint("out=", i))
			}
			for b.Loop() {
				if _, err := Job(b.Context(), s, Request{Dir: b.TempDir()}); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
