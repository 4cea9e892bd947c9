package nodemanager

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"example.com/jobtracker/internal/base/textfile"
	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/internal/daemon/pki"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/model/wirepb"
)

// describeApplicationTask gives a master its way to the servers.
func (m *manager) describeApplicationTask(task *executor.Task, start *wirepb.Start) error {
	if start.Pass == "" {
		return nil
	}
	env := map[string]string{}
	maps.Copy(env, task.Env)
	env["JOBTRACKER_SERVERS"], task.Env = strings.Join(m.link.servers(), ","), env
	if m.keyring == nil {
		return nil
	}
	env["JOBTRACKER_TOKEN"], env["JOBTRACKER_CA"] = start.Pass, m.folders.clusterCA()
	if err := m.shareClusterCA(); err != nil {
		return executor.Fault(err)
	}
	return nil
}

// shareClusterCA keeps a copy of ca.pem that masters can read, since the node's own credentials are closed to tasks.
// They read it for each connection, and so follow a rotation.
func (m *manager) shareClusterCA() error {
	ca, err := textfile.ReadFile(filepath.Join(m.keyring.given, pki.CAFile))
	if err != nil {
		return err
	}
	if shared, _ := os.ReadFile(m.folders.clusterCA()); bytes.Equal(shared, ca) {
		return nil
	}
	return datadir.WriteFile(m.folders.clusterCA(), ca, 0o644)
}
