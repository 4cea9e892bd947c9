package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"example.com/jobtracker/internal/base/terminal"
)

// connectionAnnotation marks the flags that every client command has, which help lists apart.
const connectionAnnotation = "connection"

func splitFlags(command *cobra.Command) (own, connection *pflag.FlagSet) {
	own, connection = &pflag.FlagSet{}, &pflag.FlagSet{}
	command.Flags().SortFlags = false
	command.Flags().VisitAll(func(flag *pflag.Flag) {
		switch _, shared := flag.Annotations[connectionAnnotation]; {
		case flag.Hidden, flag.Name == "help":
		case shared:
			connection.AddFlag(flag)
		default:
			own.AddFlag(flag)
		}
	})
	return own, connection
}

// printUsage follows a command's description in its help.
func printUsage(command *cobra.Command) error {
	screen := terminal.For(command.OutOrStdout())
	var sections []string
	add := func(title, body string) {
		if body != "" {
			sections = append(sections, screen.Paint(terminal.Bold, title)+"\n"+strings.TrimRight(body, "\n")+"\n")
		}
	}
	if command.HasAvailableSubCommands() {
		add("Usage:", "  "+command.CommandPath()+" COMMAND")
	} else {
		add("Usage:", "  "+command.UseLine())
	}
	add("Examples:", command.Example)
	for _, group := range append(command.Groups(), &cobra.Group{Title: "Commands:"}) {
		var list strings.Builder
		for _, child := range command.Commands() {
			if child.GroupID == group.ID && child.IsAvailableCommand() {
				fmt.Fprintf(&list, "  %-*s  %s\n", child.NamePadding(), child.Name(), child.Short)
			}
		}
		add(group.Title, list.String())
	}
	own, connection := splitFlags(command)
	add("Flags:", own.FlagUsagesWrapped(screen.Width))
	add("Common flags:", connection.FlagUsagesWrapped(screen.Width))
	_, err := fmt.Fprint(command.OutOrStdout(), strings.Join(sections, "\n"))
	return err
}
