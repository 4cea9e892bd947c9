// Package jobfile builds a job from a job file and from flags. One table, Options, defines the flags,
// the file's keys and its JSON Schema, so the three cannot drift apart.
package jobfile

import (
	"cmp"
	"errors"
	"path/filepath"
	"slices"
	"strings"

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
	entries, err := document.Entries()
	for _, entry := range entries {
		if text, _ := entry.Value.Text(); conffile.Fold(entry.Name()) == "workdir" && (text == "~" || strings.HasPrefix(text, "~/")) {
			return nil, entry.Value.Errorf("workdir: only a shell expands ~; write the whole path")
		}
	}
	return job, err
}

func (j *Job) readCommand(value *conffile.Node) error {
	words, err := texts(value)
	if err == nil && !value.IsList() {
		if _, err = notEmpty(words[0]); err == nil {
			words = []string{"sh", "-c", words[0]}
		}
	}
	j.Spec.GetCommand().Argv = words
	return err
}

func texts(value *conffile.Node) (out []string, err error) {
	out = make([]string, len(value.Items()))
	for i, item := range value.Items() {
		if out[i], err = item.Text(); err != nil {
			return nil, err
		}
	}
	return out, nil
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
	case o.Shape == Indexes:
		parts, err := texts(value)
		if err != nil {
			return err
		}
		return o.Set(job, strings.Join(parts, ","))
	case o.Shape == Pairs && value.IsMapping():
		entries, err := value.Entries()
		for _, entry := range entries {
			if err == nil && strings.Contains(entry.Name(), "=") {
				err = entry.Key.Errorf("%s: a name cannot hold \"=\"; write NAME: VALUE", o.Key)
			} else if err == nil {
				err = set(entry.Name()+"=", entry.Value)
			}
		}
		return err
	case o.Shape == Pairs && !value.IsList() && holdsPairs(value):
		return errors.New("this is read as one NAME=VALUE; write each on a line of its own, as NAME: VALUE")
	case o.Shape == List, o.Shape == Pairs:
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

// Schema returns the JSON Schema of job files, in their canonical spelling.
func Schema() map[string]any {
	type schema = map[string]any
	word := schema{"type": []string{"string", "number", "boolean"}}
	words := schema{"type": []string{"array", "string", "integer"}, "items": word}
	shapes := map[Shape]schema{
		Text:    {"type": []string{"string", "number"}},
		Number:  {"type": "number", "exclusiveMinimum": 0},
		Count:   {"type": "integer", "minimum": 0},
		Switch:  {"type": "boolean"},
		Indexes: words,
		List:    words,
		Pairs:   {"type": []string{"object", "array"}, "additionalProperties": word, "items": schema{"type": "string"}},
	}
	describe := func(shape schema, description string) schema {
		out := schema{"description": description}
		for key, value := range shape {
			out[key] = value
		}
		return out
	}
	properties := schema{
		"$schema": schema{"type": "string"},
		"command": describe(schema{"type": []string{"array", "string"}, "items": word, "minItems": 1},
			"a list is a program and its arguments; text is run by sh -c"),
	}
	for _, option := range Options {
		properties[option.Key] = describe(shapes[option.Shape], strings.ReplaceAll(option.Help, "`", ""))
	}
	properties["priority"].(schema)["enum"] = Priorities
	return schema{
		"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "jobtracker job", "type": "object",
		"properties": properties, "required": []string{"command"}, "additionalProperties": false,
	}
}
