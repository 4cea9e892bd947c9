package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/suggest"
	"example.com/jobtracker/internal/base/terminal"
)

const (
	exitFailed      = 1
	exitUsage       = 2
	exitInterrupted = 130
)

// exitError ends the process with a status. Without err, all has been said already.
type exitError struct {
	status int
	err    error
	usage  bool
}

func (e *exitError) Error() string {
	if e.err == nil {
		return fmt.Sprintf("exit status %d", e.status)
	}
	return e.err.Error()
}

func (e *exitError) Unwrap() error { return e.err }

// exitWith ends the process with a status and no message.
func exitWith(status int) error {
	if status == 0 {
		return nil
	}
	return &exitError{status: status}
}

// withStatus ends the process with a status and an error.
func withStatus(status int, err error) error { return &exitError{status: status, err: err} }

// usageError is wrong usage, which exits with status 2.
func usageError(format string, args ...any) error {
	return &exitError{status: exitUsage, err: fmt.Errorf(format, args...), usage: true}
}

func init() { cobra.EnableCommandSorting = false }

func (a *app) execute(ctx context.Context, args []string) int {
	root := a.rootCommand()
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetArgs(args)
	root.SetIn(a.stdin)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	root.SetUsageFunc(printUsage)
	root.SetFlagErrorFunc(explainFlagError)
	// So that "--json status" is not read as a flag with a value.
	root.Flags().Bool("json", false, "")
	root.Flags().Lookup("json").Hidden = true

	began := false
	walk(root, func(command *cobra.Command) {
		if command.HasSubCommands() && !command.Runnable() {
			command.Args, command.RunE = subcommandOnly, func(command *cobra.Command, _ []string) error { return command.Help() }
		}
		command.Flags().SortFlags = false
		if run := command.RunE; run != nil {
			command.RunE = func(command *cobra.Command, args []string) error {
				began = true
				return run(command, args)
			}
		}
	})
	command, err := root.ExecuteContextC(ctx)
	a.progress.Clear()
	if err != nil && !began && a.stdout.failed.Load() == nil {
		// Parsing may have stopped before it came to the flag.
		own, _, _ := cutAt(args, "--")
		a.json = a.json || slices.Contains(own, "--json")
		err = usageError("%w\nSee '%s --help'.", err, command.CommandPath())
	}
	if err = a.stdout.finish(err); err == nil {
		return 0
	}
	return a.report(ctx, err)
}

func cutAt(args []string, separator string) (before, after []string, found bool) {
	if i := slices.Index(args, separator); i >= 0 {
		return args[:i], args[i+1:], true
	}
	return args, nil, false
}

func walk(command *cobra.Command, visit func(*cobra.Command)) {
	visit(command)
	for _, child := range command.Commands() {
		walk(child, visit)
	}
}

// report prints an error and returns the exit status for it.
func (a *app) report(ctx context.Context, err error) int {
	status, reason := exitFailed, "FAILED"
	var (
		exit    *exitError
		refusal *client.Error
	)
	switch {
	case errors.As(err, &exit):
		if status = exit.status; exit.err == nil {
			return status
		}
		if exit.usage {
			reason = "USAGE"
		}
	case ctx.Err() != nil && errors.Is(err, context.Canceled):
		status, reason = exitInterrupted, "INTERRUPTED"
		if !errors.Is(err, client.ErrOutcomeUnknown) {
			err = errors.New("interrupted")
		}
	}
	if errors.As(err, &refusal) {
		reason = refusal.Reason.String()
	}
	if a.json {
		_ = writeJSONLine(a.stderr, object{{"error", object{{"reason", reason}, {"message", err.Error()}}}})
	} else {
		fmt.Fprintf(a.stderr, "%s %s\n", terminal.For(a.stderr).Paint(terminal.Red, "jobtracker:"), terminal.Lines(err.Error()))
	}
	return status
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
	walk(command.Root(), func(other *cobra.Command) {
		if elsewhere == "" && other != command && (other.Name() == args[0] || other.HasAlias(args[0]) || slices.Contains(other.SuggestFor, args[0])) {
			elsewhere = other.CommandPath()
		}
	})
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
