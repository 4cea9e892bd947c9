package prepare

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/hadoop/mapreduce"
	"example.com/jobtracker/internal/hadoop/mapreduce/conf"
	"example.com/jobtracker/internal/hadoop/yarn/container"
	"example.com/jobtracker/internal/hadoop/yarn/nm"
	"example.com/jobtracker/internal/node/mrtask"
	"example.com/jobtracker/internal/storage"
)

// This file has what each kind of job needs beyond a command's task.

// forYARN makes a task the process that carries out a launch context.
func (p *Preparer) forYARN(ctx context.Context, order Order, task *executor.Task) error {
	if err := p.runOwnProgram(task, container.Arg); err != nil {
		return err
	}
	attempt := nm.Attempt{ID: task.ID, User: task.User, SubmitMicros: order.Job.SubmitMicros, Launch: order.Launch,
		Ticket: order.Start.Pass, Account: task.Account, TempDir: p.Folders.Temp(task.ID)}
	if order.IsMaster() {
		attempt.Launch = order.Job.Spec.GetApplication().GetYarnContext()
	}
	return p.YARN.Prepare(ctx, attempt)
}

// IsMaster goes by the ticket that only a master gets.
func (o Order) IsMaster() bool { return o.Start.Pass != "" }

func (p *Preparer) forStreaming(order Order, task *executor.Task) error {
	// Its commands get a TMPDIR that holds nothing of the task's own.
	task.TempDir = filepath.Join(p.Folders.Temp(task.ID), scratchFolder, "tmp")
	if stage := order.Start.Stage; stage == mapreduce.StageSetup || stage == mapreduce.StageCleanup {
		task.Files, task.PlaceInputs, task.Timeout = nil, nil, 0
	}
	return p.runOwnProgram(task, mrtask.Arg)
}

func (p *Preparer) writeStreamingOrder(order Order, commandsTemp string) error {
	if err := os.MkdirAll(commandsTemp, 0o700); err != nil {
		return err
	}
	job, start, id := order.Job, order.Start, order.Start.AttemptId
	task := mapreduce.Task{JobID: job.Id, JobName: job.Spec.Name, User: job.User, AttemptID: id, Stage: start.Stage,
		Index: int(start.Index), Settings: job.Spec.GetStreaming().Settings, Env: job.Spec.Env, Commit: start.Commit,
		Storage: storage.JobSettings{Where: job.Spec.Submitter.GetStorage(), Binding: job.Spec.GetStreaming().StorageSettings},
		WorkDir: p.Folders.Work(id), ScratchDir: filepath.Join(p.Folders.Temp(id), scratchFolder), KeptDir: p.Folders.Kept(id)}
	written := mrtask.Order{Task: task, Socket: p.Folders.Socket(), KeptRoot: p.Folders.Kept(""), Routes: p.Routes}
	if p.Credentials != "" {
		written.Ticket, written.NodeCAs = job.Ticket, p.Folders.NodeCAs()
	}
	return mrtask.WriteOrder(p.Folders.Temp(id), written)
}

// forApplication gives a master its way to the servers.
func (p *Preparer) forApplication(order Order, task *executor.Task) error {
	if !order.IsMaster() {
		return nil
	}
	env := map[string]string{}
	maps.Copy(env, task.Variables)
	env["JOBTRACKER_SERVERS"], task.Variables = strings.Join(p.Servers(), ","), env
	if p.Credentials == "" {
		return nil
	}
	env["JOBTRACKER_TOKEN"], env["JOBTRACKER_CA"] = order.Start.Pass, p.Folders.ClusterCA()
	if err := p.Folders.ShareClusterCA(p.Credentials); err != nil {
		return executor.Fault(err)
	}
	return nil
}

// runOwnProgram makes a task a process of this binary, which finds its order in its second folder. That it cannot be
// run is the node's fault, and all else that keeps it from starting is the task's, which can spoil its own folders.
func (p *Preparer) runOwnProgram(task *executor.Task, firstArgument string) error {
	task.Argv = []string{p.Binary, firstArgument, p.Folders.Temp(task.ID)}
	if err := executor.As(task.Account, func() error { return executor.MayExecute(p.Binary) }); err != nil {
		return executor.Fault(fmt.Errorf("cannot run %s: %w; restart the node manager", p.Binary, err))
	}
	return nil
}

// mayLeaveFiles reports whether an attempt has been told of a place outside its own folders, or runs a script that may know one.
func (o Order) mayLeaveFiles() bool {
	spec := o.Job.Spec
	if streaming := spec.GetStreaming(); streaming != nil {
		output := streaming.Settings[conf.OutputDir]
		return o.Start.Stage == mapreduce.StageCleanup && o.Start.Commit && !strings.HasPrefix(output, "s3")
	}
	hasPath := func(word string) bool { return strings.Contains(word, "/") }
	command := spec.GetCommand()
	return command != nil && (command.WorkingDir != "" || len(spec.Files) > 0 || spec.Array.GetLines() != nil || path.IsAbs(spec.StdoutPath) || path.IsAbs(spec.StderrPath) ||
		slices.ContainsFunc(command.Argv, hasPath) || slices.ContainsFunc(slices.Collect(maps.Values(spec.Env)), hasPath))
}
