package rig

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/server/devcluster"
)

// answerLimit is how long a member may take to answer about its hooks. It is long because the machine may be overloaded.
const answerLimit = 20 * time.Second

// Member is a server or a node manager. Its hooks outlast a restart.
type Member struct {
	*devcluster.Member
	rig    *Rig
	server bool

	mu     sync.Mutex
	hooks  Hooks
	socket net.Conn
	serial int
	// inherited is the process's end of the socket, until it has started.
	inherited *os.File

	asking     sync.Mutex
	direct     *client.Client
	crashedPID int
}

// launch turns the usual command line into one whose member has hooks.
func (m *Member) launch(command *exec.Cmd) error {
	m.hangUp()
	syscall.ForkLock.RLock()
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_SEQPACKET, 0)
	if err == nil {
		syscall.CloseOnExec(pair[0])
		syscall.CloseOnExec(pair[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return err
	}
	ours := os.NewFile(uintptr(pair[0]), "orders")
	defer ours.Close()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.inherited = os.NewFile(uintptr(pair[1]), "orders")
	if m.socket, err = net.FileConn(ours); err != nil {
		return err
	}
	command.Args, command.Stdin = []string{command.Args[0], Mode, m.Name}, m.inherited
	return send(m.socket, startup{
		Config: m.rig.Config, Server: m.server, Name: m.Name, Data: m.Dir, Listen: m.Address,
		Credentials: m.rig.cluster.Credentials, Join: m.rig.Addresses(), Routes: m.rig.Network.Routes(m.Name), Hooks: m.hooks,
	})
}

func (m *Member) hangUp() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.socket != nil {
		m.socket.Close()
	}
	m.asking.Lock()
	defer m.asking.Unlock()
	if m.direct != nil {
		m.direct.Close()
		m.direct = nil // It may return at another address.
	}
}

// Start starts the process, and does not wait for it to be ready.
func (m *Member) Start() error {
	m.NoteCrash()
	err := m.Member.Start()
	m.mu.Lock()
	m.inherited.Close()
	m.mu.Unlock()
	return errors.Join(err, m.rig.Network.Accept(m.Address))
}

// Kill sends SIGKILL, and waits for the process to end. A node's tasks carry on.
func (m *Member) Kill() {
	m.NoteCrash()
	m.rig.Network.Refuse(m.Address)
	m.Member.Kill()
}

// Stop sends SIGTERM, and fails unless the process then ends cleanly.
func (m *Member) Stop(ctx context.Context) error {
	m.NoteCrash()
	defer m.rig.Network.Refuse(m.Address)
	return m.Member.Stop(ctx)
}

// KillTasks kills the supervisor and the tasks of a node whose manager does not run.
func (m *Member) KillTasks(ctx context.Context) error { return executor.KillAll(ctx, m.Dir) }

// NoteCrash tells the rig's owner if the process has ended unasked.
func (m *Member) NoteCrash() {
	pid, err := m.PID(), m.Crash()
	m.asking.Lock()
	defer m.asking.Unlock()
	if err != nil && m.crashedPID != pid && m.rig.OnCrash != nil {
		m.crashedPID = pid
		m.rig.OnCrash(m.Name, err)
	}
}

// Frozen reports whether the kernel shows the process as stopped.
func (m *Member) Frozen() bool {
	process, _ := procfs.NewProc(m.PID())
	stat, err := process.Stat()
	return err == nil && stat.State == "T"
}

// ChangeHooks changes the member's hooks, and returns its counts as of that moment. For a member that does not run,
// it fails, but the change holds from its next start.
func (m *Member) ChangeHooks(change func(*Hooks)) (Counts, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change(&m.hooks)
	if m.socket == nil {
		return Counts{}, fmt.Errorf("%s has not started", m.Name)
	}
	m.serial++
	err := errors.Join(m.socket.SetDeadline(time.Now().Add(answerLimit)), send(m.socket, request{m.serial, m.hooks}))
	var answer reply
	for err == nil && answer.Serial != m.serial {
		answer = reply{}
		err = receive(m.socket, &answer)
	}
	if err != nil {
		return Counts{}, fmt.Errorf("%s takes no orders: %w", m.Name, err)
	}
	return answer.Counts, nil
}

// SetDisk is ChangeHooks for the disk alone.
func (m *Member) SetDisk(disk Disk) (Counts, error) {
	return m.ChangeHooks(func(hooks *Hooks) { hooks.Disk = disk })
}

// Counts returns what has passed through the hooks since the process started.
func (m *Member) Counts() (Counts, error) { return m.ChangeHooks(func(*Hooks) {}) }

// Direct returns a client of this server alone, which tries once and which no network fault touches.
func (m *Member) Direct() *client.Client {
	m.asking.Lock()
	defer m.asking.Unlock()
	if m.direct == nil {
		config := m.rig.cluster.ClientConfig()
		config.Servers, config.Pinned, config.RetryFor, config.User = []string{m.Address}, true, -1, "operator"
		m.direct, _ = client.New(config) // The rig has made the address and the CA itself.
	}
	return m.direct
}

// About returns what a server says of itself, or nil if it does not answer soon.
func (m *Member) About(ctx context.Context) *api.Server {
	ctx, cancel := context.WithTimeout(ctx, askFor)
	defer cancel()
	about, _ := m.Direct().Server(ctx)
	return about.GetServer()
}
