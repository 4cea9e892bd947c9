// Package simnode is a node manager that speaks the real protocol to real servers, and runs nothing.
// It has no port and takes no part in gossip. Tests and benchmarks use it to stand for many machines.
package simnode

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/ability"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/model/wirepb/wirepbconnect"
)

const (
	heartbeatEvery = time.Second
	streamSilence  = 3 * time.Second
)

// Node is one simulated node.
type Node struct {
	Name, ClusterID string
	Finder          *Finder
	Capacity        *api.Resources
	// Client must speak HTTP/2; see NewClient.
	Client *http.Client
	// Endless tasks run until they are stopped. Others succeed at once.
	Endless bool
	// Starts counts the attempts that it has been given.
	Starts atomic.Int64
	// PlacedInTerm is the latest term in which it has been given one after the opening of a stream.
	PlacedInTerm atomic.Uint64
	Connected    atomic.Bool

	// attempts holds the end of each attempt that is not acknowledged, or nil while it runs.
	attempts map[string]*statepb.AttemptEnd
	pace     time.Duration
}

// NewClient returns a client for nodes of an --insecure cluster. Many may share one.
func NewClient() *http.Client {
	var protocols http.Protocols
	protocols.SetUnencryptedHTTP2(true)
	return &http.Client{Transport: &http.Transport{Protocols: &protocols}}
}

// Run keeps a stream to the leader until ctx ends.
func (n *Node) Run(ctx context.Context) {
	n.attempts = map[string]*statepb.AttemptEnd{}
	for ctx.Err() == nil {
		// As real nodes do, those of a large cluster spread their return over some seconds.
		time.Sleep(rand.N(max(n.pace-1, 0)*wirepb.ReturnSpread + 1))
		_ = n.session(ctx, n.Finder.leaderSince(ctx, time.Now().Add(-probeEvery))) // Any end is a reason to look again.
		n.Connected.Store(false)
	}
}

func (n *Node) session(ctx context.Context, address string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	silence := time.AfterFunc(streamSilence*max(n.pace, 1), cancel)
	defer silence.Stop()
	stream, err := wirepbconnect.NewLedgerServiceClient(n.Client, "http://"+address).Session(ctx)
	if err != nil {
		return err
	}
	// A cancelled stream is torn down only once its request body ends.
	context.AfterFunc(ctx, func() { _ = stream.CloseRequest() })
	info := &statepb.NodeInfo{Id: n.Name + "@simulated", Name: n.Name, Address: "127.0.0.1:0", Incarnation: 1, Capacity: n.Capacity, Enforcement: "simulated", Abilities: ability.All()}
	if err := stream.Send(&wirepb.NodeMessage{Hello: &wirepb.Hello{ClusterId: n.ClusterID, Node: info, AttemptIds: slices.Collect(maps.Keys(n.attempts))}}); err != nil {
		return err
	}
	for sent := time.Now(); ; {
		orders, err := stream.Receive()
		if err != nil {
			return errors.Join(err, stream.CloseResponse())
		}
		n.pace = time.Duration(orders.Pace)
		silence.Reset(streamSilence * n.pace)
		// The leader's own heartbeats set the pace of the node's.
		if ended := n.obey(orders); len(ended) > 0 || time.Since(sent) > heartbeatEvery*n.pace/2 {
			if err := stream.Send(&wirepb.NodeMessage{Ended: ended}); err != nil {
				return errors.Join(err, stream.CloseResponse())
			}
			sent = time.Now()
		}
	}
}

// obey returns the ends to report.
func (n *Node) obey(orders *wirepb.Orders) (ended []*statepb.AttemptEnd) {
	if len(orders.Start) > 0 && !orders.Complete {
		n.PlacedInTerm.Store(orders.Term)
	}
	if orders.Complete {
		n.Connected.Store(true)
		maps.DeleteFunc(n.attempts, func(id string, _ *statepb.AttemptEnd) bool { return !slices.Contains(orders.Keep, id) })
		for _, end := range n.attempts {
			if end != nil {
				ended = append(ended, end)
			}
		}
	}
	end := func(id string, outcome api.Attempt_Outcome) {
		n.attempts[id] = &statepb.AttemptEnd{AttemptId: id, Outcome: outcome, RunMillis: 1}
		ended = append(ended, n.attempts[id])
	}
	for _, start := range orders.Start {
		if _, known := n.attempts[start.AttemptId]; !known {
			n.Starts.Add(1)
			n.attempts[start.AttemptId] = nil
			if !n.Endless {
				end(start.AttemptId, api.Attempt_SUCCEEDED)
			}
		}
	}
	for _, stop := range orders.Stop {
		if n.attempts[stop.AttemptId] == nil {
			end(stop.AttemptId, api.Attempt_KILLED)
		}
	}
	for _, id := range orders.Acknowledged {
		delete(n.attempts, id)
	}
	return ended
}
