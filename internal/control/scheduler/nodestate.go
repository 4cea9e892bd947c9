package scheduler

import (
	"fmt"
	"strings"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/statepb"
)

// NodeState returns a node's state as users see it, and the reason for anything that it does not take.
func NodeState(node *fsm.Node, connected bool) (state, reason string) {
	switch {
	case node.State == statepb.Node_LOST:
		return "lost", node.GoneReason
	case node.State == statepb.Node_LEFT:
		return "left", node.GoneReason
	case node.Drain != nil && node.Running > 0:
		return "draining", node.Drain.Reason
	case node.Drain != nil:
		return "drained", node.Drain.Reason
	case node.Quarantine != "":
		return "quarantined", node.Quarantine
	case node.Problem != "":
		return "unhealthy", node.Problem
	case !connected:
		return "disconnected", "the leader has no stream from it"
	}
	if len(node.UserQuarantines) == 0 {
		return "ready", ""
	}
	var users []string
	for _, q := range node.UserQuarantines {
		users = append(users, q.User)
	}
	who, why := strings.Join(users, " and "), node.UserQuarantines[len(users)-1].Reason
	if node.UserQuarantinesEndAt != 0 {
		return "ready", fmt.Sprintf("for up to an hour it takes no tasks of %s: %s", who, why)
	}
	return "quarantined", fmt.Sprintf("for %s only, until another user's tasks fail or succeed there: %s", who, why)
}
