package executor

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/executor/launch"
	"example.com/jobtracker/internal/executor/proc"
)

// stopReason is why an attempt was stopped. The zero value says that it was not.
type stopReason struct {
	outcome     api.Attempt_Outcome
	diagnostics string
}

func (r stopReason) isSet() bool { return r != stopReason{} }

var stoppedOnOrder = stopReason{api.Attempt_KILLED, "stopped on order"}

func overTime(limit time.Duration) stopReason {
	return stopReason{api.Attempt_TIME_LIMIT, "ran past its time limit of " + units.Duration(limit) + "; raise it with --timeout"}
}

func overMemory(limit int64) stopReason {
	return stopReason{api.Attempt_OUT_OF_MEMORY, "needed more than its memory limit of " + units.Bytes(limit) + "; raise it with --memory"}
}

var machineShort = stopReason{api.Attempt_OUT_OF_MEMORY,
	"the machine ran short of memory, and the kernel killed one of its processes; ask for what it needs with --memory, so that room is kept for it"}

func overProcesses(limit int64) stopReason {
	return stopReason{api.Attempt_SIGNAL, fmt.Sprintf("reached its limit of %d processes and threads; run fewer at once, or ask for more --cpus", limit)}
}

// describeLeftovers names the processes that still run when their time to finish is over.
func describeLeftovers(pids []int, waited time.Duration) string {
	const maxNames = 5
	var names []string
	for _, pid := range pids {
		if p, found := proc.Lookup(pid); found && !p.Dead && len(names) <= maxNames && !slices.Contains(names, strconv.Quote(p.Name)) {
			names = append(names, strconv.Quote(p.Name))
		}
	}
	if len(names) == 0 {
		return ""
	} else if len(names) > maxNames {
		names[maxNames] = "and more"
	}
	return fmt.Sprintf("stopped what still ran %s after its main process had ended: %s; if that was not done yet, wait for it, or raise --kill-grace",
		units.Duration(waited.Round(10*time.Millisecond)), strings.Join(names, ", "))
}

// exitOf gives the Exit of a main process that ended with status.
func exitOf(process *Process, status syscall.WaitStatus, stopped stopReason) Exit {
	exit := Exit{Outcome: api.Attempt_SUCCEEDED, ExitCode: status.ExitStatus()}
	switch {
	case status.Signaled():
		signal := status.Signal()
		exit.Outcome, exit.Signal, exit.ExitCode = api.Attempt_SIGNAL, int(signal), 128+int(signal)
		exit.Diagnostics = fmt.Sprintf("ended by signal %d (%s)", int(signal), signal)
		if name := unix.SignalName(signal); name != "" {
			exit.Diagnostics = fmt.Sprintf("ended by %s (%s)", name, signal)
		}
	case exit.ExitCode != 0:
		exit.Outcome, exit.Diagnostics = api.Attempt_EXIT_CODE, fmt.Sprintf("exited with status %d", exit.ExitCode)
		if exit.ExitCode == 126 || exit.ExitCode == 127 {
			// The hint quotes the program's first line, so it is read with the task's rights, or not at all.
			_ = As(process.Account, func() error {
				if hint := launch.Diagnose(process.Path, process.Dir); hint != "" {
					exit.Diagnostics += ": " + hint
				}
				return nil
			})
		}
	}
	if stopped.isSet() {
		exit.Outcome, exit.Diagnostics, exit.MachineShort = stopped.outcome, stopped.diagnostics, stopped == machineShort
	}
	if exit.Outcome == api.Attempt_SIGNAL && exit.Signal == 0 { // the main process had exited before the others were killed
		exit.Signal, exit.ExitCode = int(syscall.SIGKILL), 128+int(syscall.SIGKILL)
	}
	return exit
}
