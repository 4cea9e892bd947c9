package jobfile

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/cli/conffile"
	"example.com/jobtracker/internal/model/tag"
)

// Form is the form of an option's value.
type Form int

// A flag of the last two forms may be repeated.
const (
	Text Form = iota
	Number
	Count
	Switch
	// Indexes is text, which a file may also write as a list.
	Indexes
	List
	// Pairs is NAME=VALUE in a flag, and keys and values in a file.
	Pairs
)

// Option is one thing that can be said of a job, by a flag or by a key in a job file.
type Option struct {
	Flag, Key string
	Form      Form
	// Help names the value in back quotes, as pflag expects.
	Help string

	needsCluster bool
	set          func(job *Job, text string) error
}

// The values of needsCluster. The local runner refuses a job with an option that only a cluster can honour.
const anywhere, clusterOnly = false, true

// Options lists them all, in the order of the help. A row ends in what reads the value's text and stores it in the job.
var Options = []Option{
	{"name", "name", Text, "a `NAME` to show in lists", anywhere,
		into(conffile.Word, func(j *Job, v string) { j.Spec.Name = v })},
	{"queue", "queue", Text, "the `QUEUE` to submit to (default \"default\")", clusterOnly,
		into(conffile.Word, func(j *Job, v string) { j.Spec.Queue = v })},
	{"priority", "priority", Text, "a `PRIORITY`: very_low, low, normal (the default), high or very_high", clusterOnly,
		into(ParsePriority, func(j *Job, v api.Priority) { j.Spec.Priority = v })},
	{"key", "key", Text, "submissions with the same `KEY` are one job", clusterOnly,
		into(notEmpty, func(j *Job, v string) { j.Key = v })},

	{"tag", "tags", Pairs, "label the job with `NAME=VALUE`, by which 'usage' can sum; every user can read it", anywhere, setTag},
	{"cpus", "cpus", Number, "`N` CPUs for each task; fractions count (default 1)", anywhere,
		into(parseCPUs, func(j *Job, v float64) { j.resources().Cpus = v })},
	{"memory", "memory", Text, "the memory `SIZE` of each task, such as 512M or 2GiB (default no limit)", anywhere,
		into(units.ParseBytes, func(j *Job, v int64) { j.resources().MemoryBytes = v })},
	{"gpus", "gpus", Count, "`N` GPUs for each task", clusterOnly,
		into(conffile.Count, func(j *Job, v int64) { j.resources().Gpus = v })},
	{"resource", "resources", Pairs, "each task takes `NAME=N` of a node's or the cluster's named count", clusterOnly, setResource},
	{"constraint", "constraints", List, "run only on nodes whose labels pass a `TEST`: LABEL=A,B, LABEL!=A,B, LABEL or !LABEL", clusterOnly,
		into(parseConstraint, func(j *Job, v *api.Constraint) { j.Spec.Constraints = append(j.Spec.Constraints, v) })},
	{"wait-for-node", "wait_for_node", Switch, "accept the job although no known node could run it", clusterOnly,
		into(conffile.Bool, func(j *Job, v bool) { j.Spec.WaitForNode = v })},

	{"env", "env", Pairs, "set `NAME=VALUE` in each task's environment; NAME alone passes on yours", anywhere, setEnv},
	{"workdir", "workdir", Text, "run in this `FOLDER` on the node, not in a fresh one", anywhere, setWorkdir},
	{"file", "files", List, "put a local file or folder, `PATH[#ALIAS]`, in each task's folder", anywhere, addFile(false)},
	{"archive", "archives", List, "unpack a zip, jar, tar or compressed tar, `PATH[#ALIAS]`, in each task's folder", anywhere, addFile(true)},

	{"output", "outputs", List, "each task must leave files that match a `PATTERN`, which 'job fetch' brings back", anywhere,
		into(notEmpty, func(j *Job, v string) { j.Spec.Outputs = append(j.Spec.Outputs, v) })},
	{"only-outputs", "only_outputs", Switch, "keep no other new files of a task's folder", anywhere,
		into(conffile.Bool, func(j *Job, v bool) { j.Spec.OnlyOutputs = v })},

	{"stdout", "stdout", Text, "also write stdout to this `PATH` where the task runs; %j is the job's ID, and %a the task's index", anywhere,
		into(notEmpty, func(j *Job, v string) { j.Spec.StdoutPath = v })},
	{"stderr", "stderr", Text, "also write stderr to this `PATH`, which may be that of --stdout", anywhere,
		into(notEmpty, func(j *Job, v string) { j.Spec.StderrPath = v })},
	{"array", "array", Indexes, "run a task for each of the `INDEXES`: 1-1000, 1,5,9 or 0-100:10; %N after them runs N at once", anywhere, setArray},
	{"array-file", "array_file", Text, "run a task for each line of a `FILE`, with the line in JOBTRACKER_TASK_ITEM", anywhere,
		into(notEmpty, func(j *Job, v string) { j.setItems(nil, v) })},
	{"max-parallel", "max_parallel", Count, "run at most `N` tasks of the array at once", anywhere,
		into(conffile.Count, func(j *Job, v int64) { j.array().MaxParallel = v })},
	{"max-failures", "max_failures", Count, "stop the array once more than `N` tasks have failed (default: run them all)", anywhere,
		into(conffile.Count, func(j *Job, v int64) { j.array().MaxFailures = &v })},

	{"application", "application", Switch, "the command is an application's master, which asks for its further tasks itself", clusterOnly,
		into(conffile.Bool, func(j *Job, v bool) { j.application = v })},

	{"after", "after", List, "start once `JOB` has succeeded", clusterOnly, addDependency(api.Dependency_SUCCESS)},
	{"after-failure", "after_failure", List, "start once `JOB` has failed or been killed", clusterOnly, addDependency(api.Dependency_FAILURE)},
	{"after-any", "after_any", List, "start once `JOB` has ended in any way", clusterOnly, addDependency(api.Dependency_ANY)},
	{"hold", "hold", Switch, "start no task until the job is released", clusterOnly,
		into(conffile.Bool, func(j *Job, v bool) { j.Spec.Hold = v })},

	{"retries", "retries", Count, "try a failed task up to `N` more times", anywhere,
		into(conffile.Count, func(j *Job, v int64) { j.Spec.Retries = int32(min(v, math.MaxInt32)) })},
	{"retry-delay", "retry_delay", Text, "the `DURATION` before the first retry, doubled for each later one (default 1s)", anywhere,
		into(units.ParseDuration, func(j *Job, v time.Duration) { j.Spec.RetryDelay = durationpb.New(v) })},
	{"timeout", "timeout", Text, "stop an attempt after a `DURATION`, such as 90m or 1d", anywhere,
		into(units.ParseDuration, func(j *Job, v time.Duration) { j.Spec.Timeout = durationpb.New(v) })},
	{"kill-grace", "kill_grace", Text, "the `DURATION` between SIGTERM and SIGKILL (default 10s)", anywhere,
		into(units.ParseDuration, func(j *Job, v time.Duration) { j.Spec.KillGrace = durationpb.New(v) })},
	{"no-rerun", "no_rerun", Switch, "fail a task whose node is lost, rather than start it again", anywhere,
		into(conffile.Bool, func(j *Job, v bool) { j.Spec.NoRerun = v })},
	{"webhook", "webhook", Text, "call this `URL` when the job ends; $jobId and $jobStatus are filled in", clusterOnly,
		into(conffile.Word, func(j *Job, v string) { j.Spec.WebhookUrl = v })},
}

// into joins a parser to the place that its value goes.
func into[T any](parse func(string) (T, error), store func(*Job, T)) func(*Job, string) error {
	return func(job *Job, text string) error {
		value, err := parse(text)
		if err == nil {
			store(job, value)
		}
		return err
	}
}

// notEmpty catches an unset shell variable, where going without the option would do something else.
func notEmpty(text string) (string, error) {
	if strings.TrimSpace(text) == "" {
		return "", errors.New("the value is empty")
	}
	return strings.TrimSpace(text), nil
}

func parseCPUs(text string) (float64, error) {
	cpus, err := conffile.Number(text)
	if err != nil || cpus < 0.001 {
		return 0, fmt.Errorf("%.60q is not a number of CPUs; write one like 2 or 0.5, at least 0.001", text)
	}
	return cpus, nil
}

func setResource(job *Job, text string) error {
	name, amount, found := strings.Cut(text, "=")
	name = strings.TrimSpace(name)
	if name == "" || !found {
		return fmt.Errorf("%.60q is not NAME=N, such as licences=2", text)
	}
	switch conffile.Fold(name) {
	case "cpus", "memory", "gpus":
		return fmt.Errorf("%s is not a named count; it has an option of its own, %s", name, conffile.Fold(name))
	}
	count, err := conffile.Count(amount)
	if err != nil {
		return err
	}
	if job.resources().Counts == nil {
		job.resources().Counts = map[string]int64{}
	}
	job.resources().Counts[name] = count
	return nil
}

func setTag(job *Job, text string) error {
	name, value, err := tag.Parse(text)
	if err != nil {
		return err
	}
	if job.Spec.Tags == nil {
		job.Spec.Tags = map[string]string{}
	}
	job.Spec.Tags[name] = value
	return nil
}

func setEnv(job *Job, text string) error {
	name, value, found := strings.Cut(text, "=")
	// What is no name may be a secret, and is not quoted.
	name = strings.TrimSpace(name)
	if name == "" {
		return errors.New("a variable has no name; write NAME=VALUE")
	}
	if end := strings.IndexAny(name, " \t:"); end >= 0 && !found {
		return fmt.Errorf("there is no \"=\" after %.60s; write NAME=VALUE", name[:end])
	}
	if !found {
		if value, found = os.LookupEnv(name); !found {
			return fmt.Errorf("%.60s is not set here; write %.60s=VALUE", name, name)
		}
	}
	if job.Spec.Env == nil {
		job.Spec.Env = map[string]string{}
	}
	job.Spec.Env[name] = value
	return nil
}

func setWorkdir(job *Job, text string) (err error) {
	command := cmp.Or(job.Spec.GetCommand(), job.Spec.GetApplication().GetCommand())
	if command == nil {
		return errors.New("only a command has a working folder")
	}
	if text, err = notEmpty(text); err == nil {
		command.WorkingDir, err = filepath.Abs(job.resolve(text))
	}
	return err
}

func addFile(unpack bool) func(*Job, string) error {
	return into(notEmpty, func(job *Job, text string) {
		file := client.File{Path: job.resolve(text), Unpack: unpack}
		// A file may have a # in its own name.
		if _, err := os.Lstat(file.Path); err != nil {
			if i := strings.LastIndexByte(text, '#'); i > 0 {
				file.Path, file.Name = job.resolve(text[:i]), text[i+1:]
			}
		}
		job.Files = append(job.Files, file)
	})
}

func setArray(job *Job, text string) error {
	ranges, maxParallel, err := parseArray(text)
	if err != nil {
		return err
	}
	job.setItems(ranges, "")
	if maxParallel > 0 {
		job.array().MaxParallel = maxParallel
	}
	return nil
}

func addDependency(condition api.Dependency_Condition) func(*Job, string) error {
	return func(job *Job, text string) error {
		for part := range strings.SplitSeq(text, ",") {
			id, err := notEmpty(part)
			if err != nil {
				return errors.New("a job ID is empty")
			}
			job.Spec.After = append(job.Spec.After, &api.Dependency{JobId: id, Condition: condition})
		}
		return nil
	}
}
