package store

import (
	"cmp"
	"context"
	"maps"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/model/statepb"
)

const (
	tidyPause = time.Second
	// A segment is rewritten once half of it is unwanted, so each byte is copied about once. Less than that waits for eraseAfter.
	eraseAfter = time.Hour
	// smallestGain is the part of a segment that is worth a rewrite to a user who is about to be refused.
	smallestGain = 32
	// Small segments are merged by mergeWidth of about one size, so each byte is copied at most three times, and a user keeps few.
	mergeWidth    = 16
	smallestTier  = 16 << 10
	troubledPause = time.Minute
)

// wantsPieces reports whether a job, which is nil if it is gone, still needs its pieces of a class. Input is kept for a retry.
func wantsPieces(job *statepb.Job, class statepb.Segment_Class) bool {
	return job != nil && (class != statepb.Segment_INPUT || job.Status.State != api.Job_SUCCEEDED)
}

// segmentNote is what tidying remembers of a sealed segment from one pass to the next.
type segmentNote struct {
	// unwantedSince is when a part of it was first found unwanted, and troubledAt when it last could not be read or rewritten.
	unwantedSince, troubledAt time.Time
	outputs                   map[uint64]*outputsNote
}

// keepTidying makes the store follow its jobs' retention.
func (l *Leader) keepTidying(ctx context.Context) {
	for pause := tidyPause; loop.Sleep(ctx, pause); {
		view, users, looked := l.Machine.View(), map[string]bool{}, 0
		for segment := range view.Segments() {
			users[segment.User] = true
			looked += len(segment.Jobs)
		}
		for user := range users {
			l.tidy(ctx, user, false)
		}
		l.mu.Lock()
		maps.DeleteFunc(l.notes, func(user string, _ map[uint64]*segmentNote) bool { return !users[user] })
		l.mu.Unlock()
		l.forgetInputs(view)
		pause = max(tidyPause, restFactor*time.Duration(looked)*time.Microsecond/4)
	}
}

// tidy drops, rewrites and merges one user's sealed segments. For a user who needs room, smaller gains are worth a rewrite.
func (l *Leader) tidy(ctx context.Context, user string, needsRoom bool) {
	unlock, err := l.tidying.Lock(ctx, user)
	if err != nil {
		return
	}
	defer unlock()
	pass := &tidyPass{Leader: l, view: l.Machine.View(), user: user, needsRoom: needsRoom}
	if err := pass.run(ctx); err != nil && ctx.Err() == nil {
		l.Log.Warn("cannot tidy the store", "user", user, "error", err)
	}
}

// tidyPass is one call of tidy.
type tidyPass struct {
	*Leader
	view      *fsm.View
	user      string
	needsRoom bool
	// unreadable is why a segment could not be read. The pass then reads no other, since each try may take seconds.
	unreadable error
}

func (p *tidyPass) run(ctx context.Context) error {
	notes := p.renewNotes()
	var dropped []uint64
	var rewrites [][]*statepb.Segment
	var untouched []*statepb.Segment
	for segment := range p.view.SegmentsOf(p.user) {
		note := notes[segment.Id]
		if note == nil {
			continue
		}
		wanted, unwanted := p.weigh(ctx, segment, note)
		if unwanted > 0 && note.unwantedSince.IsZero() {
			note.unwantedSince = time.Now()
		}
		switch {
		case wanted == 0:
			dropped = append(dropped, segment.Id)
		case note.isTroubled():
		case p.isWorthRewriting(note, wanted, unwanted):
			rewrites = append(rewrites, []*statepb.Segment{segment})
		default:
			untouched = append(untouched, segment)
		}
	}
	if len(dropped) > 0 {
		if err := p.replace(p.user, nil, dropped); err != nil {
			return err
		}
	}
	for _, sources := range append(rewrites, merges(untouched, p.segmentBytes())...) {
		if err := p.rewrite(ctx, sources); err != nil {
			for _, source := range sources {
				notes[source.Id].troubledAt = time.Now()
			}
			return err
		}
	}
	return p.unreadable
}

// renewNotes returns a note for each of the user's sealed segments, and forgets those of the ones that are gone.
func (p *tidyPass) renewNotes() map[uint64]*segmentNote {
	p.mu.Lock()
	earlier := p.notes[p.user]
	p.mu.Unlock()
	notes := map[uint64]*segmentNote{}
	for segment := range p.view.SegmentsOf(p.user) {
		if fsm.IsSealed(segment) {
			notes[segment.Id] = cmp.Or(earlier[segment.Id], &segmentNote{})
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.notes[p.user] = notes
	return notes
}

func (n *segmentNote) isTroubled() bool { return time.Since(n.troubledAt) < troubledPause }

// weigh returns how many bytes of a sealed segment its jobs still need, and how many they do not.
func (p *tidyPass) weigh(ctx context.Context, segment *statepb.Segment, note *segmentNote) (wanted, unwanted int64) {
	for i, seq := range segment.Jobs {
		job, useless := p.view.Job(seq), segment.JobBytes[i]
		if wantsPieces(job, segment.Class) {
			useless = p.lostBytes(ctx, segment, job, note)
		}
		wanted, unwanted = wanted+segment.JobBytes[i]-useless, unwanted+useless
	}
	return wanted, unwanted
}

func (p *tidyPass) isWorthRewriting(note *segmentNote, wanted, unwanted int64) bool {
	switch {
	case unwanted == 0:
		return false
	case p.needsRoom && unwanted >= wanted/smallestGain:
		return true
	}
	return unwanted >= wanted || time.Since(note.unwantedSince) >= eraseAfter
}

// merges groups the small segments that are alike.
func merges(segments []*statepb.Segment, fullBytes int64) (groups [][]*statepb.Segment) {
	type kind struct {
		lane
		tierBytes int64
	}
	alike := map[kind][]*statepb.Segment{}
	for _, segment := range segments {
		k := kind{lane{class: segment.Class}, smallestTier}
		if segment.Class == statepb.Segment_INPUT {
			k.job = segment.Jobs[0]
		}
		for k.tierBytes < segment.SizeBytes {
			k.tierBytes *= mergeWidth
		}
		if segment.SizeBytes > fullBytes/mergeWidth {
			continue
		}
		alike[k] = append(alike[k], segment)
		if len(alike[k]) == mergeWidth {
			groups, alike[k] = append(groups, alike[k]), nil
		}
	}
	return groups
}
