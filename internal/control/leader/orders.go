package leader

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
)

// maxOrdersBytes ends a message early; the rest follows at once.
const maxOrdersBytes = 1 << 20

// notStopped stands for the grace of an attempt that has been sent no stop.
const notStopped = int64(1<<63 - 1)

// told is what a node knows. Orders are the difference between that and the state.
type told struct {
	// grace holds the node's live attempts, each with the grace of the last stop sent for it.
	grace map[fsm.AttemptKey]int64
	// keeps holds the IDs of the jobs whose output the node may have.
	keeps  map[string]bool
	sealer *auth.Sealer
}

func (s *session) sendOrders(ctx context.Context, hello *wirepb.Hello) error {
	view := s.term.Machine.View()
	known := told{grace: map[fsm.AttemptKey]int64{}, keeps: map[string]bool{}, sealer: s.term.Sealer}
	orders := &wirepb.Orders{Complete: true, Secret: s.term.Sealer.NodeSecret(s.info.Id)}
	for _, id := range hello.AttemptIds {
		if key, ok := view.FindAttempt(id); ok && view.Attempt(key).GetNodeId() == s.info.Id && view.Attempt(key).End == nil {
			known.grace[key], orders.Keep = notStopped, append(orders.Keep, id)
		}
	}
	for _, id := range hello.KeptJobIds {
		known.keeps[id] = true
	}
	heartbeat := time.NewTimer(heartbeatEvery)
	defer heartbeat.Stop()
	for beat := true; ; {
		if node := view.Node(s.info.Id); node != nil && node.State == statepb.Node_LEFT {
			return errLeft
		} else if node == nil || !node.Present() || node.Info.Incarnation != s.info.Incarnation {
			return errors.New("the node has been written off, and must register again")
		}
		if beat {
			known.release(view, orders)
		}
		if full := known.update(view, s.info, orders); full {
			loop.Wake(s.changed)
		}
		// In a large cluster, acknowledgements wait for a message that has to go anyway.
		if beat || len(orders.Start)+len(orders.Stop) > 0 || len(orders.Acknowledged) > 0 && paceOf(view) == 1 {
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

func (k *told) release(view *fsm.View, orders *wirepb.Orders) {
	for id := range k.keeps {
		if job, _ := view.FindJob(id, ""); job == nil || job.Status.State.Ended() {
			orders.ReleasedJobIds = append(orders.ReleasedJobIds, id)
			delete(k.keeps, id)
		}
	}
}

// update adds the starts and stops that the node has not had, and reports whether some did not fit.
func (k *told) update(view *fsm.View, node *statepb.NodeInfo, orders *wirepb.Orders) (full bool) {
	live := make(map[fsm.AttemptKey]int64, len(k.grace))
	var size int
	var described uint64
	for key := range view.LiveOnNode(node.Id) {
		job, attempt := view.Job(key.Job), view.Attempt(key)
		grace, known := k.grace[key]
		if !known {
			if size > maxOrdersBytes {
				full = true
				continue
			}
			grace = notStopped
		}
		// An attempt of an earlier incarnation that the node does not know is never started: the stop has it reported.
		if stop := attempt.Stop; stop != nil && stop.GraceMillis < grace || !known && attempt.Incarnation != node.Incarnation {
			grace = stop.GetGraceMillis()
			orders.Stop = append(orders.Stop, &wirepb.Stop{AttemptId: fsm.AttemptID(job, key), GraceMillis: grace})
		} else if !known {
			if described != key.Job {
				described = key.Job
				orders.Jobs = append(orders.Jobs, describeJob(job, k.sealer))
				size += proto.Size(orders.Jobs[len(orders.Jobs)-1])
			}
			start := describeStart(view, key, k.sealer)
			orders.Start, size = append(orders.Start, start), size+128+proto.Size(start.Command)
		}
		live[key] = grace
		if keepsOutput(job, key.Stage) {
			k.keeps[fsm.JobID(job).String()] = true
		}
	}
	k.grace = live
	return full
}

func describeJob(job *statepb.Job, sealer *auth.Sealer) *wirepb.JobInfo {
	spec := sealer.UnsealSpec(job.Profile.User, forNode(job.Profile.Spec))
	spec.KillGrace = durationpb.New(time.Duration(fsm.Grace(job)) * time.Millisecond)
	info := &wirepb.JobInfo{Id: fsm.JobID(job).String(), User: job.Profile.User, Uid: job.Profile.Uid, Queue: job.Status.Queue, Spec: spec}
	if spec.GetStreaming() != nil {
		info.Ticket = sealer.JobTicket(info.Id)
	}
	if spec.GetApplication() != nil {
		info.SubmitMicros = job.Profile.SubmitMicros
	}
	return info
}

// forNode returns a shallow copy of a spec, less what may be large or secret and is no node's concern.
// Every other field reaches the node, so a new one cannot be lost on the way.
func forNode(full *api.JobSpec) *api.JobSpec {
	spec := &api.JobSpec{}
	full.ProtoReflect().Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		spec.ProtoReflect().Set(field, value)
		return true
	})
	spec.After, spec.Constraints, spec.WebhookUrl = nil, nil, ""
	if full.Array != nil {
		spec.Array = &api.Array{Lines: full.Array.Lines}
	}
	return spec
}

// keepsOutput reports whether a stage leaves files on its nodes until the job ends.
func keepsOutput(job *statepb.Job, stage int32) bool {
	return job.Profile.Plan[stage].KeepsOutput || fsm.Properties(job, stage).LeavesFiles
}

func describeStart(view *fsm.View, key fsm.AttemptKey, sealer *auth.Sealer) *wirepb.Start {
	job, task := view.Job(key.Job), view.Task(key.TaskKey)
	plan := job.Profile.Plan[key.Stage]
	start := &wirepb.Start{
		AttemptId: fsm.AttemptID(job, key), JobId: fsm.JobID(job).String(), Stage: plan.Name, Index: key.Index, Number: key.Number,
		Resources: view.Takes(key.TaskKey).API(), Gpus: view.Attempt(key).Gpus, KeepsOutput: keepsOutput(job, key.Stage), Command: task.Ask.GetCommand(),
		Commit: fsm.Commits(job, key.Stage),
	}
	if fsm.Properties(job, key.Stage).Master {
		start.Pass = sealer.CallerTicket(auth.MasterTicket, start.AttemptId)
	}
	return start
}
