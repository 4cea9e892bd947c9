package passwd

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// Names gives names on one machine.
type Names struct {
	Way Way
	// scratch is an empty folder. In each namespace it holds that one's copies of the files, in memory.
	scratch string
	// hidesProcesses says that /proc can be mounted afresh without uncovering what a container has mounted over it.
	hidesProcesses bool
	appending      sync.Mutex
}

// Open finds the best way that this process has. scratch is a folder for it to make, which only it can enter.
// Like Give, it needs a thread that ends afterwards.
func Open(scratch string) *Names {
	if os.Geteuid() != 0 {
		return &Names{}
	}
	mounts, _ := procfs.GetMounts()
	n := &Names{Way: Private, scratch: scratch, hidesProcesses: !slices.ContainsFunc(mounts, func(mount *procfs.MountInfo) bool {
		return strings.HasPrefix(mount.MountPoint, "/proc/") && mount.MountPoint != "/proc/sys/fs/binfmt_misc"
	})}
	if os.MkdirAll(scratch, 0o700) == nil && n.Give(Entry{Name: "probe"}) == nil {
		return n
	}
	n.Way = None
	if unix.Access(usersFile, unix.W_OK) == nil && unix.Access(groupsFile, unix.W_OK) == nil {
		n.Way = Append
	}
	return n
}

// Give lets the processes that this thread starts look the entry up. It may move the thread to a mount namespace
// for good, so the goroutine must be locked to one that is not the process's first, and never unlock it.
func (n *Names) Give(e Entry) (err error) {
	switch n.Way {
	case Private:
		err = n.enterNamespace(e)
	case Append:
		e.Home = workingFolder
		err = n.append(e)
	}
	if err != nil {
		return fmt.Errorf("cannot give the account %s its name: %w", e.Name, err)
	}
	return nil
}

// Refresh is for the thread of Give to call now and then, since a tool such as useradd undoes the namespace's
// mounts when it replaces the files.
func (n *Names) Refresh(e Entry) error {
	if n.Way != Private {
		return nil
	}
	return n.cover(e)
}

func (n *Names) enterNamespace(e Entry) error {
	const inert = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return os.NewSyscallError("unshare", err)
	}
	// The machine's mounts still arrive, as autofs needs, and none of these goes back.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return os.NewSyscallError("mount", err)
	}
	if err := unix.Mount("tmpfs", n.scratch, "tmpfs", inert, "mode=700"); err != nil {
		return os.NewSyscallError("mount", err)
	}
	// Where nscd runs, its word that there is no such account would be final.
	_ = unix.Mount("tmpfs", "/var/run/nscd", "tmpfs", inert|unix.MS_RDONLY, "")
	if n.hidesProcesses {
		// Other users' command lines may hold what a shell took from their variables. Linux before 5.8 refuses this.
		_ = unix.Mount("proc", "/proc", "proc", inert, "hidepid=invisible")
	}
	return n.cover(e)
}

// cover mounts a longer copy over each file that has none.
func (n *Names) cover(e Entry) error {
	for path, line := range e.lines() {
		longer := filepath.Join(n.scratch, filepath.Base(path))
		seen, _ := os.Stat(path)
		if mounted, err := os.Stat(longer); err == nil && os.SameFile(seen, mounted) {
			continue
		}
		text, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		if err := errors.Join(os.WriteFile(longer, append(text, after(text, line)...), 0o644), os.Chmod(longer, 0o644)); err != nil {
			return err
		}
		if err := unix.Mount(longer, path, "", unix.MS_BIND, ""); err != nil {
			return os.NewSyscallError("mount", err)
		}
	}
	return nil
}

// after gives what to write after text, so that line stands by itself.
func after(text []byte, line string) string {
	if len(text) > 0 && !bytes.HasSuffix(text, []byte("\n")) {
		return "\n" + line
	}
	return line
}

// append adds the lines that the system's files lack. If a tool replaces a file meanwhile, the next task adds its line again.
func (n *Names) append(e Entry) error {
	n.appending.Lock()
	defer n.appending.Unlock()
	for path, line := range e.lines() {
		text, err := os.ReadFile(path)
		if err != nil {
			return err
		} else if bytes.Contains(text, []byte(line)) {
			continue
		}
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
		if err != nil {
			return err
		}
		_, err = file.WriteString(after(text, line))
		if err = errors.Join(err, file.Close()); err != nil {
			return err
		}
	}
	return nil
}
