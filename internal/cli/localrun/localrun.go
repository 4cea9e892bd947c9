// Package localrun runs a job inside the calling process, with no cluster.
//
// It drives the planning, state machine and scheduler that a cluster has, with no Raft and no ports, over one node
// that is this machine. So retries, limits on failures and the order of stages are the same as on a cluster.
// What differs by the kind of job is only how an attempt runs: see attemptRunner.
package localrun

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math"
	"runtime"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/control/plan"
	"example.com/jobtracker/internal/control/scheduler"
	"example.com/jobtracker/internal/model/ability"
	"example.com/jobtracker/internal/model/ids"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
)

const (
	nodeName = "local"
	// jobSeq is the job's number in a state that has no other.
	jobSeq = 1
	// maxParallel keeps an array of tiny tasks within the usual limit on open files.
	maxParallel = 256
)

// attemptRunner stands in for a node manager.
type attemptRunner interface {
	// runAttempt returns when no process of the attempt is left. Ending ctx stops it. Calls overlap.
	runAttempt(ctx context.Context, start *wirepb.Start) *statepb.AttemptEnd
}

// tracker stands in for a leader, for one job. One goroutine calls run; any may call the methods that read.
type tracker struct {
	// id is what users see, since the state's own would be the same in every run.
	id      ids.Job
	machine *fsm.Machine
	began   time.Time
	// running holds the way to stop each attempt that has not reported.
	running map[fsm.AttemptKey]context.CancelFunc
	ended   chan endedAttempt
}

type endedAttempt struct {
	key fsm.AttemptKey
	end *statepb.AttemptEnd
}

// newTracker returns a tracker to which a job has been submitted.
func newTracker(id ids.Job, spec *api.JobSpec) (*tracker, error) {
	submission, err := plan.Submission(spec)
	if err != nil {
		return nil, err
	}
	cpus := runtime.GOMAXPROCS(0)
	fitToThisMachine(submission, int64(cpus)*1000)
	t := &tracker{id: id, machine: fsm.New(slog.Default()), began: time.Now(), running: map[fsm.AttemptKey]context.CancelFunc{}, ended: make(chan endedAttempt, maxParallel)}
	settings := &statepb.Settings{NoQuarantine: true, NoRows: true, RetainJobs: 1, RetainMillis: math.MaxInt64, RetainBytes: math.MaxInt64}
	node := &statepb.NodeInfo{Id: nodeName, Name: nodeName, Capacity: &api.Resources{Cpus: float64(cpus)}, Abilities: ability.All()}
	return t, t.apply(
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

// job returns the job as it stands.
func (t *tracker) job() *statepb.Job { return t.machine.View().Job(jobSeq) }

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
func (t *tracker) run(ctx context.Context, runner attemptRunner, changed func(*statepb.Job)) error {
	defer t.stopAll()
	placer, interrupted := scheduler.New(), ctx.Done()
	for {
		if interrupted != nil && ctx.Err() != nil {
			interrupted = nil
			kill := &api.KillJobsRequest{Ids: []string{fsm.JobID(t.job()).String()}}
			_ = t.apply(&statepb.Command{Kind: &statepb.Command_Kill{Kill: kill}}) // If it is too late, the job ends by itself.
		}
		if status := t.job().Status; status.Held {
			return errors.New(status.HoldReason) // The scheduler panicked, and nobody could release it.
		}
		if pass := placer.Pass(scheduler.Input{View: t.machine.View(), Now: t.now(), Connected: func(string) bool { return true }}); pass != nil {
			if err := t.apply(&statepb.Command{Kind: &statepb.Command_Schedule{Schedule: pass}}); err != nil {
				return err
			}
			continue // As on a leader, every entry is followed by a pass: this one may have ended a retry's delay.
		}
		t.startAndStop(context.WithoutCancel(ctx), runner)
		job := t.job()
		changed(job)
		if job.Status.State.Ended() {
			return nil
		}
		if err := t.apply(t.awaitNews(interrupted)); err != nil {
			return err
		}
	}
}

// startAndStop makes the running attempts those that the state says.
func (t *tracker) startAndStop(ctx context.Context, runner attemptRunner) {
	view := t.machine.View()
	job := view.Job(jobSeq)
	for key := range view.Live() {
		if t.running[key] == nil {
			start := &wirepb.Start{
				AttemptId: t.attemptID(key), Stage: job.Profile.Plan[key.Stage].Name, Index: key.Index, Number: key.Number,
				Commit: fsm.Commits(job, key.Stage),
			}
			ctx, stop := context.WithCancel(ctx)
			t.running[key] = stop
			go func() { t.ended <- endedAttempt{key, runner.runAttempt(ctx, start)} }()
		}
		if view.Attempt(key).Stop != nil {
			t.running[key]()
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
	end.AttemptId = fsm.AttemptID(t.job(), ended.key)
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
}

func (t *tracker) attemptID(key fsm.AttemptKey) string {
	return ids.Attempt{Job: t.id, Stage: t.job().Profile.Plan[key.Stage].Name[0], Index: key.Index, Number: key.Number}.String()
}

// firstFailure returns the last attempt of the first task that failed for good.
func (t *tracker) firstFailure() (fsm.AttemptKey, bool) {
	return t.machine.View().FindAttempt(t.job().Status.FailureId)
}
