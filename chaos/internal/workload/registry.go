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

// job is a submission that can be made, and repeated. Its fields are fixed, except those that the registry guards.
type job struct {
	name, user string
	shape      *shape
	request    *api.SubmitJobRequest
	files      []client.File
	plan       history.Plan
	// prints says that its tasks print known bytes.
	prints bool
	// retried says that users retry it if it does not succeed.
	retried bool
	// steps are a workflow's.
	steps []*job
	// cost is its work in CPU seconds.
	cost float64

	id      string
	changes int
	// state and held are as the events last gave them.
	state api.Job_State
	held  bool
}

// registry is what clients know of each other's jobs.
type registry struct {
	mu       sync.Mutex
	cpus     float64
	serial   int
	named    map[string]*job
	hot      []*job
	withKeys map[string][]*job
	// work holds the jobs that really run, until they have ended; and retriable those that then wait for a retry.
	work, retriable []*job
	// ended holds the former in the order of their ends.
	ended []*job
}

// next returns a number that is unique in the run.
func (r *registry) next() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.serial++
	return r.serial
}

func (r *registry) newName(shape string) string { return fmt.Sprintf("%s-%07d", shape, r.next()) }

func (r *registry) add(j *job) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.named[j.name] = j
	if j.request.Key != "" || j.request.Id != "" {
		r.withKeys[j.user] = append(r.withKeys[j.user], j)
	}
}

func (r *registry) acknowledged(j *job, id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if j.id == "" {
		j.id, r.hot = id, append(r.hot[max(len(r.hot)-hotJobs+1, 0):], j)
	}
}

func (r *registry) applyEvent(event *api.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	j := r.named[event.GetName()]
	if j == nil {
		return
	}
	j.state, j.held = event.GetState(), event.GetHeld()
	if j.shape == unplaceable || j.shape == piped {
		return
	}
	r.work = slices.DeleteFunc(r.work, func(other *job) bool { return other == j })
	if !j.state.Ended() {
		r.work = append(r.work, j)
		return
	}
	r.ended = append(r.ended, j)
	if j.retried && j.state != api.Job_SUCCEEDED {
		r.retriable = append(r.retriable[max(len(r.retriable)-hotJobs, 0):], j)
	}
}

// hasRoom reports whether a queue can take more work.
func (r *registry) hasRoom(queue string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	var all, same float64
	for _, j := range r.work {
		all += j.cost
		if j.plan.Queue == queue {
			same += j.cost
		}
	}
	return all < backlogSeconds*r.cpus && (same < smallBacklog || queue != cappedQueue && queue != batchQueue)
}

// pick returns one of some jobs, and its ID if that is known. It returns nil if none will do.
func (r *registry) pick(random *rand.Rand, among func() []*job, toChange bool) (*job, string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	jobs := among()
	if len(jobs) == 0 {
		return nil, ""
	}
	j := oneOf(random, jobs...)
	if toChange {
		j.changes++
		if j.changes > maxChanges {
			return nil, ""
		}
	}
	return j, j.id
}

func (r *registry) newest() (*job, string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.hot) == 0 {
		return nil, ""
	}
	return r.hot[len(r.hot)-1], r.hot[len(r.hot)-1].id
}

func (r *registry) hotOnes() []*job       { return r.hot }
func (r *registry) workingOnes() []*job   { return r.work }
func (r *registry) retriableOnes() []*job { return r.retriable }

func (r *registry) endedOnes() []*job     { return r.ended }
func (r *registry) justEndedOnes() []*job { return r.ended[max(len(r.ended)-hotJobs, 0):] }

func (r *registry) printingOnes() []*job {
	return slices.DeleteFunc(slices.Clone(r.work), func(j *job) bool { return !j.prints || j.state != api.Job_RUNNING })
}

func (r *registry) heldOnes() []*job {
	return slices.DeleteFunc(slices.Clone(r.work), func(j *job) bool { return !j.held })
}

func (r *registry) job(name string) *job {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.named[name]
}
