// Package snapshotfile is the format of a snapshot: the magic, a big-endian uint32 format version, each
// statepb.Record after its length as a varint, a zero, and the SHA-256 of all that. What the records mean is for fsm to say.
package snapshotfile

import (
	"crypto/sha256"
	"encoding/binary"
	"io"
	"iter"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/internal/model/statepb"
)

const (
	magic          = "jobtracker state"
	maxRecordBytes = 64 << 20
	bufferBytes    = 64 << 10
)

// Write writes a snapshot, and returns its size and its checksum. It keeps no record once it has asked for the next.
func Write(w io.Writer, version uint32, records iter.Seq[*statepb.Record]) (written int64, sum []byte, err error) {
	hash := sha256.New()
	buffer := binary.BigEndian.AppendUint32([]byte(magic), version)
	flush := func() error {
		n, err := w.Write(buffer)
		hash.Write(buffer)
		written, buffer = written+int64(n), buffer[:0]
		return err
	}
	var encoded []byte
	for record := range records {
		if encoded, err = (proto.MarshalOptions{Deterministic: true}).MarshalAppend(encoded[:0], record); err != nil {
			return written, nil, err
		}
		buffer = append(binary.AppendUvarint(buffer, uint64(len(encoded))), encoded...)
		if len(buffer) > bufferBytes {
			if err := flush(); err != nil {
				return written, nil, err
			}
		}
	}
	buffer = append(buffer, 0)
	if err := flush(); err != nil {
		return written, nil, err
	}
	sum = hash.Sum(nil)
	n, err := w.Write(sum)
	return written + int64(n), sum, err
}
