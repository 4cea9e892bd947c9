package devcluster

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"example.com/jobtracker/internal/executor"
)

// The reaper is a process that outlives the cluster's owner. It is told of each member's start and
// end, and when its input closes it kills the members that are left, and then the nodes' tasks.
type reaper struct {
	command *exec.Cmd
	input   io.WriteCloser
	errors  bytes.Buffer
}

const (
	// reaperMode is the argument that the released program knows too, since a cluster's Binary may be that.
	reaperMode = "dev-janitor"

	started = "started"
	ended   = "ended"
)

func startReaper(binary string, nodes []*Member) (_ *reaper, err error) {
	r := &reaper{command: exec.Command(binary, reaperMode)}
	for _, node := range nodes {
		r.command.Args = append(r.command.Args, node.Dir)
	}
	r.command.Stderr, r.command.SysProcAttr = &r.errors, &syscall.SysProcAttr{Setsid: true}
	if r.input, err = r.command.StdinPipe(); err != nil {
		return nil, err
	}
	return r, r.command.Start()
}

func (r *reaper) note(what string, pid int) error {
	_, err := fmt.Fprintln(r.input, what, pid)
	return err
}

func (r *reaper) finish() error {
	r.input.Close()
	if err := r.command.Wait(); err != nil || r.errors.Len() > 0 {
		return fmt.Errorf("the cluster's tasks may not all have stopped (%s): %s", r.command.ProcessState, &r.errors)
	}
	return nil
}

// RunReaper does the reaper's work if the command line asks for it, and reports whether it did.
func RunReaper(args []string) bool {
	if len(args) < 2 || args[1] != reaperMode {
		return false
	}
	signal.Ignore(syscall.SIGPIPE, syscall.SIGTERM, syscall.SIGHUP, os.Interrupt)
	members := map[int]*os.Process{}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var (
			what string
			pid  int
		)
		if _, err := fmt.Sscan(lines.Text(), &what, &pid); err != nil || pid <= 1 {
			continue
		}
		if process := members[pid]; process != nil {
			_ = process.Release()
			delete(members, pid)
		}
		if what == started {
			members[pid], _ = os.FindProcess(pid) // which never fails on Unix
		}
	}
	for _, process := range members {
		_ = process.Kill()
	}
	// A node manager must be gone before its tasks go, or it could start another. One that nobody
	// reaps still answers signals, so the wait is short.
	deadline := time.Now().Add(time.Second)
	for _, process := range members {
		for process.Signal(syscall.Signal(0)) == nil && time.Now().Before(deadline) {
			time.Sleep(5 * time.Millisecond)
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	for _, dir := range args[2:] {
		if _, err := os.Stat(dir); err != nil {
			continue
		}
		if err := executor.KillAll(ctx, dir); err != nil {
			fmt.Fprintln(os.Stderr, err)
		}
	}
	return true
}
