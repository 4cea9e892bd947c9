package membership

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/daemon/transport"
)

const (
	// defaultProbeInterval is memberlist's for one site, and finds a death within the grace that a node gets.
	defaultProbeInterval = time.Second
	resolveTimeout       = 5 * time.Second
)

// Config describes this member's part in gossip.
type Config struct {
	// Transport must know its cluster ID already; see LearnCluster.
	Transport *transport.Transport
	// Self describes this member. Its Address comes from Transport.
	Self Member
	// Join lists addresses of other members, which are tried for as long as they are missing.
	Join []string
	// Leader, if set, gives one more such address, or "". It is all that a node has when every server has moved.
	Leader func() string
	// Keys, if any, encrypt gossip. The first is used to send, and all to receive.
	Keys [][]byte
	// ProbeInterval is the time between checks of a peer, one second by default.
	// All other timers scale with it; a death is noticed in five to twenty of them, by the cluster's size.
	ProbeInterval time.Duration
	Logger        *slog.Logger
}

// Gossip is this member's presence in the cluster.
type Gossip struct {
	list     *memberlist.Memberlist
	keyring  *memberlist.Keyring
	view     *view
	wire     *wire
	log      *slog.Logger
	join     []string
	leader   func() string
	interval time.Duration

	cancel context.CancelFunc
	wg     sync.WaitGroup
	dirty  chan struct{}

	selfMu sync.Mutex
	self   meta

	// lifeMu orders announcements, Leave and Shutdown (docs/workarounds.md, "Leave after Shutdown panics").
	lifeMu sync.Mutex
	gone   bool
}

// Start begins to gossip. It does not wait for any peer.
func Start(cfg Config) (*Gossip, error) {
	if cfg.Transport.ClusterID() == "" || cfg.Self.ID == "" {
		return nil, errors.New("gossip needs a cluster ID and a member ID")
	}
	if err := checkJoin(cfg.Join); err != nil {
		return nil, err
	}
	resolving, cancel := context.WithTimeout(context.Background(), resolveTimeout)
	defer cancel()
	own, err := transport.Resolve(resolving, cfg.Transport.Addr())
	if err != nil {
		return nil, fmt.Errorf("cannot resolve the advertised address %s: %w", cfg.Transport.Addr(), err)
	}
	g := &Gossip{
		log:      cmp.Or(cfg.Logger, slog.Default()),
		join:     cfg.Join,
		leader:   cfg.Leader,
		interval: cmp.Or(cfg.ProbeInterval, defaultProbeInterval),
		dirty:    make(chan struct{}, 1),
		self:     meta{Member: cfg.Self, Started: time.Now().UnixMilli()},
	}
	g.view = newView(g.log, cfg.Self.Role)
	g.self.Address = cfg.Transport.Addr()

	conf := memberlist.DefaultLANConfig()
	conf.Name = gossipName(cfg.Self.ID, own[0].String())
	conf.Label = cfg.Transport.ClusterID()
	conf.Delegate, conf.Ping, conf.Events = delegate{g}, delegate{g}, g.view
	conf.Logger = slog.NewLogLogger(g.log.Handler(), slog.LevelDebug) // the view logs what an operator needs
	conf.ProbeInterval, conf.ProbeTimeout, conf.GossipInterval = g.interval, g.interval/2, g.interval/5
	conf.PushPullInterval, conf.GossipToTheDeadTime = 30*g.interval, 30*g.interval
	conf.TCPTimeout = 5 * max(g.interval, time.Second)
	// Nobody confirms a suspicion across a partition; the default would then wait six times as long.
	conf.SuspicionMaxTimeoutMult = 3
	// LZW allocates tables for every packet, and saves little on ones this small.
	conf.EnableCompression = false
	if len(cfg.Keys) > 0 {
		if conf.Keyring, err = memberlist.NewKeyring(cfg.Keys, cfg.Keys[0]); err != nil {
			return nil, fmt.Errorf("gossip key: %w", err)
		}
	}
	g.keyring = conf.Keyring
	g.wire = newWire(cfg.Transport, own[0], g.view.size)
	conf.Transport = g.wire
	announced := g.self
	if g.list, err = memberlist.Create(conf); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot start gossip: %w", err), g.wire.Shutdown())
	}
	ctx, stop := context.WithCancel(context.Background())
	g.cancel = stop
	g.wg.Go(func() { g.announceLoop(ctx, announced) })
	g.wg.Go(func() { g.joinLoop(ctx, cfg.Self.Role) })
	return g, nil
}

// Update changes this member's host usage or health. It never blocks on
// the network; changes are merged, and announced at a rate that falls with the cluster's size.
func (g *Gossip) Update(change func(self *Member)) {
	g.selfMu.Lock()
	change(&g.self.Member)
	g.selfMu.Unlock()
	loop.Wake(g.dirty)
}

// SetCredentials replaces the keys of a member that was started with some, and announces when its
// certificate expires. Only one goroutine may call it.
func (g *Gossip) SetCredentials(keys [][]byte, expires time.Time) error {
	g.Update(func(self *Member) { self.CertificateExpires = expires.Unix() })
	if g.keyring == nil || len(keys) == 0 {
		return errors.New("gossip cannot change between encrypted and plain while it runs")
	}
	var err error
	for _, key := range keys {
		err = errors.Join(err, g.keyring.AddKey(key))
	}
	err = errors.Join(err, g.keyring.UseKey(keys[0]))
	// From the end (docs/workarounds.md, "RemoveKey shifts keys in use").
	for _, held := range slices.Backward(slices.Clone(g.keyring.GetKeys())) {
		if !slices.ContainsFunc(keys, func(key []byte) bool { return bytes.Equal(key, held) }) {
			err = errors.Join(err, g.keyring.RemoveKey(held))
		}
	}
	return err
}

func (g *Gossip) ownMeta() meta {
	g.selfMu.Lock()
	defer g.selfMu.Unlock()
	return g.self
}

// Leave tells the others that this member is going on purpose, and waits at
// most timeout for the word to spread. Call Shutdown afterwards.
func (g *Gossip) Leave(timeout time.Duration) error {
	g.lifeMu.Lock()
	defer g.lifeMu.Unlock()
	if g.gone {
		return nil
	}
	g.gone = true
	g.selfMu.Lock()
	g.self.Leaving = true
	g.selfMu.Unlock()
	timeout = max(timeout, time.Millisecond) // docs/workarounds.md, "A timeout of zero waits for ever"
	err := g.list.UpdateNode(timeout * 3 / 4)
	// The others know by now. This only spares them some probes, so one round is enough.
	_ = g.list.Leave(min(timeout/4, g.interval/4))
	if err != nil {
		return fmt.Errorf("not every member may have heard that this one left: %w", err)
	}
	return nil
}

// Shutdown stops gossip. Without Leave, the others will find this member dead.
func (g *Gossip) Shutdown() error {
	g.cancel()
	g.lifeMu.Lock()
	g.gone = true
	err := g.list.Shutdown()
	g.lifeMu.Unlock()
	g.wg.Wait()
	g.view.close()
	return err
}

// delegate gives memberlist this member's description, and answers to probes.
type delegate struct{ gossip *Gossip }

func (d delegate) NodeMeta(int) []byte           { return d.gossip.ownMeta().encode() }
func (delegate) NotifyMsg([]byte)                {}
func (delegate) GetBroadcasts(int, int) [][]byte { return nil }
func (delegate) LocalState(bool) []byte          { return nil }
func (delegate) MergeRemoteState([]byte, bool)   {}
