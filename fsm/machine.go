package fsm

import (
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync"
	"sync/atomic"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm/sentence"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/model/statepb"
)

// Machine applies log entries and publishes a View after each.
type Machine struct {
	log  *slog.Logger
	view atomic.Pointer[View]
	// quietUntil is when, on the replicated clock, a deadline that panics is next logged.
	quietUntil millis

	changed loop.Signal

	mu            sync.Mutex
	subscriptions []*Subscription
}

// New returns a machine with no jobs or nodes, and one queue.
func New(log *slog.Logger) *Machine {
	m := &Machine{log: log}
	m.view.Store(newView())
	return m
}

// View returns the state after the last entry applied.
func (m *Machine) View() *View { return m.view.Load() }

// Apply applies an entry and returns a *statepb.Result for each of its commands.
// After an error the state is unchanged, and this replica must go no further.
func (m *Machine) Apply(index uint64, data []byte) ([]any, error) {
	// A command or a deadline that panics does so on every replica and at every restart. Start the entry over without it.
	var stuck []timer
	for skipped := []int(nil); ; {
		// Afresh for each try, since applying a command may change it.
		entry, commands, err := unpackEntry(data)
		if err != nil {
			return nil, fmt.Errorf("log entry %d: %w", index, err)
		}
		for _, i := range skipped {
			commands[i] = nil
		}
		t := begin(m.View(), index, entry)
		t.stuck = stuck
		results, panicked := t.run(commands)
		if panicked == nil && t.meta.ClusterVersion > FormatVersion {
			return nil, fmt.Errorf("log entry %d: %w", index, tooNew(t.meta.ClusterVersion))
		} else if panicked == nil {
			m.publish(t.View, t.changes)
			return results, nil
		}
		if len(results) < len(commands) {
			m.log.Error("a command was skipped, because applying it panicked", "index", index, "panic", panicked, "stack", string(t.stack))
			skipped = append(skipped, len(results))
			continue
		}
		stuck = append(stuck, t.passing)
		// Every entry meets it again.
		if t.meta.Clock >= m.quietUntil {
			m.quietUntil = t.meta.Clock + stuckReminder
			m.log.Error("a deadline is left overdue, because passing it panicked", "index", index, "job", t.passing.task.Job,
				"name", t.passing.name.inner, "panic", panicked, "stack", string(t.stack))
		}
	}
}

// txn is the application of one entry to a fork of the state.
type txn struct {
	*View
	// owned holds the jobs whose status this entry has copied already.
	owned map[uint64]bool
	// followUps run after the present change, so that one change to a job never begins inside another.
	followUps []func()
	changes   Changes
	// dependentsTold counts against dependentsPerEntry.
	dependentsTold int
	// passing is the deadline that a panic, whose stack is kept, would be blamed on.
	passing timer
	stack   []byte
}

func begin(last *View, index uint64, entry *statepb.Entry) *txn {
	t := &txn{View: last.fork(), owned: map[uint64]bool{}}
	t.meta = proto.CloneOf(last.meta)
	t.meta.Index = index
	t.meta.Clock = max(t.meta.Clock, entry.Clock, 1)
	t.meta.WallMicros = entry.WallMicros
	return t
}

func (t *txn) run(commands []*statepb.Command) (results []any, panicked any) {
	defer func() {
		if panicked = recover(); panicked != nil {
			t.stack = debug.Stack()
		}
	}()
	results = make([]any, 0, len(commands))
	for _, command := range commands {
		result := t.applyOnce(command)
		t.followUp()
		results = append(results, result)
	}
	t.passDeadlines(timersPerEntry + 2*len(commands))
	t.holdChangedStatuses()
	return results, nil
}

func (t *txn) later(change func()) { t.followUps = append(t.followUps, change) }

func (t *txn) followUp() {
	for i := 0; i < len(t.followUps); i++ {
		t.followUps[i]()
	}
	t.followUps = t.followUps[:0]
}

// applyOnce applies a command, unless its request ID has a result already.
func (t *txn) applyOnce(command *statepb.Command) *statepb.Result {
	if command == nil {
		return refused(refuse(api.Error_INVALID, sentence.InternalFault))
	}
	if command.RequestId == "" {
		return t.apply(command)
	}
	request := &statepb.Request{User: command.Caller.GetUser(), Id: command.RequestId, Kind: kindOf(command), ExpiresAt: t.meta.Clock + requestLife}
	if known := t.requests.get(names{request.User, request.Id}); known != nil {
		result := &statepb.Result{}
		if known.Kind != request.Kind || proto.Unmarshal(known.Result, result) != nil {
			return refused(refuse(api.Error_CONFLICT, sentence.RequestIDReused, request.Id))
		}
		return result
	}
	if t.requests.len() >= MaxRequests && (t.atVersion1() || !command.Caller.GetAdmin()) {
		return refused(refuse(api.Error_OVERLOADED, sentence.TooManyRequests, MaxRequests))
	}
	result := t.apply(command)
	request.Result, _ = proto.Marshal(result) // Its texts are valid UTF-8; see refuse.
	t.putRequest(request)
	return result
}

func kindOf(command *statepb.Command) int32 {
	m := command.ProtoReflect()
	return int32(m.WhichOneof(m.Descriptor().Oneofs().Get(0)).Number())
}

func (t *txn) apply(command *statepb.Command) *statepb.Result {
	caller := command.Caller
	switch c := command.Kind.(type) {
	case *statepb.Command_Configure:
		t.configure(c.Configure)
	case *statepb.Command_Tick:
	case *statepb.Command_Reserve:
		return t.reserve(caller, c.Reserve)
	case *statepb.Command_Submit:
		return t.submit(caller, c.Submit)
	case *statepb.Command_Kill:
		return t.kill(caller, c.Kill)
	case *statepb.Command_Update:
		return one(t.update(caller, c.Update))
	case *statepb.Command_Retry:
		return one(t.retry(caller, c.Retry))
	case *statepb.Command_DeleteJobs:
		return t.deleteJobs(caller, c.DeleteJobs)
	case *statepb.Command_RegisterMaster:
		return one(t.registerMaster(c.RegisterMaster))
	case *statepb.Command_Allocate:
		return one(t.allocate(c.Allocate))
	case *statepb.Command_FinishApplication:
		return one(t.finishApplication(c.FinishApplication))
	case *statepb.Command_LeaseFile:
		return t.leaseFile(caller, c.LeaseFile)
	case *statepb.Command_FileStored:
		return refused(t.fileStored(caller, c.FileStored))
	case *statepb.Command_ApplyQueues:
		return t.applyQueues(c.ApplyQueues)
	case *statepb.Command_RegisterNode:
		return refused(t.registerNode(c.RegisterNode))
	case *statepb.Command_NodeGone:
		t.nodeGone(c.NodeGone)
	case *statepb.Command_NodeHealth:
		t.changeNode(c.NodeHealth.NodeId, func(node *statepb.Node) { node.Problem = c.NodeHealth.Problem })
	case *statepb.Command_DrainNode:
		return refused(t.drainNode(c.DrainNode))
	case *statepb.Command_ResumeNode:
		return refused(t.resumeNode(c.ResumeNode))
	case *statepb.Command_ForgetNode:
		return refused(t.forgetGoneNode(c.ForgetNode.Name))
	case *statepb.Command_RaiseVersion:
		t.raiseVersion(c.RaiseVersion.Version)
	case *statepb.Command_Schedule:
		return t.schedule(c.Schedule)
	case *statepb.Command_Report:
		t.report(c.Report)
	case *statepb.Command_OutputLost:
		t.outputLost(c.OutputLost)
	case *statepb.Command_CreateToken:
		return refused(t.createToken(c.CreateToken))
	case *statepb.Command_RevokeTokens:
		t.revokeTokens(c.RevokeTokens)
	case *statepb.Command_EndSessions:
		t.endSessions(c.EndSessions.Token)
	case *statepb.Command_EnrolNode:
		return refused(t.enrolNode(c.EnrolNode))
	case *statepb.Command_RevokeNode:
		return refused(t.revokeNode(c.RevokeNode))
	case *statepb.Command_Delivered:
		for _, id := range c.Delivered.Ids {
			t.dropDelivery(id)
		}
	}
	return &statepb.Result{}
}

func (t *txn) configure(c *statepb.Configure) {
	if t.meta.Stamp == 0 {
		t.meta.Stamp = c.Stamp
	}
	t.meta.Settings = c.Settings
}
