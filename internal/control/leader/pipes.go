package leader

import (
	"context"
	"sync"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
)

// A job's pipe ties it to the client that reads its output or writes its input. Whether it is open is in the leader's memory alone.
// Each term begins by taking every pipe for open, and counts silence in steps that it saw go by, so no outage closes one.
const (
	pipeStep = time.Second
	// pipeSilence is four missed renewals.
	pipeSilence = 8 * time.Second
)

type pipes struct {
	mu sync.Mutex
	// uptime is the sum of the steps.
	uptime time.Duration
	// byJob has those whose clients have spoken within pipeSilence.
	byJob map[uint64]*pipe
}

type pipe struct {
	heardAt time.Duration
	closed  bool
	// progress is replaced, never changed.
	progress *api.ReadProgress
}

// RenewPipe takes the word of a job's client. A pipe that it has closed stays closed, whatever renewals were on their way.
func (t *Term) RenewPipe(job *statepb.Job, request *api.RenewPipeRequest) {
	seq := job.Profile.Seq
	t.pipes.mu.Lock()
	if t.pipes.byJob == nil {
		t.pipes.byJob = map[uint64]*pipe{}
	}
	if t.pipes.byJob[seq] == nil {
		t.pipes.byJob[seq] = &pipe{}
	}
	p := t.pipes.byJob[seq]
	p.heardAt, p.closed = t.pipes.uptime, p.closed || request.Close
	if request.Progress != nil {
		p.progress = request.Progress
	}
	t.pipes.mu.Unlock()
	if !request.Close {
		return
	}
	view := t.Machine.View()
	for key := range view.LiveInJob(seq) {
		if s := t.session(view.Attempt(key).NodeId); s != nil {
			loop.Wake(s.changed)
		}
	}
}

// Pipe reports whether a job's client is there, and how far it has said that it has read.
func (t *Term) Pipe(job *statepb.Job) (open bool, progress *api.ReadProgress) {
	t.pipes.mu.Lock()
	defer t.pipes.mu.Unlock()
	if p := t.pipes.byJob[job.Profile.Seq]; p != nil {
		return !p.closed, p.progress
	}
	// A job starts before its client has heard its ID.
	age := t.Config.Now().Sub(time.UnixMicro(job.Profile.SubmitMicros))
	return t.pipes.uptime <= pipeSilence || age.Abs() < pipeSilence, nil
}

func (t *Term) closeSilentPipes(ctx context.Context) {
	for loop.Sleep(ctx, pipeStep) {
		t.pipes.mu.Lock()
		t.pipes.uptime += pipeStep
		for seq, p := range t.pipes.byJob {
			if t.pipes.uptime-p.heardAt > pipeSilence {
				delete(t.pipes.byJob, seq)
			}
		}
		t.pipes.mu.Unlock()
	}
}

// markPiped is for a job whose attempts a node is about to start.
func (sent *sentOrders) markPiped(job *statepb.Job, info *wirepb.JobInfo) {
	if !job.Profile.Spec.Submitter.GetPiped() {
		return
	}
	info.Piped, _ = sent.term.Pipe(job)
	if _, known := sent.pipes[info.Id]; info.Piped && !known {
		sent.pipes[info.Id] = nil
	}
}

// addPipeNews tells the node of the pipes that have closed, and of how far the others have been read.
func (sent *sentOrders) addPipeNews(view *fsm.View, orders *wirepb.Orders) {
	for id, told := range sent.pipes {
		open, progress := false, told
		if job, _ := view.FindJob(id, ""); job != nil {
			open, progress = sent.term.Pipe(job)
		}
		if !open {
			orders.Pipes = append(orders.Pipes, &wirepb.PipeNews{JobId: id, Closed: true})
			delete(sent.pipes, id)
		} else if progress != told {
			orders.Pipes = append(orders.Pipes, &wirepb.PipeNews{JobId: id, Progress: progress})
			sent.pipes[id] = progress
		}
	}
}
