package proc

import (
	"os/exec"
	"syscall"
	"testing"
)

// BenchmarkLook is what the supervisor does every 100 ms for an attempt of 20 processes, when it has no cgroups.
func BenchmarkLook(b *testing.B) {
	task := exec.Command("sh", "-c", "for i in $(seq 19); do sleep 600 & done; echo; wait")
	task.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	started, err := task.StdoutPipe()
	if err == nil {
		err = task.Start()
	}
	if err != nil {
		b.Fatal(err)
	}
	defer func() { _, _ = syscall.Kill(-task.Process.Pid, syscall.SIGKILL), task.Wait() }()
	_, _ = started.Read(make([]byte, 1))
	for b.Loop() {
		if pids := Descend([]int{task.Process.Pid}).PIDs; len(pids) != 20 || Resident(pids) == 0 {
			b.Fatalf("found %v", pids)
		}
	}
}
