package jobfile

import (
	"errors"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// Flags keeps a command line's options as they were typed, since they must be applied after the job file's.
type Flags struct {
	given []func(*Job) error
	// Params are those of --set, which DecodeWith takes.
	Params map[string]string
}

// Define adds a flag for each of Options, and --set.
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
	flags.Func("set", "give the job file's parameter `NAME=VALUE`; tasks get it as a variable", f.setParam)
}

func (f *Flags) setParam(text string) error {
	name, value, found := strings.Cut(text, "=")
	if !found {
		return errors.New("write NAME=VALUE")
	}
	if f.Params == nil {
		f.Params = map[string]string{}
	}
	f.Params[name] = value
	return checkParamName(name)
}

// Given reports whether any was typed.
func (f *Flags) Given() bool { return len(f.given)+len(f.Params) > 0 }

// Apply sets the options on a job, in the order in which they were typed.
func (f *Flags) Apply(job *Job) error {
	if len(f.Params) > 0 && job.params == nil {
		return errors.New("--set fills the parameters of a job file; add -f FILE, or set a variable with --env")
	}
	for _, set := range f.given {
		if err := set(job); err != nil {
			return err
		}
	}
	return nil
}

// Set applies one value of the option to a job. In a workflow, most are for every step.
func (o Option) Set(job *Job, text string) error {
	if o.needsCluster {
		job.needsCluster(o.Flag)
	}
	if len(job.Steps) == 0 || slices.Contains(keysOfWorkflow, o.Key) {
		return o.set(job, text)
	}
	for _, step := range job.Steps {
		if err := o.set(step.Job, text); err != nil {
			return err
		}
	}
	if slices.Contains(keysOfBoth, o.Key) {
		return o.set(job, text)
	}
	return nil
}
