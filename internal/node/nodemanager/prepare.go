package nodemanager

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/executor/passwd"
	"example.com/jobtracker/internal/hadoop/mapreduce"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/node/account"
	"example.com/jobtracker/internal/node/mrtask"
	"example.com/jobtracker/internal/storage"
)

// scratchFolder, in a streaming attempt's second folder, is for its sorting.
const scratchFolder = "scratch"

// prepare makes an attempt's folder, and returns its process. It holds no lock.
//
// Another task may fill the disk meanwhile, so a want of room gets a second try. If the disk is sound
// without this attempt's files, and twice too small for them, the attempt is to blame.
func (m *manager) prepare(ctx context.Context, a *attempt) (process executor.Spec, ran ranAs, err error) {
	as, err := m.accountFor(ctx, a.job)
	if err != nil {
		return process, ran, err
	}
	id, umask := a.start.AttemptId, executor.TaskFor(a.job, a.start).Umask
	if ran.Account = as.Name; as.Assigned {
		if ran.AssignedID = as.Credential.Uid; umask&0o005 != 0 && mayLeaveFiles(a.start, a.job.Spec) {
			ran.ClosingUmask = umask
		}
	}
	for tries := 0; ; tries++ {
		if problem := m.space.settle(ctx); problem != nil {
			return process, ran, executor.Fault(problem)
		} else if tries == 2 {
			return process, ran, err
		}
		if err = m.makeFolders(id, a.start.KeepsOutput && a.job.Spec.GetStreaming() != nil, as.Credential); err != nil {
			err = executor.Fault(fmt.Errorf("make the task's folder: %w", err))
		} else if process, err = m.furnish(ctx, a, as); isNoRoom(err) {
			err = executor.Blame(fmt.Errorf("its files do not fit on the disk of node %s: %w; ship less, or choose a node with more room", m.cfg.Name, err))
		}
		if !isNoRoom(err) {
			return process, ran, err
		}
		for _, dir := range m.foldersOf(id) {
			_ = executor.RemoveAll(dir) // what stays keeps the disk short
		}
	}
}

// furnish puts in an attempt's folders all that it needs.
func (m *manager) furnish(ctx context.Context, a *attempt, as account.Account) (executor.Spec, error) {
	start, job, dir := a.start, a.job, m.folders.work(a.id)
	task, err := m.describeTask(ctx, a, as)
	if err != nil {
		return executor.Spec{}, err
	}
	for i, file := range task.Files {
		cached, err := m.cache.Get(ctx, job.User, file.SHA256)
		if err != nil {
			return executor.Spec{}, executor.Fault(fmt.Errorf("cannot get the job's file %q: %w", file.Name, err))
		}
		defer cached.Release()
		task.Files[i].Path = cached.Path
	}
	if lines := job.Spec.GetArray().GetLines(); lines != nil {
		if task.Item, err = m.item(ctx, job.User, lines, start.Index); err != nil {
			return executor.Spec{}, err
		}
	}
	process, err := executor.Prepare(ctx, task, dir)
	if err == nil && job.Spec.GetStreaming() != nil {
		err = executor.As(as.Credential, func() error { return m.writeOrder(start, job, task.TempDir) })
	}
	if as.Assigned {
		process.Name = &passwd.Entry{Name: as.Name, ID: as.Credential.Uid, Home: executor.TempDir(dir)}
	}
	process.CapCPU, process.Processes = m.cfg.CapCPU, m.cfg.TaskProcesses*max(int64(math.Ceil(task.CPUs)), 1)
	process.LogDir, process.LogBytes = m.folders.logs(a.id), m.cfg.LogBytes
	return process, err
}

// describeTask returns an attempt's task by the kind of its job.
func (m *manager) describeTask(ctx context.Context, a *attempt, as account.Account) (task executor.Task, err error) {
	start, job, spec, temp := a.start, a.job, a.job.GetSpec(), executor.TempDir(m.folders.work(a.id))
	if auth.HasSealed(spec) {
		return task, errors.New("its environment or settings were sealed under another seal.key than the servers have; submit the job again")
	}
	gpus, err := m.gpus.Variables(start.Gpus)
	if err != nil {
		return task, executor.Fault(err)
	}
	task = executor.TaskFor(job, start)
	task.Node, task.GPUs, task.Account, task.Inherited = m.cfg.Name, gpus, as.Credential, as.Env
	if as.Assigned {
		task.Inherited = append(slices.Clip(as.Env), "HOME="+temp)
	}
	switch {
	case isYARN(job):
		err = m.prepareYARN(ctx, &task, a)
	case spec.GetStreaming() != nil:
		// Its commands get a TMPDIR that holds nothing of the task's own.
		task.TempDir, err = filepath.Join(temp, scratchFolder, "tmp"), m.runOwnProgram(&task, mrtask.Arg, temp)
		if start.Stage == mapreduce.StageSetup || start.Stage == mapreduce.StageCleanup {
			task.Files, task.Timeout = nil, 0
		}
	case spec.GetApplication().GetCommand() != nil:
		err = m.describeApplicationTask(&task, start)
	case len(task.Argv) == 0:
		err = executor.Fault(errors.New("this node manager does not know the job's kind; upgrade it"))
	}
	return task, err
}

// runOwnProgram makes a task a process of this binary. That it cannot be run is the node's fault, and all else that
// keeps it from starting is the task's, which can spoil its own folders.
func (m *manager) runOwnProgram(task *executor.Task, arguments ...string) error {
	task.Argv = append([]string{m.binary}, arguments...)
	if err := executor.As(task.Account, func() error { return executor.MayExecute(m.binary) }); err != nil {
		return executor.Fault(fmt.Errorf("cannot run %s: %w; restart the node manager", m.binary, err))
	}
	return nil
}

func (m *manager) makeFolders(id string, keepsOutput bool, account *syscall.Credential) error {
	if err := m.cfg.DiskHook("prepare"); err != nil {
		return err
	}
	work := m.folders.work(id)
	dirs := []string{work, executor.TempDir(work)}
	if keepsOutput && m.isolated { // an account could not make this one itself, and root would leave it open to others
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

func (m *manager) item(ctx context.Context, user string, lines *api.Array_Lines, index int64) (*string, error) {
	cached, err := m.cache.Get(ctx, user, lines.Sha256)
	if err != nil {
		return nil, executor.Fault(fmt.Errorf("cannot get the array's lines: %w", err))
	}
	defer cached.Release()
	line, err := cached.Line(ctx, index)
	return &line, err
}

func (m *manager) writeOrder(start *wirepb.Start, job *wirepb.JobInfo, commandsTemp string) error {
	work := m.folders.work(start.AttemptId)
	task := mapreduce.Task{JobID: job.Id, JobName: job.Spec.Name, User: job.User, AttemptID: start.AttemptId, Stage: start.Stage,
		Index: int(start.Index), Settings: job.Spec.GetStreaming().Settings, Env: job.Spec.Env, Commit: start.Commit,
		Storage: storage.JobSettings{Where: job.Spec.Submitter.GetStorage(), Binding: job.Spec.GetStreaming().StorageSettings},
		WorkDir: work, ScratchDir: filepath.Join(executor.TempDir(work), scratchFolder), KeptDir: m.folders.kept(start.AttemptId)}
	if err := os.MkdirAll(commandsTemp, 0o700); err != nil {
		return err
	}
	order := mrtask.Order{Task: task, Socket: m.folders.socket(), KeptRoot: m.folders.kept(""), Routes: m.cfg.Routes}
	if m.keyring != nil {
		order.Ticket, order.NodeCAs = job.Ticket, m.folders.nodeCAs()
	}
	return mrtask.WriteOrder(executor.TempDir(work), order)
}
