package runfile

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"sync/atomic"
)

// On the wire, each segment is a mark and then, if it is present, its index entry and its blocks.
const (
	markPresent = 'P'
	markAbsent  = 'A'
)

// ErrAbsent means that the sender could not read a segment. The stream goes on with the next.
var ErrAbsent = errors.New("the node no longer has it, or cannot read it")

// Locate finds a partition in the file at path.
func Locate(path string, partition int) (Segment, error) {
	file, err := openPlain(path)
	if err != nil {
		return Segment{}, err
	}
	defer file.Close()
	return locate(file, partition)
}

func locate(file *os.File, partition int) (Segment, error) {
	var entry [indexEntryBytes]byte
	if _, err := file.ReadAt(entry[:len(magic)], 0); err != nil || string(entry[:len(magic)]) != magic {
		return Segment{}, fmt.Errorf("%w, or of another version: %s", ErrDamaged, file.Name())
	}
	if _, err := file.ReadAt(entry[:], int64(len(magic))+int64(partition)*indexEntryBytes); err != nil {
		return Segment{}, err
	}
	segment, err := parseIndexEntry(entry[:], partition)
	segment.Path = file.Name()
	return segment, err
}

// Send writes one partition of the file at path to w, or a mark that it is absent.
func Send(w io.Writer, path string, partition int) error {
	var segment Segment
	file, err := openPlain(path)
	if err == nil {
		defer file.Close()
		segment, err = locate(file, partition)
	}
	if err == nil {
		_, err = file.Seek(segment.Offset, io.SeekStart)
	}
	if err != nil {
		_, err = w.Write([]byte{markAbsent})
		return err
	}
	if _, err := w.Write(appendIndexEntry([]byte{markPresent}, partition, segment)); err != nil {
		return err
	}
	_, err = io.CopyN(w, file, segment.Length)
	return err
}

// Inbox is one file that holds all the segments a reducer receives. It is safe for concurrent use.
type Inbox struct {
	file *os.File
	size atomic.Int64
}

// CreateInbox creates an Inbox at path. Its segments can be merged even after Close.
func CreateInbox(path string) (*Inbox, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	return &Inbox{file: file}, err
}

// Close closes the file.
func (in *Inbox) Close() error { return in.file.Close() }

// StoreError is a failure of the receiver's own disk, for which the sender is not to blame.
type StoreError struct{ error }

func (e StoreError) Unwrap() error { return e.error }

// Receive reads what one Send wrote, verifies it, and stores it.
func (in *Inbox) Receive(r *bufio.Reader, partition int) (Segment, error) {
	switch mark, err := r.ReadByte(); {
	case err != nil:
		return Segment{}, err
	case mark == markAbsent:
		return Segment{}, ErrAbsent
	case mark != markPresent:
		return Segment{}, ErrDamaged
	}
	var entry [indexEntryBytes]byte
	if _, err := io.ReadFull(r, entry[:]); err != nil {
		return Segment{}, err
	}
	segment, err := parseIndexEntry(entry[:], partition)
	if err != nil {
		return Segment{}, err
	}
	segment.Path, segment.Offset = in.file.Name(), in.size.Add(segment.Length)-segment.Length
	check := verifier{largestBlock: segment.LargestBlock}
	for done := int64(0); done < segment.Length; {
		chunk, err := r.Peek(int(min(segment.Length-done, int64(r.Size()))))
		if err != nil {
			return Segment{}, err
		}
		if !check.feed(chunk) {
			return Segment{}, ErrDamaged
		}
		if _, err := in.file.WriteAt(chunk, segment.Offset+done); err != nil {
			return Segment{}, StoreError{err}
		}
		done += int64(len(chunk))
		_, _ = r.Discard(len(chunk)) // they are buffered
	}
	if check.headerBytes != 0 {
		return Segment{}, ErrDamaged
	}
	return segment, nil
}

// verifier checks blocks that arrive in chunks of any size.
type verifier struct {
	largestBlock int
	header       [blockHeaderBytes]byte
	headerBytes  int // 0 between blocks
	remaining    int
	sum          uint32
}

func (v *verifier) feed(chunk []byte) bool {
	for len(chunk) > 0 {
		if v.headerBytes < blockHeaderBytes {
			n := copy(v.header[v.headerBytes:], chunk)
			if v.headerBytes, chunk = v.headerBytes+n, chunk[n:]; v.headerBytes < blockHeaderBytes {
				break
			}
			v.remaining, v.sum = int(binary.BigEndian.Uint32(v.header[:])), 0
			if v.remaining == 0 || blockHeaderBytes+v.remaining > v.largestBlock {
				return false
			}
		}
		n := min(v.remaining, len(chunk))
		v.sum, v.remaining, chunk = crc32.Update(v.sum, castagnoli, chunk[:n]), v.remaining-n, chunk[n:]
		if v.remaining == 0 {
			if v.sum != binary.BigEndian.Uint32(v.header[4:]) {
				return false
			}
			v.headerBytes = 0
		}
	}
	return true
}
