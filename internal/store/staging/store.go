// Package staging keeps the files of jobs on a server's disk, and copies them
// between servers.
//
// It holds no opinion on which files should exist: the caller passes that from
// replicated state. A file is never visible before it is whole, matches its
// digest and is on the disk, and a copy that no longer matches is never served.
// All methods are safe for concurrent use.
package staging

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

const tempPrefix = "incoming-"

var (
	// ErrNotFound means that there is no sound copy here or, after a fetch, on any peer that answered.
	ErrNotFound = errors.New("staged file not found")
	// ErrMismatch means that content does not have the stated digest or size.
	ErrMismatch = errors.New("content does not match")
	// ErrInvalid means that a File's digest or size is malformed.
	ErrInvalid = errors.New("invalid staged file")
	// ErrDiskFull means that a file does not fit beside what must be kept free.
	ErrDiskFull = errors.New("a server's disk is too full")
	// ErrNoMajority means that too few servers took a file.
	ErrNoMajority = errors.New("the file did not reach a majority of servers")
)

// File names a staged file.
type File struct {
	// Digest is the SHA-256 of the content, in lower-case hex.
	Digest string
	// Generation is the log index at which the state machine recorded the file.
	// It keeps a late deletion from taking a new upload of the same content.
	Generation uint64
	Size       int64
}

func (f File) name() string { return f.Digest + "-" + strconv.FormatUint(f.Generation, 10) }

func (f File) check() error {
	if len(f.Digest) != 2*sha256.Size || strings.Trim(f.Digest, "0123456789abcdef") != "" {
		return fmt.Errorf("%w: digest %.80q is not a SHA-256 in lower-case hex", ErrInvalid, f.Digest)
	}
	if f.Size < 0 || f.Size > MaxFileBytes {
		return fmt.Errorf("%w: its size is %d bytes, and the limit is %d", ErrInvalid, f.Size, int64(MaxFileBytes))
	}
	return nil
}

// parseName leaves Size zero.
func parseName(name string) (File, bool) {
	digest, generation, _ := strings.Cut(name, "-")
	n, err := strconv.ParseUint(generation, 10, 64)
	f := File{Digest: digest, Generation: n}
	return f, err == nil && f.check() == nil && f.name() == name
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

// Store is one server's staged files.
type Store struct {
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
	// pins counts those for whom Reconcile deletes nothing.
	pins atomic.Int32
}

type verification struct{ modified, at time.Time }

// reverifyAfter bounds how long decay that leaves a file's size and time alone goes unseen.
const reverifyAfter = time.Hour

// New opens the store, and clears what a crash left unfinished.
func New(cfg Config) (*Store, error) {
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
	s := &Store{Config: cfg, verified: map[string]verification{}}
	s.used.Store(diskspace.Used(cfg.Dir))
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s, nil
}

// Close cancels the copies that continue in the background, and waits for them.
func (s *Store) Close() error {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.wg.Wait()
	return nil
}

func (s *Store) path(f File) string { return filepath.Join(s.Dir, f.name()) }

// Put stores content durably as f, or stores nothing.
func (s *Store) Put(f File, content io.Reader) error {
	if err := f.check(); err != nil {
		return err
	}
	err := s.put(f, content)
	if diskspace.IsFull(err) {
		return s.tooFull(f)
	}
	return err
}

func (s *Store) put(f File, content io.Reader) error {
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
	if err := copyChecked(temp, content, f); err != nil {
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
		s.verified[f.name()] = verification{modified: info.ModTime(), at: time.Now()}
	}
	s.mu.Unlock()
	if err = errors.Join(err, datadir.SyncDir(s.Dir)); err != nil {
		return fmt.Errorf("cannot stage a file: %w", err)
	}
	return nil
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

// Open returns this server's copy of f. It deletes one that is damaged, and
// then returns ErrNotFound, as for one that is absent.
func (s *Store) Open(f File) (*os.File, error) {
	if err := f.check(); err != nil {
		return nil, err
	}
	file, err := os.Open(s.path(f))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: %s", ErrNotFound, f.name())
	}
	if err != nil {
		return nil, err
	}
	if err := s.verify(file, f); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// verify checks a copy by its digest alone: a caller's wrong size is no reason to delete it.
func (s *Store) verify(file *os.File, f File) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	s.mu.Lock()
	last := s.verified[f.name()]
	s.mu.Unlock()
	if info.Size() == f.Size && last.modified.Equal(info.ModTime()) && time.Since(last.at) < reverifyAfter {
		return nil
	}
	err = copyChecked(io.Discard, io.NewSectionReader(file, 0, info.Size()), File{Digest: f.Digest, Size: info.Size()})
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		s.Logger.Warn("deleting a damaged staged file, to fetch it again", "file", file.Name(), "error", err)
		// Put may have replaced it meanwhile.
		if current, err := os.Stat(file.Name()); err == nil && os.SameFile(info, current) {
			s.removeLocked(f)
		}
		return fmt.Errorf("%w: %s was damaged", ErrNotFound, f.name())
	}
	if info.Size() != f.Size {
		return fmt.Errorf("%w: it has %d bytes, not the stated %d", ErrMismatch, info.Size(), f.Size)
	}
	s.verified[f.name()] = verification{modified: info.ModTime(), at: time.Now()}
	return nil
}

func (s *Store) removeLocked(f File) {
	delete(s.verified, f.name())
	blocks := s.blocksOf(f)
	if err := os.Remove(s.path(f)); err == nil {
		s.used.Add(-blocks)
	} else if !errors.Is(err, fs.ErrNotExist) {
		s.Logger.Warn("cannot delete a staged file", "error", err)
	}
}

// Has reports whether this server holds a sound copy of f.
func (s *Store) Has(f File) bool {
	file, err := s.Open(f)
	if err == nil {
		file.Close()
	}
	return err == nil
}

// Pin keeps Reconcile from deleting until release is called, so that the files of a view taken after it stay.
func (s *Store) Pin() (release func()) {
	s.pins.Add(1)
	return func() { s.pins.Add(-1) }
}

// Reconcile makes the store match the state as of appliedIndex, in which exactly
// the wanted files exist. It deletes the others, unless they were recorded
// later, and fetches from peers those that it lacks. It returns nil if it now
// holds every wanted file.
func (s *Store) Reconcile(ctx context.Context, appliedIndex uint64, wanted []File, peers []string) error {
	keep := make(map[string]bool, len(wanted))
	for _, f := range wanted {
		keep[f.name()] = true
	}
	entries, err := os.ReadDir(s.Dir)
	if err != nil {
		s.Logger.Warn("cannot list the staged files", "error", err)
	}
	for _, entry := range entries {
		if f, ours := parseName(entry.Name()); ours && f.Generation <= appliedIndex && !keep[entry.Name()] {
			s.mu.Lock()
			if s.pins.Load() == 0 {
				s.removeLocked(f)
			}
			s.mu.Unlock()
		}
	}
	var firstErr error
	lacking := 0
	silent := map[string]bool{}
	for _, f := range wanted {
		if err := ctx.Err(); err != nil {
			return err
		}
		file, err := s.openOrFetch(ctx, f, peers, silent)
		if err != nil {
			lacking, firstErr = lacking+1, cmp.Or(firstErr, err)
			continue
		}
		file.Close()
	}
	if lacking > 0 {
		return fmt.Errorf("%d of %d staged files are lacking: %w", lacking, len(wanted), firstErr)
	}
	return nil
}
