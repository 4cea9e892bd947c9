package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"example.com/jobtracker/client"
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

	began := false // an error before any command's own code has run is wrong usage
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
		own := args
		if i := slices.Index(args, "--"); i >= 0 {
			own = args[:i]
		}
		a.json = a.json || slices.Contains(own, "--json")
		err = usageError("%w\nSee '%s --help'.", err, command.CommandPath())
	}
	if err = a.stdout.finish(err); err == nil {
		return 0
	}
	return a.report(ctx, err)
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
		status = exit.status
		if exit.err == nil {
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
