// Package attempts answers for the attempts on a node, from the leader's order until their logs are dropped.
// lifecycle.go follows one attempt from top to bottom.
//
// It never starts an attempt twice, and never one that was placed on an earlier incarnation. The node manager's
// stop or crash ends no attempt: the next incarnation adopts them.
//
// The Table holds the live attempts, the history those of which only logs are left, and the Store what has yet to be
// written of both. Each has a lock, and they are taken in that order. Nothing waits for a disk or a network under one.
package attempts

import (
	"context"
	"log/slog"
	"math"
	"slices"
	"sync"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/executor/results"
	"example.com/jobtracker/internal/model/resource"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/node/folders"
	"example.com/jobtracker/internal/node/gpu"
	"example.com/jobtracker/internal/node/health"
	"example.com/jobtracker/internal/node/prepare"
	"example.com/jobtracker/internal/node/upload"
)

// handOverWait is how long, at a stop, attempts whose files are on their way get to start.
const handOverWait = 5 * time.Second

// Config names the parts that a Table works with.
type Config struct {
	// Node is what the leader is told of this node.
	Node     *statepb.NodeInfo
	Log      *slog.Logger
	Store    *Store
	Health   *health.Health
	Preparer *prepare.Preparer
	Uploader *upload.Uploader
	// ReadInput makes one try at the leader, once there is one.
	ReadInput func(context.Context, *wirepb.ReadInputRequest) (*wirepb.ReadInputResponse, error)
	// Enforcement is the one asked for, or "" for the best.
	Enforcement string
	// These bound the logs of all ended attempts.
	LogLimit share.Amount
	LogAge   time.Duration
}

// Table is safe for concurrent use. Its exported methods take mu, and the others need it held unless they say otherwise.
type Table struct {
	Config
	folders folders.Layout
	history *history
	// obeyed is notified after each set of orders.
	obeyed loop.Signal
	// life ends when attempts may no longer be prepared.
	life                            context.Context
	endLife                         context.CancelFunc
	preparing, explaining, fetching sync.WaitGroup

	mu          sync.Mutex
	attempts    map[string]*attempt
	queue       []*attempt
	dying       int                        // the attempts that are written off
	kept        map[string]map[string]bool // the attempts whose output is kept, by job
	lastExit    time.Time
	stopping    bool
	supervisor  *executor.Client // nil while there is none
	enforcement string           // the latest supervisor's
	forgettable []string         // what the supervisor may drop after the next write of the state file
	stream      *Stream          // nil while there is none
	fence       []uint64         // the epoch, term and index of the latest orders
	secret      []byte           // from the leader; the key of YARN's tokens
}

type phase int

const (
	queued         phase = iota // until there is room
	awaitingMaster              // a YARN container, until its master starts it; it is then queued
	preparing                   // its folder and files
	running                     // under the supervisor
	exited                      // its report is being made
	storing                     // its outputs are on their way to the store
	ended                       // until the report is acknowledged
)

// attempt is one that the node manager answers for.
type attempt struct {
	id, jobID string
	record    record
	phase     phase
	// accepted and workingDir are zero for one that an earlier incarnation accepted.
	accepted   time.Time
	workingDir string

	// Until it is handed to the supervisor.
	order  prepare.Order
	cancel context.CancelFunc

	// cancelFetch is set once it has wanted some standard input.
	cancelFetch context.CancelFunc

	stopGrace *time.Duration // set once a stop is ordered
	// writtenOff says that the leader wants no report, and has given its room to others.
	writtenOff bool
	// found is its results, once this incarnation has looked, and exit is set while those are stored.
	found *results.Found
	exit  *executor.Exit

	gpuUse   gpu.Mean
	progress *wirepb.Progress
	end      *statepb.AttemptEnd
	// news is notified for those who wait on its logs.
	news loop.Signal
}

func (a *attempt) mayHaveProcesses() bool { return a.phase == preparing || a.phase == running }

// New takes up the attempts in the state file. The caller then calls ResumeUploads, Attach and TidyFolders, and runs
// FollowSupervisor and KeepSaving. At a stop it calls Drain, ends those two, and calls Close.
func New(cfg Config) *Table {
	t := &Table{Config: cfg, folders: cfg.Preparer.Folders, history: newHistory(cfg), attempts: map[string]*attempt{}, kept: map[string]map[string]bool{}}
	t.life, t.endLife = context.WithCancel(context.Background())
	t.restore()
	return t
}

// Drain takes no more attempts, ends those that wait, and gives those that are being prepared time to start.
func (t *Table) Drain() {
	t.mu.Lock()
	waiting := t.queue
	t.stopping, t.queue = true, nil
	for _, a := range t.attempts {
		if a.phase == awaitingMaster {
			a.cancel()
			waiting = append(waiting, a)
		}
	}
	for _, a := range waiting {
		t.failToStart(a, errStoppedFirst)
	}
	t.mu.Unlock()
	defer time.AfterFunc(handOverWait, t.endLife).Stop()
	t.preparing.Wait()
}

// Close waits for the Table's own goroutines.
func (t *Table) Close() {
	t.explaining.Wait()
	t.endLife()
	t.fetching.Wait()
	t.Uploader.Close()
}

// IsStopping reports whether the node takes no more attempts.
func (t *Table) IsStopping() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.stopping
}

// KillAll stops every attempt, with no grace.
func (t *Table) KillAll() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for id := range t.attempts {
		t.stop(id, 0)
	}
}

// Stats describes a Table at one moment.
type Stats struct {
	// All includes those whose reports are on their way.
	All, Running, Starting int64
	Used                   resource.Amount
	LogBytes               int64
}

// Stats counts the attempts and what they take.
func (t *Table) Stats() Stats {
	t.mu.Lock()
	defer t.mu.Unlock()
	used := t.allocated()
	_, logs := t.history.usage.Held("")
	stats := Stats{All: int64(len(t.attempts)), LogBytes: logs.Bytes,
		Used: resource.Amount{MilliCPU: used.MilliCPUs, Memory: used.MemoryBytes, GPUs: int64(len(used.GPUs))}}
	for _, a := range t.attempts {
		switch a.phase {
		case running, storing:
			stats.Running++
		case queued, awaitingMaster, preparing:
			stats.Starting++
		}
	}
	return stats
}

// allocation is what an attempt takes of the node, or the sum for many.
type allocation struct {
	MilliCPUs   int64            `json:",omitempty"`
	MemoryBytes int64            `json:",omitempty"`
	GPUs        []int32          `json:",omitempty"`
	Counts      map[string]int64 `json:",omitempty"`
}

func milli(cpus float64) int64 { return int64(math.Round(cpus * 1000)) }

func allocationOf(start *wirepb.Start) allocation {
	r := start.GetResources()
	return allocation{MilliCPUs: milli(r.GetCpus()), MemoryBytes: r.GetMemoryBytes(), GPUs: start.Gpus, Counts: r.GetCounts()}
}

func (t *Table) allocated() allocation {
	sum := allocation{Counts: map[string]int64{}}
	for _, a := range t.attempts {
		if a.mayHaveProcesses() {
			sum.add(a.record.Allocated)
		}
	}
	return sum
}

func (sum *allocation) add(other allocation) {
	sum.MilliCPUs += other.MilliCPUs
	sum.MemoryBytes += other.MemoryBytes
	sum.GPUs = append(sum.GPUs, other.GPUs...)
	for name, count := range other.Counts {
		sum.Counts[name] += count
	}
}

// admits reports whether more fits beside sum. Counts that the node does not have belong to the cluster.
func (sum *allocation) admits(more allocation, capacity *api.Resources) bool {
	for name, count := range more.Counts {
		if limit, ours := capacity.Counts[name]; ours && sum.Counts[name]+count > limit {
			return false
		}
	}
	return sum.MilliCPUs+more.MilliCPUs <= milli(capacity.Cpus) && sum.MemoryBytes+more.MemoryBytes <= capacity.MemoryBytes &&
		!slices.ContainsFunc(more.GPUs, func(gpu int32) bool { return slices.Contains(sum.GPUs, gpu) })
}
