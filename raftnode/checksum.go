package raftnode

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/hashicorp/raft"

	"example.com/jobtracker/internal/daemon/boltfile"
)

const checksumBytes = 4

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// checksum covers what bbolt does not (docs/workarounds.md, "Values have no checksum").
func checksum(parts ...[]byte) []byte {
	var sum uint32
	for _, part := range parts {
		sum = crc32.Update(sum, castagnoli, part)
	}
	return binary.BigEndian.AppendUint32(nil, sum)
}

func entryChecksum(entry *raft.Log) []byte {
	head := binary.BigEndian.AppendUint64(make([]byte, 0, 17), entry.Index)
	head = binary.BigEndian.AppendUint64(head, entry.Term)
	return checksum(append(head, byte(entry.Type)), entry.Data)
}

func addChecksum(key, value []byte) []byte { return append(checksum(key, value), value...) }

func stripChecksum(key, stored []byte) ([]byte, error) {
	if len(stored) < checksumBytes || !bytes.Equal(stored[:checksumBytes], checksum(key, stored[checksumBytes:])) {
		return nil, fmt.Errorf("the checksum of record %.40q does not match", key)
	}
	return stored[checksumBytes:], nil
}

func verifyPages(path string) error {
	var next uint64
	buckets, err := boltfile.Verify(path, func(bucket string, key, value []byte) (err error) {
		switch {
		case bucket == "conf":
			_, err = stripChecksum(key, value)
		case bucket != "logs":
			err = fmt.Errorf("it has a stray part, %.20q", bucket)
		case len(key) != 8 || next != 0 && binary.BigEndian.Uint64(key) != next:
			err = fmt.Errorf("its log breaks off at entry %d", next)
		default:
			next = binary.BigEndian.Uint64(key) + 1
		}
		return err
	})
	if err == nil && buckets != 2 {
		return errors.New("it lacks the log or the votes")
	}
	return err
}
