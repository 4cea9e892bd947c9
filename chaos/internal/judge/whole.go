package judge

import (
	"maps"
	"slices"

	"example.com/jobtracker/api"
	"example.com/jobtracker/chaos/internal/content"
	"example.com/jobtracker/chaos/internal/history"
)

// work indexes what tasks printed and left, the jobs that ran into the loss included.
type work struct {
	// reads has those under faults, and those after the loss.
	reads history.Reads
	// resultReadsOf holds those of the former, by their job's name.
	resultReadsOf map[string][]history.ResultRead
	// printsOf holds each attempt's, in order.
	printsOf map[string][]history.Print
	nodeOf   map[string]string
	// winners has the attempts that succeeded, by their job's name and their task's index.
	winners map[string]map[int64]string
}

func gatherWork(h *history.History) work {
	w := work{
		reads: h.Reads, resultReadsOf: map[string][]history.ResultRead{}, printsOf: map[string][]history.Print{},
		nodeOf: map[string]string{}, winners: map[string]map[int64]string{},
	}
	for _, read := range h.Reads.Results {
		w.resultReadsOf[read.Job] = append(w.resultReadsOf[read.Job], read)
	}
	jobs := h.Final.Jobs
	if loss := h.Loss; loss != nil {
		jobs = slices.Concat(jobs, loss.Jobs)
		w.reads = history.Reads{
			Logs: slices.Concat(h.Reads.Logs, loss.Reads.Logs), Results: slices.Concat(h.Reads.Results, loss.Reads.Results),
			Counters: slices.Concat(h.Reads.Counters, loss.Reads.Counters),
		}
	}
	for _, p := range h.Prints {
		w.printsOf[p.Attempt] = append(w.printsOf[p.Attempt], p)
	}
	for _, job := range jobs {
		w.winners[job.Name] = map[int64]string{}
		for _, task := range job.Tasks {
			for _, a := range task.Attempts {
				w.nodeOf[a.ID] = a.Node
				if a.Outcome == api.Attempt_SUCCEEDED {
					w.winners[job.Name][task.Index] = a.ID
				}
			}
		}
	}
	return w
}

func expected(source content.Source, offset, size int64) history.Bytes {
	bytes, _ := history.Digest(source.Part(offset, size)) // It never fails.
	return bytes
}

// wholeLogs demands the right bytes of every reading, and all of them of one that claims so. A task records each
// print after it, so one that was killed may have printed more than it says.
func wholeLogs(t *checker) {
	for _, read := range t.reads.Logs {
		if read.Got != expected(content.Log(read.Attempt, read.Stream), read.Offset, read.Got.Size) {
			t.fail(read.End, "the %d bytes that were read from byte %d of the %s of %s are not those that it printed", read.Got.Size, read.Offset, read.Stream, read.Attempt)
		}
		prints := t.printsOf[read.Attempt]
		if read.Error != "" || !read.ToEnd || len(prints) == 0 {
			continue
		}
		t.Examined++
		if reached, printed := read.Offset+read.Got.Size, prints[len(prints)-1].Bytes[read.Stream]; reached < printed {
			t.fail(read.End, "the %s of %s was given as whole at byte %d, and it printed %d", read.Stream, read.Attempt, reached, printed)
		}
	}
}

func wholeResults(t *checker) {
	for _, read := range t.reads.Results {
		listed := map[int64]bool{}
		for _, task := range read.Tasks {
			t.Examined++
			if listed[task.Index] {
				t.fail(read.End, "task %d of %s was listed twice", task.Index, read.Job)
			}
			listed[task.Index] = true
			if winners, known := t.winners[read.Job]; known && winners[task.Index] != task.Attempt {
				t.fail(read.End, "the results of %s were shown, and the winner of its task is %q", task.Attempt, winners[task.Index])
			}
			t.judgeFiles(read, task)
		}
		for _, index := range read.Succeeded {
			if read.Error == "" && !listed[index] {
				t.fail(read.End, "task %d of %s had succeeded, and a whole listing of results left it out", index, read.Job)
			}
		}
	}
}

func (t *checker) judgeFiles(read history.ResultRead, task history.TaskResults) {
	unseen := map[string]history.PlannedFile{}
	for _, planned := range t.Plans[read.Job].Files {
		unseen[planned.Path] = planned
	}
	for _, file := range task.Files {
		planned, known := unseen[file.Path]
		delete(unseen, file.Path)
		want := expected(content.File(task.Attempt, file.Path), 0, planned.Size)
		switch {
		case !known:
			t.fail(read.End, "%s of %s was listed twice, or is not a file that it made", file.Path, task.Attempt)
		case file.Listed != want || file.Declared != planned.Declared:
			t.fail(read.End, "%s of %s was listed wrongly, with %d bytes of digest %.12s (declared: %t)", file.Path, task.Attempt, file.Listed.Size, file.Listed.SHA256, file.Declared)
		case file.Error == "" && file.Got != want:
			t.fail(read.End, "the %d bytes that were read of %s are not the %d that %s left", file.Got.Size, file.Path, want.Size, task.Attempt)
		}
	}
	if len(unseen) > 0 && task.Lacks == "" {
		t.fail(read.End, "the results of %s were given as whole without %v", task.Attempt, slices.Sorted(maps.Keys(unseen)))
	}
}

func wholeCounters(t *checker) {
	for _, read := range t.reads.Counters {
		t.Examined++
		if want := t.Plans[read.Job].Counters; !maps.Equal(read.Counters, want) {
			t.fail(read.At, "%s succeeded with the counters %v, and its winners counted %v", read.Job, read.Counters, want)
		}
	}
}

func wholePipes(t *checker) {
	for _, pipe := range t.Pipes {
		if pipe.Got != expected(content.Input(pipe.Job), 0, pipe.Got.Size) {
			t.fail(pipe.End, "the %d bytes that came out of %s are not those that went in", pipe.Got.Size, pipe.Job)
		}
		if pipe.Error == "" {
			t.Examined++
		}
		if pipe.Error == "" && pipe.Got.Size != pipe.Size {
			t.fail(pipe.End, "%s exited with status 0 after %d bytes of %d", pipe.Job, pipe.Got.Size, pipe.Size)
		} else if pipe.Error != "" && !t.mayBreak(pipe) {
			t.fail(pipe.End, "%s broke after %d bytes, though its task was left alone: %s", pipe.Job, pipe.Got.Size, pipe.Error)
		}
	}
}

// mayBreak reports whether a pipe never began, or lost its task or its task's node. A failover or a node manager's restart is no cause.
func (f *facts) mayBreak(pipe history.Pipe) bool {
	jobs := f.named[pipe.Job]
	if pipe.Interrupted || pipe.Got.Size == 0 || len(jobs) == 0 {
		return true
	}
	return slices.ContainsFunc(f.attemptsOf[jobs[0].ID], func(a attempt) bool { return a.Outcome == api.Attempt_DRAINED || f.lost(a) })
}
