package raftnode

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"runtime/debug"

	"github.com/hashicorp/raft"
)

const checksumBytes = 4

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// checksum covers what bbolt does not: it checks none of the values it stores.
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

func seal(key, value []byte) []byte { return append(checksum(key, value), value...) }

func unseal(key, sealed []byte) ([]byte, error) {
	if len(sealed) < checksumBytes || !bytes.Equal(sealed[:checksumBytes], checksum(key, sealed[checksumBytes:])) {
		return nil, fmt.Errorf("the checksum of record %.40q does not match", key)
	}
	return sealed[checksumBytes:], nil
}

// survive turns the panics and memory faults with which bbolt meets a damaged file into errors.
func survive(read func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("its structure is broken (%v)", r)
		}
	}()
	return read()
}
