package rpc

import (
	"context"
	"fmt"
	"strings"

	"connectrpc.com/connect"

	"example.com/jobtracker/api"
)

// explain fills in why neither an attempt's node nor the store gives some bytes, and whether that is for good.
func (l *attemptLog) explain(ctx context.Context, gap *api.LogGap, from sources) *api.LogGap {
	l.explainNode(gap, from)
	switch view := l.Machine.View(); {
	case view.Version() == 1:
	case from.storeErr != nil:
		gap.Cause, gap.Lost = api.LogGap_STORE_DOWN, false
		gap.Reason = fmt.Sprintf("the store cannot be read (%v), and %s", from.storeErr, gap.Reason)
	case l.record.StartMicros < view.Job(l.key.Job).GetStatus().GetLogsMadeWayMicros() && !l.storeHasStart(ctx):
		gap.Cause = api.LogGap_MADE_WAY
		gap.Reason = fmt.Sprintf("the log has made way for newer work, within the share that %s has of the store, and %s", l.job.Profile.User, gap.Reason)
	case from.nodeErr == nil:
	case l.job.Profile.Stamp != view.Meta().Stamp && !l.storeHasStart(ctx):
		gap.Reason += ", and the store lacks it since the cluster was restored or recovered, if it ever had it"
	case from.store != nil:
		// A node sends a log in order, and skips only in a flood.
		gap.Cause = api.LogGap_DROPPED
		gap.Reason = "they were passed over in a flood, which was more than --log-size allows, and " + gap.Reason
	case gap.Cause == api.LogGap_NODE_LOST:
		gap.Reason = fmt.Sprintf("node %s was lost before the end of the log had reached the store", l.record.NodeName)
	default:
		gap.Reason += ", and that part has not reached the store"
	}
	gap.Reason = strings.ToValidUTF8(gap.Reason, "?")
	return gap
}

// explainNode gives the node's part of the cause.
func (l *attemptLog) explainNode(gap *api.LogGap, from sources) {
	name := l.record.NodeName
	gap.Lost = true
	switch {
	case from.node.GetNotice() != "":
		gap.Cause, gap.Reason = api.LogGap_DROPPED, from.node.Notice
	case from.nodeErr == nil && len(from.node.Data) > 0:
		gap.Cause, gap.Reason = api.LogGap_DROPPED, fmt.Sprintf("node %s dropped the middle of a log that was more than its --log-size or its disk allows", name)
	case from.nodeErr == nil:
		gap.Cause, gap.Reason = api.LogGap_DROPPED, fmt.Sprintf("node %s did not keep the end of the log, as on a full disk or in a crash of its machine", name)
	case connect.CodeOf(from.nodeErr) == connect.CodeNotFound:
		gap.Cause, gap.Reason = api.LogGap_EXPIRED, fmt.Sprintf("node %s does not have the log any more", name)
	case l.record.End.GetOutcome() == api.Attempt_NODE_LOST || !l.mayReturn(l.Machine.View().Node(l.record.NodeId)):
		gap.Cause, gap.Reason = api.LogGap_NODE_LOST, fmt.Sprintf("node %s is lost", name)
	default:
		gap.Cause, gap.Reason, gap.Lost = api.LogGap_NODE_SILENT, fmt.Sprintf("the log on node %s cannot be read (%v)", name, from.nodeErr), false
	}
}

// storeHasStart tells a log that the store has kept from one that it has given up, since the oldest bytes go first.
func (l *attemptLog) storeHasStart(ctx context.Context) bool {
	run, _ := l.storedBytes(ctx, 0, 1) // It has just been read without an error.
	return run.Offset == 0 && len(run.Data) > 0
}
