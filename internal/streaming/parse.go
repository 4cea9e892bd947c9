package streaming

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"example.com/jobtracker/internal/hadoopconf"
	"example.com/jobtracker/internal/mapreduce"
	"example.com/jobtracker/internal/mapreduce/conf"
	"example.com/jobtracker/internal/storage"
)

// Parse reads args, resolving relative paths against cwd. Its errors are of type *Error.
func Parse(args []string, cwd string) (*Command, error) {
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
	p := &parser{options: o, cwd: cwd, settings: map[string]string{}, shipped: map[string]string{}}
	defer p.store.Close()
	p.Background, p.Verbose = o.has("background"), o.has("verbose") || o.has("debug")
	for _, step := range []func() error{p.readSettings, p.readPaths, p.readFiles, p.readSteps, p.readEnv, p.describe} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return &p.Command, nil
}

type parser struct {
	Command
	options  options
	cwd      string
	store    storage.Client
	settings map[string]string
	shipped  map[string]string // sources, by alias
}

func (p *parser) warn(format string, args ...any) {
	p.Warnings = append(p.Warnings, fmt.Sprintf(format, args...))
}

func (p *parser) set(name, value string) {
	if name = conf.NewName(strings.TrimSpace(name)); value == "" {
		delete(p.settings, name)
	} else {
		p.settings[name] = value
	}
}

func (p *parser) local(path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(p.cwd, path)
}

// readSettings applies the sources of settings from the weakest to the strongest.
func (p *parser) readSettings() error {
	for _, name := range slices.Sorted(maps.Keys(p.options)) {
		if arities[name] == once && len(p.options[name]) > 1 {
			p.warn("-%s is given more than once; as in Hadoop, only the first counts", name)
		}
	}
	if err := p.readConfFiles(); err != nil {
		return err
	}
	p.setFromOptions(map[string]string{"fs": conf.DefaultFS, "jt": conf.JobTracker})
	p.setPairs("D")
	p.setFromOptions(map[string]string{"dfs": conf.DefaultFS})
	p.setPairs("jobconf")
	expanded := map[string]string{}
	for name, value := range p.settings {
		expanded[name] = conf.Expand(value, p.lookup)
	}
	p.settings = expanded
	p.setFromOptions(map[string]string{
		"numReduceTasks": conf.Reduces, "partitioner": conf.Partitioner, "libjars": "tmpjars",
		"inputreader": "stream.recordreader.class",
		"mapdebug":    "mapreduce.map.debug.script", "reducedebug": "mapreduce.reduce.debug.script",
	})
	for _, stream := range []string{"map.input", "map.output", "reduce.input", "reduce.output"} {
		p.setFromOptions(map[string]string{"io": "stream." + stream})
	}
	p.setFormat("inputformat", conf.InputFormat, "org.apache.hadoop.mapred.TextInputFormat")
	p.setFormat("outputformat", conf.OutputFormat, "org.apache.hadoop.mapred.TextOutputFormat")
	if p.options.has("lazyOutput") {
		p.settings[conf.LazyFormat], p.settings[conf.OutputFormat] = p.settings[conf.OutputFormat], conf.LazyOutputFormat
	}
	if p.options.has("tokenCacheFile") {
		p.warn("-tokenCacheFile is ignored: storage credentials are configured where tasks run")
	}
	return nil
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

func (p *parser) setPairs(option string) {
	for _, pair := range p.options[option] {
		if name, value, found := strings.Cut(pair, "="); found && strings.TrimSpace(name) != "" {
			p.set(name, value)
		} else {
			p.warn("-%s %.200s is not NAME=VALUE; as in Hadoop, it is ignored", option, pair)
		}
	}
}

func (p *parser) setFormat(option, name, fallback string) {
	class := cmp.Or(p.options.first(option), fallback)
	if old := p.settings[name]; old != "" && old != class {
		p.warn("as in Hadoop Streaming, the setting %s is ignored; use -%s", name, option)
	}
	p.settings[name] = class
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
	return p.settings[conf.NewName(name)]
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
	p.Job.Env = map[string]string{}
	for _, pair := range p.options["cmdenv"] {
		if name, value, found := strings.Cut(pair, "="); found && name != "" {
			p.Job.Env[name] = conf.Expand(value, p.lookup)
		} else {
			p.warn("-cmdenv %.200s is not NAME=VALUE; as in Hadoop, it is ignored", pair)
		}
	}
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
	if p.Layout, err = mapreduce.Describe(p.settings); err != nil {
		return &Error{ExitInvalid, err}
	}
	p.Warnings = append(p.Warnings, p.Layout.Warnings...)
	return nil
}
