package workload

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/chaos/internal/content"
	"example.com/jobtracker/chaos/internal/history"
	"example.com/jobtracker/chaos/internal/testtask"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/executor/proc"
)

const (
	pipeBytes = 32 << 20
	// While there are faults, a pipe is slow, so that several meet it. Its reader is the slower, and so holds its task back.
	inputBytesPerSecond, outputBytesPerSecond = 4 << 20, 2 << 20
	// pipes bounds their number in a run, since each may take the servers' disks twice its size.
	pipes    = 6
	pipeCPUs = 0.25
	// pipeGrace is how long the last may take after the faults. Its job may be waiting for a node that is drained.
	pipeGrace = 20 * time.Second
)

// piped jobs are submitted by the command line. Settle kills any that has lost its client.
var piped = &shape{name: "pipe"}

// runPipes spreads them over the run.
func (w *Workload) runPipes(ctx, active context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(active, func() { time.AfterFunc(pipeGrace, cancel) })()
	var duration time.Duration
	w.recorder.With(func(h *history.History) { duration = h.Setup.Duration })
	for i := range time.Duration(pipes) {
		if !loop.Sleep(active, i*duration/pipes-w.recorder.Now()) {
			return
		}
		w.runPipe(ctx, active)
	}
}

func (w *Workload) runPipe(ctx, active context.Context) {
	name, binary := w.registry.newName(piped.name), w.rig.Config.Binary
	w.registry.add(&job{name: name, shape: piped, request: &api.SubmitJobRequest{}})
	args := []string{"run", "-i", "--name", name, "--no-rerun", "--priority", "very-high", "--cpus", fmt.Sprint(pipeCPUs)}
	for variable, value := range (testtask.Task{File: w.path(runsFile)}).Env() {
		args = append(args, "--env", variable+"="+value)
	}
	command := exec.CommandContext(ctx, binary, append(args, "--", binary, testtask.Mode, testtask.Pipe, name)...)
	var said strings.Builder
	// None of this user's own settings, which may name another cluster.
	command.Env = append(w.rig.Environ(), "HOME="+w.dir, "TMPDIR="+os.TempDir())
	command.Dir, command.Stdin, command.Stderr = w.dir, slowReader{active, content.Input(name).Part(0, pipeBytes), inputBytesPerSecond}, &said
	command.SysProcAttr = proc.Attributes(nil)

	pipe := history.Pipe{Span: history.Span{Start: w.recorder.Now()}, Job: name, Size: pipeBytes}
	output, err := command.StdoutPipe()
	if err == nil {
		err = command.Start()
	}
	if err == nil {
		pipe.Got, err = history.Digest(slowReader{active, output, outputBytesPerSecond})
		err = errors.Join(err, command.Wait())
	}
	pipe.End, pipe.Interrupted = w.recorder.Now(), ctx.Err() != nil
	if err != nil {
		pipe.Error = fmt.Sprintf("%v: %.500s", err, &said)
	}
	w.recorder.With(func(h *history.History) {
		h.Plans[name] = history.Plan{Queue: defaultQueue, Priority: api.Priority_VERY_HIGH, Tasks: 1, CPUs: pipeCPUs, NoRerun: true}
		op := history.Op{Client: piped.name, Kind: history.Submit, Job: name, Call: pipe.Start, Return: pipe.End, Outcome: history.Unknown}
		h.Ops = append(h.Ops, op)
		if pipe.Error != "" {
			op.Kind = history.Kill // A pipe that closes before the end of its input kills its job.
			h.Ops = append(h.Ops, op)
		}
		h.Pipes = append(h.Pipes, pipe)
	})
}

// slowReader keeps to its rate until its context ends.
type slowReader struct {
	ctx            context.Context
	from           io.Reader
	bytesPerSecond int
}

func (r slowReader) Read(data []byte) (int, error) {
	n, err := r.from.Read(data)
	loop.Sleep(r.ctx, time.Duration(n)*time.Second/time.Duration(r.bytesPerSecond))
	return n, err
}
