package fsm

import (
	"cmp"
	"strings"
)

// TaskKey names a task by its job's sequence number, its stage's position and its index.
type TaskKey struct {
	Job   uint64
	Index int64
	Stage int32
}

// AttemptKey names an attempt.
type AttemptKey struct {
	TaskKey
	Number int32
}

func compareTasks(a, b TaskKey) int {
	if a.Job != b.Job {
		return cmp.Compare(a.Job, b.Job)
	}
	return cmp.Or(cmp.Compare(a.Stage, b.Stage), cmp.Compare(a.Index, b.Index))
}

func compareAttempts(a, b AttemptKey) int {
	return cmp.Or(compareTasks(a.TaskKey, b.TaskKey), cmp.Compare(a.Number, b.Number))
}

// nodeAttempt is an attempt, or the output of one, on a node.
type nodeAttempt struct {
	node string
	AttemptKey
}

func compareNodeAttempts(a, b nodeAttempt) int {
	if c := strings.Compare(a.node, b.node); c != 0 {
		return c
	}
	return compareAttempts(a.AttemptKey, b.AttemptKey)
}

// win is a task's success by its place among those of its stage.
type win struct {
	job, number uint64
	stage       int32
}

func compareWins(a, b win) int {
	return cmp.Or(cmp.Compare(a.job, b.job), cmp.Compare(a.stage, b.stage), cmp.Compare(a.number, b.number))
}

// names is a user and their key or request ID, or a queue and a user.
type names struct{ outer, inner string }

func compareNames(a, b names) int {
	if c := strings.Compare(a.outer, b.outer); c != 0 {
		return c
	}
	return strings.Compare(a.inner, b.inner)
}

type userJob struct {
	user string
	job  uint64
}

func compareUserJobs(a, b userJob) int {
	return cmp.Or(strings.Compare(a.user, b.user), cmp.Compare(a.job, b.job))
}

// numberedJob is a job under a number: the job that it awaits, or the time of its end.
type numberedJob struct{ number, job uint64 }

func compareNumberedJobs(a, b numberedJob) int {
	return cmp.Or(cmp.Compare(a.number, b.number), cmp.Compare(a.job, b.job))
}
