package devcluster

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"

	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/daemon/pki"
)

// makeCredentials keeps those of a cluster that is resumed.
func (c *Cluster) makeCredentials(dir string) (err error) {
	if err := pki.Init(dir, nil, pki.DefaultLife); err != nil && !errors.Is(err, pki.ErrExists) {
		return err
	}
	c.Credentials = dir
	c.adminToken, err = pki.ReadAdminToken(dir)
	return err
}

func (m *Member) securityFlags() []string {
	dir := m.cluster.Credentials
	switch {
	case dir == "":
		return []string{"--insecure"}
	case m.role == roleServer:
		return []string{"--credentials", filepath.Join(dir, pki.ServerDir)}
	case m.cluster.ownAccounts:
		return []string{"--credentials", filepath.Join(dir, pki.NodeManagerDir)}
	}
	return []string{"--credentials", filepath.Join(dir, pki.NodeManagerDir), "--task-user", strconv.Itoa(os.Geteuid()), "--task-user-only", "--allow-root", "--task-env", "*"}
}

// securityVariables lets every user's jobs run where tasks run as this process's user.
// It is no flag, so that Binary may be one that does not know the setting.
func (m *Member) securityVariables() []string {
	if m.role == roleNode && !m.cluster.ownAccounts {
		return []string{"JOBTRACKER_ONLY_USERS=*"}
	}
	return nil
}

// ClientConfig returns what a client needs to call the cluster, as its first admin if it is secure.
func (c *Cluster) ClientConfig() client.Config {
	config := client.Config{Servers: c.Addresses(), Token: c.adminToken}
	if c.Credentials != "" {
		config.CAFile = filepath.Join(c.Credentials, pki.CAFile)
	}
	return config
}

// Environ is ClientConfig as variables, each NAME=VALUE.
func (c *Cluster) Environ() []string {
	config := c.ClientConfig()
	if config.CAFile == "" {
		return []string{c.Env()}
	}
	return []string{c.Env(), "JOBTRACKER_CA=" + config.CAFile, "JOBTRACKER_TOKEN=" + config.Token}
}
