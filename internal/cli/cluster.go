package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/terminal"
)

func (a *app) clusterCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "cluster",
		Short:   "Look after the servers: changes, upgrades, backups and recovery",
		Example: "  jobtracker cluster servers\n  jobtracker cluster transfer s2",
	}
	command.AddCommand(a.clusterServersCommand(), a.clusterTransferCommand(), a.clusterSnapshotCommand(),
		a.clusterAddCommand(), a.clusterRemoveCommand(), a.clusterReplaceCommand(), a.clusterUpgradeCommand(),
		a.clusterBackupCommand(), a.clusterVerifyCommand(), a.clusterRestoreCommand(), a.clusterRecoverCommand())
	return command
}

func (a *app) clusterServersCommand() *cobra.Command {
	var stale bool
	command := &cobra.Command{
		Use:     "servers",
		Short:   "List the servers with their roles and how far each has come",
		Example: "  jobtracker cluster servers",
		Args:    arguments(0, 0),
	}
	staleFlag(command, &stale)
	return a.clientCommand(command, func(ctx context.Context, c *client.Client, _ []string) error {
		status, err := statusOrStale(ctx, c, stale)
		if status == nil {
			return err
		}
		return errors.Join(err, a.printTable(plainList(status.GetServers()), serverTable(status.GetServers())))
	})
}

func serverTable(servers []*api.Server) *terminal.Table {
	table := terminal.NewTable("SERVER", "STATE", "ADDRESS", "VOTER", "TERM", "APPLIED", "VERSION", "PROBLEM")
	for _, s := range servers {
		voter := "no"
		if s.Voter {
			voter = "yes"
		}
		table.Row(s.Name, stateCell(s.State), s.Address, voter, unlessZero("%d", s.Term), unlessZero("%d", s.AppliedIndex), s.Version, s.Problem)
	}
	return table
}

func (a *app) clusterTransferCommand() *cobra.Command {
	return a.clientCommand(&cobra.Command{
		Use:               "transfer [SERVER]",
		Short:             "Hand leadership to a server, or to the one that is furthest along",
		Example:           "  jobtracker cluster transfer\n  jobtracker cluster transfer s2",
		Args:              arguments(0, 1),
		ValidArgsFunction: completeEach(a.completeWith(serverNames)),
	}, func(ctx context.Context, c *client.Client, args []string) error {
		if err := c.TransferLeadership(ctx, &api.TransferLeadershipRequest{To: strings.Join(args, "")}); err != nil {
			return err
		}
		status, err := c.Status(ctx, nil)
		if err != nil {
			return err
		}
		return a.result(object{{"leader", status.GetLeader()}}, "%s leads", status.GetLeader())
	})
}

func (a *app) clusterSnapshotCommand() *cobra.Command {
	return a.clientCommand(&cobra.Command{
		Use:               "snapshot [SERVER...]",
		Short:             "Make servers snapshot their state and compact their logs",
		Long:              "Make the servers named, or all of them in turn, snapshot their state and compact their logs.\nThey also do this by themselves.",
		Example:           "  jobtracker cluster snapshot\n  jobtracker cluster snapshot s1",
		ValidArgsFunction: a.completeWith(serverNames),
	}, func(ctx context.Context, c *client.Client, names []string) error {
		status, err := c.Status(ctx, &api.GetStatusRequest{Stale: true})
		if err != nil {
			return err
		}
		if err := checkServerNames(status, names...); err != nil {
			return err
		}
		var failures []error
		done := []string{}
		for _, server := range status.GetServers() {
			if len(names) > 0 && !slices.Contains(names, server.GetName()) {
				continue
			}
			if err := a.snapshot(ctx, server.GetAddress()); err != nil {
				failures = append(failures, fmt.Errorf("%s: %w", server.GetName(), err))
			} else {
				done = append(done, server.GetName())
			}
		}
		if len(done) > 0 {
			failures = append(failures, a.result(object{{"servers", done}}, "took a snapshot on %s", strings.Join(done, ", ")))
		}
		return errors.Join(failures...)
	})
}

func checkServerNames(status *api.GetStatusResponse, names ...string) error {
	known := namesOf(status.GetServers())
	for _, name := range names {
		if !slices.Contains(known, name) {
			return fmt.Errorf("there is no server %q; the servers are %s", name, strings.Join(known, ", "))
		}
	}
	return nil
}

func (a *app) snapshot(ctx context.Context, address string) error {
	c, err := a.connect(func(config *client.Config) { config.Servers, config.Pinned = []string{address}, true })
	if err != nil {
		return err
	}
	defer c.Close()
	return c.TakeSnapshot(ctx)
}
