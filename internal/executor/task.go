package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/executor/launch"
	"example.com/jobtracker/internal/model/ability"
	"example.com/jobtracker/internal/model/streampath"
	"example.com/jobtracker/internal/model/wirepb"
)

// Task is one attempt of a task, as its job describes it. TaskFor makes one, and Prepare completes its Process.
type Task struct {
	// Process lacks its Path, Env and Dir so far. Its Account's rights are those with which files are placed and the program is sought.
	Process

	JobID, Node string
	Index       int64
	Number      int32

	WorkingDir string // "" for the task's own folder
	// Variables are those that its job sets.
	Variables map[string]string
	// These are empty unless its job is a step, or was made by a schedule.
	WorkflowID, Step, ScheduledAt string
	Files                         []File
	// PlaceInputs, if set, adds the outputs of earlier steps to its folder, after its files.
	PlaceInputs func(ctx context.Context, dir string) error
	// Item is the task's line, in an array by lines.
	Item *string
	// GPUs holds the variables that show it its own GPUs, which its job cannot replace.
	GPUs map[string]string
	// Inherited, if set, takes the place of this process's environment.
	Inherited []string
	// Input, for RunLocal, gives its standard input from the start. Reads must return once ctx has ended.
	Input func(ctx context.Context) io.Reader
	// Prepared and Succeeded, for RunLocal, get its folder: before it starts, and once it has exited with 0. Their errors fail it.
	Prepared, Succeeded func(dir string) error
}

// File is a file to place in the task's folder.
type File struct {
	Name       string // its relative path there
	SHA256     string // of its bytes, in hex
	Path       string // where its bytes are now
	Executable bool
	Archive    bool // unpack it into a folder called Name
}

// TaskFor is the one step from the leader's order to a task, on a node and in the local runner alike: a field of
// a spec that bears on a task's process is read here. The caller adds what only it knows: Node, Item, GPUs,
// the account and the Path of each file. Argv is empty for a kind of job that names no command.
func TaskFor(job *wirepb.JobInfo, start *wirepb.Start) Task {
	spec := job.GetSpec()
	command := spec.GetCommand()
	if master := spec.GetApplication().GetCommand(); master != nil {
		command = cmp.Or(start.Command, master)
	}
	task := Task{
		JobID: job.Id, Index: start.Index, Number: start.Number, WorkingDir: command.GetWorkingDir(), Variables: spec.GetEnv(),
		WorkflowID: job.WorkflowId, Step: job.Step, ScheduledAt: job.ScheduledAt,
		Process: Process{
			ID: start.AttemptId, User: job.User, Argv: command.GetArgv(),
			CPUs: start.GetResources().GetCpus(), MemoryBytes: start.GetResources().GetMemoryBytes(),
			Timeout: spec.GetTimeout().AsDuration(), Grace: DefaultGrace, Umask: ability.UsualUmask, Stdin: spec.GetStdin(),
			StreamPaths: [2]string{streampath.Expand(spec.GetStdoutPath(), job.Id, start.Index), streampath.Expand(spec.GetStderrPath(), job.Id, start.Index)},
		},
	}
	if spec.GetKillGrace() != nil {
		task.Grace = spec.KillGrace.AsDuration()
	}
	if submitter := spec.GetSubmitter(); submitter != nil && submitter.Umask != nil {
		task.Umask = *submitter.Umask
	}
	for _, file := range spec.GetFiles() {
		task.Files = append(task.Files, File{Name: file.Name, SHA256: file.Sha256, Executable: file.Executable, Archive: file.ArchiveFormat != ""})
	}
	return task
}

// TempDir is the second folder of the task whose folder is dir.
func TempDir(dir string) string { return dir + ".tmp" }

// Prepare places the task's files in its folder dir (an absolute path), and returns the process to start. The caller
// makes dir and its TempDir, removes them with RemoveAll, and passes an error to NotStarted.
func Prepare(ctx context.Context, task Task, dir string) (Process, error) {
	if len(task.Argv) == 0 {
		return Process{}, errors.New("the task has no command")
	}
	if err := placeFiles(ctx, &task, dir); err != nil {
		return Process{}, err
	}
	if task.PlaceInputs != nil {
		if err := task.PlaceInputs(ctx, dir); err != nil {
			return Process{}, err
		}
	}
	process := task.Process
	process.Dir, process.TempDir, process.SetsUmask = dir, cmp.Or(task.TempDir, TempDir(dir)), true
	if _, set := task.Variables["TMPDIR"]; set {
		process.TempDir = ""
	}
	if task.WorkingDir != "" {
		if err := As(task.Account, func() error { return checkWorkingDir(task.WorkingDir) }); err != nil {
			return Process{}, err
		}
		process.Dir = task.WorkingDir
	}
	for stream, path := range process.StreamPaths {
		if path != "" && !filepath.IsAbs(path) {
			process.StreamPaths[stream] = process.Dir + "/" + path
		}
	}
	own := task.allVariables(dir, process.Dir)
	var err error
	if process.Env, err = environment(task.Inherited, own); err != nil {
		return Process{}, err
	}
	path, set := own["PATH"]
	if !set {
		path = os.Getenv("PATH")
	}
	err = As(task.Account, func() (err error) {
		process.Path, err = findProgram(task.Argv[0], dir, process.Dir, path)
		return err
	})
	return process, err
}

func checkWorkingDir(dir string) error {
	info, err := os.Stat(dir)
	switch {
	case err != nil:
	case !info.IsDir():
		err = unix.ENOTDIR
	default:
		err = MayExecute(dir)
	}
	if pathErr := new(*fs.PathError); errors.As(err, pathErr) {
		err = (*pathErr).Err
	}
	if err != nil {
		return Blame(fmt.Errorf("cannot enter the working folder %q: %w; it must exist where the task runs", dir, err))
	}
	return nil
}

// allVariables is what the task's environment has beyond this process's.
func (t *Task) allVariables(taskDir, workDir string) map[string]string {
	own := launch.ThreadVariables(t.CPUs, t.Variables)
	own["PWD"] = workDir
	maps.Copy(own, t.Variables)
	own["JOBTRACKER_JOB_ID"] = t.JobID
	own["JOBTRACKER_TASK_INDEX"] = strconv.FormatInt(t.Index, 10)
	own["JOBTRACKER_ATTEMPT"] = strconv.Itoa(int(t.Number))
	own["JOBTRACKER_ATTEMPT_ID"] = t.ID
	own["JOBTRACKER_NODE"] = t.Node
	own["JOBTRACKER_TASK_DIR"] = taskDir
	own["JOBTRACKER_CPUS"] = strconv.FormatFloat(t.CPUs, 'f', -1, 64)
	if t.Item != nil {
		own["JOBTRACKER_TASK_ITEM"] = *t.Item
	}
	if t.Step != "" {
		own["JOBTRACKER_WORKFLOW_ID"], own["JOBTRACKER_STEP"] = t.WorkflowID, t.Step
	}
	if t.ScheduledAt != "" {
		own["JOBTRACKER_SCHEDULED_AT"] = t.ScheduledAt
	}
	maps.Copy(own, t.GPUs)
	return own
}

// environment is what is inherited (with nil, this process's), less any JOBTRACKER_ settings, and then own.
func environment(inherited []string, own map[string]string) ([]string, error) {
	if inherited == nil {
		inherited = os.Environ()
	}
	env := slices.DeleteFunc(slices.Clone(inherited), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		_, replaced := own[name]
		return replaced || strings.HasPrefix(name, "JOBTRACKER_")
	})
	for _, name := range slices.Sorted(maps.Keys(own)) {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.ContainsRune(own[name], 0) {
			return nil, fmt.Errorf("cannot set the variable %q: a name may not be empty or hold \"=\", and neither name nor value a NUL byte", name)
		}
		env = append(env, name+"="+own[name])
	}
	return env, nil
}

// findProgram seeks a relative program in the task's folder; and then a bare name on path, and any other in workDir.
func findProgram(program, taskDir, workDir, path string) (string, error) {
	if filepath.IsAbs(program) {
		// The supervisor starts one process at a time, so a hung mount should block here and not there.
		if _, err := os.Stat(program); err != nil {
			return "", Blame(launch.Explain(err, program, workDir))
		}
		return program, nil
	}
	folders := []string{taskDir, workDir}
	if !strings.Contains(program, "/") {
		if path == "" {
			path = "/usr/local/bin:/usr/bin:/bin"
		}
		folders = append(folders[:1], filepath.SplitList(path)...)
	}
	problem := fs.ErrNotExist
	for _, folder := range folders {
		if !filepath.IsAbs(folder) {
			folder = filepath.Join(workDir, folder)
		}
		candidate := folder + "/" + program
		if info, err := os.Stat(candidate); err == nil && !info.IsDir() {
			if MayExecute(candidate) == nil {
				return candidate, nil
			}
			problem = fs.ErrPermission
		}
	}
	return "", launch.Explain(problem, program, taskDir)
}

// startMemoryBytes is more than the kernel needs to start a process with the largest environment.
const startMemoryBytes = 16 << 20

// explainStart rewords an error from starting process's program.
func explainStart(process *Process, err error) error {
	if errors.Is(err, syscall.ENOMEM) && process.MemoryBytes > 0 && process.MemoryBytes < startMemoryBytes {
		return Blame(fmt.Errorf("its memory limit of %s is too small to start a process; raise it with --memory", units.Bytes(process.MemoryBytes)))
	} else if IsNodeFault(err) {
		return fmt.Errorf("the node cannot start a process: %w", err)
	}
	program := process.Path
	if filepath.Clean(process.Path) == filepath.Join(process.Dir, process.Argv[0]) {
		program = process.Argv[0] // as the user wrote it
	}
	return As(process.Account, func() error { return launch.Explain(err, program, process.Dir) })
}
