package mapreduce

import (
	"context"
	"hash/maphash"
	"slices"

	"example.com/jobtracker/internal/hadoop/mapreduce/record"
	"example.com/jobtracker/internal/hadoop/mapreduce/runfile"
	"example.com/jobtracker/internal/hadoop/mapreduce/sorter"
)

// shuffleShare is the part of a reduce's progress that fetching stands for.
const shuffleShare = 1.0 / 3

func (a *attempt) runReduce(ctx context.Context) (Result, error) {
	if err := a.prepare(ctx, a.config.Reduce, map[string]string{}); err != nil {
		return Result{}, err
	}
	gather := a.shuffle
	if a.local {
		gather = a.locateSegments
	}
	segments, err := gather(ctx)
	if err != nil {
		return Result{}, err
	}
	var shuffled, inputs, groups int64
	for _, segment := range segments {
		shuffled += segment.Length
	}
	merger := sorter.NewMerger(a.ScratchDir, a.config.Reduce.SortBytes, func(fraction float64) error {
		a.setFraction(shuffleShare + (1-shuffleShare)*fraction)
		return a.tick(ctx)
	})
	in := feed{kinds: a.config.Keys.Kinds, muted: shuffled == 0, pairs: func(emit record.Emit) error {
		// Groups are only counted, and a hash spares a copy of each key.
		seed, previous := maphash.MakeSeed(), uint64(0)
		return merger.Merge(segments, unwrap(a.config, func(key, value []byte, count int) error {
			if hash := maphash.Bytes(seed, key); hash != previous || inputs == 0 {
				previous, groups = hash, groups+1
			}
			inputs += int64(count)
			return emit(key, value, count)
		}))
	}}
	outputs, data, err := a.writePart(ctx, a.config.Reducer, in)
	a.log.count(groupFramework, "Shuffled Maps", int64(len(segments)))
	a.log.count(groupFramework, "Reduce shuffle bytes", shuffled)
	a.log.count(groupFramework, "Reduce input groups", groups)
	a.log.count(groupFramework, "Reduce input records", inputs)
	a.log.count(groupFramework, "Reduce output records", outputs)
	return Result{Data: data}, err
}

// locateSegments is the local runner's shuffle: map output is merged from where it lies.
func (a *attempt) locateSegments(ctx context.Context) ([]runfile.Segment, error) {
	answer, err := a.host.Winners(ctx, StageMap, 0)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(answer.Changed, func(a, b Winner) int { return a.Index - b.Index })
	segments := make([]runfile.Segment, len(answer.Changed))
	for i, winner := range answer.Changed {
		if mayHold(winner, a.Index) {
			if segments[i], err = runfile.Locate(keptPath(winner.Node), a.Index); err != nil {
				return nil, err
			}
		}
	}
	return segments, nil
}
