package results

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/executor"
)

// In names and in contents alike.
const hush = "hush"

// world has a task's folder, and beside it what its account cannot read: a file, and an open folder within a closed one.
// This process has both open, and another account's process runs in that folder.
type world struct {
	dir, parent string
	account     *syscall.Credential
	// variables name the ways to them, for a script.
	variables string
}

func newWorld(t *testing.T) *world {
	if os.Geteuid() != 0 {
		t.Skip("acting as a second account needs root")
	}
	parent := t.TempDir()
	check(t, os.Chmod(filepath.Dir(parent), 0o755))
	shell(t, parent, `chmod 755 .; mkdir -m 700 task closed; chown 61001:61001 task
		mkdir closed/inner; echo hush >closed/inner/hush-name; echo hush >closed/inner/plain; ln -s hush-target closed/inner/link
		echo hush >secret; chmod 640 secret; echo open >public`, nil)
	w := &world{dir: filepath.Join(parent, "task"), parent: parent, account: &syscall.Credential{Uid: 61001, Gid: 61001}}
	w.variables = "P=" + parent
	for name, path := range map[string]string{"FOLDER": "closed/inner", "FILE": "closed/inner/plain"} {
		opened, err := os.Open(filepath.Join(parent, path))
		check(t, err)
		t.Cleanup(func() { opened.Close() })
		w.variables += fmt.Sprintf("; %s=/proc/self/fd/%d", name, opened.Fd())
	}
	other := exec.CommandContext(t.Context(), "sleep", "600")
	other.Dir = filepath.Join(parent, "closed/inner")
	check(t, other.Start())
	t.Cleanup(func() { _ = other.Wait() }) // The end of the test's context kills it.
	w.variables += fmt.Sprintf("; OTHER=/proc/%d", other.Process.Pid)
	return w
}

// handedOut returns all that would reach the job's owner, and how many files are kept.
func handedOut(found Found, err error) (text string, kept int) {
	text = fmt.Sprint(err, found.LeftOut)
	for _, file := range append(found.Outputs, found.Others...) {
		text += fmt.Sprint(file.ResultFile)
		if file.Kind == api.ResultFile_FILE {
			content, err := readAll(file)
			text += fmt.Sprint(content, err)
			if err == nil {
				kept++
			}
		}
	}
	return text, kept
}

func TestNoLinkHandsOutWhatTheAccountCannotRead(t *testing.T) {
	for _, target := range []string{"$P/secret", "$P/closed/inner", "$P/closed/inner/plain", "$FILE", "$FOLDER", "$OTHER/cwd", "/proc/self/fd", "/proc/self/maps", "/proc/self/environ"} {
		w := newWorld(t)
		shell(t, w.dir, w.variables+"; mkdir out; ln -s "+target+" link; ln -s "+target+" out/link", w.account)
		for _, pattern := range []string{"", "link", "link/*", "link/plain", "link/**/h*", "out", "*", "**"} {
			found, err := (&Rule{Outputs: strings.Fields(pattern), Account: w.account}).Find(w.dir)
			if text, kept := handedOut(found, err); kept > 0 || strings.Contains(text, hush) || (err == nil) != (pattern == "") {
				t.Errorf("a link to %s, with the output %q, keeps %d and gives %s", target, pattern, kept, text)
			}
		}
	}
}

func TestALinkToWhatTheAccountCanReadIsAnOutput(t *testing.T) {
	w := newWorld(t)
	shell(t, w.dir, "ln -s ../public link", w.account)
	found, err := (&Rule{Outputs: []string{"link"}, Account: w.account}).Find(w.dir)
	check(t, err)
	if text, err := readAll(found.Outputs[0]); text != "open\n" || err != nil {
		t.Errorf("read %q, %v", text, err)
	}
}

func TestAHardLinkHandsOutNothing(t *testing.T) {
	w := newWorld(t)
	// Root makes it, since most kernels would not let the account.
	shell(t, w.dir, "ln ../secret link", nil)
	for _, outputs := range [][]string{nil, {"link"}} {
		text, kept := handedOut((&Rule{Outputs: outputs, Account: w.account}).Find(w.dir))
		if kept > 0 || strings.Contains(text, hush) || !strings.Contains(text, "permission denied") {
			t.Errorf("with the outputs %v, it keeps %d and gives %s", outputs, kept, text)
		}
	}
}

func TestASwapAfterTheEndHandsOutNothing(t *testing.T) {
	for _, swap := range []string{
		"rm d/plain; ln -s $P/secret d/plain", "rm d/plain; ln -s $FILE d/plain", "rm d/plain; mkfifo d/plain",
		"mv d e; ln -s $FOLDER d", "mv d e; ln -s $OTHER/cwd d", "mv d e; mkfifo d",
	} {
		w := newWorld(t)
		shell(t, w.dir, "mkdir d; echo mine >d/plain", w.account)
		found, err := (&Rule{Outputs: []string{"d"}, Account: w.account}).Find(w.dir)
		check(t, err)
		shell(t, w.dir, w.variables+"; "+swap, w.account)
		if text, kept := handedOut(found, nil); kept > 0 || strings.Contains(text, hush) {
			t.Errorf("after %q, it keeps %d and gives %s", swap, kept, text)
		}
	}
}

// A swap between a search's own steps can have it take another's folder for the task's.
func TestWhatIsOpenedMustBeWithinTheAccountsReach(t *testing.T) {
	w := newWorld(t)
	shell(t, w.dir, w.variables+"; ln -s $FOLDER d", w.account)
	search := &tree{root: w.dir, account: w.account}
	stolen := func(name string) File {
		info, err := os.Stat(filepath.Join(w.dir, name))
		check(t, err)
		return search.describe(name, filepath.Join(w.dir, name), info)
	}
	if text, err := readAll(stolen("d/plain")); !os.IsPermission(err) {
		t.Errorf("read %q, %v", text, err)
	}
	folder := stolen("d")
	err := executor.As(w.account, func() error {
		_, err := search.eachEntry(folder, func(entry File) error { return fmt.Errorf("it lists %s", entry.Path) })
		return err
	})
	if !os.IsPermission(err) {
		t.Errorf("listing it gives %v", err)
	}
}

func TestAFolderThatTheAccountCannotReadIsNotKept(t *testing.T) {
	w := newWorld(t)
	shell(t, w.dir, "mkdir d; touch a d/b; chmod 0 d", w.account)
	found, err := (&Rule{Account: w.account}).Find(w.dir)
	check(t, err)
	if names(found.Others) != "a d/" || found.LeftOut.UnkeptFiles != 1 || found.LeftOut.UnkeptReason != "they could not be read: permission denied" {
		t.Errorf("kept %s, and left out %v", names(found.Others), found.LeftOut)
	}
}
