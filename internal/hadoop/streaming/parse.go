package streaming

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"example.com/jobtracker/internal/base/umask"
	"example.com/jobtracker/internal/hadoop/mapreduce/conf"
	"example.com/jobtracker/internal/model/ability"
	"example.com/jobtracker/internal/storage"
	"example.com/jobtracker/internal/storage/hadoopconf"
)

// Parse reads args, resolving relative paths against cwd. Its errors are of type *Error.
func Parse(args []string, cwd string) (*Command, error) { return ParseOn("", args, cwd) }

// ParseOn is Parse with the default file system of a job whose options and -conf files name none.
func ParseOn(defaultFS string, args []string, cwd string) (*Command, error) {
	o, err := readOptions(args)
	if err != nil {
		return nil, err
	}
	if o.has("help") || o.has("h") || o.has("info") {
		return &Command{Help: true}, nil
	}
	for _, name := range []string{"input", "output"} {
		if o.first(name) == "" {
			return nil, fail(ExitFailed, "-%s is required; -help lists the options", name)
		}
	}
	p := &parser{options: o, cwd: cwd, defaultFS: defaultFS, settings: map[string]string{}, given: map[string]bool{}, shipped: map[string]string{}}
	defer p.store.Close()
	p.unshipped = map[string]string{}
	p.Background, p.Verbose = o.has("background"), o.has("verbose") || o.has("debug")
	for _, step := range []func() error{p.readSettings, p.readPaths, p.readFiles, p.readSteps, p.readEnv, p.readUmask, p.readStorage, p.describe} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return &p.Command, nil
}

type parser struct {
	Command
	options   options
	cwd       string
	defaultFS string
	store     storage.Client
	site      site
	settings  map[string]string
	given     map[string]bool   // the settings that the command line or its files set or unset
	shipped   map[string]string // sources, by alias
}

func (p *parser) warn(format string, args ...any) {
	p.Warnings = append(p.Warnings, fmt.Sprintf(format, args...))
}

func (p *parser) local(path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(p.cwd, path)
}

// anchor makes a relative path absolute, unless it lies on another file system, which has its own rule.
func (p *parser) anchor(path, cwd string) string {
	onLocalFS := slices.Contains([]string{"", "local", "file:/", "file://", "file:///"}, p.settings[conf.DefaultFS])
	if path == "" || !onLocalFS || filepath.IsAbs(path) || storage.IsURL(path) {
		return path
	}
	return cwd + "/" + path
}

func (p *parser) readPaths() error {
	lists := p.options["input"]
	if preset := p.settings[conf.InputDir]; preset != "" {
		lists = slices.Insert(lists, 0, preset)
	}
	var patterns []string
	for _, list := range lists {
		for _, item := range conf.SplitPatterns(conf.Expand(list, p.lookup)) {
			pattern, err := p.store.ResolvePattern(p.anchor(item, storage.QuoteGlob(p.cwd)), p.settings[conf.DefaultFS])
			if err != nil {
				return fail(ExitFailed, "-input: %w", err)
			}
			patterns = append(patterns, pattern.String())
		}
	}
	output, err := p.store.Resolve(p.anchor(conf.Expand(p.options.first("output"), p.lookup), p.cwd), p.settings[conf.DefaultFS])
	if err != nil {
		return fail(ExitFailed, "-output: %w", err)
	}
	p.settings[conf.InputDir], p.settings[conf.OutputDir] = strings.Join(patterns, ","), output.String()
	return nil
}

func (p *parser) readEnv() error {
	if admin := p.take(conf.AdminEnv); admin != "" { // the weakest, so the first
		for _, name := range []string{"mapreduce.map.env", "mapreduce.reduce.env"} {
			p.settings[name] = strings.TrimSuffix(admin+","+cmp.Or(p.settings[name], p.settings["mapred.child.env"]), ",")
		}
	}
	p.Job.Env = map[string]string{}
	add := func(name, value string) { p.Job.Env[name] = conf.Expand(value, p.lookup) }
	return cmp.Or(eachPair(conf.AddedEnv, strings.Fields(p.take(conf.AddedEnv)), add), eachPair("-cmdenv", p.options["cmdenv"], add))
}

// readUmask lets the job's own setting win. A site's replaces the usual umask but only adds to a stricter
// one, since many a site file merely repeats Hadoop's default.
func (p *parser) readUmask() error {
	p.Job.Umask = umask.Current()
	text := strings.TrimSpace(p.settings[conf.Umask])
	if text == "" {
		return nil
	}
	mask, err := hadoopconf.ParseUmask(text)
	switch {
	case err != nil:
		return &Error{ExitInvalid, err}
	case p.given[conf.Umask]:
		p.Job.Umask = uint32(mask)
		return nil
	case p.Job.Umask&^ability.UsualUmask == 0:
		p.Job.Umask = uint32(mask)
	default:
		p.Job.Umask |= uint32(mask)
	}
	delete(p.settings, conf.Umask) // it travels as the submitter's
	return nil
}

func (p *parser) describe() (err error) {
	p.Job.Name, p.Job.Settings = cmp.Or(p.settings[conf.JobName], "streaming"), p.settings
	p.Queue = strings.TrimSpace(p.settings[conf.Queue])
	p.Local = p.settings[conf.JobTracker] == "local" || p.settings[conf.Framework] == "local"
	switch priority := strings.ToUpper(strings.TrimSpace(p.settings[conf.Priority])); priority {
	case "", "DEFAULT":
	case "VERY_HIGH", "HIGH", "NORMAL", "LOW", "VERY_LOW":
		p.Priority = priority
	default:
		return fail(ExitInvalid, "%s must be VERY_HIGH, HIGH, NORMAL, LOW or VERY_LOW, not %.100q", conf.Priority, priority)
	}
	p.NotifyURL = strings.TrimSpace(p.take(conf.NotifyURL))
	if p.Config, err = conf.ReadNew(p.settings); err != nil {
		if len(p.site.forJobs) > 0 {
			err = fmt.Errorf("%w\nSettings also come from the site files in %s; -D NAME= unsets one", err, p.site.dir)
		}
		return &Error{ExitInvalid, err}
	}
	for _, warning := range p.Config.Warnings {
		if !slices.Contains(p.site.warnings, warning) {
			p.Warnings = append(p.Warnings, warning)
		}
	}
	return nil
}
