package storage

import (
	"context"
	"errors"
	"io"
	"math"
	"os"
	"syscall"
)

// localReader looks at its file after each read, since a file system lets others write under a reader.
// The kernel stamps a file before it changes the data, so what was read before a look that passes is sound.
type localReader struct {
	readRequest
	ctx     context.Context
	file    *os.File
	opened  Info
	end     int64
	growing bool
}

type limitedFile struct {
	io.Reader
	io.Closer
}

func (localFS) open(ctx context.Context, request readRequest) (io.ReadCloser, error) {
	r := &localReader{readRequest: request, ctx: ctx, end: request.end(math.MaxInt64)}
	regular, err := r.openFile()
	if err != nil {
		return nil, underFile(err)
	}
	switch {
	case regular:
		if err = r.check(r.opened); err == nil {
			return r, nil
		}
	case r.opened.IsDir:
		err = syscall.EISDIR
	case r.listed != nil && r.path.Name != os.DevNull:
		err = errors.New("it is a pipe or a device, which has no size; save its data to a file first")
	case r.offset != 0:
		err = syscall.ESPIPE
	default:
		return limitedFile{io.LimitReader(r.file, r.end), r.file}, nil
	}
	r.file.Close()
	return nil, err
}

func (r *localReader) openFile() (regular bool, err error) {
	flags := os.O_RDONLY
	if r.listed != nil {
		flags |= syscall.O_NONBLOCK // a pipe with no writer must be refused, not waited for
	}
	var file *os.File
	err = uncached(r.ctx, r.path, func() (err error) {
		file, err = os.OpenFile(r.path.Name, flags, 0)
		return err
	})
	if err != nil {
		return false, err
	}
	fi, err := file.Stat()
	if err != nil {
		file.Close()
		return false, err
	}
	r.file, r.opened = file, localInfo(r.path, fi)
	return fi.Mode().IsRegular(), nil
}

func (r *localReader) Read(b []byte) (int, error) {
	if r.offset >= r.end {
		return 0, io.EOF
	}
	b = b[:min(int64(len(b)), r.end-r.offset)]
	n, err := r.readChecked(b)
	if errors.Is(err, syscall.ESTALE) {
		if err = r.reopen(); err == nil {
			n, err = r.readChecked(b)
		}
	}
	if err != nil {
		return 0, pathError("read", r.path, err)
	}
	r.offset += int64(n)
	if n == 0 && len(b) > 0 {
		return 0, io.EOF
	}
	return n, nil
}

// readChecked returns fewer bytes than were asked for only at the file's end.
func (r *localReader) readChecked(b []byte) (int, error) {
	n, err := r.file.ReadAt(b, r.offset)
	if err != nil && !errors.Is(err, io.EOF) {
		return 0, err
	}
	fi, err := r.file.Stat()
	if err != nil {
		return 0, err
	}
	now, reached := localInfo(r.path, fi), r.offset+int64(n)
	switch {
	case now.Size < r.opened.Size:
		return 0, errResized(r.opened.Size, now.Size)
	case r.listed == nil && now.Size > r.opened.Size:
		r.opened, r.growing = now, true // as a log may, under a reader that has no plan
		return n, nil
	case r.listed == nil && (r.growing || n > 0 || now.Version == r.opened.Version):
		// Growth is stamped a moment before it shows, so a new stamp is judged only at the end.
		return n, nil
	case now.Size == r.opened.Size && (n > 0 && reached > now.Size || n < len(b) && reached < now.Size):
		return 0, errResized(now.Size, reached) // its size is not true, as under /proc or from a cache
	case now.Size == r.opened.Size && now.Version != r.opened.Version:
		return 0, errRewritten
	}
	return n, r.check(now)
}

// reopen follows a handle that NFS has declared stale. The name may still lead to the same file.
func (r *localReader) reopen() error {
	stale, before := r.file, r.opened
	if _, err := r.openFile(); errors.Is(err, os.ErrNotExist) {
		return errRemoved
	} else if err != nil {
		return err
	}
	stale.Close()
	if r.opened.Size != before.Size || r.opened.Version != before.Version {
		r.file.Close() // so that no later Read succeeds
		return errRewritten
	}
	return nil
}

func (r *localReader) Close() error { return r.file.Close() }
