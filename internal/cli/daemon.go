package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"example.com/jobtracker/internal/base/terminal"
)

const daemonSettingsHelp = `Each setting comes from its flag, or else from the environment, where --data-dir is
JOBTRACKER_DATA_DIR, or else from the --config file. --check shows the outcome.`

// daemon holds the settings that a server and a node manager share, by pointers into their own Config.
type daemon struct {
	name, dataDir, listen, advertise *string
	join                             *[]string
	credentials                      *string
	insecure                         *bool
	probeInterval                    *time.Duration
	// positive names the flags for which Config would take 0 to mean the default.
	positive []string

	configFile, logLevel, logFormat, timing string
	check                                   bool
	// sources says, for each flag that is set, where.
	sources map[string]string
}

func (d *daemon) addFlags(flags *pflag.FlagSet, listen, holds string) {
	flags.StringVar(d.name, "name", "", "its `NAME` in the cluster (default: the host's)")
	flags.StringVar(d.dataDir, "data-dir", "", "the `DIR` for its "+holds)
	flags.StringVar(d.listen, "listen", listen, "the `HOST:PORT` to bind, for TCP and UDP")
	flags.StringVar(d.advertise, "advertise", "", "the `HOST:PORT` at which others reach it (default: as --listen)")
	flags.StringSliceVar(d.join, "join", nil, "the `ADDRESSES` of the servers")
	flags.StringVar(d.credentials, "credentials", "", "its `DIR` among those that 'jobtracker init' writes")
	flags.BoolVar(d.insecure, "insecure", false, "use no credentials: loopback only, callers name themselves, and tasks run as the node manager's user")
	flags.StringVar(&d.timing, "timing", "lan", "the `PROFILE` of timers, the same on every member: lan, or wan for a slow network")
	flags.StringVar(&d.configFile, "config", "", "a YAML `FILE` whose keys are these flags' names")
	flags.BoolVar(&d.check, "check", false, "check the settings, print them, and start nothing")
	flags.StringVar(&d.logLevel, "log-level", "info", "log from this `LEVEL` up: debug, info, warn or error")
	flags.StringVar(&d.logFormat, "log-format", "text", "the `FORMAT` of the log, on stderr: text or json")
}

// isSetting leaves out the flags that only a command line can give.
func isSetting(flag *pflag.Flag) bool {
	return flag.Name != "config" && flag.Name != "check" && flag.Name != "json" && flag.Name != "help"
}

// resolve fills in what the command line left out, and returns the logger.
func (d *daemon) resolve(command *cobra.Command, stderr io.Writer) (_ *slog.Logger, err error) {
	flags := command.Flags()
	d.sources = map[string]string{}
	note := func(source func(*pflag.Flag) string) {
		flags.VisitAll(func(flag *pflag.Flag) {
			if flag.Changed {
				d.sources[flag.Name] = cmp.Or(d.sources[flag.Name], source(flag))
			}
		})
	}
	note(func(*pflag.Flag) string { return "flag" })
	if err := applyEnvironment(flags); err != nil {
		return nil, err
	}
	note(variableOf)
	if d.configFile != "" {
		if err := applyConfigFile(flags, d.configFile); err != nil {
			return nil, err
		}
		note(func(*pflag.Flag) string { return d.configFile })
	}
	if err := d.applyTiming(flags); err != nil {
		return nil, err
	}
	for _, name := range d.positive {
		if flag := flags.Lookup(name); flag.Changed && flag.Value.String() == "0" {
			return nil, usageError("--%s must be more than 0; leave it out for its default", name)
		}
	}
	if *d.dataDir == "" {
		return nil, usageError("name the data folder with --data-dir\nSee '%s --help'.", command.CommandPath())
	}
	if *d.name == "" {
		if *d.name, err = os.Hostname(); err != nil {
			return nil, fmt.Errorf("give a name with --name: %w", err)
		}
	}
	for i, address := range *d.join {
		(*d.join)[i] = strings.TrimSpace(address)
	}
	return d.logger(stderr)
}

func (d *daemon) logger(stderr io.Writer) (*slog.Logger, error) {
	var level slog.Level
	// Without its "ing", "warning" is slog's "warn".
	if level.UnmarshalText([]byte(strings.TrimSuffix(strings.ToLower(d.logLevel), "ing"))) != nil {
		return nil, usageError("--log-level is debug, info, warn or error, not %q", d.logLevel)
	}
	options := &slog.HandlerOptions{Level: level}
	switch strings.ToLower(d.logFormat) {
	case "text":
		return slog.New(slog.NewTextHandler(stderr, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(stderr, options)), nil
	}
	return nil, usageError("--log-format is text or json, not %q", d.logFormat)
}

func variableOf(flag *pflag.Flag) string {
	return "JOBTRACKER_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
}

// applyEnvironment sets the flags that are not set yet. A flag that can be repeated takes a comma list.
func applyEnvironment(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		text := strings.TrimSpace(os.Getenv(variableOf(flag)))
		if text == "" || flag.Changed || !isSetting(flag) || err != nil {
			return
		}
		values := []string{text}
		if flag.Value.Type() == "stringArray" {
			values = strings.Split(text, ",")
		}
		flag.Changed = true
		for _, value := range values {
			if invalid := setFromText(flag, value); invalid != nil {
				err = usageError("%s: %w", variableOf(flag), invalid)
			}
		}
	})
	return err
}

// startDaemon runs a daemon, or with --check prints its settings once check has passed.
func (a *app) startDaemon(command *cobra.Command, d *daemon, log *slog.Logger, check, run func() error) error {
	if !d.check {
		err := run()
		if err != nil && strings.EqualFold(d.logFormat, "json") {
			log.Error("stopping", "error", err)
			if chosen, ok := errors.AsType[*exitError](err); ok {
				return exitWith(chosen.status)
			}
			return exitWith(exitFailed)
		}
		return err
	}
	if err := check(); err != nil {
		return err
	}
	table, settings := terminal.NewTable("SETTING", "VALUE", "FROM"), object{}
	command.Flags().VisitAll(func(flag *pflag.Flag) {
		value, source := flag.Value.String(), cmp.Or(d.sources[flag.Name], "default")
		if list, ok := flag.Value.(pflag.SliceValue); ok {
			value = strings.Join(list.GetSlice(), ",")
		}
		// Such a zero stands for a default that is worked out later.
		if isSetting(flag) && (flag.Changed || value != "" && value != "0") {
			table.Row(flag.Name, value, source)
			settings = append(settings, member{flag.Name, object{{"value", value}, {"from", source}}})
		}
	})
	return a.printTable(settings, table)
}

// timingProfile is the timers for a kind of network. Its zero value leaves every default as it is.
type timingProfile struct {
	probeInterval time.Duration
	// defaults are for flags that only a server has.
	defaults map[string]string
}

// The timers stretch together: gossip must be able to find a node dead within the node's grace.
var timingProfiles = map[string]timingProfile{
	"lan": {},
	"wan": {4 * time.Second, map[string]string{"election-timeout": "1s", "node-grace": "80s"}},
}

// applyTiming sets the timers that have no setting of their own.
func (d *daemon) applyTiming(flags *pflag.FlagSet) error {
	profile, known := timingProfiles[strings.ToLower(d.timing)]
	if !known {
		return usageError("--timing is lan or wan, not %q", d.timing)
	}
	*d.probeInterval = profile.probeInterval
	for name, value := range profile.defaults {
		if flag := flags.Lookup(name); flag != nil && !flag.Changed {
			if err := flags.Set(name, value); err != nil {
				return err
			}
			d.sources[name] = "timing"
		}
	}
	return nil
}
