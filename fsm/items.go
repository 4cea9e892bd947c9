package fsm

import (
	"fmt"
	"iter"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm/sentence"
	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/model/statepb"
)

// An array may take its items from a file that an earlier step wrote. It has no tasks until the leader has
// read that from the store and staged it, and from then on it is like any array of lines.

func awaitsItems(array *api.Array) bool { return array.GetInput() != "" && array.Lines == nil }

// WantsItems reports whether a job waits for nothing but its items.
func WantsItems(job *statepb.Job) bool {
	return awaitsItems(job.Profile.Spec.Array) && undecided(job) && len(job.Status.Awaited) == 0
}

// JobsWantingItems yields those.
func (v *View) JobsWantingItems() iter.Seq[uint64] { return v.itemsWanted.keys(0, always) }

func (t *txn) setItems(s *statepb.SetItems) {
	job := t.jobs.get(s.Job)
	if job == nil {
		return
	}
	user, input := job.Profile.User, job.Profile.Spec.Array.GetInput()
	list := &api.JobSpec{Array: &api.Array{Lines: s.Lines}}
	defer t.spendLeases(user, &statepb.Submission{Spec: list})
	// Without the file, the leader stages it again.
	if !WantsItems(job) || t.checkFiles(user, list) != nil {
		return
	}
	t.changeJob(s.Job, func(job *statepb.Job) {
		switch count := s.Lines.GetCount(); {
		case s.Problem != "":
			t.setOutcome(job, api.Job_FAILED, fmt.Sprintf(sentence.ItemsUnreadable, input, s.Problem))
		case count <= 0:
			t.setOutcome(job, api.Job_SUCCEEDED, fmt.Sprintf(sentence.NoItems, input))
		case count > MaxStageTasks:
			t.setOutcome(job, api.Job_FAILED, fmt.Sprintf(sentence.BadArraySize, MaxStageTasks, count))
		default:
			t.giveLines(job, s.Lines)
		}
	})
}

func (t *txn) giveLines(job *statepb.Job, lines *api.Array_Lines) {
	before := &statepb.Job{Profile: job.Profile, Status: &statepb.JobStatus{HoldsFiles: job.Status.HoldsFiles}}
	job.Profile = proto.CloneOf(job.Profile)
	job.Profile.Spec.Array.Lines, job.Profile.Plan[0].Tasks, job.Status.Stages[0].Tasks = lines, lines.Count, lines.Count
	t.consume(job.Profile.User, Jobs, share.Amount{Bytes: WeighSpec(job.Profile.Spec) - WeighSpec(before.Profile.Spec)})
	t.referenceFiles(job)
	t.releaseFiles(before)
}
