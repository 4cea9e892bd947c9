package server

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/base/version"
	"example.com/jobtracker/internal/control/leader"
	"example.com/jobtracker/internal/control/outbox"
	"example.com/jobtracker/internal/control/quota"
	"example.com/jobtracker/internal/control/storereport"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/internal/daemon/diskspace"
	"example.com/jobtracker/internal/daemon/doctor"
	"example.com/jobtracker/internal/daemon/pki"
	"example.com/jobtracker/internal/daemon/transport"
	"example.com/jobtracker/internal/hadoop/yarn/rm"
	"example.com/jobtracker/internal/server/metrics"
	"example.com/jobtracker/internal/server/web"
	"example.com/jobtracker/internal/store"
	"example.com/jobtracker/internal/store/external"
	"example.com/jobtracker/membership"
	"example.com/jobtracker/raftnode"
	"example.com/jobtracker/rpc"
	"example.com/jobtracker/rpc/admission"
	"example.com/jobtracker/rpc/audit"
)

// shutdownTimeout is how long a stopping server lets calls finish.
const shutdownTimeout = time.Second

// server holds the parts. Run sets them in the order in which they depend on each other, and closes them in reverse.
type server struct {
	Config
	dir        *datadir.Dir
	port       *transport.Transport
	machine    *fsm.Machine
	store      *store.Store
	raft       *raftnode.Node
	leadership *leader.Leadership
	service    *rpc.Service
	metrics    *metrics.Metrics
	// archive is nil without --archive.
	archive *outbox.Archive
	history web.History
	// unapplied is filled as Raft opens.
	unapplied rpc.Unapplied
	quota     *quota.Limiter
	memory    int64
	// disk is the diskspace.ID of the data folder.
	disk string
	// yarn is nil without --yarn-listen.
	yarn net.Listener
	// These are all nil under --insecure.
	loaded      atomic.Pointer[pki.ServerCredentials]
	credentials func() *pki.ServerCredentials
	identity    func() *pki.Identity
	sealer      *auth.Sealer
	audit       *audit.Log
	// gossip is nil until the cluster's ID is known.
	gossip atomic.Pointer[membership.Gossip]
	// wired is closed once every part exists; Raft may call back before then.
	wired    chan struct{}
	stopping chan struct{}
}

// Run runs a server until ctx ends or it fails. A leader hands over before it stops.
func Run(ctx context.Context, config Config) (err error) {
	config.fillDefaults()
	if err := config.validate(); err != nil {
		return err
	}
	s := &server{Config: config, machine: fsm.New(config.Log), metrics: metrics.New(), wired: make(chan struct{}), stopping: make(chan struct{})}
	if s.Archive != "" {
		if s.archive, err = outbox.OpenArchive(s.Archive); err != nil {
			return fmt.Errorf("--archive: %w", err)
		}
		defer s.archive.Close()
	}
	if err := s.loadCredentials(); err != nil {
		return err
	}
	if s.dir, err = datadir.Open(s.DataDir, s.Name, datadir.Server); err != nil {
		return err
	}
	defer s.dir.Close()
	s.port, err = transport.Listen(transport.Config{Listen: s.Listen, Advertise: s.Advertise, MemberID: s.dir.ID(), Identity: s.identity, Routes: s.Routes, Logger: s.Log})
	if err != nil {
		return err
	}
	defer s.port.Close()
	if s.memory, err = memoryLimit(); err != nil {
		return fmt.Errorf("cannot detect this machine's memory: %w", err)
	}
	_, diskSize, err := datadir.Space(s.dir.Path())
	if err != nil {
		return fmt.Errorf("cannot measure the disk of %s: %w", s.dir.Path(), err)
	}
	s.disk = diskspace.ID(s.dir.Path())
	if s.YARNListen != "" {
		if s.yarn, err = net.Listen("tcp", s.YARNListen); err != nil {
			return fmt.Errorf("--yarn-listen: %w", err)
		}
		defer s.yarn.Close()
	}
	if !s.Insecure {
		if s.audit, err = audit.Open(s.dir.Path("audit"), audit.LimitFor(diskSize), s.Log); err != nil {
			return err
		}
		defer s.audit.Close()
	}
	if s.store, err = s.openStore(); err != nil {
		return err
	}
	defer s.store.Close()

	s.leadership = s.newLeadership(diskSize)
	s.raft, err = raftnode.Open(raftnode.Config{
		Dir: s.dir, Transport: s.port, StateMachine: s.machine, Pack: s.leadership.Pack, Unapplied: s.unapplied.Note, Join: s.Join, Expect: s.Expect,
		Lead: s.lead, Ready: s.readyToVote,
		ElectionTimeout: s.ElectionTimeout, SnapshotEntries: s.SnapshotEntries, TrailingEntries: s.TrailingEntries, DiskHook: s.DiskHook, Logger: s.Log,
	})
	if err != nil {
		return err
	}
	s.leadership.Raft = s.raft
	s.quota = quota.New(s.machine, s.raft, s.leadership.Settings, s.room())
	handler := s.routes()
	close(s.wired)
	return s.serve(ctx, handler)
}

// routes makes the API, mounts the edges on it, and returns the handler of the server's port.
func (s *server) routes() http.Handler {
	checkup := &doctor.Responder{Dir: s.dir, Transport: s.port, Problem: func() string { return s.raft.Status().Problem }, Overruled: s.overruled, Now: s.Now, DiskHook: s.DiskHook}
	checkup.Place = external.Marks{Places: s.store.Places, ClusterID: s.port.ClusterID}
	if !s.Insecure {
		checkup.Expiry = func() time.Time { return s.credentials().Expires }
	}
	gate := admission.New(s.UserRate)
	s.service = rpc.New(rpc.Config{
		Machine: s.machine, Raft: s.raft, Leadership: s.leadership, Transport: s.port, Store: s.store, Gate: gate, Quota: s.quota, Webhooks: s.webhooks(),
		Room: s.room, Member: s.member, Credentials: s.credentials, Audit: s.audit, Unapplied: s.unapplied, Metrics: s.metrics.Handler(), Checkup: checkup.Handler(),
		Archive: s.archive, HadoopToken: rm.ClientToken, WebURL: s.WebURL, YARNAddress: s.yarnAddress(), Stopping: s.stopping, Log: s.Log,
		StoreReporter: &storereport.Reporter{Store: s.store, ID: s.dir.ID(), OwnRoom: s.room, CommonRoom: s.quota.Room},
	})
	s.mountEdges()
	s.metrics.Watch(metrics.Server{
		DataDir: s.dir.Path(), Machine: s.machine, Raft: s.raft, Leadership: s.leadership, Quota: s.quota, Gate: gate, Member: s.member, Members: s.members, Credentials: s.credentials,
		Store: s.service.StoreStatus, ClockProblem: s.service.ClockProblem,
	})
	if s.Insecure {
		return transport.LocalOnly(s.service.Mux())
	}
	return s.service.Mux()
}

func (s *server) serve(ctx context.Context, handler http.Handler) error {
	calls := s.port.NewServer(handler)
	background, stop := context.WithCancel(context.Background())
	stopLoops := loop.Start(background, s.store.Follow, s.fitLog, s.recordHistory, s.followCredentials, tuneHeap)
	defer stopLoops()
	failed := make(chan error, 4) // room for each part that sends
	var parts sync.WaitGroup
	parts.Go(func() { failed <- calls.Serve(s.port.HTTPListener()) })
	parts.Go(func() { s.metrics.Listener().Run(background, s.machine, s.Log) })
	parts.Go(func() { failed <- s.runGossip(background) })
	parts.Go(func() { failed <- s.serveYARN(background) })
	parts.Go(func() { failed <- s.stopIfReplaced(background) })
	s.Log.Info("the server has started", "name", s.Name, "address", s.port.Addr(), "version", version.Version)

	var err error
	select {
	case <-ctx.Done():
	case <-s.raft.Failed():
		err = s.raft.Err()
	case err = <-failed:
	}
	// Raft goes first, while calls can still be answered: it hands leadership over.
	closeErr := s.raft.Close()
	close(s.stopping)
	stop()
	drain, cancel := context.WithTimeout(context.Background(), shutdownTimeout)
	defer cancel()
	if calls.Shutdown(drain) != nil {
		_ = calls.Close()
	}
	parts.Wait()
	return cmp.Or(err, closeErr)
}
