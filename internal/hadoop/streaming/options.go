package streaming

import (
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

type arity int

const (
	flag       arity = iota
	once             // one value
	repeatable       // one value each time
	several          // repeatable, and each takes the words up to the next option
)

var arities = map[string]arity{
	"D": repeatable, "conf": repeatable, "fs": once, "jt": once, "libjars": once, "tokenCacheFile": once,
	"files": repeatable, "archives": repeatable,
	"input": several, "output": once, "mapper": once, "combiner": once, "reducer": once, "numReduceTasks": once,
	"cmdenv": repeatable, "inputformat": once, "outputformat": once, "partitioner": once, "inputreader": once,
	"io": once, "mapdebug": once, "reducedebug": once,
	"lazyOutput": flag, "background": flag, "verbose": flag, "debug": flag, "help": flag, "h": flag, "info": flag,
	"file": several, "cacheFile": several, "cacheArchive": several, "jobconf": repeatable, "dfs": once,
	"additionalconfspec": once,
}

// genericOptions, unlike the others, may be joined to their values by =.
var genericOptions = []string{"D", "conf", "fs", "jt", "libjars", "tokenCacheFile", "files", "archives"}

// options holds the values of each option that was given.
type options map[string][]string

func (o options) has(name string) bool { return len(o[name]) > 0 }

func (o options) first(name string) string {
	if !o.has(name) {
		return ""
	}
	return o[name][0]
}

func optionName(arg string) (name string, known bool) {
	name = strings.TrimPrefix(strings.TrimPrefix(arg, "-"), "-")
	_, known = arities[name]
	return name, known && name != arg
}

// TakesNoValue reports whether an option, such as -lazyOutput, is only there or not.
func TakesNoValue(option string) bool {
	name, known := optionName(option)
	return known && arities[name] == flag
}

func readOptions(args []string) (options, error) {
	o := options{}
	for len(args) > 0 {
		arg := args[0]
		args = args[1:]
		name, known := optionName(arg)
		switch generic, value, _ := strings.Cut(name, "="); {
		case !known && name != arg && slices.Contains(genericOptions, generic):
			o[generic] = append(o[generic], unquote(value))
			continue
		case !known && strings.HasPrefix(arg, "-D"):
			o["D"] = append(o["D"], unquote(arg[2:]))
			continue
		case !known:
			return nil, unknownOption(arg)
		case arities[name] == flag:
			o[name] = []string{""}
			continue
		}
		if len(args) == 0 {
			return nil, fail(ExitFailed, "%s needs a value", arg)
		}
		if _, isOption := optionName(args[0]); isOption {
			return nil, fail(ExitFailed, "%s needs a value, and is followed by the option %s", arg, args[0])
		}
		o[name], args = append(o[name], unquote(args[0])), args[1:]
		for arities[name] == several && len(args) > 0 && !strings.HasPrefix(args[0], "-") {
			o[name], args = append(o[name], unquote(args[0])), args[1:]
		}
	}
	for _, name := range slices.Sorted(maps.Keys(o)) {
		if arities[name] == once && len(slices.Compact(slices.Clone(o[name]))) > 1 {
			return nil, fail(ExitFailed, "-%s is given more than once, with different values; keep one", name)
		}
	}
	return o, nil
}

func unquote(value string) string {
	if len(value) >= 2 && value[0] == '"' && strings.IndexByte(value[1:], '"') == len(value)-2 {
		return value[1 : len(value)-1]
	}
	return value
}

func unknownOption(arg string) error {
	if !strings.HasPrefix(arg, "-") {
		return fail(ExitFailed, "unexpected argument %.200q; a command of several words needs quotes, as in -reducer 'uniq -c'", arg)
	}
	typed, _, joined := strings.Cut(strings.ToLower(strings.TrimLeft(arg, "-")), "=")
	best, distance := "", 3
	for name := range arities {
		if len(name) < 4 || len(typed) > 100 {
			continue
		}
		if d := levenshtein.ComputeDistance(typed, strings.ToLower(name)); d < distance || d == distance && name < best {
			best, distance = name, d
		}
	}
	switch {
	case best != "" && joined:
		return fail(ExitFailed, "unknown option %.200s; write -%s and then its value, with no = between them", arg, best)
	case best != "":
		return fail(ExitFailed, "unknown option %.200s; did you mean -%s?", arg, best)
	}
	return fail(ExitFailed, "unknown option %.200s; -help lists them, and a command with options of its own needs quotes, as in -reducer 'uniq -c'", arg)
}
