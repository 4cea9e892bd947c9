package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/base/terminal"
	"example.com/jobtracker/internal/cli/front"
	"example.com/jobtracker/internal/hadoop/yarn/site"
	"example.com/jobtracker/internal/model/describe"
	"example.com/jobtracker/internal/server"
	"example.com/jobtracker/internal/server/devcluster"
)

const (
	devStartLimit = time.Minute
	// devWebPort is where YARN has its pages.
	devWebPort = 8088
)

func (a *app) devCommand() *cobra.Command {
	var (
		config     devcluster.Config
		port       uint16
		cpus       float64
		memory     int64
		insecure   bool
		store      string
		storeBytes int64
	)
	command := &cobra.Command{
		Use:   "dev",
		Short: "Start a cluster of real processes on this machine",
		Long: `Start a cluster of real processes on loopback, and print how to reach it and its web UI.
It makes credentials in its folder, so other users of this machine cannot use it. Tasks run as you.
Ctrl-C stops every process, tasks included. A member that you kill stays down, so that you can watch a failover.`,
		Example: "  jobtracker dev\n  jobtracker dev --yarn\n  jobtracker dev --servers 1 --nodes 1 --dir ~/jobtracker-dev",
		Args:    arguments(0, 0),
		RunE: func(command *cobra.Command, _ []string) (err error) {
			if config.Servers < 1 || config.Nodes < 0 {
				return usageError("a cluster needs at least 1 server, and 0 or more nodes")
			}
			if command.Flags().Changed("cpus") {
				config.NodeFlags = append(config.NodeFlags, "--cpus", describe.Number(cpus))
			}
			if memory > 0 {
				config.NodeFlags = append(config.NodeFlags, "--memory", fmt.Sprint(memory, "B"))
			}
			if store != "" {
				config.ServerFlags = append(config.ServerFlags, "--store", store)
			}
			if command.Flags().Changed("store-size") {
				config.ServerFlags = append(config.ServerFlags, "--store-size", fmt.Sprint(storeBytes, "B"))
			}
			if config.Binary, err = os.Executable(); err != nil {
				return err
			}
			if config.Dir == "" {
				if config.Dir, err = os.MkdirTemp("", "jobtracker-dev-"); err != nil {
					return err
				}
				defer os.RemoveAll(config.Dir)
			}
			first := server.Config{DataDir: filepath.Join(config.Dir, "s1"), Store: store, StoreBytes: storeBytes}
			if err := first.CheckStore(); err != nil {
				return usageError("%w", err)
			}
			config.FirstPort, config.Secure = int(port), !insecure
			return a.runDev(command.Context(), config)
		},
	}
	flags := command.Flags()
	flags.IntVar(&config.Servers, "servers", 3, "start `N` servers")
	flags.IntVar(&config.Nodes, "nodes", 2, "start `N` node managers")
	flags.StringVar(&config.Dir, "dir", "", "keep data and logs in this `DIR`, and resume the cluster that is there (default: a temporary one)")
	flags.Uint16Var(&port, "port", 8021, "use the free ports from this `PORT` upward; 0 picks them at random")
	flags.Float64Var(&cpus, "cpus", 0, "each node offers `N` CPUs (default: all of this machine's)")
	flags.Var(bytesValue(&memory), "memory", "the memory that each node offers (default: detected)")
	addStoreFlags(flags, &store, &storeBytes)
	flags.BoolVar(&insecure, "insecure", false, "use no credentials, so that anyone on this machine can run commands as you")
	flags.BoolVar(&config.YARN, "yarn", false, "also answer Hadoop's and Spark's own clients, and write their settings")
	a.jsonFlag(flags)
	return command
}

func (a *app) writeDevHadoopConfig(ctx context.Context, cluster *devcluster.Cluster, dir string) (site.Written, error) {
	reach, secure := cluster.ClientConfig(), cluster.Credentials != ""
	if secure {
		// Hadoop's clients stage their files under their own idea of the user, so the token must have that name.
		admin, err := client.New(reach)
		if err != nil {
			return site.Written{}, err
		}
		defer admin.Close()
		created, err := admin.CreateToken(ctx, &api.CreateTokenRequest{User: hadoopUser(), Role: api.Token_ADMIN, Comment: "for Hadoop's clients"})
		if err != nil {
			return site.Written{}, err
		}
		reach.Token = created.GetSecret()
	}
	c, err := client.New(reach)
	if err != nil {
		return site.Written{}, err
	}
	defer c.Close()
	return a.writeHadoopConfig(ctx, c, secure, site.Config{Dir: dir, Overwrite: true})
}

func (a *app) runDev(ctx context.Context, config devcluster.Config) (err error) {
	if !signal.Ignored(syscall.SIGHUP) {
		var stop context.CancelFunc
		ctx, stop = signal.NotifyContext(ctx, syscall.SIGHUP)
		defer stop()
	}
	webPort := devWebPort
	if config.FirstPort == 0 {
		webPort = 0
	}
	pages, err := front.Listen(webPort)
	if err != nil {
		return err
	}
	defer pages.Close()
	config.ServerFlags = append(config.ServerFlags, "--web-url", pages.URL())
	starting, cancel := context.WithTimeout(ctx, devStartLimit)
	defer cancel()
	cluster, err := devcluster.Start(starting, config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()
	ctx, stopPages := context.WithCancel(ctx)
	served := make(chan error, 1)
	go func() { served <- pages.Serve(ctx, cluster.ClientConfig()) }()
	defer func() { stopPages(); err = errors.Join(err, <-served) }()

	var hadoop site.Written
	variables := cluster.Environ()
	if config.YARN {
		if hadoop, err = a.writeDevHadoopConfig(starting, cluster, filepath.Join(config.Dir, "hadoop")); err != nil {
			return err
		}
		variables = append(variables, hadoop.Environ()...)
	}
	members, table := []any{}, terminal.NewTable("MEMBER", "ADDRESS", "PID", "LOG")
	for _, m := range cluster.Members() {
		members = append(members, object{{"name", m.Name}, {"address", m.Address}, {"pid", m.PID()}, {"log", m.LogPath}})
		table.Row(m.Name, m.Address, m.PID(), m.LogPath)
	}
	if a.json {
		reach := cluster.ClientConfig()
		err = writeJSON(a.stdout, object{{"servers", reach.Servers}, {"ca", reach.CAFile}, {"token", reach.Token}, {"web", pages.Link()}, {"dir", config.Dir}, {"members", members},
			{"hadoop_conf_dir", hadoop.Dir}, {"hadoop_token_file", hadoop.TokenFile}})
	} else {
		fmt.Fprintf(a.stderr, "%s\nThe web UI, with a login that works once: %s\n\nThe cluster is ready; Ctrl-C stops it. In another terminal, paste what follows and try 'jobtracker run -- echo hello':\n\n",
			table.Render(terminal.For(a.stderr), 0), pages.Link())
		_, err = fmt.Fprintln(a.stdout, exportLines(variables))
	}
	if err != nil {
		return err
	}
	down := map[string]bool{}
	for len(down) < len(cluster.Members()) {
		if !loop.Sleep(ctx, 250*time.Millisecond) {
			return nil
		}
		for _, m := range cluster.Members() {
			if !m.Running() && !down[m.Name] {
				down[m.Name] = true
				a.notef("%s has ended; its log is %s", m.Name, m.LogPath)
			}
		}
	}
	return errors.New("every member has ended")
}
