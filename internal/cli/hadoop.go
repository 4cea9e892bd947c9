package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"example.com/jobtracker/internal/hadoop/hadoopcli"
)

func (a *app) hadoopCommand() *cobra.Command {
	run := func(ctx context.Context, args []string) int {
		return hadoopcli.Run(ctx, args, a.stdin, a.stdout, a.stderr, hadoopcli.Host{Jobtracker: a.runInner, Streaming: func(ctx context.Context, defaultFS string, args []string) int {
			// Tools read Hadoop's lines through a terminal too, so they get no bar.
			if err := a.stream(ctx, defaultFS, args, false); err != nil {
				return a.report(ctx, err)
			}
			return 0
		}})
	}
	command := &cobra.Command{
		Use:                "hadoop",
		Short:              "Stand in for the hadoop command: version, jar and fs",
		DisableFlagParsing: true,
		RunE:               func(command *cobra.Command, args []string) error { return exitWith(run(command.Context(), args)) },
	}
	command.SetHelpFunc(func(command *cobra.Command, _ []string) {
		hadoopcli.Run(context.Background(), []string{"--help"}, a.stdin, command.OutOrStdout(), command.OutOrStdout(), hadoopcli.Host{})
		fmt.Fprintln(command.OutOrStdout(), "\nExample:\n  jobtracker hadoop fs -ls s3://logs/2026")
	})
	return command
}

// runInner runs one command on behalf of another, which goes on owning the output.
func (a *app) runInner(ctx context.Context, args []string) int {
	root := a.rootCommand()
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetArgs(args)
	if err := root.ExecuteContext(ctx); err != nil {
		return a.report(ctx, err)
	}
	return 0
}
