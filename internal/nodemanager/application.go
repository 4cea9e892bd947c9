package nodemanager

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/pki"
	"example.com/jobtracker/internal/textfile"
	"example.com/jobtracker/internal/wirepb"
)

// describeApplicationTask gives a master or a container its command, and a master its way to the servers.
func (m *manager) describeApplicationTask(task *executor.Task, start *wirepb.Start, application *api.Application) error {
	command := cmp.Or(start.Command, application.GetCommand())
	task.Argv, task.WorkingDir = command.Argv, command.WorkingDir
	if start.Pass == "" {
		return nil
	}
	env := map[string]string{}
	maps.Copy(env, task.Env)
	env["JOBTRACKER_SERVERS"], task.Env = strings.Join(m.link.servers(), ","), env
	if m.keyring == nil {
		return nil
	}
	// A copy, since the node's own credentials are closed to tasks.
	ca, err := textfile.ReadFile(filepath.Join(m.keyring.given, pki.CAFile))
	if err != nil {
		return executor.Fault(err)
	}
	env["JOBTRACKER_TOKEN"], env["JOBTRACKER_CA"] = start.Pass, filepath.Join(executor.TempDir(m.folders.work(start.AttemptId)), pki.CAFile)
	return executor.As(task.Account, func() error { return os.WriteFile(env["JOBTRACKER_CA"], ca, 0o644) })
}
