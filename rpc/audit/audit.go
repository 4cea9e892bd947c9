// Package audit keeps a server's record of who changed what, as lines of JSON in bounded space.
package audit

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"
)

const (
	// The log takes a diskPart-th of its disk, within these bounds.
	minBytes, maxBytes = 1 << 20, 512 << 20
	diskPart           = 32
	// File is the newest. Older ones end in .1, .2 and so on.
	File      = "audit.log"
	fileCount = 8
)

// LimitFor returns the size of the log on a disk of some size.
func LimitFor(diskBytes int64) int64 { return min(max(diskBytes/diskPart, minBytes), maxBytes) }

// Entry is one call. It never holds a secret.
type Entry struct {
	Time time.Time `json:"time"`
	// User is a token's user, or a member's role and ID.
	User  string `json:"user"`
	Token string `json:"token,omitempty"`
	From  string `json:"from,omitempty"`
	// Action is the method or path, and Subject what it was applied to.
	Action  string `json:"action"`
	Subject string `json:"subject,omitempty"`
	// Outcome is "ok", "allowed" if only the start is recorded, or the reason of a failure.
	Outcome string `json:"outcome"`
}

// Log is safe for concurrent use. A nil Log records nothing.
type Log struct {
	path      string
	fileBytes int64
	log       *slog.Logger

	mu   sync.Mutex
	file *os.File
	size int64
	// thinning is the work on the oldest file, for which Record waits only if another file fills meanwhile.
	thinning sync.WaitGroup
}

// Open continues the log in dir, which never takes much more than limit bytes.
func Open(dir string, limit int64, log *slog.Logger) (*Log, error) {
	// One file more, for the copy that is made of the oldest.
	l := &Log{path: filepath.Join(dir, File), fileBytes: limit / (fileCount + 1), log: log}
	if err := l.open(); err != nil {
		return nil, fmt.Errorf("cannot open the audit log: %w", err)
	}
	l.thinOldest() // A crash may have cut that short.
	return l, nil
}

func (l *Log) open() error {
	if err := os.MkdirAll(filepath.Dir(l.path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(l.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err != nil {
		return errors.Join(err, file.Close())
	}
	l.file, l.size = file, info.Size()
	return nil
}

// Record appends an entry. One that the disk refuses goes to the server's own log instead.
func (l *Log) Record(entry Entry) {
	if l == nil {
		return
	}
	entry.Time = time.Now().UTC()
	line := encode(entry)
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.append(line); err != nil {
		l.log.Error("cannot write the audit log", "error", err, "entry", string(line))
	}
}

func encode(entry Entry) []byte {
	line, _ := json.Marshal(entry) // It holds only text and a time.
	return append(line, '\n')
}

func (l *Log) append(line []byte) error {
	if l.file != nil && l.size+int64(len(line)) > l.fileBytes {
		if err := l.shift(); err != nil {
			return err
		}
	}
	if l.file == nil {
		if err := l.open(); err != nil {
			return err
		}
	}
	if _, err := l.file.Write(line); err != nil {
		return errors.Join(err, l.file.Truncate(l.size)) // half a line would spoil the next
	}
	l.size += int64(len(line))
	return nil
}

func (l *Log) pathAt(age int) string {
	if age == 0 {
		return l.path
	}
	return fmt.Sprint(l.path, ".", age)
}

func (l *Log) shift() error {
	l.thinning.Wait()
	err := l.file.Close()
	l.file = nil
	for age := fileCount; age > 0; age-- {
		if renameErr := os.Rename(l.pathAt(age-1), l.pathAt(age)); !errors.Is(renameErr, fs.ErrNotExist) {
			err = errors.Join(err, renameErr)
		}
	}
	l.thinOldest()
	return err
}

// thinOldest starts to fold the file that is one too many into the next. If that fails, the next shift drops it.
func (l *Log) thinOldest() {
	if _, err := os.Stat(l.pathAt(fileCount)); err != nil {
		return
	}
	l.thinning.Go(func() {
		if err := thin(l.pathAt(fileCount), l.pathAt(fileCount-1), l.fileBytes); err != nil {
			l.log.Error("cannot keep the oldest entries of the audit log", "error", err)
		}
	})
}

// Close flushes the log to the disk.
func (l *Log) Close() error {
	if l == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.thinning.Wait()
	if l.file == nil {
		return nil
	}
	return errors.Join(l.file.Sync(), l.file.Close())
}
