package rm

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/hadoop/yarn/ipc"
	"example.com/jobtracker/internal/hadoop/yarn/yarnpb"
)

const (
	memoryName = "memory-mb"
	coresName  = "vcores"
	gpusName   = "yarn.io/gpu"
	mebibyte   = 1 << 20
	// unlimited is how YARN says "no limit".
	unlimited = math.MaxInt32
)

// resourcesOf converts a container's size.
func resourcesOf(r *yarnpb.Resource) (*api.Resources, error) {
	if r.GetMemory() < 0 || r.GetMemory() > math.MaxInt64/mebibyte || r.GetVirtualCores() < 0 {
		return nil, ipc.Errorf(badResourceRequest, "a container cannot have %d MB and %d vcores", r.GetMemory(), r.GetVirtualCores())
	}
	out := &api.Resources{Cpus: float64(r.GetVirtualCores()), MemoryBytes: r.GetMemory() * mebibyte}
	for _, other := range r.GetResourceValueMap() {
		switch name := other.GetKey(); {
		case name == memoryName || name == coresName || other.GetValue() == 0:
		case name == gpusName:
			out.Gpus = other.GetValue()
		case other.GetUnits() != "":
			return nil, ipc.Errorf(badResourceRequest, "the resource %.64q is in the unit %.8q, and named resources are plain counts here", name, other.GetUnits())
		case out.Counts == nil:
			out.Counts = map[string]int64{name: other.GetValue()}
		default:
			out.Counts[name] = other.GetValue()
		}
	}
	return out, nil
}

// taken converts what is in use or wanted, rounding up.
func taken(r *api.Resources) *yarnpb.Resource {
	return resource(r, (r.GetMemoryBytes()+mebibyte-1)/mebibyte, math.Ceil(r.GetCpus()))
}

// available converts room, rounding down.
func available(r *api.Resources) *yarnpb.Resource {
	return resource(r, r.GetMemoryBytes()/mebibyte, r.GetCpus())
}

// largest is available, for a limit in which a zero means that none is known. Clients refuse to ask for more than it says.
func largest(r *api.Resources) *yarnpb.Resource {
	out := available(r)
	out.Memory, out.VirtualCores = new(cmp.Or(out.GetMemory(), unlimited)), new(cmp.Or(out.GetVirtualCores(), unlimited))
	return out
}

func resource(r *api.Resources, megabytes int64, cores float64) *yarnpb.Resource {
	out := &yarnpb.Resource{Memory: new(megabytes), VirtualCores: new(int32(min(cores, math.MaxInt32)))}
	add := func(name string, n int64) {
		if n > 0 {
			out.ResourceValueMap = append(out.ResourceValueMap, &yarnpb.ResourceInformation{Key: new(name), Value: new(n), Units: new(""), Type: yarnpb.ResourceTypes_COUNTABLE.Enum()})
		}
	}
	add(gpusName, r.GetGpus())
	for _, name := range slices.Sorted(maps.Keys(r.GetCounts())) {
		add(name, r.Counts[name])
	}
	return out
}

// priorityOf follows MapReduce, whose numbers for VERY_LOW to VERY_HIGH are ours, with 0 for the default.
func priorityOf(p *yarnpb.Priority) api.Priority {
	return api.Priority(min(max(p.GetPriority(), 0), int32(api.Priority_VERY_HIGH)))
}

func priority[N ~int32](n N) *yarnpb.Priority { return &yarnpb.Priority{Priority: new(int32(n))} }

// labelled returns the constraint for a node label expression, which names one label.
func labelled(expression string) []*api.Constraint {
	if expression == "" {
		return nil
	}
	return []*api.Constraint{{Label: expression}}
}
