package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/terminal"
	"example.com/jobtracker/internal/control/rewind"
	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/internal/model/describe"
)

const (
	// peerTimeout is short, since the other servers are expected to be gone.
	peerTimeout  = 3 * time.Second
	idsShown     = 5
	newEpochHelp = `Then start this server as usual, and the others with empty data folders. Node managers
whose --join list reaches the new cluster kill their old tasks and join it by themselves.
Unfinished jobs come back held: check each, then release or kill it. No job ID is used twice.
Schedules go on with their next slots, and run none of their past unless it is backfilled.`
)

func (a *app) clusterRestoreCommand() *cobra.Command {
	var dataDir, name string
	command := &cobra.Command{
		Use:     "restore FILE --data-dir DIR [--name NAME]",
		Short:   "Make the first server of a new cluster from a backup",
		Long:    "Make an empty data folder that of a new cluster's first server, from a backup. Run it on\none host only, as the server's user, and give the servers the old credentials,\nsince logs and results are sealed with their seal.key. The folder needs room for all of the backup.\n\n" + newEpochHelp,
		Example: "  jobtracker cluster restore tracker.tar --data-dir /var/lib/jobtracker/server --name s1",
		Args:    arguments(1, 1),
		RunE: func(command *cobra.Command, args []string) (err error) {
			if dataDir == "" {
				return usageError("name an empty data folder with --data-dir")
			}
			if name == "" {
				if name, err = os.Hostname(); err != nil {
					return fmt.Errorf("give the server's name with --name: %w", err)
				}
			}
			return a.readBackup(command.Context(), args[0], "restoring", func(archive io.Reader) error {
				epoch, err := rewind.Restore(archive, dataDir, name, time.Now())
				if err != nil {
					return err
				}
				defer epoch.Close()
				if err := epoch.Commit(); err != nil {
					return err
				}
				return a.describeEpoch(epoch, nil, false)
			})
		},
	}
	command.Flags().StringVar(&dataDir, "data-dir", "", "the empty `DIR` of the first server")
	command.Flags().StringVar(&name, "name", "", "the `NAME` that this server will be started with (default: the host's)")
	a.jsonFlag(command.Flags())
	return command
}

func (a *app) clusterRecoverCommand() *cobra.Command {
	var (
		dataDir string
		dryRun  bool
	)
	command := &cobra.Command{
		Use:   "recover --data-dir DIR [--dry-run]",
		Short: "Go on from one surviving server, when a majority is gone for good",
		Long: `Go on from one surviving server, when a majority is gone for good. What only the lost
servers held is lost, so bring them back instead if you can.

Stop the survivors and run --dry-run on each, as the server's user. Recover on only one:
that with the highest term, and of those the highest entry. It is refused if one of the
other servers answers, and has a leader or is further along.

` + newEpochHelp,
		Example: "  jobtracker cluster recover --data-dir /var/lib/jobtracker/server --dry-run\n  jobtracker cluster recover --data-dir /var/lib/jobtracker/server",
		Args:    arguments(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			if dataDir == "" {
				return usageError("name the stopped server's data folder with --data-dir")
			}
			epoch, err := rewind.Recover(dataDir, time.Now(), func(step string, done, total int64) {
				a.progress.Show(terminal.Step{Label: step, Done: float64(done), Total: float64(total)})
			})
			if err != nil {
				return err
			}
			defer epoch.Close()
			peers, err := a.askPeers(command.Context(), epoch)
			if err = cmp.Or(command.Context().Err(), err); err == nil && !dryRun {
				err = epoch.Commit()
			}
			if err != nil {
				return err
			}
			return a.describeEpoch(epoch, peers, dryRun)
		},
	}
	command.Flags().StringVar(&dataDir, "data-dir", "", "the data `DIR` of the stopped survivor")
	command.Flags().BoolVar(&dryRun, "dry-run", false, "say what may be lost, and change nothing")
	a.connectionFlags(command.Flags())
	return command
}

// askPeers says what became of each other server, and fails if one shows that recovering here would lose more than it must.
func (a *app) askPeers(ctx context.Context, epoch *rewind.NewEpoch) ([]string, error) {
	var others []*api.Server
	for _, server := range epoch.Log.Servers {
		if server.Name != epoch.Server {
			others = append(others, &api.Server{Name: server.Name, Address: server.Address})
		}
	}
	ctx, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	states, objections := make([]string, len(others)), make([]error, len(others))
	var asking sync.WaitGroup
	for i, server := range others {
		asking.Go(func() {
			states[i], objections[i] = a.askPeer(ctx, server, epoch)
			states[i] = fmt.Sprintf("%s at %s %s", server.Name, server.Address, states[i])
		})
	}
	asking.Wait()
	return states, cmp.Or(objections...)
}

func (a *app) askPeer(ctx context.Context, server *api.Server, epoch *rewind.NewEpoch) (state string, objection error) {
	c, err := a.connect(func(config *client.Config) {
		config.Servers, config.Pinned, config.RetryFor = []string{server.Address}, true, -1
	})
	if err != nil {
		return "was not asked: " + err.Error(), nil
	}
	defer c.Close()
	about, err := c.Server(ctx)
	switch {
	case err != nil:
		return "does not answer: " + err.Error(), nil
	case datadir.Succeeds(about.ClusterId, epoch.OldClusterID):
		return "", fmt.Errorf("the cluster has been recovered already, and %s belongs to the new one; start this server with an empty data folder", server.Name)
	case about.ClusterId != epoch.OldClusterID:
		return "no longer holds this cluster's state", nil
	case about.LeaderAddress != "":
		return "", fmt.Errorf("%s answers and knows a leader, so the cluster has its quorum and needs no recovery; start this server again", server.Name)
	case about.Server.GetAppliedIndex() > epoch.Log.LastIndex:
		return "", fmt.Errorf("%s has applied entry %d, and this server's log ends at %d; stop %[1]s and recover there", server.Name, about.Server.GetAppliedIndex(), epoch.Log.LastIndex)
	}
	return "answers, and has applied no more than this server holds", nil
}

func (a *app) describeEpoch(epoch *rewind.NewEpoch, peers []string, dryRun bool) error {
	a.progress.Clear()
	lastJob := epoch.LastJob()
	var tokens []*api.Token
	for token := range epoch.After.Tokens() {
		if token.Info.RevokeTime == nil && time.Now().Before(token.Info.ExpireTime.AsTime()) {
			tokens = append(tokens, token.Info)
		}
	}
	var schedules []string
	for schedule := range epoch.After.SchedulesFrom("", "") {
		schedules = append(schedules, schedule.User+"/"+schedule.Name())
	}
	if a.json {
		return writeJSON(a.stdout, object{
			{"dry_run", dryRun}, {"server", epoch.Server}, {"old_cluster_id", epoch.OldClusterID}, {"cluster_id", epoch.ClusterID}, {"epoch", epoch.After.Meta().Epoch},
			{"last_entry_time", epoch.KnownUntil.UTC()}, {"last_term", epoch.Log.LastTerm}, {"last_index", cmp.Or(epoch.Log.LastIndex, epoch.Before.Meta().Index)},
			{"last_job", lastJob}, {"other_servers", orEmpty(peers)}, {"attempts_written_off", epoch.WrittenOff}, {"held_jobs", orEmpty(epoch.Held)},
			{"ended_jobs", orEmpty(epoch.Ended)}, {"lost_files", epoch.Store.LeftOut.Sum().Files}, {"jobs_lacking_files", orEmpty(epoch.LackingFiles)}, {"tokens", plainList(tokens)},
			{"store", epoch.Store}, {"jobs_lacking_output", orEmpty(epoch.LackingOutput)}, {"schedules", orEmpty(schedules)},
		})
	}
	table := terminal.NewTable()
	row := table.Field
	row("Server", epoch.Server+unlessZero(", whose log ends in term %d", epoch.Log.LastTerm)+unlessZero(" at entry %d", epoch.Log.LastIndex))
	for _, peer := range peers {
		row("Other", peer)
	}
	row("May be lost", "all that happened after "+epoch.KnownUntil.UTC().Format(time.RFC3339)+unlessZero(", and any job submitted after %s", lastJob))
	if epoch.WrittenOff > 0 {
		row("Written off", describe.Plural(epoch.WrittenOff, "running attempt"))
	}
	row("Held", someJobs(epoch.Held))
	row("Ended", someJobs(epoch.Ended))
	row("Schedules", unlessZero("%d, as they were then; their slots until the new cluster starts may have run, so those run only if they are backfilled", len(schedules)))
	row("Store", describeTally(epoch.Store.Held))
	if elsewhere := describeTally(epoch.Store.UnderStore); elsewhere != "" {
		row("Under --store", fmt.Sprintf("%s, which the servers will read from %s; `status` counts any that are gone", elsewhere, strings.Join(epoch.Store.Places, " and ")))
	}
	if lost := describeTally(epoch.Store.LeftOut); lost != "" {
		row("Lost", terminal.Cell{Text: lost, Colour: terminal.Red})
	}
	row("Lack files", someJobs(epoch.LackingFiles))
	row("Lack output", someJobs(epoch.LackingOutput))
	if dryRun {
		row("Next", "nothing has changed; to recover, run this again without --dry-run")
	} else {
		row("Cluster", epoch.ClusterID+", which follows "+epoch.OldClusterID)
		row("Next", "start "+epoch.Server+", then the other servers with empty data folders; then check, and release or kill, the held jobs")
	}
	if _, err := io.WriteString(a.stdout, table.Render(terminal.For(a.stdout), 0)); err != nil || len(tokens) == 0 {
		return err
	}
	fmt.Fprintln(a.stdout, "\nThese tokens are valid in the new cluster, as may be admin.token. Revoke again any that were revoked since:")
	return a.printTokens(tokens)
}

func someJobs(ids []string) string {
	if len(ids) == 0 {
		return ""
	}
	return describe.Plural(len(ids), "job") + ": " + strings.Join(ids[:min(len(ids), idsShown)], ", ") + unlessZero(" and %d more (--json lists all)", max(len(ids)-idsShown, 0))
}
