package command

import (
	"bytes"
	"errors"
	"io"
	"os"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// Hadoop writes to a command through a buffer and an ordinary pipe, and only a failure of the buffer's
// last flush is forgiven. Our pipes are larger, so whether Hadoop would have failed is worked out from byte counts.
const (
	hadoopBufferBytes = 128 << 10
	hadoopPipeBytes   = 64 << 10
)

// Commands move a few KiB at a time, and waking for each of those costs more than the copying. A side
// that finds so little to do rests instead, while the large pipe keeps the command busy.
const (
	smallTransferBytes = 64 << 10
	restingPipeBytes   = 512 << 10
	rest               = 500 * time.Microsecond
)

// pipeBytes keeps the pipes of one task for each core within Linux's allowance of 64 MiB for a user.
func pipeBytes() int {
	size := 1 << 20
	for size > hadoopPipeBytes && size*runtime.NumCPU() > 16<<20 {
		size /= 2
	}
	return size
}

type pipes struct {
	stdin          input
	stdout, stderr output
	// The read end of stdin stays open here too, to show how much the command has read.
	childEnds [3]*os.File
}

func openPipes(activity *atomic.Uint64) (*pipes, error) {
	p := &pipes{}
	var errs [3]error
	p.childEnds[0], p.stdin.file, errs[0] = os.Pipe()
	p.stdout.file, p.childEnds[1], errs[1] = os.Pipe()
	p.stderr.file, p.childEnds[2], errs[2] = os.Pipe()
	if err := errors.Join(errs[:]...); err != nil {
		p.close()
		return nil, err
	}
	p.stdin.activity, p.stdout.activity, p.stderr.activity = activity, activity, activity
	p.stdin.readEnd = p.childEnds[0]
	p.stdin.large = growPipe(p.stdin.file, pipeBytes()) >= restingPipeBytes
	p.stdout.large = growPipe(p.stdout.file, pipeBytes()) >= restingPipeBytes
	return p, nil
}

func (p *pipes) closeChildEnds() {
	p.childEnds[1].Close()
	p.childEnds[2].Close()
}

func (p *pipes) close() {
	for _, file := range append(p.childEnds[:], p.stdin.file, p.stdout.file, p.stderr.file) {
		file.Close()
	}
}

// control runs use on the file's descriptor, unless the file is closed.
func control(file *os.File, use func(fd int)) {
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { use(int(fd)) })
	}
}

// waitingBytes returns how much is in a pipe, given its read end.
func waitingBytes(readEnd *os.File) (n int64) {
	control(readEnd, func(fd int) {
		if count, err := unix.IoctlGetInt(fd, ioctlWaitingBytes); err == nil {
			n = int64(count)
		}
	})
	return n
}

// input is the command's stdin.
type input struct {
	file, readEnd    *os.File
	activity         *atomic.Uint64
	large            bool
	offered, written int64
}

func (in *input) Write(data []byte) (int, error) {
	in.offered += int64(len(data))
	raw, err := in.file.SyscallConn()
	for left := data; len(left) > 0 && err == nil; {
		var n int
		var writeErr error
		err = raw.Write(func(fd uintptr) bool {
			n, writeErr = unix.Write(int(fd), left)
			return !errors.Is(writeErr, unix.EAGAIN)
		})
		if err != nil || errors.Is(writeErr, unix.EINTR) {
			continue
		}
		if writeErr != nil {
			return 0, os.NewSyscallError("write to the command", writeErr)
		}
		in.activity.Add(1)
		in.written, left = in.written+int64(n), left[n:]
		if in.large && len(left) > 0 && n < smallTransferBytes {
			time.Sleep(rest)
		}
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		if in.broken() {
			return 0, ErrBrokenPipe
		}
		err = nil
	}
	return len(data), err
}

// abandon makes writes stop waiting, because the command has ended.
func (in *input) abandon() { _ = in.file.SetWriteDeadline(time.Unix(1, 0)) }

func (in *input) consumed() int64 { return in.written - waitingBytes(in.readEnd) }

// broken reports whether Hadoop would have met a broken pipe before its last flush.
func (in *input) broken() bool {
	return (in.offered-1)/hadoopBufferBytes*hadoopBufferBytes > in.consumed()+hadoopPipeBytes
}

// output is the command's stdout or stderr.
type output struct {
	file     *os.File
	activity *atomic.Uint64
	large    bool
	total    int64
	last     int
	closing  io.Reader // what was in the pipe when its time ran out
}

// endAfter ends the stream in a while, even if a descendant of the command holds it open.
func (out *output) endAfter(grace time.Duration) { _ = out.file.SetReadDeadline(time.Now().Add(grace)) }

func (out *output) Read(p []byte) (int, error) {
	if out.closing != nil {
		return out.closing.Read(p)
	}
	if out.large && out.total > restingPipeBytes && out.last < smallTransferBytes && waitingBytes(out.file) < smallTransferBytes {
		time.Sleep(rest)
	}
	n, err := out.file.Read(p)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		left := make([]byte, waitingBytes(out.file))
		control(out.file, func(fd int) { n, _ = unix.Read(fd, left) })
		out.closing = bytes.NewReader(left[:max(n, 0)])
		return out.closing.Read(p)
	}
	out.activity.Add(1)
	out.total, out.last = out.total+int64(n), n
	return n, err
}
