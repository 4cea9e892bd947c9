package mapreduce

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"example.com/jobtracker/internal/storage"
)

func (a *attempt) cleanup(ctx context.Context) (Result, error) {
	if !a.Commit {
		return Result{}, a.output.Abort(ctx)
	}
	stages := []string{StageMap} // with reducers, maps can still have side files
	if a.config.Reducers > 0 {
		stages = append(stages, StageReduce)
	}
	var receipts []storage.Winner
	for _, stage := range stages {
		winners, err := a.allWinners(ctx, stage)
		if err != nil {
			return Result{}, err
		}
		for _, index := range slices.Sorted(maps.Keys(winners)) {
			if receipt, ok := dataOf(winners[index], dataReceipt); ok {
				receipts = append(receipts, storage.Winner{Attempt: winners[index].AttemptID, Receipt: receipt})
			} else if stage == stages[len(stages)-1] {
				return Result{}, fmt.Errorf("%s left no receipt for its part of the output", winners[index].AttemptID)
			}
		}
	}
	return Result{}, a.unseen(a.config.Output.Dir, a.output.Commit(ctx, receipts))
}
