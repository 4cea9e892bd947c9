package nodemanager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"example.com/jobtracker/internal/daemon/pki"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/node/account"
)

// passable lets any account through a folder, and none list it.
const passable = 0o711

const nobodyID = 65534

// borrowedPrefix begins the name of the folder for tasks whose accounts cannot reach the data folder.
const borrowedPrefix = "/var/tmp/jobtracker-tasks-"

// isolate prepares to run tasks as other accounts. It does nothing under --insecure.
func (m *manager) isolate(ctx context.Context) (err error) {
	m.onlyUsers, m.ownAccount = m.cfg.Tasks.Served(m.keyring != nil && os.Geteuid() != 0), account.OwnName()
	if m.keyring == nil {
		return nil
	}
	if m.accounts, err = account.New(ctx, m.cfg.Tasks, m.folders.spareIDs()); err != nil {
		return err
	}
	fallback, err := m.accounts.Fallback(ctx)
	if err != nil {
		return err
	}
	if os.Geteuid() != 0 && len(m.onlyUsers) > 0 {
		m.log.Warn("tasks run as this node manager's own account, within reach of its keys, so it takes only some users' jobs; "+
			"name more whom you trust with --only-users, or start it as root", "users", strings.Join(m.onlyUsers, ","))
		return nil
	} else if fallback.Credential == nil && (os.Geteuid() != 0 || m.cfg.Tasks.FallbackOnly) {
		m.log.Warn("tasks run as this node manager's own account, so they can read its keys; "+
			"for users whom you do not trust with those, start it as root with another --task-user", "account", fallback.Name)
		return nil
	}
	m.isolated = true
	// Even if the fallback is root, users with accounts of their own are not.
	stranger := cmp.Or(fallback.Credential, &syscall.Credential{Uid: nobodyID, Gid: nobodyID})
	if err := executor.As(stranger, func() error { return nil }); err != nil && !m.cfg.Tasks.AllowRoot {
		return fmt.Errorf("no task could run: %w; give the node manager's container more user IDs, and the capabilities SETUID and SETGID", err)
	}
	key := filepath.Join(m.cfg.Credentials, pki.KeyFile)
	if executor.As(stranger, func() error { return mayRead(key) }) == nil {
		return fmt.Errorf("tasks could read %s; run 'chown -R root: %s; chmod -R go= %[2]s'", key, m.cfg.Credentials)
	}
	if executor.As(stranger, func() error { return executor.MayExecute(m.binary) }) != nil {
		// This names the supervisor's own program, whatever folder that is in.
		m.binary = "/proc/self/exe"
	}
	if m.folders.tasks, err = filepath.EvalSymlinks(m.folders.tasks); err != nil {
		return err
	}
	reachable := func() error { return executor.MayExecute(filepath.Dir(m.folders.tasks)) }
	if executor.As(stranger, reachable) != nil {
		_, random, _ := strings.Cut(m.id, "@")
		m.folders.tasks = borrowedPrefix + random
		m.log.Warn("other accounts cannot reach the data folder, so tasks work elsewhere; to keep them in it, run chmod o+x on the folders above it", "folder", m.folders.tasks)
	}
	return openToTasks(m.folders.tasks)
}

func mayRead(path string) error {
	file, err := os.Open(path)
	if err == nil {
		file.Close()
	}
	return err
}

// openToTasks makes a folder passable. It must be root's alone, or its owner could swap what is in it for links.
func openToTasks(dir string) error {
	if err := os.Mkdir(dir, passable); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	info, err := os.Lstat(dir)
	if err != nil {
		return err
	}
	if !info.IsDir() || info.Sys().(*syscall.Stat_t).Uid != 0 {
		return fmt.Errorf("%s holds the folders of every account's tasks, so it must be a folder that root owns; run chown root: on it", dir)
	}
	return os.Chmod(dir, passable)
}

// openTaskFolders lets tasks reach their own folders, and the socket, whose routes need a ticket.
func (m *manager) openTaskFolders() error {
	if !m.isolated {
		return nil
	}
	return errors.Join(openToTasks(m.folders.work("")), openToTasks(m.folders.kept("")), os.Chmod(m.folders.socket(), 0o666))
}

// accountFor returns this process's own account, with all of its environment, under --insecure.
func (m *manager) accountFor(ctx context.Context, job *wirepb.JobInfo) (account.Account, error) {
	if m.accounts == nil {
		return account.Account{Name: m.ownAccount}, nil
	}
	found, err := m.accounts.For(ctx, job.User, job.Uid)
	if err != nil {
		return found, executor.Fault(err)
	}
	return found, nil
}

// dropBorrowedFolder removes a tasks' folder outside the data folder, if no attempt has left anything in it.
func (m *manager) dropBorrowedFolder() {
	if strings.HasPrefix(m.folders.tasks, borrowedPrefix) && len(m.yarn.Jobs()) == 0 && os.Remove(m.folders.work("")) == nil && os.Remove(m.folders.kept("")) == nil {
		os.RemoveAll(m.folders.tasks)
	}
}
