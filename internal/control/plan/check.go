package plan

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/model/archivename"
	"example.com/jobtracker/internal/model/pattern"
	"example.com/jobtracker/internal/model/resource"
	"example.com/jobtracker/internal/model/streampath"
	"example.com/jobtracker/internal/model/tag"
)

const (
	maxNameBytes    = 256
	maxRetries      = 1000
	maxFiles        = 1000
	maxPathBytes    = 1024
	maxDependencies = 1000
	maxConstraints  = 32
	// maxConstraintValues is low because each look for a node reads them all.
	maxConstraintValues = 1000
	// maxArgumentBytes is what Linux allows one argument or variable.
	maxArgumentBytes = 128<<10 - 1
	day              = 24 * time.Hour
)

func checkSpec(spec *api.JobSpec) error {
	switch {
	case spec == nil:
		return errors.New(`the request has no spec; the least is {"spec":{"command":{"argv":["true"]}}}`)
	case len(spec.Name) > maxNameBytes:
		return fmt.Errorf("the name has %d bytes, and the limit is %d", len(spec.Name), maxNameBytes)
	case spec.Retries < 0 || spec.Retries > maxRetries:
		return fmt.Errorf("retries must be from 0 to %d, not %d", maxRetries, spec.Retries)
	case spec.Submitter.GetUmask() > 0o777:
		return fmt.Errorf("a umask is at most 0777, not %#o", spec.Submitter.GetUmask())
	case spec.Array.GetInput() != "" && spec.Array.Lines != nil:
		return errors.New("an array takes its items from either lines or an input")
	case len(spec.After) > maxDependencies:
		return fmt.Errorf("%d dependencies are over the limit of %d; let one array stand for many jobs", len(spec.After), maxDependencies)
	}
	for _, d := range spec.After {
		if api.Dependency_Condition_name[int32(d.Condition)] == "" {
			return errors.New("a dependency's condition is SUCCESS, FAILURE or ANY")
		}
	}
	return cmp.Or(
		checkConstraints(spec.Constraints), resource.Check(spec.Resources), checkEnv(spec.Env), checkFiles(spec.Files), checkOutputs(spec), checkStreams(spec), tag.Check(spec.Tags),
		checkDuration("timeout", spec.Timeout, 365*day), checkDuration("retry delay", spec.RetryDelay, day), checkDuration("kill grace", spec.KillGrace, time.Hour),
	)
}

func checkOutputs(spec *api.JobSpec) error {
	if spec.GetCommand() == nil && (len(spec.Outputs) > 0 || spec.OnlyOutputs) {
		return errors.New("only a command or an array has outputs; a streaming job or an application writes its own to storage")
	}
	return pattern.Check("output", spec.Outputs)
}

func checkStreams(spec *api.JobSpec) error {
	switch {
	case spec.Stdin && (spec.GetCommand() == nil || spec.Array != nil):
		return errors.New("only a single command takes standard input, not an array or any other kind of job; ship the input as a file")
	case spec.GetCommand() == nil && (spec.StdoutPath != "" || spec.StderrPath != ""):
		return errors.New("only a command or an array writes its stdout and stderr to files")
	case spec.GetCommand() == nil && spec.Submitter.GetPiped():
		return errors.New("only a command or an array can be piped")
	}
	for _, file := range []struct{ stream, path string }{{"stdout", spec.StdoutPath}, {"stderr", spec.StderrPath}} {
		if file.path == "" {
			continue
		}
		if err := streampath.Check(file.path, spec.Array != nil); err != nil {
			return fmt.Errorf("%s cannot go to %.200q: %w", file.stream, file.path, err)
		}
	}
	return nil
}

func checkConstraints(constraints []*api.Constraint) error {
	if len(constraints) > maxConstraints {
		return fmt.Errorf("%d constraints are over the limit of %d", len(constraints), maxConstraints)
	}
	values := 0
	for _, c := range constraints {
		values += len(c.Values)
		if values > maxConstraintValues {
			return fmt.Errorf("the constraints have more than %d values, which is the limit; give those nodes a label of their own", maxConstraintValues)
		}
		if c.Label == "" || api.Constraint_Operator_name[int32(c.Operator)] == "" {
			return errors.New("a constraint needs a label, and IN or NOT_IN as its operator")
		}
	}
	return nil
}

func checkDuration(name string, d *durationpb.Duration, most time.Duration) error {
	if d != nil && (!d.IsValid() || d.AsDuration() < 0 || d.AsDuration() > most) {
		return fmt.Errorf("the %s must be from 0 to %s", name, units.Duration(most))
	}
	return nil
}

func checkCommand(command *api.Command) error {
	if len(command.GetArgv()) == 0 || command.Argv[0] == "" {
		return errors.New("the command is empty; argv starts with the program to run")
	}
	for i, argument := range command.Argv {
		if strings.ContainsRune(argument, 0) || len(argument) > maxArgumentBytes {
			return fmt.Errorf("argument %d has a NUL byte or is 128 KiB or longer, which no program can be given; ship it as a file", i)
		}
	}
	if dir := command.WorkingDir; dir != "" && (!path.IsAbs(dir) || strings.ContainsRune(dir, 0)) {
		return fmt.Errorf("the working folder %.200q must be an absolute path on the nodes", dir)
	}
	return nil
}

func checkEnv(env map[string]string) error {
	if len(env) == 0 {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		if name == "" || strings.ContainsAny(name, "=\x00") {
			return fmt.Errorf("%.64q cannot name an environment variable", name)
		}
		if strings.ContainsRune(env[name], 0) || len(name)+1+len(env[name]) > maxArgumentBytes {
			return fmt.Errorf("the variable %.64q has a NUL byte or is 128 KiB or longer, which no program can be given; ship it as a file", name)
		}
	}
	return nil
}

func checkFiles(files []*api.File) error {
	if len(files) > maxFiles {
		return fmt.Errorf("%d files are over the limit of %d; ship their folder, or an archive", len(files), maxFiles)
	}
	named := map[string]bool{}
	for _, file := range files {
		name := file.Name
		if name == "" || name == "." || name != path.Clean(name) || path.IsAbs(name) || name == ".." || strings.HasPrefix(name, "../") || strings.ContainsRune(name, 0) || len(name) > maxPathBytes {
			return fmt.Errorf("the file name %.200q must be a plain path inside the task's folder", name)
		}
		if !fsm.IsDigest(file.Sha256) {
			return fmt.Errorf("the file %q needs its SHA-256, in 64 lower-case hex digits", name)
		}
		if file.ArchiveFormat != "" && !archivename.IsFormat(file.ArchiveFormat) {
			return fmt.Errorf("the file %q has the archive format %.32q; use zip, tar, tar.gz, tar.bz2, tar.xz, tar.zst or tar.lz4", name, file.ArchiveFormat)
		}
		if named[name] {
			return fmt.Errorf("two files are named %q in the task's folder; give one an alias, as in PATH#ALIAS", name)
		}
		named[name] = true
	}
	// A file below an archive could be written through a link that the archive holds.
	for _, file := range files {
		for dir := path.Dir(file.Name); dir != "."; dir = path.Dir(dir) {
			if named[dir] {
				return fmt.Errorf("the file %q lies inside the file %q; give one another name", file.Name, dir)
			}
		}
	}
	return nil
}
