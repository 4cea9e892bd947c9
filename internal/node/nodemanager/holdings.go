package nodemanager

import (
	"math"
	"slices"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/wirepb"
)

// holdings is what an attempt takes of the node, or the sum for many.
type holdings struct {
	MilliCPUs   int64            `json:",omitempty"`
	MemoryBytes int64            `json:",omitempty"`
	GPUs        []int32          `json:",omitempty"`
	Counts      map[string]int64 `json:",omitempty"`
}

func milli(cpus float64) int64 { return int64(math.Round(cpus * 1000)) }

func holdingsOf(start *wirepb.Start) holdings {
	r := start.GetResources()
	return holdings{MilliCPUs: milli(r.GetCpus()), MemoryBytes: r.GetMemoryBytes(), GPUs: start.Gpus, Counts: r.GetCounts()}
}

func (h *holdings) add(other holdings) {
	h.MilliCPUs += other.MilliCPUs
	h.MemoryBytes += other.MemoryBytes
	h.GPUs = append(h.GPUs, other.GPUs...)
	for name, count := range other.Counts {
		if h.Counts == nil {
			h.Counts = map[string]int64{}
		}
		h.Counts[name] += count
	}
}

// admits reports whether more fits beside h. Counts that the node does not have belong to the cluster.
func (h *holdings) admits(more holdings, capacity *api.Resources) bool {
	for name, count := range more.Counts {
		if limit, ours := capacity.Counts[name]; ours && h.Counts[name]+count > limit {
			return false
		}
	}
	return h.MilliCPUs+more.MilliCPUs <= milli(capacity.Cpus) && h.MemoryBytes+more.MemoryBytes <= capacity.MemoryBytes &&
		!slices.ContainsFunc(more.GPUs, func(gpu int32) bool { return slices.Contains(h.GPUs, gpu) })
}
