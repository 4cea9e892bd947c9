package nodemanager

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/auth"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/loop"
	"example.com/jobtracker/internal/mapreduce"
	"example.com/jobtracker/internal/nodemanager/filecache"
	"example.com/jobtracker/internal/nodemanager/mrtask"
	"example.com/jobtracker/internal/nodemanager/stall"
	"example.com/jobtracker/internal/wirepb"
)

const (
	stagedPath = "/internal/staged/"
	// fetchStall is how long a server may send nothing before the next is tried.
	fetchStall = 5 * time.Second
	// fetchPatience is how long a file is sought while there is a leader. With none, the attempt waits.
	fetchPatience = time.Minute
)

// prepare makes an attempt's folder, and returns its process. It holds no lock.
func (m *manager) prepare(ctx context.Context, a *attempt) (executor.Spec, error) {
	start, job := a.start, a.job
	dir := m.folders.work(start.AttemptId)
	account, err := m.accountFor(ctx, job.User)
	if err != nil {
		return executor.Spec{}, err
	}
	if err := m.makeFolders(start.AttemptId, start.KeepsOutput && job.GetSpec().GetStreaming() != nil, account.Credential); err != nil {
		return executor.Spec{}, executor.Fault(fmt.Errorf("make the task's folder: %w", err))
	}
	spec := job.GetSpec()
	if auth.HasSealed(spec) {
		return executor.Spec{}, errors.New("its environment or settings were sealed under another seal.key than the servers have; submit the job again")
	}
	gpus, err := m.gpus.Variables(start.Gpus)
	if err != nil {
		return executor.Spec{}, executor.Fault(err)
	}
	task := executor.Task{JobID: job.Id, AttemptID: start.AttemptId, Node: m.cfg.Name, Index: start.Index, Number: start.Number,
		Argv: spec.GetCommand().GetArgv(), WorkingDir: spec.GetCommand().GetWorkingDir(), Env: spec.GetEnv(),
		CPUs: start.GetResources().GetCpus(), GPUs: gpus, Timeout: spec.GetTimeout().AsDuration(), Grace: executor.DefaultGrace,
		Account: account.Credential, Inherited: account.Env}
	if spec.GetKillGrace() != nil {
		task.Grace = spec.GetKillGrace().AsDuration()
	}
	files := spec.GetFiles()
	if isYARN(job) {
		if err := m.prepareYARN(ctx, &task, a); err != nil {
			return executor.Spec{}, err
		}
	} else if spec.GetStreaming() != nil {
		task.Argv = []string{m.binary, mrtask.Arg, executor.TempDir(dir)}
		if start.Stage == mapreduce.StageSetup || start.Stage == mapreduce.StageCleanup {
			files, task.Timeout = nil, 0
		}
	} else if application := spec.GetApplication(); application.GetCommand() != nil {
		if err := m.describeApplicationTask(&task, start, application); err != nil {
			return executor.Spec{}, executor.Fault(err)
		}
	} else if len(task.Argv) == 0 {
		return executor.Spec{}, executor.Fault(errors.New("this node manager does not know the job's kind; upgrade it"))
	}
	for _, file := range files {
		cached, err := m.cache.Get(ctx, file.Sha256)
		if err != nil {
			return executor.Spec{}, executor.Fault(fmt.Errorf("cannot get the job's file %q: %w", file.Name, err))
		}
		defer cached.Release()
		task.Files = append(task.Files, executor.File{Name: file.Name, Path: cached.Path, Executable: file.Executable, Archive: file.ArchiveFormat != ""})
	}
	if lines := spec.GetArray().GetLines(); lines != nil {
		if task.Item, err = m.item(ctx, lines, start.Index); err != nil {
			return executor.Spec{}, err
		}
	}

	process, err := executor.Prepare(ctx, task, dir)
	if err == nil && spec.GetStreaming() != nil {
		if err = executor.As(account.Credential, func() error { return m.writeOrder(start, job) }); err != nil {
			err = executor.Fault(err)
		}
	}
	process.MemoryBytes, process.CapCPU = start.GetResources().GetMemoryBytes(), m.cfg.CapCPU
	process.LogDir, process.LogBytes = m.folders.logs(start.AttemptId), m.cfg.LogBytes
	return process, err
}

func (m *manager) makeFolders(id string, keepsOutput bool, account *syscall.Credential) error {
	if err := m.cfg.DiskHook("prepare"); err != nil {
		return err
	}
	work := m.folders.work(id)
	dirs := []string{work, executor.TempDir(work)}
	if keepsOutput && account != nil { // which could not make this one itself
		dirs = append(dirs, m.folders.kept(id))
	}
	for _, dir := range dirs {
		if err := m.janitor.provide(dir); err != nil {
			return err
		}
		if err := executor.Give(dir, account); err != nil {
			return err
		}
	}
	return nil
}

func (m *manager) item(ctx context.Context, lines *api.Array_Lines, index int64) (*string, error) {
	cached, err := m.cache.Get(ctx, lines.Sha256)
	if err != nil {
		return nil, executor.Fault(fmt.Errorf("cannot get the array's lines: %w", err))
	}
	defer cached.Release()
	line, err := cached.Line(ctx, index)
	return &line, err
}

func (m *manager) writeOrder(start *wirepb.Start, job *wirepb.JobInfo) error {
	work := m.folders.work(start.AttemptId)
	task := mapreduce.Task{JobID: job.Id, JobName: job.Spec.Name, User: job.User, AttemptID: start.AttemptId, Stage: start.Stage,
		Index: int(start.Index), Settings: job.Spec.GetStreaming().Settings, Env: job.Spec.Env, Commit: start.Commit,
		WorkDir: work, ScratchDir: filepath.Join(executor.TempDir(work), "scratch"), KeptDir: m.folders.kept(start.AttemptId)}
	if err := os.Mkdir(task.ScratchDir, 0o700); err != nil {
		return err
	}
	order := mrtask.Order{Task: task, Socket: m.folders.socket(), KeptRoot: m.folders.kept(""), Routes: m.cfg.Routes}
	if m.keyring != nil {
		order.Ticket, order.NodeCAs = job.Ticket, m.folders.nodeCAs()
	}
	return mrtask.WriteOrder(executor.TempDir(work), order)
}

// fetchFile is the cache's way to the servers.
func (m *manager) fetchFile(ctx context.Context, digest string, save func(io.Reader) error) error {
	giveUp := time.Now().Add(fetchPatience)
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		var errs []error
		for _, server := range m.link.servers() {
			err := m.fetchFrom(ctx, server, digest, save)
			if _, local := errors.AsType[*os.PathError](err); err == nil || local {
				return err
			}
			if errors.Is(err, filecache.ErrCorrupt) {
				m.log.Warn("a server's copy of a file is damaged", "server", server, "sha256", digest)
			}
			errs = append(errs, err)
		}
		if !m.link.isConnected() {
			giveUp = time.Now().Add(fetchPatience)
		} else if time.Now().After(giveUp) {
			return errors.Join(errs...)
		}
		if !loop.Sleep(ctx, pause) {
			return context.Cause(ctx)
		}
	}
}

func (m *manager) fetchFrom(ctx context.Context, server, digest string, save func(io.Reader) error) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, m.transport.URL(server)+stagedPath+digest, nil)
	if err != nil {
		return err
	}
	body, err := stall.Do(m.transport.Client(), request, fetchStall)
	if err != nil {
		return err
	}
	defer body.Close()
	return save(body)
}
