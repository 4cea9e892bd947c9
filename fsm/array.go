package fsm

import (
	"cmp"
	"errors"
	"fmt"
	"iter"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm/sentence"
	"example.com/jobtracker/internal/model/statepb"
)

// A task has a position in its stage, counted from 0, and an index. They differ only in an array.

const (
	maxIndex  = 1 << 53 // what any JSON reader holds exactly
	maxRanges = 10_000
)

func rangesOf(job *statepb.Job) []*api.Array_Range {
	array := job.Profile.Spec.Array
	if array == nil {
		return []*api.Array_Range{{Last: maxIndex}}
	}
	if array.Lines != nil {
		return []*api.Array_Range{{First: 1, Last: array.Lines.Count}}
	}
	return array.Ranges
}

func rangeSize(r *api.Array_Range) int64 { return (r.Last-r.First)/cmp.Or(r.Step, 1) + 1 }

// Indexes yields the indexes of a job's tasks, from a position on.
func Indexes(job *statepb.Job, position int64) iter.Seq[int64] {
	return func(yield func(int64) bool) {
		for _, r := range rangesOf(job) {
			for ; position < rangeSize(r); position++ {
				if !yield(r.First + position*cmp.Or(r.Step, 1)) {
					return
				}
			}
			position -= rangeSize(r)
		}
	}
}

// IndexAt returns the index at a position.
func IndexAt(job *statepb.Job, position int64) int64 {
	if job.Profile.Spec.Array == nil {
		return position
	}
	left := position
	for _, r := range rangesOf(job) {
		if left < rangeSize(r) {
			return r.First + left*cmp.Or(r.Step, 1)
		}
		left -= rangeSize(r)
	}
	return position
}

// PositionOf returns the position of an index, if the job's ranges have it.
func PositionOf(job *statepb.Job, index int64) (position int64, ok bool) {
	for _, r := range rangesOf(job) {
		if step := cmp.Or(r.Step, 1); r.First <= index && index <= r.Last {
			return position + (index-r.First)/step, (index-r.First)%step == 0
		}
		position += rangeSize(r)
	}
	return 0, false
}

// CheckRanges refuses ranges of indexes that are too many, or do not rise.
func CheckRanges(ranges []*api.Array_Range) error {
	if len(ranges) > maxRanges {
		return fmt.Errorf(sentence.TooManyRanges, len(ranges), maxRanges)
	}
	previous := int64(-1)
	for _, r := range ranges {
		if !follows(r, previous) {
			return fmt.Errorf(sentence.BadRange, r.First, r.Last)
		}
		previous = r.Last
	}
	return nil
}

func follows(r *api.Array_Range, previous int64) bool {
	return previous < r.First && r.First <= r.Last && r.Last <= maxIndex && r.Step >= 0
}

// ArraySize checks an array and counts its tasks. One that awaits its items has none yet.
func ArraySize(array *api.Array) (int64, error) {
	awaits := awaitsItems(array)
	if (array.Lines == nil && !awaits) == (len(array.Ranges) == 0) {
		return 0, errors.New(sentence.ArrayNeedsIndexes)
	}
	if len(array.Ranges) > maxRanges {
		return 0, fmt.Errorf(sentence.TooManyRanges, len(array.Ranges), maxRanges)
	}
	if array.MaxParallel < 0 || array.GetMaxFailures() < 0 {
		return 0, errors.New(sentence.NegativeArrayLimit)
	}
	size, previous := array.Lines.GetCount(), int64(-1)
	for _, r := range array.Ranges {
		if !follows(r, previous) {
			return 0, fmt.Errorf(sentence.BadRange, r.First, r.Last)
		}
		size, previous = size+rangeSize(r), r.Last
		if size > MaxStageTasks {
			break // before the sum can overflow
		}
	}
	if size < 1 && !awaits || size > MaxStageTasks {
		return 0, fmt.Errorf(sentence.BadArraySize, MaxStageTasks, size)
	}
	return size, nil
}
