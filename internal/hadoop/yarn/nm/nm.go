// Package nm is what a node manager adds in order to stand in for YARN's: the container management protocol,
// the shuffle service, and the folders of applications.
//
// A container is an attempt like any other, but for waiting until its master starts it. The node manager stays in
// charge of attempts, behind Host. A Node is safe for concurrent use, and never calls its Host while it holds a lock.
package nm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"sync"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/hadoop/yarn/ipc"
	"example.com/jobtracker/internal/hadoop/yarn/shuffle"
)

// defaultShufflePort is Hadoop's.
const defaultShufflePort = "13562"

// Host is the node manager. Containers go by the IDs of their attempts.
type Host interface {
	// Secret is the key of this node's tokens. It waits until a leader has told it.
	Secret(ctx context.Context) ([]byte, error)
	// AwaitContainer waits until the node has heard of a container, and reports whether it has.
	AwaitContainer(ctx context.Context, id string) bool
	// StartContainer gives a waiting container its encoded launch context. For one that has started, it does nothing.
	StartContainer(id string, launch []byte) error
	StopContainer(id string, grace time.Duration)
	// ContainerOutcome is RUNNING for one that has not ended.
	ContainerOutcome(id string) (outcome api.Attempt_Outcome, exitCode int32)
}

// Config describes a Node.
type Config struct {
	// Listen is for the container management protocol. Without it, a Node only clears up after earlier ones.
	Listen        string
	ShuffleListen string
	// NodeAddress is the node manager's advertised one.
	NodeAddress string
	// Dir is the Node's own. Tasks' accounts must be able to reach it.
	Dir        string
	CacheBytes int64
	Host       Host
	Log        *slog.Logger
}

// Node is YARN on one node.
type Node struct {
	cfg               Config
	masters, reducers net.Listener
	host              string
	port, shufflePort int
	sweepNow          chan struct{}
	// sweeping is held through a sweep, and dropping while a cache is made or dropped.
	sweeping, dropping sync.Mutex

	mu           sync.Mutex
	applications map[string]*application // by job
}

// Open takes up the applications' folders and binds the ports. Call Close after it.
func Open(cfg Config) (n *Node, err error) {
	n = &Node{cfg: cfg, sweepNow: make(chan struct{}, 1), applications: map[string]*application{}}
	if err := n.restore(); err != nil {
		return nil, fmt.Errorf("cannot use the data folder: %w", err)
	}
	if cfg.Listen == "" {
		return n, nil
	}
	if n.masters, err = net.Listen("tcp", cfg.Listen); err != nil {
		return nil, fmt.Errorf("cannot use --yarn-listen: %w", err)
	}
	n.host, _, _ = net.SplitHostPort(cfg.Listen)
	if n.reducers, err = net.Listen("tcp", cmp.Or(cfg.ShuffleListen, net.JoinHostPort(n.host, defaultShufflePort))); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot serve MapReduce's shuffle: %w; name another port with --yarn-shuffle-listen", err), n.masters.Close())
	}
	bound := n.masters.Addr().(*net.TCPAddr)
	if bound.IP.IsUnspecified() {
		n.host, _, _ = net.SplitHostPort(cfg.NodeAddress)
	}
	n.port, n.shufflePort = bound.Port, n.reducers.Addr().(*net.TCPAddr).Port
	return n, nil
}

// Close frees the ports.
func (n *Node) Close() {
	if n.masters != nil {
		_, _ = n.masters.Close(), n.reducers.Close() // Run may have closed them
	}
}

// Address is where masters reach this node, and its ID in YARN. It is empty without Config.Listen.
func (n *Node) Address() string {
	if n.masters == nil {
		return ""
	}
	return net.JoinHostPort(n.host, strconv.Itoa(n.port))
}

// Run serves and clears up until ctx ends.
func (n *Node) Run(ctx context.Context) {
	var servers sync.WaitGroup
	defer servers.Wait()
	if n.masters != nil {
		report := func(listener net.Listener, err error) {
			if ctx.Err() == nil {
				n.cfg.Log.Error("stopped serving", "address", listener.Addr().String(), "error", err)
			}
		}
		masters := ipc.NewServer(ipc.Config{Handler: n.methods().Handle, Password: n.password, UserOf: n.userOf, Log: n.cfg.Log,
			TokenAdvice: "A master gets one with its first container on this node."})
		servers.Go(func() { report(n.masters, masters.Serve(ctx, n.masters)) })
		reducers := shuffle.NewServer(n.shufflePort, n.shuffleJob, n.cfg.Log)
		defer reducers.Close()
		servers.Go(func() { report(n.reducers, reducers.Serve(n.reducers)) })
		n.cfg.Log.Info("serving YARN", "address", n.Address(), "shuffle_port", n.shufflePort)
	}
	n.keepSweeping(ctx)
}
