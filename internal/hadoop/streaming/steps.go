package streaming

import (
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"example.com/jobtracker/internal/base/lazy"
	"example.com/jobtracker/internal/hadoop/mapreduce/command"
	"example.com/jobtracker/internal/hadoop/mapreduce/conf"
)

// readSteps folds -mapper, -combiner and -reducer into the settings.
func (p *parser) readSteps() error {
	p.setStep("mapper", conf.MapperClass, conf.MapCommand, "PipeMapper")
	p.setStep("combiner", conf.CombinerClass, conf.CombineCommand, "PipeCombiner")
	reducer := p.options.first("reducer")
	if reducer == "NONE" {
		p.set(conf.Reduces, "0")
	}
	switch n, err := strconv.Atoi(strings.TrimSpace(p.settings[conf.Reduces])); {
	case err != nil && p.options.has("numReduceTasks"):
		return fail(ExitFailed, "-numReduceTasks must be a whole number, not %.100q", p.options.first("numReduceTasks"))
	case err == nil && n == 0:
		if reducer != "" && reducer != "NONE" || p.options.has("combiner") {
			p.warn("with zero reducers, no reducer or combiner runs")
		}
	case reducer == "NONE": // a site file's final number of reducers stands
	case strings.EqualFold(reducer, "aggregate"):
		if p.options.has("combiner") {
			p.warn("aggregate has a combiner of its own, which runs in place of -combiner")
		}
		p.settings[conf.ReducerClass], p.settings[conf.CombinerClass] = conf.AggregateReducer, conf.AggregateCombiner
	default:
		p.setStep("reducer", conf.ReducerClass, conf.ReduceCommand, "PipeReducer")
	}
	return nil
}

// javaClass matches a class in a package, and not a file such as map.py or model.R.
var javaClass = lazy.Regexp(`^([a-z_][a-z0-9_]*\.)+[A-Z][\w$]*[a-z][\w$]*$`)

func (p *parser) setStep(option, classSetting, commandSetting, pipeClass string) {
	if !p.options.has(option) {
		return
	}
	line := p.options.first(option)
	if p.shipped[line] == "" && (javaClass().MatchString(line) || line == "IdentityMapper" || line == "IdentityReducer") {
		p.settings[classSetting] = line
		return
	}
	program, rest, _ := strings.Cut(line, " ")
	if slices.ContainsFunc(p.options["file"], func(file string) bool { return p.local(file) == p.local(program) }) {
		line = strings.TrimSuffix(filepath.Base(program)+" "+rest, " ")
	}
	p.settings[classSetting], p.settings[commandSetting] = "org.apache.hadoop.streaming."+pipeClass, url.QueryEscape(line)
	p.checkCommand(option, command.Split(line))
}

// checkCommand warns of the two mistakes that work at a shell prompt and not in a task.
func (p *parser) checkCommand(option string, words []string) {
	if i := slices.IndexFunc(words, func(word string) bool { return slices.Contains([]string{"|", "&&", ">", "<", "2>&1"}, word) }); i >= 0 && !slices.Contains(words[:i], "-c") {
		p.warn(`no shell runs the %s, so %q is a plain argument; for a pipeline write -%s "sh -c '...'"`, option, words[i], option)
	}
	for _, word := range words {
		first, _, _ := strings.Cut(filepath.Clean(word), "/")
		if filepath.IsAbs(word) || p.shipped[first] != "" {
			continue
		}
		if info, err := os.Stat(p.local(word)); err == nil && info.Mode().IsRegular() {
			p.warn("the %s names %s, which is here but not in the task's folder; ship it with -files, and call it %s", option, word, filepath.Base(word))
			p.unshipped[p.Warnings[len(p.Warnings)-1]] = first
		}
	}
}
