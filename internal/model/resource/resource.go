// Package resource does exact arithmetic on CPUs, memory, GPUs and named counts.
package resource

import (
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/units"
)

// The names of the resources that every node has. No count may take one of them.
const (
	CPUs   = "cpus"
	Memory = "memory"
	GPUs   = "gpus"
)

// The most that one task or node may state. Sums over a million of them fit an int64.
const (
	maxCPUs   = 1_000_000
	maxMemory = 1 << 50
	// MaxGPUs is the most GPUs of one task or node.
	MaxGPUs  = 64
	maxCount = 1 << 40
	maxNames = 32
)

// Amount is a value; its methods never change it.
type Amount struct {
	MilliCPU int64
	Memory   int64
	GPUs     int64
	// Counts is sorted by name and holds no zero.
	Counts []Count
}

// Count is so many of a named resource.
type Count struct {
	Name string
	N    int64
}

// FromAPI converts resources that have passed Check.
func FromAPI(r *api.Resources) Amount {
	a := Amount{MilliCPU: int64(math.Round(r.GetCpus() * 1000)), Memory: r.GetMemoryBytes(), GPUs: r.GetGpus()}
	if len(r.GetCounts()) > 0 {
		for _, name := range slices.Sorted(maps.Keys(r.Counts)) {
			if n := r.Counts[name]; n != 0 {
				a.Counts = append(a.Counts, Count{name, n})
			}
		}
	}
	return a
}

// Check says what is wrong with the resources of one task or node.
func Check(r *api.Resources) error {
	if r.GetGpus() > MaxGPUs {
		return fmt.Errorf("gpus must be from 0 to %d, not %d", MaxGPUs, r.GetGpus())
	}
	return CheckTotal(r)
}

// CheckTotal is Check for a sum over nodes.
func CheckTotal(r *api.Resources) error {
	switch cpus := r.GetCpus(); {
	case cpus != 0 && !(cpus >= 0.001 && cpus <= maxCPUs):
		return fmt.Errorf("cpus must be from 0.001 to %d, not %v", maxCPUs, cpus)
	case r.GetMemoryBytes() < 0 || r.GetMemoryBytes() > maxMemory:
		return fmt.Errorf("memory must be from 0 to %s, not %s", units.Bytes(maxMemory), units.Bytes(r.GetMemoryBytes()))
	case r.GetGpus() < 0 || r.GetGpus() > maxCount:
		return fmt.Errorf("gpus cannot be %d", r.GetGpus())
	case len(r.GetCounts()) > maxNames:
		return fmt.Errorf("%d named resources are more than the limit of %d", len(r.GetCounts()), maxNames)
	case len(r.GetCounts()) == 0:
		return nil // Sorting even no names would allocate, twice for each job.
	}
	for _, name := range slices.Sorted(maps.Keys(r.GetCounts())) {
		if name == "" || len(name) > 64 || name == CPUs || name == Memory || name == GPUs {
			return fmt.Errorf("%.64q cannot name a counted resource; use 1 to 64 characters, and not cpus, memory or gpus", name)
		}
		if n := r.Counts[name]; n < 0 || n > maxCount {
			return fmt.Errorf("the count of %q must be from 0 to %d, not %d", name, int64(maxCount), n)
		}
	}
	return nil
}

// API is the inverse of FromAPI.
func (a Amount) API() *api.Resources {
	r := &api.Resources{Cpus: float64(a.MilliCPU) / 1000, MemoryBytes: a.Memory, Gpus: a.GPUs}
	if len(a.Counts) > 0 {
		r.Counts = make(map[string]int64, len(a.Counts))
		for _, c := range a.Counts {
			r.Counts[c.Name] = c.N
		}
	}
	return r
}

// Plus returns a + n×b.
func (a Amount) Plus(b Amount, n int64) Amount {
	sum := Amount{a.MilliCPU + n*b.MilliCPU, a.Memory + n*b.Memory, a.GPUs + n*b.GPUs, a.Counts}
	if len(b.Counts) == 0 || n == 0 {
		return sum
	}
	sum.Counts = slices.Clone(a.Counts)
	for _, c := range b.Counts {
		i, found := slices.BinarySearchFunc(sum.Counts, c.Name, func(c Count, name string) int { return strings.Compare(c.Name, name) })
		if !found {
			sum.Counts = slices.Insert(sum.Counts, i, Count{Name: c.Name})
		}
		sum.Counts[i].N += n * c.N
		if sum.Counts[i].N == 0 {
			sum.Counts = slices.Delete(sum.Counts, i, i+1)
		}
	}
	if len(sum.Counts) == 0 {
		sum.Counts = nil
	}
	return sum
}

// Max returns the larger of each resource.
func (a Amount) Max(b Amount) Amount {
	larger := Amount{max(a.MilliCPU, b.MilliCPU), max(a.Memory, b.Memory), max(a.GPUs, b.GPUs), a.Counts}
	for _, c := range b.Counts {
		if more := c.N - a.Get(c.Name); more > 0 {
			larger = larger.Plus(Amount{Counts: []Count{{c.Name, more}}}, 1)
		}
	}
	return larger
}

// Percent returns a part of the CPUs, memory and GPUs, rounded down.
func (a Amount) Percent(percent float64) Amount {
	// A product and a quotient round alike on every processor, and replicas must agree.
	part := func(n int64) int64 { return int64(float64(n) * math.Round(percent*1000) / 100_000) }
	return Amount{MilliCPU: part(a.MilliCPU), Memory: part(a.Memory), GPUs: part(a.GPUs)}
}

// Get returns one resource by name; CPUs are in thousandths.
func (a Amount) Get(name string) int64 {
	switch name {
	case CPUs:
		return a.MilliCPU
	case Memory:
		return a.Memory
	case GPUs:
		return a.GPUs
	}
	for _, c := range a.Counts {
		if c.Name == name {
			return c.N
		}
	}
	return 0
}

// All yields the resources that are not zero.
func (a Amount) All() iter.Seq2[string, int64] {
	return func(yield func(string, int64) bool) {
		for _, c := range [...]Count{{CPUs, a.MilliCPU}, {Memory, a.Memory}, {GPUs, a.GPUs}} {
			if c.N != 0 && !yield(c.Name, c.N) {
				return
			}
		}
		for _, c := range a.Counts {
			if !yield(c.Name, c.N) {
				return
			}
		}
	}
}

// IsZero reports whether a is nothing.
func (a Amount) IsZero() bool {
	return a.MilliCPU == 0 && a.Memory == 0 && a.GPUs == 0 && len(a.Counts) == 0
}

// Equal reports whether a and b are the same.
func (a Amount) Equal(b Amount) bool {
	return a.MilliCPU == b.MilliCPU && a.Memory == b.Memory && a.GPUs == b.GPUs && slices.Equal(a.Counts, b.Counts)
}

// Short names the first resource that a needs more of than free has, or is empty.
func (a Amount) Short(free Amount) string {
	switch {
	case a.MilliCPU > max(free.MilliCPU, 0):
		return CPUs
	case a.Memory > max(free.Memory, 0):
		return Memory
	case a.GPUs > max(free.GPUs, 0):
		return GPUs
	}
	for _, c := range a.Counts {
		if c.N > free.Get(c.Name) {
			return c.Name
		}
	}
	return ""
}

// Fits reports whether free has all that a needs.
func (a Amount) Fits(free Amount) bool { return a.Short(free) == "" }

// Share is the largest part that a is of any resource in total: its dominant share.
func (a Amount) Share(total Amount) float64 {
	var share float64
	for name, n := range a.All() {
		if whole := total.Get(name); whole > 0 {
			share = max(share, float64(n)/float64(whole))
		}
	}
	return share
}

// Describe writes so much of one resource, such as "1.5 CPUs" or "2 GiB of memory".
func Describe(name string, n int64) string {
	switch {
	case name == CPUs && n == 1000:
		return "1 CPU"
	case name == CPUs:
		return strconv.FormatFloat(float64(n)/1000, 'f', -1, 64) + " CPUs"
	case name == Memory:
		return units.Bytes(n) + " of memory"
	case name == GPUs && n == 1:
		return "1 GPU"
	case name == GPUs:
		return fmt.Sprintf("%d GPUs", n)
	}
	return fmt.Sprintf("%d %s", n, name)
}

func (a Amount) String() string {
	var parts []string
	for name, n := range a.All() {
		parts = append(parts, Describe(name, n))
	}
	if len(parts) == 0 {
		return "nothing"
	}
	return strings.Join(parts, ", ")
}
