package raftnode

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/raft"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/base/serverlist"
	"example.com/jobtracker/internal/daemon/transport"
)

// PathPrefix is where Handler must be served.
const PathPrefix = "/internal/raft/"

const (
	greetPath        = PathPrefix + "greet"
	maxGreetingBytes = 64 << 10
	greetTimeout     = 2 * time.Second
	greetInterval    = 100 * time.Millisecond
	// remindInterval is how often a server that waits says again what for.
	remindInterval = 10 * time.Second
)

// keyWasVoter marks a server that has had a vote. If the leader does not list
// such a one, it was removed, and is not let back in unasked.
var keyWasVoter = []byte("WasVoter")

// greeting is what servers tell each other, both ways, outside Raft. By it they
// form a cluster, find one, ask for a vote, and announce a new address.
type greeting struct {
	ID        string `json:"id"`
	Address   string `json:"address"`
	ClusterID string `json:"cluster_id,omitempty"`
	Expect    int    `json:"expect,omitempty"`
	// Promise is the set with which the sender agreed to found the cluster.
	Promise founders `json:"promise,omitempty"`
	// Others are addresses of servers that the sender knows.
	Others   []string `json:"others,omitempty"`
	WasVoter bool     `json:"was_voter,omitempty"`
	Ready    bool     `json:"ready,omitempty"`
	// Admission is in the leader's answers only.
	Admission *admission `json:"verdict,omitempty"`
}

// admission tells the server that greeted a leader whether it is in the configuration, and if not why.
type admission struct {
	Term     uint64 `json:"term"`
	Applied  uint64 `json:"applied"`
	Listed   bool   `json:"listed"`
	Obstacle string `json:"obstacle,omitempty"`
}

func (g greeting) check() error {
	if g.ID == "" || len(g.ID) > 128 || strings.ContainsAny(g.ID, " \n") || len(g.Others) > 2*maxKnownServers {
		return fmt.Errorf("the greeting of %.128q is malformed", g.ID)
	}
	return transport.CheckAddress(g.Address)
}

func (n *Node) greeting() greeting {
	g := greeting{
		ID: string(n.id), Address: n.cfg.Transport.Addr(), ClusterID: n.cfg.Transport.ClusterID(), Expect: n.cfg.Expect,
		Others: n.knownAddresses(), Ready: n.ready.Load(), WasVoter: n.wasVoter.Load(),
	}
	if promise := n.promise.Load(); promise != nil {
		g.Promise = *promise
	}
	return g
}

func (n *Node) knownAddresses() []string {
	addresses := n.peers.recentAddresses()
	for _, s := range n.Servers() {
		addresses = append(addresses, s.Address)
	}
	slices.Sort(addresses)
	return slices.Compact(addresses)
}

// Handler answers other servers under PathPrefix. Only servers may reach it.
func (n *Node) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST "+greetPath, func(w http.ResponseWriter, r *http.Request) {
		caller, err := readGreeting(r.Body)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(n.answer(caller)) // the caller tries again
	})
	return mux
}

func readGreeting(r io.Reader) (greeting, error) {
	var g greeting
	if err := json.NewDecoder(io.LimitReader(r, maxGreetingBytes)).Decode(&g); err != nil {
		return g, fmt.Errorf("not a server's greeting: %w", err)
	}
	return g, g.check()
}

func (n *Node) answer(caller greeting) greeting {
	answer := n.greeting()
	if caller.ID == answer.ID || caller.ClusterID != "" && answer.ClusterID != "" && caller.ClusterID != answer.ClusterID {
		return answer
	}
	n.peers.learnAddress(caller.ID, caller.Address)
	if term := n.serving.Load(); term != nil && caller.ClusterID == answer.ClusterID {
		_, listed := findServer(n.configuration(), raft.ServerID(caller.ID))
		answer.Admission = &admission{Term: term.number, Applied: n.machine.applied.Load(), Listed: listed, Obstacle: n.obstacle(term, caller)}
		select {
		case n.joiners <- caller:
		default: // it will ask again
		}
	}
	return answer
}

func (n *Node) greet(ctx context.Context, address string) (greeting, error) {
	ctx, cancel := context.WithTimeout(ctx, max(greetTimeout, 2*n.cfg.ElectionTimeout))
	defer cancel()
	body, err := json.Marshal(n.greeting())
	if err != nil {
		return greeting{}, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, n.cfg.Transport.URL(address)+greetPath, bytes.NewReader(body))
	if err != nil {
		return greeting{}, err
	}
	response, err := n.cfg.Transport.Client().Do(request)
	if err != nil {
		return greeting{}, fmt.Errorf("%s does not answer", address)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(response.Body, 200))
		return greeting{}, fmt.Errorf("%s answers %d %q", address, response.StatusCode, bytes.TrimSpace(text))
	}
	return readGreeting(response.Body)
}

// round is the outcome of greeting every known address once.
type round struct {
	// answers has one greeting for each other server that answered.
	answers []greeting
	// silent says, for each join address that gave no greeting, why.
	silent []string
}

// greetAll also tries referrals, the addresses that others named. It ends early when a leader answers,
// so that a dead address does not slow a join.
func (n *Node) greetAll(ctx context.Context, referrals []string) round {
	addresses := slices.Concat(n.cfg.Join, n.knownAddresses(), referrals)
	slices.Sort(addresses)
	addresses = slices.DeleteFunc(slices.Compact(addresses), func(a string) bool {
		return a == n.cfg.Transport.Addr() || transport.CheckAddress(a) != nil
	})
	var result round
	seen := map[string]bool{string(n.id): true}
	for _, asked := range serverlist.AskAll(ctx, addresses, n.greet, func(g greeting) bool { return g.Admission != nil }) {
		if asked.Err != nil {
			if slices.Contains(n.cfg.Join, asked.Address) {
				result.silent = append(result.silent, asked.Err.Error())
			}
		} else if answer := asked.Value; !seen[answer.ID] {
			seen[answer.ID] = true
			result.answers = append(result.answers, answer)
			n.peers.learnAddress(answer.ID, answer.Address)
		}
	}
	return result
}

// greetLoop greets the others for as long as this server lacks a cluster, a
// leader, a vote, or its right address in the configuration.
func (n *Node) greetLoop(ctx context.Context) {
	var referrals []string
	var awaited string
	var reminded time.Time
	var catchUpTo uint64
	var pause time.Duration
	for loop.Sleep(ctx, pause) {
		pause = greetInterval
		if n.health.problem() != nil {
			continue
		}
		if n.isSettled() {
			n.removed.Store(false)
			awaited, referrals = "", nil
			continue
		}
		answers := n.greetAll(ctx, referrals)
		if ctx.Err() != nil {
			return
		}
		referrals = nil
		for _, answer := range answers.answers {
			referrals = append(referrals, answer.Others...)
		}
		var waitingFor string
		if n.cfg.Transport.ClusterID() == "" {
			waitingFor = n.form(answers)
		} else {
			waitingFor = n.seekVote(ctx, answers, &catchUpTo)
		}
		if n.removed.Load() {
			pause = time.Second
		}
		if waitingFor != "" && (waitingFor != awaited || time.Since(reminded) > remindInterval) {
			awaited, reminded = waitingFor, time.Now()
			n.log.Info("waiting for " + waitingFor)
		}
	}
}

func (n *Node) isSettled() bool {
	self, listed := findServer(n.configuration(), n.id)
	if !listed || self.Suffrage != raft.Voter || n.cfg.Transport.ClusterID() == "" {
		return false
	}
	if !n.wasVoter.Load() && n.disk.Set(keyWasVoter, []byte{1}) == nil {
		n.wasVoter.Store(true)
	}
	if _, known := n.Leader(); !known || self.Address != n.network.LocalAddr() {
		return false
	}
	// With a leader, the configuration soon has every address, and old ones could only mislead.
	n.peers.forgetAddresses(time.Minute)
	return true
}

// seekVote acts on the leader's answer, and returns what this server waits for.
// catchUpTo is how far the leader had applied when it first listed this server.
func (n *Node) seekVote(ctx context.Context, r round, catchUpTo *uint64) string {
	i := slices.IndexFunc(r.answers, func(g greeting) bool { return g.Admission != nil && g.Admission.Term >= n.raft.CurrentTerm() })
	if i < 0 {
		if _, known := n.Leader(); known || len(r.silent) == 0 {
			return ""
		}
		return "a leader: " + strings.Join(r.silent, ", ")
	}
	admission := r.answers[i].Admission
	removed := !admission.Listed && n.wasVoter.Load()
	if wasRemoved := n.removed.Swap(removed); removed && !wasRemoved {
		n.log.Error("this server was removed from its cluster or replaced; to add it anew, move its data folder aside and start it again", "dir", n.cfg.Dir.Path())
	}
	switch {
	case removed || n.isVoter():
		return ""
	case admission.Obstacle != "":
		return "a place in the cluster: " + admission.Obstacle
	case !admission.Listed:
		return "the leader to add this server"
	}
	if *catchUpTo == 0 {
		*catchUpTo = admission.Applied
	}
	if n.machine.applied.Load() < *catchUpTo {
		return fmt.Sprintf("the log to arrive, up to entry %d", *catchUpTo)
	}
	err := n.cfg.Ready(ctx)
	n.ready.Store(err == nil)
	if err != nil {
		return "this server to be ready to vote: " + err.Error()
	}
	return "the leader to give this server a vote"
}
