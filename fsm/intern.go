package fsm

import (
	"cmp"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/resource"
	"example.com/jobtracker/internal/model/statepb"
)

// maxInterned bounds each cache; a full one starts over.
const maxInterned = 4096

// interner lets like jobs share the parts that they have in common while they wait, which nearly halves
// their memory. Records are never changed in place, so no decision can depend on it. It is no part of the state.
type interner struct {
	statuses map[string]*statepb.JobStatus
	firsts   map[statusInputs]*statepb.JobStatus
	plans    map[string][]*statepb.StagePlan
	shapes   map[Shape]*Shape
	buffer   []byte
}

func putBounded[K comparable, V any](cache *map[K]V, key K, value V) {
	if *cache == nil || len(*cache) >= maxInterned {
		*cache = map[K]V{}
	}
	(*cache)[key] = value
}

func reuse[V any](in *interner, cache *map[string]V, content proto.Message, value *V) {
	var err error
	if in.buffer, err = (proto.MarshalOptions{}).MarshalAppend(in.buffer[:0], content); err != nil {
		return
	}
	if known, ok := (*cache)[string(in.buffer)]; ok {
		*value = known
	} else {
		putBounded(cache, string(in.buffer), *value)
	}
}

func (in *interner) plan(plan *[]*statepb.StagePlan) {
	if len(*plan) == 1 {
		reuse(in, &in.plans, (*plan)[0], plan)
	}
}

// status is for a job that no view holds yet.
func (in *interner) status(job *statepb.Job) {
	if status := job.Status; status.State == api.Job_PREP && len(status.Awaited) == 0 {
		reuse(in, &in.statuses, status, &job.Status)
	}
}

// statusInputs is all that the first status of a job of one stage is made from.
type statusInputs struct {
	stage                  *statepb.StagePlan
	queue                  *Queue
	priority               api.Priority
	held                   bool
	milliCPU, memory, gpus int64
}

// firstStatus returns the status of a new job, whose plan is interned. Other jobs may have it too: copy it to change it.
func (in *interner) firstStatus(spec *api.JobSpec, plan []*statepb.StagePlan, queue *Queue) *statepb.JobStatus {
	asked := resource.FromAPI(spec.Resources)
	o := statusInputs{plan[0], queue, cmp.Or(spec.Priority, api.Priority_NORMAL), spec.Hold, asked.MilliCPU, asked.Memory, asked.GPUs}
	status := in.firsts[o]
	if status == nil {
		status = &statepb.JobStatus{State: api.Job_PREP, Queue: queue.Name, Priority: o.priority, Held: o.held, Stages: sizeStages(spec, plan, queue)}
		if len(plan) == 1 {
			putBounded(&in.firsts, o, status)
		}
	}
	return status
}

func (in *interner) shape(shape Shape) *Shape {
	known := in.shapes[shape]
	if known == nil {
		known = new(shape)
		putBounded(&in.shapes, shape, known)
	}
	return known
}
