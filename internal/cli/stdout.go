package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync/atomic"
	"syscall"
)

// exitBrokenPipe is what a shell reports of a program that SIGPIPE has ended.
const exitBrokenPipe = 128 + int(syscall.SIGPIPE)

// checkedStdout remembers the first write that failed, so that no command can succeed without its output.
type checkedStdout struct {
	file   *os.File
	failed atomic.Pointer[error]
}

func (s *checkedStdout) Write(data []byte) (int, error) {
	n, err := s.file.Write(data)
	return n, s.remember(err)
}

// Fd lets package term see a terminal.
func (s *checkedStdout) Fd() uintptr { return s.file.Fd() }

func (s *checkedStdout) remember(err error) error {
	if err == nil {
		return nil
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	s.failed.CompareAndSwap(nil, new(fmt.Errorf("cannot write to standard output: %w", err)))
	return *s.failed.Load()
}

// finish closes the output, which is when NFS reports a full disk, and adds a failure to write to a command's result.
func (s *checkedStdout) finish(result error) error {
	_ = s.remember(s.file.Close())
	failed := s.failed.Load()
	var exit *exitError
	switch {
	case failed == nil:
		return result
	case errors.Is(*failed, syscall.EPIPE):
		return exitWith(exitBrokenPipe)
	case errors.Is(result, *failed):
		return result
	case errors.As(result, &exit) && exit.err == nil:
		return withStatus(exit.status, *failed)
	}
	return errors.Join(result, *failed)
}
