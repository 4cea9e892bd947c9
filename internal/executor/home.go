package executor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"example.com/jobtracker/internal/executor/cgroup"
	"example.com/jobtracker/internal/executor/proc"
	"example.com/jobtracker/internal/loop"
)

// home is the supervisor's folder in a data folder.
type home string

const (
	lockFile    = "lock"
	socketFile  = "socket"
	exitsFile   = "exits"
	cgroupsFile = "cgroups"
	logFile     = "log"
)

// homeIn gives one name to a data folder however it is reached, even if it has been removed.
func homeIn(dataDir string) (home, error) {
	dir, err := filepath.Abs(dataDir)
	if err != nil {
		return "", err
	}
	below := "supervisor"
	for {
		resolved, err := filepath.EvalSymlinks(dir)
		if !errors.Is(err, fs.ErrNotExist) {
			return home(filepath.Join(resolved, below)), err
		}
		dir, below = filepath.Dir(dir), filepath.Join(filepath.Base(dir), below)
	}
}

func (h home) path(name string) string { return filepath.Join(string(h), name) }

// family includes the PID namespace, since containers on one host often use the same path.
func (h home) family() proc.Family {
	namespace, _ := os.Readlink("/proc/self/ns/pid")
	return proc.NewFamily(namespace + string(h))
}

// cgroupName is what the supervisor's cgroups are called.
func (h home) cgroupName() string { return fmt.Sprintf("jobtracker-%x", uint64(h.family())>>22) }

// supervisorPID gives the holder of the lock, or 0. The supervisor itself must not call it: closing the file drops the lock.
func (h home) supervisorPID() (int, error) {
	file, err := os.Open(h.path(lockFile))
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	defer file.Close()
	lock := syscall.Flock_t{Type: syscall.F_WRLCK}
	if err := syscall.FcntlFlock(file.Fd(), syscall.F_GETLK, &lock); err != nil || lock.Type == syscall.F_UNLCK {
		return 0, err
	}
	if lock.Pid <= 0 {
		return 0, fmt.Errorf("a supervisor in another container or on another machine uses %s", h)
	}
	return int(lock.Pid), nil
}

// sweep kills what a dead supervisor left running, and removes its cgroups.
func (h home) sweep(ctx context.Context) error {
	family := h.family()
	// A process that forks and exits during a look can hide from it, so one clean look is not enough.
	for clean, pause := 0, time.Millisecond; clean < 2; {
		left := proc.Select(func(pid int) bool { return family.Has(proc.MarkOf(pid)) })
		if clean++; len(left) == 0 {
			continue
		}
		for _, p := range left {
			proc.Signal([]int{p.PID}, syscall.SIGKILL)
		}
		if !loop.Sleep(ctx, pause) {
			return fmt.Errorf("process %d of an earlier attempt outlives SIGKILL: %w", left[0].PID, context.Cause(ctx))
		}
		clean, pause = 0, min(2*pause, 100*time.Millisecond)
	}
	recorded, _ := os.ReadFile(h.path(cgroupsFile)) // there is none if it made no cgroup
	dirs := append(strings.Split(string(recorded), "\n"), cgroup.Existing(h.cgroupName())...)
	return cgroup.Remove(slices.DeleteFunc(dirs, func(dir string) bool { return filepath.Base(dir) != h.cgroupName() }))
}

// KillAll ends the supervisor of a node's data folder and every process of its attempts, at once, and removes
// their cgroups. Stop the node manager first, or it starts another supervisor.
func KillAll(ctx context.Context, dataDir string) error {
	h, err := homeIn(dataDir)
	if err != nil {
		return err
	}
	for {
		pid, err := h.supervisorPID()
		if err != nil {
			return err
		} else if pid == 0 {
			return h.sweep(ctx)
		}
		// Its descendants are listed while it lives, which finds even those that have shed their mark.
		for _, p := range proc.Select(func(other int) bool { return other == pid }) {
			proc.Signal([]int{p.PID}, syscall.SIGKILL)
		}
		if !loop.Sleep(ctx, time.Millisecond) {
			return fmt.Errorf("the supervisor (process %d) outlives SIGKILL: %w", pid, context.Cause(ctx))
		}
	}
}

// SupervisorPID gives the process ID of a data folder's supervisor, or 0 if none runs.
func SupervisorPID(dataDir string) (int, error) {
	h, err := homeIn(dataDir)
	if err != nil {
		return 0, err
	}
	return h.supervisorPID()
}

// ListenUnix replaces any socket at path, which may be of any length, and leaves its own there when closed.
func ListenUnix(path string) (listener *net.UnixListener, err error) {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	err = withShortPath(path, func(short string) error {
		if listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: short, Net: "unix"}); err == nil {
			listener.SetUnlinkOnClose(false)
		}
		return err
	})
	return listener, err
}

// DialUnix connects to the socket at path, which may be of any length.
func DialUnix(ctx context.Context, path string) (conn net.Conn, err error) {
	err = withShortPath(path, func(short string) error {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", short)
		return err
	})
	return conn, err
}

// withShortPath gets round the limit of 108 bytes on a socket's address.
func withShortPath(path string, use func(string) error) error {
	if len(path) < 100 {
		return use(path)
	}
	dir, err := os.OpenFile(filepath.Dir(path), openForPassing, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path)))
}
