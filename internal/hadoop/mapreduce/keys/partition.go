package keys

import (
	"encoding/binary"
	"math"

	"example.com/jobtracker/internal/hadoop/mapreduce/java"
	"example.com/jobtracker/internal/hadoop/mapreduce/record"
)

// Partitioner picks a key's reducer. It is not safe for concurrent use.
type Partitioner func(key []byte) int

func pick(hash int32, reducers int) int {
	return int(uint32(hash&math.MaxInt32) % uint32(reducers))
}

// HashPartitioner is Hadoop's default.
func HashPartitioner(kind record.Kind, reducers int) Partitioner {
	if kind == record.Offset {
		return func(key []byte) int { return pick(int32(binary.BigEndian.Uint64(key)), reducers) }
	}
	return func(key []byte) int { return pick(java.HashBytes(1, key), reducers) }
}

// FieldPartitioner is KeyFieldBasedPartitioner, which works on the key as a Java string.
func FieldPartitioner(kind record.Kind, specs []Spec, separator string, reducers int) Partitioner {
	fields := newFields(specs, separator)
	var text, repaired []byte
	return func(key []byte) int {
		if kind != record.Text {
			text = record.AppendString(text[:0], kind, key)
			key = text
		}
		key = java.ValidUTF8(key, &repaired)
		if len(specs) == 0 {
			return pick(java.HashString(key), reducers)
		}
		fields.scan(key)
		var hash int32
		for _, spec := range specs {
			part, _ := fields.find(spec)
			hash = java.HashBytes(hash, part)
		}
		return pick(hash, reducers)
	}
}
