package jobfile

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"example.com/jobtracker/internal/base/lazy"
	"example.com/jobtracker/internal/base/suggest"
	"example.com/jobtracker/internal/cli/conffile"
)

// params are a job file's, with their values. Each is a variable of every task, which is how a shell line gets it.
// Elsewhere ${NAME} is replaced, but never within a command's text, where the value could become code.
type params map[string]string

var (
	validParamName = lazy.Regexp(`^[A-Za-z_][A-Za-z0-9_]*$`)
	paramUse       = lazy.Regexp(`\$\{[A-Za-z_][A-Za-z0-9_]*\}`)
	shellName      = lazy.Regexp(`(^|[/\s])(a|ba|da|k|z)?sh(\s|$)`)
	scriptFlag     = lazy.Regexp(`^-[a-z]*c$`)
)

func checkParamName(name string) error {
	if !validParamName().MatchString(name) || strings.HasPrefix(name, "JOBTRACKER_") {
		return fmt.Errorf("%.60q cannot name a parameter; use letters, digits and _, with no digit or JOBTRACKER_ at the start", name)
	}
	return nil
}

// readParams takes the file's own list, or nil. A file with none takes any.
func readParams(declared *conffile.Node, given map[string]string) (params, error) {
	all := params{}
	maps.Copy(all, given)
	if declared == nil {
		return all, nil
	}
	var names []string
	var missing error
	declare := func(key *conffile.Node, name string, usual *string) error {
		names = append(names, name)
		if _, isGiven := given[name]; !isGiven && usual != nil {
			all[name] = *usual
		} else if !isGiven && missing == nil {
			missing = key.Errorf("the parameter %[1]s has no value; give it with --set %[1]s=VALUE, or write a default here", name)
		}
		return key.Place("params", checkParamName(name))
	}
	if err := eachParam(declared, declare); err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if nearest := suggest.Nearest(name, names); !slices.Contains(names, name) && nearest != "" {
			return nil, declared.Errorf("there is no parameter %.60s; did you mean %s?", name, nearest)
		} else if !slices.Contains(names, name) {
			return nil, declared.Errorf("there is no parameter %.60s; the file has %s", name, cmp.Or(strings.Join(names, ", "), "none"))
		}
	}
	return all, missing
}

// eachParam reads names with their defaults, or a list of names that have none.
func eachParam(declared *conffile.Node, visit func(key *conffile.Node, name string, usual *string) error) error {
	if declared.IsMapping() {
		return declared.Each(func(entry conffile.Entry) error {
			usual, err := entry.Value.Text()
			if entry.Value.Null() {
				return visit(entry.Key, entry.Name(), nil)
			}
			return cmp.Or(err, visit(entry.Key, entry.Name(), &usual))
		})
	}
	for _, item := range declared.Items() {
		name, err := item.Text()
		if err = cmp.Or(err, visit(item, name, nil)); err != nil {
			return err
		}
	}
	return nil
}

// lookup takes ${NAME}.
func (p params) lookup(use string) (string, bool) {
	value, known := p[use[2:len(use)-1]]
	return value, known
}

// fill leaves what names no parameter, and does not look into the values that it puts in.
func (p params) fill(text string) string {
	if len(p) == 0 {
		return text
	}
	return paramUse().ReplaceAllStringFunc(text, func(use string) string {
		if value, known := p.lookup(use); known {
			return value
		}
		return use
	})
}

// usedIn returns the first ${NAME} of a parameter in some text, or "".
func (p params) usedIn(text string) string {
	if len(p) == 0 {
		return ""
	}
	for _, use := range paramUse().FindAllString(text, -1) {
		if _, known := p.lookup(use); known {
			return use
		}
	}
	return ""
}

// fillArguments fills the words that are a parameter and nothing else. Any other word may be some program's code.
func (p params) fillArguments(argv []string) ([]string, error) {
	filled := slices.Clone(argv)
	for i, word := range argv {
		isShellLine := i > 1 && scriptFlag().MatchString(argv[i-1]) && slices.ContainsFunc(argv[:i-1], shellName().MatchString)
		switch use := p.usedIn(word); {
		case use == "" || isShellLine:
		case use == word:
			filled[i] = p.fill(word)
		default:
			return nil, fmt.Errorf(`%[1]s is only a part of argument %[2]d, where its value could become code; make it an argument of its own, or write the command as text, with "%[1]s" in double quotes`, use, i)
		}
	}
	return filled, nil
}
