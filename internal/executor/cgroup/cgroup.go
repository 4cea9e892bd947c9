// Package cgroup limits the memory and CPU of attempts, with cgroup v2 or v1.
//
// It makes one group for a supervisor, and one beneath that for each attempt, and removes them afterwards.
// In v1 they are beneath the process's own groups, in which it sets nothing. In v2 they are beneath a group
// that has been delegated to the process, and it writes to no other.
package cgroup

import (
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
)

// The ways of enforcing limits, best first.
const (
	V2    = "cgroup2"
	V1    = "cgroup1"
	Watch = "watch"
)

// Root holds the groups of one supervisor.
type Root struct {
	mode        string
	cpu, memory string // folders; one and the same in v2
}

// Open makes a root called name for the mode V2 or V1. It passes the folders to record before it makes
// them, so that Remove can clear up after a crash.
func Open(mode, name string, record func(dirs []string) error) (*Root, error) {
	controllers := []string{"cpu", "memory"}
	if mode == V2 {
		controllers = []string{unified, unified}
	}
	cpu, cpuErr := ownGroup(controllers[0])
	memory, err := ownGroup(controllers[1])
	if err != nil {
		return nil, err
	} else if cpuErr != nil {
		return nil, cpuErr
	}
	if mode == V2 {
		if cpu, err = claim(cpu); err != nil {
			return nil, err
		}
		memory = cpu
	}
	root := &Root{mode: mode, cpu: filepath.Join(cpu, name), memory: filepath.Join(memory, name)}
	if err := record(root.dirs()); err != nil {
		return nil, err
	}
	if err := root.setUp(); err != nil {
		return nil, errors.Join(err, root.Close())
	}
	return root, nil
}

func (r *Root) dirs() []string { return slices.Compact([]string{r.cpu, r.memory}) }

func (r *Root) setUp() error {
	for _, dir := range r.dirs() {
		if err := os.Mkdir(dir, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	if r.mode == V2 {
		if err := write(r.cpu, "cgroup.subtree_control", "+cpu +memory"); err != nil {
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

// Group is the cgroup of one attempt.
type Group struct {
	root        *Root
	cpu, memory string // memory is "" if it has no limit
}

// minMemoryBytes leaves room for the kernel's own part in starting a process, so that a limit which is too
// small ends as out of memory and not as a failure to fork.
const minMemoryBytes = 1 << 20

// New makes a group. A memoryBytes of 0 is no limit.
func (r *Root) New(name string, memoryBytes int64) (*Group, error) {
	g := &Group{root: r, cpu: filepath.Join(r.cpu, name)}
	if memoryBytes > 0 {
		g.memory = filepath.Join(r.memory, name)
	}
	var err error
	for _, dir := range g.dirs() {
		err = errors.Join(err, os.Mkdir(dir, 0o755))
	}
	if err == nil && memoryBytes > 0 {
		err = g.limitMemory(strconv.FormatInt(max(memoryBytes, minMemoryBytes), 10))
	}
	if err != nil {
		return nil, errors.Join(err, g.Remove())
	}
	return g, nil
}

func (g *Group) dirs() []string {
	if g.memory == "" || g.memory == g.cpu {
		return []string{g.cpu}
	}
	return []string{g.cpu, g.memory}
}

// limitMemory also forbids swapping, if the kernel accounts for it.
func (g *Group) limitMemory(limit string) error {
	if g.root.mode == V2 {
		return errors.Join(write(g.memory, "memory.max", limit),
			writeIfPresent(g.memory, "memory.swap.max", "0"), writeIfPresent(g.memory, "memory.oom.group", "1"))
	}
	// A group inherits whether its processes hang at the limit rather than die.
	return errors.Join(write(g.memory, "memory.oom_control", "0"),
		write(g.memory, "memory.limit_in_bytes", limit), writeIfPresent(g.memory, "memory.memsw.limit_in_bytes", limit))
}

// LimitCPU gives the group its weight and, if hard, its cap.
func (g *Group) LimitCPU(cpus float64, hard bool) error {
	if cpus <= 0 {
		return nil
	}
	if cpus != 1 { // a new group's weight
		if err := g.root.weigh(g.cpu, cpus); err != nil {
			return err
		}
	}
	if !hard {
		return nil
	}
	// In microseconds. The kernel's smallest quota is 1,000.
	period := 100_000
	if cpus < 0.01 {
		period = 1_000_000
	}
	quota := max(int(cpus*float64(period)), 1000)
	if g.root.mode == V2 {
		return write(g.cpu, "cpu.max", fmt.Sprintf("%d %d", quota, period))
	}
	if err := write(g.cpu, "cpu.cfs_period_us", strconv.Itoa(period)); err != nil {
		return err
	}
	// v1 refuses a cap above that of a group higher up, which then holds by itself.
	if err := write(g.cpu, "cpu.cfs_quota_us", strconv.Itoa(quota)); !errors.Is(err, syscall.EINVAL) {
		return err
	}
	return nil
}

// OutOfMemory reports whether the kernel has killed a process because the group reached its limit,
// and not because the whole machine ran short.
func (g *Group) OutOfMemory() bool {
	if g.memory == "" {
		return false
	}
	if g.root.mode == V2 {
		events := "\n" + read(g.memory, "memory.events")
		return numberAfter(events, "\noom_kill ") > 0 && numberAfter(events, "\noom ") > 0
	}
	// The charge that fails may be a huge page's.
	const slack = 4 << 20
	return numberAfter(read(g.memory, "memory.oom_control"), "\noom_kill ") > 0 &&
		max(numberAfter(read(g.memory, "memory.max_usage_in_bytes"), ""), numberAfter(read(g.memory, "memory.memsw.max_usage_in_bytes"), ""))+slack >=
			numberAfter(read(g.memory, "memory.limit_in_bytes"), "")
}

func numberAfter(text, label string) int64 {
	_, rest, _ := strings.Cut(text, label)
	digits, _, _ := strings.Cut(rest, "\n")
	n, _ := strconv.ParseInt(digits, 10, 64)
	return n
}

// Kill sends SIGKILL to all in the group.
func (g *Group) Kill() { kill(g.cpu) }

// Remove kills what is left in the group, and removes it.
func (g *Group) Remove() error { return Remove(g.dirs()) }

func read(dir, name string) string {
	data, _ := os.ReadFile(dir + "/" + name)
	return string(data)
}

// write avoids os.File, which would register each of these files with the poller.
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
