package cli

import (
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"example.com/jobtracker/internal/conffile"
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
			readers[strings.ReplaceAll(flag.Name, "-", "_")] = func(value *conffile.Node) error { return setFromFile(flag, value) }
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
		if truth, err := conffile.Bool(text); err == nil && flag.Value.Type() == "bool" {
			text = strconv.FormatBool(truth)
		}
		return explainValue(flag, text, flag.Value.Set(prefix+strings.TrimSpace(text)))
	}
	if value.IsMapping() {
		entries, err := value.Entries()
		for _, entry := range entries {
			if err == nil {
				err = set(entry.Name()+"=", entry.Value)
			}
		}
		return err
	}
	for _, item := range value.Items() {
		if err := set("", item); err != nil {
			return err
		}
	}
	return nil
}
