package leader

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
)

// maxOrdersBytes ends a message early; the rest follows at once.
const maxOrdersBytes = 1 << 20

// notStopped stands for the grace of an attempt that has been sent no stop.
const notStopped = math.MaxInt64

// sentOrders is what a node has been told. Its next orders are the difference between that and the state.
type sentOrders struct {
	// grace holds the node's live attempts, each with the grace of the last stop sent for it.
	grace map[fsm.AttemptKey]int64
	// keeps holds the IDs of the jobs whose output the node may have.
	keeps map[string]bool
	// pipes holds, by ID, the jobs that the node knows as piped, each with the progress that it was last told.
	pipes map[string]*api.ReadProgress
	term  *Term
}

// sendOrders answers a node's hello, and then keeps the node up to date until ctx ends.
func (s *session) sendOrders(ctx context.Context, hello *wirepb.Hello) error {
	view := s.term.Machine.View()
	sent := sentOrders{grace: map[fsm.AttemptKey]int64{}, keeps: map[string]bool{}, pipes: map[string]*api.ReadProgress{}, term: s.term}
	orders := &wirepb.Orders{Complete: true, Keep: sent.adopt(view, hello), Secret: s.term.Sealer.NodeSecret(s.info.Id)}
	heartbeat := time.NewTimer(heartbeatEvery)
	defer heartbeat.Stop()
	beat := true
	for {
		node := view.Node(s.info.Id)
		if node != nil && node.State == statepb.Node_LEFT {
			return errLeft
		}
		if node == nil || !node.Present() || node.Info.Incarnation != s.info.Incarnation {
			return errors.New("the node has been written off, and must register again")
		}
		if beat {
			sent.addReleases(view, orders)
		}
		sent.addPipeNews(view, orders)
		if more := sent.addStartsAndStops(view, s.info, orders); more {
			loop.Wake(s.changed)
		}
		// In a large cluster, acknowledgements wait for a message that has to go anyway.
		if beat || len(orders.Start)+len(orders.Stop)+len(orders.Pipes) > 0 || len(orders.Acknowledged) > 0 && paceOf(view) == 1 {
			orders.Epoch, orders.Term, orders.Index = view.Meta().Epoch, s.term.number, view.Meta().Index
			orders.Pace = int32(paceOf(view))
			if err := s.stream.Send(orders); err != nil {
				return err
			}
			orders = &wirepb.Orders{}
		}
		if beat {
			// Spread out, or the streams that one failover opened would beat together for ever.
			heartbeat.Reset(heartbeatEvery*paceOf(view) - rand.N(heartbeatEvery*paceOf(view)/4))
		}
		select {
		case <-ctx.Done():
			return nil
		case <-s.changed:
			beat = false
		case <-heartbeat.C:
			beat = true
		}
		// In this order, so that no attempt is acknowledged while the view still has it live.
		s.mu.Lock()
		orders.Acknowledged, s.acknowledged = append(orders.Acknowledged, s.acknowledged...), nil
		s.mu.Unlock()
		view = s.term.Machine.View()
	}
}

// adopt notes what a node says that it has, and returns the attempts that it may keep.
func (sent *sentOrders) adopt(view *fsm.View, hello *wirepb.Hello) (keep []string) {
	for _, id := range hello.AttemptIds {
		if key, ok := view.FindAttempt(id); ok && view.Attempt(key).GetNodeId() == hello.Node.Id && view.Attempt(key).End == nil {
			sent.grace[key] = notStopped
			keep = append(keep, id)
		}
	}
	for _, id := range hello.KeptJobIds {
		sent.keeps[id] = true
	}
	for _, id := range hello.PipedJobIds {
		sent.pipes[id] = nil
	}
	return keep
}

// addReleases lets the node remove the output of jobs that have ended.
func (sent *sentOrders) addReleases(view *fsm.View, orders *wirepb.Orders) {
	for id := range sent.keeps {
		if job, _ := view.FindJob(id, ""); job == nil || job.Status.State.Ended() {
			orders.ReleasedJobIds = append(orders.ReleasedJobIds, id)
			delete(sent.keeps, id)
		}
	}
}

// addStartsAndStops adds those that the node has not had, and reports whether there are more than fit.
func (sent *sentOrders) addStartsAndStops(view *fsm.View, node *statepb.NodeInfo, orders *wirepb.Orders) (more bool) {
	const startBytes = 128 // about, without its command
	live := make(map[fsm.AttemptKey]int64, len(sent.grace))
	var size int
	var describedJob uint64
	for key := range view.LiveOnNode(node.Id) {
		job, attempt := view.Job(key.Job), view.Attempt(key)
		grace, known := sent.grace[key]
		if !known {
			grace = notStopped
		}
		switch {
		case !known && size > maxOrdersBytes:
			more = true
			continue
		// An attempt of an earlier incarnation that the node does not know is never started: the stop has it reported.
		case attempt.Stop != nil && attempt.Stop.GraceMillis < grace, !known && attempt.Incarnation != node.Incarnation:
			grace = attempt.Stop.GetGraceMillis()
			orders.Stop = append(orders.Stop, &wirepb.Stop{AttemptId: fsm.AttemptID(job, key), GraceMillis: grace})
		case !known:
			if describedJob != key.Job { // Attempts come by job.
				describedJob = key.Job
				info := describeJob(view, job, sent.term.Sealer)
				sent.markPiped(job, info)
				orders.Jobs = append(orders.Jobs, info)
				size += proto.Size(info)
			}
			start := describeStart(view, key, sent.term.Sealer)
			orders.Start = append(orders.Start, start)
			size += startBytes + proto.Size(start.Command)
		}
		live[key] = grace
		if keepsOutput(job, key.Stage) {
			sent.keeps[fsm.JobID(job).String()] = true
		}
	}
	sent.grace = live
	return more
}
