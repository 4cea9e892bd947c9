package executor

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"

	"example.com/jobtracker/api"
)

// streamFileArg, after SupervisorArg and before a path, starts the process that writes one of an attempt's files.
const streamFileArg = "--write"

// That process writes fileOpened to its stdout, and at last fileClosed. In place of either it may say what went wrong.
const fileOpened, fileClosed = "opened\n", "closed\n"

// openStreamFile empties a file, so that it holds one attempt's output. It appends, since both streams may name the file.
func openStreamFile(path string) (*os.File, error) {
	// Without O_NONBLOCK, opening a FIFO would wait for its reader.
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_APPEND|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0o666)
	notPlain := errors.New("it is not a plain file")
	if errors.Is(err, syscall.ENXIO) {
		return nil, notPlain
	} else if errors.Is(err, fs.ErrNotExist) {
		return nil, errors.New("its folder does not exist where the task runs")
	} else if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() && info.Mode()&fs.ModeCharDevice == 0 {
		file.Close()
		return nil, notPlain
	}
	return file, nil
}

// writeStreamFile is the whole life of that process.
func writeStreamFile(path string) int {
	file, err := openStreamFile(path)
	if err == nil {
		fmt.Print(fileOpened)
		_, err = io.Copy(file, os.Stdin)
	}
	if err == nil {
		err = file.Close() // This is when NFS reports a full disk.
	}
	if err != nil {
		fmt.Print(withoutPath(err))
		return 1
	}
	fmt.Print(fileClosed)
	return 0
}

func withoutPath(err error) string {
	for {
		inner := errors.Unwrap(err)
		if inner == nil {
			return err.Error()
		}
		err = inner
	}
}

// unwritable words a failure of a stream's file. It wraps no cause, so that it is never taken for the node's fault.
func unwritable(stream api.LogStream, path, why string) error {
	return fmt.Errorf("cannot write its %s to %q: %s", strings.ToLower(stream.String()), path, why)
}

// failFor makes a failure of an exit that is a success, or that came of a stop for this cause.
func (e *Exit) failFor(cause error) {
	if e.Outcome == api.Attempt_SUCCEEDED || strings.HasPrefix(e.Diagnostics, cause.Error()) {
		e.Outcome, e.ExitCode, e.Signal, e.Diagnostics = api.Attempt_EXIT_CODE, 1, 0, cause.Error()
	} else if !strings.Contains(e.Diagnostics, cause.Error()) {
		e.Remark(cause.Error())
	}
}
