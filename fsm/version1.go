package fsm

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm/sentence"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/model/statepb"
)

// A log of version 1 must replay to the state that it gave, to the byte, since servers of two releases
// apply the same entries during an upgrade. The files version1*.go hold what only version 1 decides,
// and every other difference is a test of atVersion1. None of it may change.

func (v *View) atVersion1() bool { return v.Version() == firstVersion }

// leaveVersion1 gives the records of version 1 what version 2 expects of them.
func (t *txn) leaveVersion1() {
	t.startCredentialClocks()
	t.followWallClock()
	for _, node := range slices.Collect(t.Nodes()) {
		t.changeNode(node.Info.Id, func(node *statepb.Node) { node.Suspicion, node.Faults, node.LastFaultAt = nil, 0, 0 })
	}
	for _, end := range slices.Collect(t.finished.keys(numberedJob{}, always)) {
		t.changeJob(end.job, func(job *statepb.Job) {
			job.Status.RetainedBytes = t.weighEnded(job)
			if wasSkippedAtVersion1(job.Status) {
				job.Status.Skip = statepb.JobStatus_UNMET
			}
		})
	}
}

// wasSkippedAtVersion1 goes by a frozen sentence, which is all that version 1 kept of it.
func wasSkippedAtVersion1(status *statepb.JobStatus) bool {
	opening, _, _ := strings.Cut(sentence.DependencyUnmet, "%")
	return status.StartMicros == 0 && strings.HasPrefix(status.Diagnostics, opening)
}

// weighEndedAtVersion1 is for a job whose tasks have not been shrunk yet.
func (v *View) weighEndedAtVersion1(job *statepb.Job) int64 {
	size := proto.Size(job)
	for task := range v.Tasks(TaskKey{Job: job.Profile.Seq}) {
		if !forgettable(job, KeyOf(task)) {
			size += proto.Size(task)
		}
	}
	return int64(size)
}

// checkLeaseAtVersion1 holds every user to the first size that was announced, and to one limit for all.
func (v *View) checkLeaseAtVersion1(r *api.LeaseFileRequest) *api.Error {
	switch file := v.files.get(r.Sha256); {
	case file != nil && file.SizeBytes != r.SizeBytes:
		return wrongSize(r, file.SizeBytes)
	case file == nil && (v.files.len() >= MaxFiles || v.sums.stagedBytes+r.SizeBytes > MaxStagedBytes):
		return refuse(api.Error_LIMIT_REACHED, sentence.StagingFull,
			v.files.len(), units.Bytes(v.sums.stagedBytes), MaxFiles, units.Bytes(MaxStagedBytes))
	}
	return nil
}
