//go:build linux

package main

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// find also looks where the peers' packages put their programs.
func find(program string) (string, error) {
	for _, dir := range []string{"", "/usr/sbin", "/opt/nomad/bin"} {
		if path, err := exec.LookPath(filepath.Join(dir, program)); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is not installed; see 'make bench-peers-install'", program)
}

// peerCommand gives a peer nothing of this process's environment, whose variables could point it elsewhere.
func peerCommand(ctx context.Context, env []string, program string, args ...string) *exec.Cmd {
	path, err := find(program)
	command := exec.CommandContext(ctx, path, args...)
	command.Env = append([]string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "CHECKPOINT_DISABLE=1"}, env...)
	if err != nil {
		command.Err = err
	}
	return command
}

var versionNumber = regexp.MustCompile(`\d+(\.\d+)+`)

func versionOf(program, flag string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	output, err := peerCommand(ctx, nil, program, flag).Output()
	return string(versionNumber.Find(output)), err
}

// daemon is a peer's process, which can be started again.
type daemon struct {
	program   string
	args, env []string
	logPath   string

	process *os.Process
	ended   chan struct{}
}

func (d *daemon) start(ctx context.Context) error {
	log, err := os.OpenFile(d.logPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	// kill ends it, and not ctx, since its descendants must be found while it lives.
	command := peerCommand(context.WithoutCancel(ctx), d.env, d.program, d.args...)
	command.Dir, command.Stdout, command.Stderr = filepath.Dir(d.logPath), log, log
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if err := command.Start(); err != nil {
		return err
	}
	ended := make(chan struct{})
	d.process, d.ended = command.Process, ended
	go func() {
		defer close(ended)
		_ = command.Wait() // it ends by a signal
	}()
	return nil
}

// signal waits for the process to end.
func (d *daemon) signal(ctx context.Context, signal syscall.Signal) error {
	if err := d.process.Signal(signal); err != nil {
		return fmt.Errorf("%s: %w", d.program, err)
	}
	select {
	case <-d.ended:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// kill ends the process and its descendants.
func (d *daemon) kill() {
	if d.process == nil || d.process.Signal(syscall.SIGSTOP) != nil {
		return
	}
	for _, pid := range descendants(d.process.Pid) {
		_ = syscall.Kill(pid, syscall.SIGKILL) // it may have ended
	}
	_ = d.signal(context.Background(), syscall.SIGKILL)
}

func descendants(root int) []int {
	children := map[int][]int{}
	processes, _ := procfs.AllProcs()
	for _, process := range processes {
		if stat, err := process.Stat(); err == nil { // it may have ended
			children[stat.PPID] = append(children[stat.PPID], stat.PID)
		}
	}
	found := []int{root}
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i]]...)
	}
	return found[1:]
}

// daemons are all of a peer's processes in the order of their launch. A replicated peer's servers come first.
type daemons struct{ all []*daemon }

func (ds *daemons) launch(ctx context.Context, dir string, env []string, program string, args ...string) error {
	d := &daemon{program: program, args: args, env: env, logPath: filepath.Join(dir, fmt.Sprintf("%s-%d.log", program, len(ds.all)))}
	ds.all = append(ds.all, d)
	return d.start(ctx)
}

func (ds *daemons) close() {
	for _, d := range ds.all {
		d.kill()
	}
}

func (ds *daemons) serverPIDs() (pids []int) {
	for _, d := range ds.all[:servers] {
		pids = append(pids, d.process.Pid)
	}
	return pids
}

func (ds *daemons) stop(ctx context.Context, server int, signal syscall.Signal) error {
	return ds.all[server].signal(ctx, signal)
}

func (ds *daemons) restart(ctx context.Context, server int) error { return ds.all[server].start(ctx) }

// freePorts stays below the ports of outgoing connections, so that none takes a server's while it restarts.
func freePorts(count int) (ports []int, err error) {
	for port := 9000; port < 10000 && len(ports) < count; port++ {
		if listener, err := net.Listen("tcp", loopback(port)); err == nil {
			listener.Close()
			ports = append(ports, port)
		}
	}
	if len(ports) < count {
		return nil, fmt.Errorf("fewer than %d ports are free between 9000 and 10000", count)
	}
	return ports, nil
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

func residentBytes(pid int) (float64, error) {
	process, err := procfs.NewProc(pid)
	statm, statmErr := process.Statm()
	return float64(statm.ResidentBytes()), cmp.Or(err, statmErr)
}
