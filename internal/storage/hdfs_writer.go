package storage

import (
	"cmp"
	"context"
	"errors"
	"io/fs"

	"github.com/colinmarc/hdfs/v2"
)

// hdfsWriter carries a file across a name node failover. The library calls the name node between
// blocks and at the end, and cannot resume if that call fails, so an active one is awaited first.
type hdfsWriter struct {
	ctx               context.Context
	fs                *hdfsFS
	file              *hdfs.FileWriter
	offset, blockSize int64
	appending         bool
	err               error
}

func (h *hdfsFS) createNew(ctx context.Context, p Path) (Writer, error) {
	w := &hdfsWriter{ctx: ctx, fs: h}
	err := h.do(ctx, func(c *hdfs.Client, again bool) (err error) {
		if again {
			_ = c.Remove(p.Name) // every caller's name is its own alone
		}
		// The library would write such a file as if it were replicated.
		if dir, err := c.Stat(p.Dir().Name); err != nil || isErasureCoded(dir) {
			return cmp.Or(err, errErasureCoded)
		}
		w.blockSize = cmp.Or(h.blockSize, h.defaults.BlockSize)
		w.file, err = c.CreateFile(p.Name, cmp.Or(int(h.replication), h.defaults.Replication), w.blockSize, 0o666&^h.umask)
		return err
	})
	if err != nil {
		return nil, err
	}
	return w, nil
}

func (h *hdfsFS) appendTo(ctx context.Context, p Path) (Writer, error) {
	w := &hdfsWriter{ctx: ctx, fs: h, appending: true}
	err := h.do(ctx, func(c *hdfs.Client, _ bool) error {
		fi, err := c.Stat(p.Name)
		if err != nil || isErasureCoded(fi) {
			return cmp.Or(err, errErasureCoded)
		}
		w.offset, w.blockSize = fi.Size(), hdfsInfo(p, fi).BlockSize
		w.file, err = c.Append(p.Name)
		return err
	})
	if err != nil {
		return nil, err
	}
	return w, nil
}

func (w *hdfsWriter) awaitNameNode() error {
	return w.fs.do(w.ctx, func(c *hdfs.Client, _ bool) error {
		_, err := c.Stat("/")
		return err
	})
}

func (w *hdfsWriter) Write(b []byte) (n int, err error) {
	if w.err = cmp.Or(w.err, w.ctx.Err()); w.err != nil || len(b) == 0 {
		return 0, w.err
	}
	if used := w.offset % w.blockSize; used == 0 || used+int64(len(b)) >= w.blockSize {
		if w.err = w.awaitNameNode(); w.err != nil {
			return 0, w.err
		}
	}
	n, err = w.file.Write(b)
	w.offset, w.err = w.offset+int64(n), hdfsError(err)
	return n, w.err
}

func (w *hdfsWriter) Close() error {
	if w.err == nil {
		w.err = w.awaitNameNode()
	}
	if w.err != nil {
		return w.err
	}
	// The name node accepts the file only once a data node has reported its last block, which may
	// take longer than pipelineConn waits.
	if w.err = hdfsError(w.file.Close()); errors.Is(w.err, hdfs.ErrReplicating) {
		w.err = w.fs.retry.do(w.ctx, func() error { return hdfsError(w.file.Close()) })
	}
	if w.err != nil {
		return w.err
	}
	w.err, w.file = fs.ErrClosed, nil
	return nil
}

func (w *hdfsWriter) Discard() {
	switch {
	case w.file == nil:
		return
	case w.appending: // to abandon the file would cost what it held before
		_ = w.file.Close()
	default:
		_ = w.file.Abandon()
	}
	w.err, w.file = cmp.Or(w.err, fs.ErrClosed), nil
}
