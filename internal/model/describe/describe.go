// Package describe puts the API's values into the words that commands, pages and refusals share.
package describe

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/model/tag"
)

// Number writes a value to at most three decimals.
func Number(value float64) string {
	return strconv.FormatFloat(math.Round(value*1000)/1000, 'f', -1, 64)
}

// Percent rounds down, so that only what is complete is at 100%.
func Percent(fraction float64) string { return fmt.Sprintf("%d%%", int(100*fraction+1e-9)) }

// Plural writes a count with its noun, such as "2 jobs".
func Plural[N int | int32 | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Resources writes what is not zero, such as "2 CPUs, 4 GiB, licence=1".
func Resources(r *api.Resources) string {
	var parts []string
	if cpus := r.GetCpus(); cpus == 1 {
		parts = append(parts, "1 CPU")
	} else if cpus > 0 {
		parts = append(parts, Number(cpus)+" CPUs")
	}
	if r.GetMemoryBytes() > 0 {
		parts = append(parts, units.Bytes(r.MemoryBytes))
	}
	if r.GetGpus() > 0 {
		parts = append(parts, Plural(r.Gpus, "GPU"))
	}
	for _, name := range slices.Sorted(maps.Keys(r.GetCounts())) {
		parts = append(parts, fmt.Sprintf("%s=%d", name, r.Counts[name]))
	}
	return strings.Join(parts, ", ")
}

// Constraints writes each as it is typed, such as "disk=ssd and zone!=a,b".
func Constraints(constraints []*api.Constraint) string {
	parts := make([]string, len(constraints))
	for i, c := range constraints {
		not := ""
		if c.Operator != api.Constraint_IN {
			not = "!"
		}
		parts[i] = not + c.Label
		if len(c.Values) > 0 {
			parts[i] = c.Label + not + "=" + strings.Join(c.Values, ",")
		}
	}
	return strings.Join(parts, " and ")
}

// Tags writes a job's tags, and then those of its application.
func Tags(job *api.Job) string {
	return strings.Join(append(tag.List(job.GetSpec().GetTags()), job.GetApplication().GetTags()...), ", ")
}

// Kind names the kind of a spec, as Job.kind does.
func Kind(spec *api.JobSpec) string {
	switch {
	case spec.GetWorkflow() != nil:
		return "workflow"
	case spec.GetArray() != nil:
		return "array"
	case spec.GetStreaming() != nil:
		return "streaming"
	case spec.GetApplication() != nil:
		return "application"
	}
	return "command"
}

// IsWork tells the stages that run a user's code from those that only prepare and publish.
func IsWork(stage string) bool { return stage != "setup" && stage != "cleanup" }

// Work adds up a job's stages of work.
func Work(job *api.Job) *api.Stage {
	sum := &api.Stage{}
	for _, s := range job.GetStages() {
		if IsWork(s.Name) {
			sum.Tasks += s.Tasks
			sum.Running += s.Running
			sum.Succeeded += s.Succeeded
			sum.Failed += s.Failed
			sum.Killed += s.Killed
			sum.Attempts += s.Attempts
		}
	}
	return sum
}
