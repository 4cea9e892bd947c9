// Package prepare gets an attempt ready to start: its account, its folders, its job's files, and its process.
// It keeps nothing of an attempt, so any number may be prepared at once.
package prepare

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"syscall"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/daemon/diskspace"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/executor/passwd"
	"example.com/jobtracker/internal/hadoop/yarn/nm"
	"example.com/jobtracker/internal/model/resultfile"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/node/account"
	"example.com/jobtracker/internal/node/filecache"
	"example.com/jobtracker/internal/node/folders"
	"example.com/jobtracker/internal/node/gpu"
	"example.com/jobtracker/internal/node/space"
)

// scratchFolder, in a streaming attempt's second folder, is for its sorting.
const scratchFolder = "scratch"

// Preparer is what a node gives its attempts. No field changes once the node takes orders.
type Preparer struct {
	Node string
	// Binary is this program, by a name that tasks can run.
	Binary string
	// Credentials is the node's folder of them. Under --insecure it is "", Accounts is nil,
	// and tasks run as OwnAccount, with all of this process's environment.
	Credentials string
	Accounts    *account.Accounts
	OwnAccount  string

	GPUs    gpu.Devices
	Folders folders.Layout
	Cleaner *folders.Cleaner
	Cache   *filecache.Cache
	Space   *space.Space
	YARN    *nm.Node
	// Outputs is an attempt's way to those of earlier steps.
	Outputs func(attemptID string, waiting func(error)) resultfile.Service
	// Servers lists the addresses for a master to call.
	Servers func() []string

	// These are as in nodemanager.Config.
	CapCPU                  bool
	TaskProcesses, LogBytes int64
	Routes                  map[string]string
	DiskHook                func(step string) error
}

// Order is all that a node is told of an attempt.
type Order struct {
	Job   *wirepb.JobInfo
	Start *wirepb.Start
	// Launch is what a YARN container's master gave it.
	Launch []byte
	// Status is told what a long preparation is doing.
	Status func(text string)
}

// IsYARN reports whether the attempt is a YARN master or container.
func (o Order) IsYARN() bool { return len(o.Job.GetSpec().GetApplication().GetYarnContext()) > 0 }

// RanAs is the account of an attempt. It is stored as JSON.
type RanAs struct {
	Account string `json:",omitempty"`
	// AssignedID is set if its user has no account on the node.
	AssignedID uint32 `json:",omitempty"`
	// ClosingUmask is set if it may leave files for its submitter, which this umask closes to all but that ID.
	ClosingUmask uint32 `json:",omitempty"`
}

// Prepare returns the process to start. executor.NotStarted tells whose fault an error is.
//
// Another task may fill the disk meanwhile, so a want of room gets a second try. If the disk is sound
// without this attempt's files, and twice too small for them, the attempt is to blame.
func (p *Preparer) Prepare(ctx context.Context, order Order) (process executor.Process, ran RanAs, err error) {
	task, id := executor.TaskFor(order.Job, order.Start), order.Start.AttemptId
	as := account.Account{Name: p.OwnAccount}
	if p.Accounts != nil {
		as, err = p.Accounts.For(ctx, order.Job.User, order.Job.Uid)
		if err != nil {
			return process, ran, executor.Fault(err)
		}
	}
	task.Node, task.Account, task.Inherited = p.Node, as.Credential, as.Env
	ran.Account = as.Name
	var name *passwd.Entry
	if as.Assigned {
		name = &passwd.Entry{Name: as.Name, ID: as.Credential.Uid, Home: p.Folders.Temp(id)}
		task.Inherited = append(slices.Clip(as.Env), "HOME="+name.Home)
		ran.AssignedID = name.ID
		if task.Umask&0o005 != 0 && order.mayLeaveFiles() {
			ran.ClosingUmask = task.Umask
		}
	}
	for tries := 0; ; tries++ {
		if problem := p.Space.AwaitRoom(ctx); problem != nil {
			return process, ran, executor.Fault(problem)
		} else if tries == 2 {
			return process, ran, err
		}
		process, err = p.try(ctx, order, task)
		if !diskspace.IsFull(err) {
			break
		}
		for _, dir := range []string{p.Folders.Work(id), p.Folders.Temp(id), p.Folders.Kept(id)} {
			_ = executor.RemoveAll(dir) // what stays keeps the disk short
		}
	}
	process.Name, process.LogDir, process.LogBytes = name, p.Folders.Logs(id), p.LogBytes
	process.CapCPU, process.Processes = p.CapCPU, p.TaskProcesses*max(int64(math.Ceil(task.CPUs)), 1)
	return process, ran, err
}

func (p *Preparer) try(ctx context.Context, order Order, task executor.Task) (executor.Process, error) {
	if err := p.makeFolders(order, task.Account); err != nil {
		return executor.Process{}, executor.Fault(fmt.Errorf("make the task's folder: %w", err))
	}
	process, err := p.fillFolders(ctx, order, task)
	if diskspace.IsFull(err) {
		err = executor.Blame(fmt.Errorf("its files do not fit on the disk of node %s: %w; ship less, or choose a node with more room", p.Node, err))
	}
	return process, err
}

func (p *Preparer) makeFolders(order Order, owner *syscall.Credential) error {
	if err := p.DiskHook("prepare"); err != nil {
		return err
	}
	id := order.Start.AttemptId
	dirs := []string{p.Folders.Work(id), p.Folders.Temp(id)}
	// An account could not make this one itself, and root would leave it open to others.
	if p.Folders.Isolated && order.Start.KeepsOutput && order.Job.Spec.GetStreaming() != nil {
		dirs = append(dirs, p.Folders.Kept(id))
	}
	for _, dir := range dirs {
		if err := p.Cleaner.Provide(dir); err != nil {
			return err
		}
		if err := executor.Give(dir, owner); err != nil {
			return err
		}
	}
	return nil
}

func (p *Preparer) fillFolders(ctx context.Context, order Order, task executor.Task) (process executor.Process, err error) {
	spec := order.Job.GetSpec()
	if auth.HasSealed(spec) {
		return process, errors.New("its environment or settings were sealed under another seal.key than the servers have; submit the job again")
	}
	task.GPUs, err = p.GPUs.Variables(order.Start.Gpus)
	if err != nil {
		return process, executor.Fault(err)
	}
	task.PlaceInputs = p.inputsOf(order, task.Account)
	switch {
	case order.IsYARN():
		err = p.forYARN(ctx, order, &task)
	case spec.GetStreaming() != nil:
		err = p.forStreaming(order, &task)
	case spec.GetApplication().GetCommand() != nil:
		err = p.forApplication(order, &task)
	case len(task.Argv) == 0:
		err = executor.Fault(errors.New("this node manager does not know the job's kind; upgrade it"))
	}
	if err != nil {
		return process, err
	}
	for i, file := range task.Files {
		cached, err := p.Cache.Get(ctx, task.User, file.SHA256)
		if err != nil {
			return process, executor.Fault(fmt.Errorf("cannot get the job's file %q: %w", file.Name, err))
		}
		defer cached.Release()
		task.Files[i].Path = cached.Path
	}
	if lines := spec.GetArray().GetLines(); lines != nil {
		task.Item, err = p.item(ctx, task.User, lines, task.Index)
		if err != nil {
			return process, err
		}
	}
	process, err = executor.Prepare(ctx, task, p.Folders.Work(task.ID))
	if err == nil && spec.GetStreaming() != nil {
		err = executor.As(task.Account, func() error { return p.writeStreamingOrder(order, task.TempDir) })
	}
	return process, err
}

func (p *Preparer) item(ctx context.Context, user string, lines *api.Array_Lines, index int64) (*string, error) {
	cached, err := p.Cache.Get(ctx, user, lines.Sha256)
	if err != nil {
		return nil, executor.Fault(fmt.Errorf("cannot get the array's lines: %w", err))
	}
	defer cached.Release()
	line, err := cached.Line(ctx, index)
	return &line, err
}
