package mapreduce

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"example.com/jobtracker/internal/mapreduce/input"
)

const splitsFile = "splits"

// The first byte of a Result's Data says what follows it.
const (
	dataSplitWidth = 'w' // the width of an entry in the setup attempt's list of splits
	dataPartitions = 'p' // a bit for each partition of a map's output that holds records; a missing bit is set
	dataReceipt    = 'r' // storage's receipt for the attempt's files
)

const maxDataBytes = 1024

func dataOf(winner Winner, kind byte) (data []byte, ok bool) {
	if len(winner.Data) == 0 || winner.Data[0] != kind {
		return nil, false
	}
	return winner.Data[1:], true
}

func (a *attempt) setup(ctx context.Context) (Result, error) {
	files, err := input.List(ctx, a.store, a.config.Input, a.config.Output.Dir)
	if missing := (*input.MissingError)(nil); errors.As(err, &missing) {
		err = a.unseen(missing.Pattern, err)
	}
	if err != nil {
		return Result{}, err
	}
	splits, err := input.Plan(ctx, a.store, a.config.Input, files)
	if err != nil {
		return Result{}, err
	}
	if err := a.output.Setup(ctx); err != nil {
		return Result{}, a.unseen(a.config.Output.Dir, err)
	}
	list, width := input.Encode(splits)
	if err := a.output.WriteScratch(ctx, a.AttemptID, splitsFile, list); err != nil {
		return Result{}, err
	}
	return Result{Maps: len(splits), Data: binary.BigEndian.AppendUint32([]byte{dataSplitWidth}, uint32(width))}, nil
}

// findSplit reads this map's entry in the list that the winner of setup stored.
func (a *attempt) findSplit(ctx context.Context) (input.Split, error) {
	winners, err := a.allWinners(ctx, StageSetup)
	if err != nil {
		return input.Split{}, err
	}
	data, ok := dataOf(winners[0], dataSplitWidth)
	if !ok || len(data) != 4 {
		return input.Split{}, errors.New("the job's setup left no list of splits that this version can read")
	}
	width, path := int64(binary.BigEndian.Uint32(data)), a.output.ScratchPath(winners[0].AttemptID, splitsFile)
	file, err := a.store.Open(ctx, path, int64(a.Index)*width, width)
	if err != nil {
		return input.Split{}, a.unseen(a.config.Output.Dir, fmt.Errorf("read the job's list of splits: %w", err))
	}
	defer file.Close()
	entry, err := io.ReadAll(file)
	if err != nil {
		return input.Split{}, err
	}
	return input.Decode(entry)
}
