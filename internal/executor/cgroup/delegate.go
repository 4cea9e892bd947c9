package cgroup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// leaf holds the processes that were in a delegated group, since a v2 group that hands controllers down can hold none.
// All the node managers of one container share it.
const leaf = "jobtracker-daemons"

// scopeWait bounds the request to systemd, which is slow while a machine boots.
const scopeWait = 30 * time.Second

// claim returns a v2 group that has been delegated to this process and that hands cpu and memory down.
// own is the process's group, or the one above if it is in the leaf.
func claim(own string) (string, error) {
	if !lists(own, "cgroup.controllers") {
		return "", fmt.Errorf("the cgroup %s has not been given the cpu and memory controllers", own)
	}
	switch unit := serviceOf(own); {
	case !exists(own, "cgroup.type"): // the machine's root, which alone may hold processes as well
		if exists("/run/systemd", "system") || !lists(own, "cgroup.subtree_control") {
			return "", fmt.Errorf("the root cgroup %s is systemd's, or does not hand the cpu and memory controllers down", own)
		}
		return own, nil
	case unit != "":
		return moveToScope(unit)
	case isDelegated(own) || isNamespaceRoot():
		return own, handDown(own)
	}
	return "", fmt.Errorf("the cgroup %s is not delegated to this process; in a systemd service, set Delegate=yes", own)
}

func lists(dir, file string) bool {
	controllers := strings.Fields(read(dir, file))
	return slices.Contains(controllers, "cpu") && slices.Contains(controllers, "memory")
}

func exists(dir, name string) bool {
	_, err := os.Stat(filepath.Join(dir, name))
	return err == nil
}

// isDelegated reads the mark that systemd puts on the group of a unit with Delegate=yes.
func isDelegated(dir string) bool {
	return slices.ContainsFunc([]string{"user.delegate", "trusted.delegate"}, func(name string) bool {
		var value [1]byte
		n, err := unix.Getxattr(dir, name, value[:])
		return err == nil && n == 1 && value[0] == '1'
	})
}

// isNamespaceRoot reports whether the process is at the top of a container's own cgroup namespace.
func isNamespaceRoot() bool {
	system, _ := procfs.NewDefaultFS() // the caller has found its group there
	own := pathOf(system, os.Getpid(), unified)
	return own == "/" || own == "/"+leaf
}

// serviceOf gives the group of the system service with Delegate=yes that own is, or is the DelegateSubgroup of.
func serviceOf(own string) string {
	for _, dir := range []string{own, filepath.Dir(own)} {
		if strings.HasSuffix(dir, ".service") && !strings.HasPrefix(filepath.Base(dir), "user@") && isDelegated(dir) {
			return dir
		}
	}
	return ""
}

// handDown moves the processes of a delegated group into its leaf, and enables the controllers.
func handDown(dir string) error {
	// A process that forks during the move can leave its child behind.
	for tries := 0; !lists(dir, "cgroup.subtree_control"); tries++ {
		pids := strings.Fields(read(dir, "cgroup.procs"))
		if slices.Contains(pids, "0") {
			return fmt.Errorf("the cgroup %s also holds processes from outside this container", dir)
		}
		if err := moveToLeaf(dir, pids...); err != nil {
			return err
		}
		if err := enableControllers(dir); err != nil && (!errors.Is(err, syscall.EBUSY) || tries == 100) {
			return err
		}
	}
	return nil
}

// enableControllers hands down cpu and memory, and pids if the group has it.
func enableControllers(dir string) error {
	if err := write(dir, "cgroup.subtree_control", "+cpu +memory"); err != nil {
		return err
	}
	_ = write(dir, "cgroup.subtree_control", "+pids") // without it, processes are counted by watching
	return nil
}

func moveToLeaf(dir string, pids ...string) error {
	if err := mkdir(filepath.Join(dir, leaf)); err != nil {
		return err
	}
	for _, pid := range pids {
		if err := write(filepath.Join(dir, leaf), "cgroup.procs", pid); err != nil && !errors.Is(err, syscall.ESRCH) {
			return err
		}
	}
	return nil
}

func mayAskForScope(service string) bool {
	return os.Geteuid() == 0 && !strings.Contains(service, "/user@")
}

// moveToScope has systemd make a delegated scope beside a service, and moves this process there.
//
// The service's own group will not do. To start a service again systemd puts a process in that group, which the
// kernel refuses while it hands controllers down, so the node manager could not restart while a task ran.
// systemd removes the scope when its last process ends.
func moveToScope(service string) (string, error) {
	if !mayAskForScope(service) {
		return "", errors.New("only a system service that runs as root can ask systemd for a scope for its tasks")
	}
	ctx, cancel := context.WithTimeout(context.Background(), scopeWait)
	defer cancel()
	arguments := []string{"--scope", "--quiet", "--collect", "--property=Delegate=yes", "--description=jobtracker tasks",
		fmt.Sprintf("--unit=jobtracker-tasks-%d", os.Getpid())}
	if slice := filepath.Base(filepath.Dir(service)); strings.HasSuffix(slice, ".slice") {
		arguments = append(arguments, "--slice="+slice)
	}
	// A scope cannot be empty, so cat holds it until this process is in. Its echo tells that the scope is ready.
	holder := exec.CommandContext(ctx, "systemd-run", append(arguments, "cat")...)
	var complaint bytes.Buffer
	holder.Stderr = &complaint
	in, inErr := holder.StdinPipe()
	out, outErr := holder.StdoutPipe()
	if err := errors.Join(inErr, outErr, holder.Start()); err != nil {
		return "", fmt.Errorf("ask systemd for a scope: %w", err)
	}
	_, _ = io.WriteString(in, "\n") // if it fails, so does the read
	scope := ""
	_, err := out.Read(make([]byte, 1))
	if err == nil {
		scope, err = groupOf(holder.Process.Pid, unified)
	}
	if err == nil {
		err = errors.Join(moveToLeaf(scope, strconv.Itoa(os.Getpid())), handDown(scope))
	}
	in.Close()
	if exit := holder.Wait(); exit != nil {
		return "", fmt.Errorf("ask systemd for a scope: %w: %s", exit, bytes.TrimSpace(complaint.Bytes()))
	}
	return scope, err
}
