package nodemanager_test

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/model/wirepb/wirepbconnect"
	"example.com/jobtracker/internal/node/nodemanager"
)

const nodeArg = "__test-node"

// processConfig is what a node manager in a process of its own is told.
type processConfig struct {
	Name, DataDir, Listen string
	Join                  []string
	confinement
}

// confinement keeps a test of shortage from the rest of the machine.
type confinement struct {
	// Disk has the options of a tmpfs that only this node sees, in the folder above its data folder.
	Disk string
	// Cgroup is a folder of v1's memory controller to run in.
	Cgroup      string
	Enforcement string
	OpenFiles   uint64
}

func (c processConfig) run(ctx context.Context) error {
	cfg := nodemanager.Config{Name: c.Name, DataDir: c.DataDir, Listen: c.Listen, Join: c.Join, Insecure: true, CPUs: 16, MinFreeBytes: 1, Enforcement: c.Enforcement}
	if c.Disk != "" {
		cfg.MinFreeBytes, cfg.YARNListen, cfg.YARNShuffleListen = 0, "127.0.0.1:0", "127.0.0.1:0"
		if err := syscall.Mount("tmpfs", filepath.Dir(c.DataDir), "tmpfs", 0, c.Disk); err != nil {
			return err
		}
	}
	if c.OpenFiles > 0 {
		if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: c.OpenFiles, Max: c.OpenFiles}); err != nil {
			return err
		}
	}
	if c.Cgroup != "" {
		if err := os.WriteFile(c.Cgroup+"/cgroup.procs", []byte("0"), 0); err != nil {
			return err
		}
	}
	return nodemanager.Run(ctx, cfg)
}

func TestMain(m *testing.M) {
	nodemanager.RunHelper()
	if len(os.Args) == 3 && os.Args[1] == nodeArg {
		var c processConfig
		ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
		err := json.Unmarshal([]byte(os.Args[2]), &c)
		if err == nil {
			err = c.run(ctx)
		}
		if stop(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	// Under the race detector every helper process would otherwise linger for a second.
	os.Setenv("GORACE", "atexit_sleep_ms=0")
	// The tests mostly wait, so more of them fit than there are cores. The command line can still say otherwise.
	_ = flag.Set("test.parallel", "8")
	os.Exit(m.Run())
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func receive[T any](t testing.TB, c <-chan T, what string) (value T) {
	t.Helper()
	select {
	case value = <-c:
	case <-time.After(patience):
		t.Fatalf("gave up waiting for %s", what)
	}
	return value
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(3 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func wantText(t testing.TB, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("%q does not say %q", got, part)
		}
	}
}

func contents(path string) string {
	data, _ := os.ReadFile(path)
	return string(data)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// pidIn waits for a task to write a process ID.
func pidIn(t testing.TB, path string) (pid int) {
	t.Helper()
	eventually(t, path+" is written", func() bool { return strings.HasSuffix(contents(path), "\n") })
	pid, err := strconv.Atoi(strings.TrimSpace(contents(path)))
	check(t, err)
	return pid
}

func alive(pid int) bool {
	stat := contents(fmt.Sprintf("/proc/%d/stat", pid))
	return stat != "" && !strings.Contains(stat, ") Z ")
}

// gate is a file for which tasks wait.
type gate string

func newGate(t testing.TB) gate { return gate(filepath.Join(t.TempDir(), "gate")) }

func (g gate) wait() string { return fmt.Sprintf("until [ -e %s ]; do sleep 0.02; done", g) }

func (g gate) open(t testing.TB) { check(t, os.WriteFile(string(g), nil, 0o600)) }

// node is a node manager that can be stopped and started again on one folder.
type node struct {
	t   testing.TB
	cfg nodemanager.Config
	// stop ends it cleanly, and process is set if it has one of its own.
	stop    func()
	process *os.Process
	confinement
}

func newNode(t testing.TB, l *leader) *node {
	n := &node{t: t, stop: func() {}, cfg: nodemanager.Config{Name: fmt.Sprint("n", serverCount.Add(1)), DataDir: t.TempDir(), Listen: "127.0.0.1:0",
		Join: []string{l.port.Addr()}, Insecure: true, CPUs: 16, MemoryBytes: 8 << 30, MinFreeBytes: 1, GPUs: new(int64(0)),
		Logger: slog.New(slog.NewTextHandler(t.Output(), nil))}}
	t.Cleanup(func() {
		n.stop()
		check(t, executor.KillAll(context.Background(), n.cfg.DataDir))
	})
	return n
}

// connected starts a leader and a node in this process, and returns their session.
func connected(t testing.TB, configure ...func(*nodemanager.Config)) (*node, *session) {
	l := newLeader(t, 1)
	n := newNode(t, l)
	for _, change := range configure {
		change(&n.cfg)
	}
	n.start()
	return n, l.accept()
}

func (n *node) start() {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := nodemanager.Run(ctx, n.cfg); err != nil {
			n.t.Error(err)
		}
	}()
	n.stop = func() {
		cancel()
		receive(n.t, done, "the node manager to stop")
	}
}

func (n *node) startProcess() {
	binary, err := os.Executable()
	check(n.t, err)
	cfg, err := json.Marshal(processConfig{n.cfg.Name, n.cfg.DataDir, n.cfg.Listen, n.cfg.Join, n.confinement})
	check(n.t, err)
	cmd := exec.Command(binary, nodeArg, string(cfg))
	if cmd.Stderr = n.t.Output(); n.Disk != "" {
		cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	}
	check(n.t, cmd.Start())
	n.process = cmd.Process
	n.stop = sync.OnceFunc(func() {
		_ = cmd.Process.Signal(syscall.SIGCONT)
		_ = cmd.Process.Signal(syscall.SIGTERM)
		if _ = cmd.Wait(); cmd.ProcessState.ExitCode() > 0 {
			n.t.Errorf("the node manager ended with %v", cmd.ProcessState)
		}
	})
}

func (n *node) kill() {
	check(n.t, n.process.Kill())
	n.stop()
}

func (n *node) path(elements ...string) string {
	return filepath.Join(append([]string{n.cfg.DataDir}, elements...)...)
}

func (n *node) supervisor() int {
	pid, err := executor.SupervisorPID(n.cfg.DataDir)
	check(n.t, err)
	return pid
}

func (s *session) url() string { return "http://" + s.hello.Node.Address }

func (s *session) readLog(request *api.ReadLogRequest) (*api.ReadLogResponse, error) {
	response, err := wirepbconnect.NewNodeServiceClient(http.DefaultClient, s.url()).ReadLog(context.Background(), request)
	if err != nil {
		return nil, err
	}
	return response, nil
}

// stdout gives the whole of a short log that has ended.
func (s *session) stdout(id string) string {
	s.leader.t.Helper()
	log, err := s.readLog(&api.ReadLogRequest{AttemptId: id})
	check(s.leader.t, err)
	if !log.End || log.Offset != 0 {
		s.leader.t.Fatalf("the log is not whole: %v", log)
	}
	return string(log.Data)
}

func (s *session) output(spec *api.JobSpec) string {
	s.leader.t.Helper()
	return s.stdout(s.run(spec, api.Attempt_SUCCEEDED).AttemptId)
}
