//go:build linux

package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"time"
)

const isolatedVariable = "JOBTRACKER_BENCH_ISOLATED"

// isolated reports whether this process is in a network namespace of the benchmark's own.
func isolated() bool {
	interfaces, err := net.Interfaces()
	for _, i := range interfaces {
		if i.Flags&net.FlagUp != 0 && i.Flags&net.FlagLoopback == 0 {
			return false
		}
	}
	return err == nil && os.Getenv(isolatedVariable) != ""
}

// rerunIsolated runs this program again where there is only loopback, so that no peer can reach or be
// reached by anything else. It reports whether that was possible.
func rerunIsolated(ctx context.Context) (ran bool, err error) {
	if os.Getenv(isolatedVariable) != "" {
		return true, fmt.Errorf("%s is set, but this is no namespace of the benchmark's; unset it", isolatedVariable)
	}
	child := exec.CommandContext(ctx, "/proc/self/exe", os.Args[1:]...)
	child.Env = append(os.Environ(), isolatedVariable+"=1")
	child.Stdout, child.Stderr = os.Stdout, os.Stderr
	// Nomad mounts folders for each task, which a namespace of mounts takes with it.
	child.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGTERM}
	child.Cancel, child.WaitDelay = func() error { return child.Process.Signal(syscall.SIGTERM) }, time.Minute
	if _, err = find("ip"); err == nil {
		err = child.Start()
	}
	if err != nil {
		log.Printf("cannot make a network namespace, which takes root and ip, so this machine's own loopback is used: %v", err)
		return false, nil
	}
	return true, child.Wait()
}

func prepareLoopback() error {
	if !isolated() {
		return nil
	}
	ip, err := find("ip")
	if err != nil {
		return err
	}
	// With no address but 127.0.0.1, the C library tells Slurm that there is no IPv4.
	for _, args := range []string{"link set lo up", "address add 127.0.0.2/8 dev lo"} {
		if output, err := exec.Command(ip, strings.Fields(args)...).CombinedOutput(); err != nil {
			return fmt.Errorf("ip %s: %w: %s", args, err, output)
		}
	}
	return nil
}

func describeMachine() string {
	model := runtime.GOARCH
	info, _ := os.ReadFile("/proc/cpuinfo") // without it, the architecture will do
	if _, rest, found := strings.Cut(string(info), "model name\t: "); found {
		model, _, _ = strings.Cut(rest, "\n")
	}
	return fmt.Sprintf("%d cores of %s", runtime.GOMAXPROCS(0), model)
}
