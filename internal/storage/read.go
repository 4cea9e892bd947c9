package storage

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"io/fs"
)

// ErrChanged means that a file is not the one that was listed or first opened.
var ErrChanged = errors.New("the file changed while it was in use")

// readRequest is a range of a file.
type readRequest struct {
	path           Path
	offset, length int64
	listed         *Info // what the file must still be, if anything
}

// Open reads length bytes of p from offset, or to its end if length is negative or too large.
// A read resumes after a broken connection, and fails with ErrChanged if the file is cut or rewritten under it.
func (c *Client) Open(ctx context.Context, p Path, offset, length int64) (io.ReadCloser, error) {
	return call(c, "open", p, func(s store) (io.ReadCloser, error) {
		return s.open(ctx, readRequest{path: p, offset: offset, length: length})
	})
}

// OpenListed is Open for a file as Stat, List or Glob described it, here or on another machine. It uses
// only Path, Size and Version. If the file has changed in any way, or is gone, or is still being written
// on HDFS, OpenListed or a later Read fails with ErrChanged. No byte of another version is ever returned.
func (c *Client) OpenListed(ctx context.Context, file Info, offset, length int64) (io.ReadCloser, error) {
	return call(c, "open", file.Path, func(s store) (io.ReadCloser, error) {
		r, err := s.open(ctx, readRequest{path: file.Path, offset: offset, length: length, listed: &file})
		if errors.Is(err, fs.ErrNotExist) {
			// It still matches fs.ErrNotExist, since this machine may never have seen the file.
			err = fmt.Errorf("%w: %w", ErrChanged, fs.ErrNotExist)
		}
		return r, err
	})
}

// versionOf makes an Info.Version of what a store changes whenever a file's content does.
func versionOf(marks ...any) uint64 {
	hash := fnv.New64a()
	fmt.Fprintln(hash, marks...)
	return max(hash.Sum64(), 1)
}

// check compares the file as it is with the one that was listed.
func (r readRequest) check(now Info) error {
	switch {
	case r.listed == nil:
		return nil
	case now.Size != r.listed.Size:
		return errResized(r.listed.Size, now.Size)
	case r.listed.Version != 0 && now.Version != r.listed.Version:
		return errRewritten
	}
	return nil
}

var (
	errRewritten = fmt.Errorf("%w: it was written again", ErrChanged)
	errRemoved   = fmt.Errorf("%w: it was removed", ErrChanged)
)

func errResized(before, now int64) error {
	return fmt.Errorf("%w: it had %d bytes, and has %d", ErrChanged, before, now)
}

// end is where the read stops in a file of the given size.
func (r readRequest) end(size int64) int64 {
	if r.length < 0 || r.length > size-r.offset {
		return size
	}
	return r.offset + r.length
}

// resumingReader reads a range, and opens the rest of it again after a fault.
type resumingReader struct {
	ctx         context.Context
	retry       *retrier
	path        Path
	offset, end int64
	body        io.ReadCloser
	// reopen returns ErrChanged if the file is no longer the one first opened.
	reopen func(offset, end int64) (io.ReadCloser, error)
}

func (r *resumingReader) Read(b []byte) (n int, err error) {
	if r.offset >= r.end {
		return 0, io.EOF
	}
	if len(b) == 0 {
		return 0, nil
	}
	b = b[:min(int64(len(b)), r.end-r.offset)]
	err = r.retry.do(r.ctx, func() (err error) {
		if r.body == nil {
			body, err := r.reopen(r.offset, r.end)
			if errors.Is(err, fs.ErrNotExist) {
				return errRemoved
			} else if err != nil {
				return err
			}
			r.body = body
		}
		n, err = r.body.Read(b)
		if err != nil {
			r.drop()
		}
		if n > 0 {
			return nil
		}
		if errors.Is(err, io.EOF) {
			return io.ErrUnexpectedEOF
		}
		return err
	})
	r.offset += int64(n)
	return n, pathError("read", r.path, err)
}

func (r *resumingReader) drop() {
	if r.body != nil {
		r.body.Close()
		r.body = nil
	}
}

func (r *resumingReader) Close() error {
	r.drop()
	r.end = r.offset
	return nil
}
