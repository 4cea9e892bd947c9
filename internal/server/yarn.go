package server

import (
	"context"
	"net"

	"example.com/jobtracker/internal/hadoop/yarn/rm"
	"example.com/jobtracker/internal/model/ids"
)

// yarnAddress is the listener's port on the host that this server advertises, unless the listener names a host.
func (s *server) yarnAddress() string {
	if s.yarn == nil {
		return ""
	}
	host, _, _ := net.SplitHostPort(s.YARNListen)
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host, _, _ = net.SplitHostPort(s.port.Addr())
	}
	_, port, _ := net.SplitHostPort(s.yarn.Addr().String())
	return net.JoinHostPort(host, port)
}

// serveYARN answers Hadoop RPC, if that is turned on, until ctx ends.
func (s *server) serveYARN(ctx context.Context) error {
	if s.yarn == nil {
		<-ctx.Done()
		return nil
	}
	if s.YARNTrustUsers && !s.Insecure {
		s.Log.Warn("whoever reaches this address can run jobs as any user, since --yarn-trust-users is set", "address", s.yarnAddress())
	}
	ownerOf := func(id ids.Job) string { return s.machine.View().Job(id.Seq).GetProfile().GetUser() }
	manager := rm.NewServer(rm.Config{API: s.service.Mux(), Sealer: s.sealer, TrustUsers: s.YARNTrustUsers, OwnerOf: ownerOf, Log: s.Log})
	defer manager.Close()
	defer context.AfterFunc(ctx, manager.Close)()
	return manager.Serve(s.yarn)
}
