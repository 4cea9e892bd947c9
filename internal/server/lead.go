package server

import (
	"cmp"
	"context"
	"strings"
	"sync"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/control/items"
	"example.com/jobtracker/internal/control/leader"
	"example.com/jobtracker/internal/control/outbox"
	"example.com/jobtracker/internal/control/quota"
	"example.com/jobtracker/internal/control/slots"
	"example.com/jobtracker/internal/model/statepb"
)

func (s *server) newLeadership(diskSize int64) *leader.Leadership {
	defaultRetainBytes := min(DefaultRetainBytes, quota.Room{DiskSize: diskSize, Memory: s.memory}.History())
	return &leader.Leadership{Config: leader.Config{
		Machine: s.machine, Transport: s.port, Sealer: s.sealer, Member: s.member, NodeGrace: s.NodeGrace, Now: s.Now, Log: s.Log,
		ObservePass: s.metrics.ObservePass, ObserveCommit: s.metrics.ObserveCommit,
		Settings: &statepb.Settings{
			RetainMillis: s.RetainFor.Milliseconds(), RetainJobs: s.RetainJobs, RetainBytes: cmp.Or(s.RetainBytes, defaultRetainBytes),
			Archive: s.Archive != "", MaxUnfinishedJobs: s.MaxUnfinishedJobs,
		},
	}}
}

// lead runs all that this server does as the leader of one term, and returns when all of it has ended.
func (s *server) lead(ctx context.Context, number uint64) error {
	<-s.wired
	var foundersVersion uint32
	if s.machine.View().Meta().Stamp == 0 {
		foundersVersion = s.service.FoundersVersion(ctx)
	}
	term, err := s.leadership.Begin(ctx, number, foundersVersion)
	if err != nil {
		return err
	}
	var loops sync.WaitGroup
	loops.Go(func() { s.updateShares(ctx, term) })
	loops.Go(func() { s.leadStore(ctx, term) })
	loops.Go(func() { s.deliver(ctx, term, "webhook", s.webhooks()) })
	loops.Go(func() { s.fireSchedules(ctx, term) })
	loops.Go(func() {
		items.Stager{Machine: s.machine, Store: s.store, Commit: s.commitForUsers(term), Log: s.Log}.Run(ctx)
	})
	if s.archive != nil {
		loops.Go(func() {
			s.deliver(ctx, term, "archive", outbox.Archiver{Archive: s.archive, Source: s.service.Reader(term), Now: s.Now})
		})
	}
	loops.Wait()
	s.leadership.End(term)
	return nil
}

// updateShares has the limits follow the servers' disks, and pauses the users who outgrow them.
func (s *server) updateShares(ctx context.Context, term *leader.Term) {
	for ctx.Err() == nil {
		s.quota.SetRoom(s.withStore(quota.Common(s.service.Rooms(ctx))))
		term.SetOvergrown(s.quota.Overgrown())
		loop.Sleep(ctx, roomInterval)
	}
}

func (s *server) fireSchedules(ctx context.Context, term *leader.Term) {
	runner := slots.Runner{Machine: s.machine, Commit: s.commitForUsers(term), Now: s.Now, Log: s.Log}
	runner.Moment = func() (slots.Moment, error) { return s.service.Moment(term) }
	if !s.Insecure {
		runner.LiveTokens = s.service.LiveTokens
	}
	runner.Run(ctx)
}

func (s *server) commitForUsers(term *leader.Term) func(context.Context, *statepb.Command) (*statepb.Result, error) {
	return func(ctx context.Context, command *statepb.Command) (*statepb.Result, error) {
		return s.quota.Commit(ctx, command, term.Commit)
	}
}

func (s *server) deliver(ctx context.Context, term *leader.Term, name string, to outbox.Destination) {
	outbox.Sender{Name: name, To: to, Machine: s.machine, Commit: term.Commit, Log: s.Log}.Run(ctx)
}

func (s *server) webhooks() outbox.Webhooks {
	return outbox.Webhooks{Allowed: s.WebhookAllow, Secret: s.WebhookSecret, Now: s.Now, Machine: s.machine, Sealer: s.sealer}
}

// overruled names this server's settings that differ from the leader's, which are the ones in force.
// They are not refused at the start, since a setting is changed one server at a time.
func (s *server) overruled() string {
	own, inForce := s.leadership.Settings, s.machine.View().Meta().Settings
	if inForce == nil {
		return ""
	}
	var flags []string
	note := func(flag string, differs bool) {
		if differs {
			flags = append(flags, flag)
		}
	}
	note("--archive", own.Archive != inForce.Archive)
	note("--max-unfinished-jobs", own.MaxUnfinishedJobs != inForce.MaxUnfinishedJobs)
	note("--retain-for", own.RetainMillis != inForce.RetainMillis)
	note("--retain-jobs", own.RetainJobs != inForce.RetainJobs)
	// Its default follows each server's disk.
	note("--retain-size", own.RetainBytes != inForce.RetainBytes && (s.RetainBytes != 0 || inForce.RetainBytes > DefaultRetainBytes))
	return strings.Join(flags, " and ")
}
