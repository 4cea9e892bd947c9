package executor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"example.com/jobtracker/api"
)

// localStreams is the standard input, output and error of a task that runs under this process.
type localStreams struct {
	// These are the task's ends. Without input, stdin is nil.
	stdin   *os.File
	outputs [2]*os.File
	waited  stopwatch
	// fail stops the task.
	fail context.CancelCauseFunc

	// writing is held for each write, since the two writers may be one.
	writing sync.Mutex
	copying sync.WaitGroup
	// closers end the copying, and files are closed after it.
	closers []func()
	files   [2]*os.File
}

// streamError is why a task had to be stopped.
type streamError struct{ error }

func (s *localStreams) openOutput(stream api.LogStream, w io.Writer, path string) error {
	if direct, ok := w.(*os.File); ok && path == "" {
		s.outputs[stream] = direct
		return nil
	}
	if path != "" {
		file, err := openStreamFile(path)
		if err != nil {
			failure := streamError{unwritable(stream, path, withoutPath(err))}
			s.fail(failure)
			return failure
		}
		s.files[stream] = file
	}
	p, err := newPipe()
	if err != nil {
		return Fault(err)
	}
	s.outputs[stream] = os.NewFile(uintptr(p.writeEnd), "pipe")
	s.closers = append(s.closers, func() {
		s.outputs[stream].Close()
		p.finish()
	})
	s.copying.Go(func() {
		p.drain(func() {}, func(data []byte) {
			if file := s.files[stream]; file != nil {
				_, err := file.Write(data)
				s.check(stream, file, err)
			}
			defer s.waited.start()()
			s.writing.Lock()
			defer s.writing.Unlock()
			_, _ = w.Write(data) // a reader that has gone must not block the task
		})
	})
	return nil
}

func (s *localStreams) check(stream api.LogStream, file *os.File, err error) {
	if err != nil {
		s.fail(streamError{unwritable(stream, file.Name(), withoutPath(err))})
	}
}

// openInput closes the task's input only at its true end, or once no process is left.
func (s *localStreams) openInput(ctx context.Context, open func(context.Context) io.Reader) error {
	taskEnd, ownEnd, err := os.Pipe()
	if err != nil {
		return Fault(err)
	}
	ctx, stopReading := context.WithCancel(ctx)
	s.stdin = taskEnd
	// This process keeps the task's end open too, so that it gets no SIGPIPE from a task that closes its input.
	s.closers = append(s.closers, func() {
		stopReading()
		ownEnd.Close()
		taskEnd.Close()
	})
	s.copying.Go(func() {
		_, err := io.Copy(ownEnd, open(ctx))
		if err == nil {
			ownEnd.Close()
		} else if ctx.Err() == nil {
			s.fail(streamError{fmt.Errorf("cannot pass on its standard input: %w", err)})
		}
	})
	return nil
}

// close returns once all output is passed on. ctx is the one that fail ends.
func (s *localStreams) close(ctx context.Context, exit *Exit) {
	for _, end := range s.closers {
		end()
	}
	s.copying.Wait()
	for stream, file := range s.files {
		if file != nil {
			s.check(api.LogStream(stream), file, file.Close())
		}
	}
	if failure, ok := errors.AsType[streamError](context.Cause(ctx)); ok {
		if exit.Outcome == api.Attempt_KILLED {
			exit.Diagnostics = failure.Error()
		}
		exit.failFor(failure)
	}
}
