package nodemanager

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"example.com/jobtracker/internal/daemon/transport"
	"example.com/jobtracker/internal/executor"
)

// A copy of a data folder has its original's identity, and would take its place and have its attempts written off.
// It looks for the original itself before it touches anything. The leader looks too, for a folder that does not say where.

// ErrCopy is wrapped by the error of a node manager whose data folder is a copy of one in use. Starting it again will not help.
var ErrCopy = errors.New("this data folder is a copy")

const (
	originalWait = time.Second
	// copyCheckWait is how long a node that has moved keeps out of gossip while no leader answers it.
	copyCheckWait = 10 * time.Second
)

func copyOf(name, where string) error {
	return fmt.Errorf("%w: node %s is running %s; give this node manager an empty folder and a name of its own, or stop that one first", ErrCopy, name, where)
}

// checkAddress asks who listens where this folder's node last did. Call it before the node's own port is open.
func (m *manager) checkAddress(ctx context.Context, address string) error {
	if address == "" {
		return nil
	}
	caller, err := transport.Listen(transport.Config{Listen: "127.0.0.1:0", MemberID: m.dir.Name(), Identity: m.keyring.identity(), Routes: m.cfg.Routes, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return nil // the leader will look
	}
	defer caller.Close()
	ctx, cancel := context.WithTimeout(ctx, originalWait)
	defer cancel()
	if there, err := caller.Identify(ctx, address); err == nil && there.MemberID == m.dir.ID() {
		return copyOf(m.dir.Name(), "at "+address)
	}
	return nil
}

// checkTasksFolder finds an original on this machine whose tasks work in a folder that the copy would take for its own.
func (m *manager) checkTasksFolder(ctx context.Context) error {
	conn, err := executor.DialUnix(ctx, m.folders.Socket())
	if err != nil {
		return nil
	}
	defer conn.Close()
	if pid, _ := executor.Peer(conn); pid == os.Getpid() { // of the last incarnation, and still open in a child that is starting
		return nil
	}
	return copyOf(m.cfg.Name, "on this machine, with its tasks in "+m.folders.Tasks)
}
