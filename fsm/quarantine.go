package fsm

import (
	"fmt"
	"slices"

	"github.com/cespare/xxhash/v2"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm/sentence"
	"example.com/jobtracker/internal/model/describe"
	"example.com/jobtracker/internal/model/resource"
	"example.com/jobtracker/internal/model/statepb"
)

// A task can fail on whichever node it likes, so one user's failures take a node out for that user alone.
// It is taken out for everyone when that happens to a second user, and nothing has succeeded there in between.
// streaks.go decides when a user's failures are the node's doing.

// userQuarantineLife is how long a node stays out for a user once it has shown that it works for another.
const userQuarantineLife = hour

// QuarantineFor returns why a node is out for one user, or nil.
func (n *Node) QuarantineFor(user string) *statepb.UserQuarantine {
	return userQuarantine(n.Node, user)
}

func userQuarantine(node *statepb.Node, user string) *statepb.UserQuarantine {
	for _, q := range node.UserQuarantines {
		if q.User == user {
			return q
		}
	}
	return nil
}

// quarantine takes a node out for the user of a job that is being changed, and refunds the failures that it caused.
func (t *txn) quarantine(job *statepb.Job, nodeID, reason string, attemptIDs []string) {
	user := job.Profile.User
	t.dropStreaks(nodeID, user)
	t.changeNode(nodeID, func(node *statepb.Node) {
		if node.Quarantine != "" || userQuarantine(node, user) != nil {
			return
		}
		if len(node.UserQuarantines) > 0 && node.UserQuarantinesEndAt == 0 {
			node.Quarantine, node.UserQuarantines = reason, nil
			return
		}
		node.UserQuarantines = append(node.UserQuarantines, &statepb.UserQuarantine{User: user, Reason: reason, Refunded: int64(len(attemptIDs))})
		node.UserQuarantinesEndAt = 0
	})
	for _, id := range attemptIDs {
		// At once for this job, or the success that showed the node's fault could end it as failed.
		if key, _ := t.FindAttempt(id); key.Job == job.Profile.Seq {
			t.refund(job, key)
		} else {
			t.refundLater(id)
		}
	}
}

// noteNodeWorks starts the end of the quarantines on a node where another user's task has succeeded.
func (t *txn) noteNodeWorks(nodeID, user string) {
	if node := t.nodes.get(nodeID); len(node.UserQuarantines) > 0 && node.UserQuarantinesEndAt == 0 && node.QuarantineFor(user) == nil {
		t.changeNode(nodeID, func(node *statepb.Node) { node.UserQuarantinesEndAt = t.meta.Clock + userQuarantineLife })
	}
}

// noteFailedAgain lifts a quarantine once most of the tasks that it was blamed for have failed elsewhere too.
func (t *txn) noteFailedAgain(user string, task *statepb.Task) {
	if len(task.GetAttempts()) < 2 {
		return
	}
	previous := task.Attempts[len(task.Attempts)-2]
	if !previous.Refunded {
		return
	}
	t.changeNode(previous.NodeId, func(node *statepb.Node) {
		q := userQuarantine(node, user)
		if q == nil {
			return
		}
		q.FailedAgain++
		if 2*q.FailedAgain > q.Refunded {
			node.UserQuarantines = slices.DeleteFunc(node.UserQuarantines, func(other *statepb.UserQuarantine) bool { return other == q })
		}
	})
}

func (t *txn) mayRefund(job *statepb.Job, key AttemptKey) bool {
	return describe.OwnFailure(t.Attempt(key).GetEnd().GetOutcome()) && undecided(job) && !job.Profile.Spec.NoRerun
}

func (t *txn) refundLater(attemptID string) {
	t.later(func() {
		if key, _ := t.FindAttempt(attemptID); t.mayRefund(t.jobs.get(key.Job), key) {
			t.changeJob(key.Job, func(job *statepb.Job) { t.refund(job, key) })
		}
	})
}

// refund blames a failure on its node, and gives the task its try back.
func (t *txn) refund(job *statepb.Job, key AttemptKey) {
	if !t.mayRefund(job, key) {
		return
	}
	if job.Status.FailureId == AttemptID(job, key) {
		job.Status.FailureId = ""
	}
	t.changeTask(job, key.TaskKey, func(task *statepb.Task) {
		attempt := attemptOf(task, key.Number)
		attempt.End.Outcome, attempt.End.Diagnostics = api.Attempt_NODE_FAULT, DescribeEnd(attempt.End)+sentence.RefundedSuffix
		attempt.Refunded = !t.atVersion1()
		task.Failures = max(task.Failures-1, 0)
		if !hasLiveAttempt(task) && (task.State == api.Task_FAILED || task.State == api.Task_WAITING) {
			task.State, task.ReadyAt = api.Task_WAITING, 0
		}
	})
}

// UnknownProgram is the hash of the program of a job that cannot be compared with others.
const UnknownProgram = 1

// program identifies what a job's stage runs, across jobs. It is never 0. The same command is another program
// with a mended script, or when it asks for other nodes: its success then says nothing of where it failed.
func program(job *statepb.Job, stage int32) uint64 {
	spec, h := job.Profile.Spec, xxhash.New()
	hashTexts(h, job.Profile.User, job.Profile.Plan[stage].Name)
	switch planned := job.Profile.ProgramHash; planned {
	case 0:
		fmt.Fprint(h, programAtVersion1(job, stage))
	case UnknownProgram:
		hashTexts(h, JobID(job).String()) // It is like no other job.
	default:
		fmt.Fprint(h, planned)
	}
	hashTexts(h, digests(spec)...)
	need := job.Status.Stages[stage]
	fmt.Fprint(h, need.MilliCpu, need.MemoryBytes, need.Gpus)
	for _, c := range resource.FromAPI(spec.Resources).Counts {
		hashTexts(h, c.Name)
	}
	for _, c := range spec.Constraints {
		hashTexts(h, c.Label, c.Operator.String())
		hashTexts(h, c.Values...)
	}
	return h.Sum64() | 1
}

// hashTexts ends each text with a byte that none holds.
func hashTexts(h *xxhash.Digest, texts ...string) {
	for _, text := range texts {
		_, _ = h.WriteString(text) // It cannot fail.
		_, _ = h.WriteString("\xff")
	}
}

// likeAttempts returns a task's attempts. A container has only one, so those granted around the same time stand in.
func (v *View) likeAttempts(job *statepb.Job, key TaskKey) (attempts []*statepb.Attempt) {
	if !Properties(job, key.Stage).OnRequest {
		return v.tasks.get(key).Attempts
	}
	for index := key.Index - keptAttempts; index <= key.Index+keptAttempts; index++ {
		attempts = append(attempts, v.tasks.get(TaskKey{key.Job, index, key.Stage}).GetAttempts()...)
	}
	return attempts
}
