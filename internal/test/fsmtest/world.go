// Package fsmtest drives a state machine and a scheduler by hand, with a clock and nodes that exist only in the test.
package fsmtest

import (
	"context"
	"crypto/sha256"
	"log/slog"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/control/plan"
	"example.com/jobtracker/internal/control/scheduler"
	"example.com/jobtracker/internal/model/ability"
	"example.com/jobtracker/internal/model/statepb"
)

// Stamp is in the IDs of a World's jobs.
const Stamp = 202601310900

// World is one replica, and the leader's side of it.
type World struct {
	T         testing.TB
	Machine   *fsm.Machine
	Scheduler *scheduler.Scheduler
	// Clock is the replicated clock, in milliseconds.
	Clock int64
	// WallAhead is how far the leader's wall clock is ahead of it.
	WallAhead int64
	// Caller makes the commands.
	Caller *statepb.Caller
	// Log holds every entry so far.
	Log [][]byte
}

// failOnLog fails the test at any log record, since the state machine logs only panics.
type failOnLog struct {
	slog.Handler
	t testing.TB
}

func (failOnLog) Enabled(context.Context, slog.Level) bool { return true }

func (h failOnLog) Handle(_ context.Context, r slog.Record) error {
	h.t.Error(r.Message)
	r.Attrs(func(a slog.Attr) bool { h.t.Error(a); return true })
	return nil
}

// NewMachine returns a machine that fails the test if a command panics.
func NewMachine(t testing.TB) *fsm.Machine {
	return fsm.New(slog.New(failOnLog{slog.DiscardHandler, t}))
}

// New returns a world with no nodes, whose caller is the user etl.
func New(t testing.TB) *World { return NewAt(t, fsm.FormatVersion) }

// NewAt is New at a cluster version.
func NewAt(t testing.TB, version uint32) *World {
	w := &World{T: t, Machine: NewMachine(t), Scheduler: scheduler.New(), Clock: 1_000_000, Caller: &statepb.Caller{User: "etl"}}
	w.Do(&statepb.RaiseVersion{Version: version})
	w.Do(&statepb.Configure{Stamp: Stamp, Settings: &statepb.Settings{RetainMillis: 7 * 86_400_000, RetainJobs: 100_000, RetainBytes: 1 << 30}})
	return w
}

// View returns the present state.
func (w *World) View() *fsm.View { return w.Machine.View() }

// As changes the caller.
func (w *World) As(user string, groups ...string) *World {
	w.Caller = &statepb.Caller{User: user, Groups: groups}
	return w
}

// Command wraps one of the kinds of command.
func (w *World) Command(kind proto.Message) *statepb.Command {
	command := &statepb.Command{Caller: w.Caller}
	m := command.ProtoReflect()
	fields := m.Descriptor().Oneofs().Get(0).Fields()
	for i := range fields.Len() {
		if fields.Get(i).Message() == kind.ProtoReflect().Descriptor() {
			proto.Merge(m.Mutable(fields.Get(i)).Message().Interface(), kind)
			return command
		}
	}
	w.T.Fatalf("%T is no command", kind)
	return nil
}

// Apply applies commands as one entry.
func (w *World) Apply(commands ...*statepb.Command) (results []*statepb.Result) {
	w.T.Helper()
	encoded := make([][]byte, len(commands))
	for i, command := range commands {
		var err error
		if encoded[i], err = proto.Marshal(command); err != nil {
			w.T.Fatal(err)
		}
	}
	w.Log = append(w.Log, fsm.PackEntry(w.Clock, (w.Clock+w.WallAhead)*1000, encoded))
	all, err := w.Machine.Apply(uint64(len(w.Log)), w.Log[len(w.Log)-1])
	if err != nil {
		w.T.Fatal(err)
	}
	for _, result := range all {
		results = append(results, result.(*statepb.Result))
	}
	return results
}

// Try applies one command.
func (w *World) Try(kind proto.Message) *statepb.Result { return w.Apply(w.Command(kind))[0] }

// Do applies one command that must not be refused.
func (w *World) Do(kind proto.Message) *statepb.Result {
	w.T.Helper()
	result := w.Try(kind)
	if refusal := fsm.FirstRefusal(result); refusal != nil {
		w.T.Fatalf("%T was refused: %v", kind, refusal)
	}
	return result
}

// Advance moves the clock on.
func (w *World) Advance(millis int64) {
	w.Clock += millis
	w.Do(&statepb.Tick{})
}

// Submission plans a spec. One with no kind runs `true`.
func (w *World) Submission(spec *api.JobSpec) *statepb.Submission {
	w.T.Helper()
	spec = proto.CloneOf(spec)
	if spec.Kind == nil {
		spec.Kind = &api.JobSpec_Command{Command: &api.Command{Argv: []string{"true"}}}
	}
	submission, err := plan.Submission(spec)
	if err != nil {
		w.T.Fatal(err)
	}
	encoded, _ := proto.MarshalOptions{Deterministic: true}.Marshal(spec)
	sum := sha256.Sum256(encoded)
	submission.SpecHash = sum[:16]
	w.View().Downgrade(submission)
	return submission
}

// Batch is the command for some submissions.
func Batch(jobs ...*statepb.Submission) *statepb.Submit { return &statepb.Submit{Jobs: jobs} }

// Submit returns the sequence number of a job that must be accepted.
func (w *World) Submit(spec *api.JobSpec) uint64 {
	w.T.Helper()
	return w.Do(Batch(w.Submission(spec))).Jobs[0].Job
}

// Pipeline is a job in the shape of MapReduce. Its first stage reports how many maps there are.
func (w *World) Pipeline(spec *api.JobSpec, reduces int64) *statepb.Submission {
	submission := &statepb.Submission{Spec: spec, ProgramHash: fsm.UnknownProgram, Plan: []*statepb.StagePlan{
		{Name: "setup", Properties: &statepb.StageProperties{Bookkeeping: true, SizesNextStage: true}, Tasks: 1, MaxAttempts: 2, MaxFailures: new(int64)},
		{Name: "map", MaxAttempts: 2, MaxFailures: new(int64), KeepsOutput: true, Speculative: true},
		{Name: "reduce", Tasks: reduces, MaxAttempts: 2, MaxFailures: new(int64), Overlap: 0.95, Speculative: true},
		{Name: "cleanup", Properties: &statepb.StageProperties{Bookkeeping: true, Final: true}, Tasks: 1, MaxAttempts: 2},
	}}
	w.View().Downgrade(submission)
	return submission
}

// Application makes a spec that of an application.
func Application(spec *api.JobSpec) *api.JobSpec {
	spec.Kind = &api.JobSpec_Application{Application: &api.Application{Master: &api.Application_Command{Command: &api.Command{Argv: []string{"master"}}}}}
	return spec
}

// Tasks is an array from 1 to n.
func Tasks(n int64) *api.Array { return &api.Array{Ranges: []*api.Array_Range{{First: 1, Last: n}}} }

// CPUs is so many CPUs.
func CPUs(n float64) *api.Resources { return &api.Resources{Cpus: n} }

// ID returns a job's ID.
func (w *World) ID(seq uint64) string { return fsm.JobID(w.View().Job(seq)).String() }

// Status returns a job's status.
func (w *World) Status(seq uint64) *statepb.JobStatus { return w.View().Job(seq).GetStatus() }

// Queues applies a configuration.
func (w *World) Queues(queues ...*api.Queue) {
	w.T.Helper()
	w.Do(&api.ApplyQueuesRequest{Config: &api.QueueConfig{Queues: queues}})
}

// AddNodes registers like nodes, whose IDs are their names.
func (w *World) AddNodes(capacity *api.Resources, names ...string) {
	for _, name := range names {
		w.Do(&statepb.RegisterNode{Node: &statepb.NodeInfo{Id: name, Name: name, Incarnation: 1, Capacity: capacity, Abilities: ability.All()}})
	}
}

// Input is what the scheduler reads when every node has a stream.
func (w *World) Input() scheduler.Input {
	return scheduler.Input{View: w.View(), Now: w.Clock, Connected: func(string) bool { return true }}
}

// Schedule makes passes until one finds nothing to do. No part of a proposal may be stale.
func (w *World) Schedule() {
	w.T.Helper()
	for proposal := w.Scheduler.Pass(w.Input()); proposal != nil; proposal = w.Scheduler.Pass(w.Input()) {
		if accepted := w.Do(proposal).Accepted; len(proposal.SetAside) > 0 || int(accepted) != len(proposal.Placements)+len(proposal.Preemptions) {
			w.T.Fatalf("the state machine accepted %d parts of %v", accepted, proposal)
		}
	}
}

// Live returns a job's live attempts.
func (w *World) Live(seq uint64) []fsm.AttemptKey { return slices.Collect(w.View().LiveInJob(seq)) }

// Report is what an attempt's node would say of its end.
func (w *World) Report(key fsm.AttemptKey, end *statepb.AttemptEnd) *statepb.Report {
	end = proto.CloneOf(end)
	end.AttemptId, end.RunMillis = fsm.AttemptID(w.View().Job(key.Job), key), max(end.RunMillis, 1)
	return &statepb.Report{NodeId: w.View().Attempt(key).NodeId, Ended: []*statepb.AttemptEnd{end}}
}

// End reports attempts with one outcome.
func (w *World) End(outcome api.Attempt_Outcome, keys ...fsm.AttemptKey) {
	var commands []*statepb.Command
	for _, key := range keys {
		end := &statepb.AttemptEnd{Outcome: outcome}
		if outcome == api.Attempt_EXIT_CODE {
			end.ExitCode = 3
		}
		commands = append(commands, w.Command(w.Report(key, end)))
	}
	w.Apply(commands...)
}

// StoreRows is what a leader does once the store has all the rows that wait.
func (w *World) StoreRows() {
	stored := &statepb.RowsStored{}
	for row := range w.View().WaitingRows(fsm.AttemptKey{}) {
		stored.Rows = append(stored.Rows, &statepb.RowsStored_Stored{Job: row.Job, Stage: row.Stage, Index: row.Index, Number: row.Attempt.Number, Entry: row.Entry})
	}
	if len(stored.Rows) > 0 {
		w.Do(stored)
	}
}

// Run lets time pass in steps of 100 ms. An attempt succeeds after the length that is given for it, and one that is told to stop does so at the next step.
func (w *World) Run(millis int64, length func(fsm.AttemptKey) int64, afterStep func()) {
	w.T.Helper()
	for end := w.Clock + millis; w.Clock < end; {
		w.Clock += 100
		var done, stopped []fsm.AttemptKey
		for key := range w.View().Live() {
			if attempt := w.View().Attempt(key); attempt.Stop != nil {
				stopped = append(stopped, key)
			} else if w.Clock-attempt.PlacedAt >= length(key) {
				done = append(done, key)
			}
		}
		w.End(api.Attempt_KILLED, stopped...)
		w.End(api.Attempt_SUCCEEDED, done...)
		w.Schedule()
		if afterStep != nil {
			afterStep()
		}
	}
}
