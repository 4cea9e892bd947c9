package nodemanager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/prometheus/procfs"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/lazy"
	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/internal/daemon/pki"
	"example.com/jobtracker/internal/daemon/transport"
	"example.com/jobtracker/internal/executor/cgroup"
	"example.com/jobtracker/internal/hadoop/yarn/container"
	"example.com/jobtracker/internal/hadoop/yarn/hadoopio"
	"example.com/jobtracker/internal/model/resource"
	"example.com/jobtracker/internal/node/account"
)

// The defaults of Config.
const (
	DefaultListen         = "127.0.0.1:8022"
	DefaultLogBytes       = 64 << 20
	DefaultTotalLogBytes  = 8 << 30
	DefaultLogCount       = 100_000
	DefaultLogAge         = 7 * 24 * time.Hour
	DefaultCacheBytes     = 10 << 30
	DefaultHealthInterval = 30 * time.Second
	DefaultTaskProcesses  = 4096
)

// Bounds on what a node says of itself.
const (
	maxCPUs       = 1_000_000
	maxLabels     = 64
	maxLabelBytes = 256
	// maxAllLabelBytes leaves room for the rest of a node's description, within what the leader takes.
	maxAllLabelBytes  = 12 << 10
	maxOnlyUsersBytes = 2 << 10
	minLogBytes       = 4 << 10
	minTaskProcesses  = 32
	maxTaskProcesses  = 1 << 22
)

// Config describes a node manager. A zero field takes its default.
type Config struct {
	Name      string
	DataDir   string
	Listen    string
	Advertise string
	Join      []string
	// Credentials is the folder DIR/nodemanager that `jobtracker init` writes. With it, Tasks says whom tasks run as.
	Credentials string
	Tasks       account.Policy
	// Insecure allows loopback only, with no credentials, and runs tasks as this process's user.
	Insecure bool

	// CPUs, MemoryBytes and GPUs are detected unless given.
	CPUs        float64
	MemoryBytes int64
	GPUs        *int64
	Resources   map[string]int64
	Labels      map[string]string

	// Enforcement is "cgroup2", "cgroup1" or "watch"; by default the best that works.
	Enforcement string
	// CapCPU makes a task's CPUs the most it may use, and not only its weight.
	CapCPU bool
	// TaskProcesses bounds an attempt's processes and threads, for each of its CPUs or part of one.
	TaskProcesses int64

	// LogBytes bounds each stream of an attempt. The other three bound the logs of all ended attempts.
	LogBytes      int64
	TotalLogBytes int64
	LogCount      int
	LogAge        time.Duration
	CacheBytes    int64

	// MinFreeBytes is the free space below which the node takes no tasks: by default 1 GiB, or 5% of a small disk.
	MinFreeBytes   int64
	HealthScript   string
	HealthInterval time.Duration

	// YARNListen turns on YARN's container management protocol, and the shuffle service at YARNShuffleListen.
	YARNListen, YARNShuffleListen string

	Logger *slog.Logger

	// The rest is for injecting faults. No flag sets any of it.

	// ProbeInterval is as in package membership.
	ProbeInterval time.Duration
	// ProcDir replaces /proc for the host's memory and load.
	ProcDir string
	// Routes is as in package transport.
	Routes map[string]string
	// Now is the wall clock, which is shown and numbers incarnations. No deadline depends on it.
	Now func() time.Time
	// DiskHook is called before writes to the data folder, and may block or fail as they could.
	// The steps are "state" (the state file), "prepare" (a task's folder) and "probe" (the disk check).
	DiskHook func(step string) error
}

var validKey = lazy.Regexp(`^[A-Za-z0-9][A-Za-z0-9._/-]{0,62}$`)

func (c *Config) fillDefaults() {
	c.Listen = cmp.Or(c.Listen, DefaultListen)
	c.LogBytes = cmp.Or(c.LogBytes, DefaultLogBytes)
	c.TotalLogBytes = cmp.Or(c.TotalLogBytes, DefaultTotalLogBytes)
	c.LogCount = cmp.Or(c.LogCount, DefaultLogCount)
	c.LogAge = cmp.Or(c.LogAge, DefaultLogAge)
	c.CacheBytes = cmp.Or(c.CacheBytes, DefaultCacheBytes)
	c.HealthInterval = cmp.Or(c.HealthInterval, DefaultHealthInterval)
	c.TaskProcesses = cmp.Or(c.TaskProcesses, DefaultTaskProcesses)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	if c.Now == nil {
		c.Now = time.Now
	}
	if c.DiskHook == nil {
		c.DiskHook = func(string) error { return nil }
	}
	if c.HealthScript != "" {
		c.HealthScript, _ = filepath.Abs(c.HealthScript) // validate finds a path that is no good
	}
}

// Check reports what Run would refuse, without touching the data folder or the port.
func (c Config) Check() error {
	c.fillDefaults()
	return errors.Join(c.validate(), datadir.CheckName(c.Name), transport.CheckAddresses(c.Listen, c.Advertise, nil))
}

// isListenAddress also accepts none.
func isListenAddress(address string) bool {
	_, port, _ := net.SplitHostPort(address)
	_, err := strconv.ParseUint(port, 10, 16)
	return address == "" || err == nil
}

// validate reports every mistake at once.
func (c *Config) validate() error {
	var errs []error
	switch tasks := c.Tasks; {
	case !c.Insecure && c.Credentials == "":
		return errors.New("a node manager runs whatever it is sent, so it does not start open by accident; " +
			"run 'jobtracker init --dir DIR --hosts A,B,C' and pass --credentials DIR/nodemanager, or pass --insecure to run on loopback with no credentials")
	case c.Insecure && c.Credentials != "":
		return errors.New("pass either --credentials or --insecure, not both")
	case c.Insecure && (tasks.Fallback != "" || tasks.FallbackOnly):
		return errors.New("with --insecure, tasks run as the node manager's own user; --task-user needs --credentials")
	case c.Insecure:
		errs = append(errs, transport.CheckLoopback(append([]string{c.Listen, c.Advertise, c.YARNListen, c.YARNShuffleListen}, c.Join...)...))
	default:
		_, caErr := pki.LoadClusterCA(c.Credentials)
		_, accountErr := account.New(context.Background(), tasks, "")
		errs = append(errs, caErr, accountErr)
	}
	require := func(ok bool, format string, args ...any) {
		if !ok {
			errs = append(errs, fmt.Errorf(format, args...))
		}
	}
	require(len(c.Join) > 0, "no server is given; name at least one with --join HOST:PORT")
	for _, address := range c.Join {
		errs = append(errs, transport.CheckAddress(address))
	}
	require(isListenAddress(c.YARNListen), "--yarn-listen must be HOST:PORT, not %.80q", c.YARNListen)
	require(isListenAddress(c.YARNShuffleListen), "--yarn-shuffle-listen must be HOST:PORT, not %.80q", c.YARNShuffleListen)
	require(c.YARNShuffleListen == "" || c.YARNListen != "", "--yarn-shuffle-listen needs --yarn-listen")
	if c.YARNListen != "" {
		errs = append(errs, container.CheckNode())
	}
	require(c.CPUs == 0 || c.CPUs >= 0.001 && c.CPUs <= maxCPUs, "--cpus must be from 0.001 to %d, not %v", maxCPUs, c.CPUs)
	if c.GPUs != nil {
		require(*c.GPUs >= 0 && *c.GPUs <= resource.MaxGPUs, "--gpus must be from 0 to %d, not %d", resource.MaxGPUs, *c.GPUs)
	}
	require(min(c.MemoryBytes, c.TotalLogBytes, c.CacheBytes, c.MinFreeBytes, int64(c.LogCount), int64(c.LogAge), int64(c.HealthInterval)) >= 0,
		"sizes, counts and durations may not be negative")
	require(c.LogBytes >= minLogBytes, "--log-size must be at least 4K")
	require(c.TaskProcesses >= minTaskProcesses && c.TaskProcesses <= maxTaskProcesses, "--task-processes must be from %d to %d", minTaskProcesses, maxTaskProcesses)
	users := strings.Join(c.Tasks.OnlyUsers, ", ")
	require(!slices.Contains(c.Tasks.OnlyUsers, "") && utf8.ValidString(users), "--only-users takes users' names, with commas between them, or %s for all", account.Everyone)
	require(len(users) <= maxOnlyUsersBytes, "the names in --only-users come to %d bytes, and the limit is %d; keep others out with a queue's list of submitters", len(users), maxOnlyUsersBytes)
	require(len(c.Labels) <= maxLabels, "a node may have at most %d labels", maxLabels)
	// The leader would refuse the node for these, at each try to join.
	errs = append(errs, resource.Check(&api.Resources{MemoryBytes: max(c.MemoryBytes, 0), Counts: c.Resources}))
	const keyRule = "must be 1 to 63 letters, digits, dots, dashes, slashes or underscores"
	labelBytes := 0
	for key, value := range c.Labels {
		labelBytes += len(key) + len(value)
		require(validKey().MatchString(key), "the name of the label %.80q %s", key, keyRule)
		require(key != "name", `the label "name" is always the node's name; set that with --name`)
		require(key != hadoopio.NodeLabel, `the label %q is the node's address for YARN; set that with --yarn-listen`, hadoopio.NodeLabel)
		require(len(value) <= maxLabelBytes && utf8.ValidString(value), "the label %.80q must be text of at most %d bytes", key, maxLabelBytes)
	}
	require(labelBytes <= maxAllLabelBytes, "the labels come to %d bytes, and the limit is %d; give fewer or shorter ones", labelBytes, maxAllLabelBytes)
	for name := range c.Resources {
		require(validKey().MatchString(name), "the name of the resource %.80q %s", name, keyRule)
	}
	require(slices.Contains([]string{"", cgroup.V2, cgroup.V1, cgroup.Watch}, c.Enforcement),
		"--enforcement must be cgroup2, cgroup1 or watch, not %.80q", c.Enforcement)
	if c.HealthScript != "" {
		_, err := exec.LookPath(c.HealthScript)
		require(!errors.Is(err, os.ErrNotExist), "the health script %s does not exist", c.HealthScript)
		require(err == nil || errors.Is(err, os.ErrNotExist), "the health script %s may not be executed; run chmod +x on it", c.HealthScript)
	}
	return errors.Join(errs...)
}

// capacity is what was configured, or else the machine's within this process's CPU affinity and its tasks' cgroups.
func (c *Config) capacity(gpus int) (*api.Resources, error) {
	memory, err := machineMemory()
	if err != nil && c.MemoryBytes == 0 {
		return nil, fmt.Errorf("cannot detect this machine's memory; state it with --memory: %w", err)
	}
	detected := cgroup.ForTasks(cgroup.Limits{MilliCPUs: int64(runtime.NumCPU()) * 1000, MemoryBytes: memory}, c.Enforcement)
	return &api.Resources{Cpus: float64(cmp.Or(int64(math.Round(c.CPUs*1000)), detected.MilliCPUs)) / 1000,
		MemoryBytes: cmp.Or(c.MemoryBytes, detected.MemoryBytes), Gpus: int64(gpus), Counts: c.Resources}, nil
}

func machineMemory() (int64, error) {
	system, err := procfs.NewDefaultFS()
	if err != nil {
		return 0, err
	}
	memory, err := system.Meminfo()
	if memory.MemTotalBytes == nil {
		return 0, cmp.Or(err, errors.New("/proc/meminfo gives no total"))
	}
	return int64(*memory.MemTotalBytes), nil
}
