package mapreduce

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"example.com/jobtracker/internal/hadoop/mapreduce/input"
)

// The files that setup leaves in the output's scratch folder. A node of cluster version 1 knows only the last.
const (
	splitsFile         = "splits2"
	shippedFile        = "shipped"
	version1SplitsFile = "splits"
)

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
	a.log.warn(warnRepeatedInput, input.Repeats(files))
	tables := input.Encode(splits)
	scratch := map[string][]byte{splitsFile: tables.Current, version1SplitsFile: tables.Version1}
	if !a.local && len(a.config.Fetched) > 0 {
		if scratch[shippedFile], err = a.shippedVersions(ctx); err != nil {
			return Result{}, err
		}
	}
	if err := a.output.Setup(ctx); err != nil {
		return Result{}, a.unseen(a.config.Output.Dir, err)
	}
	for name, data := range scratch {
		if err := a.output.WriteScratch(ctx, a.AttemptID, name, data); err != nil {
			return Result{}, err
		}
	}
	return Result{Maps: len(splits), Data: binary.BigEndian.AppendUint32([]byte{dataSplitWidth}, uint32(tables.Width))}, nil
}

func (a *attempt) setupWinner(ctx context.Context) (Winner, error) {
	winners, err := a.allWinners(ctx, StageSetup)
	return winners[0], err
}

func (a *attempt) readScratch(ctx context.Context, setup Winner, name string, offset, length int64) ([]byte, error) {
	file, err := a.store.Open(ctx, a.output.ScratchPath(setup.AttemptID, name), offset, length)
	if err != nil {
		return nil, a.unseen(a.config.Output.Dir, fmt.Errorf("read the job's plan: %w", err))
	}
	defer file.Close()
	return io.ReadAll(file)
}

// findSplit reads this map's entry in the list that the winner of setup stored.
func (a *attempt) findSplit(ctx context.Context) (input.Split, error) {
	setup, err := a.setupWinner(ctx)
	if err != nil {
		return input.Split{}, err
	}
	data, ok := dataOf(setup, dataSplitWidth)
	if !ok || len(data) != 4 {
		return input.Split{}, errors.New("the job's setup left no list of splits that this version can read")
	}
	width := int64(binary.BigEndian.Uint32(data))
	entry, err := a.readScratch(ctx, setup, splitsFile, int64(a.Index)*width, width)
	if err == nil {
		return input.Decode(entry)
	}
	if errors.Is(err, fs.ErrNotExist) {
		entry, err = a.readScratch(ctx, setup, version1SplitsFile, int64(a.Index)*width, width)
	}
	if err != nil {
		return input.Split{}, err
	}
	return input.DecodeVersion1(ctx, a.store, a.config.Input, entry)
}
