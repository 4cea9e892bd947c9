package jobfile

import (
	"cmp"
	"errors"
	"maps"
	"path/filepath"
	"strings"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/cli/conffile"
	"example.com/jobtracker/internal/hadoop/mapreduce/conf"
	"example.com/jobtracker/internal/hadoop/streaming"
)

// readStreaming takes Hadoop's options, as a list of words or as keys without their dashes.
func (j *Job) readStreaming(value *conffile.Node) error {
	args, err := streamingArgs(value)
	if err != nil {
		return err
	}
	if err := j.params.fillStreaming(args); err != nil {
		return err
	}
	base, err := filepath.Abs(j.base)
	if err != nil {
		return err
	}
	command, err := streaming.Parse(args, base)
	switch {
	case err != nil:
		return err
	case command.Help || command.Background || command.Local:
		return errors.New("-help, -background and -jt local are for the command `jobtracker streaming`; leave them out here")
	}
	j.streaming = command
	return nil
}

func (p params) fillStreaming(args []string) (err error) {
	var option string
	for i, arg := range args {
		_, processor, setsProcessor := strings.Cut(arg, ".streamprocessor=")
		switch {
		case setsProcessor:
			err = p.checkProgram(processor)
		case option == "mapper" || option == "combiner" || option == "reducer":
			err = p.checkProgram(arg)
		default:
			args[i], err = p.fill(arg)
		}
		if option == "cmdenv" {
			err = cmp.Or(err, p.checkVariable(arg))
		}
		if err != nil {
			return err
		}
		option = strings.TrimLeft(arg, "-")
	}
	return nil
}

func streamingArgs(value *conffile.Node) (args []string, err error) {
	if value.IsList() {
		return value.Texts()
	} else if !value.IsMapping() {
		return nil, errors.New("write Hadoop's options as keys, such as \"input: logs\", or as a list of words")
	}
	err = value.Each(func(option conffile.Entry) error {
		name := "-" + strings.TrimLeft(option.Name(), "-")
		if option.Value.IsMapping() {
			return option.Value.Each(func(pair conffile.Entry) error {
				text, err := pair.Value.Text()
				args = append(args, name, pair.Name()+"="+text)
				return err
			})
		}
		texts, err := option.Value.Texts()
		for _, text := range texts {
			if !streaming.TakesNoValue(name) {
				args = append(args, name, text)
			} else if on, err := conffile.Bool(text); err != nil {
				return option.Value.Place(option.Name(), err)
			} else if on {
				args = append(args, name)
			}
		}
		return err
	})
	return args, err
}

// AddStreaming makes the job a streaming one. Where its own keys and Hadoop's options say the same, its own count.
func (j *Job) AddStreaming(command *streaming.Command) {
	source, spec := command.Job, j.Spec
	spec.Kind = &api.JobSpec_Streaming{Streaming: &api.Streaming{Settings: source.Settings, StorageSettings: source.Storage.Binding}}
	spec.Submitter = &api.Submitter{Umask: &source.Umask, Storage: source.Storage.Where}
	spec.Name, spec.Queue, spec.WebhookUrl = cmp.Or(spec.Name, source.Settings[conf.JobName]), cmp.Or(spec.Queue, command.Queue), cmp.Or(spec.WebhookUrl, command.NotifyURL)
	spec.Priority = cmp.Or(spec.Priority, api.Priority(api.Priority_value[command.Priority]))
	env := maps.Clone(source.Env)
	for name, value := range spec.Env {
		if param, isParam := j.params[name]; env[name] == "" || !isParam || value != param {
			env[name] = value
		}
	}
	spec.Env = env
	var ownFiles []string
	for _, file := range j.Files {
		ownFiles = append(ownFiles, nameOf(file))
	}
	for _, file := range source.Files {
		j.Files = append(j.Files, client.File{Path: file.Path, Name: file.Alias, Unpack: file.Archive})
	}
	if command.NotifyURL != "" {
		j.needsCluster("webhook")
	}
	j.Warnings = command.WarningsBeside(ownFiles)
}
