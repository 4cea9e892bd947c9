// Package folders knows where a node keeps things and who may reach them, and removes what attempts leave behind.
package folders

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"example.com/jobtracker/internal/base/textfile"
	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/internal/daemon/pki"
	"example.com/jobtracker/internal/executor"
)

const (
	// BorrowedPrefix begins the name of the folder for tasks whose accounts cannot reach the data folder.
	BorrowedPrefix = "/var/tmp/jobtracker-tasks-"
	// passable lets any account through a folder, and none list it.
	passable = 0o711
)

// Layout is that of a data folder. For a method that takes an attempt's ID, "" gives the parent of all.
type Layout struct {
	// Tasks holds all that tasks must reach. It is the data folder itself, unless their accounts cannot get to that.
	Data, Tasks string
	// Isolated says that tasks may run as other accounts.
	Isolated bool
}

// Work is where an attempt runs.
func (f Layout) Work(id string) string { return filepath.Join(f.Tasks, "work", id) }

// Temp is an attempt's second folder.
func (f Layout) Temp(id string) string { return executor.TempDir(f.Work(id)) }

// Kept holds the output of an attempt that stays until its job is released.
func (f Layout) Kept(id string) string { return filepath.Join(f.Tasks, "kept", id) }

// Logs holds an attempt's stdout and stderr.
func (f Layout) Logs(id string) string { return filepath.Join(f.Data, "logs", id) }

// Socket is where tasks call their node manager.
func (f Layout) Socket() string { return filepath.Join(f.Tasks, "tasks.socket") }

// ClusterCA is the copy that ShareClusterCA keeps.
func (f Layout) ClusterCA() string { return filepath.Join(f.Tasks, "ca.pem") }

// NodeCAs lets MapReduce tasks check the nodes that they fetch from.
func (f Layout) NodeCAs() string { return filepath.Join(f.Tasks, "node-ca.pem") }

func (f Layout) spare(name string) string { return filepath.Join(f.Tasks, "spare", name) }

// IsBorrowed reports whether tasks work outside the data folder.
func (f Layout) IsBorrowed() bool { return strings.HasPrefix(f.Tasks, BorrowedPrefix) }

// Make makes the parents of attempts' folders. Call it once, before the Cleaner runs.
func (f Layout) Make() error {
	os.RemoveAll(f.spare(""))
	for _, dir := range []string{f.Work(""), f.Kept(""), f.Logs(""), f.spare("")} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
	}
	return nil
}

// Open lets tasks reach their own folders, and the socket, whose routes need a ticket.
func (f Layout) Open() error {
	if !f.Isolated {
		return nil
	}
	return errors.Join(MakePassable(f.Work("")), MakePassable(f.Kept("")), os.Chmod(f.Socket(), 0o666))
}

// MakePassable lets tasks through a folder. It must be root's alone, or its owner could swap what is in it for links.
func MakePassable(dir string) error {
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

// ShareClusterCA keeps a copy of ca.pem that masters can read, since the node's own credentials are closed to tasks.
// They read it for each connection, and so follow a rotation.
func (f Layout) ShareClusterCA(credentialsDir string) error {
	ca, err := textfile.ReadFile(filepath.Join(credentialsDir, pki.CAFile))
	if err != nil {
		return err
	}
	if shared, _ := os.ReadFile(f.ClusterCA()); bytes.Equal(shared, ca) {
		return nil
	}
	return datadir.WriteFile(f.ClusterCA(), ca, 0o644)
}
