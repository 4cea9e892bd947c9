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

// The janitor is a process that outlives the cluster's owner. It is told of each member's start and
// end, and when its input closes it kills the members that are left, and then the nodes' tasks.
type janitor struct {
	command *exec.Cmd
	input   io.WriteCloser
	errors  bytes.Buffer
}

const (
	janitorMode = "dev-janitor"

	started = "started"
	ended   = "ended"
)

func startJanitor(binary string, nodes []*Member) (_ *janitor, err error) {
	j := &janitor{command: exec.Command(binary, janitorMode)}
	for _, node := range nodes {
		j.command.Args = append(j.command.Args, node.Dir)
	}
	j.command.Stderr, j.command.SysProcAttr = &j.errors, &syscall.SysProcAttr{Setsid: true}
	if j.input, err = j.command.StdinPipe(); err != nil {
		return nil, err
	}
	return j, j.command.Start()
}

func (j *janitor) note(what string, pid int) error {
	_, err := fmt.Fprintln(j.input, what, pid)
	return err
}

func (j *janitor) finish() error {
	j.input.Close()
	if err := j.command.Wait(); err != nil || j.errors.Len() > 0 {
		return fmt.Errorf("the cluster's tasks may not all have stopped (%s): %s", j.command.ProcessState, &j.errors)
	}
	return nil
}

// RunJanitor does the janitor's work if the command line asks for it, and reports whether it did.
func RunJanitor(args []string) bool {
	if len(args) < 2 || args[1] != janitorMode {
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
