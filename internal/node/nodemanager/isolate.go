package nodemanager

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"example.com/jobtracker/internal/daemon/pki"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/node/account"
	"example.com/jobtracker/internal/node/folders"
)

const nobodyID = 65534

// isolate prepares to run tasks as other accounts. It does nothing under --insecure.
func (m *manager) isolate(ctx context.Context) (err error) {
	if m.keyring == nil {
		return nil
	}
	if m.preparer.Accounts, err = account.New(ctx, m.cfg.Tasks, m.dir.Path("ids")); err != nil {
		return err
	}
	fallback, err := m.preparer.Accounts.Fallback(ctx)
	if err != nil {
		return err
	}
	if os.Geteuid() != 0 && len(m.info.OnlyUsers) > 0 {
		m.log.Warn("tasks run as this node manager's own account, within reach of its keys, so it takes only some users' jobs; "+
			"name more whom you trust with --only-users, or start it as root", "users", strings.Join(m.info.OnlyUsers, ","))
		return nil
	} else if fallback.Credential == nil && (os.Geteuid() != 0 || m.cfg.Tasks.FallbackOnly) {
		m.log.Warn("tasks run as this node manager's own account, so they can read its keys; "+
			"for users whom you do not trust with those, start it as root with another --task-user", "account", fallback.Name)
		return nil
	}
	m.folders.Isolated = true
	// Even if the fallback is root, users with accounts of their own are not.
	other := cmp.Or(fallback.Credential, &syscall.Credential{Uid: nobodyID, Gid: nobodyID})
	if err := executor.As(other, func() error { return nil }); err != nil && !m.cfg.Tasks.AllowRoot {
		return fmt.Errorf("no task could run: %w; give the node manager's container more user IDs, and the capabilities SETUID and SETGID", err)
	}
	key := filepath.Join(m.cfg.Credentials, pki.KeyFile)
	if executor.As(other, func() error { return mayRead(key) }) == nil {
		return fmt.Errorf("tasks could read %s; run 'chown -R root: %s; chmod -R go= %[2]s'", key, m.cfg.Credentials)
	}
	if executor.As(other, func() error { return executor.MayExecute(m.preparer.Binary) }) != nil {
		// This names the supervisor's own program, whatever folder that is in.
		m.preparer.Binary = "/proc/self/exe"
	}
	if m.folders.Tasks, err = filepath.EvalSymlinks(m.folders.Tasks); err != nil {
		return err
	}
	reachable := func() error { return executor.MayExecute(filepath.Dir(m.folders.Tasks)) }
	if executor.As(other, reachable) != nil {
		_, random, _ := strings.Cut(m.info.Id, "@")
		m.folders.Tasks = folders.BorrowedPrefix + random
		m.log.Warn("other accounts cannot reach the data folder, so tasks work elsewhere; to keep them in it, run chmod o+x on the folders above it", "folder", m.folders.Tasks)
	}
	return folders.MakePassable(m.folders.Tasks)
}

func mayRead(path string) error {
	file, err := os.Open(path)
	if err == nil {
		file.Close()
	}
	return err
}

// dropBorrowedFolder removes a tasks' folder outside the data folder, if no attempt has left anything in it.
func (m *manager) dropBorrowedFolder() {
	if m.folders.IsBorrowed() && len(m.preparer.YARN.Jobs()) == 0 && os.Remove(m.folders.Work("")) == nil && os.Remove(m.folders.Kept("")) == nil {
		os.RemoveAll(m.folders.Tasks)
	}
}
