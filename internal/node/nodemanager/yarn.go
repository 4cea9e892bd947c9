package nodemanager

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/hadoop/yarn/container"
	"example.com/jobtracker/internal/hadoop/yarn/hadoopio"
	"example.com/jobtracker/internal/hadoop/yarn/nm"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
)

// reservationLimit is how long a container holds its room for a master that does not start it, as in Hadoop.
const reservationLimit = 10 * time.Minute

func isYARN(job *wirepb.JobInfo) bool {
	return len(job.GetSpec().GetApplication().GetYarnContext()) > 0
}

func (m *manager) openYARN() (err error) {
	m.yarn, err = nm.Open(nm.Config{Listen: m.cfg.YARNListen, ShuffleListen: m.cfg.YARNShuffleListen, NodeAddress: m.transport.Addr(),
		Dir: m.folders.yarn(), CacheBytes: m.cfg.CacheBytes, Host: yarnHost{m}, Log: m.log})
	if err == nil && m.yarn.Address() != "" {
		labels := map[string]string{hadoopio.NodeLabel: m.yarn.Address()}
		maps.Copy(labels, m.cfg.Labels)
		m.cfg.Labels = labels
	}
	return err
}

// reserve has a container wait for its master. It needs the lock.
func (m *manager) reserve(a *attempt) {
	a.phase = reserved
	expiry := time.AfterFunc(reservationLimit, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		if a.phase == reserved {
			m.conclude(a, &statepb.AttemptEnd{AttemptId: a.id, Outcome: api.Attempt_KILLED,
				Diagnostics: "its master did not start it within " + units.Duration(reservationLimit)})
		}
	})
	a.cancel = func() { expiry.Stop() }
}

// prepareYARN makes a task the process that carries out a launch context.
func (m *manager) prepareYARN(ctx context.Context, task *executor.Task, a *attempt) error {
	temp := executor.TempDir(m.folders.work(a.id))
	if err := m.runOwnProgram(task, container.Arg, temp); err != nil {
		return err
	}
	attempt := nm.Attempt{ID: a.id, User: a.job.User, SubmitMicros: a.job.SubmitMicros, Launch: a.launch, Pass: a.start.Pass, Account: task.Account, TempDir: temp}
	if attempt.Pass != "" {
		attempt.Launch = a.job.Spec.GetApplication().GetYarnContext()
	}
	return m.yarn.Prepare(ctx, attempt)
}

// yarnEnd tells a container that could not start from one that failed.
func (m *manager) yarnEnd(a *attempt, exit executor.Exit) *statepb.AttemptEnd {
	id, user := a.id, a.record.User
	switch {
	case exit.Outcome == api.Attempt_OUT_OF_MEMORY && !exit.MachineShort:
		exit.Diagnostics = fmt.Sprintf("the container reached its limit of physical memory, at %s; ask for a larger one", units.Bytes(exit.PeakMemoryBytes))
	case exit.Outcome == api.Attempt_EXIT_CODE && exit.ExitCode == container.ExitNotStarted:
		if failure := container.ReadFailure(executor.TempDir(m.folders.work(id))); failure != "" {
			exit.Outcome, exit.Diagnostics = api.Attempt_START_FAILED, failure
			if m.space.crowdsOut(m.life, user) {
				exit.Outcome = api.Attempt_NODE_FAULT
			}
		}
	}
	return endOf(id, exit)
}

// yarnHost is an nm.Host. Its methods take the lock.
type yarnHost struct{ *manager }

// await returns, with the lock held, once a condition holds or ctx has ended. Only the leader's orders wake it.
func (h yarnHost) await(ctx context.Context, holds func() bool) bool {
	for h.mu.Lock(); !holds(); h.mu.Lock() {
		if ctx.Err() != nil {
			return false
		}
		if h.obeyed == nil {
			h.obeyed = make(chan struct{})
		}
		obeyed := h.obeyed
		h.mu.Unlock()
		select {
		case <-obeyed:
		case <-ctx.Done():
		}
	}
	return true
}

func (h yarnHost) Secret(ctx context.Context) ([]byte, error) {
	defer h.mu.Unlock()
	if !h.await(ctx, func() bool { return len(h.secret) > 0 }) {
		return nil, ctx.Err()
	}
	return h.secret, nil
}

func (h yarnHost) AwaitContainer(ctx context.Context, id string) bool {
	defer h.mu.Unlock()
	return h.await(ctx, func() bool { return h.attempts[id] != nil || h.history.has(id) })
}

func (h yarnHost) StartContainer(id string, launch []byte) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch a := h.attempts[id]; {
	case a == nil || a.phase == ended:
		return errors.New("it has already ended")
	case a.phase == reserved:
		a.cancel()
		a.phase, a.launch, h.queue = queued, launch, append(h.queue, a)
		h.admit()
	}
	return nil
}

func (h yarnHost) StopContainer(id string, grace time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.attempts[id] != nil {
		h.stop(id, grace)
	}
}

func (h yarnHost) ContainerOutcome(id string) (api.Attempt_Outcome, int32) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if a := h.attempts[id]; a != nil {
		return a.end.GetOutcome(), a.end.GetExitCode()
	}
	if r := h.history.known[id]; r != nil && r.ended.Outcome != api.Attempt_RUNNING {
		return r.ended.Outcome, r.ended.ExitCode
	}
	return api.Attempt_NODE_FAULT, 0
}
