package raftnode

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"runtime/debug"
	"time"

	"github.com/hashicorp/raft"
	"go.etcd.io/bbolt"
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

// verifyPages walks a bbolt file before it is opened for writing, since that
// scans it on a goroutine whose panic nobody could recover.
func verifyPages(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if info.Size() == 0 {
		return errors.New("it is empty")
	}
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{ReadOnly: true, Timeout: time.Second})
	if err != nil {
		return err
	}
	defer db.Close()
	return db.View(func(tx *bbolt.Tx) error {
		if tx.Size() > info.Size() {
			return fmt.Errorf("it is cut short at %d of %d bytes", info.Size(), tx.Size())
		}
		root := tx.Cursor().Bucket()
		if stats := root.Stats(); int64(stats.BranchAlloc)+int64(stats.LeafAlloc) > tx.Size() {
			return errors.New("its pages overlap")
		}
		logs, records := tx.Bucket([]byte("logs")), tx.Bucket([]byte("conf"))
		if logs == nil || records == nil {
			return errors.New("it lacks the log or the votes")
		}
		var next uint64
		err := logs.ForEach(func(key, value []byte) error {
			if len(key) != 8 || next != 0 && binary.BigEndian.Uint64(key) != next || int64(len(value)) > tx.Size() || logs.Get(key) == nil {
				return fmt.Errorf("its log breaks off at entry %d", next)
			}
			next = binary.BigEndian.Uint64(key) + 1
			return nil
		})
		if err != nil {
			return err
		}
		return records.ForEach(func(key, value []byte) error {
			_, err := unseal(key, value)
			return err
		})
	})
}
