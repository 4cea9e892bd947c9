package fsm

import (
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm/sentence"
	"example.com/jobtracker/internal/model/resource"
	"example.com/jobtracker/internal/model/statepb"
)

func checkNodeInfo(info *statepb.NodeInfo) error {
	if info.GetId() == "" || info.Name == "" {
		return errors.New(sentence.NodeNeedsName)
	}
	return resource.Check(info.Capacity)
}

func (t *txn) registerNode(r *statepb.RegisterNode) *api.Error {
	info := r.Node
	if err := checkNodeInfo(info); err != nil {
		return refuse(api.Error_INVALID, "%v", err)
	}
	if t.NodeRevoked(info.Id) {
		return RevokedNode(info.Id)
	}
	old, sameName := t.nodes.get(info.Id), t.NodeNamed(info.Name)
	if old == nil && t.nodes.len() >= maxNodes {
		return refuse(api.Error_LIMIT_REACHED, sentence.TooManyNodes, maxNodes)
	}
	if old != nil && old.Present() && info.Incarnation < old.Info.Incarnation {
		return refuse(api.Error_CONFLICT, sentence.NodeIsOldCopy, info.Name)
	}
	record := &statepb.Node{}
	if sameName != nil && sameName != old {
		if sameName.Present() && sameName.Info.Id != r.Replaces {
			return refuse(api.Error_CONFLICT, sentence.NodeNameTaken, info.Name, sameName.Info.Address)
		}
		// An operator who drained a host means the host, whatever became of its data folder.
		record.Drain = proto.CloneOf(sameName.Drain)
		t.writeOff(sameName.Info.Id, fmt.Sprintf(sentence.NodeCameBackEmpty, info.Name))
		t.forgetNode(sameName.Info.Id)
	}
	if old != nil {
		record = proto.CloneOf(old.Node)
	}
	record.Info, record.State, record.GoneReason, record.ForgetAt, record.Problem = info, statepb.Node_PRESENT, "", 0, r.Problem
	t.putNode(record)
	t.touchNode(info.Id)

	known := map[AttemptKey]bool{}
	for _, id := range r.AttemptIds {
		key, _ := t.FindAttempt(id)
		known[key] = true
	}
	for _, key := range slices.Collect(t.LiveOnNode(info.Id)) {
		if !known[key] && t.Attempt(key).Incarnation != info.Incarnation {
			t.endAttempt(key, &statepb.AttemptEnd{Outcome: api.Attempt_NODE_LOST, Diagnostics: fmt.Sprintf(sentence.NodeRestarted, info.Name)})
		}
	}
	return nil
}

func (t *txn) nodeGone(g *statepb.NodeGone) {
	node := t.nodes.get(g.NodeId)
	if node == nil || !node.Present() || node.Info.Incarnation != g.Incarnation {
		return
	}
	state, reason := statepb.Node_LOST, sentence.NodeWasLost
	if g.Left {
		state, reason = statepb.Node_LEFT, sentence.NodeLeft
	}
	t.changeNode(g.NodeId, func(node *statepb.Node) {
		node.State, node.GoneReason, node.ForgetAt, node.Suspicion = state, g.Reason, t.meta.Clock+goneNodeLife, nil
	})
	t.writeOff(g.NodeId, fmt.Sprintf(reason, node.Info.Name))
}

// writeOff gives up on a node's attempts and on the output that it keeps.
func (t *txn) writeOff(id, reason string) {
	for _, key := range slices.Collect(t.LiveOnNode(id)) {
		t.endAttempt(key, &statepb.AttemptEnd{Outcome: api.Attempt_NODE_LOST, Diagnostics: reason})
	}
	for _, key := range slices.Collect(onNode(t.outputs, id)) {
		t.revokeWin(key.TaskKey, reason+sentence.OutputLostSuffix)
	}
	t.noticeLostNode(t.nodes.get(id).Info.Name)
	t.followUp()
}

func (v *View) findNode(name string) (*Node, *api.Error) {
	if node := v.NodeNamed(name); node != nil {
		return node, nil
	}
	return nil, refuse(api.Error_NOT_FOUND, sentence.NoSuchNode, name)
}

func (t *txn) drainNode(d *statepb.DrainNode) *api.Error {
	node, err := t.findNode(d.Name)
	if err != nil {
		return err
	}
	drain := &statepb.Drain{Reason: d.Reason}
	if d.DeadlineMillis != nil {
		if *d.DeadlineMillis < 0 || *d.DeadlineMillis > goneNodeLife {
			return refuse(api.Error_INVALID, sentence.BadDrainDeadline)
		}
		// The grace lies before the deadline, so that nothing runs after it.
		drain.DeadlineAt = t.meta.Clock + *d.DeadlineMillis
		drain.StopAt = drain.DeadlineAt - min(defaultGrace, *d.DeadlineMillis/2)
	}
	t.changeNode(node.Info.Id, func(node *statepb.Node) { node.Drain = drain })
	return nil
}

// drainMargin is left, before a drain's deadline, for the order to arrive and the kill to take.
const drainMargin = millis(250)

func (t *txn) stopForDrain(id string) {
	node := t.nodes.get(id)
	left := max(node.Drain.DeadlineAt-t.meta.Clock-drainMargin, 0)
	t.changeNode(id, func(node *statepb.Node) { node.Drain.StopAt = 0 })
	for _, key := range slices.Collect(t.LiveOnNode(id)) {
		t.changeJob(key.Job, func(job *statepb.Job) {
			t.stop(job, key, &statepb.Stop{Outcome: api.Attempt_DRAINED, Reason: fmt.Sprintf(sentence.NodeWasDrained, node.Info.Name), GraceMillis: min(Grace(job), left)})
		})
	}
}

func (t *txn) resumeNode(r *statepb.ResumeNode) *api.Error {
	node, err := t.findNode(r.Name)
	if err == nil {
		t.changeNode(node.Info.Id, func(node *statepb.Node) {
			node.Drain, node.Quarantine, node.Suspicion, node.Faults = nil, "", nil, 0
			node.UserQuarantines, node.UserQuarantinesEndAt = nil, 0
		})
		t.dropStreaks(node.Info.Id, "")
	}
	return err
}

func (t *txn) forgetGoneNode(name string) *api.Error {
	node, err := t.findNode(name)
	if err != nil {
		return err
	}
	if node.Present() {
		return refuse(api.Error_WRONG_STATE, sentence.NodeIsPresent, name)
	}
	t.forgetNode(node.Info.Id)
	return nil
}
