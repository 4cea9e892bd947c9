package present

import (
	"fmt"
	"math"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/model/describe"
	"example.com/jobtracker/internal/model/resource"
	"example.com/jobtracker/internal/model/statepb"
)

const (
	// shortestAdvisedRun keeps advice off jobs that hold their room too briefly for its size to matter.
	shortestAdvisedRun = 3 * time.Second
	// A suggestion is half as much again as the peak, and is made only if the job asked for twice that.
	headroom = 1.5
	farMore  = 2
	// Less is not worth a change.
	leastSpareMemory   = 512 << 20
	leastSpareMilliCPU = 1000

	leastSuggestedMemory = 128 << 20
)

// advise says which stages of an ended job asked for far more than any of their attempts used.
func advise(job *statepb.Job) (all []*api.Advice) {
	if !job.Status.State.Ended() {
		return nil
	}
	for i, stage := range job.Status.Stages {
		if !showsItsNeeds(job, int32(i)) {
			continue
		}
		name := job.Profile.Plan[i].Name
		streaming := job.Profile.Spec.GetStreaming() != nil
		if advice := adviseOnCPUs(name, stage, streaming); advice != nil {
			all = append(all, advice)
		}
		if advice := adviseOnMemory(name, stage, streaming); advice != nil {
			all = append(all, advice)
		}
	}
	return all
}

// showsItsNeeds reports whether a stage's peaks stand for all of its tasks. One that failed or was stopped might have needed more.
func showsItsNeeds(job *statepb.Job, i int32) bool {
	stage, properties := job.Status.Stages[i], fsm.Properties(job, i)
	// An application's framework chooses its sizes.
	if properties.Bookkeeping || properties.Master || properties.OnRequest {
		return false
	}
	return stage.Succeeded == stage.Tasks && stage.Peaks.GetRunMillis() >= shortestAdvisedRun.Milliseconds() && !stage.Peaks.RanOutOfMemory
}

// subject names the tasks of a stage, and the one of them that used most.
func subject(name string, stage *statepb.StageStatus) (each, most string) {
	if stage.Tasks == 1 {
		return "the " + name, "it"
	}
	return "each " + name, "the busiest"
}

func adviseOnCPUs(name string, stage *statepb.StageStatus, streaming bool) *api.Advice {
	wanted := headroom * float64(stage.Peaks.MilliCpu) / 1000
	suggested := max(math.Ceil(wanted), 1)
	if !streaming && wanted < 2 {
		suggested = max(math.Ceil(2*wanted)/2, 0.5)
	}
	asked, used := float64(stage.MilliCpu)/1000, float64(stage.Peaks.MilliCpu)/1000
	if asked < farMore*suggested || 1000*(asked-suggested) < leastSpareMilliCPU {
		return nil
	}
	option := "--cpus " + describe.Number(suggested)
	if streaming {
		option = fmt.Sprintf("-D mapreduce.%s.cpu.vcores=%.0f", name, suggested)
	}
	each, most := subject(name, stage)
	return &api.Advice{
		Stage: name, Resource: resource.CPUs, Asked: asked, Used: used, Suggested: suggested, Option: option,
		Text: fmt.Sprintf("%s asked for %s CPUs, and %s used %.2f on average; next time ask for %s", each, describe.Number(asked), most, used, option),
	}
}

func adviseOnMemory(name string, stage *statepb.StageStatus, streaming bool) *api.Advice {
	asked, used := stage.MemoryBytes, stage.Peaks.MemoryBytes
	if used == 0 || used > asked { // 0 is not measured
		return nil
	}
	suggested := roundMemory(int64(headroom * float64(used)))
	if asked < farMore*suggested || asked-suggested < leastSpareMemory {
		return nil
	}
	option := fmt.Sprintf("--memory %dM", suggested>>20)
	if streaming {
		option = fmt.Sprintf("-D mapreduce.%s.memory.mb=%d", name, suggested>>20)
	} else if suggested%(1<<30) == 0 {
		option = fmt.Sprintf("--memory %dG", suggested>>30)
	}
	each, most := subject(name, stage)
	return &api.Advice{
		Stage: name, Resource: resource.Memory, Asked: float64(asked), Used: float64(used), Suggested: float64(suggested), Option: option,
		Text: fmt.Sprintf("%s asked for %s of memory, and %s used %s at most; next time ask for %s", each, units.Bytes(asked), most, units.Bytes(used), option),
	}
}

// roundMemory rounds up to a size that people would type.
func roundMemory(bytes int64) int64 {
	unit := int64(leastSuggestedMemory)
	if bytes > 2<<30 {
		unit = 1 << 30
	}
	return (bytes + unit - 1) / unit * unit
}
