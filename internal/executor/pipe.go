package executor

import (
	"errors"
	"os"
	"sync"
	"syscall"
	"time"
)

// pipe carries one stream of a task's output.
type pipe struct {
	readEnd  *os.File
	writeEnd int // the caller closes it
	finished chan struct{}
}

var buffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

// maxPipeReads is how many reads empty the largest pipe that Linux allows by default.
const maxPipeReads = 16

func newPipe() (*pipe, error) {
	fds, err := pipeCloseOnExec()
	if err != nil {
		return nil, os.NewSyscallError("pipe", err)
	}
	if err := syscall.SetNonblock(fds[0], true); err != nil {
		return nil, errors.Join(err, syscall.Close(fds[0]), syscall.Close(fds[1]))
	}
	return &pipe{readEnd: os.NewFile(uintptr(fds[0]), "pipe"), writeEnd: fds[1], finished: make(chan struct{})}, nil
}

// drain passes on what is written, until the pipe is closed or finished. It holds no buffer while it waits.
// Before each read it calls awaitRoom, which must return once the pipe is finished.
func (p *pipe) drain(awaitRoom func(), sink func([]byte)) {
	defer p.readEnd.Close()
	raw, err := p.readEnd.SyscallConn()
	if err != nil {
		return
	}
	ended := false
	readOnce := func(fd uintptr) bool {
		buffer := buffers.Get().(*[64 << 10]byte)
		defer buffers.Put(buffer)
		n, err := syscall.Read(int(fd), buffer[:])
		if n > 0 {
			sink(buffer[:n])
		}
		empty := errors.Is(err, syscall.EAGAIN)
		ended = n <= 0 && !empty && !errors.Is(err, syscall.EINTR)
		return !empty
	}
	for !ended {
		awaitRoom()
		if raw.Read(readOnce) != nil {
			break // finish has been called
		}
	}
	_ = raw.Control(func(fd uintptr) { // fails only on a closed file
		for range maxPipeReads {
			if ended || !readOnce(fd) {
				return
			}
		}
	})
}

// finish makes drain return once it has what is in the pipe now. The write end may live on in a process
// that is not the task's, as when ssh hands it to a shared connection.
func (p *pipe) finish() {
	_ = p.readEnd.SetReadDeadline(time.Unix(1, 0)) // fails only if drain has returned
	close(p.finished)
}
