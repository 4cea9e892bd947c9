package fsm

import (
	"iter"
	"slices"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm/sentence"
	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/model/statepb"
)

// The state knows which segments the store has and whose jobs are in them. What is written to them, and when
// they are sealed, merged or dropped, is for the leader to decide: see package store.

// segmentKey is a segment among those of its user, oldest first.
type segmentKey = userJob

// Segments yields all segments, by user and then by ID.
func (v *View) Segments() iter.Seq[*statepb.Segment] { return v.segments.values() }

// SegmentCount counts them.
func (v *View) SegmentCount() int { return v.segments.len() }

// SegmentsOf yields a user's segments, by ID.
func (v *View) SegmentsOf(user string) iter.Seq[*statepb.Segment] {
	return v.segments.span(segmentKey{user: user}, func(key segmentKey) bool { return key.user == user })
}

// Segment returns one of a user's segments, or nil.
func (v *View) Segment(user string, id uint64) *statepb.Segment {
	return v.segments.get(segmentKey{user, id})
}

// IsSealed reports whether a segment has its last byte.
func IsSealed(segment *statepb.Segment) bool { return segment.GetSha256() != "" }

func (v *View) indexSegment(segment *statepb.Segment, sign int64) {
	const bytesPerJob = 16
	v.consume(segment.User, Jobs, share.Amount{Bytes: jobBytes + bytesPerJob*int64(len(segment.Jobs))}.Times(sign))
	if !IsSealed(segment) {
		return
	}
	taken := share.One(WeighFile(segment.SizeBytes)).Times(sign)
	v.consume(segment.User, Files, taken)
	if segment.Place == "" {
		v.consume(segment.User, OnServers, taken)
	}
	switch segment.Class {
	case statepb.Segment_LOGS:
		v.consume(segment.User, Logs, taken)
	case statepb.Segment_RESULTS:
		v.consume(segment.User, Results, taken)
	}
}

func (v *View) insertSegment(segment *statepb.Segment) {
	v.segments.put(segmentKey{segment.User, segment.Id}, segment)
	v.indexSegment(segment, +1)
}

func (t *txn) dropSegment(segment *statepb.Segment) {
	t.indexSegment(segment, -1)
	t.segments.delete(segmentKey{segment.User, segment.Id})
	t.meta.StoreChanges++
}

func (t *txn) changeSegment(segment *statepb.Segment, change func(*statepb.Segment)) {
	t.dropSegment(segment)
	segment = proto.CloneOf(segment)
	change(segment)
	t.insertSegment(segment)
}

func (t *txn) openSegment(o *statepb.OpenSegment) *statepb.Result {
	t.meta.LastSegment++
	t.meta.StoreChanges++
	t.insertSegment(&statepb.Segment{Id: t.meta.LastSegment, User: o.User, Class: o.Class, Epoch: t.meta.Epoch, IsRewrite: o.IsRewrite})
	return &statepb.Result{Segment: t.meta.LastSegment}
}

// replaceSegments changes nothing if a segment is gone, since its pieces would otherwise come back in the new one.
func (t *txn) replaceSegments(r *statepb.ReplaceSegments) *api.Error {
	open := t.Segment(r.User, r.Sealed.GetId())
	gone := func(id uint64) bool { return t.Segment(r.User, id) == nil }
	if sealed := r.Sealed; sealed != nil {
		if open == nil || IsSealed(open) || slices.ContainsFunc(r.Dropped, gone) {
			return refuse(api.Error_WRONG_STATE, sentence.SegmentsHaveChanged)
		}
		if !IsDigest(sealed.Sha256) || sealed.SizeBytes < 0 || len(sealed.Jobs) != len(sealed.JobBytes) || !slices.IsSorted(sealed.Jobs) {
			return refuse(api.Error_INVALID, sentence.InternalFault)
		}
		t.dropSegment(open)
		sealed.User, sealed.Class, sealed.Epoch, sealed.Generation = open.User, open.Class, open.Epoch, t.meta.Index
		t.insertSegment(sealed)
	}
	if discarded := t.Segment(r.User, r.Discarded); discarded != nil && !IsSealed(discarded) {
		t.dropSegment(discarded)
	}
	for _, id := range r.Dropped {
		if gone(id) {
			continue
		}
		if r.MakeWay {
			t.noteLogsMadeWay(t.Segment(r.User, id))
		}
		t.dropSegment(t.Segment(r.User, id))
	}
	return nil
}

// noteLogsMadeWay lets readers tell a log that has made way from one that never arrived.
func (t *txn) noteLogsMadeWay(segment *statepb.Segment) {
	const microsPerMilli = 1000
	written := t.meta.WallMicros - (t.meta.Clock-segment.WrittenAt-1)*microsPerMilli
	for _, seq := range segment.Jobs {
		if job := t.jobs.get(seq); job != nil && job.Status.LogsMadeWayMicros < written {
			t.changeJob(seq, func(job *statepb.Job) { job.Status.LogsMadeWayMicros = written })
		}
	}
}

func (t *txn) moveFiles(m *statepb.MoveFiles) {
	t.meta.StorePlaces = slices.DeleteFunc(t.meta.StorePlaces, func(place string) bool { return place == m.Emptied })
	if m.Place != "" && !slices.Contains(t.meta.StorePlaces, m.Place) {
		t.meta.StorePlaces = append(t.meta.StorePlaces, m.Place)
	}
	// Also if the files have been dropped meanwhile, so that their new copies are removed.
	t.meta.StoreChanges++
	for _, moved := range m.Files {
		if segment := t.Segment(moved.User, moved.Segment); IsSealed(segment) && segment.Generation == moved.Generation {
			t.changeSegment(segment, func(segment *statepb.Segment) { segment.Place = m.Place })
		} else if file := t.files.get(moved.Sha256); moved.Segment == 0 && file != nil && file.Generation == moved.Generation {
			t.placeFile(file, m.Place)
		}
	}
}

func (t *txn) placeFile(file *statepb.File, place string) {
	t.indexFile(file, -1)
	file = proto.CloneOf(file)
	file.Place = place
	t.insertFile(file)
	t.meta.StoreChanges++
}

// rewindStore makes the store's records say what a restore or a recovery has found of its files.
func (t *txn) rewindStore(last *View, r Rewind) {
	t.meta.StorePlaces = nil // The cluster of the last epoch may still run, and use them.
	for file := range last.Files() {
		if file.Place != "" && r.FilesOnDisk[file.Sha256] {
			t.placeFile(t.files.get(file.Sha256), "")
		}
	}
	for segment := range last.Segments() {
		switch {
		case !IsSealed(segment) && segment.Rewound == nil:
			t.changeSegment(segment, func(segment *statepb.Segment) {
				segment.Rewound = &statepb.Segment_Rewound{Index: last.meta.Index, LastJob: last.meta.LastJob}
			})
		case r.LostFiles[segment.Sha256]:
			t.dropSegment(segment)
		case segment.Place != "" && r.FilesOnDisk[segment.Sha256]:
			t.changeSegment(segment, func(segment *statepb.Segment) { segment.Place = "" })
		}
	}
}
