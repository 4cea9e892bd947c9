package fsm

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm/sentence"
	"example.com/jobtracker/internal/model/ids"
	"example.com/jobtracker/internal/model/resource"
	"example.com/jobtracker/internal/model/statepb"
)

func retriable(job *statepb.Job) bool {
	return job.Status.State == api.Job_FAILED || job.Status.State == api.Job_KILLED
}

// retry answers with the job that was named, and then with each of its dependents.
func (t *txn) retry(caller *statepb.Caller, r *api.RetryJobRequest) *statepb.Result {
	job, err := t.findControlled(caller, r.Id)
	if err != nil {
		return refused(err)
	}
	var dependents []uint64
	if r.Dependents {
		dependents, err = t.skippedDependents(job)
		if err != nil {
			return refused(err)
		}
	}
	// Whoever has retried a job by itself can still ask for its dependents.
	if retriable(job) || len(dependents) == 0 {
		if err := t.retryJob(caller, job, r.MemoryBytes); err != nil {
			return refused(err)
		}
	}
	result := one(t.jobs.get(job.Profile.Seq), nil)
	for _, seq := range dependents {
		dependent, err := t.findControlled(caller, JobID(t.jobs.get(seq)).String())
		if err == nil {
			err = t.retryJob(caller, dependent, 0)
		}
		result.Jobs = append(result.Jobs, resultFor(t.jobs.get(seq), err))
	}
	return result
}

func (t *txn) retryJob(caller *statepb.Caller, job *statepb.Job, memory int64) *api.Error {
	if IsWorkflow(job) || job.Profile.Step != nil {
		return t.retrySteps(caller, job, memory)
	}
	again, err := t.admitRetry(caller, job, memory)
	if err == nil {
		t.reopen(again)
	}
	return err
}

// admitRetry returns a copy of a job, with the queue and the sizes that it would have.
func (t *txn) admitRetry(caller *statepb.Caller, job *statepb.Job, memory int64) (admittedJob, *api.Error) {
	if !retriable(job) {
		return admittedJob{}, refuse(api.Error_WRONG_STATE, sentence.CannotRetry, JobID(job), job.Status.State)
	} else if job.Status.NotifyingDependents {
		return admittedJob{}, stillNotifying(job)
	}
	if err := resource.Check(&api.Resources{MemoryBytes: memory}); err != nil {
		return admittedJob{}, refuse(api.Error_INVALID, "%v", err)
	}
	queue, err := t.queueForRetry(caller, job)
	if err != nil {
		return admittedJob{}, err
	}
	again := admittedJob{Job: proto.CloneOf(job)}
	again.Status.Queue = queue.Name
	for i, stage := range again.Status.Stages {
		if properties := Properties(job, int32(i)); !properties.Bookkeeping && !properties.OnRequest {
			stage.MemoryBytes = cmp.Or(memory, stage.MemoryBytes)
		}
	}
	if err := cmp.Or(t.checkSize(again.Job, queue), t.checkBacklog(queue, job.Profile.User)); err != nil {
		return admittedJob{}, err
	}
	again.awaited, again.neverMet, err = t.findDependencies(&api.JobSpec{After: t.openDependencies(again.Job)}, job.Profile.User)
	if again.neverMet != "" {
		err = refuse(api.Error_WRONG_STATE, sentence.CannotRetryYet, JobID(job), again.neverMet)
	}
	return again, err
}

// openDependencies leaves out those that were met: all, if the job has started, and if its workflow has, those that it has inherited.
func (v *View) openDependencies(job *statepb.Job) []*api.Dependency {
	after := job.Profile.Spec.After
	if job.Status.StartMicros != 0 {
		return nil
	} else if workflow := v.WorkflowOrSelf(job); workflow.Status.StartMicros != 0 {
		return after[min(len(workflow.Profile.Spec.After), len(after)):]
	}
	return after
}

// RetriedJobs returns the most jobs that a retry would bring back.
func (v *View) RetriedJobs(named *statepb.Job, withDependents bool) (count int64) {
	if named == nil {
		return 1
	}
	jobs := []uint64{v.WorkflowOrSelf(named).Profile.Seq}
	if withDependents {
		dependents, _ := v.skippedDependents(named) // With too many, the retry is refused.
		jobs = append(jobs, dependents...)
	}
	for _, seq := range jobs {
		count++
		if job := v.jobs.get(seq); IsWorkflow(job) {
			count += job.Status.Stages[0].Failed + job.Status.Stages[0].Killed
		}
	}
	return count
}

// queueForRetry returns the job's own queue or, if that is gone, the one for jobs that name none.
func (v *View) queueForRetry(caller *statepb.Caller, job *statepb.Job) (*Queue, *api.Error) {
	if v.atVersion1() || !v.QueueIsGone(job) {
		return v.admit(caller, job.Status.Queue)
	}
	queue, err := v.admit(caller, DefaultQueue)
	if err != nil {
		return nil, refuse(api.Error_UNKNOWN_QUEUE, sentence.QueueIsGone, job.Status.Queue, JobID(job), v.queues.leavesUnder(v.queues.Root))
	}
	return queue, nil
}

func (t *txn) reopen(again admittedJob) {
	t.changeJob(again.Profile.Seq, func(job *statepb.Job) {
		job.Status.Queue, job.Status.Stages, job.Status.Awaited = again.Status.Queue, again.Status.Stages, again.awaited
		t.addDependencies(job)
		forgetEnd(job.Status)
		t.reopenTasks(job)
	})
}

func forgetEnd(s *statepb.JobStatus) {
	s.State, s.Skip, s.Diagnostics, s.FailureId, s.FailsAnywhere = api.Job_PREP, statepb.JobStatus_NOT_SKIPPED, "", "", false
	s.FinishMicros, s.FinishedAt, s.RetainedBytes, s.TailsKept = 0, 0, 0, 0
	s.Held, s.NeverReleased = s.NeverReleased, false
}

func (t *txn) reopenTasks(job *statepb.Job) {
	// Stages pass output on, and the job's end has discarded that, so such a job starts over.
	if s := job.Status; len(s.Stages) > 1 {
		t.deleteTasks(job)
		s.FirstAttempt, s.Counters, s.Master = s.HighestAttempt+1, nil, nil
		for i, old := range s.Stages {
			s.Stages[i] = &statepb.StageStatus{Tasks: job.Profile.Plan[i].Tasks, MilliCpu: old.MilliCpu, MemoryBytes: old.MemoryBytes, Gpus: old.Gpus}
		}
		return
	}
	for _, task := range slices.Collect(t.Tasks(TaskKey{Job: job.Profile.Seq})) {
		if task.State != api.Task_SUCCEEDED {
			t.changeTask(job, KeyOf(task), func(task *statepb.Task) {
				task.State, task.Failures, task.NodeFailures = api.Task_WAITING, 0, 0
			})
		}
	}
}

func (v *View) indexSkipped(profile *statepb.JobProfile, sign int64) {
	for _, dependency := range profile.Spec.After {
		if id, err := ids.ParseJob(dependency.JobId); err == nil && dependency.Condition == api.Dependency_SUCCESS {
			v.skippedFor.mark(numberedJob{id.Seq, profile.Seq}, sign)
		}
	}
}

// skippedDependents returns the same user's jobs that were skipped for want of a job's success, and theirs,
// each after all that it waits for. A workflow stands for its steps.
func (v *View) skippedDependents(root *statepb.Job) ([]uint64, *api.Error) {
	var order []uint64
	seen, size := map[uint64]bool{}, 0
	var visit func(*statepb.Job)
	visit = func(job *statepb.Job) {
		seen[job.Profile.Seq] = true
		for part := range v.WithSteps(job) {
			size++
			seq := part.Profile.Seq
			for edge := range v.skippedFor.keys(numberedJob{number: seq}, func(edge numberedJob) bool { return edge.number == seq }) {
				dependent := v.WorkflowOrSelf(v.jobs.get(edge.job))
				if !seen[dependent.Profile.Seq] && dependent.Profile.User == root.Profile.User && size <= maxRetriedDependents {
					visit(dependent)
				}
			}
		}
		order = append(order, job.Profile.Seq)
	}
	visit(v.WorkflowOrSelf(root))
	if size > maxRetriedDependents {
		return nil, refuse(api.Error_TOO_LARGE, sentence.TooManyDependents, maxRetriedDependents, JobID(root))
	}
	slices.Reverse(order)
	return order[1:], nil
}
