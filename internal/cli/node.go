package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/base/terminal"
	"example.com/jobtracker/internal/model/describe"
)

const drainPoll = 200 * time.Millisecond

func (a *app) nodeCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "node",
		Aliases: []string{"nodes"},
		Short:   "List, show, revoke, drain and resume nodes",
		Example: "  jobtracker node list\n  jobtracker node drain n1 --deadline 10m",
	}
	command.AddCommand(a.nodeListCommand(), a.nodeShowCommand(), a.nodeDrainCommand(), a.nodeResumeCommand(), a.nodeRevokeCommand(), a.nodeForgetCommand())
	return command
}

func (a *app) nodeListCommand() *cobra.Command {
	var stale bool
	command := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List nodes with their state, use, labels and how they enforce limits",
		Example: "  jobtracker node list",
		Args:    arguments(0, 0),
	}
	staleFlag(command, &stale)
	return a.clientCommand(command, func(ctx context.Context, c *client.Client, _ []string) error {
		return a.showNodes(ctx, c, stale, func(nodes []*api.Node) error {
			switch {
			case a.json:
				return writeJSON(a.stdout, plainList(nodes))
			case len(nodes) == 0:
				a.notef("no node has joined; see 'jobtracker nodemanager --help'")
				return nil
			}
			return nodeTableWith(nodes, hostCellsOf).Print(a.stdout)
		})
	})
}

// nodeTable leaves out the hosts' usage, for the commands that show much else.
func nodeTable(nodes []*api.Node) *terminal.Table {
	return nodeTableWith(nodes, func(*api.Node) hostCells { return hostCells{} })
}

func nodeTableWith(nodes []*api.Node, hostOf func(*api.Node) hostCells) *terminal.Table {
	table := terminal.NewTable("NODE", "STATE", "ADDRESS", "TASKS", "CPUS", "MEMORY", "GPUS", "COUNTS", "LOAD", "FREE MEMORY", "FREE DISK", "MEASURED", "LIMITS", "ONLY USERS", "LABELS", "REASON")
	for _, node := range nodes {
		used, capacity := node.GetUsed(), node.GetCapacity()
		labels := maps.Clone(node.GetLabels())
		delete(labels, "name")
		host := hostOf(node)
		table.Row(node.GetName(), stateCell(node.GetState()), node.GetAddress(), node.GetRunning(), cpuUse(used, capacity), memoryUse(used, capacity),
			gpuUse(used, capacity), countUse(used.GetCounts(), capacity.GetCounts()), host.load, host.memory, host.disk, host.measured,
			node.GetEnforcement(), strings.Join(node.GetOnlyUsers(), ","), pairs(labels), node.GetReason())
	}
	return table
}

func (a *app) nodeShowCommand() *cobra.Command {
	var stale bool
	command := &cobra.Command{
		Use:               "show NODE",
		Short:             "Show a node, with whose jobs it takes and what its node manager can do",
		Example:           "  jobtracker node show n1",
		Args:              arguments(1, 1),
		ValidArgsFunction: completeEach(a.completeWith(nodeNames)),
	}
	staleFlag(command, &stale)
	return a.clientCommand(command, func(ctx context.Context, c *client.Client, args []string) error {
		return a.showNodes(ctx, c, stale, func(nodes []*api.Node) error {
			i := slices.IndexFunc(nodes, func(node *api.Node) bool { return node.GetName() == args[0] })
			if i < 0 {
				return &client.Error{Reason: api.Error_NOT_FOUND, Message: fmt.Sprintf("node %.64q does not exist; `jobtracker node list` shows those that do", args[0])}
			} else if a.json {
				return writeJSON(a.stdout, plain(nodes[i]))
			}
			return nodeDetails(nodes[i]).Print(a.stdout)
		})
	})
}

func nodeDetails(node *api.Node) *terminal.Table {
	used, capacity, users := node.GetUsed(), node.GetCapacity(), "all"
	if len(node.GetOnlyUsers()) > 0 {
		users = "only " + strings.Join(node.GetOnlyUsers(), ", ")
	}
	table, host := terminal.NewTable(), hostCellsOf(node)
	table.Row("Node", node.GetName())
	table.Row("State", stateCell(node.GetState()))
	for _, row := range [][2]string{
		{"Reason", node.GetReason()}, {"Address", node.GetAddress()}, {"Users", users}, {"Tasks", fmt.Sprint(node.GetRunning())},
		{"CPUs", cpuUse(used, capacity)}, {"Memory", memoryUse(used, capacity)}, {"GPUs", gpuUse(used, capacity)},
		{"Counts", countUse(used.GetCounts(), capacity.GetCounts())},
		{"Load", host.load}, {"Free memory", host.memory}, {"Free disk", host.disk}, {"Measured", host.measured},
		{"Limits", node.GetEnforcement()}, {"Labels", pairs(node.GetLabels())},
		{"Version", node.GetVersion()}, {"Abilities", strings.Join(node.GetAbilities(), ", ")},
	} {
		if row[1] != "" {
			table.Row(row[0], row[1])
		}
	}
	return table
}

func countUse(used, capacity map[string]int64) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(capacity)) {
		parts = append(parts, fmt.Sprintf("%s %d/%d", name, used[name], capacity[name]))
	}
	return strings.Join(parts, ", ")
}

func (a *app) nodeDrainCommand() *cobra.Command {
	var (
		deadline time.Duration
		reason   string
		noWait   bool
	)
	command := &cobra.Command{
		Use:   "drain NODE",
		Short: "Give a node no more tasks, and wait until none runs there",
		Long: `Give a node no more tasks, and wait until none runs there.
Tasks that still run at the deadline are stopped and start elsewhere, at no cost in retries.`,
		Example:           "  jobtracker node drain n1\n  jobtracker node drain n1 --deadline 10m --reason 'kernel update'",
		Args:              arguments(1, 1),
		ValidArgsFunction: completeEach(a.completeWith(nodeNames)),
	}
	command.Flags().Var(durationValue(&deadline), "deadline", "stop the tasks that are left after this long; 0 is now (default: let them end)")
	command.Flags().StringVar(&reason, "reason", "", "`TEXT` to show in the list of nodes")
	command.Flags().BoolVar(&noWait, "no-wait", false, "return once the drain has begun")
	return a.clientCommand(command, func(ctx context.Context, c *client.Client, args []string) error {
		request := &api.DrainNodeRequest{Name: args[0], Reason: reason}
		if command.Flags().Changed("deadline") {
			request.Deadline = durationpb.New(deadline)
		}
		node, err := c.DrainNode(ctx, request)
		if err == nil && !noWait {
			node, err = a.awaitDrained(ctx, c, node)
		}
		if err != nil {
			return err
		}
		return a.result(node, "%s is %s", node.GetName(), node.GetState())
	})
}

func (a *app) awaitDrained(ctx context.Context, c *client.Client, node *api.Node) (*api.Node, error) {
	total := node.GetRunning()
	for node.GetRunning() > 0 && node.GetState() != "ready" {
		a.progress.Show(terminal.Step{
			Label: "draining " + node.GetName(), Done: float64(total - node.GetRunning()), Total: float64(total), Detail: describe.Plural(node.GetRunning(), "task") + " left",
		})
		if !loop.Sleep(ctx, drainPoll) {
			return nil, withStatus(exitInterrupted, fmt.Errorf("interrupted; %[1]s is still draining\n  undo it: jobtracker node resume %[1]s", node.GetName()))
		}
		nodes, err := c.Nodes(ctx, nil)
		if errors.Is(err, client.ErrTryAgain) || ctx.Err() != nil {
			continue
		}
		if err != nil {
			return nil, err
		}
		i := slices.IndexFunc(nodes, func(other *api.Node) bool { return other.GetId() == node.GetId() })
		if i < 0 {
			return nil, fmt.Errorf("%s is no longer in the cluster", node.GetName())
		}
		node = nodes[i]
	}
	if node.GetState() == "ready" {
		return nil, fmt.Errorf("%s was resumed before it had drained", node.GetName())
	}
	return node, nil
}

func (a *app) nodeResumeCommand() *cobra.Command {
	return a.clientCommand(&cobra.Command{
		Use:               "resume NODE",
		Short:             "Return a drained or quarantined node to work",
		Example:           "  jobtracker node resume n1",
		Args:              arguments(1, 1),
		ValidArgsFunction: completeEach(a.completeWith(nodeNames)),
		SuggestFor:        []string{"undrain", "uncordon"},
	}, func(ctx context.Context, c *client.Client, args []string) error {
		node, err := c.ResumeNode(ctx, &api.ResumeNodeRequest{Name: args[0]})
		if err != nil {
			return err
		}
		return a.result(node, "%s is %s", node.GetName(), node.GetState())
	})
}

func (a *app) nodeRevokeCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "revoke NODE",
		Short: "Shut a node's key out at once and for good, and start its tasks elsewhere",
		Long: `Shut a node's key out at once and for good, and start its tasks elsewhere.
If the host may be in other hands, rotate too: it has the gossip key, and perhaps the enrolment credential.`,
		Example:           "  jobtracker node revoke n1",
		Args:              arguments(1, 1),
		ValidArgsFunction: completeEach(a.completeWith(nodeNames)),
	}
	return a.clientCommand(command, func(ctx context.Context, c *client.Client, args []string) error {
		if err := c.RevokeNode(ctx, &api.RevokeNodeRequest{Name: args[0]}); err != nil {
			return err
		}
		return a.result(object{{"name", args[0]}, {"state", "revoked"}}, "%s is revoked", args[0])
	})
}

func (a *app) nodeForgetCommand() *cobra.Command {
	return a.clientCommand(&cobra.Command{
		Use:               "forget NODE",
		Short:             "Drop a node that is lost or has left from the list",
		Long:              "Drop a node that is lost or has left from the list, as happens by itself after 7 days.\nIf its node manager starts again, it joins anew.",
		Example:           "  jobtracker node forget n7",
		Args:              arguments(1, 1),
		ValidArgsFunction: completeEach(a.completeWith(nodeNames)),
	}, func(ctx context.Context, c *client.Client, args []string) error {
		if err := c.ForgetNode(ctx, &api.ForgetNodeRequest{Name: args[0]}); err != nil {
			return err
		}
		return a.result(object{{"name", args[0]}, {"state", "forgotten"}}, "forgot %s", args[0])
	})
}
