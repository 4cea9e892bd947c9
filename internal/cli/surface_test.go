package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"example.com/jobtracker/internal/cli/conffile"
	"example.com/jobtracker/internal/cli/jobfile"
	"example.com/jobtracker/internal/test/compat"
)

// A daemon's flags are also its config keys and variables.
func TestCommandsAndFlagsHold(t *testing.T) {
	var names []string
	visibleCommands(func(command *cobra.Command) {
		path := command.CommandPath()
		names = append(names, path)
		for _, alias := range command.Aliases {
			names = append(names, command.Parent().CommandPath()+" "+alias)
		}
		command.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			if flag.Hidden || flag.Name == "help" {
				return
			}
			value := map[bool]string{true: " VALUE"}[flag.NoOptDefVal == ""]
			if names = append(names, fmt.Sprintf("%s --%s%s", path, flag.Name, value)); flag.Shorthand != "" {
				names = append(names, fmt.Sprintf("%s -%s%s", path, flag.Shorthand, value))
			}
		})
	})
	compat.Hold(t, "commands", names)

	var keys []string
	for _, option := range jobfile.Options {
		keys = append(keys, option.Key)
	}
	for _, key := range []string{"command", "streaming", "params", "steps"} {
		document, err := conffile.Read("job.yaml", strings.NewReader(key+": x"))
		if err != nil {
			t.Fatal(err)
		}
		if _, err := jobfile.Decode(document, ""); err == nil || !strings.Contains(err.Error(), "unknown key") {
			keys = append(keys, key)
		}
	}
	compat.Hold(t, "job-file-keys", keys)
}
