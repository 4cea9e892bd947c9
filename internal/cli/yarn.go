package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/user"
	"strings"

	"github.com/spf13/cobra"

	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/terminal"
	"example.com/jobtracker/internal/hadoop/yarn/site"
)

func (a *app) yarnCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "yarn",
		Short:   "Set up Hadoop's and Spark's own clients",
		Example: "  jobtracker yarn config --dir ~/hadoop-conf",
	}
	command.AddCommand(a.yarnConfigCommand())
	return command
}

func (a *app) yarnConfigCommand() *cobra.Command {
	var config site.Config
	var admin bool
	command := &cobra.Command{
		Use:   "config",
		Short: "Write yarn-site.xml and mapred-site.xml for this cluster",
		Long: `Write yarn-site.xml and mapred-site.xml for this cluster, and print the variables with which clients find them.
On a secure cluster, also write a Hadoop token file, which stands for your token and ends with it.
Hadoop's clients pass that token to every job, unencrypted, so it has at most a user's rights unless you ask for more.
Run it again after adding or removing a server.`,
		Example: "  eval \"$(jobtracker yarn config --dir ~/hadoop-conf)\"\n  jobtracker yarn config --dir /etc/hadoop/conf --overwrite",
		Args:    arguments(0, 0),
	}
	command.Flags().StringVar(&config.Dir, "dir", ".", "write into this `DIR`")
	command.Flags().BoolVar(&config.Overwrite, "overwrite", false, "replace files that have other settings, and keep each as NAME.bak")
	command.Flags().BoolVar(&admin, "admin", false, "give the Hadoop token, and so every job that is submitted with it, your rights as an admin")
	return a.clientCommand(command, func(ctx context.Context, c *client.Client, _ []string) error {
		reach, err := a.connection.resolve()
		if err != nil {
			return err
		}
		if admin {
			if config.Token, err = c.AdminHadoopToken(ctx); err != nil {
				return err
			}
		}
		written, err := a.writeHadoopConfig(ctx, c, reach.CAFile != "", config)
		if err != nil {
			return err
		}
		if a.json {
			return writeJSON(a.stdout, object{{"dir", written.Dir}, {"token_file", written.TokenFile}})
		}
		_, err = fmt.Fprintln(a.stdout, exportLines(written.Environ()))
		return err
	})
}

func (a *app) writeHadoopConfig(ctx context.Context, c *client.Client, secure bool, config site.Config) (written site.Written, err error) {
	if config.Status, err = c.Status(ctx, nil); err != nil {
		return written, err
	}
	if secure && config.Token == nil {
		if config.Token, err = c.HadoopToken(ctx); err != nil {
			return written, err
		}
	}
	if secure {
		if token, err := c.Caller(ctx); err == nil && token.GetUser() != hadoopUser() {
			a.notef("this token is %s's, and Hadoop's clients here call themselves %s; MapReduce needs the two to agree, so use a token for %[2]s, or set HADOOP_USER_NAME=%[1]s", token.GetUser(), hadoopUser())
		}
	}
	if written, err = site.Write(ctx, config); err != nil {
		return written, err
	}
	for _, server := range config.Status.GetServers() {
		if server.GetYarnAddress() == "" {
			a.notef("%s is left out, since it is down or has no --yarn-listen; clients cannot fail over to it", server.GetName())
		}
	}
	for _, backup := range written.Backups {
		a.notef("the earlier settings are in %s", backup)
	}
	return written, nil
}

// hadoopUser is the name by which Hadoop's clients go here.
func hadoopUser() string {
	name := os.Getenv("HADOOP_USER_NAME")
	if account, err := user.Current(); name == "" && err == nil {
		name = account.Username
	}
	return cmp.Or(name, os.Getenv("USER"), "hadoop")
}

// exportLines turns NAME=VALUE pairs into lines for a shell.
func exportLines(variables []string) string {
	lines := make([]string, len(variables))
	for i, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		lines[i] = fmt.Sprintf("export %s=%s", name, terminal.ShellWords([]string{value}))
	}
	return strings.Join(lines, "\n")
}
