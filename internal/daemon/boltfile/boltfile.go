// Package boltfile finds the damage in a bbolt file that bbolt itself does not report.
// See docs/workarounds.md, "A damaged page panics" and docs/workarounds.md, "A damaged header loses a transaction".
package boltfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"os"
	"runtime/debug"
)

// The layout of a bbolt file, format 2.
const (
	pageHeaderBytes   = 16 // ID, type, number of elements, number of further pages
	elementBytes      = 16
	bucketHeaderBytes = 16 // root page, or 0 if one follows inline; sequence
	metaBytes         = 64 // its last 8 are a checksum
	branchPage        = 1
	leafPage          = 2
	freeListPage      = 16
	bucketElement     = 1
	noFreeList        = 1<<64 - 1
)

var native = binary.NativeEndian

type pageWalk struct {
	file            io.ReaderAt
	pageSize, pages uint64
	seen            map[uint64]bool
}

// Verify checks a file's structure with plain reads, before bbolt maps it. No bucket may lie inside another.
// check, unless it is nil, judges each record, and is given those of a bucket in the order of their keys.
func Verify(path string, check func(bucket string, key, value []byte) error) (buckets int, err error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return 0, err
	}
	w := pageWalk{file: file, seen: map[uint64]bool{0: true, 1: true}}
	root, freeList, err := w.readHeaders(info.Size())
	if err != nil {
		return 0, err
	}
	err = w.visit(root, nil, func(flags uint32, name, bucket []byte) error {
		buckets++
		if flags != bucketElement || len(bucket) < bucketHeaderBytes {
			return fmt.Errorf("it has a stray part, %.20q", name)
		}
		bucketName := string(name)
		each := func(flags uint32, key, value []byte) error {
			if flags != 0 {
				return fmt.Errorf("record %.40q is malformed", key)
			} else if check == nil {
				return nil
			}
			return check(bucketName, key, value)
		}
		if root := native.Uint64(bucket); root != 0 {
			return w.visit(root, nil, each)
		}
		return w.visitElements(bucket[bucketHeaderBytes:], nil, each)
	})
	if err == nil && freeList != noFreeList {
		err = w.checkFree(freeList)
	}
	return buckets, err
}

// Survive turns the panics and memory faults with which bbolt meets a damaged file into errors.
func Survive(use func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("its structure is broken (%v)", r)
		}
	}()
	return use()
}

type visitor func(flags uint32, key, value []byte) error

// readHeaders checks both headers, and goes by the later one.
func (w *pageWalk) readHeaders(fileBytes int64) (root, freeList uint64, err error) {
	var latest uint64
	for id := range uint64(2) {
		page := make([]byte, pageHeaderBytes+metaBytes)
		if _, err := w.file.ReadAt(page, int64(id*w.pageSize)); err != nil {
			return 0, 0, fmt.Errorf("it is cut short at %d bytes", fileBytes)
		}
		meta, sum := page[pageHeaderBytes:], fnv.New64a()
		sum.Write(meta[:metaBytes-8])
		if sum.Sum64() != native.Uint64(meta[metaBytes-8:]) {
			return 0, 0, errors.New("the checksum of its header does not match")
		}
		if transaction := native.Uint64(meta[48:]); transaction >= latest {
			latest, root, freeList = transaction, native.Uint64(meta[16:]), native.Uint64(meta[32:])
			w.pageSize, w.pages = uint64(native.Uint32(meta[8:])), native.Uint64(meta[40:])
		}
	}
	if size := w.pages * w.pageSize; size > uint64(fileBytes) {
		return 0, 0, fmt.Errorf("it is cut short at %d of %d bytes", fileBytes, size)
	}
	return root, freeList, nil
}

// claim reports whether a page lies in the file, and has no other use.
func (w *pageWalk) claim(id uint64) bool {
	taken := w.seen[id]
	w.seen[id] = true
	return id < w.pages && !taken
}

// read returns a page with those that continue it.
func (w *pageWalk) read(id uint64) ([]byte, error) {
	broken := fmt.Errorf("page %d is broken", id)
	if id >= w.pages {
		return nil, broken
	}
	header := make([]byte, pageHeaderBytes)
	if _, err := w.file.ReadAt(header, int64(id*w.pageSize)); err != nil {
		return nil, err
	}
	if native.Uint64(header) != id {
		return nil, broken
	}
	length := 1 + uint64(native.Uint32(header[12:]))
	for i := range length {
		if !w.claim(id + i) {
			return nil, broken
		}
	}
	page := make([]byte, length*w.pageSize)
	_, err := w.file.ReadAt(page, int64(id*w.pageSize))
	return page, err
}

// checkFree makes sure that no page in use is listed as free, which the next write would overwrite.
func (w *pageWalk) checkFree(id uint64) error {
	page, err := w.read(id)
	if err != nil {
		return err
	}
	broken := errors.New("its list of free pages is broken")
	count, ids := uint64(native.Uint16(page[10:])), page[pageHeaderBytes:]
	if count == 0xFFFF { // The real count is too large for the header.
		count, ids = native.Uint64(ids), ids[8:]
	}
	if native.Uint16(page[8:]) != freeListPage || count > uint64(len(ids)/8) {
		return broken
	}
	for i := range count {
		if !w.claim(native.Uint64(ids[8*i:])) {
			return broken
		}
	}
	return nil
}

// visit reads the tree under a page, whose first key its parent gives as firstKey.
func (w *pageWalk) visit(id uint64, firstKey []byte, each visitor) error {
	page, err := w.read(id)
	if err != nil {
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
