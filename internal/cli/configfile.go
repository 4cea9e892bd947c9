package cli

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"example.com/jobtracker/internal/cli/conffile"
)

// applyConfigFile sets flags from a YAML or JSON file whose keys are their names. The command line wins.
// A list sets a flag once for each item, and keys and values set it once for each KEY=VALUE.
func applyConfigFile(flags *pflag.FlagSet, path string) error {
	document, err := conffile.ReadFile(path)
	if err != nil {
		return err
	}
	readers := map[string]conffile.Reader{}
	flags.VisitAll(func(flag *pflag.Flag) {
		if isSetting(flag) {
			readers[flag.Name] = func(value *conffile.Node) error { return setFromFile(flag, value) }
		}
	})
	return document.Fields(readers)
}

func setFromFile(flag *pflag.Flag, value *conffile.Node) error {
	if flag.Changed {
		return nil
	}
	flag.Changed = true
	set := func(prefix string, value *conffile.Node) error {
		text, err := value.Text()
		if err != nil {
			return err
		}
		return setFromText(flag, prefix+strings.TrimSpace(text))
	}
	if _, many := flag.Value.(pflag.SliceValue); !many {
		return set("", value)
	}
	if value.IsMapping() && flag.Value.Type() == "stringArray" {
		return value.Each(func(entry conffile.Entry) error { return set(entry.Name()+"=", entry.Value) })
	}
	for _, item := range value.Items() {
		if err := set("", item); err != nil {
			return err
		}
	}
	return nil
}

// setFromText takes a value as people write it in a file or a variable, where no shell has been at it.
func setFromText(flag *pflag.Flag, text string) error {
	switch kind := flag.Value.Type(); {
	case strings.HasPrefix(text, "~/"):
		return fmt.Errorf("only a shell expands the ~ in %.60q; write the whole path", text)
	case kind == "bool":
		if truth, err := conffile.Bool(text); err == nil {
			text = strconv.FormatBool(truth)
		}
	case strings.HasPrefix(kind, "int"):
		// pflag would read 010 as octal, and refuse 3.0.
		if count, err := conffile.Count(text); err == nil {
			text = strconv.FormatInt(count, 10)
		}
	case kind == "stringSlice":
		text = strings.Join(strings.Fields(strings.ReplaceAll(text, ",", " ")), ",")
	}
	return explainValue(flag, text, flag.Value.Set(text))
}

// readFile reads a YAML or JSON file, or stdin for "-".
func (a *app) readFile(path string) (*conffile.Node, error) {
	if path == "-" {
		return conffile.Read("stdin", a.stdin)
	}
	return conffile.ReadFile(path)
}
