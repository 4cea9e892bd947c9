package replica

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/internal/daemon/diskspace"
)

// GrowingPrefix is where Growing.Handler must be served.
const GrowingPrefix = "/internal/segments/"

// GrowingName names an open segment. A restore or a recovery uses IDs again, but not an epoch.
type GrowingName struct{ Epoch, ID uint64 }

func (n GrowingName) String() string { return fmt.Sprintf("%d-%d", n.Epoch, n.ID) }

// ParseGrowingName undoes GrowingName.String.
func ParseGrowingName(text string) (name GrowingName, ok bool) {
	epoch, id, _ := strings.Cut(text, "-")
	name.Epoch, _ = strconv.ParseUint(epoch, 10, 64) // The comparison finds any fault.
	name.ID, _ = strconv.ParseUint(id, 10, 64)
	return name, name.String() == text
}

// Growing is one server's copies of open segments. Each has one Writer, on a leader, so every copy is a prefix of the same bytes.
type Growing struct {
	files *Files
	dir   string
}

// NewGrowing takes a folder of its own, on the same disk as the files.
func NewGrowing(files *Files, dir string) (*Growing, error) {
	if err := errors.Join(os.MkdirAll(dir, 0o700), datadir.SyncDir(filepath.Dir(dir))); err != nil {
		return nil, fmt.Errorf("cannot create the folder for open segments: %w", err)
	}
	return &Growing{files, dir}, nil
}

func (g *Growing) path(name GrowingName) string { return filepath.Join(g.dir, name.String()) }

// DiskUsed returns what open segments take of the disk.
func (g *Growing) DiskUsed() int64 { return diskspace.Used(g.dir) }

// List returns the segments of which there is a copy here.
func (g *Growing) List() (names []GrowingName) {
	entries, err := os.ReadDir(g.dir)
	if err != nil {
		g.files.Logger.Warn("cannot list the open segments", "error", err)
	}
	for _, entry := range entries {
		if name, ours := ParseGrowingName(entry.Name()); ours {
			names = append(names, name)
		}
	}
	return names
}

// Remove deletes this server's copy.
func (g *Growing) Remove(name GrowingName) {
	if err := os.Remove(g.path(name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		g.files.Logger.Warn("cannot delete a segment", "error", err)
	}
}

// Finish makes the copy of a segment that has been sealed into that of its file, if it is whole. The open one stays until it is removed.
func (g *Growing) Finish(name GrowingName, f File) {
	open, err := g.openAt(name, 0)
	if err != nil {
		return
	}
	defer open.Close()
	if info, err := open.Stat(); err != nil || info.Size() != f.Size {
		return
	}
	g.files.mu.Lock()
	err = os.Link(open.Name(), g.files.path(f))
	if err == nil {
		g.files.used.Add(g.files.blocksOf(f))
	}
	g.files.mu.Unlock()
	if err == nil {
		err = datadir.SyncDir(g.files.Dir)
	} else if !errors.Is(err, fs.ErrExist) {
		err = g.files.Put(f, open) // Some file systems have no links.
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		g.files.Logger.Warn("cannot keep a sealed segment, so it will be fetched again", "error", err)
	}
}

// CatchUp adds to this server's copy what a peer's has beyond it.
func (g *Growing) CatchUp(ctx context.Context, name GrowingName, peer string) error {
	var size int64
	if info, err := os.Stat(g.path(name)); err == nil {
		size = info.Size()
	}
	ctx, cancel := context.WithTimeout(ctx, transferGrace)
	defer cancel()
	rest, err := g.Open(ctx, peer, name, size)
	if err != nil {
		return err
	}
	defer rest.Close()
	return g.Extend(name, size, rest)
}

// ReadAt fills data from this server's copy.
func (g *Growing) ReadAt(name GrowingName, data []byte, offset int64) error {
	return readAt(g.path(name), data, offset)
}

// Open reads a server's copy from an offset on. A copy that is absent, or no longer than that, is empty.
func (g *Growing) Open(ctx context.Context, server string, name GrowingName, offset int64) (content io.ReadCloser, err error) {
	if g.files.Transport == nil || server == g.files.Transport.Addr() {
		content, err = g.openAt(name, offset)
	} else {
		content, err = ask(ctx, g.files.Transport, request{method: http.MethodGet, peer: server, path: GrowingPrefix + name.String(), span: fmt.Sprintf("bytes=%d-", offset)})
	}
	if errors.Is(err, ErrNotFound) || errors.Is(err, io.EOF) {
		return http.NoBody, nil
	}
	return content, err
}

func (g *Growing) openAt(name GrowingName, offset int64) (*os.File, error) {
	file, err := os.Open(g.path(name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: %s", ErrNotFound, name)
	} else if err != nil {
		return nil, err
	}
	if _, err := file.Seek(offset, io.SeekStart); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func (g *Growing) create(name GrowingName) (*os.File, error) {
	file, err := os.OpenFile(g.path(name), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := datadir.SyncDir(g.dir); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func (g *Growing) mayWrite(bytes int64, urgent bool) error {
	if g.files.DiskHook != nil {
		if err := g.files.DiskHook("store"); err != nil {
			return fmt.Errorf("cannot write in %s: %w", g.dir, err)
		}
	}
	return g.files.CheckRoom(bytes, urgent)
}

// Extend writes content durably at an offset, which the copy must have reached.
func (g *Growing) Extend(name GrowingName, offset int64, content io.Reader) (err error) {
	var file *os.File
	if offset == 0 {
		file, err = g.create(name)
	} else {
		file, err = os.OpenFile(g.path(name), os.O_WRONLY, 0)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return errBehind
	} else if err != nil {
		return err
	}
	defer file.Close()
	if size, err := file.Seek(0, io.SeekEnd); err != nil || size < offset {
		return errors.Join(errBehind, err)
	}
	if _, err := file.Seek(offset, io.SeekStart); err != nil {
		return err
	}
	if _, err := io.CopyBuffer(&syncingWriter{file: file}, struct{ io.Reader }{content}, make([]byte, 128<<10)); err != nil {
		return err
	}
	return file.Sync()
}

// Handler lets other servers extend and read copies under GrowingPrefix. Only servers may reach it.
func (g *Growing) Handler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { answer(w, g.serve(w, r)) })
}

func (g *Growing) serve(w http.ResponseWriter, r *http.Request) error {
	name, named := ParseGrowingName(strings.TrimPrefix(r.URL.Path, GrowingPrefix))
	if !named {
		return fmt.Errorf("%w: expected %sEPOCH-ID", ErrInvalid, GrowingPrefix)
	}
	if r.Method != http.MethodPut {
		file, err := g.openAt(name, 0)
		if err != nil {
			return err
		}
		defer file.Close()
		w.Header().Set("Content-Type", "application/octet-stream")
		http.ServeContent(w, r, "", time.Time{}, file)
		return nil
	}
	offset, err := strconv.ParseUint(r.URL.Query().Get("offset"), 10, 63)
	if err != nil {
		return fmt.Errorf("%w: expected ?offset=BYTES", ErrInvalid)
	}
	if err := g.mayWrite(maxUnsyncedBytes/16, r.URL.Query().Has("urgent")); err != nil {
		return err
	}
	return g.Extend(name, int64(offset), io.LimitReader(r.Body, maxUnsyncedBytes))
}
