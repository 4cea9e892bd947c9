package cli

import (
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"example.com/jobtracker/internal/node/nodemanager"
)

func (a *app) nodeManagerCommand() *cobra.Command {
	cfg := nodemanager.Config{LogBytes: nodemanager.DefaultLogBytes, TotalLogBytes: nodemanager.DefaultTotalLogBytes,
		LogAge: nodemanager.DefaultLogAge, CacheBytes: nodemanager.DefaultCacheBytes, HealthInterval: nodemanager.DefaultHealthInterval}
	var (
		gpus              int64
		labels, resources []string
	)
	d := &daemon{name: &cfg.Name, dataDir: &cfg.DataDir, listen: &cfg.Listen, advertise: &cfg.Advertise, join: &cfg.Join, credentials: &cfg.Credentials, insecure: &cfg.Insecure,
		probeInterval: &cfg.ProbeInterval,
		positive:      []string{"cpus", "memory", "log-size", "log-total", "log-count", "log-age", "cache-size", "min-free", "health-interval", "task-processes"}}
	command := &cobra.Command{
		Use:   "nodemanager --data-dir DIR --join A,B,C [flags]",
		Short: "Run tasks on this machine",
		Long: `Run the tasks that a cluster's servers place on this machine.

It may start before the servers do. Stopping it leaves running tasks running, and
the next start adopts them; to end them first, use 'jobtracker node drain'.

` + daemonSettingsHelp,
		Example: `  jobtracker nodemanager --insecure --name n1 --data-dir /var/lib/jobtracker/n1 --join 127.0.0.1:8021
  jobtracker nodemanager --config node.yaml --cpus 6 --label disk=ssd --resource licence=2`,
		Args: arguments(0, 0),
		RunE: func(command *cobra.Command, _ []string) (err error) {
			if cfg.Logger, err = d.resolve(command, a.stderr); err != nil {
				return err
			}
			cfg.Enforcement = strings.ToLower(cfg.Enforcement)
			if command.Flags().Changed("gpus") {
				cfg.GPUs = &gpus
			}
			if cfg.Labels, err = nodePairs("label", "KEY=VALUE", labels); err != nil {
				return err
			}
			if cfg.Resources, err = nodeCounts(resources); err != nil {
				return err
			}
			for i, user := range cfg.Tasks.OnlyUsers {
				cfg.Tasks.OnlyUsers[i] = strings.TrimSpace(user)
			}
			return a.startDaemon(command, d, cfg.Logger, cfg.Check, func() error {
				err := nodemanager.Run(command.Context(), cfg)
				if errors.Is(err, nodemanager.ErrCopy) {
					return withStatus(exitUsage, err) // so that a service manager does not try until the original is down
				}
				return err
			})
		},
	}
	flags := command.Flags()
	flags.SortFlags = false
	d.addFlags(flags, nodemanager.DefaultListen, "state, tasks' folders, logs and cache")
	flags.StringVar(&cfg.Tasks.Fallback, "task-user", "", "as root, the `ACCOUNT` for the tasks of users who have none here (default: an ID for each user)")
	flags.BoolVar(&cfg.Tasks.FallbackOnly, "task-user-only", false, "run every task as --task-user, whoever submitted it")
	flags.BoolVar(&cfg.Tasks.AllowRoot, "allow-root", false, "let tasks run as root, if that is their user's account or --task-user")
	flags.StringSliceVar(&cfg.Tasks.OnlyUsers, "only-users", nil, "take only the jobs of these `USERS`, or * for all (default: all; if not root, only the user named like its account)")
	flags.StringSliceVar(&cfg.Tasks.PassEnv, "task-env", nil, "more `VARIABLES` for every task to inherit from the node manager, such as AWS_*")
	flags.Float64Var(&cfg.CPUs, "cpus", 0, "the `COUNT` of CPUs to offer (default: detected)")
	flags.Var(bytesValue(&cfg.MemoryBytes), "memory", "the memory to offer (default: detected)")
	flags.Int64Var(&gpus, "gpus", 0, "the `COUNT` of GPUs to offer (default: detected)")
	flags.StringArrayVar(&resources, "resource", nil, "offer a named count, as `NAME=COUNT`; repeat for more")
	flags.StringArrayVar(&labels, "label", nil, "a label for jobs' constraints, as `KEY=VALUE`; repeat for more")
	flags.StringVar(&cfg.Enforcement, "enforcement", "", "limit tasks in this `WAY`: cgroup2, cgroup1 or watch (default: the first that works)")
	flags.BoolVar(&cfg.CapCPU, "cap-cpu", false, "hold each task to its CPUs even while others are idle")
	flags.Int64Var(&cfg.TaskProcesses, "task-processes", nodemanager.DefaultTaskProcesses, "stop a task at this `COUNT` of processes and threads for each of its CPUs")
	flags.Var(bytesValue(&cfg.LogBytes), "log-size", "the most to keep of an attempt's stdout, and of its stderr")
	flags.Var(bytesValue(&cfg.TotalLogBytes), "log-total", "the most to keep on this node of all ended attempts' logs")
	flags.IntVar(&cfg.LogCount, "log-count", nodemanager.DefaultLogCount, "keep on this node the logs of at most this `COUNT` of ended attempts")
	flags.Var(durationValue(&cfg.LogAge), "log-age", "how long this node keeps an ended attempt's logs; the store keeps them with their job")
	flags.Var(bytesValue(&cfg.CacheBytes), "cache-size", "the most to keep of jobs' files")
	flags.Var(bytesValue(&cfg.MinFreeBytes), "min-free", "the disk to keep free, by stopping whoever fills it or else by taking no tasks (default: 1G, or 5% of a small disk)")
	flags.StringVar(&cfg.HealthScript, "health-script", "", "take no tasks while this `PROGRAM` fails or prints a line that begins with ERROR")
	flags.Var(durationValue(&cfg.HealthInterval), "health-interval", "the time between runs of the health script")
	flags.StringVar(&cfg.YARNListen, "yarn-listen", "", "run YARN containers, which their masters start through this unencrypted `HOST:PORT`")
	flags.StringVar(&cfg.YARNShuffleListen, "yarn-shuffle-listen", "", "the `HOST:PORT` for Hadoop MapReduce's shuffle (default: that of --yarn-listen, with port 13562)")
	a.jsonFlag(flags)
	return command
}

func nodePairs(flag, form string, entries []string) (map[string]string, error) {
	pairs := map[string]string{}
	for _, entry := range entries {
		key, value, ok := strings.Cut(entry, "=")
		key = strings.TrimSpace(key)
		if !ok {
			return nil, usageError("--%s takes %s, not %q", flag, form, entry)
		} else if _, repeated := pairs[key]; repeated {
			return nil, usageError("--%s names %q twice", flag, key)
		}
		pairs[key] = strings.TrimSpace(value)
	}
	return pairs, nil
}

func nodeCounts(entries []string) (map[string]int64, error) {
	pairs, err := nodePairs("resource", "NAME=COUNT", entries)
	if err != nil {
		return nil, err
	}
	counts := map[string]int64{}
	for _, name := range slices.Sorted(maps.Keys(pairs)) {
		count, err := strconv.ParseUint(pairs[name], 10, 40)
		if err != nil {
			return nil, usageError("--resource %s: %q is not a count", name, pairs[name])
		}
		counts[name] = int64(count)
	}
	return counts, nil
}
