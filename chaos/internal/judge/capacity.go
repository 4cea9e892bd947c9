package judge

import (
	"cmp"
	"math"
	"slices"

	"example.com/jobtracker/chaos/internal/history"
)

// tolerance absorbs rounding in sums of fractional CPUs.
const tolerance = 1e-6

// capacity adds up the tasks that, by their own account, ran at the same instant.
func capacity(t *checker) {
	onNode, inQueue, inJob := map[string][]attempt{}, map[string][]attempt{}, map[*history.Job][]attempt{}
	for _, a := range t.attempts {
		if a.run == nil || t.writtenOff(a) {
			continue
		}
		t.Examined++
		onNode[a.Node] = append(onNode[a.Node], a)
		plan := t.Plans[a.job.Name]
		if plan.MaxParallel > 0 {
			inJob[a.job] = append(inJob[a.job], a)
		}
		// Nobody can say which queue a moved job was in at a given instant.
		if t.first(a.job.Name, func(op *history.Op) bool { return op.Change != nil && op.Change.Queue != "" }) == nil {
			inQueue[plan.Queue] = append(inQueue[plan.Queue], a)
		}
	}
	for node, attempts := range onNode {
		atEachStart(attempts, func(a attempt, running []attempt) {
			if used := t.cpus(running); used > t.Setup.NodeCPUs+tolerance {
				t.fail(a.run.Start, "with %s, tasks of %v CPUs ran on node %s, which has %v", a.ID, used, node, t.Setup.NodeCPUs)
			}
		})
	}
	for queue, attempts := range inQueue {
		atEachStart(attempts, func(a attempt, running []attempt) {
			// The last of them to be placed was checked against the maximum of that moment, which came
			// after all their submissions.
			var since history.Time
			for _, other := range running {
				since = max(since, t.submitted(other.job.Name))
			}
			if used, limit := t.cpus(running), t.highestMaximum(queue, since, a.run.Start); used > limit+tolerance {
				t.fail(a.run.Start, "with %s, tasks of %v CPUs ran in queue %s, whose maximum was %v", a.ID, used, queue, limit)
			}
		})
	}
	for job, attempts := range inJob {
		atEachStart(attempts, func(a attempt, running []attempt) {
			if limit := t.Plans[job.Name].MaxParallel; int64(len(running)) > limit {
				t.fail(a.run.Start, "%d tasks of %s ran at once, and it allows %d", len(running), job.ID, limit)
			}
		})
	}
	for _, op := range t.answered(history.ReadStatus) {
		t.Examined++
		for node, used := range op.Status.UsedCPUs {
			if used > t.Setup.NodeCPUs+tolerance {
				t.fail(op.Return, "the tracker had %v CPUs placed on node %s, which has %v", used, node, t.Setup.NodeCPUs)
			}
		}
	}
}

func atEachStart(attempts []attempt, visit func(started attempt, running []attempt)) {
	slices.SortFunc(attempts, func(a, b attempt) int { return cmp.Compare(a.run.Start, b.run.Start) })
	var running []attempt
	for _, a := range attempts {
		running = append(slices.DeleteFunc(running, func(other attempt) bool { return other.run.End <= a.run.Start }), a)
		visit(a, running)
	}
}

func (f *facts) cpus(attempts []attempt) (sum float64) {
	for _, a := range attempts {
		if plan := f.Plans[a.job.Name]; a.task.Stage == containerStage {
			sum += plan.ContainerCPUs
		} else {
			sum += plan.CPUs
		}
	}
	return sum
}

// highestMaximum returns the highest maximum that a queue can have had at any moment between two times.
func (f *facts) highestMaximum(queue string, from, to history.Time) float64 {
	// Whatever was acknowledged before a later change began, and that change was acknowledged by then, is gone.
	replacedBefore := history.Time(math.MinInt64)
	for _, op := range f.ofKind[history.ApplyQueues] {
		if op.Outcome == history.OK && op.Return < from {
			replacedBefore = max(replacedBefore, op.Call)
		}
	}
	if replacedBefore == math.MinInt64 {
		return math.Inf(1)
	}
	var highest float64
	for _, op := range f.ofKind[history.ApplyQueues] {
		if op.Call <= to && (op.Outcome == history.Unknown || op.Outcome == history.OK && op.Return >= replacedBefore) {
			highest = max(highest, cmp.Or(op.Queues.MaxCPUs[queue], math.Inf(1)))
		}
	}
	return highest
}
