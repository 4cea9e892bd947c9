package fsm

import (
	"runtime/debug"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm/sentence"
	"example.com/jobtracker/internal/model/statepb"
)

// txn is the application of one entry to a fork of the state.
type txn struct {
	*View
	// owned holds the jobs whose status this entry has copied already.
	owned map[uint64]bool
	// followUps run after the present change, so that one change to a job never begins inside another.
	followUps []func()
	changes   Changes
	// dependentsNotified counts against dependentsPerEntry, and stepsRetired against timersPerEntry.
	dependentsNotified, stepsRetired int
	// retriedWorkflow must not end while its steps are being brought back.
	retriedWorkflow uint64
	// firing is the timer that a panic, whose stack is kept, would be blamed on.
	firing timer
	stack  []byte
}

func begin(last *View, index uint64, entry *statepb.Entry) *txn {
	t := &txn{View: last.fork(), owned: map[uint64]bool{}}
	t.meta = proto.CloneOf(last.meta)
	t.meta.Index = index
	t.meta.Clock = max(t.meta.Clock, entry.Clock, 1)
	t.meta.WallMicros = entry.WallMicros
	return t
}

// run applies the commands, and then fires the timers that are due. After a panic, results has those of the commands before it.
func (t *txn) run(commands []*statepb.Command) (results []any, panicked any) {
	defer func() {
		panicked = recover()
		if panicked != nil {
			t.stack = debug.Stack()
		}
	}()
	t.followWallClock()
	results = make([]any, 0, len(commands))
	for _, command := range commands {
		result := t.applyOnce(command)
		t.followUp()
		results = append(results, result)
	}
	t.fireTimers(timersPerEntry + 2*len(commands))
	t.countChangedStatuses()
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
		return t.reserveID(caller, c.Reserve)
	case *statepb.Command_Submit:
		return t.submit(caller, c.Submit)
	case *statepb.Command_Kill:
		return t.kill(caller, c.Kill)
	case *statepb.Command_Update:
		return one(t.update(caller, c.Update))
	case *statepb.Command_Retry:
		return t.retry(caller, c.Retry)
	case *statepb.Command_SetItems:
		t.setItems(c.SetItems)
	case *statepb.Command_PutSchedule:
		return t.putSchedule(caller, c.PutSchedule)
	case *statepb.Command_AdvanceSchedule:
		return refused(t.advanceSchedule(c.AdvanceSchedule))
	case *statepb.Command_PauseSchedule:
		return refused(t.pauseOrResume(c.PauseSchedule))
	case *statepb.Command_RunSchedule:
		return t.runSchedule(c.RunSchedule)
	case *statepb.Command_DeleteSchedule:
		return refused(t.deleteSchedule(c.DeleteSchedule.Id))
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
	case *statepb.Command_OpenSegment:
		return t.openSegment(c.OpenSegment)
	case *statepb.Command_ReplaceSegments:
		return refused(t.replaceSegments(c.ReplaceSegments))
	case *statepb.Command_MoveFiles:
		t.moveFiles(c.MoveFiles)
	case *statepb.Command_RowsStored:
		t.rowsStored(c.RowsStored)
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
		return t.applyPass(c.Schedule)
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
