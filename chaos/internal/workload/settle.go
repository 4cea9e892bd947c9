package workload

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/chaos/internal/history"
	"example.com/jobtracker/chaos/internal/rig"
	"example.com/jobtracker/chaos/internal/testtask"
	"example.com/jobtracker/internal/base/loop"
)

// readLimit bounds the reading of the final state.
const readLimit = time.Minute

// Settle lets every job end, once Run has returned and the faults are over, and then records the final state.
// What is still wrong at the limit goes into the history. An error is the harness's own.
func (w *Workload) Settle(ctx context.Context, limit time.Duration, waitingFor func(what string)) error {
	for _, listener := range w.watchers {
		if listener.awake != nil {
			close(listener.awake)
		}
	}
	var problems []string
	for deadline := time.Now().Add(limit); ; {
		problems = w.unblock(ctx)
		if len(problems) > 0 {
			waitingFor(problems[0])
		} else if runs, err := w.runs(); err != nil {
			return err
		} else if len(testtask.Survivors(runs)) == 0 {
			break
		}
		if time.Now().After(deadline) || !loop.Sleep(ctx, 200*time.Millisecond) {
			break
		}
	}
	reading, cancel := context.WithTimeout(ctx, readLimit)
	defer cancel()
	var final history.Final
	if err := rig.Await(reading, func() (err error) { final, err = w.readFinal(reading); return err }); err != nil {
		final, problems = history.Final{At: w.recorder.Now()}, append(problems, "reading the jobs failed: "+err.Error())
	}
	w.stopWatching()
	runs, err := w.runs()
	calls, callsErr := testtask.ReadCalls(w.path(callsFile), w.recorder.Origin())
	w.recorder.With(func(h *history.History) {
		final.Unsettled, final.Survivors = append(h.Final.Unsettled, problems...), testtask.Survivors(runs)
		h.Final, h.Runs, h.MasterCalls = final, runs, calls
		for _, listener := range w.watchers {
			h.Watchers = append(h.Watchers, listener.Watcher)
		}
		slices.SortFunc(h.Watchers, func(a, b history.Watcher) int { return strings.Compare(a.Name, b.Name) })
	})
	return errors.Join(err, callsErr)
}

func (w *Workload) runs() ([]history.Run, error) {
	return testtask.Read(w.path(runsFile), w.recorder.Origin())
}

// unblock undoes whatever users did to keep jobs waiting, and returns what has yet to settle.
func (w *Workload) unblock(ctx context.Context) (problems []string) {
	c := w.operator
	ctx, cancel := context.WithTimeout(ctx, c.limit)
	defer cancel()
	// First, so that no job is made after the listing.
	problems = w.timekeeper.stopSchedules(ctx)
	var unfinished, unplaceables []*api.Job
	for job, err := range c.client.Jobs(ctx, &api.ListJobsRequest{States: []api.Job_State{api.Job_PREP, api.Job_RUNNING}, PageSize: 1000}) {
		if err != nil {
			return []string{"the cluster does not answer: " + err.Error()}
		}
		unfinished = append(unfinished, job)
		if j := w.registry.job(job.GetName()); j != nil && (j.shape == unplaceable || j.shape == piped) {
			unplaceables = append(unplaceables, job)
		} else if job.GetHeld() && job.GetWorkflowId() == "" {
			_ = c.update(ctx, job.GetName(), job.GetId(), history.Change{Held: proto.Bool(false)})
		}
	}
	// In single requests, so that an error is about all the jobs of a call.
	for batch := range slices.Chunk(unplaceables, 1000) {
		_ = c.kill(ctx, batch)
	}
	if len(unfinished) > 0 {
		problems = append(problems, fmt.Sprintf("%d jobs have not ended", len(unfinished)))
	}
	status, err := c.client.Status(ctx, nil)
	if err != nil {
		return append(problems, "the cluster does not answer: "+err.Error())
	}
	if err := w.rig.CheckVoters(status); err != nil {
		problems = append(problems, err.Error())
	}
	for _, node := range status.GetNodes() {
		if slices.Contains([]string{"draining", "drained", "quarantined"}, node.GetState()) {
			_ = c.resume(ctx, node.GetName())
		}
		if node.GetState() != "ready" {
			problems = append(problems, fmt.Sprintf("node %s is %s %s", node.GetName(), node.GetState(), node.GetReason()))
		}
	}
	for _, listener := range w.watchers {
		if last, want := listener.last.Load(), status.GetCursor().GetSequence(); last < want && !listener.ended.Load() {
			problems = append(problems, fmt.Sprintf("%s has heard %d events of %d", listener.Name, last, want))
		}
	}
	if len(problems) > 0 {
		return problems
	}
	if err := w.rig.CheckStore(); err != nil {
		return []string{err.Error()}
	}
	if !w.CompareStates(ctx) {
		return []string{"the servers have not all reached the same index"}
	}
	return nil
}

// CompareStates records the hash of every server's state, and reports whether all were at one index.
func (w *Workload) CompareStates(ctx context.Context) bool {
	indexes := rig.AskAll(w.rig.Servers, func(m *rig.Member) uint64 {
		hash, err := m.Direct().HashState(ctx)
		if err == nil {
			w.recorder.With(func(h *history.History) {
				h.Hashes = append(h.Hashes, history.Hash{At: w.recorder.Now(), Server: m.Name, Index: hash.GetIndex(), Sum: hash.GetSha256()})
			})
		}
		return hash.GetIndex()
	})
	return slices.Min(indexes) == slices.Max(indexes) && indexes[0] != 0
}

// readFinal fails if any job changed while it read.
func (w *Workload) readFinal(ctx context.Context) (final history.Final, err error) {
	c := w.operator.client
	before, err := c.Status(ctx, nil)
	if err != nil {
		return final, err
	}
	for job, err := range c.Jobs(ctx, &api.ListJobsRequest{PageSize: 1000}) {
		if err != nil {
			return final, err
		}
		record, err := w.describe(ctx, job)
		if err != nil {
			return final, err
		}
		final.Jobs = append(final.Jobs, record)
	}
	if final.Slots, err = w.timekeeper.readSlots(ctx); err != nil {
		return final, err
	}
	queues, err := c.Queues(ctx, nil)
	if err != nil {
		return final, err
	}
	for _, queue := range queues.GetQueues() {
		final.QueueSubmissions += queue.GetSubmissions()
	}
	final.At = w.recorder.Now()
	after, err := c.Status(ctx, nil)
	final.Status = statusOf(after)
	if err == nil && !proto.Equal(before.GetCursor(), after.GetCursor()) {
		err = fmt.Errorf("jobs keep changing, up to event %d", final.Status.LastEvent)
	}
	return final, err
}

func (w *Workload) describe(ctx context.Context, job *api.Job) (record history.Job, err error) {
	record = history.Job{ID: job.GetId(), Name: job.GetName(), JobView: *viewOf(job), Why: job.GetDiagnostics() + job.GetSchedulingInfo()}
	record.WorkflowID, record.Skipped = job.GetWorkflowId(), job.GetSkipped()
	if by := job.GetScheduledBy(); by != nil {
		record.ScheduledBy = history.ScheduledBy{Schedule: by.GetSchedule(), At: by.GetScheduledAt(), Manual: by.GetManual(), Backfill: by.GetBackfill()}
		record.Name = w.planScheduledJob(job)
	}
	if job.GetKind() == "streaming" {
		if record.Output, err = readOutput(w.path("output", job.GetName())); err != nil {
			return record, err
		}
	}
	if job.GetStartTime() == nil || job.GetKind() == "workflow" {
		return record, nil
	}
	record.Tasks, err = w.operator.listTasks(ctx, job.GetId())
	return record, err
}

func (c *caller) listTasks(ctx context.Context, id string) (tasks []history.Task, _ error) {
	for task, err := range c.client.Tasks(ctx, &api.ListTasksRequest{JobId: id}) {
		if err != nil {
			return tasks, err
		}
		t := history.Task{Stage: task.GetStage(), Index: task.GetIndex(), State: task.GetState()}
		for _, a := range task.GetAttempts() {
			t.Attempts = append(t.Attempts, history.Attempt{ID: a.GetId(), Node: a.GetNode(), Outcome: a.GetOutcome(), Speculative: a.GetSpeculative(), Why: a.GetDiagnostics()})
		}
		tasks = append(tasks, t)
	}
	return tasks, nil
}
