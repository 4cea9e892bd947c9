package fsm

import (
	"iter"
	"slices"

	"google.golang.org/protobuf/proto"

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
