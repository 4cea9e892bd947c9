package fsm

import (
	"fmt"
	"slices"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm/sentence"
	"example.com/jobtracker/internal/model/describe"
	"example.com/jobtracker/internal/model/statepb"
)

// At version 1, a node is taken out when programs keep dying on it at once, nothing succeeds on it in
// between, and the same programs succeed elsewhere. A program that fails on a second node
// counts against neither.
const (
	// quickFailure is the longest that a failure may take and still say something of the node.
	quickFailure = millis(5_000)
	// suspectFailures of one program make the scheduler try it elsewhere; so many in all can take a node out.
	suspectFailures = 5
	// confirmations is how many of those must be matched by a success elsewhere.
	confirmations = 3
	// suspicionLife lets a program back onto a node when nothing has confirmed the suspicion.
	suspicionLife    = millis(60_000)
	suspicionRecords = 1024
	// suspectFaults is how many attempts in a row a node may be unable to run.
	suspectFaults = 10
)

func (v *View) avoidedAtVersion1(job *statepb.Job, stage int32) (nodeIDs []string) {
	if v.suspects.len() == 0 {
		return nil
	}
	p := programAtVersion1(job, stage)
	for id := range v.suspects.all() {
		failures := 0
		for _, f := range v.nodes.get(id).Suspicion.Failures {
			if f.Program == p {
				failures++
			}
		}
		if failures >= suspectFailures {
			nodeIDs = append(nodeIDs, id)
		}
	}
	return nodeIDs
}

func (t *txn) trackNodeHealthAtVersion1(job *statepb.Job, key AttemptKey, attempt *statepb.Attempt) {
	node, end := t.nodes.get(attempt.NodeId), attempt.End
	switch {
	case end.Outcome == api.Attempt_SUCCEEDED:
		// Setting up and cleaning up run none of the user's code.
		if (node.Suspicion != nil || node.Faults > 0) && !Properties(job, key.Stage).Bookkeeping {
			t.changeNode(attempt.NodeId, func(node *statepb.Node) { node.Suspicion, node.Faults = nil, 0 })
		}
		for _, id := range t.suspectsOf(job, key.Stage, attempt.NodeId) {
			t.confirm(id, programAtVersion1(job, key.Stage))
		}
	case end.Outcome == api.Attempt_NODE_FAULT:
		// What looks like a node's fault may be the job's, such as a shipped file that is lost.
		for _, earlier := range t.likeAttempts(job, key.TaskKey) {
			if earlier.NodeId != attempt.NodeId && earlier.End.GetOutcome() == api.Attempt_NODE_FAULT && !job.Status.FailsAnywhere {
				job.Status.FailsAnywhere = true
				t.changeNode(earlier.NodeId, func(node *statepb.Node) { node.Faults = 0 })
			}
		}
		if job.Status.FailsAnywhere {
			return
		}
		t.changeNode(attempt.NodeId, func(node *statepb.Node) {
			// Faults that one event caused all at once, such as the death of the supervisor, count as one.
			if attempt.PlacedAt >= node.LastFaultAt {
				node.Faults, node.LastFaultAt = node.Faults+1, t.meta.Clock
			}
			if node.Faults >= suspectFaults && node.Quarantine == "" {
				node.Quarantine = fmt.Sprintf(sentence.NodeFaultsAtVersion1, node.Faults, end.Diagnostics)
			}
		})
	case describe.OwnFailure(end.Outcome) && !Properties(job, key.Stage).OnRequest: // Each container may run another program.
		p := programAtVersion1(job, key.Stage)
		for _, id := range t.suspectsOf(job, key.Stage, attempt.NodeId) {
			job.Status.FailsAnywhere = true
			t.changeNode(id, func(node *statepb.Node) {
				node.Suspicion.Failures = slices.DeleteFunc(node.Suspicion.Failures, func(f *statepb.Suspicion_Failure) bool { return f.Program == p })
				if len(node.Suspicion.Failures) == 0 {
					node.Suspicion = nil
				}
			})
		}
		if !job.Status.FailsAnywhere && end.RunMillis < quickFailure && node.Quarantine == "" && len(node.Suspicion.GetFailures()) < suspicionRecords {
			t.suspect(attempt.NodeId, &statepb.Suspicion_Failure{AttemptId: AttemptID(job, key), Program: p})
		}
	}
}

// suspectsOf returns the nodes, other than one, that a stage's program counts against.
func (t *txn) suspectsOf(job *statepb.Job, stage int32, except string) (nodeIDs []string) {
	if t.suspects.len() == 0 {
		return nil
	}
	p := programAtVersion1(job, stage)
	for id := range t.suspects.all() {
		if id != except && slices.ContainsFunc(t.nodes.get(id).Suspicion.Failures, func(f *statepb.Suspicion_Failure) bool { return f.Program == p }) {
			nodeIDs = append(nodeIDs, id)
		}
	}
	return nodeIDs
}

func (t *txn) suspect(id string, failure *statepb.Suspicion_Failure) {
	t.changeNode(id, func(node *statepb.Node) {
		node.Suspicion = &statepb.Suspicion{Failures: append(node.Suspicion.GetFailures(), failure), ExpiresAt: t.meta.Clock + suspicionLife}
	})
}

// confirm matches one of a node's failures with a success of the same program elsewhere.
func (t *txn) confirm(id string, program uint64) {
	t.changeNode(id, func(node *statepb.Node) {
		failures, confirmed, matched := node.Suspicion.Failures, 0, false
		for _, f := range failures {
			if f.Program == program && !f.Confirmed && !matched {
				f.Confirmed, matched = true, true
			}
			if f.Confirmed {
				confirmed++
			}
		}
		if len(failures) < suspectFailures || confirmed < confirmations {
			return
		}
		node.Suspicion = nil
		node.Quarantine = fmt.Sprintf(sentence.QuickFailuresOnlyHere, len(failures), failures[0].AttemptId)
		for _, f := range failures {
			t.refundLater(f.AttemptId)
		}
	})
}
