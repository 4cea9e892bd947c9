package deploy

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

const (
	patience   = 3 * time.Minute
	systemPath = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

// host is a set of namespaces with its own network, name and files.
type host struct {
	pid      int
	powerOff func()
}

// site is the operator's machine and the hosts on its bridge. No link leads out of it.
type site struct {
	t        *testing.T
	operator *host
	hosts    map[string]*host
	links    int
}

func newSite(t *testing.T) *site {
	s := &site{t: t, hosts: map[string]*host{}}
	// The operator keeps this PID namespace, from which it can enter the hosts.
	s.operator = s.boot("operator", 0)
	s.run("ip link add name lan type bridge && ip address add 192.0.2.100/24 dev lan && ip link set lan up")
	return s
}

func (s *site) boot(name string, namespaces uintptr) *host {
	testdata, err := filepath.Abs("testdata")
	check(s.t, err)
	command := exec.Command(filepath.Join(testdata, "boot"), name, testdata)
	command.Dir, command.Env, command.Stderr = "/", []string{systemPath}, os.Stderr
	// Unsharing the mounts also makes them private.
	command.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWUTS | namespaces, Unshareflags: syscall.CLONE_NEWNS}
	power, err := command.StdinPipe()
	check(s.t, err)
	console, err := command.StdoutPipe()
	check(s.t, err)
	check(s.t, command.Start())
	h := &host{pid: command.Process.Pid, powerOff: func() {
		power.Close()
		_ = command.Wait() // a second call finds it gone
	}}
	s.t.Cleanup(func() {
		if s.t.Failed() && s.hosts[name] == h {
			logs, _ := s.try("ssh root@" + name + " 'tail -n 15 /run/services/*.log'")
			s.t.Logf("on %s:\n%s", name, logs)
		}
		h.powerOff()
	})
	if line, _ := bufio.NewReader(console).ReadString('\n'); line != "booted\n" {
		s.t.Fatalf("%s did not boot", name)
	}
	return h
}

// powerOn boots blank hosts.
func (s *site) powerOn(names ...string) {
	for _, name := range names {
		h := s.boot(name, syscall.CLONE_NEWPID)
		s.hosts[name] = h
		s.links++
		// A fixed hardware address spares its neighbours a stale one.
		s.run(fmt.Sprintf(`echo %[2]d >/run/hosts/%[1]s
			ip link add name port%[3]d master lan up type veth peer name eth0 address 02:00:00:00:00:0%[4]s netns %[2]d
			ssh root@%[1]s 'ip address add 192.0.2.%[4]s/24 dev eth0 && ip link set eth0 up'`, name, h.pid, s.links, strings.TrimPrefix(name, "host")))
	}
}

// destroy kills every process of these hosts at once, and loses their disks.
func (s *site) destroy(names ...string) {
	for _, name := range names {
		s.run("rm /run/hosts/" + name)
		s.hosts[name].powerOff()
		delete(s.hosts, name)
	}
}

// give copies a file to the operator's machine.
func (s *site) give(from, to string) {
	check(s.t, exec.Command("cp", from, fmt.Sprintf("/proc/%d/root%s", s.operator.pid, to)).Run())
}

// try runs a script in the operator's shell, whose exported variables last from one script to the next.
func (s *site) try(script string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	command := exec.CommandContext(ctx, "nsenter", "--target", fmt.Sprint(s.operator.pid), "--mount", "--uts", "--net",
		"bash", "-e", "-o", "pipefail", "-c", "cd; touch .exports; . ./.exports\n"+script+"\nexport -p >.exports")
	var output bytes.Buffer
	command.Env, command.Stdout, command.Stderr = []string{systemPath, "HOME=/root"}, &output, &output
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
	err := command.Run()
	return strings.TrimSpace(output.String()), err
}

func (s *site) run(script string) string {
	s.t.Helper()
	output, err := s.try(script)
	if err != nil {
		s.t.Fatalf("%s\nfailed (%v):\n%s", script, err, output)
	}
	return output
}

// await runs a script until it succeeds.
func (s *site) await(script string) {
	s.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(200 * time.Millisecond) {
		if output, err := s.try(script); err == nil {
			return
		} else if time.Now().After(deadline) {
			s.t.Fatalf("%s\nstill fails (%v):\n%s", script, err, output)
		}
	}
}
