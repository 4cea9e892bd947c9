package executor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/executor/cgroup"
	"example.com/jobtracker/internal/executor/proc"
	"example.com/jobtracker/internal/executor/shortpath"
)

// home is the supervisor's folder in a data folder.
type home string

const (
	lockFile    = "lock"
	socketFile  = "socket"
	exitsFile   = "exits"
	cgroupsFile = "cgroups"
	logFile     = "log"
	namesDir    = "names"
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

// linkTag marks the short names of its attempts' TMPDIRs.
func (h home) linkTag() string { return fmt.Sprintf("%08x-", uint32(h.family()>>22)) }

// earlierSocket is where a supervisor can still be reached once a successor has taken its socket. They count from 1.
func (h home) earlierSocket(n int) string { return h.path(fmt.Sprint(socketFile, ".", n)) }

// earlierSockets gives the numbers of those there are, in order.
func (h home) earlierSockets() (numbers []int) {
	entries, _ := os.ReadDir(string(h))
	for _, entry := range entries {
		if digits, ok := strings.CutPrefix(entry.Name(), socketFile+"."); ok {
			if n, err := strconv.Atoi(digits); err == nil {
				numbers = append(numbers, n)
			}
		}
	}
	slices.Sort(numbers)
	return numbers
}

// listenerAt gives the process that listens at a socket, or 0.
func listenerAt(ctx context.Context, path string) int {
	conn, err := DialUnix(ctx, path)
	if err != nil {
		return 0
	}
	defer conn.Close()
	pid, _ := Peer(conn)
	return pid
}

// clearUp is for when no supervisor answers. It reports whether one is alive all the same, and may yet answer.
func (h home) clearUp(ctx context.Context) (alive bool, err error) {
	var earlier []int
	latest := ""
	for _, n := range h.earlierSockets() {
		if pid := listenerAt(ctx, h.earlierSocket(n)); pid > 0 {
			earlier, latest = append(earlier, pid), h.earlierSocket(n)
		} else if ctx.Err() == nil {
			os.Remove(h.earlierSocket(n))
		}
	}
	// A successor has died. Its attempts go, and those of the supervisors before it run on.
	if latest != "" {
		if err = h.killMarked(ctx, earlier); err == nil {
			err = os.Rename(latest, h.path(socketFile))
		}
		return err == nil, err
	}
	// It may be on its way out, or in.
	if pid, err := h.supervisorPID(); err != nil || pid > 0 || ctx.Err() != nil {
		return err == nil, err
	}
	return false, h.sweep(ctx)
}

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

// sweep kills what dead supervisors left running, and removes their cgroups and links.
func (h home) sweep(ctx context.Context) error {
	if err := h.killMarked(ctx, nil); err != nil {
		return err
	}
	shortpath.RemoveTagged(h.linkTag())
	recorded, _ := os.ReadFile(h.path(cgroupsFile)) // there is none if they made no cgroup
	dirs := append(strings.Split(string(recorded), "\n"), cgroup.Existing(h.cgroupName())...)
	return cgroup.Remove(slices.DeleteFunc(dirs, func(dir string) bool { return !strings.HasPrefix(filepath.Base(dir), h.cgroupName()) }))
}

// killMarked kills every process of this folder's attempts and supervisors, but for some supervisors and all below them.
func (h home) killMarked(ctx context.Context, spared []int) error {
	family := h.family()
	// A process that forks and exits during a look can hide from it, so one clean look is not enough.
	clean, pause := 0, time.Millisecond
	for clean < 2 {
		left := proc.Select(func(pid int) bool {
			if !family.Has(proc.MarkOf(pid)) {
				return false
			}
			below, sure := proc.IsBelow(pid, spared)
			return sure && !below
		})
		if len(left) == 0 {
			clean++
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
	return nil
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

// SupervisorPID gives the process ID of a data folder's supervisor, or 0 if none runs. Of several, it gives the earliest.
func SupervisorPID(dataDir string) (int, error) {
	h, err := homeIn(dataDir)
	if err != nil {
		return 0, err
	}
	return h.supervisorPID()
}
