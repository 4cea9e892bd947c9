package storage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"reflect"
	"syscall"

	"github.com/colinmarc/hdfs/v2"
)

var errStillOpen = fmt.Errorf("%w: it is still open for writing; wait for its writer or, if that has died, run Hadoop's `hdfs debug recoverLease`", ErrChanged)

// hdfsReader translates the errors of a read.
type hdfsReader struct{ *hdfs.FileReader }

func (r hdfsReader) Read(b []byte) (int, error) {
	n, err := r.FileReader.Read(b)
	return n, hdfsError(err)
}

// measure gives the bytes that can be read, and whether a writer has the file open. The name node's size of
// such a file leaves out most of its last block. The library asks the data nodes, but does not export their answer.
func (r hdfsReader) measure() (size int64, beingWritten bool, err error) {
	if _, err := r.Read(nil); err != nil && !errors.Is(err, io.EOF) {
		return 0, false, err
	}
	fields := reflect.ValueOf(r.FileReader).Elem()
	return max(r.Stat().Size(), fields.FieldByName("ucLength").Int()), fields.FieldByName("underConstruction").Bool(), nil
}

// openWhole opens a file, and describes it with the size that can be read.
func (h *hdfsFS) openWhole(request readRequest) (hdfsReader, Info, error) {
	c, err := h.connect()
	if err != nil {
		return hdfsReader{}, Info{}, err
	}
	f, err := c.Open(request.path.Name)
	switch {
	case err != nil:
		return hdfsReader{}, Info{}, hdfsError(underHDFSFile(c, request.path, err))
	case f.Stat().IsDir():
		return hdfsReader{}, Info{}, syscall.EISDIR
	case isErasureCoded(f.Stat()):
		return hdfsReader{}, Info{}, errErasureCoded
	}
	r, info := hdfsReader{f}, hdfsInfo(request.path, f.Stat())
	var beingWritten bool
	if info.Size, beingWritten, err = r.measure(); err != nil {
		return r, info, err
	}
	if beingWritten && request.listed != nil {
		return r, info, errStillOpen
	}
	// The library finds the blocks by name, in a call of its own, so they may be those of a newer file.
	again, err := c.Stat(request.path.Name)
	if err != nil {
		return r, info, hdfsError(err)
	}
	if fileID(again) != fileID(f.Stat()) {
		return r, info, errRewritten
	}
	return r, info, request.check(info)
}

func (h *hdfsFS) open(ctx context.Context, request readRequest) (io.ReadCloser, error) {
	var id uint64 // of the file that was first opened
	var size int64
	r := &resumingReader{ctx: ctx, retry: h.retry, path: request.path, offset: request.offset}
	r.reopen = func(offset, _ int64) (io.ReadCloser, error) {
		f, info, err := h.openWhole(request)
		switch {
		case err != nil:
			return nil, err
		case id == 0:
			id, size = fileID(f.Stat()), info.Size
		case id != fileID(f.Stat()):
			return nil, errRewritten
		case info.Size < size:
			return nil, errResized(size, info.Size)
		}
		_, err = f.Seek(min(offset, size), io.SeekStart)
		return f, err
	}
	err := h.retry.do(ctx, func() (err error) {
		r.body, err = r.reopen(request.offset, 0)
		return err
	})
	if err != nil {
		return nil, err
	}
	r.end = request.end(size)
	return r, nil
}
