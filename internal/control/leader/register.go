package leader

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
)

const (
	// nameGrace is how long into a term a node has to claim its name before another may take it.
	nameGrace = 3 * time.Second
	// identifyTimeout is how long a node has to answer when another claims its identity.
	identifyTimeout = 1500 * time.Millisecond
)

// Refusal is a reason, for a node manager to show, why it cannot join.
type Refusal struct{ Detail *api.Error }

func (r Refusal) Error() string { return r.Detail.Message }

func (t *Term) register(ctx context.Context, hello *wirepb.Hello) error {
	if hello.GetClusterId() != t.Transport.ClusterID() {
		return Refusal{&api.Error{Reason: api.Error_DENIED, Message: fmt.Sprintf("this is cluster %s, and the node belongs to %.64q; give it an empty data folder", t.Transport.ClusterID(), hello.GetClusterId())}}
	}
	if proto.Size(hello.Node) > maxNodeInfoBytes {
		return Refusal{&api.Error{Reason: api.Error_TOO_LARGE, Message: "the node's name, labels and resources are over the limit of 16 KiB"}}
	}
	view := t.Machine.View()
	hello.Problem = units.Cut(hello.Problem, maxDiagnosticsBytes)
	// After a failover most nodes have nothing new to say, and need no entry in the log.
	known := view.Node(hello.Node.GetId())
	if known != nil && known.Present() && proto.Equal(known.Info, hello.Node) && known.Problem == hello.Problem {
		return nil
	}
	if known != nil && t.stillRuns(ctx, known.Info, hello.Node) {
		t.Log.Warn("refused a copy of a running node's data folder", "node", known.Info.Name, "address", hello.Node.Address)
		return Refusal{&api.Error{Reason: api.Error_WRONG_STATE, Message: fmt.Sprintf("node %s is running at %s, with the same identity; "+
			"give this node manager an empty folder and a name of its own, or stop that one first", known.Info.Name, known.Info.Address)}}
	}
	register := &statepb.RegisterNode{Node: hello.Node, AttemptIds: hello.AttemptIds, Problem: hello.Problem}
	if sameName := view.NodeNamed(hello.Node.GetName()); sameName != nil {
		old := sameName.Info
		if t.tookAddress(ctx, hello.Node, old) || !t.Connected(old.Id) && !t.alive(old.Id) && time.Since(t.began) > nameGrace {
			register.Replaces = old.Id
		}
	}
	result, err := t.Commit(ctx, &statepb.Command{Kind: &statepb.Command_RegisterNode{RegisterNode: register}})
	if err != nil {
		return err
	}
	if result.Error != nil {
		return Refusal{result.Error}
	}
	t.Log.Info("a node has registered", "node", hello.Node.Name, "address", hello.Node.Address, "incarnation", hello.Node.Incarnation)
	return nil
}

// stillRuns reports whether a node that claims to have moved is a copy, since the original answers at its address.
func (t *Term) stillRuns(ctx context.Context, original, claimant *statepb.NodeInfo) bool {
	if original.Address == claimant.Address || original.Incarnation == claimant.Incarnation {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, identifyTimeout)
	defer cancel()
	if there, err := t.Transport.Identify(ctx, original.Address); err != nil || there.MemberID != original.Id {
		return false
	}
	// The old address may only be another name for the new one.
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, t.Transport.URL(original.Address)+"/healthz", nil)
	if err != nil {
		return false
	}
	var health struct {
		Incarnation uint64 `json:"incarnation,string"`
	}
	if response, err := t.Transport.NodeClient().Do(request); err == nil {
		defer response.Body.Close()
		_ = json.NewDecoder(io.LimitReader(response.Body, maxNodeInfoBytes)).Decode(&health) // it stays unknown
	}
	if health.Incarnation == 0 {
		return t.Connected(original.Id)
	}
	return health.Incarnation != claimant.Incarnation
}

// tookAddress reports whether a node listens where another did. With credentials, its word is not enough.
func (t *Term) tookAddress(ctx context.Context, node, old *statepb.NodeInfo) bool {
	if node.Address != old.Address || node.Id == old.Id || !t.Transport.Secure() {
		return node.Address == old.Address
	}
	there, err := t.Transport.Identify(ctx, old.Address)
	return err == nil && there.MemberID == node.Id
}
