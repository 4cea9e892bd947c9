package executor

import (
	"bytes"
	"encoding/gob"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"syscall"
	"time"
)

// saveExits leaves the exits that nobody has taken to the next supervisor. Until now they were safe in memory
// from a crash of the node manager, which is all that they need to survive: any others run again.
func (s *supervisor) saveExits() error {
	if len(s.ended) == 0 {
		return nil
	}
	var data bytes.Buffer
	if err := gob.NewEncoder(&data).Encode(s.ended); err != nil {
		return err
	}
	// An exit is worth more than an idle process, so on a full disk wait for space.
	for {
		err := os.WriteFile(s.home.path(exitsFile), data.Bytes(), 0o600)
		if !errors.Is(err, syscall.ENOSPC) && !errors.Is(err, syscall.EDQUOT) {
			return err
		}
		time.Sleep(time.Second)
	}
}

func (s *supervisor) loadExits() {
	path := s.home.path(exitsFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return
	}
	var exits map[string]Record
	if err == nil {
		err = gob.NewDecoder(bytes.NewReader(data)).Decode(&exits)
	}
	if err != nil {
		slog.Warn("the exit statuses of earlier attempts are lost", "file", path, "error", err)
	} else {
		s.ended = exits
	}
	os.Remove(path)
}
