package cli

import (
	"bytes"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"example.com/jobtracker/internal/base/textfile"
	"example.com/jobtracker/internal/server"
)

func (a *app) serverCommand() *cobra.Command {
	cfg := server.Config{NodeGrace: server.DefaultNodeGrace, RetainFor: server.DefaultRetainFor}
	var secretFile string
	d := &daemon{name: &cfg.Name, dataDir: &cfg.DataDir, listen: &cfg.Listen, advertise: &cfg.Advertise, join: &cfg.Join, credentials: &cfg.Credentials, insecure: &cfg.Insecure,
		probeInterval: &cfg.ProbeInterval,
		positive:      []string{"node-grace", "retain-for", "retain-jobs", "retain-size", "store-size", "max-unfinished-jobs", "election-timeout", "user-rate"}}
	command := &cobra.Command{
		Use:   "server --data-dir DIR --join A,B,C --expect 3 [flags]",
		Short: "Run one of the servers that hold a cluster's state",
		Long: `Run one of the servers that hold a cluster's state.

Servers start in any order. A new cluster forms once exactly --expect empty servers
have found each other through --join. On SIGTERM a leader hands over before it stops.
Give every server the same retention, limits, store, archive and webhook settings: the
leader's are the ones in force.

` + daemonSettingsHelp,
		Example: `  jobtracker server --insecure --name s1 --data-dir s1 --expect 1
  jobtracker server --credentials credentials/server --name s2 --data-dir s2 --listen 10.0.0.2:8021 \
      --join 10.0.0.1:8021,10.0.0.2:8021,10.0.0.3:8021 --expect 3`,
		Args: arguments(0, 0),
		RunE: func(command *cobra.Command, _ []string) (err error) {
			if cfg.Log, err = d.resolve(command, a.stderr); err != nil {
				return err
			}
			if secretFile != "" {
				secret, err := textfile.ReadFile(secretFile)
				if err != nil {
					return fmt.Errorf("--webhook-secret-file: %w", err)
				}
				cfg.WebhookSecret = bytes.TrimSpace(secret)
			}
			return a.startDaemon(command, d, cfg.Log, cfg.Check, func() error { return server.Run(command.Context(), cfg) })
		},
	}
	flags := command.Flags()
	flags.SortFlags = false
	d.addFlags(flags, "127.0.0.1:8021", "log, snapshots and jobs' files")
	flags.IntVar(&cfg.Expect, "expect", 0, "the `COUNT` of servers that form a new cluster (default: only join one)")
	flags.Var(durationValue(&cfg.ElectionTimeout), "election-timeout", "how long a leader may be silent; see also --timing (default 250ms)")
	flags.Var(durationValue(&cfg.NodeGrace), "node-grace", "how long a node may be silent before its tasks run elsewhere")
	flags.Var(durationValue(&cfg.RetainFor), "retain-for", "how long to keep a job that has ended")
	flags.Int64Var(&cfg.RetainJobs, "retain-jobs", server.DefaultRetainJobs, "keep at most this `COUNT` of ended jobs that declare no outputs")
	flags.Var(bytesValue(&cfg.RetainBytes), "retain-size", "the most to keep of those jobs' records (default 256M, or 1/64 of a disk under 16G)")
	flags.Int64Var(&cfg.MaxUnfinishedJobs, "max-unfinished-jobs", server.DefaultMaxUnfinishedJobs, "refuse submissions past this `COUNT` of waiting and running jobs")
	flags.IntVar(&cfg.UserRate, "user-rate", server.DefaultUserRate, "tell a user to try again past this `COUNT` of calls a second")
	addStoreFlags(flags, &cfg.Store, &cfg.StoreBytes)
	flags.StringVar(&cfg.Archive, "archive", "", "write ended jobs and their logs to this folder, s3:// or hdfs:// `URL`")
	flags.StringSliceVar(&cfg.WebhookAllow, "webhook-allow", nil, "the `HOSTS` that webhooks may go to: HOST, HOST:PORT or *.DOMAIN")
	flags.StringVar(&secretFile, "webhook-secret-file", "", "the `FILE` with the secret that signs webhooks")
	flags.StringVar(&cfg.WebURL, "web-url", "", "the `URL` at which browsers reach the pages, for tracking URLs (default: the leader's address)")
	flags.StringVar(&cfg.YARNListen, "yarn-listen", "", "answer as YARN's ResourceManager on this unencrypted `HOST:PORT`")
	flags.BoolVar(&cfg.YARNTrustUsers, "yarn-trust-users", false, "let Hadoop's clients in with no token, as whichever user they name")
	a.jsonFlag(flags)
	return command
}

func addStoreFlags(flags *pflag.FlagSet, location *string, bytes *int64) {
	flags.StringVar(location, "store", "", "keep shipped files, logs and results in this shared folder, s3:// or hdfs:// `URL` (default the servers' disks)")
	flags.Var(bytesValue(bytes), "store-size", "the most that the store may hold (default what the servers' disks have room for, or 10T with --store)")
}
