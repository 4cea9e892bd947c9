package chaos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"example.com/jobtracker/chaos/internal/fault"
	"example.com/jobtracker/chaos/internal/history"
	"example.com/jobtracker/chaos/internal/report"
	"example.com/jobtracker/chaos/internal/rig"
	"example.com/jobtracker/chaos/internal/workload"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/base/version"
	"example.com/jobtracker/internal/executor"
)

const (
	// Both limits are many times what a healthy cluster needs, so that a busy machine fails no run.
	startLimit  = time.Minute
	settleLimit = 90 * time.Second
	nodeCPUs    = 4
	// Snapshots come every few seconds, and keep so little of the log that a short absence needs one.
	snapshotEntries, trailingEntries = 256, 32
)

// Run makes one run. A broken guarantee is in the verdict; an error means that there is none to give.
func Run(ctx context.Context, config Config) (verdict *Verdict, err error) {
	if err := config.Check(); err != nil {
		return nil, err
	}
	if config.OnProgress == nil {
		config.OnProgress = func(Progress) {}
	}
	dir, err := os.MkdirTemp("", "jobtracker-chaos-")
	if err == nil {
		dir, err = filepath.Abs(dir)
	}
	if err != nil {
		return nil, fmt.Errorf("make a folder for the cluster: %w; set TMPDIR to a place that can be written", err)
	}
	defer func() { err = errors.Join(err, executor.RemoveAll(dir)) }()
	logs := filepath.Join(cmp.Or(config.Report, dir), logsFolder)
	if err := prepareLogs(logs); err != nil {
		return nil, fmt.Errorf("cannot write the report: %w", err)
	}
	h, err := record(ctx, config, dir, logs)
	if err = cmp.Or(ctx.Err(), err); err != nil {
		return nil, err
	}
	config.OnProgress(Progress{Phase: "judging"})
	verdict = report.Judge(h)
	if config.Report == "" && len(verdict.Violations) == 0 {
		return verdict, nil
	} else if config.Report == "" {
		// The same seed may not fail again, so the evidence is too precious to drop.
		if config.Report, err = os.MkdirTemp("", "jobtracker-chaos-report-"); err != nil {
			return verdict, err
		}
		err = os.Rename(logs, filepath.Join(config.Report, logsFolder))
	}
	return verdict, errors.Join(err, h.Save(filepath.Join(config.Report, historyFile)), writeReport(config.Report, h, verdict))
}

// prepareLogs clears what an earlier run left in a report folder, so that none of it passes for this run's.
func prepareLogs(logs string) error {
	if err := os.MkdirAll(logs, 0o755); err != nil {
		return err
	}
	stale := []string{filepath.Join(logs, "..", historyFile), filepath.Join(logs, "..", pageFile), filepath.Join(logs, "..", verdictFile)}
	for i := 1; i <= maxNodes; i++ {
		stale = append(stale, filepath.Join(logs, fmt.Sprintf("s%d.log", i)), filepath.Join(logs, fmt.Sprintf("n%d.log", i)))
	}
	for _, path := range stale {
		if err := os.Remove(path); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	return nil
}

// run is a cluster under test.
type run struct {
	Config
	rig      *rig.Rig
	recorder *history.Recorder
	workload *workload.Workload
	// latestFault is the kind of the last fault to begin.
	latestFault atomic.Value
}

func record(ctx context.Context, config Config, dir, logs string) (_ *history.History, err error) {
	config.OnProgress(Progress{Phase: "starting", Detail: fmt.Sprintf("seed %d", config.Seed)})
	r := &run{Config: config}
	if r.rig, err = rig.New(rig.Config{
		Binary: config.Binary, Dir: filepath.Join(dir, "cluster"), LogDir: logs, Servers: config.Servers, Nodes: config.Nodes,
		Secure: !config.Insecure, NodeCPUs: nodeCPUs, NodeGrace: fault.NodeGrace, SnapshotEntries: snapshotEntries, TrailingEntries: trailingEntries,
	}); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, r.rig.Close()) }()
	starting, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	if err := r.rig.Start(starting); err != nil {
		return nil, err
	}
	r.recorder = history.NewRecorder(history.Setup{
		Seed: config.Seed, Started: time.Now(), Version: version.Version, Duration: config.Duration,
		Servers: rig.Names(r.rig.Servers...), Nodes: rig.Names(r.rig.Nodes...), NodeCPUs: nodeCPUs, NodeGrace: fault.NodeGrace, SettleLimit: settleLimit,
	})
	r.rig.OnCrash = func(member string, err error) { r.recorder.AddCrash(r.recorder.Now(), member, err) }
	if r.workload, err = workload.New(starting, r.rig, r.recorder, filepath.Join(dir, "work"), config.Seed); err != nil {
		return nil, err
	}
	defer r.workload.Close()
	stopObserving := loop.Start(ctx, r.observers()...)
	defer stopObserving()

	r.inflict(ctx)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if err := r.rig.Revive(); err != nil {
		return nil, err
	}
	r.recorder.With(func(h *history.History) { h.Healed = r.recorder.Now() })
	err = r.workload.Settle(ctx, settleLimit, func(what string) { config.OnProgress(Progress{Phase: "settling", Detail: what}) })
	if err == nil {
		err = r.loseNodes(ctx)
	}
	for _, m := range r.rig.Members() {
		m.NoteCrash()
	}
	return r.recorder.History(), err
}

// inflict runs the workload for as long as the plan of faults takes.
func (r *run) inflict(ctx context.Context) {
	stop := loop.Start(ctx, func(active context.Context) { r.workload.Run(ctx, active) }, r.showProgress, r.compareStates)
	defer stop()
	kinds, _ := fault.Select(r.Faults) // Check has seen them.
	injector := &fault.Injector{Rig: r.rig, Recorder: r.recorder, Submit: r.workload.Probe, ReadBurst: r.workload.ReadBurst}
	injector.OnStart = func(kind string) { r.latestFault.Store(kind) }
	injector.Run(ctx, fault.NewPlan(r.Seed, r.Duration, kinds), r.Duration*3/2+10*time.Second)
	loop.Sleep(ctx, r.Duration-r.recorder.Now())
}
