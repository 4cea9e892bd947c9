package attempts

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/executor/results"
	"example.com/jobtracker/internal/model/describe"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/node"
	"example.com/jobtracker/internal/node/prepare"
)

// The way of an attempt, in the order of this file:
//
//	Obey → accept → admit → launch → (the supervisor runs it) → takeEvent → exited → (keepResults) → conclude → (the leader commits it) → retire

// briefAttempt is the age up to which the report of an attempt may wait for others.
const briefAttempt = 30 * time.Millisecond

var errStoppedFirst = executor.Fault(errors.New("the node manager stopped before it had started"))

// Obey carries out the leader's orders. After an error, drop the stream.
func (t *Table) Obey(s *Stream, orders *wirepb.Orders) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.stream != s {
		return errors.New("a later stream has replaced this one")
	}
	position := []uint64{orders.Epoch, orders.Term, orders.Index}
	if slices.Compare(position, t.fence) < 0 {
		return errors.New("its orders are older than some already obeyed")
	}
	t.fence = position
	if orders.Complete {
		t.secret = orders.Secret
		t.writeOffAllBut(s, orders.Keep)
	} else if !s.answered {
		return errors.New("the leader sent orders before it answered the node's greeting")
	}
	for _, id := range orders.Acknowledged {
		if a := t.attempts[id]; a != nil && a.phase == ended {
			t.retire(a)
		}
	}
	for _, id := range orders.ReleasedJobIds {
		t.release(id)
	}
	for _, news := range orders.Pipes {
		t.takePipeNews(news)
	}
	jobs := make(map[string]*wirepb.JobInfo, len(orders.Jobs))
	for _, job := range orders.Jobs {
		jobs[job.Id] = job
	}
	for _, start := range orders.Start {
		t.accept(prepare.Order{Job: jobs[start.JobId], Start: start})
	}
	for _, stop := range orders.Stop {
		t.stop(stop.AttemptId, time.Duration(stop.GraceMillis)*time.Millisecond)
	}
	t.admit()
	t.obeyed.Notify()
	return nil
}

func (t *Table) accept(order prepare.Order) {
	id, spec := order.Start.AttemptId, order.Job.GetSpec()
	// While stopping, it is better left unstarted: the next incarnation will not list it.
	if t.attempts[id] != nil || t.stopping {
		return
	}
	if t.history.get(id) != nil {
		// It may have run, which a time above 0 says. If the leader does wait for it, this makes it try another.
		t.stream.report(&statepb.AttemptEnd{AttemptId: id, Outcome: api.Attempt_NODE_FAULT, RunMillis: 1,
			Diagnostics: "an attempt with this ID has already run on this node"}, 0)
		return
	}
	a := &attempt{id: id, jobID: node.JobOf(id), accepted: time.Now(), workingDir: spec.GetCommand().GetWorkingDir(), order: order}
	if a.jobID == "" || order.Job == nil {
		t.stream.report(&statepb.AttemptEnd{AttemptId: id, Outcome: api.Attempt_NODE_FAULT, Diagnostics: "the order to start it was malformed"}, 0)
		return
	}
	a.record = record{User: order.Job.User, Allocated: allocationOf(order.Start), Streaming: spec.GetStreaming() != nil, YARN: order.IsYARN(), KeepsOutput: order.Start.KeepsOutput}
	a.record.Piped = order.Job.Piped
	t.attempts[id] = a
	switch only := t.Node.OnlyUsers; {
	case len(only) > 0 && !slices.Contains(only, a.record.User):
		// Only a leader that cannot read NodeInfo.only_users sends these, and only this outcome makes it try another node.
		why := fmt.Sprintf("node %s takes only the jobs of %s", t.Node.Name, strings.Join(only, ", "))
		t.conclude(a, &statepb.AttemptEnd{AttemptId: id, Outcome: api.Attempt_NODE_FAULT, Diagnostics: node.Cut(why, node.MaxDiagnosticsBytes)})
	case a.record.YARN && !order.IsMaster():
		t.awaitMaster(a)
	default:
		t.queue = append(t.queue, a)
	}
}

// admit begins to prepare queued attempts. The leader's placements always fit, unless written-off
// attempts that it no longer counts are still dying.
func (t *Table) admit() {
	var waiting []*attempt
	var taken allocation
	if t.dying > 0 && len(t.queue) > 0 {
		taken = t.allocated()
	}
	for _, a := range t.queue {
		if t.dying > 0 {
			if !taken.admits(a.record.Allocated, t.Node.Capacity) {
				waiting = append(waiting, a)
				continue
			}
			taken.add(a.record.Allocated)
		}
		ctx, cancel := context.WithCancel(t.life)
		a.phase, a.cancel = preparing, cancel
		t.preparing.Go(func() { t.launch(ctx, a) })
	}
	t.queue = waiting
}

// launch prepares an attempt without the lock, then takes it and hands the process to the supervisor.
func (t *Table) launch(ctx context.Context, a *attempt) {
	defer a.cancel()
	order := a.order
	order.Status = func(text string) {
		t.mu.Lock()
		defer t.mu.Unlock()
		a.progress = &wirepb.Progress{AttemptId: a.id, Status: node.Cut(text, maxStatusBytes)}
	}
	process, ranAs, err := t.Preparer.Prepare(ctx, order)
	stored := a.order.Job.Stored
	var rule *results.Rule
	if err == nil && stored {
		rule = results.RuleFor(a.order.Job, process.Account)
		err = rule.NoteShipped(t.folders.Work(a.id))
	}
	if executor.IsNodeFault(err) {
		t.Health.CheckDiskSoon()
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	a.order, a.progress, a.record.RanAs, a.record.Results = prepare.Order{}, nil, ranAs, rule
	switch {
	case a.record.FilledDisk != "":
		t.failToStart(a, errors.New(a.record.FilledDisk))
	case a.stopGrace != nil:
		t.conclude(a, killedEnd(a.id))
	case ctx.Err() != nil:
		t.failToStart(a, errStoppedFirst)
	case err != nil:
		t.failToStart(a, err)
	case t.supervisor == nil:
		t.failToStart(a, executor.Fault(errors.New("the node has no supervisor to run it")))
	default:
		a.record.OwesLogs = stored
		t.followLogs(a.id, a.record)
		process.Piped, process.EndsWhenRead = a.record.Piped, a.record.Piped && t.history.unread.isFull(a.record.User)
		process.Note, _ = json.Marshal(a.record) // it holds only plain values
		a.phase = running
		t.supervisor.Start(process) // goes on in executor/attempt_linux.go
		t.save(a)
		a.news.Notify() // readers of its logs can now ask the supervisor
	}
}

func (t *Table) failToStart(a *attempt, why error) {
	t.conclude(a, endOf(a.id, executor.NotStarted(why)))
}

// takeEvent takes the lock, and one event of the supervisor's. FollowSupervisor, in supervisor.go, calls it for each.
func (t *Table) takeEvent(event executor.Event) {
	t.addStoredLogs(event.ID, event.Exit)
	t.mu.Lock()
	defer t.mu.Unlock()
	switch a := t.attempts[event.ID]; {
	case a == nil:
	case event.Stuck != "":
		if a.progress.GetStatus() != event.Stuck {
			t.Log.Warn("an attempt cannot end", "attempt", a.id, "reason", event.Stuck)
		}
		a.progress = &wirepb.Progress{AttemptId: a.id, Status: event.Stuck}
	case event.WaitsForReader:
		a.progress = &wirepb.Progress{AttemptId: a.id, Status: waitsForReader}
	case event.Resumed:
		a.progress = nil
	case event.WantsInput:
		t.fetchInput(a, event.InputOffset)
	case event.Exit == nil:
		a.news.Notify()
	case a.phase == running:
		t.exited(a, *event.Exit)
	}
}

// exited takes the supervisor's word that no process of an attempt is left.
func (t *Table) exited(a *attempt, exit executor.Exit) {
	stdout, stderr := exit.Logs[api.LogStream_STDOUT], exit.Logs[api.LogStream_STDERR]
	a.record.Logs = logEnds{Written: [2]int64{stdout.Written, stderr.Written}, Unknown: exit.Lost}
	a.record.LogBytes = stdout.Stored + stderr.Stored
	if stdout.Written+stderr.Written > 0 {
		a.record.LogBytes = max(a.record.LogBytes, 1) // there is a folder to remove, even if the disk took nothing
	}
	t.endLogs(a)
	a.stopFetchingInput()
	t.lastExit = time.Now()
	if a.record.FilledDisk != "" && exit.Outcome == api.Attempt_KILLED {
		exit.Outcome, exit.Signal, exit.ExitCode, exit.Diagnostics = api.Attempt_SIGNAL, int(syscall.SIGKILL), 128+int(syscall.SIGKILL), a.record.FilledDisk
	}
	if exit.Outcome == api.Attempt_NODE_FAULT {
		t.Health.CheckDiskSoon()
	}
	// By its exit alone, since after a crash this may be a winner whose report has been cleared away.
	if a.record.KeepsOutput && a.record.Streaming && exit.Outcome == api.Attempt_SUCCEEDED && !a.writtenOff {
		t.keepOutput(a.id)
	}
	if rule := a.record.Results; rule != nil && exit.Outcome == api.Attempt_SUCCEEDED && !a.writtenOff {
		a.phase = exited
		t.explaining.Go(func() { t.keepResults(a, rule, exit) })
		return
	}
	if !a.record.YARN && !a.record.Streaming && !complainsOfSpace(&exit) {
		t.conclude(a, endOf(a.id, exit))
		return
	}
	// The rest need a look at the disk, which must not be under the lock.
	a.phase = exited
	t.explaining.Go(func() {
		end := t.explain(a, exit)
		t.mu.Lock()
		defer t.mu.Unlock()
		t.conclude(a, end)
	})
}

// conclude records an attempt's end, and queues its report, which NextMessage gives to the link.
func (t *Table) conclude(a *attempt, end *statepb.AttemptEnd) {
	describeAccount(end, &a.record, t.Node.Name)
	end.MeanBusyMilliGpus = a.gpuUse.MilliGPUs(end.RunMillis)
	a.phase, a.end, a.progress = ended, end, nil
	a.news.Notify()
	if a.writtenOff {
		t.dying--
		t.retire(a)
	} else {
		t.save(a)
		t.stream.report(end, t.mayWaitFor(a))
	}
	t.admit()
}

// mayWaitFor returns how long the report of a brief attempt may wait for those of others that are as young.
// Each report costs every server a log entry or two, which is more than such an attempt does.
func (t *Table) mayWaitFor(a *attempt) time.Duration {
	left := briefAttempt - time.Since(a.accepted)
	if left <= 0 {
		return 0
	}
	for _, other := range t.attempts {
		if other.phase != ended && other.phase != awaitingMaster && time.Since(other.accepted) < briefAttempt {
			return left
		}
	}
	return 0
}

// retire leaves nothing of an attempt but its logs, its output if that is kept, and the files that the store has yet to get.
func (t *Table) retire(a *attempt) {
	delete(t.attempts, a.id)
	left := record{User: a.record.User, LogBytes: a.record.LogBytes, Logs: a.record.Logs, OwesLogs: a.record.OwesLogs, LogsStored: a.record.LogsStored}
	if a.mayOweOthers() {
		left.Results = a.record.Results
	}
	if a.record.YARN {
		left.Ended = ending{a.end.Outcome, a.end.ExitCode}
	}
	left.Piped = a.record.Piped && left.LogBytes > 0
	t.history.add(a.id, left)
	t.history.trim()
	t.forgettable = append(t.forgettable, a.id)
	if left.Results != nil {
		t.Preparer.Cleaner.Remove(t.folders.Temp(a.id))
		t.sendOthers(a.id, left, a.found)
		return
	}
	if a.record.Results != nil && a.record.Results.HasFiles {
		t.Preparer.Cleaner.Remove(results.ShippedList(t.folders.Work(a.id)))
	}
	t.Preparer.Cleaner.Finished(a.id, a.record.User, describe.OwnFailure(a.end.Outcome) && a.record.FilledDisk == "")
	if a.record.Streaming && !t.kept[a.jobID][a.id] {
		t.Preparer.Cleaner.Remove(t.folders.Kept(a.id))
	}
}

// stop ends an attempt early, in whatever phase.
func (t *Table) stop(id string, grace time.Duration) {
	a := t.attempts[id]
	if a == nil {
		if t.history.get(id) != nil || node.JobOf(id) == "" {
			t.stream.report(killedEnd(id), 0)
			return
		}
		// It is remembered, so that a Start that comes later does nothing.
		a = &attempt{id: id, jobID: node.JobOf(id)}
		t.attempts[id] = a
	}
	if a.stopGrace == nil || grace < *a.stopGrace {
		a.stopGrace = &grace
	}
	switch a.phase {
	case queued:
		t.queue = slices.DeleteFunc(t.queue, func(other *attempt) bool { return other == a })
		t.conclude(a, killedEnd(id))
	case awaitingMaster:
		a.cancel()
		t.conclude(a, killedEnd(id))
	case preparing:
		a.cancel()
	case running:
		if t.supervisor != nil {
			t.supervisor.Stop(id, grace)
		}
	case storing:
		t.stopStoring(a)
	}
}

func (t *Table) keepOutput(id string) {
	job := node.JobOf(id)
	if t.kept[job] == nil {
		t.kept[job] = map[string]bool{}
	}
	t.kept[job][id] = true
}

// release drops a job's kept output, and that of its attempts which have yet to end.
func (t *Table) release(jobID string) {
	for id := range t.kept[jobID] {
		t.Preparer.Cleaner.Remove(t.folders.Kept(id))
	}
	delete(t.kept, jobID)
	t.Preparer.YARN.Release(jobID)
	for _, a := range t.attempts {
		if a.jobID == jobID {
			a.record.KeepsOutput = false
		}
	}
}

// save queues an attempt for the next write of the state file.
func (t *Table) save(a *attempt) {
	r := a.record
	if a.end != nil {
		r.End, _ = proto.Marshal(a.end) // endOf leaves only valid text
	}
	t.Store.put(a.id, &r)
}
