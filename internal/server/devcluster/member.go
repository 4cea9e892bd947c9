package devcluster

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/daemon/pki"
)

const (
	roleServer = "server"
	roleNode   = "nodemanager"
)

// Member is a server or a node manager. Its methods are safe for concurrent use, and its fields
// may be changed while it does not run.
type Member struct {
	Name, Address string
	// YARNAddress is where it answers Hadoop RPC, if it does.
	YARNAddress string
	// Dir is its data folder, and LogPath has the output of all its runs.
	Dir, LogPath string
	Binary       string
	// Flags follow the usual ones. A flag that is named here replaces the usual one.
	Flags []string
	// Env is added to this process's environment.
	Env []string
	// Launch, if set, may change the command before each start.
	Launch func(*exec.Cmd) error

	role           string
	cluster        *Cluster
	shuffleAddress string

	mu  sync.Mutex
	run *run
}

// run is one start of a member.
type run struct {
	process    *os.Process
	done       chan struct{}
	err        error
	askedToEnd atomic.Bool
}

func (r *run) ended() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

func (m *Member) latest() *run {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.run
}

func (m *Member) arguments() []string {
	usual := [][2]string{{"--name", m.Name}, {"--data-dir", m.Dir}, {"--listen", m.Address}, {"--join", strings.Join(m.cluster.Addresses(), ",")}}
	if m.role == roleServer {
		usual = append(usual, [2]string{"--expect", strconv.Itoa(len(m.cluster.Servers))})
	}
	if m.YARNAddress != "" {
		usual = append(usual, [2]string{"--yarn-listen", m.YARNAddress})
	}
	if m.shuffleAddress != "" {
		usual = append(usual, [2]string{"--yarn-shuffle-listen", m.shuffleAddress})
	}
	args := append([]string{m.role}, m.securityFlags()...)
	for _, flag := range usual {
		if !slices.ContainsFunc(m.Flags, func(own string) bool { return own == flag[0] || strings.HasPrefix(own, flag[0]+"=") }) {
			args = append(args, flag[:]...)
		}
	}
	return append(args, m.Flags...)
}

// Start starts the process, for the first time or again. It does not wait for it to be ready.
func (m *Member) Start() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.run != nil && !m.run.ended() {
		return fmt.Errorf("%s runs already", m.Name)
	}
	log, err := os.OpenFile(m.LogPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	command := exec.Command(m.Binary, m.arguments()...)
	command.Env = slices.Concat(os.Environ(), m.securityVariables(), m.Env)
	command.Stdout, command.Stderr = log, log
	// In a group of its own, so that Ctrl-C reaches only the cluster's owner.
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if m.Launch != nil {
		if err := m.Launch(command); err != nil {
			return fmt.Errorf("start %s: %w", m.Name, err)
		}
	}
	if err := command.Start(); err != nil {
		return fmt.Errorf("start %s: %w", m.Name, err)
	}
	r := &run{process: command.Process, done: make(chan struct{})}
	m.run = r
	if err = m.cluster.reaper.note(started, r.process.Pid); err != nil {
		_ = r.process.Kill()
		err = fmt.Errorf("start %s: the cluster is closed: %w", m.Name, err)
	}
	go func() {
		defer close(r.done)
		r.err = command.Wait()
		_ = m.cluster.reaper.note(ended, r.process.Pid) // a reaper that has gone need not know
	}()
	return err
}

// Running reports whether the process exists, paused or not.
func (m *Member) Running() bool {
	r := m.latest()
	return r != nil && !r.ended()
}

// PID returns the ID of the latest process, or 0.
func (m *Member) PID() int {
	if r := m.latest(); r != nil {
		return r.process.Pid
	}
	return 0
}

// Kill sends SIGKILL, and waits for the process to end. A node's tasks carry on.
func (m *Member) Kill() {
	if r := m.latest(); r != nil {
		r.askedToEnd.Store(true)
		_ = r.process.Kill() // it may have ended already
		<-r.done
	}
}

// Stop sends SIGTERM, and fails unless the process then exits with status 0. If ctx ends first, it is killed.
func (m *Member) Stop(ctx context.Context) error {
	r := m.latest()
	if r == nil || r.ended() {
		return nil
	}
	r.askedToEnd.Store(true)
	_ = r.process.Signal(syscall.SIGTERM)
	_ = r.process.Signal(syscall.SIGCONT)
	defer context.AfterFunc(ctx, func() { _ = r.process.Kill() })()
	<-r.done
	if r.err != nil {
		return fmt.Errorf("%s did not stop cleanly (%w):\n%s", m.Name, r.err, m.LogTail(10))
	}
	return nil
}

// Restart kills the process and starts it again.
func (m *Member) Restart() error {
	m.Kill()
	return m.Start()
}

// Pause freezes the process with SIGSTOP.
func (m *Member) Pause() error { return m.signal(syscall.SIGSTOP) }

// Resume undoes Pause.
func (m *Member) Resume() error { return m.signal(syscall.SIGCONT) }

func (m *Member) signal(signal os.Signal) error {
	if !m.Running() {
		return fmt.Errorf("%s does not run", m.Name)
	}
	return m.latest().process.Signal(signal)
}

// Crash returns an error with the end of the log if the process has ended unasked, and otherwise nil.
func (m *Member) Crash() error {
	r := m.latest()
	if r == nil || !r.ended() || r.askedToEnd.Load() {
		return nil
	}
	how := "exit status 0"
	if r.err != nil {
		how = r.err.Error()
	}
	return fmt.Errorf("%s ended (%s); %s ends:\n%s", m.Name, how, m.LogPath, m.LogTail(10))
}

// LogTail returns the last lines of the log.
func (m *Member) LogTail(lines int) string {
	log, err := os.ReadFile(m.LogPath)
	if err != nil {
		return err.Error()
	}
	all := strings.Split(strings.TrimSpace(string(log)), "\n")
	return strings.Join(all[max(len(all)-lines, 0):], "\n")
}

func (m *Member) readyIn(status *api.GetStatusResponse) bool {
	if m.role == roleServer {
		return slices.ContainsFunc(status.GetServers(), func(server *api.Server) bool {
			return server.GetName() == m.Name && server.GetVoter() && (server.GetState() == "leader" || server.GetState() == "follower") &&
				(m.YARNAddress == "" || server.GetYarnAddress() != "")
		})
	}
	return slices.ContainsFunc(status.GetNodes(), func(node *api.Node) bool {
		return node.GetName() == m.Name && !slices.Contains([]string{"disconnected", "left", "lost"}, node.GetState())
	})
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
