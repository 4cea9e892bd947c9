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
	paramUse       = lazy.Regexp(`\$?\$\{[A-Za-z_][A-Za-z0-9_]*\}`)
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
		if !slices.Contains(names, name) {
			return nil, declared.Errorf("%s", noSuchParam(name, names))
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

// fill does not look into the values that it puts in. Where there are parameters, $${NAME} stands for ${NAME} itself.
func (p params) fill(text string) (filled string, err error) {
	if len(p) == 0 {
		return text, nil
	}
	filled = paramUse().ReplaceAllStringFunc(text, func(use string) string {
		if strings.HasPrefix(use, "$$") {
			return use[1:]
		}
		value, known := p[nameIn(use)]
		if !known {
			err = fmt.Errorf("%s; for that text itself, write $%s", noSuchParam(nameIn(use), slices.Sorted(maps.Keys(p))), use)
		}
		return value
	})
	return filled, err
}

func nameIn(use string) string { return strings.Trim(use, "${}") }

func noSuchParam(name string, names []string) string {
	if nearest := suggest.Nearest(name, names); nearest != "" {
		return fmt.Sprintf("there is no parameter %.60s (did you mean %s?)", name, nearest)
	}
	return fmt.Sprintf("there is no parameter %.60s (there are %s)", name, cmp.Or(strings.Join(names, ", "), "none"))
}

// checkVariable takes NAME=VALUE, which must not hide a parameter from the tasks.
func (p params) checkVariable(setting string) error {
	name, value, _ := strings.Cut(setting, "=")
	if _, isParam := p[name]; isParam && !strings.Contains(value, "${"+name+"}") {
		return fmt.Errorf("%s is a parameter, which tasks get as a variable already; give its default under params", name)
	}
	return nil
}

// usedIn returns the first ${NAME} of a parameter in some text, or "".
func (p params) usedIn(text string) string {
	if len(p) == 0 {
		return ""
	}
	for _, use := range paramUse().FindAllString(text, -1) {
		if _, known := p[nameIn(use)]; known && !strings.HasPrefix(use, "$$") {
			return use
		}
	}
	return ""
}
