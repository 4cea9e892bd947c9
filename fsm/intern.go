package fsm

import (
	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/statepb"
)

// maxInterned bounds each cache; a full one starts over.
const maxInterned = 4096

// interner lets like jobs share the parts that they have in common while they wait, which nearly halves
// their memory. Records are never changed in place, so no decision can depend on it. It is no part of the state.
type interner struct {
	statuses map[string]*statepb.JobStatus
	plans    map[string][]*statepb.StagePlan
	shapes   map[Shape]*Shape
	buffer   []byte
}

func remember[K comparable, V any](cache *map[K]V, key K, value V) {
	if *cache == nil || len(*cache) >= maxInterned {
		*cache = map[K]V{}
	}
	(*cache)[key] = value
}

func share[V any](in *interner, cache *map[string]V, content proto.Message, value *V) {
	var err error
	if in.buffer, err = (proto.MarshalOptions{}).MarshalAppend(in.buffer[:0], content); err != nil {
		return
	}
	if known, ok := (*cache)[string(in.buffer)]; ok {
		*value = known
	} else {
		remember(cache, string(in.buffer), *value)
	}
}

// job is for one that no view holds yet.
func (in *interner) job(job *statepb.Job) {
	if plan := job.Profile.Plan; len(plan) == 1 {
		share(in, &in.plans, plan[0], &job.Profile.Plan)
	}
	if status := job.Status; status.State == api.Job_PREP && len(status.Awaited) == 0 {
		share(in, &in.statuses, status, &job.Status)
	}
}

func (in *interner) shape(shape Shape) *Shape {
	known := in.shapes[shape]
	if known == nil {
		known = new(shape)
		remember(&in.shapes, shape, known)
	}
	return known
}
