package workload

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"

	"example.com/jobtracker/api"
	"example.com/jobtracker/chaos/internal/history"
	"example.com/jobtracker/client"
)

const (
	// hotJobs are the latest, on which all clients race.
	hotJobs = 6
	// maxChanges bounds the changes and repeats that are tried on one job. Each that ends in doubt doubles the judge's search.
	maxChanges = 10
	// backlogSeconds of work for the whole cluster keep it full, and let it finish soon after the last fault.
	backlogSeconds = 6
	// smallBacklog, in CPU seconds, does the same for a queue with a maximum.
	smallBacklog = 8
)

// job is a submission that can be made, and repeated. Its fields are fixed, except those that the board guards.
type job struct {
	name, user string
	shape      *shape
	request    *api.SubmitJobRequest
	files      []client.File
	plan       history.Plan
	// cost is its work in CPU seconds.
	cost float64

	id      string
	changes int
	// state and held are as the events last gave them.
	state api.Job_State
	held  bool
}

// board is what clients know of each other's jobs.
type board struct {
	mu       sync.Mutex
	cpus     float64
	serial   int
	named    map[string]*job
	hot      []*job
	withKeys map[string][]*job
	// work holds the jobs that really run, until they have ended; and retriable those that then wait for a retry.
	work, retriable []*job
}

func (b *board) init(cpus float64) {
	b.cpus, b.named, b.withKeys = cpus, map[string]*job{}, map[string][]*job{}
}

// next returns a number that is unique in the run.
func (b *board) next() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.serial++
	return b.serial
}

func (b *board) newName(shape string) string { return fmt.Sprintf("%s-%07d", shape, b.next()) }

func (b *board) add(j *job) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.named[j.name] = j
	if j.request.Key != "" || j.request.Id != "" {
		b.withKeys[j.user] = append(b.withKeys[j.user], j)
	}
}

func (b *board) acknowledged(j *job, id string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if j.id == "" {
		j.id, b.hot = id, append(b.hot[max(len(b.hot)-hotJobs+1, 0):], j)
	}
}

func (b *board) hear(event *api.Event) {
	b.mu.Lock()
	defer b.mu.Unlock()
	j := b.named[event.GetName()]
	if j == nil {
		return
	}
	j.state, j.held = event.GetState(), event.GetHeld()
	if j.shape == paper {
		return
	}
	b.work = slices.DeleteFunc(b.work, func(other *job) bool { return other == j })
	if !j.state.Ended() {
		b.work = append(b.work, j)
	} else if j.shape == secondChance && j.state != api.Job_SUCCEEDED {
		b.retriable = append(b.retriable[max(len(b.retriable)-hotJobs, 0):], j)
	}
}

// hasRoom reports whether a queue can take more work.
func (b *board) hasRoom(queue string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	var all, same float64
	for _, j := range b.work {
		if all += j.cost; j.plan.Queue == queue {
			same += j.cost
		}
	}
	return all < backlogSeconds*b.cpus && (same < smallBacklog || queue != cappedQueue && queue != batchQueue)
}

// pick returns one of some jobs, and its ID if that is known. It returns nil if none will do.
func (b *board) pick(random *rand.Rand, among func() []*job, toChange bool) (*job, string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	jobs := among()
	if len(jobs) == 0 {
		return nil, ""
	}
	j := oneOf(random, jobs...)
	if toChange {
		if j.changes++; j.changes > maxChanges {
			return nil, ""
		}
	}
	return j, j.id
}

func (b *board) newest() (*job, string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.hot) == 0 {
		return nil, ""
	}
	return b.hot[len(b.hot)-1], b.hot[len(b.hot)-1].id
}

func (b *board) hotOnes() []*job       { return b.hot }
func (b *board) workingOnes() []*job   { return b.work }
func (b *board) retriableOnes() []*job { return b.retriable }

func (b *board) heldOnes() []*job {
	return slices.DeleteFunc(slices.Clone(b.work), func(j *job) bool { return !j.held })
}

func (b *board) job(name string) *job {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.named[name]
}
