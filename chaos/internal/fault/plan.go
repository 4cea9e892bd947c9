// Package fault plans faults from a seed, inflicts them on a rig, and records the evidence that each took effect.
//
// Faults run on two tracks at once, one for the servers and one for the nodes, so that they also overlap.
// A seed fixes the kinds, their order, their lengths and the choice of targets. It cannot fix who leads,
// or how the cluster's own events fall between them.
package fault

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"example.com/jobtracker/internal/base/suggest"
	"example.com/jobtracker/internal/base/units"
)

// NodeGrace is the grace period that the lengths of faults are chosen for. A short absence of a node stays well
// within it, and a long one goes well past.
const NodeGrace = 7 * time.Second

type track int

const (
	serverTrack track = iota
	nodeTrack
	// bothTracks faults are planned on the nodes' track, and make the servers' wait.
	bothTracks
)

// Kind is one kind of fault.
type Kind struct {
	Name  string `json:"name"`
	Class string `json:"class"`
	Does  string `json:"does"`

	track track
	// least and most bound how long it is held.
	least, most time.Duration
	inflict     func(*injection) error
}

const ms = time.Millisecond

// Kinds lists every kind.
var Kinds = []Kind{
	{"kill-leader", "process", "SIGKILL the leader, then restart it", serverTrack, 1000 * ms, 2000 * ms, withLeader(killLeader)},
	{"kill-followers", "process", "SIGKILL as many followers as the cluster can spare", serverTrack, 300 * ms, 1500 * ms, withLeader(killFollowers)},
	{"kill-majority", "process", "SIGKILL a majority of the servers", serverTrack, 500 * ms, 2000 * ms, killMajority},
	{"stop-leader", "process", "SIGTERM the leader, then restart it", serverTrack, 500 * ms, 1000 * ms, withLeader(stopLeader)},
	{"wipe-server", "process", "SIGKILL a server and restart it with an empty data folder", serverTrack, 100 * ms, 500 * ms, wipeServer},
	{"wipe-leader", "process", "the same for the leader, after a time in which only it could write to the store", serverTrack, 800 * ms, 1500 * ms, wipeLeader},
	{"pause-leader", "process", "freeze the leader", serverTrack, 1500 * ms, 2500 * ms, withLeader(pauseLeader)},
	{"pause-follower", "process", "freeze a follower", serverTrack, 500 * ms, 1500 * ms, withLeader(pauseFollower)},
	{"isolate-leader", "network", "cut the leader off from every other member", serverTrack, 1500 * ms, 2500 * ms, withLeader(isolateLeader)},
	{"split", "network", "cut a minority of the servers off from the majority", serverTrack, 1000 * ms, 2500 * ms, withLeader(split)},
	{"one-way", "network", "cut what the leader sends, or what it receives", serverTrack, 1500 * ms, 2500 * ms, withLeader(oneWay)},
	{"bridge", "network", "split the servers in two, with one that reaches both halves", serverTrack, 1000 * ms, 2000 * ms, withLeader(bridge)},
	{"flap", "network", "cut off and restore whoever leads, again and again", serverTrack, 1500 * ms, 2500 * ms, withLeader(flap)},
	{"loss", "network", "lose a tenth of all packets between members", serverTrack, 1000 * ms, 2000 * ms, loss},
	{"delay", "network", "delay all traffic between members by 20 to 80 ms", serverTrack, 1000 * ms, 2000 * ms, delay},
	{"lost-replies", "network", "break clients' connections between a request and its answer", serverTrack, 1000 * ms, 1500 * ms, loseReplies},
	{"full-disk", "disk", "fail the leader's writes for lack of space", serverTrack, 1500 * ms, 2500 * ms, withLeader(fillDisk)},
	{"slow-disk", "disk", "add 200 ms to each of the leader's writes", serverTrack, 1000 * ms, 2000 * ms, withLeader(slowDisk)},
	{"hung-disk", "disk", "block the leader's writes while its network works", serverTrack, 4500 * ms, 5000 * ms, withLeader(hangDisk)},
	{"full-store", "disk", "fail a majority's writes to the store, while Raft's go on", serverTrack, 1000 * ms, 2500 * ms, fillStore},
	{"damage-store", "disk", "change, cut short or delete some of a server's files of the store", serverTrack, 300 * ms, 600 * ms, damageStore},
	{"clock-jump", "clock", "shift the leader's wall clock by an hour", serverTrack, 500 * ms, 1500 * ms, withLeader(jumpClock)},
	{"snapshot-install", "raft", "make a follower catch up from a snapshot, then make it leader", serverTrack, 1000 * ms, 1500 * ms, withLeader(installSnapshot)},
	{"remove-server", "raft", "remove a running server, the leader half the time, then add it again with an empty folder", serverTrack, 500 * ms, 1000 * ms, removeServer},
	{"transfer", "raft", "hand leadership to another server", serverTrack, 300 * ms, 600 * ms, withLeader(transfer)},

	{"kill-node", "process", "SIGKILL a node manager, then restart it; its tasks live on", nodeTrack, 300 * ms, 2000 * ms, killNode},
	{"reboot-node", "process", "SIGKILL a node manager with all its tasks, then restart it", nodeTrack, 300 * ms, 2000 * ms, rebootNode},
	{"wipe-node", "process", "the same, and it returns with an empty data folder", nodeTrack, 300 * ms, 2000 * ms, wipeNode},
	{"pause-node", "process", "freeze a node manager for less than the grace period", nodeTrack, 1000 * ms, 2000 * ms, pauseNode},
	{"cut-nodes", "network", "cut all nodes off from the servers for less than the grace period", nodeTrack, 1000 * ms, 2000 * ms, cutNodes},
	{"lose-node", "network", "cut a node off until it is declared lost, while its tasks run on", bothTracks, NodeGrace + 1500*ms, NodeGrace + 2500*ms, loseNode},
	{"cut-gossip", "network", "cut a node's gossip, and nothing else, for longer than the grace period", nodeTrack, NodeGrace + 1000*ms, NodeGrace + 2000*ms, cutGossip},
	{"full-node-disk", "disk", "fail a node manager's writes for lack of space", nodeTrack, 1500 * ms, 2500 * ms, fillNodeDisk},
	{"node-clock-jump", "clock", "shift a node manager's wall clock by an hour", nodeTrack, 1500 * ms, 2500 * ms, jumpNodeClock},
	{"kill-all", "process", "SIGKILL every server and node manager at once", bothTracks, 300 * ms, 1500 * ms, killAll},
}

// Select returns the kinds that some words name: kinds, classes, "all" or "none".
func Select(words []string) ([]Kind, error) {
	names := []string{"all", "none"}
	for _, kind := range Kinds {
		names = append(names, kind.Name, kind.Class)
	}
	chosen := units.List(strings.ToLower(strings.Join(words, ",")))
	for _, word := range chosen {
		if slices.Contains(names, word) {
			continue
		}
		if nearest := suggest.Nearest(word, names); nearest != "" {
			return nil, fmt.Errorf("there is no fault %q; did you mean %s?", word, nearest)
		}
		return nil, fmt.Errorf("there is no fault %.40q; `jobtracker chaos faults` lists them", word)
	}
	return slices.DeleteFunc(slices.Clone(Kinds), func(kind Kind) bool {
		return len(chosen) > 0 && !slices.Contains(chosen, "all") && !slices.Contains(chosen, kind.Name) && !slices.Contains(chosen, kind.Class)
	}), nil
}

// Step is one planned fault.
type Step struct {
	Kind
	// Rest comes before it, and Hold is how long it lasts.
	Rest, Hold time.Duration
	// Seed decides its targets.
	Seed uint64
}

// Plan is the steps of each track, in order.
type Plan [2][]Step

// overhead is about what inflicting and undoing a fault add to its length.
const overhead = 150 * ms

// NewPlan fills a duration with faults. Each track deals from a shuffled deck, so that no kind comes twice
// before all have come once.
func NewPlan(seed uint64, duration time.Duration, kinds []Kind) Plan {
	var plan Plan
	var shared time.Duration
	for _, t := range []track{nodeTrack, serverTrack} {
		rest := [...]time.Duration{serverTrack: 300 * ms, nodeTrack: 1500 * ms}[t]
		random := rand.New(rand.NewPCG(seed, uint64(t)))
		deck := slices.DeleteFunc(slices.Clone(kinds), func(kind Kind) bool { return (kind.track == serverTrack) != (t == serverTrack) })
		for left, dealt := duration-shared, true; dealt; {
			dealt = false
			random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
			for _, kind := range deck {
				step := Step{Kind: kind, Rest: between(random, rest, 2*rest), Hold: between(random, kind.least, kind.most), Seed: random.Uint64()}
				if length := step.Rest + step.Hold + overhead; length <= left {
					plan[t], left, dealt = append(plan[t], step), left-length, true
					if kind.track == bothTracks {
						shared += step.Hold
					}
				}
			}
		}
	}
	return plan
}

func between(random *rand.Rand, least, most time.Duration) time.Duration {
	return (least + time.Duration(random.Int64N(int64(most-least)+1))).Truncate(ms)
}
