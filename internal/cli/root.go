package cli

import (
	"context"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/spf13/cobra"

	"example.com/jobtracker/api"
	"example.com/jobtracker/chaos"
	"example.com/jobtracker/internal/base/terminal"
	"example.com/jobtracker/internal/base/version"
	"example.com/jobtracker/internal/hadoop/hadoopcli"
	"example.com/jobtracker/internal/node/nodemanager"
	"example.com/jobtracker/internal/server/devcluster"
)

// app is what all commands share.
type app struct {
	stdin      io.Reader
	stdout     *checkedStdout
	stderr     io.Writer
	json       bool
	connection connection
	// progress is the one line of progress on stderr.
	progress *terminal.Progress
}

// Main runs a command line, whose first word is the program's name, and returns its exit status.
func Main(args []string) int {
	// This binary also runs as its own helpers, such as a node's supervisor. Those go no further.
	nodemanager.RunHelper()
	if devcluster.RunReaper(args) {
		return 0
	}
	if status, ran := chaos.RunHelper(args); ran {
		return status
	}
	// Commands stop cleanly on the first signal. A second one ends the process at once.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)
	a := &app{stdin: os.Stdin, stdout: &checkedStdout{file: os.Stdout}, stderr: os.Stderr, progress: terminal.NewProgress(os.Stderr)}
	return a.execute(ctx, append(hadoopcli.ArgsFor(filepath.Base(args[0])), args[1:]...))
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "jobtracker",
		Short: "Run commands, arrays and Hadoop Streaming jobs on a cluster with no single point of failure",
		Example: `  jobtracker dev                        # a cluster on this machine
  jobtracker run -- echo hello
  jobtracker submit --array 1-100 -- ./sweep.sh
  jobtracker job list`,
	}
	addGroup(root, "Run jobs:", a.runCommand(), a.submitCommand(), a.streamingCommand(), a.hadoopCommand(), a.yarnCommand(), a.jobCommand(), a.scheduleCommand())
	addGroup(root, "Look at a cluster:", a.statusCommand(), a.topCommand(), a.eventsCommand(), a.usageCommand())
	addGroup(root, "Operate a cluster:",
		a.devCommand(),
		a.initCommand(),
		a.serverCommand(),
		a.nodeManagerCommand(),
		a.tokenCommand(),
		a.credentialsCommand(),
		a.queueCommand(),
		a.nodeCommand(),
		a.clusterCommand(),
		a.doctorCommand(),
		a.benchCommand(),
		a.chaosCommand(),
	)
	addGroup(root, "Other:", a.versionCommand())
	root.SetCompletionCommandGroupID("Other:")
	root.AddCommand(a.manualCommand())
	return root
}

func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, command := range commands {
		command.GroupID = title
		root.AddCommand(command)
	}
}

func (a *app) versionCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "version",
		Short:   "Print this program's version",
		Example: "  jobtracker version",
		Args:    arguments(0, 0),
		RunE: func(*cobra.Command, []string) error {
			platform := runtime.GOOS + "/" + runtime.GOARCH
			return a.result(object{{"version", version.Version}, {"protocol", api.ProtocolVersion}, {"go", runtime.Version()}, {"platform", platform}},
				"jobtracker %s (protocol %d, %s, %s)", version.Version, api.ProtocolVersion, runtime.Version(), platform)
		},
	}
	a.jsonFlag(command.Flags())
	return command
}
