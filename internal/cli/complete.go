package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/terminal"
)

// completeWith asks the cluster, briefly and quietly, since a shell waits for the answer.
func (a *app) completeWith(list func(context.Context, *client.Client) ([]string, error)) cobra.CompletionFunc {
	return func(command *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
		c, err := a.connect(func(config *client.Config) { config.OnTrouble = nil })
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		defer c.Close()
		ctx, cancel := context.WithTimeout(command.Context(), time.Second)
		defer cancel()
		words, _ := list(ctx, c)
		return words, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveKeepOrder
	}
}

// completeEach completes each argument by the function in its place.
func completeEach(functions ...cobra.CompletionFunc) cobra.CompletionFunc {
	return func(command *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) >= len(functions) {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return functions[len(args)](command, args, prefix)
	}
}

func completeWords(words ...string) cobra.CompletionFunc {
	return cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)
}

func completeFlag(command *cobra.Command, flag string, complete cobra.CompletionFunc) {
	cobra.CheckErr(command.RegisterFlagCompletionFunc(flag, complete))
}

func recentJobIDs(ctx context.Context, c *client.Client) ([]string, error) {
	jobs, _, err := collectJobs(ctx, c, &api.ListJobsRequest{}, 50)
	if err != nil {
		return nil, err
	}
	words := []string{"last\tyour newest job"}
	for _, job := range jobs {
		words = append(words, job.GetId()+"\t"+job.GetState().String()+" "+terminal.Line(job.GetName()))
	}
	return words, nil
}

func queueNames(ctx context.Context, c *client.Client) ([]string, error) {
	queues, err := c.Queues(ctx, nil)
	return namesOf(queues.GetQueues()), err
}

func nodeNames(ctx context.Context, c *client.Client) ([]string, error) {
	nodes, err := c.Nodes(ctx, nil)
	return namesOf(nodes), err
}

func serverNames(ctx context.Context, c *client.Client) ([]string, error) {
	status, err := c.Status(ctx, nil)
	return namesOf(status.GetServers()), err
}

func namesOf[T interface{ GetName() string }](things []T) []string {
	names := make([]string, len(things))
	for i, thing := range things {
		names[i] = terminal.Line(thing.GetName())
	}
	return names
}
