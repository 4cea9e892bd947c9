package executor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"syscall"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/executor/cgroup"
	"example.com/jobtracker/internal/executor/proc"
	"example.com/jobtracker/internal/executor/shortpath"
)

const (
	// Memory is first measured after sampleFast, and then less often, unless measuring is what enforces its limit.
	sampleFast = 100 * time.Millisecond
	sampleSlow = time.Second
	// stuckAfter is how long a process may outlive SIGKILL before that is told.
	stuckAfter = 10 * time.Second
)

// attempt is one attempt under the supervisor. It goes through run, setUp and execute, and its Exit goes back to
// the node manager as an Event. All but its stop and its streams belong to the goroutine in run.
type attempt struct {
	supervisor *supervisor
	process    *Process
	mark       proc.Mark
	logs       [2]*output
	input      input
	waited     stopwatch
	// wanted ends with an order to stop, after which the attempt waits for no reader.
	wanted  context.Context
	dismiss context.CancelFunc

	mu       sync.Mutex
	stop     stopReason
	deadline time.Time // for SIGKILL
	wake     chan struct{}
	files    []*streamFile

	tree  *processTree
	group *cgroup.Group
	pid   int
	usage usage
	temp  shortpath.Link
	// parent starts its process. It is the supervisor's, unless the attempt needs a name for its account.
	parent thread
}

func newAttempt(s *supervisor, process *Process, mark proc.Mark) *attempt {
	a := &attempt{supervisor: s, process: process, mark: mark, parent: s.parent, wake: make(chan struct{}, 1)}
	a.wanted, a.dismiss = context.WithCancel(context.Background())
	a.input.pieces = make(chan InputPiece, 1)
	for i := range a.logs {
		a.logs[i] = newOutput(process, api.LogStream(i))
	}
	return a
}

// requestStop asks for a stop. The first reason stands, and so does the earliest deadline.
func (a *attempt) requestStop(why stopReason, grace time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if deadline := time.Now().Add(grace); !a.stop.isSet() {
		a.stop, a.deadline = why, deadline
	} else if deadline.Before(a.deadline) {
		a.deadline = deadline
	}
	loop.Wake(a.wake)
}

func (a *attempt) requestedStop() (stopReason, time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.stop, a.deadline
}

func (a *attempt) run() Exit {
	defer a.dismiss()
	inTime := a.wanted
	if a.process.Timeout > 0 {
		var cancel context.CancelFunc
		inTime, cancel = context.WithTimeout(inTime, a.process.Timeout)
		defer cancel()
	}
	var copying sync.WaitGroup
	var pipes []*pipe
	files, err := a.openFiles(inTime)
	for stream := 0; stream < len(a.logs) && err == nil; stream++ {
		var p *pipe
		if p, err = a.newOutputPipe(); err == nil {
			pipes = append(pipes, p)
			copying.Go(func() { a.copyOutput(p, a.logs[stream], files[stream]) })
		}
	}
	var exit Exit
	if err == nil {
		exit = a.setUp(pipes[0].writeEnd, pipes[1].writeEnd)
	} else {
		exit = NotStarted(err)
	}

	// The write ends stay open here until now, so that the readers wake once, and after all that the task wrote.
	for _, p := range pipes {
		p.finish()
		syscall.Close(p.writeEnd)
	}
	if a.process.StreamPaths == [2]string{} {
		copying.Wait()
	} else if err := a.closeFiles(inTime, copying.Wait); err != nil {
		exit.failFor(err)
	}
	for i, log := range a.logs {
		log.writer.Close()
		if a.process.EndsWhenRead {
			a.awaitReader(log, 0, a.wanted.Done())
		}
		exit.Logs[i] = LogSummary{Written: log.writer.Written(), Stored: log.writer.Stored()}
		if exit.Outcome != api.Attempt_SUCCEEDED {
			exit.Logs[i].Tail = log.writer.Tail()
		}
	}
	return exit
}

func (a *attempt) newOutputPipe() (*pipe, error) {
	p, err := newPipe()
	if err != nil {
		return nil, Fault(err)
	}
	if account := a.process.Account; account != nil {
		_ = syscall.Fchown(p.writeEnd, int(account.Uid), int(account.Gid)) // without this, it cannot open /dev/stdout
	}
	return p, nil
}

// setUp executes the attempt with its TMPDIR, and with a name for its account.
func (a *attempt) setUp(stdout, stderr int) Exit {
	if why, _ := a.requestedStop(); why.isSet() {
		return Exit{Outcome: why.outcome, Diagnostics: why.diagnostics}
	}
	a.temp = shortenTempDir(a.process, a.supervisor.home.linkTag())
	defer a.temp.Remove()
	if a.process.Name != nil {
		a.parent = newThread()
		defer close(a.parent)
		if err := a.parent.do(func() error { return a.supervisor.names.Give(*a.process.Name) }); err != nil {
			return NotStarted(Fault(err))
		}
	}
	return a.execute(stdout, stderr)
}

// refresh keeps what setUp has made from the machine's tools.
func (a *attempt) refresh() {
	a.temp.Touch()
	if a.process.Name != nil {
		_ = a.parent.do(func() error { return a.supervisor.names.Refresh(*a.process.Name) }) // the next call tries again
	}
}

func (a *attempt) execute(stdout, stderr int) Exit {
	s := a.supervisor
	a.usage = s.newUsage(a.process)
	defer a.usage.release()
	if s.cgroups != nil {
		var err error
		if a.group, err = s.cgroups.New(a.process.ID, a.process.MemoryBytes, a.usage.maxThreads); err != nil {
			return NotStarted(Fault(err))
		}
		defer func() {
			if err := a.group.Remove(); err != nil {
				slog.Warn("a cgroup is left behind", "error", err)
			}
		}()
	}
	stdin := s.devNull
	if a.process.Stdin {
		taskEnd, stopInput, err := a.startInput()
		if err != nil {
			return NotStarted(Fault(err))
		}
		defer stopInput()
		stdin = taskEnd
	}
	a.tree = s.reaper.add(a.mark, a.process.Account)
	pid, began, err := a.fork(a.process, []uintptr{stdin.Fd(), uintptr(stdout), uintptr(stderr)}, a.group)
	forking := time.Since(began)
	if a.process.Stdin {
		stdin.Close()
	}
	if err != nil {
		s.reaper.remove(a.tree)
		return NotStarted(a.explainFork(a.process, err))
	}
	a.pid = pid
	s.reaper.started(a.tree, a.pid)
	a.usage.main = a.pid
	// Only now, since a start that is throttled would hold up all others.
	if a.group != nil {
		if err := a.group.LimitCPU(a.process.CPUs, a.process.CapCPU); err != nil {
			a.requestStop(stopReason{api.Attempt_NODE_FAULT, fmt.Sprintf("cannot limit its CPU: %v", err)}, 0)
		}
	}

	exited := make(chan struct{})
	go func() {
		defer close(exited)
		awaitExit(a.pid)
	}()
	stopped, daemons := a.watch(exited), ""
	if !stopped.isSet() {
		stopped, daemons = a.awaitHelpers(timeToFinish(a.process, began, &a.waited))
	}
	a.endAll(exited)
	status, usage := reap(a.pid)
	// A pipeline that lost a process to the kernel, or was refused one, may still exit with 0, and with half of its output.
	killed := status.Signaled() && status.Signal() == syscall.SIGKILL
	if !stopped.isSet() {
		stopped = a.usage.lastStopReason(a.group, killed)
	}
	exit := exitOf(a.process, status, stopped)
	exit.Remark(daemons)
	if killed && !stopped.isSet() && forking > pingInterval {
		exit.Remark("its program took too long to open, which holds up every other start on the node")
	}
	orphanCPU, orphanPeak := s.reaper.remove(a.tree)
	exit.Run, exit.CPU = time.Since(began), cpuTime(&usage)+orphanCPU
	explainTimeLimit(&exit, &a.waited)
	exit.PeakMemoryBytes = a.usage.peak
	if exit.Outcome == api.Attempt_OUT_OF_MEMORY && !exit.MachineShort {
		exit.PeakMemoryBytes = max(a.usage.peak, a.process.MemoryBytes)
	}
	if largest := max(peakResident(&usage), orphanPeak); largest > exit.PeakMemoryBytes && s.floor.isBelow(largest) {
		exit.PeakMemoryBytes = largest
	}
	exit.MeanMemoryBytes = a.usage.mean.bytes(exit.PeakMemoryBytes)
	return exit
}

// fork makes a process with the attempt's mark. Its run counts from just before that, since on a busy
// machine it may have run for a while by the time that this returns.
func (a *attempt) fork(process *Process, files []uintptr, group *cgroup.Group) (pid int, began time.Time, err error) {
	s := a.supervisor
	err = retryWhileBusy(func() error {
		return proc.WithMark(a.mark, func() (err error) {
			s.forking.Store(uint64(a.mark))
			defer s.forking.Store(0)
			defer s.boundAccount(process)()
			began = time.Now()
			pid, err = a.parent.fork(process, files, group)
			return err
		})
	})
	return pid, began, err
}

func (a *attempt) explainFork(process *Process, err error) error {
	if errors.Is(err, syscall.EAGAIN) && process.Account != nil && a.parent.tryFork(a.group) == nil {
		return errors.New("its account has as many processes on the node as it may (ulimit -u); run fewer at once")
	}
	return explainStart(process, err)
}

// watch returns when the main process has exited by itself, or with the reason to stop it.
func (a *attempt) watch(exited <-chan struct{}) stopReason {
	var timeout <-chan time.Time
	if a.process.Timeout > 0 {
		timeout = time.After(a.process.Timeout)
	}
	interval := sampleFast
	sample := time.NewTimer(interval)
	defer sample.Stop()
	for {
		select {
		case <-exited:
			return stopReason{}
		case <-timeout:
			a.requestStop(overTime(a.process.Timeout), a.process.Grace)
		case <-sample.C:
			threads := a.usage.threads
			if why := a.usage.measure(a.supervisor.reaper.living(a.tree, withMain), a.group); why.isSet() {
				a.requestStop(why, 0)
			}
			a.refresh()
			if a.usage.threads > 2*threads {
				interval = sampleFast
			} else if a.group != nil || a.process.MemoryBytes == 0 {
				interval = min(2*interval, sampleSlow)
			}
			sample.Reset(interval)
		case <-a.wake:
			if hasExited(a.pid, syscall.WNOHANG) {
				<-exited
				return stopReason{}
			}
			why, _ := a.requestedStop()
			return why
		}
	}
}

// awaitHelpers lets the processes that outlive the main one finish by themselves, as a tee must that passes on its
// last output. It returns early with the limit that they pass, and otherwise names any that are left.
func (a *attempt) awaitHelpers(timeLeft func() time.Duration) (passed stopReason, daemons string) {
	ended := time.Now()
	for pause := time.Millisecond; ; pause = min(2*pause, sampleFast) {
		left := a.supervisor.reaper.living(a.tree, afterMain)
		if len(left.PIDs) == 0 {
			return stopReason{}, ""
		}
		if why := a.usage.measure(left, a.group); why.isSet() {
			a.requestStop(why, 0)
			return why, ""
		}
		if why, _ := a.requestedStop(); why.isSet() || timeLeft() <= 0 {
			return stopReason{}, describeLeftovers(left.PIDs, time.Since(ended))
		}
		select {
		case <-a.wake:
		case <-time.After(min(pause, timeLeft())):
		}
	}
}

// endAll returns when no process of the attempt is left. With none to stop, it costs one read.
func (a *attempt) endAll(exited <-chan struct{}) {
	living := func() []int {
		select {
		case <-exited:
			exited = nil
		default:
		}
		if exited == nil {
			return a.supervisor.reaper.living(a.tree, withStrays).PIDs
		}
		return a.supervisor.reaper.living(a.tree, withMain).PIDs
	}
	left := living()
	if len(left) == 0 {
		return
	}
	if why, _ := a.requestedStop(); !why.isSet() {
		a.requestStop(stoppedOnOrder, min(a.process.Grace, daemonGrace))
	}
	if _, deadline := a.requestedStop(); time.Now().Before(deadline) {
		proc.Terminate(left)
	}
	pause := time.Millisecond
	for len(left) > 0 {
		pause = min(2*pause, sampleFast)
		_, deadline := a.requestedStop()
		if grace := time.Until(deadline); grace > 0 {
			pause = min(pause, grace)
		} else {
			// A process group dies at one stroke, however fast it forks.
			proc.Signal(append(left, -a.pid), syscall.SIGKILL)
			if a.group != nil {
				a.group.Kill()
			}
			pause = min(pause, 10*time.Millisecond)
			if time.Since(deadline) > stuckAfter {
				pause = sampleSlow
				a.supervisor.announce(Event{ID: a.process.ID, Stuck: fmt.Sprintf(
					"process %d outlives SIGKILL: it waits for a device, or belongs to another user", left[len(left)-1])})
			}
		}
		select {
		case <-exited:
			pause = time.Millisecond
		case <-a.wake:
		case <-time.After(pause):
		}
		left = living()
	}
}
