// Package cgroup limits the memory, CPU and processes of attempts, with cgroup v2 or v1.
//
// It makes one group for a supervisor, and one beneath that for each attempt, and removes them afterwards.
// In v1 they are beneath the process's own groups, in which it sets nothing. In v2 they are beneath a group
// that has been delegated to the process, and it writes to no other.
package cgroup

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"example.com/jobtracker/internal/executor/proc"
)

// The ways of enforcing limits, best first.
const (
	V2    = "cgroup2"
	V1    = "cgroup1"
	Watch = "watch"
)

// maxIdleGroups bounds the memory groups that wait to be used again.
const maxIdleGroups = 64

// folders is where a group lies for each controller. In v2 they are one and the same.
type folders struct {
	cpu, memory string
	pids        string // "" without that controller
}

func (f folders) dirs() []string {
	return slices.DeleteFunc(slices.Compact([]string{f.cpu, f.memory, f.pids}), func(dir string) bool { return dir == "" })
}

func (f folders) below(name string) folders {
	child := folders{cpu: filepath.Join(f.cpu, name), memory: filepath.Join(f.memory, name)}
	if f.pids != "" {
		child.pids = filepath.Join(f.pids, name)
	}
	return child
}

// LimitsProcesses reports whether LimitProcesses has any effect.
func (f folders) LimitsProcesses() bool { return f.pids != "" }

// LimitProcesses bounds the processes and threads in the group and beneath it.
func (f folders) LimitProcesses(count int64) error {
	if f.pids == "" {
		return nil
	}
	return write(f.pids, "pids.max", strconv.FormatInt(count, 10))
}

// Root holds the groups of one supervisor.
type Root struct {
	mode string
	folders
	idle chan string
	made atomic.Int64
}

// Open makes a root called name for the mode V2 or V1. It passes the folders to record before it makes
// them, so that Remove can clear up after a crash.
func Open(mode, name string, record func(dirs []string) error) (*Root, error) {
	parent, err := parentFor(mode)
	if err != nil {
		return nil, err
	}
	root := &Root{mode: mode, folders: parent.below(name), idle: make(chan string, maxIdleGroups)}
	if err := record(root.dirs()); err != nil {
		return nil, err
	}
	if err := root.setUp(); err != nil {
		return nil, errors.Join(err, root.Close())
	}
	return root, nil
}

func parentFor(mode string) (parent folders, err error) {
	if mode == V2 {
		dir, err := ownGroup(unified)
		if err == nil {
			dir, err = claim(dir)
		}
		parent.cpu, parent.memory = dir, dir
		if err == nil && slices.Contains(strings.Fields(read(dir, "cgroup.subtree_control")), "pids") {
			parent.pids = dir
		}
		return parent, err
	}
	if parent.memory, err = ownGroup("memory"); err == nil {
		parent.cpu, err = ownGroup("cpu")
	}
	if dir, err := ownGroup("pids"); err == nil && unix.Access(dir, unix.W_OK) == nil {
		parent.pids = dir
	}
	return parent, err
}

func mkdir(dir string) error {
	if err := os.Mkdir(dir, 0o755); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func (r *Root) setUp() error {
	for _, dir := range r.dirs() {
		if err := mkdir(dir); err != nil {
			return err
		}
	}
	if r.mode == V2 {
		if err := enableControllers(r.cpu); err != nil {
			return err
		}
	}
	// All tasks together weigh less than one other process, so that they cannot keep the node manager,
	// or a server on the same machine, from its heartbeats. They still get every idle CPU.
	return r.weigh(r.cpu, 0.5)
}

func (r *Root) weigh(dir string, cpus float64) error {
	if r.mode == V2 {
		return write(dir, "cpu.weight", strconv.Itoa(min(max(int(cpus*100), 1), 10_000)))
	}
	return write(dir, "cpu.shares", strconv.Itoa(min(max(int(cpus*1024), 2), 1<<18)))
}

// Close removes the root.
func (r *Root) Close() error { return Remove(r.dirs()) }

// Remove kills what is in these groups and beneath them, and removes them.
func Remove(dirs []string) error {
	var errs []error
	for _, dir := range dirs {
		errs = append(errs, remove(dir))
	}
	return errors.Join(errs...)
}

func remove(dir string) error {
	// A process leaves its group a moment after it is killed.
	for pause := time.Millisecond; ; pause *= 2 {
		err := syscall.Rmdir(dir)
		if err == nil || errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if _, statErr := os.Stat(dir); errors.Is(statErr, fs.ErrNotExist) {
			return nil // a read-only mount refuses before it looks
		}
		if !errors.Is(err, syscall.EBUSY) || pause > 2*time.Second {
			return &fs.PathError{Op: "remove the cgroup", Path: dir, Err: err}
		}
		kill(dir)
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if entry.IsDir() {
				if err := remove(filepath.Join(dir, entry.Name())); err != nil {
					return err
				}
			}
		}
		time.Sleep(pause)
	}
}

func kill(dir string) {
	if write(dir, "cgroup.kill", "1") == nil {
		return
	}
	for field := range strings.FieldsSeq(read(dir, "cgroup.procs")) {
		if pid, _ := strconv.Atoi(field); pid > 0 && pid != os.Getpid() {
			_ = syscall.Kill(pid, syscall.SIGKILL) // it may have gone
		}
	}
}

func number(dir, file string) int64 { return numberAfter(read(dir, file), "") }

func numberAfter(text, label string) int64 {
	_, rest, _ := strings.Cut(text, label)
	digits, _, _ := strings.Cut(rest, "\n")
	n, _ := strconv.ParseInt(digits, 10, 64)
	return n
}

func read(dir, name string) string { return proc.ReadKernelFile(dir + "/" + name) }

// write avoids os.File, as read does.
func write(dir, name, value string) error {
	fd, err := syscall.Open(dir+"/"+name, syscall.O_WRONLY|syscall.O_CLOEXEC, 0)
	if err == nil {
		_, err = syscall.Write(fd, []byte(value))
		syscall.Close(fd)
	}
	if err != nil {
		return &fs.PathError{Op: "write " + value + " to", Path: dir + "/" + name, Err: err}
	}
	return nil
}

func writeIfPresent(dir, name, value string) error {
	if err := write(dir, name, value); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
