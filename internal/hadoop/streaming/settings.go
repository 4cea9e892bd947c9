package streaming

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	"example.com/jobtracker/internal/hadoop/mapreduce/conf"
	"example.com/jobtracker/internal/storage/hadoopconf"
)

// set changes a setting, unless a site file has made it final. An empty value unsets it.
func (p *parser) set(name, value string) {
	name = conf.NewName(strings.TrimSpace(name))
	if _, forJobs := p.site.forJobs[name]; forJobs && p.site.Property(name).Final {
		if value != p.settings[name] {
			p.warn("%s is final in the site files in %s, so the job has the value from there", name, p.site.dir)
		}
		return
	}
	p.given[name] = true
	if value == "" {
		delete(p.settings, name)
	} else {
		p.settings[name] = value
	}
}

// take removes a setting that goes elsewhere in the job, and returns it.
func (p *parser) take(name string) string {
	defer delete(p.settings, name)
	return p.settings[name]
}

// readSettings applies the sources of settings from the weakest to the strongest.
func (p *parser) readSettings() (err error) {
	if p.site, err = readSite(); err != nil {
		return err
	}
	maps.Copy(p.settings, p.site.forJobs)
	maps.DeleteFunc(p.settings, func(_, value string) bool { return value == "" })
	if err := p.readConfFiles(); err != nil {
		return err
	}
	if p.defaultFS != "" && p.settings[conf.DefaultFS] == "" {
		p.set(conf.DefaultFS, p.defaultFS)
	}
	if tracker := p.options.first("jt"); tracker != "" && tracker != "local" {
		return fail(ExitInvalid, "-jt takes only local; name a cluster with --servers or JOBTRACKER_SERVERS")
	}
	p.setFromOptions(map[string]string{"fs": conf.DefaultFS, "jt": conf.JobTracker})
	if err := p.setPairs("D"); err != nil {
		return err
	}
	p.setFromOptions(map[string]string{"dfs": conf.DefaultFS})
	if err := p.setPairs("jobconf"); err != nil {
		return err
	}
	expanded := map[string]string{}
	for name, value := range p.settings {
		expanded[name] = conf.Expand(value, p.lookup)
	}
	p.settings = expanded
	p.setFromOptions(map[string]string{
		"numReduceTasks": conf.Reduces, "partitioner": conf.Partitioner, "libjars": "tmpjars",
		"inputreader": "stream.recordreader.class", "tokenCacheFile": "mapreduce.job.credentials.binary",
		"mapdebug": "mapreduce.map.debug.script", "reducedebug": "mapreduce.reduce.debug.script",
	})
	for _, stream := range []string{"map.input", "map.output", "reduce.input", "reduce.output"} {
		p.setFromOptions(map[string]string{"io": "stream." + stream})
	}
	err = cmp.Or(
		p.setFormat("inputformat", conf.InputFormat, "org.apache.hadoop.mapred.TextInputFormat"),
		p.setFormat("outputformat", conf.OutputFormat, "org.apache.hadoop.mapred.TextOutputFormat"))
	if p.options.has("lazyOutput") {
		p.settings[conf.LazyFormat], p.settings[conf.OutputFormat] = p.settings[conf.OutputFormat], conf.LazyOutputFormat
	}
	return err
}

func (p *parser) readConfFiles() error {
	final := map[string]bool{}
	for _, file := range slices.Concat(p.options["conf"], p.options["additionalconfspec"]) {
		properties, err := hadoopconf.ReadFile(p.local(file))
		if errors.Is(err, fs.ErrNotExist) {
			return fail(ExitNotFound, "-conf: %w", err)
		} else if err != nil {
			return fail(ExitInvalid, "-conf: %w", err)
		}
		for _, property := range properties {
			if name := conf.NewName(property.Name); !final[name] {
				p.set(name, property.Value)
				final[name] = property.Final
			}
		}
	}
	return nil
}

func (p *parser) setFromOptions(settings map[string]string) {
	for option, name := range settings {
		if p.options.has(option) {
			p.set(name, p.options.first(option))
		}
	}
}

func (p *parser) setPairs(option string) error {
	return eachPair("-"+option, p.options[option], p.set)
}

func eachPair(source string, pairs []string, use func(name, value string)) error {
	for _, pair := range pairs {
		name, value, found := strings.Cut(pair, "=")
		if !found || strings.TrimSpace(name) == "" {
			return fail(ExitFailed, "%s takes NAME=VALUE, not %.100q", source, pair)
		}
		use(name, value)
	}
	return nil
}

// setFormat refuses a format that only a setting names, since Hadoop Streaming would pass over it.
func (p *parser) setFormat(option, name, fallback string) error {
	if set := p.settings[name]; set != "" && set != fallback && !p.options.has(option) {
		return fail(ExitInvalid, "the setting %s has no effect in Hadoop Streaming; use -%s", name, option)
	}
	p.settings[name] = cmp.Or(p.options.first(option), fallback)
	return nil
}

// lookup gives the value of ${name}.
func (p *parser) lookup(name string) string {
	if variable, ok := strings.CutPrefix(name, "env."); ok {
		variable, fallback, _ := strings.Cut(variable, "-")
		return cmp.Or(os.Getenv(strings.TrimSuffix(variable, ":")), fallback)
	}
	switch name {
	case "user.name":
		return p.store.UserName()
	case "user.home":
		return os.Getenv("HOME")
	case "user.dir":
		return p.cwd
	}
	name = conf.NewName(name)
	if p.given[name] {
		return p.settings[name]
	}
	return cmp.Or(p.settings[name], p.site.Property(name).Value)
}

// ShownSettings lists the job's settings as NAME=VALUE, without the values that could be secrets: variables,
// and settings that only commands read.
func (c *Command) ShownSettings() (lines []string) {
	for _, name := range slices.Sorted(maps.Keys(c.Job.Settings)) {
		value := c.Job.Settings[name]
		if !c.Config.Knows(name) || strings.Contains(name+".", ".env.") {
			value = "(hidden)"
		}
		lines = append(lines, name+"="+value)
	}
	return lines
}
