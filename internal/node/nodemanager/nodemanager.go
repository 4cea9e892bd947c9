// Package nodemanager is the daemon that runs the attempts which the leader places on one machine. It holds the
// node's credentials, serves its port and the socket for its tasks, and starts and stops the parts that package node lists.
//
// A program that calls Run must call RunHelper first.
package nodemanager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"time"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/base/version"
	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/internal/daemon/transport"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/executor/cgroup"
	"example.com/jobtracker/internal/executor/passwd"
	"example.com/jobtracker/internal/hadoop/yarn/container"
	"example.com/jobtracker/internal/hadoop/yarn/hadoopio"
	"example.com/jobtracker/internal/hadoop/yarn/nm"
	"example.com/jobtracker/internal/model/ability"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/node/account"
	"example.com/jobtracker/internal/node/attempts"
	"example.com/jobtracker/internal/node/filecache"
	"example.com/jobtracker/internal/node/folders"
	"example.com/jobtracker/internal/node/gpu"
	"example.com/jobtracker/internal/node/health"
	"example.com/jobtracker/internal/node/hostusage"
	"example.com/jobtracker/internal/node/link"
	"example.com/jobtracker/internal/node/mrtask"
	"example.com/jobtracker/internal/node/prepare"
	"example.com/jobtracker/internal/node/space"
	"example.com/jobtracker/internal/node/upload"
	"example.com/jobtracker/membership"
)

const (
	// At a stop, the leader gets leaveWait to commit the last reports, and again to commit the leave.
	leaveWait = time.Second
	// flushWait comes before that, for a machine that is about to be destroyed. What it does not cover waits for the next start.
	flushWait = 5 * time.Second
	// gossipInterval is how often gossip is given the host's usage and the node's health. It decides what to announce.
	gossipInterval = 500 * time.Millisecond
	// newEpochInterval is how often a node with no leader asks whether its cluster has been replaced.
	newEpochInterval = time.Second
)

// errNewEpoch ends an incarnation whose cluster has been replaced. The next one joins the new cluster, whose
// leader has it kill the attempts of the old, and to which the old servers are strangers.
var errNewEpoch = errors.New("the cluster has begun a new epoch")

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

// Run is a node manager, until ctx ends. It then returns nil, and leaves running attempts running.
func Run(ctx context.Context, cfg Config) error {
	cfg.fillDefaults()
	if err := cfg.validate(); err != nil {
		return err
	}
	for ctx.Err() == nil {
		err := runIncarnation(ctx, cfg)
		if ctx.Err() == nil && !errors.Is(err, errNewEpoch) {
			return err
		}
	}
	return nil
}

// manager holds the parts of one incarnation. It has no lock, since no field changes once they have started.
type manager struct {
	cfg     Config
	log     *slog.Logger
	dir     *datadir.Dir
	port    *transport.Transport
	keyring *keyring
	info    *statepb.NodeInfo
	folders folders.Layout

	link     *link.Link
	attempts *attempts.Table
	preparer *prepare.Preparer
	space    *space.Space
	health   *health.Health
	meter    *hostusage.Meter
}

func runIncarnation(ctx context.Context, cfg Config) error {
	dir, err := datadir.Open(cfg.DataDir, cfg.Name, datadir.NodeManager)
	if err != nil {
		return err
	}
	defer dir.Close()
	m := &manager{cfg: cfg, log: cfg.Logger, dir: dir, folders: folders.Layout{Data: dir.Path(), Tasks: dir.Path()}}
	if m.keyring, err = openKeyring(cfg.Credentials, dir); err != nil {
		return err
	}
	store, err := attempts.OpenStore(dir, cfg.DiskHook)
	if err != nil {
		return err
	}
	defer store.Close()
	_, lastAddress := store.Latest()
	if err := m.checkAddress(ctx, lastAddress); err != nil {
		return err
	}
	m.port, err = transport.Listen(transport.Config{Listen: cfg.Listen, Advertise: cfg.Advertise, MemberID: dir.ID(), Identity: m.keyring.identity(), Routes: cfg.Routes, Logger: cfg.Logger})
	if err != nil {
		return err
	}
	defer m.port.Close()
	moved := dir.ClusterID() != "" && lastAddress != m.port.Addr()
	if err := store.BeginIncarnation(ctx, m.port.Addr(), cfg.Now(), cfg.Logger); err != nil {
		return dir.Damaged(store.Path(), err)
	}
	if err := m.build(ctx, store); err != nil {
		return err
	}
	defer m.preparer.YARN.Close()
	defer m.dropBorrowedFolder()
	return m.run(ctx, moved)
}

// build makes the parts, each after those that it calls, and starts none.
func (m *manager) build(ctx context.Context, store *attempts.Store) (err error) {
	cfg := &m.cfg
	p := &prepare.Preparer{Node: cfg.Name, Credentials: cfg.Credentials, OwnAccount: account.OwnName(),
		CapCPU: cfg.CapCPU, TaskProcesses: cfg.TaskProcesses, LogBytes: cfg.LogBytes, Routes: cfg.Routes, DiskHook: cfg.DiskHook}
	m.preparer = p
	if p.Binary, err = os.Executable(); err != nil {
		return err
	}
	if p.GPUs, err = gpu.Find(ctx, cfg.GPUs); err != nil {
		return err
	}
	m.info = &statepb.NodeInfo{Id: m.dir.ID(), Name: cfg.Name, Address: m.port.Addr(), Abilities: ability.All(), Version: version.Version,
		Labels: map[string]string{}, OnlyUsers: cfg.Tasks.Served(m.keyring != nil && os.Geteuid() != 0)}
	m.info.Incarnation, _ = store.Latest()
	maps.Copy(m.info.Labels, cfg.Labels)
	if m.info.Capacity, err = cfg.capacity(len(p.GPUs)); err != nil {
		return err
	}
	if err := m.isolate(ctx); err != nil {
		return err
	}
	if err := m.checkTasksFolder(ctx); err != nil {
		return err
	}

	m.space = space.New(m.folders, cfg.MinFreeBytes)
	m.meter = hostusage.NewMeter(cfg.ProcDir, cgroup.AboveTasks(cfg.Enforcement), m.space.Dirs)
	disks := []string{m.folders.Data}
	if m.folders.IsBorrowed() {
		disks = append(disks, m.folders.Tasks)
	}
	m.health = health.New(health.Config{Node: cfg.Name, Log: m.log, Dirs: disks, Space: m.space, DiskHook: cfg.DiskHook,
		Script: cfg.HealthScript, ScriptInterval: cfg.HealthInterval})
	m.link = link.New(m.port, cfg.Join, m.health, m.log)
	p.Folders, p.Cleaner, p.Space, p.Servers = m.folders, folders.NewCleaner(m.folders, m.log), m.space, m.link.Servers
	p.Outputs = m.link.OutputsFor
	if p.Cache, err = filecache.Open(m.dir.Path("cache"), cfg.CacheBytes, m.link.FetchFile); err != nil {
		return fmt.Errorf("cannot use the file cache: %w", err)
	}
	m.attempts = attempts.New(attempts.Config{Node: m.info, Log: m.log, Store: store, Health: m.health, Preparer: p, Enforcement: cfg.Enforcement,
		Uploader: upload.New(m.link.Upload, cfg.LogBytes), ReadInput: m.link.ReadInput,
		LogLimit: share.Amount{Items: int64(cfg.LogCount), Bytes: cfg.TotalLogBytes}, LogAge: cfg.LogAge})

	// YARN's protocol comes last, since it both calls the attempts and is called by them.
	p.YARN, err = nm.Open(nm.Config{Listen: cfg.YARNListen, ShuffleListen: cfg.YARNShuffleListen, NodeAddress: m.port.Addr(),
		Dir: filepath.Join(m.folders.Tasks, "yarn"), CacheBytes: cfg.CacheBytes, Host: m.attempts, Log: m.log})
	if err == nil && p.YARN.Address() != "" {
		m.info.Labels[hadoopio.NodeLabel] = p.YARN.Address()
	}
	return err
}

// start runs a loop that ends only when it is stopped, and not with Run's context, since the order of stops matters.
func start(run func(context.Context)) (stop func()) { return loop.Start(context.Background(), run) }

// run starts the parts in order, and they stop in reverse. moved says that the node last had another address.
func (m *manager) run(ctx context.Context, moved bool) error {
	socket, err := executor.ListenUnix(m.folders.Socket())
	if err != nil {
		return fmt.Errorf("cannot use the data folder: %w", err)
	}
	defer socket.Close()
	defer m.attempts.Close()
	m.attempts.ResumeUploads()
	supervisor, err := m.attempts.Attach(ctx)
	if err != nil {
		return err
	}
	defer start(func(ctx context.Context) { m.attempts.FollowSupervisor(ctx, supervisor) })()
	if err := m.attempts.TidyFolders(); err != nil {
		return err
	}
	if err := m.folders.Open(); err != nil {
		return err
	}
	defer start(m.preparer.Cleaner.Run)()
	defer start(m.attempts.KeepSaving)()
	defer start(m.attempts.WatchGPUs)()
	defer m.serve(m.port.NewServer(m.portHandler()), m.port.HTTPListener())()
	defer m.serve(m.taskServer(), socket)()
	defer start(m.preparer.YARN.Run)()
	defer m.health.Start(ctx, map[health.Check]health.Watcher{health.Space: m.watchSpace, health.Memory: m.watchMemory})()
	m.logStart(supervisor)

	// These two wait only if the node has never had a certificate, or the cluster's ID.
	if err := m.renewer().enrol(ctx, m.cfg.Join); err != nil {
		return err
	}
	if err := membership.LearnCluster(ctx, m.port, m.dir, m.cfg.Join, m.log); err != nil {
		return err
	}
	return m.work(ctx, moved)
}

func (m *manager) watchSpace(ctx context.Context, report func(error)) {
	m.space.Watch(ctx, m.attempts, func(problem error) {
		report(problem)
		// An operator may have cleared away the folder of all tasks.
		if errors.Is(problem, fs.ErrNotExist) && os.Mkdir(m.folders.Work(""), 0o700) == nil {
			_ = m.folders.Open() // if it stays closed, tasks fail to start and the cluster takes the node out
		}
	})
}

func (m *manager) watchMemory(ctx context.Context, report func(error)) {
	m.meter.WatchMemory(ctx, m.attempts, report)
}

func (m *manager) logStart(supervisor *executor.Client) {
	capacity := m.info.Capacity
	m.log.Info("node manager started", "name", m.cfg.Name, "address", m.port.Addr(), "cpus", capacity.Cpus,
		"memory_bytes", capacity.MemoryBytes, "gpus", capacity.Gpus, "enforcement", supervisor.Enforcement, "adopted", m.attempts.Stats().All)
	if m.folders.Isolated && supervisor.Naming == passwd.None && m.cfg.Tasks.Fallback == "" && !m.cfg.Tasks.FallbackOnly {
		m.log.Warn("the tasks of users who have no account here cannot look up their own name, which Java and Python need; " +
			"let the node manager mount, or write to /etc/passwd and /etc/group")
	}
	if supervisor.Enforcement == cgroup.Watch && m.cfg.Enforcement == "" {
		m.log.Info("memory is limited by watching processes, and CPU is not limited", "reason", supervisor.Fallback)
	}
}

// work takes the leader's orders until ctx ends, and then hands over what it has accepted.
func (m *manager) work(ctx context.Context, moved bool) (err error) {
	ctx, refuse := context.WithCancelCause(ctx)
	defer refuse(nil)
	linkEnded := make(chan struct{})
	stopLink := start(func(ctx context.Context) {
		defer close(linkEnded)
		if err := m.link.Run(ctx, m.attempts); err != nil {
			refuse(fmt.Errorf("%w: %w", ErrCopy, err))
		}
	})
	if moved {
		m.link.AwaitLeader(ctx, copyCheckWait)
	}
	left := false
	if ctx.Err() == nil {
		var stopGossip func(leaving bool)
		stopGossip, err = m.startGossip()
		if err == nil {
			defer func() { stopGossip(left) }()
			err = m.awaitNewEpoch(ctx)
		}
	}
	if m.link.Leader() != "" {
		m.attempts.FlushUploads(flushWait)
	}
	left = m.attempts.LeaveIfIdle(leaveWait)
	if left {
		select {
		case <-linkEnded:
		case <-time.After(leaveWait):
		}
	}
	stopLink()
	m.attempts.Drain()
	return cmp.Or(err, context.Cause(ctx))
}

func (m *manager) startGossip() (stop func(leaving bool), err error) {
	gossip, err := membership.Start(membership.Config{Transport: m.port, Join: m.cfg.Join, ProbeInterval: m.cfg.ProbeInterval,
		Keys: m.keyring.keys().GetGossip(), Logger: m.log, Leader: m.link.Leader,
		Self: membership.Member{ID: m.dir.ID(), Name: m.cfg.Name, Role: datadir.NodeManager, Version: version.Version,
			Host: m.meter.Usage(), Problem: m.health.Problem()}})
	if err != nil {
		return nil, err
	}
	m.link.Gossip.Store(gossip)
	stopUpdates := start(func(ctx context.Context) {
		for loop.Sleep(ctx, gossipInterval) {
			usage, problem := m.meter.Usage(), m.health.Problem()
			gossip.Update(func(self *membership.Member) { self.Host, self.Problem = usage, problem })
		}
	})
	stopRenewing := start(func(ctx context.Context) {
		if err := m.renewer().keepRenewing(ctx, m.link, gossip); err != nil {
			m.log.Error("stopping every task, since the cluster has shut this node out", "error", err)
			m.attempts.KillAll()
		}
	})
	return func(leaving bool) {
		stopRenewing()
		stopUpdates()
		if leaving {
			_ = gossip.Leave(leaveWait) // the ledger has heard already; gossip only informs
		}
		_ = gossip.Shutdown() // the port is closed next, whatever it says
	}, nil
}

// awaitNewEpoch returns errNewEpoch once the data folder has moved to a later epoch of its cluster, or nil when ctx ends.
func (m *manager) awaitNewEpoch(ctx context.Context) error {
	for loop.Sleep(ctx, newEpochInterval) {
		if m.link.Leader() != "" {
			continue
		}
		successor, found := membership.FindSuccessor(ctx, m.port, m.cfg.Join)
		if !found {
			continue
		}
		if err := m.dir.Succeed(successor.ClusterID); err != nil {
			m.log.Error("cannot follow the cluster into its new epoch", "error", err)
			continue
		}
		m.log.Warn("the cluster was restored or recovered, so this node joins it anew", "cluster", successor.ClusterID, "server", successor.Address)
		return errNewEpoch
	}
	return nil
}
