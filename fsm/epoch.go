package fsm

import (
	"fmt"
	"math"
	"slices"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm/sentence"
	"example.com/jobtracker/internal/model/statepb"
)

// The history that a rewind drops has used numbers that this state never saw. The new epoch's start well past them.
const (
	sequenceGap = 1_000_000_000
	// Attempt numbers skip attemptGap, and attemptsPerSecond more for the time since the last entry,
	// which also keeps two rewinds of one backup apart.
	attemptGap        = 1_000
	attemptsPerSecond = 10
)

// Rewind says how a new epoch begins.
type Rewind struct {
	// Epoch is also the stamp of new job IDs. It must be greater than the old stamp.
	Epoch uint64
	// Index is the log index of the new state, past the old one's.
	Index      uint64
	WallMicros int64
	// Cause completes "the cluster was ...".
	Cause string
	// LostFiles holds the digests of staged files and segments whose bytes are gone, and FilesOnDisk those of which
	// the new cluster's first server has a copy.
	LostFiles, FilesOnDisk map[string]bool
}

// Rewound tells what a new epoch did to the jobs.
type Rewound struct {
	// Held jobs wait for an operator. Ended ones could not go on, as with --no-rerun, or were being stopped.
	Held, Ended []string
	// LackingFiles are unfinished, and need a file that is lost.
	LackingFiles []string
	WrittenOff   int
}

// BeginEpoch makes the state the start of a new history, after a restore or a recovery. It is for
// a machine that no server runs: every replica starts from the snapshot that is taken afterwards.
func (m *Machine) BeginEpoch(r Rewind) (Rewound, error) {
	last := m.View()
	if r.Epoch <= max(last.meta.Stamp, last.meta.Epoch) || r.Index <= last.meta.Index {
		return Rewound{}, fmt.Errorf("epoch %d at entry %d does not follow stamp %d at entry %d", r.Epoch, r.Index, last.meta.Stamp, last.meta.Index)
	}
	t := begin(last, r.Index, &statepb.Entry{WallMicros: r.WallMicros})
	t.meta.Epoch, t.meta.Stamp = r.Epoch, r.Epoch
	t.meta.LastEvent += sequenceGap
	t.meta.LastDelivery += sequenceGap
	t.events, t.sums.eventBytes = nil, 0
	for seq := range last.reservedIDs.all() {
		t.dropReservedID(seq)
	}
	for file := range last.Files() {
		for _, ref := range file.Holds {
			if r.LostFiles[file.Sha256] {
				t.changeRef(file.Sha256, ref.User, func(ref *statepb.File_Hold) { ref.Stored = false })
			}
		}
	}

	t.rewindStore(last, r)
	t.rewindSchedules(last, r.Cause)
	report := Rewound{WrittenOff: last.live.len()}
	gap := attemptGap + attemptsPerSecond*max(r.WallMicros-last.meta.WallMicros, 0)/time.Second.Microseconds()
	for seq, job := range last.jobs.all() {
		if job.Status.State == api.Job_SUCCEEDED {
			continue
		}
		reason := fmt.Sprintf(sentence.HeldAfterRewind, r.Cause)
		if !job.Status.State.Ended() && slices.ContainsFunc(digests(job.Profile.Spec), func(d string) bool { return r.LostFiles[d] }) {
			reason = fmt.Sprintf(sentence.FileLostInRewind, r.Cause)
			report.LackingFiles = append(report.LackingFiles, JobID(job).String())
		}
		t.changeJob(seq, func(job *statepb.Job) {
			t.skipAttempts(job, gap)
			if undecided(job) {
				job.Status.Held, job.Status.HoldReason = true, reason
			}
		})
	}
	for node := range last.Nodes() {
		t.nodeGone(&statepb.NodeGone{NodeId: node.Info.Id, Incarnation: node.Info.Incarnation, Reason: fmt.Sprintf(sentence.NodeAbsentAfterRewind, r.Cause)})
	}
	// Any task of these may have started in the history that was dropped, even one that waited or was held.
	for seq, job := range last.jobs.all() {
		if job.Profile.Spec.NoRerun && undecided(t.jobs.get(seq)) {
			t.changeJob(seq, func(job *statepb.Job) {
				t.setOutcome(job, api.Job_FAILED, fmt.Sprintf(sentence.NoRerunAfterRewind, r.Cause))
			})
			t.followUp()
		}
	}
	for seq, before := range last.jobs.all() {
		if status := t.jobs.get(seq).Status; status.Held {
			report.Held = append(report.Held, JobID(before).String())
		} else if status.State.Ended() && !before.Status.State.Ended() {
			report.Ended = append(report.Ended, JobID(before).String())
		}
	}
	t.countChangedStatuses()
	m.publish(t.View, Changes{All: true})
	return report, nil
}

// skipAttempts is for a job that may run again, as it may have in the history that was dropped.
func (t *txn) skipAttempts(job *statepb.Job, gap int64) {
	status := job.Status
	used := int64(max(status.HighestAttempt, status.FirstAttempt))
	next := int32(used + min(gap, (math.MaxInt32-used)/2))
	if job.Profile.Spec.Array != nil {
		status.EarlierNumbering = append(status.EarlierNumbering, &statepb.Numbering{Started: status.Stages[0].Started, FirstAttempt: status.FirstAttempt})
	}
	status.FirstAttempt, status.HighestAttempt = next, next-1
	for _, task := range slices.Collect(t.Tasks(TaskKey{Job: job.Profile.Seq})) {
		t.changeTask(job, KeyOf(task), func(task *statepb.Task) { task.NextAttempt = next })
	}
}

// FirstAttemptOf returns the number with which a task's attempts began.
func FirstAttemptOf(job *statepb.Job, index int64) int32 {
	for _, earlier := range job.Status.EarlierNumbering {
		if position, _ := PositionOf(job, index); position < earlier.Started {
			return earlier.FirstAttempt
		}
	}
	return job.Status.FirstAttempt
}
