package server

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"time"

	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/internal/daemon/pki"
	"example.com/jobtracker/internal/daemon/transport"
	"example.com/jobtracker/internal/store/external"
)

// The defaults of Config.
const (
	// DefaultNodeGrace outlasts the restart of a node manager, whose tasks would otherwise run a second time.
	DefaultNodeGrace         = 20 * time.Second
	DefaultRetainFor         = 7 * 24 * time.Hour
	DefaultRetainJobs        = 100_000
	DefaultRetainBytes       = 256 << 20
	DefaultMaxUnfinishedJobs = 2_000_000
	DefaultUserRate          = 50_000
	// DefaultStoreBytes is for --store, where no disk sets a limit.
	DefaultStoreBytes = 10 << 40
	// minStoreBytes holds a few of the largest uploads.
	minStoreBytes = 8 << 20
)

// Config describes a server. A zero field takes its default.
type Config struct {
	Name, DataDir     string
	Listen, Advertise string
	Join              []string
	// Expect is how many empty servers form a new cluster. With 0, this one only joins.
	Expect int
	// Credentials is the folder DIR/server that `jobtracker init` writes. Without it, Insecure must be set.
	Credentials string
	Insecure    bool

	// ElectionTimeout is how long a leader may be silent.
	ElectionTimeout time.Duration
	// ProbeInterval is as in package membership.
	ProbeInterval time.Duration
	// NodeGrace is how long a node may be without a stream, if gossip has lost it too.
	NodeGrace time.Duration
	// A job that has ended is kept for RetainFor, unless the jobs kept pass RetainJobs or RetainBytes.
	// That is by default DefaultRetainBytes, or less on a small server.
	RetainFor               time.Duration
	RetainJobs, RetainBytes int64
	MaxUnfinishedJobs       int64
	// UserRate is how many calls a second one user may make to this server.
	UserRate int

	// Store is a folder or URL for the store, in place of the servers' disks. StoreBytes is the most that it may hold, wherever it is.
	Store      string
	StoreBytes int64
	// Archive is a folder or URL to which ended jobs are written.
	Archive string
	// WebhookAllow lists the hosts that webhooks may go to, and WebhookSecret signs them.
	WebhookAllow  []string
	WebhookSecret []byte

	// WebURL is where browsers reach the pages, if not at the leader's own address.
	WebURL string

	// YARNListen, if set, is where Hadoop's clients and masters call. YARNTrustUsers takes their word for their names.
	YARNListen     string
	YARNTrustUsers bool

	Log *slog.Logger

	// The rest is for tests and the chaos harness; no flag sets it.

	SnapshotEntries, TrailingEntries uint64
	// Routes maps a peer's address to the one that is really dialled.
	Routes map[string]string
	// DiskHook is called before each step that writes or loads data, and may block or fail it.
	DiskHook func(step string) error
	// Now is the wall clock.
	Now func() time.Time
}

func (c *Config) fillDefaults() {
	c.NodeGrace = cmp.Or(c.NodeGrace, DefaultNodeGrace)
	c.RetainFor = cmp.Or(c.RetainFor, DefaultRetainFor)
	c.RetainJobs = cmp.Or(c.RetainJobs, DefaultRetainJobs)
	c.MaxUnfinishedJobs = cmp.Or(c.MaxUnfinishedJobs, DefaultMaxUnfinishedJobs)
	c.UserRate = cmp.Or(c.UserRate, DefaultUserRate)
	if c.Store != "" {
		c.StoreBytes = cmp.Or(c.StoreBytes, DefaultStoreBytes)
	}
	c.Log = cmp.Or(c.Log, slog.Default())
	c.WebURL = strings.TrimSuffix(c.WebURL, "/")
	if c.Now == nil {
		c.Now = time.Now
	}
}

// Check reports what Run would refuse, without touching the data folder or the port.
func (c Config) Check() error {
	c.fillDefaults()
	return errors.Join(c.validate(), datadir.CheckName(c.Name), transport.CheckAddresses(c.Listen, c.Advertise, c.Join))
}

// CheckStore is the part of Check that is about Store and StoreBytes.
func (c Config) CheckStore() error {
	if c.StoreBytes != 0 && c.StoreBytes < minStoreBytes {
		return fmt.Errorf("--store-size must be at least %s", units.Bytes(minStoreBytes))
	}
	if err := external.CheckLocation(c.Store, c.DataDir); err != nil {
		return fmt.Errorf("--store: %w", err)
	}
	return nil
}

func (c *Config) validate() error {
	if err := c.CheckStore(); err != nil {
		return err
	}
	switch {
	case !c.Insecure && c.Credentials == "":
		return errors.New("a server runs other people's commands, so it does not start open by accident; " +
			"run 'jobtracker init --dir DIR --hosts A,B,C' and pass --credentials DIR/server, or pass --insecure to run on loopback with no credentials")
	case c.Insecure && c.Credentials != "":
		return errors.New("pass either --credentials or --insecure, not both")
	case c.Expect < 0 || c.Expect > 9:
		return fmt.Errorf("--expect must be from 1 to 9, or left out to join a cluster that exists, not %d", c.Expect)
	case c.Expect != 1 && len(c.Join) == 0:
		return errors.New("give the servers' addresses with --join, or pass --expect 1 for a server on its own")
	case c.NodeGrace < 100*time.Millisecond || c.RetainFor < 0 || min(c.RetainJobs, c.RetainBytes, c.MaxUnfinishedJobs, int64(c.UserRate)) < 0:
		return errors.New("the node grace must be at least 100ms, and no retention or limit can be negative")
	case len(c.WebhookAllow) > 0 && len(c.WebhookSecret) < 16:
		return errors.New("webhooks are signed, so --webhook-allow needs --webhook-secret-file, with the same secret of at least 16 bytes on every server")
	case c.WebURL != "" && !isOrigin(c.WebURL):
		return fmt.Errorf("--web-url must be a scheme and a host with no path, such as https://jobs.example.com, not %q", c.WebURL)
	case c.YARNListen != "" && transport.CheckAddresses(c.YARNListen, "localhost", nil) != nil:
		return fmt.Errorf("--yarn-listen must be HOST:PORT, such as 0.0.0.0:8032, not %q", c.YARNListen)
	case c.YARNTrustUsers && c.YARNListen == "":
		return errors.New("--yarn-trust-users is about callers of --yarn-listen, which is not set")
	case !c.Insecure:
		_, err := pki.LoadServer(c.Credentials, nil)
		return err
	}
	return transport.CheckLoopback(append([]string{c.Listen, c.Advertise, c.YARNListen}, c.Join...)...)
}

func isOrigin(text string) bool {
	u, err := url.Parse(text)
	return err == nil && (u.Scheme == "https" || u.Scheme == "http") && u.Host != "" && strings.EqualFold(text, u.Scheme+"://"+u.Host)
}
