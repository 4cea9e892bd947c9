package mapreduce

import (
	"encoding/binary"

	"example.com/jobtracker/internal/hadoop/mapreduce/aggregate"
	"example.com/jobtracker/internal/hadoop/mapreduce/conf"
	"example.com/jobtracker/internal/hadoop/mapreduce/keys"
	"example.com/jobtracker/internal/hadoop/mapreduce/record"
)

// The sorter and the merge know only the order of bytes. For a job that wants another, each pair is
// wrapped: its key becomes a sort key, and the pair itself travels as the value.

func isWrapped(c *conf.Config) bool {
	return len(c.Keys.OrderSpecs) > 0 || c.Reducer.Aggregate
}

// wrap returns an Emit for one goroutine.
func wrap(c *conf.Config, emit record.Emit) record.Emit {
	if !isWrapped(c) {
		return emit
	}
	order := keys.FieldOrder(c.Keys.OrderSpecs, c.Keys.Separator)
	var sortKey, pair []byte
	return func(key, value []byte, count int) error {
		sortKey = sortKey[:0]
		if len(c.Keys.OrderSpecs) > 0 {
			sortKey = order(sortKey, key)
		}
		if c.Reducer.Aggregate {
			sortKey = append(keys.ByteOrder(sortKey, key), aggregate.Item(key, value)...)
		}
		pair = append(append(binary.AppendUvarint(pair[:0], uint64(len(key))), key...), value...)
		return emit(sortKey, pair, count)
	}
}

func splitPair(pair []byte) (key, value []byte) {
	size, header := binary.Uvarint(pair)
	return pair[header:][:size], pair[header:][size:]
}

func unwrap(c *conf.Config, emit record.Emit) record.Emit {
	if !isWrapped(c) {
		return emit
	}
	return func(_, pair []byte, count int) error {
		key, value := splitPair(pair)
		return emit(key, value, count)
	}
}

// partitioner picks the reducer of a pair that has been through wrap.
func partitioner(c *conf.Config) func(key, value []byte) int {
	pick, wrapped := keys.HashPartitioner(c.Keys.Kinds.Key, c.Reducers), isWrapped(c)
	if c.Keys.PartitionByField {
		pick = keys.FieldPartitioner(c.Keys.Kinds.Key, c.Keys.PartitionSpecs, c.Keys.Separator, c.Reducers)
	}
	return func(key, value []byte) int {
		if wrapped {
			key, _ = splitPair(value)
		}
		return pick(key)
	}
}
