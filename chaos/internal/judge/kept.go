package judge

import (
	"slices"

	"example.com/jobtracker/api"
	"example.com/jobtracker/chaos/internal/content"
	"example.com/jobtracker/chaos/internal/history"
)

// keptOutputs demands, after the loss, every declared output of every task that succeeded, and those other files that are owed.
func keptOutputs(t *checker) {
	if t.Loss == nil {
		return
	}
	if t.Loss.Error != "" {
		t.fail(t.Final.At, "the work could not be read after the loss of the nodes: %s", t.Loss.Error)
		return
	}
	shown, trouble := map[string]history.TaskResults{}, map[string]string{}
	for _, read := range t.Loss.Reads.Results {
		trouble[read.Job] = read.Error
		for _, task := range read.Tasks {
			shown[task.Attempt] = task
		}
	}
	for job, winners := range t.winners {
		for _, winner := range winners {
			for _, planned := range t.Plans[job].Files {
				if !planned.Declared && !t.owesOther(job, winner, planned.Path) {
					continue
				}
				t.Examined++
				if why := lackOf(planned, winner, shown[winner]); why != "" {
					t.fail(t.Loss.End, "%s succeeded, and its %s did not outlive node %s: %s %s", winner, planned.Path, t.nodeOf[winner], why, trouble[job])
				}
			}
		}
	}
}

// lackOf is empty if a file was read whole.
func lackOf(planned history.PlannedFile, winner string, shown history.TaskResults) string {
	i := slices.IndexFunc(shown.Files, func(file history.FileRead) bool { return file.Path == planned.Path })
	switch {
	case i < 0:
		return "it is not listed; " + shown.Lacks
	case shown.Files[i].Error != "":
		return shown.Files[i].Error
	case shown.Files[i].Got != expected(content.File(winner, planned.Path), 0, planned.Size):
		return "it has other bytes"
	}
	return ""
}

// owesOther reports whether a file that nobody declared has once been listed, or is owed as a log is, counted from when
// its task was first shown as succeeded.
func (f *facts) owesOther(job, winner, path string) bool {
	succeeded := f.Final.At
	for _, read := range f.resultReadsOf[job] {
		for _, task := range read.Tasks {
			if task.Attempt != winner {
				continue
			}
			if slices.ContainsFunc(task.Files, func(file history.FileRead) bool { return file.Path == path }) {
				return true
			}
			succeeded = min(succeeded, read.End)
		}
	}
	runs := f.mainRuns(winner)
	return len(runs) > 0 && f.storedUntil(f.nodeOf[winner], runs[0].Start) >= succeeded
}

// keptLogs demands, after the loss, all that was printed in time to reach the store.
func keptLogs(t *checker) {
	if t.Loss == nil || t.Loss.Error != "" {
		return
	}
	type log struct {
		attempt string
		stream  api.LogStream
	}
	reads := map[log]history.LogRead{}
	for _, read := range t.Loss.Reads.Logs {
		reads[log{read.Attempt, read.Stream}] = read
	}
	for attempt, prints := range t.printsOf {
		// The tracker lists only a task's latest attempts.
		node, listed := t.nodeOf[attempt]
		if !listed {
			continue
		}
		var owed history.Print
		until := t.storedUntil(node, prints[0].At)
		for _, p := range prints {
			if p.At <= until {
				owed = p
			}
		}
		for stream, size := range owed.Bytes {
			if size == 0 {
				continue
			}
			t.Examined++
			if read := reads[log{attempt, api.LogStream(stream)}]; read.Got.Size < size {
				t.fail(t.Loss.End, "%s had printed %d bytes of %s by %s, and only %d outlived node %s, which had the store in reach from %s on: %s",
					attempt, size, api.LogStream(stream), seconds(owed.At), read.Got.Size, node, seconds(until), read.Error)
			}
		}
	}
}

// storedUntil returns the time up to which the store must have what was written on a node, by an attempt that was alive at
// some time. That is the start of the last LogDelay for which the store was in reach without a break, before that node was
// next lost. Time for which the machine stood still does not count. It is negative if there was no such stretch.
func (f *facts) storedUntil(node string, alive history.Time) history.Time {
	end := f.Loss.Start
	for _, fault := range f.Faults {
		if slices.Contains(fault.Harmed, node) && fault.End >= alive {
			end = min(end, fault.Start)
		}
	}
	outages := f.outages(node)
	for {
		stretch := history.Span{Start: end - history.LogDelay, End: end}
		for _, stall := range slices.Backward(f.Stalls) {
			if overlap(stall, stretch) {
				stretch.Start -= min(stall.End, end) - stall.Start
			}
		}
		i := slices.IndexFunc(outages, func(outage history.Span) bool { return overlap(outage, stretch) })
		if i < 0 {
			return stretch.Start
		}
		end = outages[i].Start
	}
}

func overlap(a, b history.Span) bool { return a.Start < b.End && b.Start < a.End }

// outages returns the times for which the store may have been out of a node's reach: under a fault that touches that node
// or does not spare the store, with no leader, and for rejoinTime after either.
func (f *facts) outages(node string) []history.Span {
	outages := f.leaderless()
	for _, fault := range f.Faults {
		if !fault.SparesStore || slices.Contains(slices.Concat(fault.Silenced, fault.Harmed, fault.Hindered), node) {
			outages = append(outages, fault.Span)
		}
	}
	for i := range outages {
		outages[i].End += rejoinTime
	}
	return outages
}

// leaderless returns the times from the last sight of one leader to the first of the next, up to the loss.
func (f *facts) leaderless() (spans []history.Span) {
	var leader history.Role
	var since history.Time
	leads := false
	for _, role := range f.Roles {
		if leads && role.Server == leader.Server && role.State != "leader" {
			leads, since = false, role.At
		} else if role.State == "leader" && role.Term >= leader.Term {
			if leads {
				since = role.At
			}
			spans = append(spans, history.Span{Start: since, End: role.At})
			leads, leader = true, role
		}
	}
	if !leads {
		spans = append(spans, history.Span{Start: since, End: max(since, f.Loss.Start)})
	}
	return spans
}
