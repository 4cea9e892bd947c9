package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/executor/launch"
	"example.com/jobtracker/internal/model/ability"
	"example.com/jobtracker/internal/model/wirepb"
)

// Task is one attempt, as its job describes it. TaskFor makes one.
type Task struct {
	JobID, AttemptID, User, Node string
	Index                        int64
	Number                       int32

	Argv       []string
	WorkingDir string // "" for the task's own folder
	Env        map[string]string
	Files      []File
	// Item is the task's line, in an array by lines.
	Item *string

	CPUs float64
	// MemoryBytes is 0 for no limit.
	MemoryBytes int64
	// GPUs holds the variables that show it its own GPUs, which its job cannot replace.
	GPUs map[string]string
	// Timeout is 0 for no limit. Grace is the time between SIGTERM and SIGKILL.
	Timeout, Grace time.Duration

	// Account, if set, is who runs it, and whose rights its files are placed and its program is sought with.
	Account *syscall.Credential
	// Umask is that of its processes and its files.
	Umask uint32
	// TempDir is its TMPDIR, unless its job names one; "" for the TempDir of its folder.
	TempDir string
	// Inherited, if set, takes the place of this process's environment.
	Inherited []string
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
		JobID: job.Id, AttemptID: start.AttemptId, User: job.User, Index: start.Index, Number: start.Number,
		Argv: command.GetArgv(), WorkingDir: command.GetWorkingDir(), Env: spec.GetEnv(),
		CPUs: start.GetResources().GetCpus(), MemoryBytes: start.GetResources().GetMemoryBytes(),
		Timeout: spec.GetTimeout().AsDuration(), Grace: DefaultGrace, Umask: ability.UsualUmask,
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
func Prepare(ctx context.Context, task Task, dir string) (Spec, error) {
	if len(task.Argv) == 0 {
		return Spec{}, errors.New("the task has no command")
	}
	if err := placeFiles(ctx, &task, dir); err != nil {
		return Spec{}, err
	}
	spec := Spec{ID: task.AttemptID, User: task.User, Argv: task.Argv, Dir: dir, CPUs: task.CPUs, MemoryBytes: task.MemoryBytes,
		Timeout: task.Timeout, Grace: task.Grace, Account: task.Account, Umask: task.Umask, SetsUmask: true}
	if _, set := task.Env["TMPDIR"]; !set {
		spec.TempDir = cmp.Or(task.TempDir, TempDir(dir))
	}
	if task.WorkingDir != "" {
		if err := As(task.Account, func() error { return checkWorkingDir(task.WorkingDir) }); err != nil {
			return Spec{}, err
		}
		spec.Dir = task.WorkingDir
	}
	own := task.variables(dir, spec.Dir)
	var err error
	if spec.Env, err = environment(task.Inherited, own); err != nil {
		return Spec{}, err
	}
	path, set := own["PATH"]
	if !set {
		path = os.Getenv("PATH")
	}
	err = As(task.Account, func() (err error) {
		spec.Path, err = findProgram(task.Argv[0], dir, spec.Dir, path)
		return err
	})
	return spec, err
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

// variables is what the task's environment has beyond this process's.
func (t *Task) variables(taskDir, workDir string) map[string]string {
	own := launch.ThreadVariables(t.CPUs, t.Env)
	own["PWD"] = workDir
	maps.Copy(own, t.Env)
	own["JOBTRACKER_JOB_ID"] = t.JobID
	own["JOBTRACKER_TASK_INDEX"] = strconv.FormatInt(t.Index, 10)
	own["JOBTRACKER_ATTEMPT"] = strconv.Itoa(int(t.Number))
	own["JOBTRACKER_ATTEMPT_ID"] = t.AttemptID
	own["JOBTRACKER_NODE"] = t.Node
	own["JOBTRACKER_TASK_DIR"] = taskDir
	own["JOBTRACKER_CPUS"] = strconv.FormatFloat(t.CPUs, 'f', -1, 64)
	if t.Item != nil {
		own["JOBTRACKER_TASK_ITEM"] = *t.Item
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

// explainStart rewords an error from starting spec's program.
func explainStart(spec *Spec, err error) error {
	if errors.Is(err, syscall.ENOMEM) && spec.MemoryBytes > 0 && spec.MemoryBytes < startMemoryBytes {
		return Blame(fmt.Errorf("its memory limit of %s is too small to start a process; raise it with --memory", units.Bytes(spec.MemoryBytes)))
	} else if IsNodeFault(err) {
		return fmt.Errorf("the node cannot start a process: %w", err)
	}
	program := spec.Path
	if filepath.Clean(spec.Path) == filepath.Join(spec.Dir, spec.Argv[0]) {
		program = spec.Argv[0] // as the user wrote it
	}
	return As(spec.Account, func() error { return launch.Explain(err, program, spec.Dir) })
}
