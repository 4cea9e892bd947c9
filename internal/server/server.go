package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/version"
	"example.com/jobtracker/internal/control/leader"
	"example.com/jobtracker/internal/control/outbox"
	"example.com/jobtracker/internal/control/plan"
	"example.com/jobtracker/internal/control/quota"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/internal/daemon/diskspace"
	"example.com/jobtracker/internal/daemon/doctor"
	"example.com/jobtracker/internal/daemon/pki"
	"example.com/jobtracker/internal/daemon/transport"
	"example.com/jobtracker/internal/hadoop/yarn/rm"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/server/metrics"
	"example.com/jobtracker/internal/server/web"
	"example.com/jobtracker/internal/store/staging"
	"example.com/jobtracker/membership"
	"example.com/jobtracker/raftnode"
	"example.com/jobtracker/rpc"
	"example.com/jobtracker/rpc/admission"
	"example.com/jobtracker/rpc/audit"
)

// shutdownTimeout is how long a stopping server lets calls finish.
const shutdownTimeout = time.Second

type server struct {
	Config
	dir        *datadir.Dir
	port       *transport.Transport
	machine    *fsm.Machine
	files      *staging.Store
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
	s.leadership = s.newLeadership()
	if s.dir, s.port, err = s.claim(); err != nil {
		return err
	}
	defer s.dir.Close()
	defer s.port.Close()
	if s.memory, err = memoryLimit(); err != nil {
		return fmt.Errorf("cannot detect this machine's memory: %w", err)
	}
	_, diskSize, err := datadir.Space(s.dir.Path())
	if err != nil {
		return fmt.Errorf("cannot measure the disk of %s: %w", s.dir.Path(), err)
	}
	s.disk = diskspace.ID(s.dir.Path())
	s.leadership.Settings.RetainBytes = cmp.Or(s.RetainBytes, min(DefaultRetainBytes, quota.Room{DiskSize: diskSize, Memory: s.memory}.History()))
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
	if s.files, err = staging.New(staging.Config{Dir: s.dir.Path("files"), Transport: s.port, KeptFree: s.keptFree, DiskHook: s.DiskHook, Logger: s.Log}); err != nil {
		return err
	}
	defer s.files.Close()
	s.leadership.Transport = s.port
	s.raft, err = raftnode.Open(raftnode.Config{
		Dir: s.dir, Transport: s.port, StateMachine: s.machine, Pack: s.leadership.Pack, Unapplied: s.unapplied.Note, Join: s.Join, Expect: s.Expect,
		Lead:            func(ctx context.Context, term uint64) error { <-s.wired; return s.leadership.Lead(ctx, term) },
		Ready:           func(ctx context.Context) error { <-s.wired; return s.reconcileFiles(ctx) },
		ElectionTimeout: s.ElectionTimeout, SnapshotEntries: s.SnapshotEntries, TrailingEntries: s.TrailingEntries, DiskHook: s.DiskHook, Logger: s.Log,
	})
	if err != nil {
		return err
	}
	s.leadership.Propose = s.raft.Propose
	s.quota = quota.New(s.machine, s.raft, s.leadership.Settings, s.room())
	handler := s.routes()
	close(s.wired)
	return s.serve(ctx, handler)
}

// claim takes the data folder and the port.
func (s *server) claim() (*datadir.Dir, *transport.Transport, error) {
	dir, err := datadir.Open(s.DataDir, s.Name, datadir.Server)
	if err != nil {
		return nil, nil, err
	}
	port, err := transport.Listen(transport.Config{Listen: s.Listen, Advertise: s.Advertise, MemberID: dir.ID(), Identity: s.identity, Routes: s.Routes, Logger: s.Log})
	if err != nil {
		return nil, nil, errors.Join(err, dir.Close())
	}
	return dir, port, nil
}

func (s *server) newLeadership() *leader.Leadership {
	leadership := &leader.Leadership{Config: leader.Config{
		Machine: s.machine, Sealer: s.sealer, Alive: s.alive, HostUsage: s.hostUsage, NodeGrace: s.NodeGrace, Now: s.Now, Log: s.Log, ObservePass: s.metrics.ObservePass, ObserveCommit: s.metrics.ObserveCommit,
		FoundersVersion: func(ctx context.Context) uint32 { return s.service.FoundersVersion(ctx) },
		Settings: &statepb.Settings{
			RetainMillis: s.RetainFor.Milliseconds(), RetainJobs: s.RetainJobs, Archive: s.Archive != "", MaxUnfinishedJobs: s.MaxUnfinishedJobs,
		},
	}}
	leadership.Duties = append(leadership.Duties, s.updateShares, func(ctx context.Context, term *leader.Term) {
		outbox.Sender{Name: "webhook", To: s.webhooks(), Machine: s.machine, Commit: term.Commit, Log: s.Log}.Run(ctx)
	})
	if s.Archive == "" {
		return leadership
	}
	leadership.Duties = append(leadership.Duties, func(ctx context.Context, term *leader.Term) {
		archive := outbox.Archiver{Archive: s.archive, Source: s.service.Reader(term), Now: s.Now}
		outbox.Sender{Name: "archive", To: archive, Machine: s.machine, Commit: term.Commit, Log: s.Log}.Run(ctx)
	})
	return leadership
}

func (s *server) webhooks() outbox.Webhooks {
	return outbox.Webhooks{Allowed: s.WebhookAllow, Secret: s.WebhookSecret, Now: s.Now, Machine: s.machine, Sealer: s.sealer}
}

func (s *server) plan(spec *api.JobSpec) (*statepb.Submission, error) {
	if url := spec.GetWebhookUrl(); url != "" {
		if err := s.webhooks().Check(url); err != nil {
			return nil, err
		}
	}
	return plan.Submission(spec)
}

func (s *server) routes() http.Handler {
	checkup := &doctor.Responder{Dir: s.dir, Transport: s.port, Problem: func() string { return s.raft.Status().Problem }, Overruled: s.overruled, Now: s.Now, DiskHook: s.DiskHook}
	if !s.Insecure {
		checkup.Expiry = func() time.Time { return s.credentials().Expires }
	}
	gate := admission.New(s.UserRate)
	s.metrics.WatchHost(s.dir.Path(), s.members, gate)
	s.service = rpc.New(rpc.Config{
		Credentials: s.credentials, Audit: s.audit, Unapplied: s.unapplied, Metrics: s.metrics.Handler(), Checkup: checkup.Handler(), Gate: gate, Archive: s.archive, HadoopToken: rm.ClientToken, WebURL: s.WebURL, YARNAddress: s.yarnAddress(),
		Machine: s.machine, Raft: s.raft, Leadership: s.leadership, Transport: s.port, Files: s.files, Quota: s.quota, Room: s.room, Member: s.member, Plan: s.plan, Stopping: s.stopping, Log: s.Log,
	})
	s.mountEdges()
	s.metrics.WatchHostUsage(s.machine, s.hostUsage)
	s.metrics.WatchShares(s.machine, s.quota, func() bool { return s.leadership.Term() != nil })
	s.metrics.Watch(s.machine, s.raft, func(nodeID string) bool {
		if term := s.leadership.Term(); term != nil {
			return term.Connected(nodeID)
		}
		return s.alive(nodeID)
	})
	if s.Insecure {
		return transport.LocalOnly(s.service.Mux())
	}
	return s.service.Mux()
}

func (s *server) serve(ctx context.Context, handler http.Handler) error {
	calls := s.port.NewServer(handler)
	background, stop := context.WithCancel(context.Background())
	failed := make(chan error, 4)
	var parts sync.WaitGroup
	parts.Go(func() { failed <- calls.Serve(s.port.HTTPListener()) })
	parts.Go(func() { s.metrics.Listener().Run(background, s.machine, s.Log) })
	parts.Go(func() { s.syncFiles(background) })
	parts.Go(func() { s.fitLog(background) })
	parts.Go(func() { s.recordHistory(background) })
	parts.Go(func() { tuneHeap(background) })
	parts.Go(func() { s.followCredentials(background) })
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
	err = cmp.Or(err, s.raft.Close())
	close(s.stopping)
	stop()
	drain, cancel := context.WithTimeout(context.Background(), shutdownTimeout)
	defer cancel()
	if calls.Shutdown(drain) != nil {
		_ = calls.Close()
	}
	parts.Wait()
	return err
}

func (s *server) runGossip(ctx context.Context) error {
	select {
	case <-s.raft.Formed():
	case <-ctx.Done():
		return nil
	}
	var keys [][]byte
	if !s.Insecure {
		keys = s.credentials().GossipKeys
	}
	gossip, err := membership.Start(membership.Config{
		Transport: s.port, Keys: keys, Join: s.Join, ProbeInterval: s.ProbeInterval, Logger: s.Log,
		Self: membership.Member{ID: s.dir.ID(), Name: s.Name, Role: datadir.Server, Version: version.Version, YARNAddress: s.yarnAddress(), Disk: s.disk},
	})
	if err != nil {
		return err
	}
	s.gossip.Store(gossip)
	<-ctx.Done()
	_ = gossip.Leave(shutdownTimeout / 2) // Those who miss it find this server dead, which is as good.
	return gossip.Shutdown()
}

func (s *server) member(id string) (membership.Member, bool) {
	if gossip := s.gossip.Load(); gossip != nil {
		return gossip.Member(id)
	}
	return membership.Member{}, false
}

func (s *server) members() []membership.Member {
	if gossip := s.gossip.Load(); gossip != nil {
		return gossip.Members()
	}
	return nil
}

func (s *server) hostUsage(id string) membership.HostUsage {
	member, _ := s.member(id)
	return member.Host
}

func (s *server) alive(id string) bool {
	member, _ := s.member(id)
	return member.State == membership.Alive
}
