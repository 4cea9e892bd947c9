package judge

import (
	"math"
	"slices"

	"example.com/jobtracker/api"
	"example.com/jobtracker/chaos/internal/history"
	"example.com/jobtracker/internal/model/ids"
)

const masterStage, containerStage = "master", "container"

// applications holds what masters asked and were told against what the tracker lists and what really ran.
func applications(t *checker) {
	t.Examined = len(t.MasterCalls)
	for _, a := range t.attempts {
		if a.task.Stage == masterStage {
			t.judgeNotices(a)
			t.judgeFence(a)
		} else if a.task.Stage == containerStage && a.ID != a.task.Attempts[0].ID {
			t.fail(t.when(a), "container %d of %s was tried again, as %s", a.task.Index, a.job.ID, a.ID)
		}
	}
	for i := range t.Final.Jobs {
		if job := &t.Final.Jobs[i]; t.Plans[job.Name].ContainerCPUs > 0 {
			t.judgeFinish(job)
		}
	}
}

// numberOf returns an attempt's number. A container has that of the master that asked for it.
func numberOf(attemptID string) int32 {
	id, _ := ids.ParseAttempt(attemptID)
	return id.Number
}

// containersOf returns those that the tracker granted to one attempt of a master, in the order of the grants.
func (f *facts) containersOf(master attempt) []attempt {
	return slices.DeleteFunc(slices.Clone(f.attemptsOf[master.job.ID]), func(a attempt) bool {
		return a.task.Stage != containerStage || numberOf(a.ID) != numberOf(master.ID)
	})
}

func (t *checker) judgeNotices(master attempt) {
	unreported, running := t.containersOf(master), map[string]attempt{}
	// An ask counts from the grants that its master had heard of, and one in doubt may land at any time.
	granted, asked := map[string]int64{}, map[string]int64{}
	for _, call := range t.callsBy[master.ID] {
		for ask, count := range call.Asks {
			asked[ask] = max(asked[ask], granted[ask]+count)
		}
		for _, c := range call.Granted {
			if len(unreported) == 0 || unreported[0].ID != c.Attempt || unreported[0].Node != c.Node {
				t.fail(call.Return, "%s was granted %s on %s, which is not the next of its containers: a grant was repeated, skipped or made up", master.ID, c.Attempt, c.Node)
				return
			}
			running[c.Attempt], unreported = unreported[0], unreported[1:]
			granted[c.Ask]++
			if granted[c.Ask] > asked[c.Ask] {
				t.fail(call.Return, "%s was granted %d containers for its ask %q, and had asked for %d", master.ID, granted[c.Ask], c.Ask, asked[c.Ask])
			}
		}
		for _, c := range call.Ended {
			if a, ok := running[c.Attempt]; ok {
				t.judgeEnd(call, c, a)
			} else {
				t.fail(call.Return, "%s heard of the end of %s twice, or before its grant", master.ID, c.Attempt)
			}
			delete(running, c.Attempt)
		}
	}
	var open int64
	for ask, count := range asked {
		open += max(count-granted[ask], 0)
	}
	if int64(len(unreported)) > open {
		t.fail(t.when(unreported[open]), "%s had %d containers beside those that it heard of, and had asked for %d more", master.ID, len(unreported), open)
	}
}

func (t *checker) judgeEnd(call *history.MasterCall, notice history.Container, a attempt) {
	if notice.Outcome != a.Outcome || notice.Outcome == api.Attempt_RUNNING {
		t.fail(call.Return, "%s heard that %s ended as %s, and it is listed as %s", call.Attempt, a.ID, notice.Outcome, a.Outcome)
	}
	if a.run != nil && a.run.End > call.Return && !t.writtenOff(a) {
		t.fail(a.run.End, "%s was alive at %s, after its master had heard of its end at %s", a.ID, seconds(a.run.End), seconds(call.Return))
	}
}

// judgeFence demands that calls in a master's name are refused once its attempt is over, and for no other reason.
func (t *checker) judgeFence(master attempt) {
	over, because := history.Time(math.MaxInt64), ""
	overBy := func(at history.Time, reason string) {
		if at < over {
			over, because = at, reason
		}
	}
	for _, later := range t.attemptsOf[master.job.ID] {
		if later.task == master.task && later.run != nil && numberOf(later.ID) > numberOf(master.ID) {
			overBy(later.run.Start, later.ID+" had taken its place")
		}
	}
	for _, op := range t.opsOn[master.job.Name] {
		// A kill does not stop a master that has finished its application.
		if op.Kind == history.Kill && op.Outcome == history.OK && master.job.State == api.Job_KILLED {
			overBy(op.Return, "its job had been killed")
		}
	}
	calls := t.callsBy[master.ID]
	for _, call := range calls {
		if call.Reason == api.Error_WRONG_STATE {
			overBy(call.Return, "it had been told to exit")
		}
	}
	for _, call := range calls {
		if call.Outcome == history.OK && call.Call > over {
			t.fail(call.Return, "the %s of %s at %s was accepted, though %s at %s", call.Kind, master.ID, seconds(call.Call), because, seconds(over))
		} else if call.Outcome == history.Refused && call.Reason != api.Error_WRONG_STATE {
			t.fail(call.Return, "the %s of %s was refused as %s: %s", call.Kind, master.ID, call.Reason, call.Error)
		}
	}
}

// judgeFinish holds an application's outcome to its master's word.
func (t *checker) judgeFinish(job *history.Job) {
	var saidSo bool
	masters := slices.DeleteFunc(slices.Clone(t.attemptsOf[job.ID]), func(a attempt) bool { return a.task.Stage != masterStage })
	for i, master := range masters {
		for _, call := range t.callsBy[master.ID] {
			if call.Kind != history.Finish || call.Outcome == history.Refused {
				continue
			}
			saidSo = saidSo || call.State == job.State
			if call.Outcome == history.OK && job.State.Ended() && job.State != call.State {
				t.fail(call.Return, "%s finished its application as %s, and %s is %s", master.ID, call.State, job.ID, job.State)
			} else if call.Outcome == history.OK && i < len(masters)-1 {
				t.fail(call.Return, "%s finished its application, and was tried again", master.ID)
			}
		}
		if master.Outcome == api.Attempt_SUCCEEDED && !t.finished(master.ID) {
			t.fail(t.when(master), "%s counts as a success, and never finished its application", master.ID)
		}
	}
	if job.State == api.Job_SUCCEEDED && !saidSo {
		t.fail(t.submitted(job.Name), "%s succeeded, and no master said so", job.ID)
	}
}

// finished is never in doubt for a master that exited with status 0, which first records the answer.
func (f *facts) finished(masterID string) bool {
	return slices.ContainsFunc(f.callsBy[masterID], func(call *history.MasterCall) bool {
		return call.Kind == history.Finish && call.Outcome == history.OK
	})
}

// stoppedWithCause reports whether a container that was stopped may have been released, or have gone with its master or its application.
func (f *facts) stoppedWithCause(container attempt) bool {
	id, _ := ids.ParseAttempt(container.ID)
	master := ids.Attempt{Job: id.Job, Stage: masterStage[0], Number: id.Number}.String()
	for _, call := range f.callsBy[master] {
		if slices.Contains(call.Release, container.task.Index) {
			return true
		}
		// Of the other two a master hears nothing.
		if slices.ContainsFunc(call.Ended, func(c history.Container) bool { return c.Attempt == container.ID }) {
			return false
		}
	}
	return true
}
