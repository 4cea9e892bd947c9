package executor

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/executor/proc"
)

// fileGrace is how long a file may still take once its attempt is stopped or out of time.
const fileGrace = 2 * time.Second

// streamFile is a file to which an attempt's streams are also written. A process of the attempt's account writes it, so it
// is subject to that account's rights and quotas, and a mount that hangs holds nothing of the supervisor's.
type streamFile struct {
	stream api.LogStream
	path   string
	pid    int
	data   *os.File
	// opened is closed if the file could be opened. done is closed when the process has said its last, and failure is set before that.
	opened, done chan struct{}
	failure      error
}

// openFiles returns once all of the attempt's files are open. closeFiles must follow, also after an error.
func (a *attempt) openFiles(ctx context.Context) (byStream [2]*streamFile, err error) {
	paths := a.process.StreamPaths
	for stream, path := range paths {
		switch {
		case path == "":
		case stream > 0 && path == paths[0]:
			byStream[stream] = byStream[0]
		default:
			file, err := a.startFile(api.LogStream(stream), path)
			if err != nil {
				return byStream, err
			}
			byStream[stream] = file
			select {
			case <-file.opened:
			case <-file.done:
				return byStream, file.failure
			case <-ctx.Done():
				return byStream, unwritable(file.stream, path, "it was still being opened when the attempt was stopped")
			}
		}
	}
	return byStream, nil
}

func (a *attempt) startFile(stream api.LogStream, path string) (*streamFile, error) {
	dataIn, data, err := os.Pipe()
	if err != nil {
		return nil, Fault(err)
	}
	defer dataIn.Close()
	said, saidOut, err := os.Pipe()
	if err != nil {
		data.Close()
		return nil, Fault(err)
	}
	defer saidOut.Close()

	writer := &Process{
		Path: "/proc/self/exe", Argv: []string{"jobtracker", SupervisorArg, streamFileArg, path}, Env: []string{"GOMAXPROCS=1"}, Dir: "/",
		Account: a.process.Account, Umask: a.process.Umask, SetsUmask: a.process.SetsUmask,
	}
	pid, _, err := a.fork(writer, []uintptr{dataIn.Fd(), saidOut.Fd(), a.supervisor.devNull.Fd()}, nil)
	if err != nil {
		data.Close()
		said.Close()
		return nil, a.explainFork(writer, fmt.Errorf("start the writer of %q: %w", path, err))
	}
	file := &streamFile{stream: stream, path: path, pid: pid, data: data, opened: make(chan struct{}), done: make(chan struct{})}
	a.mu.Lock()
	a.files = append(a.files, file)
	a.mu.Unlock()
	// Nobody waits for this goroutine, since a process that hangs on a mount may outlive SIGKILL.
	go a.followFile(file, said)
	return file, nil
}

// followFile stops the attempt if its file fails.
func (a *attempt) followFile(file *streamFile, said *os.File) {
	defer close(file.done)
	defer said.Close()
	lines := bufio.NewReader(io.LimitReader(said, 1<<10))
	line, _ := lines.ReadString('\n') // A process that dies says nothing.
	opened := line == fileOpened
	if opened {
		close(file.opened)
		line, _ = lines.ReadString('\n')
	}
	if line == fileClosed {
		return
	}
	file.failure = unwritable(file.stream, file.path, cmp.Or(line, "the process that wrote it was killed"))
	if opened {
		a.requestStop(stopReason{api.Attempt_EXIT_CODE, file.failure.Error()}, a.process.Grace)
	}
}

// closeFiles waits until the streams are copied, and the files whole. It gives up on those soon after ctx has ended.
func (a *attempt) closeFiles(ctx context.Context, awaitCopies func()) (failure error) {
	giveUp := make(chan struct{})
	defer context.AfterFunc(ctx, func() {
		time.Sleep(fileGrace)
		close(giveUp)
	})()
	copied := make(chan struct{})
	go func() {
		defer close(copied)
		awaitCopies()
	}()
	cutShort := false
	select {
	case <-copied:
	case <-giveUp:
		cutShort = true
	}

	a.mu.Lock()
	files := a.files
	a.files = nil
	a.mu.Unlock()
	for _, file := range files {
		file.data.Close()
		unfinished := unwritable(file.stream, file.path, "it was still being written when the attempt was stopped")
		select {
		case <-file.done:
			failure = cmp.Or(failure, file.failure)
		case <-giveUp:
			cutShort = true
		}
		if cutShort {
			failure = cmp.Or(failure, unfinished)
		}
		proc.Signal([]int{file.pid}, syscall.SIGKILL)
		go reap(file.pid)
	}
	<-copied
	return failure
}

// fileWriters returns the processes that write the attempt's files.
func (a *attempt) fileWriters() (pids []int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, file := range a.files {
		pids = append(pids, file.pid)
	}
	return pids
}
