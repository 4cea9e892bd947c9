package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/terminal"
	"example.com/jobtracker/internal/cli/queuefile"
	"example.com/jobtracker/internal/model/describe"
)

func (a *app) queueCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "queue",
		Aliases: []string{"queues"},
		Short:   "List and configure queues",
		Example: "  jobtracker queue list\n  jobtracker queue apply -f queues.yaml --dry-run",
	}
	command.AddCommand(a.queueListCommand(), a.queueApplyCommand())
	return command
}

func (a *app) queueListCommand() *cobra.Command {
	var asFile, users, stale bool
	command := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List the queue tree with its limits and use",
		Example: "  jobtracker queue list --users\n  jobtracker queue list --yaml > queues.yaml",
		Args:    arguments(0, 0),
	}
	command.Flags().BoolVar(&users, "users", false, "also show each user's part")
	command.Flags().BoolVar(&asFile, "yaml", false, "print the configuration as a file for 'queue apply'")
	staleFlag(command, &stale)
	return a.clientCommand(command, func(ctx context.Context, c *client.Client, _ []string) error {
		if asFile && a.json {
			return usageError("give either --yaml or --json")
		}
		list, err := c.Queues(ctx, &api.ListQueuesRequest{Stale: stale})
		switch {
		case err != nil:
			return err
		case a.json:
			return writeJSON(a.stdout, list)
		case asFile:
			config := &api.QueueConfig{Counts: list.GetCounts()}
			for _, queue := range list.GetQueues() {
				config.Queues = append(config.Queues, queue.GetConfig())
			}
			return queuefile.Write(a.stdout, config)
		}
		if err := queueTable(list.GetQueues(), users).Print(a.stdout); err != nil || len(list.GetCounts()) == 0 {
			return err
		}
		_, err = fmt.Fprintf(a.stdout, "\nCluster-wide counts in use: %s\n", terminal.Line(countUse(list.GetCountsUsed(), list.GetCounts())))
		return err
	})
}

func queueTable(queues []*api.QueueStatus, users bool) *terminal.Table {
	children := map[string][]*api.QueueStatus{}
	for _, queue := range queues {
		children[queue.GetConfig().GetParent()] = append(children[queue.GetConfig().GetParent()], queue)
	}
	table := terminal.NewTable("QUEUE", "STATE", "WEIGHT", "GUARANTEE", "MAX", "RUNNING", "WAITING", "SHARE", "USED")
	var addBelow func(parent, indent string)
	addBelow = func(parent, indent string) {
		for _, queue := range children[parent] {
			config := queue.GetConfig()
			table.Row(indent+queue.GetName(), stateCell(queue.GetState()), describe.Number(cmp.Or(config.GetWeight(), 1)), describeShare(config.GetGuarantee()),
				describeShare(config.GetMax()), queue.GetRunningJobs(), queue.GetWaitingJobs(), describe.Percent(queue.GetDominantShare()), describe.Resources(queue.GetUsed()))
			if users && len(children[queue.GetName()]) == 0 {
				for _, user := range queue.GetUsers() {
					table.Row(terminal.Cell{Text: indent + "  user " + user.GetUser(), Colour: terminal.Dim}, "", "", "", "",
						user.GetRunningJobs(), user.GetWaitingJobs(), "", describe.Resources(user.GetUsed()))
				}
			}
			addBelow(queue.GetName(), indent+"  ")
		}
	}
	addBelow("", "")
	return table
}

func describeShare(share *api.Share) string {
	if share.GetPercent() > 0 {
		return describe.Number(share.GetPercent()) + "%"
	}
	return describe.Resources(share.GetResources())
}

func (a *app) queueApplyCommand() *cobra.Command {
	var (
		path    string
		request api.ApplyQueuesRequest
	)
	command := &cobra.Command{
		Use:     "apply -f FILE",
		Short:   "Replace the whole queue configuration, and print what changed",
		Long:    "Replace the whole queue configuration at once, and print what changed. A queue that has jobs cannot be dropped.",
		Example: "  jobtracker queue list --yaml > queues.yaml\n  jobtracker queue apply -f queues.yaml --dry-run\n  jobtracker queue apply -f queues.yaml",
		Args:    arguments(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			if path == "" {
				return usageError("name the queue file with -f; 'jobtracker queue list --yaml' prints the present one")
			}
			document, err := a.readFile(path)
			if err != nil {
				return err
			}
			if request.Config, err = queuefile.Decode(document); err != nil {
				return err
			}
			c, err := a.connect()
			if err != nil {
				return err
			}
			defer c.Close()
			response, err := c.ApplyQueues(command.Context(), &request)
			if err != nil {
				return err
			}
			return a.printChanges(response, request.DryRun)
		},
	}
	command.Flags().VarP((*fileValue)(&path), "file", "f", "the queue `FILE`, in YAML or JSON, or - for stdin")
	command.Flags().BoolVar(&request.DryRun, "dry-run", false, "check the file and print the difference, but change nothing")
	a.connectionFlags(command.Flags())
	return command
}

func (a *app) printChanges(response *api.ApplyQueuesResponse, dryRun bool) error {
	if a.json {
		return writeJSON(a.stdout, append(plain(response).(object), member{"dry_run", dryRun}))
	}
	colours := map[string]terminal.Colour{"+": terminal.Green, "-": terminal.Red, "~": terminal.Yellow}
	table := terminal.NewTable()
	for _, change := range response.GetChanges() {
		sign, _, _ := strings.Cut(change, " ")
		table.Row(terminal.Cell{Text: change, Colour: colours[sign]})
	}
	err := table.Print(a.stdout)
	switch {
	case len(response.GetChanges()) == 0:
		a.notef("the queues are as the file says already")
	case dryRun:
		a.notef("this was a dry run; nothing has changed")
	}
	return err
}
