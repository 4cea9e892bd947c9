package server

import (
	"context"
	"net"
	"time"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/daemon/pki"
)

const (
	// reloadEvery is how soon new credentials are noticed.
	reloadEvery = time.Second
	// reloadGrace lets a copy of several files finish before a mismatch between them is logged.
	reloadGrace = 10 * time.Second
	remindEvery = 6 * time.Hour
)

// loadCredentials does nothing under --insecure.
func (s *server) loadCredentials() error {
	if s.Insecure {
		return nil
	}
	loaded, err := pki.LoadServer(s.Credentials, nil)
	if err != nil {
		return err
	}
	s.loaded.Store(loaded)
	s.credentials = s.loaded.Load
	s.identity = func() *pki.Identity { return s.credentials().Identity }
	s.sealer = loaded.Sealer
	return nil
}

// followCredentials puts a changed folder to use, and keeps to the old credentials while it is no good.
func (s *server) followCredentials(ctx context.Context) {
	if s.Insecure {
		return
	}
	var reminded time.Time
	var gossiped *pki.ServerCredentials
	complainAt := time.Now().Add(reloadGrace)
	for ctx.Err() == nil {
		current := s.credentials()
		if next, err := pki.LoadServer(s.Credentials, current); err == nil {
			complainAt = time.Now().Add(reloadGrace)
			if next != current {
				s.loaded.Store(next)
				s.port.Recheck()
				s.Log.Info("reloaded the credentials", "fingerprint", next.Fingerprint(), "expires", next.Expires)
				current, reminded = next, time.Time{}
			}
		} else if time.Now().After(complainAt) {
			complainAt = time.Now().Add(time.Minute)
			s.Log.Error("keeping the old credentials, since the new ones are no good", "error", err)
		}
		if gossip := s.gossip.Load(); gossip != nil && gossiped != current {
			if err := gossip.SetCredentials(current.GossipKeys, current.Expires); err != nil {
				s.Log.Error("cannot change the gossip keys", "error", err)
			}
			gossiped = current
		}
		if time.Since(reminded) > remindEvery {
			reminded = time.Now()
			s.warnOf(current)
		}
		loop.Sleep(ctx, reloadEvery)
	}
}

func (s *server) warnOf(credentials *pki.ServerCredentials) {
	if time.Until(credentials.Expires) < pki.WarnBefore {
		s.Log.Warn("this server's certificate expires soon; see 'jobtracker credentials renew --help'", "expires", credentials.Expires)
	}
	if host, _, _ := net.SplitHostPort(s.port.Addr()); credentials.Certificate.Leaf.VerifyHostname(host) != nil {
		s.Log.Warn("this server's certificate does not name its host, so users' clients will go through the other servers; "+
			"add it with 'jobtracker credentials renew --hosts'", "host", host)
	}
}
