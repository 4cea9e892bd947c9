package cli

import (
	"errors"
	"math/rand/v2"
	"os"
	"time"

	"github.com/spf13/cobra"

	"example.com/jobtracker/chaos"
	"example.com/jobtracker/internal/base/terminal"
)

func (a *app) chaosCommand() *cobra.Command {
	config := chaos.Config{Duration: time.Minute}
	command := &cobra.Command{
		Use:   "chaos",
		Short: "Break a throwaway cluster, and check that its guarantees hold",
		Long: `Start a cluster of this program on loopback, keep it busy, and kill, pause, partition and starve its
members. Then judge all that clients and tasks saw. It needs no root, and touches no other cluster.

The exit status is 0 only if no guarantee was broken.`,
		Example: `  jobtracker chaos
  jobtracker chaos --duration 5m --servers 5 --seed 7 --report chaos-7
  jobtracker chaos --faults kill-leader,network --json`,
		Args: subcommandOnly,
		RunE: func(command *cobra.Command, _ []string) (err error) {
			if !command.Flags().Changed("seed") {
				config.Seed = rand.Uint64N(1_000_000)
			}
			if err := config.Check(); err != nil {
				return usageError("%w", err)
			}
			if config.Binary, err = os.Executable(); err != nil {
				return err
			}
			config.OnProgress = func(p chaos.Progress) {
				a.progress.Show(terminal.Step{Label: p.Phase, Done: p.Done.Seconds(), Total: p.Total.Seconds(), Detail: p.Detail})
			}
			return a.showVerdict(chaos.Run(command.Context(), config))
		},
	}
	flags := command.Flags()
	flags.Var(durationValue(&config.Duration), "duration", "how long faults go on, up to 15m")
	flags.Uint64Var(&config.Seed, "seed", 0, "the `NUMBER` that decides the plan of faults (default: a random one)")
	flags.IntVar(&config.Servers, "servers", 3, "start `N` servers: 3 or 5")
	flags.IntVar(&config.Nodes, "nodes", 3, "start `N` node managers, up to 16")
	flags.StringSliceVar(&config.Faults, "faults", nil, "a comma `LIST` of kinds or classes of fault, or none (default: all)")
	flags.BoolVar(&config.Insecure, "insecure", false, "run the cluster with no TLS or tokens")
	flags.StringVar(&config.Report, "report", "", "write the history, an HTML timeline and the members' logs to this `DIR`")
	a.jsonFlag(flags)
	command.AddCommand(a.chaosJudgeCommand(), a.chaosFaultsCommand())
	return command
}

func (a *app) chaosJudgeCommand() *cobra.Command {
	var report string
	command := &cobra.Command{
		Use:     "judge REPORT",
		Short:   "Judge a saved history again",
		Example: "  jobtracker chaos judge chaos-7",
		Args:    arguments(1, 1),
		RunE:    func(_ *cobra.Command, args []string) error { return a.showVerdict(chaos.Judge(args[0], report)) },
	}
	command.Flags().StringVar(&report, "report", "", "write the verdict and an HTML timeline to this `DIR`")
	a.jsonFlag(command.Flags())
	return command
}

func (a *app) chaosFaultsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "faults",
		Short:   "List the kinds of fault",
		Example: "  jobtracker chaos faults",
		Args:    arguments(0, 0),
		RunE: func(*cobra.Command, []string) error {
			table := terminal.NewTable("KIND", "CLASS", "WHAT IT DOES")
			for _, kind := range chaos.FaultKinds() {
				table.Row(kind.Name, kind.Class, kind.Does)
			}
			return a.printTable(chaos.FaultKinds(), table)
		},
	}
	a.jsonFlag(command.Flags())
	return command
}

// showVerdict prints a verdict even if its report could not be written.
func (a *app) showVerdict(verdict *chaos.Verdict, err error) error {
	a.progress.Clear()
	switch {
	case verdict == nil:
		return err
	case a.json:
		err = errors.Join(err, writeJSON(a.stdout, verdict))
	default:
		err = errors.Join(err, verdict.WriteText(a.stdout))
	}
	if err == nil && !verdict.Passed {
		return exitWith(exitFailed)
	}
	return err
}
