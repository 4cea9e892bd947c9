package mapreduce

import (
	"context"
	"os"
	"path/filepath"
	"strconv"

	"example.com/jobtracker/internal/hadoop/mapreduce/input"
	"example.com/jobtracker/internal/hadoop/mapreduce/record"
	"example.com/jobtracker/internal/hadoop/mapreduce/runfile"
	"example.com/jobtracker/internal/hadoop/mapreduce/sorter"
)

// keptPath returns the file that holds the output in a map's kept folder.
func keptPath(keptDir string) string { return filepath.Join(keptDir, "map.out") }

func (a *attempt) runMap(ctx context.Context) (Result, error) {
	split, err := a.findSplit(ctx)
	if err != nil {
		return Result{}, err
	}
	err = a.prepare(ctx, a.config.Map, map[string]string{
		"mapreduce.map.input.file":   split.Path.String(),
		"mapreduce.map.input.start":  strconv.FormatInt(split.Start, 10),
		"mapreduce.map.input.length": strconv.FormatInt(split.Length, 10),
	})
	if err != nil {
		return Result{}, err
	}
	var read int64
	reader, err := input.Open(ctx, a.store, a.config.Input, split, func(n int) error {
		read += int64(n)
		a.setFraction(0.95 * min(float64(read)/float64(split.Length+1), 1))
		return a.tick(ctx)
	})
	if err != nil {
		return Result{}, a.unseen(split.Path, err)
	}
	defer reader.Close()

	var result Result
	var records int64
	in := feed{kinds: a.config.Input.Kinds(), pairs: reader.Pairs}
	if in.kinds.Key == record.Offset {
		in.lines = reader.CopyLines
	}
	if a.config.Reducers == 0 {
		records, result.Data, err = a.writePart(ctx, a.config.Mapper, in)
	} else {
		records, result.Data, err = a.mapAndSort(ctx, in)
	}
	a.log.count(groupInput, "Bytes Read", min(read, split.Length)) // the rest was read ahead
	a.log.count(groupFramework, "Map input records", reader.Records)
	a.log.count(groupFramework, "Map output records", records)
	return result, err
}

func (a *attempt) mapAndSort(ctx context.Context, in feed) (records int64, data []byte, err error) {
	if err := os.MkdirAll(a.KeptDir, 0o777); err != nil {
		return 0, nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	options := sorter.Options{
		Dir: a.ScratchDir, Output: keptPath(a.KeptDir), BufferBytes: a.config.Map.SortBytes,
		Partitions: a.config.Reducers, Partition: partitioner(a.config), Tick: func() error { return a.tick(ctx) },
	}
	if combiner := a.config.Combiner; combiner.Command != "" || combiner.Aggregate {
		options.Combine = func(sorted record.Source, out record.Emit) error { return a.combine(ctx, sorted, out) }
	}
	sort, err := sorter.New(options)
	if err != nil {
		cancel()
		return 0, nil, err
	}
	defer sort.Close()
	defer cancel() // first, so that Close does not wait for a combiner
	out := sink{emit: wrap(a.config, sort.Add)}
	if !isWrapped(a.config) {
		out.batch = sort.AddBatch
	}
	if err := a.runStep(ctx, a.config.Mapper, in, out); err != nil {
		return 0, nil, err
	}
	segments, err := sort.Finish()
	if err != nil {
		return 0, nil, err
	}
	a.log.count(groupFramework, "Spilled Records", sort.Spilled)
	for _, segment := range segments {
		a.log.count(groupFramework, "Map output materialized bytes", segment.Length)
	}
	data, err = a.keepSideFiles(ctx)
	if data == nil {
		data = partitionBits(segments)
	}
	return sort.Added, data, err
}

func (a *attempt) combine(ctx context.Context, sorted record.Source, out record.Emit) error {
	var read, written int64
	err := a.runStep(ctx, a.config.Combiner,
		feed{kinds: a.config.Keys.Kinds, pairs: func(emit record.Emit) error { return sorted(unwrap(a.config, counting(&read, emit))) }},
		sink{emit: counting(&written, wrap(a.config, out))})
	a.log.count(groupFramework, "Combine input records", read)
	a.log.count(groupFramework, "Combine output records", written)
	return err
}

func counting(total *int64, emit record.Emit) record.Emit {
	return func(key, value []byte, count int) error {
		*total += int64(count)
		return emit(key, value, count)
	}
}

// partitionBits lets reducers skip the maps that have nothing for them.
func partitionBits(segments []runfile.Segment) []byte {
	bits := make([]byte, min((len(segments)+7)/8, maxDataBytes-1))
	for partition, segment := range segments {
		if segment.Length > 0 && partition/8 < len(bits) {
			bits[partition/8] |= 1 << (partition % 8)
		}
	}
	return append([]byte{dataPartitions}, bits...)
}

func mayHold(winner Winner, partition int) bool {
	bits, _ := dataOf(winner, dataPartitions)
	return partition/8 >= len(bits) || bits[partition/8]&(1<<(partition%8)) != 0
}
