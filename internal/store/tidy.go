package store

import (
	"context"
	"errors"
	"slices"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
)

const (
	tidyPause = time.Second
	// A segment is rewritten once half of it is unwanted, so each byte is copied about once. Less than that waits for eraseAfter.
	eraseAfter = time.Hour
	// Small segments are merged by mergeWidth of about one size, so each byte is copied at most three times, and a user keeps few.
	mergeWidth    = 16
	smallestTier  = 16 << 10
	troubledPause = time.Minute
)

// wantsPieces reports whether a job, which is nil if it is gone, still needs its pieces of a class. Input is kept for a retry.
func wantsPieces(job *statepb.Job, class statepb.Segment_Class) bool {
	return job != nil && (class != statepb.Segment_INPUT || job.Status.State != api.Job_SUCCEEDED)
}

// wantedBytes returns how much of a sealed segment's pieces its jobs still need, and how much they do not.
func wantedBytes(view *fsm.View, segment *statepb.Segment) (wanted, unwanted int64) {
	for i, seq := range segment.Jobs {
		if wantsPieces(view.Job(seq), segment.Class) {
			wanted += segment.JobBytes[i]
		} else {
			unwanted += segment.JobBytes[i]
		}
	}
	return wanted, unwanted
}

// tidyNotes is what the loop remembers from one pass to the next, by segment.
type tidyNotes struct {
	// unwantedSince is when a part of it was first found unwanted, and troubledAt when a rewrite of it last failed.
	unwantedSince, troubledAt map[uint64]time.Time
}

func newTidyNotes() tidyNotes { return tidyNotes{map[uint64]time.Time{}, map[uint64]time.Time{}} }

// keepTidying makes the store follow its jobs' retention.
func (l *Leader) keepTidying(ctx context.Context) {
	last := newTidyNotes()
	for pause := tidyPause; loop.Sleep(ctx, pause); {
		view, next := l.Machine.View(), newTidyNotes()
		var users []string
		looked := 0
		for segment := range view.Segments() {
			users, looked = append(users, segment.User), looked+len(segment.Jobs)
		}
		for _, user := range slices.Compact(users) {
			if err := l.tidy(ctx, user, eraseAfter, last, next); err != nil && ctx.Err() == nil {
				l.Log.Warn("cannot tidy the store", "user", user, "error", err)
			}
		}
		l.forgetInputs(view)
		last, pause = next, max(tidyPause, restFactor*time.Duration(looked)*time.Microsecond/4)
	}
}

// tidy drops, rewrites and merges one user's sealed segments. One that is mostly wanted is left alone for a time.
func (l *Leader) tidy(ctx context.Context, user string, patience time.Duration, last, next tidyNotes) error {
	unlock, err := l.tidying.Lock(ctx, user)
	if err != nil {
		return err
	}
	defer unlock()
	view, losers := l.Machine.View(), l.losersOf(user)
	var dropped []uint64
	var rewrites [][]*statepb.Segment
	var untouched []*statepb.Segment
	for segment := range view.SegmentsOf(user) {
		if !fsm.IsSealed(segment) {
			continue
		}
		wanted, unwanted := wantedBytes(view, segment)
		if since, known := last.unwantedSince[segment.Id]; known {
			next.unwantedSince[segment.Id] = since
		} else if unwanted > 0 {
			next.unwantedSince[segment.Id] = time.Now()
		}
		switch {
		case wanted == 0:
			dropped = append(dropped, segment.Id)
		case time.Since(last.troubledAt[segment.Id]) < troubledPause:
			next.troubledAt[segment.Id] = last.troubledAt[segment.Id]
		case unwanted >= wanted, unwanted > 0 && time.Since(next.unwantedSince[segment.Id]) >= patience, l.holdsResultsOf(ctx, segment, losers):
			rewrites = append(rewrites, []*statepb.Segment{segment})
		default:
			untouched = append(untouched, segment)
		}
	}
	if len(dropped) > 0 {
		err = l.replace(user, nil, dropped)
	}
	for _, sources := range append(rewrites, merges(untouched, l.segmentBytes())...) {
		if failure := l.rewrite(ctx, sources); failure != nil {
			for _, source := range sources {
				next.troubledAt[source.Id] = time.Now()
			}
			return errors.Join(err, failure)
		}
	}
	if len(rewrites) == 0 {
		l.forgetLosers(user, len(losers))
	}
	return err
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

func isResult(stream wirepb.Stream) bool {
	return stream == wirepb.Stream_CONTENT || stream == wirepb.Stream_OUTPUTS || stream == wirepb.Stream_OTHERS
}

// holdsResultsOf reports whether a segment has content of any of some attempts. One that cannot be read counts as having none.
func (l *Leader) holdsResultsOf(ctx context.Context, segment *statepb.Segment, attempts []fsm.AttemptKey) bool {
	return segment.Class == statepb.Segment_RESULTS && slices.ContainsFunc(attempts, func(attempt fsm.AttemptKey) bool {
		if _, listed := slices.BinarySearch(segment.Jobs, attempt.Job); !listed {
			return false
		}
		from, to := spanOf(attempt, wirepb.Stream_CONTENT)
		found, _ := findIn(&sealedSource{l, ctx, segment}, from, to, 1)
		return len(found) > 0
	})
}

func (l *Leader) losersOf(user string) []fsm.AttemptKey {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.losers[user])
}

// forgetLosers drops the first few, which no sealed segment has any more, unless an open one may.
func (l *Leader) forgetLosers(user string, count int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	const maxLosers = 100
	if len(l.readable[user]) > 0 {
		count = min(count, max(len(l.losers[user])-maxLosers, 0))
	}
	l.losers[user] = l.losers[user][count:]
	if len(l.losers[user]) == 0 {
		delete(l.losers, user)
	}
}
