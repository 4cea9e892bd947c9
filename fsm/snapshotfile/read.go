package snapshotfile

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"hash"
	"io"
	"slices"
	"sync"

	"example.com/jobtracker/internal/model/statepb"
)

// Records cross between the goroutines in batches, a few of which may wait.
const batchRecords, batchesAhead = 256, 16

// Reader reads one snapshot. Every error of its own means damage.
type Reader struct {
	Version uint32

	source  *bufio.Reader
	hash    hash.Hash
	buffer  []byte
	decoder decoder
}

// Open reads a snapshot's header.
func Open(source io.Reader) (*Reader, error) {
	r := &Reader{source: bufio.NewReaderSize(source, bufferBytes), hash: sha256.New()}
	header := make([]byte, len(magic)+4)
	if _, err := io.ReadFull(r.source, header); err != nil || !bytes.HasPrefix(header, []byte(magic)) {
		return nil, errors.New("it does not begin as a jobtracker snapshot")
	}
	r.hash.Write(header)
	r.Version = binary.BigEndian.Uint32(header[len(magic):])
	return r, nil
}

// Each passes the records to load, in order and on the caller's goroutine, while another decodes those that follow.
// The checksum comes last, so a record may hold anything. Jobs may share a status: copy it to change it.
func (r *Reader) Each(load func(*statepb.Record) error) error {
	batches, done := make(chan []*statepb.Record, batchesAhead), make(chan struct{})
	var decoding sync.WaitGroup
	var damage error
	defer decoding.Wait()
	defer close(done)
	decoding.Go(func() {
		defer close(batches)
		for last := false; !last; {
			var batch []*statepb.Record
			batch, last, damage = r.nextBatch()
			select {
			case batches <- batch:
			case <-done:
				return
			}
		}
	})
	for batch := range batches {
		for _, record := range batch {
			if err := load(record); err != nil {
				return err
			}
		}
	}
	return damage
}

func (r *Reader) nextBatch() (batch []*statepb.Record, last bool, err error) {
	batch = make([]*statepb.Record, 0, batchRecords)
	for len(batch) < batchRecords {
		record, err := r.next()
		if record == nil {
			return batch, true, err
		}
		batch = append(batch, record)
	}
	return batch, false, nil
}

// next returns nil after the last record, once it has checked the sum.
func (r *Reader) next() (*statepb.Record, error) {
	size, err := binary.ReadUvarint(r.source)
	if err != nil || size > maxRecordBytes {
		return nil, errors.New("it is cut short, or a record's length is wrong")
	}
	r.buffer = binary.AppendUvarint(r.buffer[:0], size)
	if r.hash.Write(r.buffer); size == 0 {
		if sum, err := io.ReadAll(io.LimitReader(r.source, sha256.Size+1)); err != nil || !bytes.Equal(sum, r.hash.Sum(nil)) {
			return nil, errors.New("its checksum is wrong")
		}
		return nil, nil
	}
	r.buffer = slices.Grow(r.buffer[:0], int(size))[:size]
	if _, err := io.ReadFull(r.source, r.buffer); err != nil {
		return nil, err
	}
	r.hash.Write(r.buffer)
	return r.decoder.decode(r.buffer)
}
