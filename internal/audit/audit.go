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
	// DefaultBytes is the most that all the files take.
	DefaultBytes = 512 << 20
	// File is the newest. Older ones end in .1, .2 and so on.
	File      = "audit.log"
	fileCount = 8
)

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
}

// Open continues the log in dir, which never takes much more than limit bytes.
func Open(dir string, limit int64, log *slog.Logger) (*Log, error) {
	l := &Log{path: filepath.Join(dir, File), fileBytes: limit / fileCount, log: log}
	if err := l.open(); err != nil {
		return nil, fmt.Errorf("cannot open the audit log: %w", err)
	}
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
	line, _ := json.Marshal(entry) // It holds only text and a time.
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.append(append(line, '\n')); err != nil {
		l.log.Error("cannot write the audit log", "error", err, "entry", string(line))
	}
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

func (l *Log) shift() error {
	err := l.file.Close()
	l.file = nil
	for age := fileCount - 1; age > 0; age-- {
		newer := l.path
		if age > 1 {
			newer = fmt.Sprint(l.path, ".", age-1)
		}
		if renameErr := os.Rename(newer, fmt.Sprint(l.path, ".", age)); !errors.Is(renameErr, fs.ErrNotExist) {
			err = errors.Join(err, renameErr)
		}
	}
	return err
}

// Close flushes the log to the disk.
func (l *Log) Close() error {
	if l == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.file == nil {
		return nil
	}
	return errors.Join(l.file.Sync(), l.file.Close())
}
