package judge

import (
	"cmp"
	"slices"

	"example.com/jobtracker/api"
	"example.com/jobtracker/chaos/internal/history"
	"example.com/jobtracker/internal/model/ids"
)

// acknowledged returns the submissions that were answered with a job, by the time of the answer.
func (f *facts) acknowledged() []*history.Op { return f.answered(history.Submit) }

func (f *facts) answered(kind history.Kind) []*history.Op {
	ops := slices.DeleteFunc(slices.Clone(f.ofKind[kind]), func(op *history.Op) bool { return op.Outcome != history.OK })
	slices.SortStableFunc(ops, func(a, b *history.Op) int { return cmp.Compare(a.Return, b.Return) })
	return ops
}

func durability(t *checker) {
	owners := map[string]string{}
	for _, op := range t.acknowledged() {
		if owner, seen := owners[op.ID]; seen {
			if owner != op.Job {
				t.fail(op.Return, "%s was given to %s, and then to %s", op.ID, owner, op.Job)
			}
			continue
		}
		owners[op.ID] = op.Job
		if t.Final.Status == nil {
			continue
		}
		t.Examined++
		if !slices.ContainsFunc(t.named[op.Job], func(job *history.Job) bool { return job.ID == op.ID }) {
			t.fail(op.Return, "%s was acknowledged as %s, and is gone", op.Job, op.ID)
		}
	}
}

func deduplication(t *checker) {
	t.Examined = len(t.ofKind[history.Submit])
	known, made := map[string]string{}, map[string]bool{}
	for _, op := range t.acknowledged() {
		if id, seen := known[op.Job]; seen && id != op.ID {
			t.fail(op.Return, "%s was acknowledged as %s, and its repeat as %s", op.Job, id, op.ID)
		} else if made[op.Job] && !op.Duplicate {
			t.fail(op.Return, "two submissions of %s were each told that they had made it", op.Job)
		}
		known[op.Job], made[op.Job] = op.ID, made[op.Job] || !op.Duplicate
	}
	for name, jobs := range t.named {
		if len(jobs) > 1 {
			t.fail(t.submitted(name), "%s exists %d times, as %s and %s", name, len(jobs), jobs[0].ID, jobs[1].ID)
		}
		// What may have made a schedule's job is for the check on slots.
		if !t.mayHave(name, history.Submit) && t.Plans[name].Schedule == "" {
			t.fail(t.submitted(name), "%s exists as %s, though its submitter was told that nothing had changed", name, jobs[0].ID)
		}
	}
}

func counters(t *checker) {
	var surely, possibly []history.Time
	for name, ops := range t.opsOn {
		var acknowledged, sent []history.Time
		for _, op := range ops {
			if op.Kind == history.Submit && op.Possible() {
				sent = append(sent, op.Call)
				if op.Outcome == history.OK {
					acknowledged = append(acknowledged, op.Return)
				}
			}
		}
		for range 1 + len(t.Plans[name].Steps) {
			if len(sent) > 0 {
				possibly = append(possibly, sent[0])
			}
			if len(acknowledged) > 0 {
				surely = append(surely, slices.Min(acknowledged))
			}
		}
	}
	scheduled := t.additionsBySchedules()
	slices.Sort(surely)
	slices.Sort(possibly)
	for _, op := range t.answered(history.ReadStatus) {
		if len(t.Schedules) > 0 && (t.Final.Status == nil || op.Status.LastEvent > uint64(len(t.events))) {
			continue // Nothing says how many jobs they had made, which fails other checks.
		}
		t.Examined++
		least, _ := slices.BinarySearch(surely, op.Call)
		most, _ := slices.BinarySearch(possibly, op.Return+1)
		bySchedules, _ := slices.BinarySearch(scheduled, op.Status.LastEvent+1)
		least, most = least+bySchedules, most+bySchedules
		if n := op.Status.Submissions; n < int64(least) || n > int64(most) {
			t.fail(op.Return, "%s read a count of %d submissions, when there were from %d to %d", op.Client, n, least, most)
		}
	}
	if status := t.Final.Status; status != nil {
		t.Examined++
		// Each step counts as a job, but a workflow is accepted once.
		jobs, steps := int64(len(t.Final.Jobs)), int64(0)
		for _, own := range t.stepsOf {
			steps += int64(len(own))
		}
		if status.Submissions != jobs || status.Accepted != jobs-steps || t.Final.QueueSubmissions != jobs {
			t.fail(t.Final.At, "there are %d jobs, %d of them steps, but %d submissions are counted, %d as accepted and %d by the queues",
				jobs, steps, status.Submissions, status.Accepted, t.Final.QueueSubmissions)
		}
	}
}

// additionsBySchedules returns, in order, the numbers of the events that added the jobs which no client submitted.
func (f *facts) additionsBySchedules() (sequences []uint64) {
	for _, job := range f.Final.Jobs {
		if events := f.eventsOf[job.ID]; len(events) > 0 && f.Plans[job.Name].Schedule != "" {
			sequences = append(sequences, events[0].Sequence)
		}
	}
	slices.Sort(sequences)
	return sequences
}

// neverFalls checks a number that only grows: a call must not see less than one that returned before it began.
// The calls come in the order of their answers.
func (t *checker) neverFalls(ops []*history.Op, what string, number func(*history.Op) uint64) {
	highest := make([]*history.Op, len(ops))
	for i, op := range ops {
		highest[i] = op
		if i > 0 && number(highest[i-1]) > number(op) {
			highest[i] = highest[i-1]
		}
		before, _ := slices.BinarySearchFunc(ops[:i], op.Call, func(op *history.Op, at history.Time) int { return cmp.Compare(op.Return, at) })
		if before > 0 && number(highest[before-1]) > number(op) {
			t.fail(op.Return, "%s was given %s %d, after %s had been given %d", op.Client, what, number(op), highest[before-1].Client, number(highest[before-1]))
		}
	}
}

func sequenceOf(op *history.Op) uint64 {
	id, _ := ids.ParseJob(op.ID)
	return id.Seq
}

func credentials(t *checker) {
	for _, op := range t.Unauthenticated {
		if op.Outcome != history.OK && op.Outcome != history.Refused {
			continue
		}
		// Any other refusal shows that the call got past the door.
		t.Examined++
		if op.Reason != api.Error_UNAUTHENTICATED {
			t.fail(op.Return, "a %s by %s, who has no good token, was let in: %s %s", op.Kind, op.Client, op.Outcome, op.Error)
		}
	}
	for _, op := range t.Ops {
		if op.Reason == api.Error_UNAUTHENTICATED {
			t.fail(op.Return, "a %s by %s was refused, though its token is good: %s", op.Kind, op.Client, op.Error)
		}
	}
}
