// Package replica keeps one server's copies of the store's files, and copies them between servers. Files never
// change, and are named by their digests: staged files and sealed segments. Growing has the segments that are open.
//
// It holds no opinion on which should exist: the caller passes that from replicated state. A file that arrives whole
// is not visible before it matches its digest and is on the disk, and Open gives none that no longer matches.
// All methods are safe for concurrent use.
package replica

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/internal/daemon/diskspace"
	"example.com/jobtracker/internal/daemon/transport"
)

// MaxFileBytes is the size of the largest file that a store accepts.
const MaxFileBytes = 16 << 30

const (
	tempPrefix = "incoming-"
	// maxUnsyncedBytes takes a slow disk a twentieth of a second.
	maxUnsyncedBytes = 4 << 20
)

var (
	// ErrNotFound means that there is no sound copy here or, after a fetch, on any peer that answered.
	ErrNotFound = errors.New("the store's file was not found")
	// ErrLost comes with it if most of the other servers have said that they have none either.
	ErrLost = errors.New("most servers do not have it")
	// ErrMismatch means that content does not have the stated digest or size.
	ErrMismatch = errors.New("content does not match")
	// ErrInvalid means that a File's digest or size is malformed.
	ErrInvalid = errors.New("invalid staged file")
	// ErrDiskFull means that a file does not fit beside what must be kept free.
	ErrDiskFull = errors.New("a server's disk is too full")
	// ErrNoMajority means that too few servers took a file.
	ErrNoMajority = errors.New("the file did not reach a majority of servers")
)

// File names a staged file or a sealed segment.
type File struct {
	// Digest is the SHA-256 of the content, in lower-case hex.
	Digest string
	// Generation is the log index at which the state machine recorded the file.
	// It keeps a late deletion from taking a new upload of the same content.
	Generation uint64
	Size       int64
}

// Name is the same wherever the file lies.
func (f File) Name() string { return f.Digest + "-" + strconv.FormatUint(f.Generation, 10) }

func (f File) check() error {
	if len(f.Digest) != 2*sha256.Size || strings.Trim(f.Digest, "0123456789abcdef") != "" {
		return fmt.Errorf("%w: digest %.80q is not a SHA-256 in lower-case hex", ErrInvalid, f.Digest)
	}
	if f.Size < 0 || f.Size > MaxFileBytes {
		return fmt.Errorf("%w: its size is %d bytes, and the limit is %d", ErrInvalid, f.Size, int64(MaxFileBytes))
	}
	return nil
}

// ParseName undoes File.Name. It leaves Size zero.
func ParseName(name string) (File, bool) {
	digest, generation, _ := strings.Cut(name, "-")
	n, err := strconv.ParseUint(generation, 10, 64)
	f := File{Digest: digest, Generation: n}
	return f, err == nil && f.check() == nil && f.Name() == name
}

// Config describes a store.
type Config struct {
	// Dir is a folder for the store alone.
	Dir       string
	Transport *transport.Transport
	// KeptFree, if set, returns how many bytes of the disk the store must leave alone.
	KeptFree func() int64
	// DiskHook, if set, is called with "stage" before each file is written, to inject faults.
	DiskHook func(step string) error
	Logger   *slog.Logger
}

// Files is one server's copies.
type Files struct {
	Config
	// used counts the bytes of disk that the files take, whole and on their way.
	used atomic.Int64

	ctx    context.Context
	cancel context.CancelFunc
	wg     sync.WaitGroup

	// fetching lets one caller at a time fetch a file, which many nodes ask for at once.
	fetching loop.Locks[string]

	mu sync.Mutex
	// verified remembers when each file was last found to match its digest.
	verified map[string]verification
	// damaged holds the copies that do not. They stay until they are replaced, since most of a segment may still be of use.
	damaged map[string]bool
}

type verification struct{ modified, at time.Time }

// reverifyAfter bounds how long decay that leaves a file's size and time alone goes unseen.
const reverifyAfter = time.Hour

// New opens the store, and clears what a crash left unfinished.
func New(cfg Config) (*Files, error) {
	if err := os.MkdirAll(cfg.Dir, 0o700); err != nil {
		return nil, fmt.Errorf("cannot create the folder for staged files: %w", err)
	}
	entries, err := os.ReadDir(cfg.Dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), tempPrefix) {
			err = errors.Join(err, os.Remove(filepath.Join(cfg.Dir, entry.Name())))
		}
	}
	if err = errors.Join(err, datadir.SyncDir(filepath.Dir(cfg.Dir))); err != nil {
		return nil, fmt.Errorf("cannot use the folder for staged files: %w", err)
	}
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	s := &Files{Config: cfg, verified: map[string]verification{}, damaged: map[string]bool{}}
	s.used.Store(diskspace.Used(cfg.Dir))
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s, nil
}

// Close cancels the copies that continue in the background, and waits for them.
func (s *Files) Close() error {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.wg.Wait()
	return nil
}

func (s *Files) path(f File) string { return filepath.Join(s.Dir, f.Name()) }

// Put stores content durably as f, or stores nothing.
func (s *Files) Put(f File, content io.Reader) error {
	if err := f.check(); err != nil {
		return err
	}
	err := s.put(f, content)
	if diskspace.IsFull(err) {
		return s.tooFull(f)
	}
	return err
}

func (s *Files) put(f File, content io.Reader) error {
	if s.DiskHook != nil {
		if err := s.DiskHook("stage"); err != nil {
			return fmt.Errorf("cannot stage a file in %s: %w", s.Dir, err)
		}
	}
	temp, err := os.CreateTemp(s.Dir, tempPrefix)
	if err != nil {
		return fmt.Errorf("cannot stage a file: %w", err)
	}
	defer os.Remove(temp.Name())
	defer temp.Close()
	if err := s.setAside(temp, f); err != nil {
		return err
	}
	s.used.Add(f.Size)
	defer s.used.Add(-f.Size)
	if err := copyChecked(&syncingWriter{file: temp}, content, f); err != nil {
		return err
	}
	info, err := temp.Stat()
	if err = errors.Join(err, temp.Sync()); err != nil {
		return fmt.Errorf("cannot stage a file: %w", err)
	}
	s.mu.Lock()
	replaced := s.blocksOf(f)
	if err = os.Rename(temp.Name(), s.path(f)); err == nil {
		s.used.Add(s.blocksOf(f) - replaced)
		s.verified[f.Name()] = verification{modified: info.ModTime(), at: time.Now()}
		delete(s.damaged, f.Name())
	}
	s.mu.Unlock()
	if err = errors.Join(err, datadir.SyncDir(s.Dir)); err != nil {
		return fmt.Errorf("cannot stage a file: %w", err)
	}
	return nil
}

// syncingWriter keeps little unwritten, since a sync of Raft's log can have to wait for all that is.
type syncingWriter struct {
	file     *os.File
	unsynced int
}

func (w *syncingWriter) Write(data []byte) (int, error) {
	n, err := w.file.Write(data)
	w.unsynced += n
	if err == nil && w.unsynced >= maxUnsyncedBytes {
		w.unsynced, err = 0, w.file.Sync()
	}
	return n, err
}

// Check reads content, and returns ErrMismatch unless it is that of f.
func Check(f File, content io.Reader) error { return copyChecked(io.Discard, content, f) }

func copyChecked(to io.Writer, content io.Reader, f File) error {
	hash := sha256.New()
	size, err := io.Copy(io.MultiWriter(to, hash), io.LimitReader(content, f.Size+1))
	switch digest := hex.EncodeToString(hash.Sum(nil)); {
	case err != nil:
		return fmt.Errorf("cannot stage a file: %w", err)
	case size > f.Size:
		return fmt.Errorf("%w: it is longer than the stated %d bytes", ErrMismatch, f.Size)
	case size < f.Size:
		return fmt.Errorf("%w: it ends after %d of the stated %d bytes", ErrMismatch, size, f.Size)
	case digest != f.Digest:
		return fmt.Errorf("%w: its SHA-256 is %s, not %s", ErrMismatch, digest, f.Digest)
	}
	return nil
}

// Open returns this server's copy of f, or ErrNotFound if that is absent or damaged.
func (s *Files) Open(f File) (*os.File, error) {
	if err := f.check(); err != nil {
		return nil, err
	}
	file, err := os.Open(s.path(f))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: %s", ErrNotFound, f.Name())
	}
	if err != nil {
		return nil, err
	}
	if err := s.verify(file, f, reverifyAfter); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// verify checks a copy by its digest alone: a caller's wrong size is no sign of damage.
func (s *Files) verify(file *os.File, f File, maxAge time.Duration) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	s.mu.Lock()
	last, damaged := s.verified[f.Name()], s.damaged[f.Name()]
	s.mu.Unlock()
	if damaged {
		return fmt.Errorf("%w: %s is damaged", ErrNotFound, f.Name())
	}
	if info.Size() == f.Size && last.modified.Equal(info.ModTime()) && time.Since(last.at) < maxAge {
		return nil
	}
	err = copyChecked(io.Discard, io.NewSectionReader(file, 0, info.Size()), File{Digest: f.Digest, Size: info.Size()})
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		s.Logger.Warn("a file of the store is damaged, and will be fetched again", "file", file.Name(), "error", err)
		// Put may have replaced it meanwhile.
		if current, err := os.Stat(file.Name()); err == nil && os.SameFile(info, current) {
			s.damaged[f.Name()] = true
		}
		return fmt.Errorf("%w: %s is damaged", ErrNotFound, f.Name())
	}
	if info.Size() != f.Size {
		return fmt.Errorf("%w: it has %d bytes, not the stated %d", ErrMismatch, info.Size(), f.Size)
	}
	s.verified[f.Name()] = verification{modified: info.ModTime(), at: time.Now()}
	return nil
}

func (s *Files) removeLocked(f File) {
	delete(s.verified, f.Name())
	delete(s.damaged, f.Name())
	blocks := s.blocksOf(f)
	if err := os.Remove(s.path(f)); err == nil {
		s.used.Add(-blocks)
	} else if !errors.Is(err, fs.ErrNotExist) {
		s.Logger.Warn("cannot delete a file of the store", "error", err)
	}
}

// Has reports whether this server holds a sound copy of f.
func (s *Files) Has(f File) bool {
	file, err := s.Open(f)
	if err == nil {
		file.Close()
	}
	return err == nil
}
