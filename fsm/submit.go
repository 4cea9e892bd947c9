package fsm

import (
	"bytes"
	"cmp"
	"strings"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm/sentence"
	"example.com/jobtracker/internal/model/ids"
	"example.com/jobtracker/internal/model/resource"
	"example.com/jobtracker/internal/model/statepb"
)

func (t *txn) reserveID(caller *statepb.Caller, r *statepb.Reserve) *statepb.Result {
	if _, err := t.queues.leaf(cmp.Or(r.Queue, DefaultQueue)); err != nil && r.Queue != rootName {
		return refused(err)
	}
	if t.reservedIDs.len() >= MaxReservedIDs {
		return refused(refuse(api.Error_LIMIT_REACHED, sentence.TooManyReservedIDs, MaxReservedIDs))
	}
	t.meta.LastJob++
	t.putReservedID(&statepb.Reservation{Job: t.meta.LastJob, User: caller.GetUser(), ExpiresAt: t.meta.Clock + reservedIDLife})
	return &statepb.Result{Jobs: []*statepb.JobResult{{Stamp: t.meta.Stamp, Job: t.meta.LastJob}}}
}

// Refused is what the log gets of a spec that the leader refuses: it is counted, and its files are let go.
func Refused(s *statepb.Submission, refusal *api.Error) *statepb.Submission {
	files := &api.JobSpec{}
	for _, sha256 := range allDigests(s) {
		if IsDigest(sha256) {
			files.Files = append(files.Files, &api.File{Sha256: sha256})
		}
	}
	return &statepb.Submission{Spec: files, Refusal: refusal}
}

func (t *txn) submit(caller *statepb.Caller, submit *statepb.Submit) *statepb.Result {
	result := &statepb.Result{Jobs: make([]*statepb.JobResult, len(submit.Jobs))}
	for i, submission := range submit.Jobs {
		result.Jobs[i] = t.submitAndCount(caller, submission, nil)
	}
	t.spendLeases(caller.GetUser(), submit.Jobs...)
	return result
}

// submitAndCount takes the run of a schedule that the job is, or nil.
func (t *txn) submitAndCount(caller *statepb.Caller, s *statepb.Submission, run *statepb.RunOf) *statepb.JobResult {
	r := t.submitOne(caller, s, run)
	t.followUp()
	outcome := "accepted"
	if r.Error != nil {
		outcome = strings.ToLower(r.Error.Reason.String())
	} else if r.Duplicate {
		outcome = "duplicate"
	}
	count(&t.meta.SubmissionsByOutcome, outcome)
	return r
}

// submitOne decides in the classic order: duplicate, queue, access, resources.
func (t *txn) submitOne(caller *statepb.Caller, s *statepb.Submission, run *statepb.RunOf) *statepb.JobResult {
	user := caller.GetUser()
	if s.Refusal != nil {
		return resultFor(nil, s.Refusal)
	}
	if err := checkSubmission(s); err != nil {
		return resultFor(nil, err)
	}
	reserved, known := t.findRepeat(user, s)
	if known != nil {
		return known
	}
	job, err := t.admitJob(caller, s)
	if err != nil {
		return resultFor(nil, err)
	}
	steps, err := t.admitSteps(caller, s.Steps)
	if err != nil {
		return resultFor(nil, err)
	}

	if reserved != 0 {
		t.dropReservedID(reserved)
	} else {
		t.meta.LastJob++
	}
	seq := cmp.Or(reserved, t.meta.LastJob)
	job.Profile.Seq, job.Profile.Run = seq, run
	if s.Key != "" {
		t.putKey(&statepb.Key{User: user, Key: s.Key, Stamp: t.meta.Stamp, Job: seq, SpecHash: s.SpecHash, ExpiresAt: t.meta.Clock + keyLife})
	}
	if len(steps) > 0 {
		t.addWorkflow(job, steps, s.Steps)
	} else {
		t.addJob(job)
	}
	return resultFor(t.jobs.get(seq), nil)
}

// admittedJob has passed its checks, and is not in the state yet.
type admittedJob struct {
	*statepb.Job
	awaited []*statepb.Dependency
	// neverMet says why it cannot run, if a job that it waits for has ended in the wrong way.
	neverMet string
}

func (t *txn) admitJob(caller *statepb.Caller, s *statepb.Submission) (admittedJob, *api.Error) {
	user := caller.GetUser()
	queue, err := t.admit(caller, cmp.Or(s.Spec.Queue, DefaultQueue))
	if err != nil {
		return admittedJob{}, err
	}
	job := t.newJob(user, s, queue)
	if err := cmp.Or(t.checkSize(job, queue), t.checkBacklog(queue, user), t.checkRoom(s), t.checkFiles(user, s.Spec)); err != nil {
		return admittedJob{}, err
	}
	awaited, neverMet, err := t.findDependencies(s.Spec, user)
	return admittedJob{job, awaited, neverMet}, err
}

// newJob shares the submission's spec, and changes nothing of it, since it may be a schedule's.
func (t *txn) newJob(user string, s *statepb.Submission, queue *Queue) *statepb.Job {
	profile := &statepb.JobProfile{
		Stamp: t.meta.Stamp, User: user, Spec: s.Spec, Plan: s.Plan, ProgramName: s.ProgramName, ProgramHash: s.ProgramHash,
		SpecHash: s.SpecHash, Key: s.Key, SubmitMicros: t.meta.WallMicros,
	}
	t.interner.plan(&profile.Plan)
	return &statepb.Job{Profile: profile, Status: t.interner.firstStatus(s.Spec, profile.Plan, queue)}
}

// addJob is for one that has its sequence number.
func (t *txn) addJob(admitted admittedJob) {
	job := admitted.Job
	job.Profile.Uid = t.uidFor(job.Profile.User, job.Profile.Plan)
	t.meta.Submissions++
	count(&t.meta.SubmissionsByQueue, job.Status.Queue)
	if len(admitted.awaited) > 0 || len(digests(job.Profile.Spec)) > 0 {
		job.Status = proto.CloneOf(job.Status)
		job.Status.Awaited = admitted.awaited
		t.referenceFiles(job)
		t.interner.status(job)
	}
	t.insertJob(job)
	t.emit(api.Event_JOB_ADDED, job)
	if admitted.neverMet != "" {
		t.changeJob(job.Profile.Seq, func(job *statepb.Job) { t.skip(job, statepb.JobStatus_UNMET, admitted.neverMet) })
	}
}

// findRepeat answers a submission whose key or ID is known. Otherwise it returns the reserved sequence number, if any.
func (v *View) findRepeat(user string, s *statepb.Submission) (reserved uint64, answer *statepb.JobResult) {
	if key := v.keys.get(names{user, s.Key}); key != nil {
		id := ids.Job{Stamp: key.Stamp, Seq: key.Job}
		if !bytes.Equal(key.SpecHash, s.SpecHash) {
			return 0, resultFor(nil, refuse(api.Error_CONFLICT, sentence.KeyConflict, s.Key, id))
		}
		return 0, &statepb.JobResult{Stamp: id.Stamp, Job: id.Seq, State: v.jobs.get(id.Seq).GetStatus().GetState(), Duplicate: true}
	}
	if s.Id == "" {
		return 0, nil
	}
	id, err := ids.ParseJob(s.Id)
	if err != nil {
		return 0, resultFor(nil, refuse(api.Error_INVALID, "%v", err))
	}
	if r := v.reservedIDs.get(id.Seq); r != nil && id.Stamp == v.meta.Stamp {
		if r.User != user {
			return 0, resultFor(nil, refuse(api.Error_DENIED, sentence.IDReservedByOther, id))
		}
		return id.Seq, nil
	}
	job, missing := v.FindJob(s.Id, user)
	switch {
	case missing != nil:
		return 0, resultFor(nil, refuse(missing.Reason, sentence.IDNotReserved, missing.Message))
	case job.Profile.User != user || !bytes.Equal(job.Profile.SpecHash, s.SpecHash):
		return 0, resultFor(nil, refuse(api.Error_CONFLICT, sentence.IDConflict, id))
	}
	answer = resultFor(job, nil)
	answer.Duplicate = true
	return 0, answer
}

// admit returns a queue that takes jobs from the caller.
func (v *View) admit(caller *statepb.Caller, name string) (*Queue, *api.Error) {
	queue, err := v.queues.leaf(name)
	if err != nil {
		return nil, err
	}
	for q := queue; q != nil; q = q.Parent {
		if q.Config.Stopped {
			return nil, refuse(api.Error_QUEUE_STOPPED, sentence.QueueIsStopped, q.Name)
		}
	}
	if !queue.TakesJobsOf(caller) {
		return nil, refuse(api.Error_DENIED, sentence.MayNotSubmit, caller.GetUser(), queue.Name)
	}
	return queue, nil
}

// sizeStages gives each stage's tasks their size: the plan's, or else the spec's, or else the queue's default, or else one CPU.
func sizeStages(spec *api.JobSpec, plan []*statepb.StagePlan, queue *Queue) []*statepb.StageStatus {
	asked, usual := resource.FromAPI(spec.Resources), queue.defaultTask
	stages := make([]*statepb.StageStatus, len(plan))
	for i, planned := range plan {
		stage := &statepb.StageStatus{Tasks: planned.Tasks}
		cpu := cmp.Or(planned.MilliCpu, asked.MilliCPU, usual.MilliCPU, 1000)
		switch properties := propertiesOf(spec, planned); {
		case properties.Final, properties.OnRequest, properties.Steps:
		case properties.Bookkeeping:
			stage.MilliCpu = min(cpu, 1000)
		default:
			stage.MilliCpu = cpu
			stage.MemoryBytes = cmp.Or(planned.MemoryBytes, asked.Memory, usual.Memory)
			stage.Gpus = cmp.Or(asked.GPUs, usual.GPUs)
		}
		stages[i] = stage
	}
	return stages
}

func (v *View) checkBacklog(queue *Queue, user string) *api.Error {
	for q := queue; q != nil; q = q.Parent {
		if limit := q.Config.MaxWaitingJobs; limit > 0 && v.QueueUse(q.Name, "").WaitingJobs >= limit {
			return refuse(api.Error_LIMIT_REACHED, sentence.QueueBacklogFull, q.Name, limit)
		}
		if limit := q.Config.UserMaxWaitingJobs; limit > 0 && v.QueueUse(q.Name, user).WaitingJobs >= limit {
			return refuse(api.Error_LIMIT_REACHED, sentence.UserBacklogFull, user, limit, q.Name)
		}
	}
	if limit := v.meta.Settings.GetMaxUnfinishedJobs(); limit > 0 && v.JobsInState(api.Job_PREP)+v.JobsInState(api.Job_RUNNING) >= limit {
		return refuse(api.Error_LIMIT_REACHED, sentence.TooManyJobs, limit)
	}
	return nil
}

func (v *View) checkRoom(s *statepb.Submission) *api.Error {
	if s.Key != "" && v.keys.len() >= MaxKeys {
		return refuse(api.Error_LIMIT_REACHED, sentence.TooManyKeys, MaxKeys)
	}
	if s.Spec.WebhookUrl != "" && v.outbox.len() >= MaxDeliveries {
		return refuse(api.Error_LIMIT_REACHED, sentence.TooManyWebhooks, MaxDeliveries)
	}
	return nil
}
