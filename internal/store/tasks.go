package store

import (
	"context"
	"math"
	"slices"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
)

// TaskRows returns the rows of a task's latest attempts, oldest first, and no more than limit.
func (r *Reader) TaskRows(ctx context.Context, task fsm.TaskKey, limit int) ([]*statepb.Row, error) {
	first, last := fsm.AttemptKey{TaskKey: task}, fsm.AttemptKey{TaskKey: task, Number: math.MaxInt32}
	// Numbers may skip, so only the index tells which are the latest.
	err := r.retrying(ctx, func() error {
		found, err := r.find(ctx, keyOf(first, wirepb.Stream_ROW, 0), keyOf(last, wirepb.Stream_ROW, 0), math.MaxInt)
		found = slices.CompactFunc(found, func(a, b located) bool { return a.Number == b.Number })
		if len(found) > limit {
			first.Number = found[len(found)-limit].Number
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	rows, err := r.Rows(ctx, first, last)
	return rows[max(len(rows)-limit, 0):], err
}
