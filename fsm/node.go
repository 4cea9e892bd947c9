package fsm

import (
	"errors"
	"fmt"
	"iter"
	"slices"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm/sentence"
	"example.com/jobtracker/internal/model/ability"
	"example.com/jobtracker/internal/model/resource"
	"example.com/jobtracker/internal/model/statepb"
)

// Node is a node's record, with what its live attempts take.
type Node struct {
	*statepb.Node
	Capacity, Used resource.Amount
	Running        int64
	busyGPUs       uint64
	generation     uint64
}

// Present reports whether a node is neither lost nor gone.
func (n *Node) Present() bool { return n.State == statepb.Node_PRESENT }

// GoneAt returns when a node that is not present was lost or left.
func (n *Node) GoneAt() int64 { return n.ForgetAt - goneNodeLife }

// Open reports whether a node takes new tasks.
func (n *Node) Open() bool {
	return n.Present() && n.Problem == "" && n.Quarantine == "" && n.Drain == nil
}

// Accepts reports whether a node understands all of a job's stage, and takes the jobs of its user.
func (n *Node) Accepts(job *statepb.Job, stage int32) bool {
	return len(n.Lacks(job, stage)) == 0 && n.Serves(job.Profile.User) && n.QuarantineFor(job.Profile.User) == nil
}

// Lacks returns the abilities that a stage needs and the node has not announced.
func (n *Node) Lacks(job *statepb.Job, stage int32) []string {
	return ability.Missing(job.Profile.Plan[stage].Needs, n.Info.Abilities)
}

// Serves reports whether the node's operator lets a user's tasks run there.
func (n *Node) Serves(user string) bool {
	return len(n.Info.OnlyUsers) == 0 || slices.Contains(n.Info.OnlyUsers, user)
}

// Free returns what is not taken.
func (n *Node) Free() resource.Amount { return n.Capacity.Plus(n.Used, -1) }

func (n *Node) freeGPUs(count int64) (gpus []int32) {
	for gpu := int32(0); int64(len(gpus)) < count; gpu++ {
		if n.busyGPUs&(1<<gpu) == 0 {
			gpus = append(gpus, gpu)
		}
	}
	return gpus
}

// Node returns a node by its ID, or nil.
func (v *View) Node(id string) *Node { return v.nodes.get(id) }

// NodeNamed returns a node by its name, or nil.
func (v *View) NodeNamed(name string) *Node { return v.nodes.get(v.nodeNames.get(name)) }

// Nodes yields the nodes by ID.
func (v *View) Nodes() iter.Seq[*Node] { return v.nodes.span("", always) }

// NodeCount counts the nodes, lost and gone ones too.
func (v *View) NodeCount() int { return v.nodes.len() }

// Capacity returns what the present nodes have, with the cluster's own counts.
func (v *View) Capacity() resource.Amount { return v.sums.present.Plus(v.queues.counts, 1) }

func (v *View) indexNode(node *Node, sign int64) {
	v.sums.known = v.sums.known.Plus(node.Capacity, sign)
	if node.Present() {
		v.sums.present = v.sums.present.Plus(node.Capacity, sign)
	}
	id := node.Info.Id
	if sign > 0 {
		v.nodeNames.put(node.Info.Name, id)
	} else {
		v.nodeNames.delete(node.Info.Name)
	}
	if node.Suspicion != nil {
		v.suspects.mark(id, sign)
	}
	v.markTimer(timer{at: node.UserQuarantinesEndAt, kind: userQuarantineTimer, name: names{inner: id}}, sign)
	v.markTimer(timer{at: node.ForgetAt, kind: forgetTimer, name: names{inner: id}}, sign)
	v.markTimer(timer{at: node.Drain.GetStopAt(), kind: drainTimer, name: names{inner: id}}, sign)
	v.markTimer(timer{at: node.Suspicion.GetExpiresAt(), kind: suspicionTimer, name: names{inner: id}}, sign)
}

func (v *View) putNode(record *statepb.Node) {
	var node Node
	if old := v.nodes.get(record.Info.Id); old != nil {
		v.indexNode(old, -1)
		node = *old
	}
	node.Node, node.Capacity = record, resource.FromAPI(record.Info.Capacity)
	v.nodes.put(record.Info.Id, &node)
	v.indexNode(&node, +1)
}

// ownNode returns a node whose use may be changed in place.
func (v *View) ownNode(id string) *Node {
	node := v.nodes.get(id)
	if node.generation != v.generation {
		node = new(*node)
		node.generation = v.generation
		v.nodes.put(id, node)
	}
	return node
}

func (t *txn) changeNode(id string, change func(*statepb.Node)) {
	if node := t.nodes.get(id); node != nil {
		record := proto.CloneOf(node.Node)
		change(record)
		t.putNode(record)
		t.touchNode(id)
	}
}

func (t *txn) forgetNode(id string) {
	t.indexNode(t.nodes.get(id), -1)
	t.nodes.delete(id)
}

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
	old, namesake := t.nodes.get(info.Id), t.NodeNamed(info.Name)
	if old == nil && t.nodes.len() >= maxNodes {
		return refuse(api.Error_LIMIT_REACHED, sentence.TooManyNodes, maxNodes)
	}
	if old != nil && old.Present() && info.Incarnation < old.Info.Incarnation {
		return refuse(api.Error_CONFLICT, sentence.NodeIsOldCopy, info.Name)
	}
	record := &statepb.Node{}
	if namesake != nil && namesake != old {
		if namesake.Present() && namesake.Info.Id != r.Replaces {
			return refuse(api.Error_CONFLICT, sentence.NodeNameTaken, info.Name, namesake.Info.Address)
		}
		// An operator who drained a host means the host, whatever became of its data folder.
		record.Drain = proto.CloneOf(namesake.Drain)
		t.writeOff(namesake.Info.Id, fmt.Sprintf(sentence.NodeCameBackEmpty, info.Name))
		t.forgetNode(namesake.Info.Id)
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
		t.revoke(key.TaskKey, reason+sentence.OutputLostSuffix)
	}
	t.announceLoss(t.nodes.get(id).Info.Name)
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
