package streaming

import (
	"context"
	"fmt"
	"maps"
	"strings"

	"example.com/jobtracker/internal/hadoop/mapreduce/conf"
	"example.com/jobtracker/internal/model/ability"
	"example.com/jobtracker/internal/storage"
	"example.com/jobtracker/internal/storage/hadoopconf"
)

// readStorage gives the job what says, on this machine, where its stores are and how its output is protected.
func (p *parser) readStorage() error {
	client := &storage.Client{Settings: map[string]string{}, Site: &p.site.Config}
	for name := range p.given {
		switch storage.KindOf(name) {
		case storage.Binding:
			client.Settings[name] = p.take(name)
		case storage.Ordinary:
			client.Settings[name] = p.settings[name]
		}
	}
	config, err := conf.Read(p.settings)
	if err != nil {
		return nil // describe reports it
	}
	inputs := config.Input.Patterns
	for _, file := range config.Fetched {
		inputs = append(inputs, file.Path)
	}
	if p.Job.Storage, err = client.SettingsFor(context.Background(), config.Output.Dir, inputs, p.Job.Env); err != nil {
		return &Error{ExitInvalid, err}
	}
	for name, value := range client.Settings {
		// What the job unsets is not among its settings, so tasks would find it in their own site files.
		if _, travels := p.Job.Storage.Where[name]; value == "" && !travels && storage.KindOf(name) == storage.Ordinary {
			p.Job.Storage.Where[name] = ""
		}
	}
	maps.Copy(p.Job.Env, p.Job.Storage.Secrets)

	// The submitter's own umask may be left out of a job. One that Hadoop's setting makes strict may not.
	if text := strings.TrimSpace(p.lookup(conf.Umask)); text != "" {
		layer := p.Job.Storage.Where
		if mask, _ := hadoopconf.ParseUmask(text); mask&^ability.UsualUmask != 0 { // readUmask has checked it
			layer = p.Job.Storage.Binding
		}
		layer[conf.Umask] = fmt.Sprintf("%03o", p.Job.Umask)
	}
	return nil
}
