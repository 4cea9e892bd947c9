package jobfile

import (
	"cmp"
	"errors"
	"maps"
	"strings"

	"example.com/jobtracker/internal/base/lazy"
	"example.com/jobtracker/internal/cli/conffile"
)

// Decode reads a job file whose relative paths start in the folder base.
func Decode(document *conffile.Node, base string) (*Job, error) {
	return DecodeWith(document, base, nil)
}

// DecodeWith is Decode with values for the file's parameters.
func DecodeWith(document *conffile.Node, base string, values map[string]string) (job *Job, err error) {
	if document.Null() {
		return nil, document.Errorf("the file is empty; it needs at least a command, as in \"command: [echo, hello]\"")
	}
	job = New()
	job.base = base
	if job.params, err = readParams(document.Value("params"), values); err != nil {
		return nil, err
	}
	if len(job.params) > 0 {
		job.Spec.Env = maps.Clone(job.params)
	}
	skip := func(*conffile.Node) error { return nil }
	own := map[string]conffile.Reader{"$schema": skip, "params": skip, "steps": skip}
	if steps := document.Value("steps"); steps != nil {
		err = job.readWorkflow(document, steps, own)
	} else {
		err = job.readKeys(document, job, own)
	}
	job.base = ""
	return job, err
}

// readKeys reads the options of a file or a step, beside some keys of its own. What it is to run goes to work.
func (j *Job) readKeys(keys *conffile.Node, work *Job, own map[string]conffile.Reader) error {
	readers := map[string]conffile.Reader{"command": work.readCommand, "streaming": work.readStreaming}
	for _, option := range Options {
		readers[option.Key] = func(value *conffile.Node) error { return option.read(j, value) }
	}
	maps.Copy(readers, own)
	if err := keys.Fields(readers); err != nil {
		return err
	}
	for _, pair := range [][2]string{{"array", "array_file"}, {"command", "streaming"}} {
		if first, second := keys.Value(pair[0]), keys.Value(pair[1]); first != nil && second != nil && !first.Null() && !second.Null() {
			return second.Errorf("give either %s or %s, not both", pair[0], pair[1])
		}
	}
	// To YAML, a lone ~ is no value at all.
	if workdir := keys.Value("workdir"); workdir != nil {
		if text, _ := workdir.Text(); text == "~" || strings.HasPrefix(text, "~/") {
			return workdir.Errorf("workdir: only a shell expands ~; write the whole path")
		}
	}
	return nil
}

func (j *Job) readCommand(value *conffile.Node) error {
	words, err := value.Texts()
	switch {
	case err != nil:
	case value.IsList():
		words, err = j.params.fillArguments(words)
	default:
		_, err = notEmpty(words[0])
		words = []string{"sh", "-c", words[0]}
	}
	return cmp.Or(err, j.SetCommand(words))
}

func (o Option) read(job *Job, value *conffile.Node) error {
	set := func(prefix string, value *conffile.Node) error {
		text, err := value.Text()
		if err != nil {
			return err
		}
		filled, err := job.params.fill(text)
		if o.Key == "env" {
			err = cmp.Or(err, job.params.checkVariable(prefix+text))
		}
		if err == nil {
			err = o.Set(job, prefix+filled)
		}
		return value.Place(o.Key, err)
	}
	switch {
	case o.Form == Indexes:
		parts, err := value.Texts()
		if err != nil {
			return err
		}
		indexes, err := job.params.fill(strings.Join(parts, ","))
		if err != nil {
			return err
		}
		return o.Set(job, indexes)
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
