package nodemanager

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/model/ids"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
)

// The methods in this file need manager.mu held, unless they take it. None of them waits for a disk or a network.

// briefAttempt is the age up to which the report of an attempt may wait for others.
const briefAttempt = 30 * time.Millisecond

type phase int

const (
	queued    phase = iota // until there is room
	reserved               // a YARN container, until its master starts it; it is then queued
	preparing              // its folder and files
	running                // under the supervisor
	exited                 // its report is being made
	ended                  // until the report is acknowledged
)

// attempt is one that the node manager answers for.
type attempt struct {
	id, jobID string
	record    record
	phase     phase
	accepted  time.Time
	// workingDir is its job's, if that has one. searching is held during a search for what it has written outside its folders.
	workingDir string
	searching  sync.Mutex

	// Until it is handed to the supervisor.
	start  *wirepb.Start
	job    *wirepb.JobInfo
	launch []byte // what a YARN container's master gave it
	cancel context.CancelFunc

	stopGrace *time.Duration // set once a stop is ordered
	// writtenOff says that the leader wants no report, and has given its room to others.
	writtenOff bool
	progress   *wirepb.Progress
	end        *statepb.AttemptEnd
	// output is closed and dropped when there is news for those who wait on its logs.
	output chan struct{}
}

func (a *attempt) wakeReaders() {
	if a.output != nil {
		close(a.output)
		a.output = nil
	}
}

// jobOf gives the ID of an attempt's job, or "" if id is no attempt's.
func jobOf(id string) string {
	parsed, err := ids.ParseAttempt(id)
	if err != nil {
		return ""
	}
	return parsed.Job.String()
}

// obey carries out the leader's orders. It takes the lock.
func (m *manager) obey(s *stream, orders *wirepb.Orders) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stream != s {
		return errors.New("a later stream has replaced this one")
	}
	position := []uint64{orders.Epoch, orders.Term, orders.Index}
	if slices.Compare(position, m.fence) < 0 {
		return errStaleLeader
	}
	m.fence = position
	if orders.Complete {
		m.secret = orders.Secret
		m.writeOffAllBut(s, orders.Keep)
	} else if !s.answered {
		return errors.New("the leader sent orders before it answered the node's greeting")
	}
	for _, id := range orders.Acknowledged {
		if a := m.attempts[id]; a != nil && a.phase == ended {
			m.retire(a)
		}
	}
	for _, id := range orders.ReleasedJobIds {
		m.release(id)
	}
	jobs := make(map[string]*wirepb.JobInfo, len(orders.Jobs))
	for _, job := range orders.Jobs {
		jobs[job.Id] = job
	}
	for _, start := range orders.Start {
		m.accept(start, jobs[start.JobId])
	}
	for _, stop := range orders.Stop {
		m.stop(stop.AttemptId, time.Duration(stop.GraceMillis)*time.Millisecond)
	}
	m.admit()
	if m.obeyed != nil {
		close(m.obeyed)
		m.obeyed = nil
	}
	return nil
}

// writeOffAllBut takes the answer to a Hello, and queues the reports that the leader still wants.
func (m *manager) writeOffAllBut(s *stream, keep []string) {
	unwanted := map[string]bool{}
	for _, id := range s.listed {
		unwanted[id] = true
	}
	for _, id := range keep {
		delete(unwanted, id)
	}
	s.answered, s.listed, s.reports = true, nil, nil
	for id, a := range m.attempts {
		switch {
		case unwanted[id] && a.phase == ended:
			m.retire(a)
		case unwanted[id]:
			m.log.Info("killing an attempt that the leader has written off", "attempt", id)
			a.writtenOff = true
			m.dying++
			m.stop(id, 0)
		case a.phase == ended:
			s.report(a.end)
		}
	}
}

func (m *manager) accept(start *wirepb.Start, job *wirepb.JobInfo) {
	id := start.AttemptId
	// While stopping, it is better left unstarted: the next incarnation will not list it.
	if m.attempts[id] != nil || m.stopping {
		return
	}
	a := &attempt{id: id, jobID: jobOf(id), accepted: time.Now(), workingDir: job.GetSpec().GetCommand().GetWorkingDir(), start: start, job: job,
		record: record{User: job.GetUser(), Holds: holdingsOf(start), Streaming: job.GetSpec().GetStreaming() != nil, YARN: isYARN(job), KeepsOutput: start.KeepsOutput}}
	switch {
	case m.history.has(id):
		// If the leader does wait for it, this makes it try another; if not, it ignores the report.
		m.stream.report(lostEnd(id, "an attempt with this ID has already run on this node"))
	case a.jobID == "" || job == nil:
		m.stream.report(&statepb.AttemptEnd{AttemptId: id, Outcome: api.Attempt_NODE_FAULT, Diagnostics: "the order to start it was malformed"})
	case len(m.onlyUsers) > 0 && !slices.Contains(m.onlyUsers, job.User):
		// Only a leader that cannot read NodeInfo.only_users sends these, and only this outcome makes it try another node.
		m.attempts[id] = a
		m.conclude(a, &statepb.AttemptEnd{AttemptId: id, Outcome: api.Attempt_NODE_FAULT,
			Diagnostics: cut(fmt.Sprintf("node %s takes only the jobs of %s", m.cfg.Name, strings.Join(m.onlyUsers, ", ")), maxDiagnosticsBytes)})
	case a.record.YARN && start.Pass == "":
		m.attempts[id] = a
		m.reserve(a)
	default:
		m.attempts[id], m.queue = a, append(m.queue, a)
	}
}

func (m *manager) stop(id string, grace time.Duration) {
	a := m.attempts[id]
	if a == nil {
		if m.history.has(id) || jobOf(id) == "" {
			m.stream.report(killedEnd(id))
			return
		}
		// It is remembered, so that a Start that comes later does nothing.
		a = &attempt{id: id, jobID: jobOf(id)}
		m.attempts[id] = a
	}
	if a.stopGrace == nil || grace < *a.stopGrace {
		a.stopGrace = &grace
	}
	switch a.phase {
	case queued:
		m.queue = slices.DeleteFunc(m.queue, func(other *attempt) bool { return other == a })
		m.conclude(a, killedEnd(id))
	case reserved:
		a.cancel()
		m.conclude(a, killedEnd(id))
	case preparing:
		a.cancel()
	case running:
		if m.supervisor != nil {
			m.supervisor.Stop(id, grace)
		}
	}
}

// held sums what the attempts that may have processes take.
func (m *manager) held() (sum holdings) {
	for _, a := range m.attempts {
		if a.phase == preparing || a.phase == running {
			sum.add(a.record.Holds)
		}
	}
	return sum
}

// admit begins to prepare queued attempts. The leader's placements always fit, unless written-off
// attempts that it no longer counts are still dying.
func (m *manager) admit() {
	var held holdings
	if m.dying > 0 {
		held = m.held()
	}
	m.queue = slices.DeleteFunc(m.queue, func(a *attempt) bool {
		if m.dying > 0 && !held.admits(a.record.Holds, m.capacity) {
			return false
		}
		held.add(a.record.Holds)
		var ctx context.Context
		ctx, a.cancel = context.WithCancel(m.life)
		a.phase = preparing
		m.preparations.Go(func() { m.launch(ctx, a) })
		return true
	})
}

// launch takes the lock once the attempt is prepared.
func (m *manager) launch(ctx context.Context, a *attempt) {
	defer a.cancel()
	spec, ranAs, err := m.prepare(ctx, a)
	if executor.IsNodeFault(err) {
		m.health.checkSoon()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	a.start, a.job, a.launch, a.record.RanAs = nil, nil, nil, ranAs
	switch {
	case a.record.FilledDisk != "":
		m.conclude(a, endOf(a.id, executor.NotStarted(errors.New(a.record.FilledDisk))))
	case a.stopGrace != nil:
		m.conclude(a, killedEnd(a.id))
	case ctx.Err() != nil:
		m.conclude(a, endOf(a.id, executor.NotStarted(errStoppedFirst)))
	case err != nil:
		m.conclude(a, endOf(a.id, executor.NotStarted(err)))
	case m.supervisor == nil:
		m.conclude(a, endOf(a.id, executor.NotStarted(executor.Fault(errors.New("the node has no supervisor to run it")))))
	default:
		spec.Note, _ = json.Marshal(a.record) // it holds only plain values
		a.phase = running
		m.supervisor.Start(spec)
		m.save(a)
		a.wakeReaders() // they can now ask the supervisor
	}
}

// exited takes the supervisor's word that no process of an attempt is left.
func (m *manager) exited(a *attempt, exit executor.Exit) {
	a.record.LogBytes = exit.Logs[api.LogStream_STDOUT].Stored + exit.Logs[api.LogStream_STDERR].Stored
	if exit.Logs[api.LogStream_STDOUT].Written+exit.Logs[api.LogStream_STDERR].Written > 0 {
		a.record.LogBytes = max(a.record.LogBytes, 1) // there is a folder to remove, even if the disk took nothing
	}
	a.record.Logs = logEnds{Written: [2]int64{exit.Logs[api.LogStream_STDOUT].Written, exit.Logs[api.LogStream_STDERR].Written}, Unknown: exit.Lost}
	if a.record.FilledDisk != "" && exit.Outcome == api.Attempt_KILLED {
		exit.Outcome, exit.Signal, exit.ExitCode, exit.Diagnostics = api.Attempt_SIGNAL, int(syscall.SIGKILL), 128+int(syscall.SIGKILL), a.record.FilledDisk
	}
	if exit.Outcome == api.Attempt_NODE_FAULT {
		m.health.checkSoon()
	}
	// By its exit alone, since after a crash this may be a winner whose report has been cleared away.
	if a.record.KeepsOutput && a.record.Streaming && exit.Outcome == api.Attempt_SUCCEEDED && !a.writtenOff {
		m.keep(a.id)
	}
	var report func(*attempt, executor.Exit) *statepb.AttemptEnd
	switch {
	case a.record.YARN:
		report = m.yarnEnd
	case a.record.Streaming:
		report = m.streamingEnd
	case complainsOfSpace(&exit):
		report = m.crowdedEnd
	default:
		m.conclude(a, endOf(a.id, exit))
		return
	}
	a.phase = exited
	m.goroutines.Go(func() {
		end := report(a, exit)
		m.mu.Lock()
		defer m.mu.Unlock()
		m.conclude(a, end)
	})
}

// conclude records an attempt's end, and reports it.
func (m *manager) conclude(a *attempt, end *statepb.AttemptEnd) {
	a.record.RanAs.describe(end, a.record.User, m.cfg.Name)
	a.phase, a.end, a.progress = ended, end, nil
	a.wakeReaders()
	if a.writtenOff {
		m.dying--
		m.retire(a)
	} else {
		m.save(a)
		m.stream.reportWithin(end, m.mayWaitFor(a))
	}
	if len(m.queue) > 0 {
		m.admit()
	}
}

// mayWaitFor returns how long the report of a brief attempt may wait for those of others that are as young.
// Each report costs every server a log entry or two, which is more than such an attempt does.
func (m *manager) mayWaitFor(a *attempt) time.Duration {
	left := briefAttempt - time.Since(a.accepted)
	if left <= 0 {
		return 0
	}
	for _, other := range m.attempts {
		if other.phase != ended && other.phase != reserved && time.Since(other.accepted) < briefAttempt {
			return left
		}
	}
	return 0
}

// retire leaves nothing of an attempt but its logs, and its output if that is kept.
func (m *manager) retire(a *attempt) {
	delete(m.attempts, a.id)
	retired := &record{User: a.record.User, Retired: true, RetiredAt: m.uptime(), LogBytes: a.record.LogBytes, Logs: a.record.Logs}
	if a.record.YARN {
		retired.Ended = verdict{a.end.Outcome, a.end.ExitCode}
	}
	m.history.add(a.id, *retired)
	m.unsaved[a.id] = retired
	m.forgettable = append(m.forgettable, a.id)
	m.janitor.finished(a.id, a.record.User, isTaskFailure(a.end.Outcome) && a.record.FilledDisk == "")
	if a.record.Streaming && !m.kept[a.jobID][a.id] {
		m.janitor.remove(m.folders.kept(a.id))
	}
	m.trimHistory()
}

func (m *manager) keep(id string) {
	job := jobOf(id)
	if m.kept[job] == nil {
		m.kept[job] = map[string]bool{}
	}
	m.kept[job][id] = true
}

// release drops a job's kept output, and that of its attempts which have yet to end.
func (m *manager) release(jobID string) {
	for id := range m.kept[jobID] {
		m.janitor.remove(m.folders.kept(id))
	}
	delete(m.kept, jobID)
	m.yarn.Release(jobID)
	for _, a := range m.attempts {
		if a.jobID == jobID {
			a.record.KeepsOutput = false
		}
	}
}

// save queues an attempt for the next write of the state file.
func (m *manager) save(a *attempt) {
	r := a.record
	if a.end != nil {
		r.End, _ = proto.Marshal(a.end) // endOf leaves only valid text
	}
	m.unsaved[a.id] = &r
}
