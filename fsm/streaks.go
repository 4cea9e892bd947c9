package fsm

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm/sentence"
	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/model/describe"
	"example.com/jobtracker/internal/model/statepb"
)

// A user's failures are a node's doing when there are several, the same programs have meanwhile succeeded
// elsewhere, and the rate at which those programs fail elsewhere cannot explain so many. That rate counts
// only nodes on which the program has also succeeded, so two broken nodes do not excuse each other.
const (
	// longStreak is the fewest failures that can take a node out. The scheduler tries such a program elsewhere.
	longStreak = 5
	// matchesNeeded is how many successes elsewhere must follow. Each of the first maxMatches has the node judged again.
	matchesNeeded, maxMatches = 3, 32
	// chance is how seldom a program may have such a streak on sound nodes.
	chance = 0.002
	// failuresPerSuccess keeps a streak going on a node where a task succeeds now and then.
	failuresPerSuccess = 4
	// faultsInARow is how many attempts a node may say it cannot run. They need no success elsewhere.
	faultsInARow = 10

	// Up to maxAvoided nodes are avoided while the job has tasks running. If it has none, it waits
	// for another node only for avoidFor, and only if the program has failed on no more than two.
	maxAvoided, maxAvoidedWhileIdle = 16, 2
	avoidFor                        = minute
	// A long streak has to outlast the tasks that may match it.
	shortStreakLife, longStreakLife = 10 * minute, day
	// maxRefunds bounds a streak's record, and maxJudgedStreaks the work of one verdict.
	maxRefunds, maxJudgedStreaks = 256, 256
)

// faults stands in a streak for the program of attempts that the node could not run.
const faults = 0

type streakKey struct {
	node, user string
	program    uint64
}

func keyOfStreak(s *statepb.Streak) streakKey { return streakKey{s.NodeId, s.User, s.Program} }

func compareStreaks(a, b streakKey) int {
	return cmp.Or(strings.Compare(a.node, b.node), strings.Compare(a.user, b.user), cmp.Compare(a.program, b.program))
}

func compareStreaksByProgram(a, b streakKey) int {
	return cmp.Or(cmp.Compare(a.program, b.program), compareStreaks(a, b))
}

// Avoided returns the nodes on which a stage's program has failed again and again, until it has been tried elsewhere.
func (v *View) Avoided(job *statepb.Job, stage int32, now millis) (nodeIDs []string) {
	if v.atVersion1() {
		return v.avoidedAtVersion1(job, stage)
	} else if v.longStreaks.len() == 0 {
		return nil
	}
	p, seen, running := program(job, stage), 0, job.Status.Stages[stage].Live > 0
	for key := range v.longStreaks.keys(streakKey{program: p}, func(k streakKey) bool { return k.program == p }) {
		seen++
		if seen > maxAvoided || seen > maxAvoidedWhileIdle && !running {
			return nil
		}
		if v.nodes.get(key.node) != nil && (running || now < v.streaks.get(key).LastFailureAt+avoidFor) {
			nodeIDs = append(nodeIDs, key.node)
		}
	}
	return nodeIDs
}

// trackNodeHealth updates what the end of an attempt says of its node, and of the others.
func (t *txn) trackNodeHealth(job *statepb.Job, key AttemptKey, attempt *statepb.Attempt) {
	switch outcome := attempt.End.Outcome; {
	case outcome == api.Attempt_NODE_FAULT:
		t.trackFault(job, key, attempt)
	case outcome == api.Attempt_SUCCEEDED && !Properties(job, key.Stage).Bookkeeping:
		t.noteNodeWorks(attempt.NodeId, job.Profile.User)
		if t.streaks.len()+t.tallies.len() > 0 {
			t.trackSuccess(job, streakKey{attempt.NodeId, job.Profile.User, program(job, key.Stage)})
		}
	case describe.OwnFailure(outcome) && !Properties(job, key.Stage).OnRequest: // Each container may run another program.
		t.noteFailedAgain(job.Profile.User, t.tasks.get(key.TaskKey))
		t.trackFailure(job, key, attempt)
	}
}

func (t *txn) trackFault(job *statepb.Job, key AttemptKey, attempt *statepb.Attempt) {
	// What looks like a node's fault may be the job's, such as a shipped file that is lost.
	for _, earlier := range t.likeAttempts(job, key.TaskKey) {
		if earlier.NodeId != attempt.NodeId && earlier.End.GetOutcome() == api.Attempt_NODE_FAULT && !earlier.Refunded && !job.Status.FailsAnywhere {
			job.Status.FailsAnywhere = true
			t.dropStreak(streakKey{earlier.NodeId, job.Profile.User, faults})
		}
	}
	here := streakKey{attempt.NodeId, job.Profile.User, faults}
	// Faults that one event caused all at once, such as the death of the supervisor, count as one.
	if job.Status.FailsAnywhere || attempt.PlacedAt < t.streaks.get(here).GetLastFailureAt() {
		return
	}
	streak := t.changeStreak(here, func(s *statepb.Streak) {
		s.Failures, s.LastFailureAt, s.ExpiresAt = s.Failures+1, t.meta.Clock, t.meta.Clock+longStreakLife
	})
	if streak.Failures >= faultsInARow {
		t.quarantine(job, here.node, fmt.Sprintf(sentence.NodeFaultsInARow, streak.Failures, AttemptID(job, key)), nil)
	}
}

func (t *txn) trackFailure(job *statepb.Job, key AttemptKey, attempt *statepb.Attempt) {
	here := streakKey{attempt.NodeId, job.Profile.User, program(job, key.Stage)}
	// It was under way when the node was taken out.
	if node := t.nodes.get(here.node); node.Quarantine != "" || node.QuarantineFor(here.user) != nil {
		t.refund(job, key)
		return
	}
	streak := t.changeStreak(here, func(s *statepb.Streak) {
		if len(s.AttemptIds) < maxRefunds {
			s.AttemptIds = append(s.AttemptIds, AttemptID(job, key))
		}
		s.Failures, s.LastFailureAt, s.ExpiresAt = s.Failures+1, t.meta.Clock, t.meta.Clock+shortStreakLife
		if s.Failures >= longStreak {
			s.ExpiresAt = t.meta.Clock + longStreakLife
		}
	})
	t.changeTally(here.program, func(tally *statepb.Tally) { tally.ExpiresAt = max(tally.ExpiresAt, streak.ExpiresAt) })
	if streak.Matches > 0 {
		t.judgeNode(job, here.node)
	}
}

func (t *txn) trackSuccess(job *statepb.Job, here streakKey) {
	for _, streak := range slices.Collect(t.streaksOn(here.node, here.user)) {
		key := keyOfStreak(streak)
		if t.tallies.get(key.program) != nil {
			t.changeTally(key.program, func(tally *statepb.Tally) { tally.Failures += streak.Failures - streak.Tallied })
		}
		if key == here && streak.Failures >= failuresPerSuccess*(streak.Successes+1) {
			t.changeStreak(key, func(s *statepb.Streak) { s.Successes, s.Tallied = s.Successes+1, s.Failures })
		} else {
			t.dropStreak(key)
		}
	}
	if t.tallies.get(here.program) == nil {
		return
	}
	t.changeTally(here.program, func(tally *statepb.Tally) { tally.Successes++ })
	for _, other := range slices.Collect(t.unmatchedStreaks.keys(streakKey{program: here.program}, func(k streakKey) bool { return k.program == here.program })) {
		if other.node != here.node && other.user == here.user {
			t.changeStreak(other, func(s *statepb.Streak) { s.Matches++ })
			t.judgeNode(job, other.node)
		}
	}
}

// judgeNode takes a node out for a job's user, if all their streaks there together call for it.
func (t *txn) judgeNode(job *statepb.Job, nodeID string) {
	var failures, matches, judged int64
	var attemptIDs []string
	likelihood := 1.0
	for streak := range t.streaksOn(nodeID, job.Profile.User) {
		judged++
		if judged > maxJudgedStreaks {
			break
		}
		// A node on which the program has just succeeded may only have been through a run of bad tasks.
		if streak.Program == faults || streak.Successes > 0 && streak.Failures-streak.Tallied < failuresPerSuccess {
			continue
		}
		failures, matches, attemptIDs = failures+streak.Failures, matches+streak.Matches, append(attemptIDs, streak.AttemptIds...)
		if streak.Matches > 0 {
			likelihood *= likelihoodOf(streak, t.tallies.get(streak.Program))
		}
	}
	if failures >= longStreak && matches >= matchesNeeded && likelihood < chance && t.hasAnotherNode(job, nodeID) {
		t.quarantine(job, nodeID, fmt.Sprintf(sentence.TasksFailedOnlyHere, failures, attemptIDs[0]), attemptIDs)
	}
}

// hasAnotherNode reports whether refunded tasks would have somewhere to run, which is also how a wrong verdict comes to light.
func (v *View) hasAnotherNode(job *statepb.Job, nodeID string) bool {
	for node := range v.Nodes() {
		if node.Info.Id != nodeID && node.Open() && node.Accepts(job, 0) && node.Matches(job.Profile.Spec.Constraints) {
			return true
		}
	}
	return false
}

// likelihoodOf returns about how likely a streak is on a node that is like the others. It only multiplies and
// divides, which every processor does alike.
func likelihoodOf(streak *statepb.Streak, tally *statepb.Tally) float64 {
	failures, successes := max(tally.GetFailures()-streak.Tallied, 0), max(tally.GetSuccesses()-streak.Successes, 1)
	// Every failure elsewhere was a chance for a streak to begin.
	likelihood := float64(failures)
	for n := range min(streak.Failures, maxRefunds) {
		// The rate is only an estimate, which each failure so far would have raised.
		rate := float64(failures+n) / float64(failures+n+successes)
		// This factor counts the ways to spread the node's own successes among its failures.
		likelihood = likelihood * rate * float64(streak.Successes+n+1) / float64(n+1)
	}
	return min(likelihood, 1)
}

// streaksOn yields a user's streaks on a node, or with no user everyone's.
func (v *View) streaksOn(nodeID, user string) iter.Seq[*statepb.Streak] {
	return v.streaks.span(streakKey{node: nodeID, user: user}, func(k streakKey) bool { return k.node == nodeID && (user == "" || k.user == user) })
}

func (t *txn) changeStreak(key streakKey, change func(*statepb.Streak)) *statepb.Streak {
	streak := cmp.Or(proto.CloneOf(t.streaks.get(key)), &statepb.Streak{NodeId: key.node, User: key.user, Program: key.program})
	t.dropStreak(key)
	change(streak)
	t.putStreak(streak)
	return streak
}

func (v *View) putStreak(s *statepb.Streak) {
	v.streaks.put(keyOfStreak(s), s)
	v.indexStreak(s, +1)
}

func (v *View) dropStreak(key streakKey) {
	if s := v.streaks.get(key); s != nil {
		v.indexStreak(s, -1)
		v.streaks.delete(key)
	}
}

func (v *View) dropStreaks(nodeID, user string) {
	for _, s := range slices.Collect(v.streaksOn(nodeID, user)) {
		v.dropStreak(keyOfStreak(s))
	}
}

func (v *View) indexStreak(s *statepb.Streak, sign int64) {
	key := keyOfStreak(s)
	if s.Program != faults && s.Matches < min(s.Failures, maxMatches) {
		v.unmatchedStreaks.mark(key, sign)
		if s.Matches < matchesNeeded && s.Failures-s.Tallied >= longStreak {
			v.longStreaks.mark(key, sign)
		}
	}
	v.markTimer(timer{at: s.ExpiresAt, kind: streakTimer, task: TaskKey{Job: s.Program}, name: names{s.User, s.NodeId}}, sign)
	v.consume(s.User, Jobs, share.Amount{Bytes: recordBytes * int64(1+len(s.AttemptIds))}.Times(sign))
}

func (t *txn) changeTally(program uint64, change func(*statepb.Tally)) {
	tally := cmp.Or(proto.CloneOf(t.tallies.get(program)), &statepb.Tally{Program: program})
	t.dropTally(program)
	change(tally)
	t.putTally(tally)
}

func (v *View) putTally(tally *statepb.Tally) {
	v.tallies.put(tally.Program, tally)
	v.markTimer(timer{at: tally.ExpiresAt, kind: tallyTimer, task: TaskKey{Job: tally.Program}}, +1)
}

func (v *View) dropTally(program uint64) {
	v.markTimer(timer{at: v.tallies.get(program).GetExpiresAt(), kind: tallyTimer, task: TaskKey{Job: program}}, -1)
	v.tallies.delete(program)
}
