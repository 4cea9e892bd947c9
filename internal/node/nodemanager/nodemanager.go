// Package nodemanager runs the attempts that the leader places on one machine.
//
// It keeps a stream to the leader, prepares each attempt's folder, has the supervisor (package executor) run it,
// and reports its end until that is committed. It serves logs and map output, and watches its own health.
//
// It never starts an attempt twice, and never one that was placed on an earlier incarnation. Its own stop or
// crash ends no attempt: the next incarnation adopts them. A program that calls Run must call RunHelper first.
package nodemanager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/base/serverlist"
	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/internal/daemon/transport"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/executor/cgroup"
	"example.com/jobtracker/internal/executor/passwd"
	"example.com/jobtracker/internal/hadoop/yarn/container"
	"example.com/jobtracker/internal/hadoop/yarn/nm"
	"example.com/jobtracker/internal/node/account"
	"example.com/jobtracker/internal/node/filecache"
	"example.com/jobtracker/internal/node/gpu"
	"example.com/jobtracker/internal/node/hostusage"
	"example.com/jobtracker/internal/node/mrtask"
	"example.com/jobtracker/membership"
)

const (
	// firstCheckWait is how long a start waits for the health script before it says that there is no verdict yet.
	firstCheckWait = 2 * time.Second
	// At a stop, the leader gets leaveWait to commit the last reports and again the leave, and attempts
	// whose files are on their way get handOverWait to start.
	leaveWait    = time.Second
	handOverWait = 5 * time.Second
)

// RunHelper returns at once, unless this process was started by a node manager as its supervisor, as
// a MapReduce task or as a YARN container. Then it does that work, and exits.
func RunHelper() {
	if len(os.Args) < 2 {
		return
	}
	switch os.Args[1] {
	case executor.SupervisorArg:
		os.Exit(executor.Supervise(os.Args[2:]))
	case mrtask.Arg:
		os.Exit(mrtask.Main(os.Args[2:]))
	case container.Arg:
		os.Exit(container.Main(os.Args[2:]))
	}
}

type manager struct {
	cfg         Config
	log         *slog.Logger
	id          string
	incarnation uint64
	binary      string
	capacity    *api.Resources
	gpus        gpu.Devices
	folders     folders
	uptime      func() time.Duration

	// keyring and accounts are nil under --insecure. isolated says that tasks may run as other accounts.
	keyring    *keyring
	accounts   *account.Accounts
	isolated   bool
	ownAccount string
	// onlyUsers, if any, are those whose jobs it takes.
	onlyUsers []string

	transport *transport.Transport
	store     *store
	cache     *filecache.Cache
	health    *health
	space     *space
	meter     *hostusage.Meter
	janitor   *janitor
	link      *link
	yarn      *nm.Node
	// gossip is nil until the node has joined a cluster, and is known to be no copy.
	gossip atomic.Pointer[membership.Gossip]

	// life ends when attempts may no longer be prepared.
	life                     context.Context
	preparations, goroutines sync.WaitGroup

	mu          sync.Mutex
	supervisor  *executor.Client // nil while there is none
	enforcement string
	stream      *stream       // nil while there is none
	fence       []uint64      // the epoch, term and index of the latest orders
	secret      []byte        // from the leader; the key of YARN's tokens
	obeyed      chan struct{} // closed and dropped after the next orders
	attempts    map[string]*attempt
	queue       []*attempt
	dying       int // the attempts that are written off
	history     *history
	kept        map[string]map[string]bool // attempts by job
	polls       map[pollKey]*poll
	// unsaved is for the next write of the state file, after which the supervisor may drop the forgettable.
	unsaved     map[string]*record
	forgettable []string
	stopping    bool
}

// Run is a node manager, until ctx ends. It then returns nil, and leaves running attempts running.
func Run(ctx context.Context, cfg Config) error {
	cfg.fillDefaults()
	if err := cfg.validate(); err != nil {
		return err
	}
	for ctx.Err() == nil {
		if err := run(ctx, cfg); ctx.Err() == nil && !errors.Is(err, errSucceeded) {
			return err
		}
	}
	return nil
}

func run(ctx context.Context, cfg Config) error {
	dir, err := datadir.Open(cfg.DataDir, cfg.Name, datadir.NodeManager)
	if err != nil {
		return err
	}
	defer dir.Close()
	keyring, err := openKeyring(cfg.Credentials, dir)
	if err != nil {
		return err
	}
	state, records, err := openStore(dir, cfg.DiskHook)
	if err != nil {
		return err
	}
	defer state.db.Close()
	if err := checkAddress(ctx, &cfg, dir, keyring, state.meta.Address); err != nil {
		return err
	}
	port, err := transport.Listen(transport.Config{Listen: cfg.Listen, Advertise: cfg.Advertise, MemberID: dir.ID(), Identity: keyring.identity(), Routes: cfg.Routes, Logger: cfg.Logger})
	if err != nil {
		return err
	}
	defer port.Close()
	moved := dir.ClusterID() != "" && state.meta.Address != port.Addr()
	if err := state.beginIncarnation(ctx, port.Addr(), cfg.Now(), cfg.Logger); err != nil {
		return dir.Damaged(state.db.Path(), err)
	}
	m, err := newManager(ctx, cfg, dir, port, state)
	if err != nil {
		return err
	}
	m.keyring = keyring
	if err := m.isolate(ctx); err != nil {
		return err
	}
	if err := m.checkTasksFolder(ctx); err != nil {
		return err
	}
	if err := m.openYARN(); err != nil {
		return err
	}
	defer m.yarn.Close()
	defer m.dropBorrowedFolder()
	m.janitor.folders = m.folders
	if m.health.dirs = []string{m.folders.data}; strings.HasPrefix(m.folders.tasks, borrowedPrefix) {
		m.health.dirs = append(m.health.dirs, m.folders.tasks)
	}
	m.space.dirs = []string{m.folders.data, m.folders.work("")}
	m.meter = hostusage.NewMeter(cfg.ProcDir, cgroup.AboveTasks(cfg.Enforcement), m.space.dirs)
	m.restore(records)
	return m.run(ctx, dir, moved)
}

func newManager(ctx context.Context, cfg Config, dir *datadir.Dir, port *transport.Transport, state *store) (m *manager, err error) {
	began, earlier := time.Now(), state.meta.Uptime
	m = &manager{cfg: cfg, log: cfg.Logger, id: dir.ID(), incarnation: state.meta.Incarnation, folders: folders{dir.Path(), dir.Path()},
		uptime: func() time.Duration { return earlier + time.Since(began) }, transport: port, store: state,
		attempts: map[string]*attempt{}, kept: map[string]map[string]bool{}, polls: map[pollKey]*poll{}, unsaved: map[string]*record{},
		history: newHistory(&cfg)}
	m.janitor = &janitor{folders: m.folders, log: m.log, wake: make(chan struct{}, 1), spares: make(chan string, maxSpareFolders)}
	m.space = &space{minFree: cfg.MinFreeBytes, shrinkCaches: m.shrinkCaches, claims: m.claims, tell: m.spaceChecked}
	m.health = &health{cfg: &m.cfg, soon: make(chan struct{}, 1), changed: m.problemChanged, excuse: m.space.excuse}
	m.link = &link{m: m, known: serverlist.New(cfg.Join), nudged: make(chan struct{}, 1)}
	m.link.setConnection("", nil)
	if m.binary, err = os.Executable(); err != nil {
		return nil, err
	}
	if m.gpus, err = gpu.Find(ctx, cfg.GPUs); err != nil {
		return nil, err
	}
	if m.capacity, err = capacityOf(&cfg, len(m.gpus)); err != nil {
		return nil, err
	}
	if m.cache, err = filecache.Open(m.folders.cache(), cfg.CacheBytes, m.fetchFile); err != nil {
		return nil, fmt.Errorf("cannot use the file cache: %w", err)
	}
	return m, nil
}

// start runs a loop, and returns the function that stops it and waits.
func start(loop func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		loop(ctx)
	}()
	return func() {
		cancel()
		<-done
	}
}

// run starts the parts in order, and they stop in reverse. moved says that the node last had another address.
func (m *manager) run(ctx context.Context, dir *datadir.Dir, moved bool) error {
	var endLife context.CancelFunc
	m.life, endLife = context.WithCancel(context.Background())
	defer endLife()
	socket, err := executor.ListenUnix(m.folders.socket())
	if err != nil {
		return fmt.Errorf("cannot use the data folder: %w", err)
	}
	defer socket.Close()
	supervisor, err := m.attach(ctx)
	if err != nil {
		return err
	}
	defer m.goroutines.Wait()
	defer start(func(ctx context.Context) { m.followSupervisor(ctx, supervisor) })()
	if err := m.tidyFolders(); err != nil {
		return err
	}
	if err := m.openTaskFolders(); err != nil {
		return err
	}
	defer start(m.janitor.run)()
	defer start(m.keepSaving)()
	defer start(func(ctx context.Context) {
		m.serve(ctx, m.transport.NewServer(m.routes(dir)), m.transport.HTTPListener())
	})()
	defer start(func(ctx context.Context) {
		m.serve(ctx, m.taskServer(), socket)
	})()
	defer start(m.yarn.Run)()
	defer m.startHealthChecks(ctx)()
	m.announce(supervisor)

	if err := m.join(ctx, dir); err != nil {
		return err
	}
	return m.work(ctx, dir, moved, endLife)
}

// work takes the leader's orders until ctx ends, and then hands over what it has accepted.
func (m *manager) work(ctx context.Context, dir *datadir.Dir, moved bool, endLife func()) (err error) {
	ctx, refuse := context.WithCancelCause(ctx)
	defer refuse(nil)
	unlinked := make(chan struct{})
	stopLink := start(func(ctx context.Context) {
		defer close(unlinked)
		if err := m.link.run(ctx); err != nil {
			refuse(err)
		}
	})
	if moved {
		m.link.awaitVerdict(ctx)
	}
	left := false
	if ctx.Err() == nil {
		var stopGossip func(leaving bool)
		if stopGossip, err = m.startGossip(); err == nil {
			defer func() { stopGossip(left) }()
			err = m.awaitSuccessor(ctx, dir)
		}
	}
	if left = m.leaveIfIdle(); left {
		select {
		case <-unlinked:
		case <-time.After(leaveWait):
		}
	}
	stopLink()
	m.stopTakingAttempts()
	defer time.AfterFunc(handOverWait, endLife).Stop()
	m.preparations.Wait()
	return cmp.Or(err, context.Cause(ctx))
}

func (m *manager) announce(supervisor *executor.Client) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.log.Info("node manager started", "name", m.cfg.Name, "address", m.transport.Addr(), "cpus", m.capacity.Cpus,
		"memory_bytes", m.capacity.MemoryBytes, "gpus", m.capacity.Gpus, "enforcement", supervisor.Enforcement, "adopted", len(m.attempts))
	if m.isolated && supervisor.Naming == passwd.None && m.cfg.Tasks.Fallback == "" && !m.cfg.Tasks.FallbackOnly {
		m.log.Warn("the tasks of users who have no account here cannot look up their own name, which Java and Python need; " +
			"let the node manager mount, or write to /etc/passwd and /etc/group")
	}
	if supervisor.Enforcement == "watch" && m.cfg.Enforcement == "" {
		m.log.Info("memory is limited by watching processes, and CPU is not limited", "reason", supervisor.Fallback)
	}
}

// startHealthChecks waits for their first verdicts, so that a sick node is never offered as a healthy one.
func (m *manager) startHealthChecks(ctx context.Context) (stop func()) {
	disk, diskChecked := context.WithCancel(ctx)
	stopDisk := start(func(ctx context.Context) { m.health.watchDisk(ctx, diskChecked) })
	room, roomChecked := context.WithCancel(ctx)
	stopRoom := start(func(ctx context.Context) { m.space.watch(ctx, roomChecked) })
	memory, memoryChecked := context.WithCancel(ctx)
	stopMemory := start(func(ctx context.Context) {
		m.meter.WatchMemory(ctx, m.heldMemory, func(problem error) {
			m.health.set(memoryCheck, problem)
			memoryChecked()
		})
	})
	stopScript := func() {}
	if m.cfg.HealthScript != "" {
		script, scriptChecked := context.WithTimeout(ctx, firstCheckWait)
		stopScript = start(func(ctx context.Context) { m.health.watchScript(ctx, scriptChecked) })
		<-script.Done()
	}
	<-disk.Done()
	<-room.Done()
	<-memory.Done()
	return func() {
		stopScript()
		stopMemory()
		stopRoom()
		stopDisk()
	}
}

// leaveIfIdle tells the leader that the node is leaving, unless it has attempts or output that a restart would take up.
func (m *manager) leaveIfIdle() bool {
	for deadline := time.Now().Add(leaveWait); ; time.Sleep(2 * time.Millisecond) {
		m.mu.Lock()
		busy := m.stream == nil || !m.stream.answered || len(m.kept) > 0 || len(m.yarn.Jobs()) > 0
		for _, a := range m.attempts {
			busy = busy || a.phase != ended
		}
		idle := !busy && len(m.attempts) == 0
		if idle {
			m.stopping, m.stream.leaving = true, true
			loop.Wake(m.stream.wake)
		}
		m.mu.Unlock()
		if idle || busy || time.Now().After(deadline) {
			return idle
		}
	}
}

func (m *manager) stopTakingAttempts() {
	m.mu.Lock()
	defer m.mu.Unlock()
	queue := m.queue
	m.stopping, m.queue = true, nil
	for _, a := range m.attempts {
		if a.phase == reserved {
			a.cancel()
			queue = append(queue, a)
		}
	}
	for _, a := range queue {
		m.conclude(a, endOf(a.id, executor.NotStarted(errStoppedFirst)))
	}
}

var errStoppedFirst = executor.Fault(errors.New("the node manager stopped before it had started"))

func (m *manager) isStopping() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.stopping
}

func (m *manager) problemChanged() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stream != nil {
		m.stream.problemChanged = true
		loop.Wake(m.stream.wake)
	}
}
