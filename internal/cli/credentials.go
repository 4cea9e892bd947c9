package cli

import (
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/jobtracker/internal/base/terminal"
	"example.com/jobtracker/internal/daemon/pki"
)

const initHelp = `Make a new cluster's credentials. It writes:

  DIR/server        for each server's --credentials; keep it as safe as a server
  DIR/nodemanager   for each node manager's --credentials; with it a node gets a key of its own
  DIR/ca.pem        for users' JOBTRACKER_CA; it is no secret
  DIR/admin.token   the first admin's JOBTRACKER_TOKEN
  DIR/ca.key        needed only to renew and rotate; keep it off the cluster`

// folderCommand makes command work on the folder that init writes.
func (a *app) folderCommand(command *cobra.Command, run func(dir string, args []string) error) *cobra.Command {
	var dir string
	command.Flags().StringVar(&dir, "dir", "", "the `DIR` that holds all of the cluster's credentials")
	a.jsonFlag(command.Flags())
	command.RunE = func(command *cobra.Command, args []string) error {
		if dir == "" {
			return usageError("name the credentials' folder with --dir\nSee '%s --help'.", command.CommandPath())
		}
		return run(dir, args)
	}
	return command
}

func certificateFlags(command *cobra.Command, hosts *[]string, life *time.Duration) {
	*life = pki.DefaultLife
	command.Flags().StringSliceVar(hosts, "hosts", nil, "the `NAMES` or addresses by which users reach the servers; loopback is always included")
	command.Flags().Var(durationValue(life), "ttl", "how long the servers' certificate and the enrolment credential last")
}

func credentialPaths(dir string) object {
	return object{{"server", filepath.Join(dir, pki.ServerDir)}, {"nodemanager", filepath.Join(dir, pki.NodeManagerDir)},
		{"ca", filepath.Join(dir, pki.CAFile)}, {"admin_token", filepath.Join(dir, pki.AdminTokenFile)}}
}

func (a *app) initCommand() *cobra.Command {
	var hosts []string
	var life time.Duration
	command := &cobra.Command{
		Use:     "init --dir DIR --hosts A,B,C",
		Short:   "Make a new cluster's CA, credentials and first admin token",
		Long:    initHelp,
		Example: "  jobtracker init --dir credentials --hosts 10.0.0.1,10.0.0.2,10.0.0.3",
		Args:    arguments(0, 0),
	}
	certificateFlags(command, &hosts, &life)
	return a.folderCommand(command, func(dir string, _ []string) error {
		if strings.TrimSpace(strings.Join(hosts, "")) == "" {
			return usageError("name the servers' hosts with --hosts\nSee '%s --help'.", command.CommandPath())
		}
		if err := pki.Init(dir, hosts, life); err != nil {
			return err
		}
		if !a.json {
			word := func(name string) string { return terminal.ShellWords([]string{filepath.Join(dir, name)}) }
			a.notef("Copy %s to each server and %s to each node, and name it with --credentials.", word(pki.ServerDir), word(pki.NodeManagerDir))
			a.notef("Then, as admin: export JOBTRACKER_CA=%s JOBTRACKER_TOKEN=$(cat %s)", word(pki.CAFile), word(pki.AdminTokenFile))
		}
		return a.result(credentialPaths(dir), "wrote the credentials to %s", dir)
	})
}

func (a *app) credentialsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "credentials",
		Short: "Renew and rotate the credentials that init made",
		Long: `Renew and rotate the credentials that init made.
These commands change only the folder. Copy it out as before, and running members take it up within seconds.`,
		Example: "  jobtracker credentials renew --dir credentials\n  jobtracker credentials rotate add --dir credentials",
	}
	command.AddCommand(a.renewCommand(), a.rotateCommand(), a.adminTokenCommand())
	return command
}

func (a *app) renewCommand() *cobra.Command {
	var hosts []string
	var life time.Duration
	command := &cobra.Command{
		Use:     "renew --dir DIR",
		Short:   "Give the servers and the enrolment credential new certificates",
		Long:    "Give the servers and the enrolment credential new keys and certificates, from the same CA.\nWithout --hosts, the servers' certificate keeps the hosts that it has.",
		Example: "  jobtracker credentials renew --dir credentials --hosts 10.0.0.1,10.0.0.2,10.0.0.4",
		Args:    arguments(0, 0),
	}
	certificateFlags(command, &hosts, &life)
	return a.folderCommand(command, func(dir string, _ []string) error {
		if err := pki.Renew(dir, hosts, life); err != nil {
			return err
		}
		return a.result(credentialPaths(dir), "renewed; copy %s to each server and %s to each node", filepath.Join(dir, pki.ServerDir), filepath.Join(dir, pki.NodeManagerDir))
	})
}

func (a *app) rotateCommand() *cobra.Command {
	var keepCA bool
	next := map[pki.Step]string{
		pki.Add:    "give users the new ca.pem, wait a minute, and then run 'rotate switch'",
		pki.Switch: "wait a minute, and then run 'rotate drop'",
		pki.Drop:   "and the rotation is over",
	}
	command := &cobra.Command{
		Use:   "rotate add|switch|drop --dir DIR",
		Short: "Replace the CA, every certificate and the gossip key, in three steps with no downtime",
		Long: `Replace the CA, every certificate and the gossip key, in three steps with no downtime:
'add' makes new ones that are accepted, 'switch' uses them, and 'drop' stops accepting the old.
After each step, copy the folders to every member and wait a minute. Repeating a step is safe until the next.`,
		Example:   "  jobtracker credentials rotate add --dir credentials\n  jobtracker credentials rotate switch --dir credentials\n  jobtracker credentials rotate drop --dir credentials",
		Args:      arguments(1, 1),
		ValidArgs: []string{string(pki.Add), string(pki.Switch), string(pki.Drop)},
	}
	command.Flags().BoolVar(&keepCA, "keep-ca", false, "at 'add': replace only the gossip key and the nodes' certificates")
	return a.folderCommand(command, func(dir string, args []string) error {
		step := pki.Step(args[0])
		if next[step] == "" {
			return usageError("the steps are add, switch and drop, not %q", args[0])
		}
		if err := pki.Rotate(dir, step, keepCA); err != nil {
			return err
		}
		return a.result(credentialPaths(dir), "copy %s to each server and %s to each node, %s", filepath.Join(dir, pki.ServerDir), filepath.Join(dir, pki.NodeManagerDir), next[step])
	})
}

func (a *app) adminTokenCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "admin-token --dir DIR",
		Short:   "Replace the first admin token, as when every admin is locked out",
		Example: "  jobtracker credentials admin-token --dir credentials",
		Args:    arguments(0, 0),
	}
	return a.folderCommand(command, func(dir string, _ []string) error {
		if err := pki.NewAdminToken(dir); err != nil {
			return err
		}
		return a.result(credentialPaths(dir), "wrote %s; it works, and the old one stops, once you copy %s to each server", filepath.Join(dir, pki.AdminTokenFile), filepath.Join(dir, pki.ServerDir))
	})
}
