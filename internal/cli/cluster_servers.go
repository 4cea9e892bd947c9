package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/base/terminal"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/model/describe"
)

const (
	joinPoll = 100 * time.Millisecond
	// defaultJoinWait leaves time to start the server by hand, and for it to copy the log and the store.
	defaultJoinWait = 30 * time.Minute
)

func joinWaitFlag(command *cobra.Command, wait *time.Duration) {
	*wait = defaultJoinWait
	command.Flags().Var(durationValue(wait), "timeout", "how long to wait for the new server's vote")
}

func (a *app) clusterAddCommand() *cobra.Command {
	var wait time.Duration
	command := &cobra.Command{
		Use:   "add NAME",
		Short: "Say how to start a new server, and wait until it has caught up and votes",
		Long: `Say how to start a new server, and wait until it has caught up and votes.

A server joins by being started with an empty data folder and --join. It has no vote
until it holds the log and its copies of the store, so adding one never costs the quorum.`,
		Example: "  jobtracker cluster add s4",
		Args:    arguments(1, 1),
	}
	joinWaitFlag(command, &wait)
	return a.clientCommand(command, func(ctx context.Context, c *client.Client, args []string) error {
		if err := a.awaitVoter(ctx, c, args[0], wait); err != nil {
			return err
		}
		return a.reportServers(ctx, c, args[0]+" votes")
	})
}

func (a *app) clusterRemoveCommand() *cobra.Command {
	return a.clientCommand(&cobra.Command{
		Use:   "remove SERVER",
		Short: "Take a server out for good, unless that would cost the quorum",
		Long: `Take a server out for good, unless the servers that remain and answer would be no majority.
A leader hands over first. Stop the server afterwards; it rejoins only with an empty data folder.`,
		Example:           "  jobtracker cluster remove s3",
		Args:              arguments(1, 1),
		ValidArgsFunction: completeEach(a.completeWith(serverNames)),
	}, func(ctx context.Context, c *client.Client, args []string) error {
		if err := c.RemoveServer(ctx, &api.RemoveServerRequest{Name: args[0]}); err != nil {
			return err
		}
		return a.reportServers(ctx, c, "removed "+args[0])
	})
}

func (a *app) clusterReplaceCommand() *cobra.Command {
	var wait time.Duration
	command := &cobra.Command{
		Use:   "replace OLD [NEW]",
		Short: "Wait until a new server votes, then remove the old one",
		Long: `Say how to start a new server, wait until it votes, and then remove the old one.
Without NEW, the new server takes the old one's name, which must be stopped first.`,
		Example:           "  jobtracker cluster replace s2\n  jobtracker cluster replace s2 s4",
		Args:              arguments(1, 2),
		ValidArgsFunction: completeEach(a.completeWith(serverNames)),
	}
	joinWaitFlag(command, &wait)
	return a.clientCommand(command, func(ctx context.Context, c *client.Client, args []string) error {
		old, successor := args[0], args[len(args)-1]
		status, err := c.Status(ctx, nil)
		if err != nil {
			return err
		}
		if err := checkServerNames(status, old); err != nil {
			return err
		}
		if err := a.awaitVoter(ctx, c, successor, wait); err != nil {
			return err
		}
		if successor == old {
			return a.reportServers(ctx, c, "the "+old+" that now runs votes")
		}
		// A successor at the same address has displaced it already.
		if err := c.RemoveServer(ctx, &api.RemoveServerRequest{Name: old}); err != nil && !errors.Is(err, client.ErrNotFound) {
			return err
		}
		return a.reportServers(ctx, c, successor+" has replaced "+old)
	})
}

// awaitVoter returns once one server has the name, and that one answers and votes.
// While a server is being replaced under its own name, two have it.
func (a *app) awaitVoter(ctx context.Context, c *client.Client, name string, wait time.Duration) error {
	deadline, explained := time.Now().Add(wait), false
	for {
		status, err := c.Status(ctx, nil)
		if err != nil {
			return err
		}
		var (
			withName       int
			server, leader *api.Server
			addresses      []string
		)
		for _, s := range status.Servers {
			if s.Name == name {
				withName++
			}
			if s.State == "leader" {
				leader = s
			}
			switch {
			case s.State == "unreachable":
			case s.Name == name:
				server = s
			default:
				addresses = append(addresses, s.Address)
			}
		}
		step := terminal.Step{Label: "waiting for " + name + " to start"}
		switch {
		case withName == 1 && server.GetVoter():
			return nil
		case server != nil:
			step = terminal.Step{Label: name + " is catching up", Done: float64(server.AppliedIndex), Total: float64(leader.GetAppliedIndex()), Detail: server.Problem}
		case !explained:
			explained = true
			a.notef("on the new host, with an empty data folder and the servers' credentials, run:\n  jobtracker server --name %s --data-dir DIR --credentials DIR --listen HOST:8021 --join %s",
				name, strings.Join(addresses, ","))
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("%s has no vote after %s; its log says what it waits for", name, units.Duration(wait))
		}
		a.progress.Show(step)
		if !loop.Sleep(ctx, joinPoll) {
			return ctx.Err()
		}
	}
}

func (a *app) reportServers(ctx context.Context, c *client.Client, done string) error {
	status, err := c.Status(ctx, nil)
	if err != nil {
		return fmt.Errorf("%s, but then: %w", done, err)
	}
	return a.result(object{{"servers", plainList(status.Servers)}, {"failures_tolerated", status.FailuresTolerated}},
		"%s; the cluster has %s, and can lose %d", done, describe.Plural(len(status.Servers), "server"), status.FailuresTolerated)
}

func (a *app) clusterUpgradeCommand() *cobra.Command {
	var finalize bool
	command := &cobra.Command{
		Use:   "upgrade",
		Short: "Show how far a rolling upgrade has come, or finalize it",
		Long: `Show how far a rolling upgrade has come, or finalize it.

Servers write the log and snapshots at the cluster's version, so each can go back to
its old release until --finalize raises that. It is refused until every voter answers
and understands the new version. Take a backup first.`,
		Example: "  jobtracker cluster upgrade\n  jobtracker cluster upgrade --finalize",
		Args:    arguments(0, 0),
	}
	command.Flags().BoolVar(&finalize, "finalize", false, "raise the cluster's version; older servers cannot run in it afterwards")
	return a.clientCommand(command, func(ctx context.Context, c *client.Client, _ []string) error {
		ask := c.UpgradeStatus
		if finalize {
			ask = c.FinalizeUpgrade
		}
		upgrade, err := ask(ctx)
		if err != nil {
			return err
		} else if a.json {
			return writeJSON(a.stdout, upgrade)
		}
		table := terminal.NewTable("SERVER", "RELEASE", "UNDERSTANDS")
		for _, s := range upgrade.Servers {
			table.Row(s.Name, s.Version, cmp.Or(unlessZero("version %d", s.MaxClusterVersion), "no answer"))
		}
		if err := table.Print(a.stdout); err != nil {
			return err
		}
		if nodes := upgrade.OutdatedNodes; len(nodes) > 0 {
			fmt.Fprintf(a.stdout, "%s still on an older release, and from version %d on only jobs that such a node understands go there: %s\n",
				describe.Plural(len(nodes), "node"), upgrade.NewestVersion, terminal.Line(units.Cut(strings.Join(nodes, ", "), 1000)))
		}
		next := "there is nothing to finalize"
		if len(upgrade.Obstacles) > 0 {
			next = strings.Join(upgrade.Obstacles, "; ")
		} else if upgrade.NewestVersion > upgrade.ClusterVersion {
			next = fmt.Sprintf("--finalize raises it to %d, and until then any server can go back", upgrade.NewestVersion)
		} else if finalize {
			next = "the upgrade is complete"
		}
		return a.result(nil, "the cluster is at version %d; %s", upgrade.ClusterVersion, next)
	})
}
