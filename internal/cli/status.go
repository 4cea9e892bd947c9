package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/terminal"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/daemon/pki"
	"example.com/jobtracker/internal/model/describe"
)

// statusRetryFor is short, because this is what people type when something is wrong.
const statusRetryFor = 2 * time.Second

// quickAndQuiet is for commands that show the trouble themselves.
func quickAndQuiet(config *client.Config) {
	config.RetryFor, config.OnTrouble = cmp.Or(config.RetryFor, statusRetryFor), nil
}

func (a *app) statusCommand() *cobra.Command {
	var stale bool
	command := &cobra.Command{
		Use:   "status",
		Short: "Show the leader, servers, nodes, job counts and the store",
		Long: `Show the leader, servers, nodes, job counts and the store, with your share of it, and your schedules that are
in trouble; an admin sees everybody's. Such warnings leave the exit status at 0.
With no quorum, it shows what one server last knew, says so, and exits 1.`,
		Example: "  jobtracker status\n  jobtracker status --json",
		Args:    arguments(0, 0),
	}
	staleFlag(command, &stale)
	return a.clientCommand(command, func(ctx context.Context, c *client.Client, _ []string) (err error) {
		status, trouble := statusOrStale(ctx, c, stale)
		switch {
		case status == nil:
			return trouble
		case a.json:
			err = writeJSON(a.stdout, append(plain(status).(object), member{"stale", stale || trouble != nil}))
		default:
			screen := terminal.For(a.stdout)
			sections := []string{summaryTable(status, stale || trouble != nil).Render(screen, 0), serverTable(status.GetServers()).Render(screen, 0)}
			if len(status.GetNodes()) > 0 {
				sections = append(sections, nodeTable(status.GetNodes()).Render(screen, 0))
			}
			if store := status.GetStore(); store != nil {
				sections = append(sections, storeUserTable(store).Render(screen, 0))
			}
			if findings := status.GetStore().GetFindings(); len(findings) > 0 {
				sections = append(sections, renderFindings(screen, findings))
			}
			if troubles := status.GetSchedules().GetTroubles(); len(troubles) > 0 {
				sections = append(sections, renderTroubles(screen, troubles))
			}
			_, err = io.WriteString(a.stdout, strings.Join(sections, "\n"))
		}
		return cmp.Or(err, trouble)
	}, quickAndQuiet)
}

// statusOrStale returns both a stale status and an error if there is no quorum.
func statusOrStale(ctx context.Context, c *client.Client, stale bool) (*api.GetStatusResponse, error) {
	status, err := c.Status(ctx, &api.GetStatusRequest{Stale: stale})
	if errors.Is(err, client.ErrNoQuorum) {
		status, _ = c.Status(ctx, &api.GetStatusRequest{Stale: true})
	}
	return status, err
}

func summaryTable(status *api.GetStatusResponse, stale bool) *terminal.Table {
	table := terminal.NewTable()
	row := table.Field
	switch tolerated := status.GetFailuresTolerated(); {
	case stale:
		row("Leader", terminal.Cell{Text: cmp.Or(status.GetLeader(), "none") + "; all this is one server's view, and may be stale", Colour: terminal.Yellow})
	case tolerated > 0:
		row("Leader", fmt.Sprintf("%s; the cluster can lose %s", status.GetLeader(), describe.Plural(tolerated, "server")))
	default:
		row("Leader", terminal.Cell{Text: status.GetLeader() + "; losing one more server would stop the cluster", Colour: terminal.Yellow})
	}
	if capacity, used := status.GetCapacity(), status.GetUsed(); capacity.GetCpus() == 0 {
		row("In use", "no node has joined, so jobs wait")
	} else {
		row("In use", joinPresent(", ", cpuUse(used, capacity)+" CPUs", memoryUse(used, capacity), unlessZero("%s GPUs", gpuUse(used, capacity))))
	}
	counts := []string{fmt.Sprintf("%d submitted", status.GetSubmissions())}
	for _, state := range jobStates {
		word := strings.Replace(state, "prep", "waiting", 1)
		counts = append(counts, unlessZero("%d "+word, status.GetJobs()[strings.ToUpper(state)]))
	}
	row("Jobs", joinPresent(", ", counts...))
	addScheduleRows(table, status.GetSchedules())
	addStoreRows(table, status.GetStore())
	if expiring := expiringCertificates(status); len(expiring) > 0 {
		row("Warning", terminal.Cell{Text: "certificates expire: " + strings.Join(expiring, ", ") + "; see 'jobtracker credentials renew --help'", Colour: terminal.Yellow})
	}
	return table
}

func cpuUse(used, capacity *api.Resources) string {
	return describe.Number(used.GetCpus()) + "/" + describe.Number(capacity.GetCpus())
}

func memoryUse(used, capacity *api.Resources) string {
	return cmp.Or(size(used.GetMemoryBytes()), "0") + "/" + units.Bytes(capacity.GetMemoryBytes())
}

func gpuUse(used, capacity *api.Resources) string {
	if capacity.GetGpus() == 0 {
		return ""
	}
	return fmt.Sprintf("%d/%d", used.GetGpus(), capacity.GetGpus())
}

// expiringCertificates names the members whose certificates run out soon.
func expiringCertificates(status *api.GetStatusResponse) (members []string) {
	for _, server := range status.GetServers() {
		if at := server.GetCertificateExpireTime(); at != nil && time.Until(at.AsTime()) < pki.WarnBefore {
			members = append(members, server.GetName()+" at "+moment(at))
		}
	}
	for _, node := range status.GetNodes() {
		if at := node.GetCertificateExpireTime(); at != nil && node.GetGossip() == "alive" && time.Until(at.AsTime()) < pki.WarnBefore {
			members = append(members, node.GetName()+" at "+moment(at))
		}
	}
	return members
}
