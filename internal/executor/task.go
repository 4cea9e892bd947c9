package executor

import (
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
	"time"

	"golang.org/x/sys/unix"

	"example.com/jobtracker/internal/launch"
	"example.com/jobtracker/internal/unpack"
)

// Task is one attempt, as its job describes it.
type Task struct {
	JobID, AttemptID, Node string
	Index                  int64
	Number                 int32

	Argv       []string
	WorkingDir string // "" for the task's own folder
	Env        map[string]string
	Files      []File
	// Item is the task's line, in an array by lines.
	Item *string

	CPUs float64
	// GPUs holds the variables that show it its own GPUs, which its job cannot replace.
	GPUs map[string]string
	// Timeout is 0 for no limit. Grace is the time between SIGTERM and SIGKILL.
	Timeout, Grace time.Duration

	// Account, if set, is who runs it, and whose rights its files are placed and its program is sought with.
	Account *syscall.Credential
	// Inherited, if set, takes the place of this process's environment.
	Inherited []string
}

// File is a file to place in the task's folder.
type File struct {
	Name       string // its relative path there
	Path       string // where its bytes are now
	Executable bool
	Archive    bool // unpack it into a folder called Name
}

// TempDir is the TMPDIR of the task whose folder is dir.
func TempDir(dir string) string { return dir + ".tmp" }

// Prepare places the task's files in its folder dir (an absolute path), and returns the process to start. The caller
// makes dir and its TempDir, removes them with RemoveAll, and passes an error to NotStarted.
func Prepare(ctx context.Context, task Task, dir string) (Spec, error) {
	if len(task.Argv) == 0 {
		return Spec{}, errors.New("the task has no command")
	}
	if err := placeFiles(ctx, task.Files, dir, task.Account); err != nil {
		return Spec{}, err
	}
	spec := Spec{ID: task.AttemptID, Argv: task.Argv, Dir: dir, CPUs: task.CPUs, Timeout: task.Timeout, Grace: task.Grace, Account: task.Account}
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
		return fmt.Errorf("cannot enter the working folder %q: %w; it must exist where the task runs", dir, err)
	}
	return nil
}

// placeFiles copies rather than links, so that a task that writes to a file spoils it for no other.
func placeFiles(ctx context.Context, files []File, dir string, account *syscall.Credential) error {
	if len(files) == 0 {
		return nil
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return Fault(err)
	}
	defer root.Close()
	for _, file := range files {
		if err := placeFileAs(ctx, file, root, account); err != nil {
			return fmt.Errorf("cannot place %q in the task's folder: %w", file.Name, err)
		}
	}
	return nil
}

// placeFileAs hands the account an open file, since the folder that holds it is closed to all but the node.
func placeFileAs(ctx context.Context, file File, root *os.Root, account *syscall.Credential) error {
	if account != nil {
		source, err := os.Open(file.Path)
		if err != nil {
			return Fault(err)
		}
		defer source.Close()
		if err := source.Chmod(0o444); err != nil {
			return Fault(err)
		}
		file.Path = fmt.Sprint("/proc/self/fd/", source.Fd())
	}
	return As(account, func() error { return placeFile(ctx, file, root) })
}

func placeFile(ctx context.Context, file File, root *os.Root) error {
	if !filepath.IsLocal(file.Name) {
		return errors.New("its name must be a relative path that stays inside the folder")
	}
	// Through root, so that a link from an earlier archive cannot lead outside.
	if err := root.MkdirAll(filepath.Dir(file.Name), 0o755); err != nil {
		return err
	}
	if file.Archive {
		return unpack.Extract(ctx, file.Path, filepath.Join(root.Name(), file.Name), unpack.Limits{})
	}
	source, err := os.Open(file.Path)
	if err != nil {
		return err
	}
	defer source.Close()
	mode := fs.FileMode(0o644)
	if file.Executable {
		mode = 0o755
	}
	target, err := root.OpenFile(file.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	for err == nil {
		if err = ctx.Err(); err == nil {
			_, err = io.CopyN(target, source, 64<<20)
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return errors.Join(err, target.Close())
}

// variables is what the task's environment has beyond this process's.
func (t *Task) variables(taskDir, workDir string) map[string]string {
	own := launch.ThreadVariables(t.CPUs, t.Env)
	own["TMPDIR"], own["PWD"] = TempDir(taskDir), workDir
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
		_, err := os.Stat(program)
		return program, launch.Explain(err, program, workDir)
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

// explainStart rewords an error from starting spec's program.
func explainStart(spec *Spec, err error) error {
	if IsNodeFault(err) {
		return fmt.Errorf("the node cannot start a process: %w", err)
	}
	program := spec.Path
	if filepath.Clean(spec.Path) == filepath.Join(spec.Dir, spec.Argv[0]) {
		program = spec.Argv[0] // as the user wrote it
	}
	return As(spec.Account, func() error { return launch.Explain(err, program, spec.Dir) })
}
