package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/wirepb"
)

// ErrNoSuchContent means that the store does not have some bytes that were asked for.
var ErrNoSuchContent = errors.New("the store does not have those bytes")

func (r *Reader) listing(ctx context.Context, key fsm.AttemptKey, stream wirepb.Stream) (*api.TaskResults, error) {
	listings, err := records[api.TaskResults](ctx, r, stream, key, key)
	if len(listings) == 0 || err != nil {
		return nil, err
	}
	return listings[0], nil
}

// Results returns what the task at a position of a command or an array has left, or nil if it has not succeeded.
// The state says who won and how much they left, so nothing that the store has lost goes unmentioned.
func (r *Reader) Results(ctx context.Context, position, index int64) (*api.TaskResults, error) {
	return r.results(ctx, position, index, true)
}

// Outputs is Results without the files that nobody declared.
func (r *Reader) Outputs(ctx context.Context, position, index int64) (*api.TaskResults, error) {
	return r.results(ctx, position, index, false)
}

func (r *Reader) results(ctx context.Context, position, index int64, withOthers bool) (*api.TaskResults, error) {
	key, winner, won := r.view.WinnerOf(r.job, position, index)
	if !won {
		return nil, nil
	}
	if winner == nil {
		row, err := r.Row(ctx, key)
		if err != nil {
			return nil, err
		}
		winner = row.GetAttempt()
	}
	results := &api.TaskResults{Index: index, AttemptId: fsm.AttemptID(r.job, key)}
	found := winner.GetEnd().GetResults()
	switch {
	case winner == nil:
		results.UnkeptFiles, results.UnkeptReason = -1, "the store has no row of the task"
	case found == nil:
		results.UnkeptFiles, results.UnkeptReason = -1, fmt.Sprintf("node %s, or the cluster, had not been upgraded to keep results", winner.NodeName)
	}
	if found.GetOutputs() > 0 {
		outputs, err := r.listing(ctx, key, wirepb.Stream_OUTPUTS)
		if err != nil {
			return nil, err
		}
		addListing(results, cmp.Or(outputs, &api.TaskResults{UnkeptFiles: found.Outputs, UnkeptReason: lostByStore}))
	}
	if withOthers && found.GetOthers() > 0 {
		others, err := r.others(ctx, key, found.Others)
		if err != nil {
			return nil, err
		}
		addListing(results, others)
	}
	return results, nil
}

const lostByStore = "the store has lost them, or they were not in the backup that it was restored from"

// others returns the listing of the files that nobody declared, or one that says why there is none.
func (r *Reader) others(ctx context.Context, key fsm.AttemptKey, count int64) (*api.TaskResults, error) {
	if listing, err := r.listing(ctx, key, wirepb.Stream_OTHERS); listing != nil || err != nil {
		return listing, err
	}
	if r.view.WaitingRow(key) != nil {
		return &api.TaskResults{PendingFiles: count}, nil
	}
	row, err := r.Row(ctx, key)
	return &api.TaskResults{UnkeptFiles: count, UnkeptReason: cmp.Or(row.GetOthers().GetUnkeptReason(), lostByStore)}, err
}

func addListing(to, more *api.TaskResults) {
	to.Files, to.PendingFiles = append(to.Files, more.Files...), to.PendingFiles+more.PendingFiles
	to.UnkeptFiles, to.UnkeptReason = to.UnkeptFiles+more.UnkeptFiles, cmp.Or(to.UnkeptReason, more.UnkeptReason)
	to.SkippedFiles += more.SkippedFiles
	to.UnkeptPaths, to.SkippedPaths = append(to.UnkeptPaths, more.UnkeptPaths...), append(to.SkippedPaths, more.SkippedPaths...)
}

// Content returns a part of what a winner has left, or ErrNoSuchContent.
func (r *Reader) Content(ctx context.Context, key fsm.AttemptKey, position int64, size int) ([]byte, error) {
	taskPosition, exists := fsm.PositionOf(r.job, key.Index)
	if winner, _, won := r.view.WinnerOf(r.job, taskPosition, key.Index); !exists || !won || winner != key {
		return nil, fmt.Errorf("%w: %s is not the winner of its task", ErrNoSuchContent, fsm.AttemptID(r.job, key))
	}
	var data []byte
	for len(data) < size {
		offset := position + int64(len(data))
		run, err := r.Bytes(ctx, key, wirepb.Stream_CONTENT, offset, size-len(data))
		switch {
		case err != nil:
			return nil, err
		case run.Offset != offset || len(run.Data) == 0:
			return nil, fmt.Errorf("%w: those of %s at position %d", ErrNoSuchContent, fsm.AttemptID(r.job, key), offset)
		case len(run.Data) == size && size > wirepb.MaxPieceBytes:
			return run.Data, nil
		}
		// A copy, since a short run would keep its whole piece in memory.
		data = append(data, run.Data...)
	}
	return data, nil
}
