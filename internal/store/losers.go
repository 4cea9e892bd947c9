package store

import (
	"context"
	"math"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/store/segment"
)

// An attempt stores its declared outputs before it is known to have won. If it loses, they go before their job does,
// since the next attempt needs the room.

// hasLost reports whether an attempt of a command or an array has ended, and is not its task's winner. That never changes.
func hasLost(view *fsm.View, key fsm.AttemptKey) bool {
	if attempt := view.Attempt(key); attempt != nil {
		return attempt.End != nil && attempt.End.Outcome != api.Attempt_SUCCEEDED
	}
	// The state drops a task's record only if its first attempt won, and otherwise never drops the winner's.
	return view.Task(key.TaskKey) != nil
}

// outputsNote is what one segment has of one job's content, so that its index is read only once.
type outputsNote struct {
	lostBytes int64
	// undecided has the bytes of the attempts that were live at the last look.
	undecided map[fsm.AttemptKey]int64
}

// lostBytes returns how much of a segment is the content of a job's losers. It is 0 while the segment cannot be read.
func (p *tidyPass) lostBytes(ctx context.Context, record *statepb.Segment, job *statepb.Job, note *segmentNote) int64 {
	seq, stage := job.Profile.Seq, job.Status.Stages[0]
	if record.Class != statepb.Segment_RESULTS || len(job.Profile.Spec.Outputs) == 0 || stage.Attempts == stage.Succeeded+stage.Live {
		return 0
	}
	if note.outputs[seq] == nil && (p.unreadable != nil || note.isTroubled()) {
		return 0
	}
	if note.outputs[seq] == nil {
		content, err := p.contentByAttempt(ctx, record, seq)
		if err != nil {
			p.unreadable, note.troubledAt = err, time.Now()
			return 0
		}
		if note.outputs == nil {
			note.outputs = map[uint64]*outputsNote{}
		}
		note.outputs[seq] = &outputsNote{undecided: content}
	}
	note.outputs[seq].decide(p.view)
	return note.outputs[seq].lostBytes
}

func (l *Leader) contentByAttempt(ctx context.Context, record *statepb.Segment, job uint64) (map[fsm.AttemptKey]int64, error) {
	from, to := segment.Key{Job: job, Stream: wirepb.Stream_CONTENT}, segment.Key{Job: job, Stream: wirepb.Stream_CONTENT + 1}
	pieces, err := findIn(&sealedSource{l, ctx, record}, from, to, math.MaxInt)
	bytes := map[fsm.AttemptKey]int64{}
	for _, piece := range pieces {
		bytes[attemptOf(piece.Key)] += piece.FrameBytes() + segment.EntryBytes
	}
	return bytes, err
}

func (n *outputsNote) decide(view *fsm.View) {
	live := map[fsm.AttemptKey]int64{}
	for key, bytes := range n.undecided {
		if attempt := view.Attempt(key); attempt != nil && attempt.End == nil {
			live[key] = bytes
		} else if hasLost(view, key) {
			n.lostBytes += bytes
		}
	}
	n.undecided = live
}
