package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/suggest"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/cli/conffile"
)

// connection is how the command line says to reach a cluster.
type connection struct {
	servers           []string
	token, ca, config string
	retryFor          time.Duration
}

var errNoServers = errors.New("no servers are configured; set JOBTRACKER_SERVERS or --servers, or start a cluster here with 'jobtracker dev'")

func (a *app) connectionFlags(flags *pflag.FlagSet) {
	c := &a.connection
	flags.StringSliceVar(&c.servers, "servers", nil, "a comma list of servers, each `HOST:PORT` (or JOBTRACKER_SERVERS)")
	flags.StringVar(&c.token, "token", "", "your `TOKEN` (or JOBTRACKER_TOKEN)")
	flags.StringVar(&c.ca, "ca", "", "the cluster's CA certificate `FILE` (or JOBTRACKER_CA)")
	flags.StringVar(&c.config, "config", "", "a `FILE` with these settings (or JOBTRACKER_CONFIG; default ~/.config/jobtracker/config.yaml)")
	flags.Var(quantityValue[time.Duration]{&c.retryFor, "DURATION", parseRetryFor, units.Duration}, "retry-for", "how long to keep trying a cluster that cannot answer, at most 1m (default 15s)")
	a.jsonFlag(flags)
	// Going without one of these could mean another cluster, or another user's token.
	refuseEmpty(flags, "servers", "token", "ca", "config")
	for _, name := range []string{"servers", "token", "ca", "config", "retry-for", "json"} {
		flags.Lookup(name).Annotations = map[string][]string{connectionAnnotation: nil}
	}
}

// parseRetryFor gives 0 its plain meaning of one try, since to the SDK it stands for the default.
func parseRetryFor(text string) (time.Duration, error) {
	d, err := units.ParseDuration(text)
	return cmp.Or(d, -1), err
}

// clientCommand makes command call a cluster. It goes after the command's own flags, which help lists first.
func (a *app) clientCommand(command *cobra.Command, run func(ctx context.Context, c *client.Client, args []string) error, adjust ...func(*client.Config)) *cobra.Command {
	a.connectionFlags(command.Flags())
	command.RunE = func(command *cobra.Command, args []string) error {
		c, err := a.connect(adjust...)
		if err != nil {
			return err
		}
		defer c.Close()
		return run(command.Context(), c, args)
	}
	return command
}

// connect returns a client, or errNoServers.
func (a *app) connect(adjust ...func(*client.Config)) (*client.Client, error) {
	config, err := a.connection.resolve()
	if err != nil {
		return nil, err
	}
	// Calls that run side by side meet the same trouble, so it is noted again only after five seconds with none.
	var lastTrouble atomic.Int64
	config.OnTrouble = func(err error) {
		if now := time.Now().Unix(); now-lastTrouble.Swap(now) > 5 {
			a.notef("still trying: %v", err)
		}
	}
	for _, change := range adjust {
		change(&config)
	}
	if len(config.Servers) == 0 {
		return nil, errNoServers
	}
	return client.New(config)
}

// resolve takes each setting from a flag, or else the environment, or else the config file.
func (c connection) resolve() (client.Config, error) {
	config := client.ConfigFromEnv()
	file, err := readClientConfig(cmp.Or(c.config, os.Getenv("JOBTRACKER_CONFIG")))
	if err != nil {
		return config, err
	}
	if len(c.servers) > 0 {
		config.Servers = c.servers
	}
	if len(config.Servers) == 0 {
		config.Servers = file.servers
	}
	// One cluster's token must not go to another.
	if len(file.servers) > 0 && !slices.ContainsFunc(config.Servers, func(server string) bool { return slices.Contains(file.servers, server) }) {
		file = connection{}
	}
	config.Token = cmp.Or(strings.TrimSpace(c.token), config.Token, file.token)
	config.CAFile = cmp.Or(c.ca, config.CAFile, file.ca)
	config.RetryFor = cmp.Or(c.retryFor, file.retryFor)
	return config, nil
}

func readClientConfig(path string) (c connection, err error) {
	if path == "" {
		path = filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(os.Getenv("HOME"), ".config")), "jobtracker", "config.yaml")
		if _, err := os.Stat(path); err != nil || !filepath.IsAbs(path) {
			return c, nil
		}
	}
	document, err := conffile.ReadFile(path)
	if err != nil {
		return c, err
	}
	err = document.Fields(map[string]conffile.Reader{
		"servers": func(list *conffile.Node) error {
			texts, err := list.Texts()
			c.servers = strings.Fields(strings.ReplaceAll(strings.Join(texts, " "), ",", " "))
			return err
		},
		"token":     conffile.Into(&c.token, conffile.Word),
		"ca":        conffile.Into(&c.ca, conffile.Word),
		"retry_for": conffile.Into(&c.retryFor, parseRetryFor),
	})
	if c.ca != "" && !filepath.IsAbs(c.ca) {
		c.ca = filepath.Join(filepath.Dir(path), c.ca)
	}
	return c, err
}

// suggestQueue adds the nearest queue to a refusal for an unknown one.
func suggestQueue(ctx context.Context, c *client.Client, queue string, err error) error {
	if !errors.Is(err, client.ErrUnknownQueue) {
		return err
	}
	names, listErr := queueNames(ctx, c)
	if nearest := suggest.Nearest(queue, names); listErr == nil && nearest != "" {
		return fmt.Errorf("%w; did you mean %q?", err, nearest)
	}
	return err
}
