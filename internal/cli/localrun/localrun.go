// Package localrun runs a job or a workflow inside the calling process, with no cluster.
//
// It drives the planning, state machine and scheduler that a cluster has, with no Raft and no ports, over one node
// that is this machine. So retries, limits on failures and the order of stages and steps are the same as on a cluster.
// What differs by the kind of job is only how an attempt runs: see attemptRunner.
package localrun

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"runtime"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/fsm/sentence"
	"example.com/jobtracker/internal/control/plan"
	"example.com/jobtracker/internal/control/scheduler"
	"example.com/jobtracker/internal/model/ability"
	"example.com/jobtracker/internal/model/ids"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
)

const (
	nodeName = "local"
	// firstSeq is the number of the job that was submitted, in a state that has no other but its steps.
	firstSeq = 1
	// maxParallel keeps an array of tiny tasks within the usual limit on open files.
	maxParallel = 256
)

// attemptRunner stands in for a node manager, for one job.
type attemptRunner interface {
	// runAttempt returns when no process of the attempt is left. Ending ctx stops it. Calls overlap.
	runAttempt(ctx context.Context, start *wirepb.Start) *statepb.AttemptEnd
	// close is called once the job has ended, if it has had an attempt.
	close()
}

// tracker stands in for a leader. One goroutine calls run; any may call the methods that read.
type tracker struct {
	// id is what users see, since the state's own would be the same in every run.
	id      ids.Job
	machine *fsm.Machine
	began   time.Time
	// runners is by sequence number, and started holds those that have yet to be closed.
	runners, started map[uint64]attemptRunner
	// items reads the list of an array that takes it from an earlier step, and counts its lines.
	items func(context.Context, *statepb.Job) (int64, error)
	// running holds the way to stop each attempt that has not reported.
	running map[fsm.AttemptKey]context.CancelFunc
	ended   chan endedAttempt
}

type endedAttempt struct {
	key fsm.AttemptKey
	end *statepb.AttemptEnd
}

// newTracker returns a tracker to which a job has been submitted, and the spec of each of its jobs, with what a step inherits.
func newTracker(id ids.Job, spec *api.JobSpec) (*tracker, []*api.JobSpec, error) {
	submission, err := plan.Submission(spec)
	if err != nil {
		return nil, nil, err
	}
	var specs []*api.JobSpec
	cpus := runtime.GOMAXPROCS(0)
	for job := range plan.Jobs(submission) {
		specs = append(specs, job.Spec)
		fitToThisMachine(job, int64(cpus)*1000)
	}
	t := &tracker{
		id: id, machine: fsm.New(slog.Default()), began: time.Now(), runners: map[uint64]attemptRunner{}, started: map[uint64]attemptRunner{},
		running: map[fsm.AttemptKey]context.CancelFunc{}, ended: make(chan endedAttempt, maxParallel),
	}
	settings := &statepb.Settings{NoQuarantine: true, NoRows: true, RetainJobs: 1, RetainMillis: math.MaxInt64, RetainBytes: math.MaxInt64}
	node := &statepb.NodeInfo{Id: nodeName, Name: nodeName, Capacity: &api.Resources{Cpus: float64(cpus)}, Abilities: ability.All()}
	return t, specs, t.apply(
		&statepb.Command{Kind: &statepb.Command_RaiseVersion{RaiseVersion: &statepb.RaiseVersion{Version: fsm.FormatVersion}}},
		&statepb.Command{Kind: &statepb.Command_Configure{Configure: &statepb.Configure{Stamp: id.Stamp, Settings: settings}}},
		&statepb.Command{Kind: &statepb.Command_RegisterNode{RegisterNode: &statepb.RegisterNode{Node: node}}},
		&statepb.Command{Kind: &statepb.Command_Submit{Submit: &statepb.Submit{Jobs: []*statepb.Submission{submission}}}},
	)
}

// fitToThisMachine takes out of a submission what makes sense only on a cluster.
func fitToThisMachine(s *statepb.Submission, milliCPU int64) {
	asked := int64(math.Round(s.Spec.GetResources().GetCpus() * 1000))
	for _, stage := range s.Plan {
		// Only CPUs limit how many tasks run at once, and one that asks for more than there are runs alone.
		stage.MilliCpu, stage.MemoryBytes = min(cmp.Or(stage.MilliCpu, asked, 1000), milliCPU), 0
		// There is nothing to fetch early, and no other node on which setting up could go better.
		stage.Overlap = 0
		if stage.Properties.GetSizesNextStage() {
			stage.MaxAttempts = 1
		} else if stage.Properties.GetFinal() {
			stage.MaxAttempts, stage.RetryDelayMillis = 2, 0
		}
	}
	array := proto.CloneOf(s.Spec.Array)
	if array != nil {
		array.MaxParallel = min(cmp.Or(array.MaxParallel, maxParallel), maxParallel)
	}
	s.Spec = &api.JobSpec{Array: array} // The rest, such as its memory, is for the attempts alone.
}

// now is the replicated clock, on which 0 means unset.
func (t *tracker) now() int64 { return 1 + time.Since(t.began).Milliseconds() }

// apply applies commands as one entry, and returns the first refusal.
func (t *tracker) apply(commands ...*statepb.Command) error {
	results, err := t.machine.ApplyDirectly(t.now(), time.Now().UnixMicro(), commands...)
	for _, result := range results {
		if refusal := fsm.FirstRefusal(result.(*statepb.Result)); refusal != nil {
			return errors.New(refusal.Message)
		}
	}
	return err
}

// run returns when the job has ended. Ending ctx kills it, unless its output is being committed.
// changed hears of the job after each step. An error is a fault of this program's, and stops the attempts.
func (t *tracker) run(ctx context.Context, changed func(*statepb.Job)) error {
	defer t.stopAll()
	placer, interrupted, whole := scheduler.New(), ctx.Done(), t.jobAt(firstSeq)
	for {
		if interrupted != nil && ctx.Err() != nil {
			interrupted = nil
			kill := &api.KillJobsRequest{Ids: []string{fsm.JobID(whole.job()).String()}}
			_ = t.apply(&statepb.Command{Kind: &statepb.Command_Kill{Kill: kill}}) // If it is too late, the job ends by itself.
		}
		t.closeEnded()
		// As on a leader, every entry is followed by another look: it may have ended a retry's delay.
		if applied, err := t.decide(ctx, placer); err != nil {
			return err
		} else if applied {
			continue
		}
		t.startAndStop(context.WithoutCancel(ctx))
		changed(whole.job())
		if whole.job().Status.State.Ended() {
			return nil
		}
		if err := t.apply(t.awaitNews(interrupted)); err != nil {
			return err
		}
	}
}

// decide gives an array its items, or places tasks, and reports whether it did either.
func (t *tracker) decide(ctx context.Context, placer *scheduler.Scheduler) (applied bool, err error) {
	view := t.machine.View()
	for seq := range view.JobsWantingItems() {
		return true, t.setItems(ctx, view.Job(seq))
	}
	pass := placer.Pass(scheduler.Input{View: view, Now: t.now(), Connected: func(string) bool { return true }})
	if pass == nil {
		return false, nil
	} else if len(pass.SetAside) > 0 {
		return false, errors.New(sentence.SetAsidePrefix + pass.SetAside[0].Reason) // Nobody could release it.
	}
	return true, t.apply(&statepb.Command{Kind: &statepb.Command_Schedule{Schedule: pass}})
}

// setItems tells the state of a staged list, as a leader would. The lines themselves stay with the job's runner.
func (t *tracker) setItems(ctx context.Context, job *statepb.Job) error {
	set := &statepb.SetItems{Job: job.Profile.Seq}
	var staging []*statepb.Command
	if count, err := t.items(ctx, job); err != nil {
		set.Problem = err.Error()
	} else if count > 0 {
		set.Lines = &api.Array_Lines{Sha256: fmt.Sprintf("%064x", set.Job), Count: count}
		stored := &statepb.FileStored{Sha256: set.Lines.Sha256, Generation: t.machine.View().Meta().Index + 1}
		staging = []*statepb.Command{
			{Kind: &statepb.Command_LeaseFile{LeaseFile: &api.LeaseFileRequest{Sha256: stored.Sha256}}},
			{Kind: &statepb.Command_FileStored{FileStored: stored}},
		}
	}
	return t.apply(append(staging, &statepb.Command{Kind: &statepb.Command_SetItems{SetItems: set}})...)
}

// startAndStop makes the running attempts those that the state says.
func (t *tracker) startAndStop(ctx context.Context) {
	view := t.machine.View()
	for key := range view.Live() {
		if t.running[key] == nil {
			job, runner := view.Job(key.Job), t.runners[key.Job]
			start := &wirepb.Start{
				AttemptId: t.jobAt(key.Job).attemptID(key), Stage: job.Profile.Plan[key.Stage].Name, Index: key.Index, Number: key.Number,
				Commit: fsm.Commits(job, key.Stage),
			}
			ctx, stop := context.WithCancel(ctx)
			t.running[key], t.started[key.Job] = stop, runner
			go func() { t.ended <- endedAttempt{key, runner.runAttempt(ctx, start)} }()
		}
		if view.Attempt(key).Stop != nil {
			t.running[key]()
		}
	}
}

func (t *tracker) closeEnded() {
	for seq, runner := range t.started {
		if t.machine.View().Job(seq).Status.State.Ended() {
			runner.close()
			delete(t.started, seq)
		}
	}
}

// awaitNews waits for an attempt's end, a deadline or an interruption, and returns the command that tells the state.
func (t *tracker) awaitNews(interrupted <-chan struct{}) *statepb.Command {
	deadline, _ := t.machine.View().Deadlines()
	select {
	case first := <-t.ended:
		report := &statepb.Report{NodeId: nodeName, Ended: []*statepb.AttemptEnd{t.collect(first)}}
		for len(t.ended) > 0 {
			report.Ended = append(report.Ended, t.collect(<-t.ended))
		}
		return &statepb.Command{Kind: &statepb.Command_Report{Report: report}}
	case <-time.After(time.Duration(min(deadline-t.now(), math.MaxInt32)) * time.Millisecond):
	case <-interrupted:
	}
	return &statepb.Command{Kind: &statepb.Command_Tick{Tick: &statepb.Tick{}}}
}

func (t *tracker) collect(ended endedAttempt) *statepb.AttemptEnd {
	t.running[ended.key]()
	delete(t.running, ended.key)
	end := ended.end
	end.AttemptId = fsm.AttemptID(t.machine.View().Job(ended.key.Job), ended.key)
	if end.Outcome == api.Attempt_NODE_FAULT { // A cluster would try another node, at no cost in retries.
		end.Outcome = api.Attempt_START_FAILED
	}
	return end
}

func (t *tracker) stopAll() {
	for _, stop := range t.running {
		stop()
	}
	for len(t.running) > 0 {
		t.collect(<-t.ended)
	}
	for _, runner := range t.started {
		runner.close()
	}
}
