// Package jobfile builds a job from a job file and from flags. One table, Options, defines the flags,
// the file's keys and its JSON Schema, so the three cannot drift apart, and a new option is one row there.
//
// A job is built in this order: New or Decode, then Flags.Apply, then Complete. Its Spec, Key and Files
// are then what the SDK's Submit takes.
package jobfile

import (
	"cmp"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/lazy"
	"example.com/jobtracker/internal/cli/conffile"
)

// Job is a submission, with its files still on this machine.
type Job struct {
	Spec  *api.JobSpec
	Key   string
	Files []client.File
	// ItemsPath is the list whose lines are the array's tasks.
	ItemsPath string

	// base is where relative paths start: the job file's folder, or else the current one.
	base         string
	clusterFlags []string
	application  bool
}

// New returns a job with no command.
func New() *Job {
	return &Job{Spec: &api.JobSpec{Kind: &api.JobSpec_Command{Command: &api.Command{}}}}
}

func (j *Job) resources() *api.Resources {
	j.Spec.Resources = cmp.Or(j.Spec.Resources, &api.Resources{})
	return j.Spec.Resources
}

func (j *Job) array() *api.Array {
	j.Spec.Array = cmp.Or(j.Spec.Array, &api.Array{})
	return j.Spec.Array
}

func (j *Job) resolve(path string) string {
	if j.base == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(j.base, path)
}

// Decode reads a job file whose relative paths start in the folder base.
func Decode(document *conffile.Node, base string) (*Job, error) {
	job := New()
	job.base = base
	defer func() { job.base = "" }()
	readers := map[string]conffile.Reader{
		"command": job.readCommand,
		"$schema": func(*conffile.Node) error { return nil },
	}
	for _, option := range Options {
		readers[option.Key] = func(value *conffile.Node) error {
			if (option.Key == "array" || option.Key == "array_file") && (job.ItemsPath != "" || len(job.Spec.GetArray().GetRanges()) > 0) {
				return errors.New("give either array or array_file, not both")
			}
			return option.read(job, value)
		}
	}
	if document.Null() {
		return nil, document.Errorf("the file is empty; it needs at least a command, as in \"command: [echo, hello]\"")
	}
	if err := document.Fields(readers); err != nil {
		return nil, err
	}
	// To YAML, a lone ~ is no value at all.
	return job, document.Each(func(entry conffile.Entry) error {
		if text, _ := entry.Value.Text(); conffile.Fold(entry.Name()) == "workdir" && (text == "~" || strings.HasPrefix(text, "~/")) {
			return entry.Value.Errorf("workdir: only a shell expands ~; write the whole path")
		}
		return nil
	})
}

func (j *Job) readCommand(value *conffile.Node) error {
	words, err := value.Texts()
	if err == nil && !value.IsList() {
		_, err = notEmpty(words[0])
		words = []string{"sh", "-c", words[0]}
	}
	j.Spec.GetCommand().Argv = words
	return err
}

// Set applies one value of the option to a job.
func (o Option) Set(job *Job, text string) error {
	if o.needsCluster && !slices.Contains(job.clusterFlags, o.Flag) {
		job.clusterFlags = append(job.clusterFlags, o.Flag)
	}
	return o.set(job, text)
}

func (o Option) read(job *Job, value *conffile.Node) error {
	set := func(prefix string, value *conffile.Node) error {
		text, err := value.Text()
		if err != nil {
			return err
		}
		return value.Place(o.Key, o.Set(job, prefix+text))
	}
	switch {
	case o.Form == Indexes:
		parts, err := value.Texts()
		if err != nil {
			return err
		}
		return o.Set(job, strings.Join(parts, ","))
	case o.Form == Pairs && value.IsMapping():
		return value.Each(func(entry conffile.Entry) error {
			if strings.Contains(entry.Name(), "=") {
				return entry.Key.Errorf("%s: a name cannot hold \"=\"; write NAME: VALUE", o.Key)
			}
			return set(entry.Name()+"=", entry.Value)
		})
	case o.Form == Pairs && !value.IsList() && holdsPairs(value):
		return errors.New("this is read as one NAME=VALUE; write each on a line of its own, as NAME: VALUE")
	case o.Form == List, o.Form == Pairs:
		for _, item := range value.Items() {
			if err := set("", item); err != nil {
				return err
			}
		}
		return nil
	}
	return set("", value)
}

var laterPair = lazy.Regexp(`[\s,][A-Z_][A-Z\d_]*=`)

// holdsPairs finds several lines of NAME=VALUE that YAML has joined into one text.
func holdsPairs(value *conffile.Node) bool {
	text, _ := value.Text()
	return laterPair().MatchString(text)
}

// Complete comes after the command and all options. It refuses those that make no sense together.
func (j *Job) Complete() error {
	if array := j.Spec.GetArray(); array != nil && len(array.GetRanges()) == 0 && j.ItemsPath == "" {
		return errors.New("a limit on parallel tasks or on failures needs an array; add --array or --array-file")
	}
	if j.application {
		j.Spec.Kind = &api.JobSpec_Application{Application: &api.Application{Master: &api.Application_Command{Command: j.Spec.GetCommand()}}}
	}
	return nil
}

// ClusterFlags returns the flags of the options that were set and that only a cluster can honour.
func (j *Job) ClusterFlags() []string { return j.clusterFlags }

// Flags keeps a command line's options as they were typed, since they must be applied after the job file's.
type Flags struct{ given []func(*Job) error }

// Define adds a flag for each of Options.
func (f *Flags) Define(flags *pflag.FlagSet) {
	for _, option := range Options {
		define := flags.Func
		if option.Form == Switch {
			define = flags.BoolFunc
		}
		define(option.Flag, option.Help, func(text string) error {
			f.given = append(f.given, func(job *Job) error { return option.Set(job, text) })
			return option.Set(New(), text) // so that a bad value is refused as the flag's
		})
	}
}

// Apply sets the options on a job, in the order in which they were typed.
func (f *Flags) Apply(job *Job) error {
	for _, set := range f.given {
		if err := set(job); err != nil {
			return err
		}
	}
	return nil
}
