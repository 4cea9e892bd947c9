package cli

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"example.com/jobtracker/internal/base/suggest"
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

// subcommandOnly refuses a word that names no subcommand, and looks for what was meant in the whole tree.
func subcommandOnly(command *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	var children []string
	elsewhere := ""
	for _, child := range command.Commands() {
		if child.IsAvailableCommand() {
			children = append(children, child.Name())
		}
	}
	consider := func(other *cobra.Command) {
		if elsewhere == "" && other != command && (other.Name() == args[0] || other.HasAlias(args[0]) || slices.Contains(other.SuggestFor, args[0])) {
			elsewhere = other.CommandPath()
		}
	}
	// Its own subcommands come first: "schedule rm" does not mean a job.
	walk(command, consider)
	walk(command.Root(), consider)
	if nearest := suggest.Nearest(args[0], children); elsewhere == "" && nearest != "" {
		elsewhere = command.CommandPath() + " " + nearest
	}
	if elsewhere != "" {
		return fmt.Errorf("unknown command %q; did you mean '%s'?", args[0], elsewhere)
	}
	return fmt.Errorf("unknown command %q", args[0])
}

func explainFlagError(command *cobra.Command, err error) error {
	var (
		unknown *pflag.NotExistError
		invalid *pflag.InvalidValueError
	)
	if errors.As(err, &invalid) {
		return fmt.Errorf("--%s: %w", invalid.GetFlag().Name, explainValue(invalid.GetFlag(), invalid.GetValue(), invalid.Unwrap()))
	}
	if !errors.As(err, &unknown) {
		return err
	}
	if command.HasSubCommands() && command.Flags().NArg() > 0 {
		return subcommandOnly(command, command.Flags().Args())
	}
	var names []string
	command.Flags().VisitAll(func(flag *pflag.Flag) {
		if !flag.Hidden {
			names = append(names, flag.Name)
		}
	})
	typed := unknown.GetSpecifiedShortnames()
	if typed == "" {
		typed = unknown.GetSpecifiedName()
	}
	// What follows the name, as in -env=PASS=x, may be a secret.
	message, _, _ := strings.Cut(err.Error(), "=")
	typed, _, _ = strings.Cut(typed, "=")
	if nearest := suggest.Nearest(typed, names); nearest != "" {
		return fmt.Errorf("%s; did you mean --%s?", message, nearest)
	}
	return errors.New(message)
}

// explainValue rewords the errors of pflag's own types, which speak of Go's functions.
func explainValue(flag *pflag.Flag, text string, err error) error {
	switch kind := flag.Value.Type(); {
	case !errors.Is(err, strconv.ErrSyntax) && !errors.Is(err, strconv.ErrRange):
		return err
	case kind == "bool":
		return fmt.Errorf("%q is neither true nor false", text)
	case strings.Contains(kind, "int"):
		return fmt.Errorf("%q is not a whole number within range", text)
	}
	return fmt.Errorf("%q is not a number", text)
}

// arguments accepts from least to most arguments, or any number more if most is negative.
func arguments(least, most int) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return fmt.Errorf("too few arguments; the form is: %s", command.UseLine())
		case most >= 0 && len(args) > most:
			return fmt.Errorf("unexpected argument %q; the form is: %s", args[most], command.UseLine())
		}
		return nil
	}
}
