package raftnode

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"os"
)

// The layout of a bbolt file, format 2.
const (
	pageHeaderBytes   = 16 // ID, type, number of elements, number of further pages
	elementBytes      = 16
	bucketHeaderBytes = 16 // root page, or 0 if one follows inline; sequence
	metaBytes         = 64 // its last 8 are a checksum
	branchPage        = 1
	leafPage          = 2
	bucketElement     = 1
)

var native = binary.NativeEndian

// pageWalk checks a store's structure with plain reads, before bbolt maps it.
// bbolt meets a damaged page with a panic on a goroutine of its own, or endless
// recursion, and a damaged header by silently going back one transaction, which
// would lose an acknowledged entry or a vote.
type pageWalk struct {
	file            io.ReaderAt
	pageSize, pages uint64
	seen            map[uint64]bool
}

func verifyPages(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	w := pageWalk{file: file, seen: map[uint64]bool{0: true, 1: true}}
	var root, latest uint64
	for id := range uint64(2) {
		page := make([]byte, pageHeaderBytes+metaBytes)
		if _, err := file.ReadAt(page, int64(id*w.pageSize)); err != nil {
			return fmt.Errorf("it is cut short at %d bytes", info.Size())
		}
		meta, sum := page[pageHeaderBytes:], fnv.New64a()
		sum.Write(meta[:metaBytes-8])
		if sum.Sum64() != native.Uint64(meta[metaBytes-8:]) {
			return errors.New("the checksum of its header does not match")
		}
		if transaction := native.Uint64(meta[48:]); transaction >= latest {
			latest, root = transaction, native.Uint64(meta[16:])
			w.pageSize, w.pages = uint64(native.Uint32(meta[8:])), native.Uint64(meta[40:])
		}
	}
	if size := w.pages * w.pageSize; size > uint64(info.Size()) {
		return fmt.Errorf("it is cut short at %d of %d bytes", info.Size(), size)
	}
	buckets := 0
	err = w.visit(root, nil, func(flags uint32, name, bucket []byte) error {
		check := map[string]visitor{"logs": checkEntryKeys(), "conf": checkRecord}[string(name)]
		if buckets++; check == nil || flags != bucketElement || len(bucket) < bucketHeaderBytes {
			return fmt.Errorf("it has a stray part, %.20q", name)
		}
		if root := native.Uint64(bucket); root != 0 {
			return w.visit(root, nil, check)
		}
		return w.visitElements(bucket[bucketHeaderBytes:], nil, check)
	})
	if err == nil && buckets != 2 {
		return errors.New("it lacks the log or the votes")
	}
	return err
}

type visitor func(flags uint32, key, value []byte) error

func checkEntryKeys() visitor {
	var next uint64
	return func(flags uint32, key, _ []byte) error {
		if flags != 0 || len(key) != 8 || next != 0 && binary.BigEndian.Uint64(key) != next {
			return fmt.Errorf("its log breaks off at entry %d", next)
		}
		next = binary.BigEndian.Uint64(key) + 1
		return nil
	}
}

func checkRecord(flags uint32, key, value []byte) error {
	if flags != 0 {
		return fmt.Errorf("record %.40q is malformed", key)
	}
	_, err := unseal(key, value)
	return err
}

// visit reads the tree under a page, whose first key its parent gives as firstKey.
func (w *pageWalk) visit(id uint64, firstKey []byte, each visitor) error {
	broken := fmt.Errorf("page %d is broken", id)
	if id >= w.pages {
		return broken
	}
	header := make([]byte, pageHeaderBytes)
	if _, err := w.file.ReadAt(header, int64(id*w.pageSize)); err != nil {
		return err
	}
	length := 1 + uint64(native.Uint32(header[12:]))
	if native.Uint64(header) != id || id+length > w.pages {
		return broken
	}
	for i := range length {
		if w.seen[id+i] {
			return broken
		}
		w.seen[id+i] = true
	}
	page := make([]byte, length*w.pageSize)
	if _, err := w.file.ReadAt(page, int64(id*w.pageSize)); err != nil {
		return err
	}
	return w.visitElements(page, firstKey, each)
}

// visitElements relies on keys and values lying in order, right after the
// elements, so that a wrong count, offset or length shows as a gap.
func (w *pageWalk) visitElements(page, firstKey []byte, each visitor) error {
	broken := errors.New("one of its pages is broken")
	if len(page) < pageHeaderBytes {
		return broken
	}
	kind, count := native.Uint16(page[8:]), uint64(native.Uint16(page[10:]))
	data := pageHeaderBytes + count*elementBytes
	if kind != branchPage && kind != leafPage || data > uint64(len(page)) ||
		count == 0 && (kind == branchPage || len(bytes.Trim(page[pageHeaderBytes:], "\x00")) > 0) {
		return broken
	}
	for i := range count {
		at := pageHeaderBytes + i*elementBytes
		field := func(n uint64) uint64 { return uint64(native.Uint32(page[at+4*n:])) }
		offset, keySize, valueSize := field(1), field(2), field(3)
		if kind == branchPage {
			offset, keySize, valueSize = field(0), field(1), 0
		}
		end := data + keySize + valueSize
		if at+offset != data || end > uint64(len(page)) {
			return broken
		}
		key, value := page[data:data+keySize], page[data+keySize:end]
		var err error
		switch {
		case i == 0 && firstKey != nil && !bytes.Equal(key, firstKey):
			err = broken
		case kind == branchPage:
			err = w.visit(native.Uint64(page[at+8:]), key, each)
		default:
			err = each(uint32(field(0)), key, value)
		}
		if err != nil {
			return err
		}
		data = end
	}
	return nil
}
