package server

import (
	"context"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/control/leader"
	"example.com/jobtracker/internal/store"
)

func (s *server) openStore() (*store.Store, error) {
	return store.Open(store.Config{
		DataDir: s.dir.Path(), URL: s.Store, Machine: s.machine, Transport: s.port, Sealer: s.sealer, KeptFree: s.keptFree, DiskHook: s.DiskHook, Log: s.Log,
		Servers: func() []string { return s.service.ServerAddresses() }, Voters: s.voters,
	})
}

func (s *server) voters() (addresses []string) {
	for _, server := range s.raft.Servers() {
		if server.Voter {
			addresses = append(addresses, server.Address)
		}
	}
	return addresses
}

func (s *server) readyToVote(ctx context.Context) error {
	<-s.wired
	return s.store.ReadyToVote(ctx)
}

func (s *server) leadStore(ctx context.Context, term *leader.Term) {
	s.store.Lead(ctx, store.Leading{
		Term: term, Confirm: s.raft.Barrier,
		Pool:     func() share.Pool { return s.quota.Limits()[fsm.Files] },
		DiskRoom: func() int64 { return s.quota.Room().StoreDisk() },
	})
}
