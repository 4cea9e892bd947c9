package client_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/test/clustertest"
)

// A killed leader breaks its connections. A paused one keeps them open and says nothing.
var faults = map[string]func(*devcluster.Member) error{
	"killed": func(m *devcluster.Member) error { m.Kill(); return nil },
	"paused": (*devcluster.Member).Pause,
}

func TestCallsAndWatchesOutliveTheOnlyServerTheyWereGiven(t *testing.T) {
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, cluster := limited(t), clustertest.Start(t, devcluster.Config{Servers: 3})
			leader := must(cluster.Leader(ctx))(t)
			config := client.Config{Servers: []string{leader.Address}, RetryFor: time.Minute}
			writer, watcher := connect(t, config), connect(t, config)
			start := must(writer.Status(ctx, nil))(t).GetCursor()

			// Each job is submitted only when the event of the one before has come.
			const jobs = 10
			last, next := must(writer.Submit(ctx, held("a")))(t).GetJob(), start.GetSequence()+1
			for event, err := range watcher.Watch(ctx, &api.WatchEventsRequest{After: start}) {
				if must(event, err)(t).GetCursor().GetSequence() != next || event.GetJobId() != last.GetId() {
					t.Fatalf("got %v, want event %d, of %s", event, next, last.GetId())
				}
				seen := next - start.GetSequence()
				if next++; seen == jobs {
					break
				}
				if seen == jobs/2 {
					must(0, fault(leader))(t)
				}
				last = must(writer.Submit(ctx, held("a")))(t).GetJob()
			}
			if status := must(writer.Status(ctx, nil))(t); status.GetSubmissions() != jobs || status.GetLeader() == leader.Name {
				t.Errorf("%s leads, with %d submissions", status.GetLeader(), status.GetSubmissions())
			}
		})
	}
}

func TestWithoutAQuorumCallsFailAndWaitsGoOn(t *testing.T) {
	t.Parallel()
	ctx, cluster := limited(t), clustertest.Start(t, devcluster.Config{Servers: 3})
	forever := clustertest.Client(t, cluster)
	job := must(forever.Submit(ctx, held("a")))(t).GetJob()

	troubled := make(chan error, 10)
	hasty := connect(t, client.Config{Servers: cluster.Addresses(), RetryFor: time.Second})
	waiter := connect(t, client.Config{Servers: cluster.Addresses(), RetryFor: time.Second, OnTrouble: func(err error) { troubled <- err }})
	must(waiter.Status(ctx, nil))(t)
	cluster.Servers[0].Kill()
	cluster.Servers[1].Kill()
	ended := make(chan func(*testing.T) *api.Job, 1)
	go func() { ended <- must(waiter.Wait(ctx, job.GetId(), nil)) }()

	if _, err := hasty.Status(ctx, nil); !errors.Is(err, client.ErrNoQuorum) || !errors.Is(err, client.ErrTryAgain) || !strings.Contains(err.Error(), "1 of 3") {
		t.Errorf("got %v, want the server's word that it has no quorum", err)
	}
	must(hasty.Status(ctx, &api.GetStatusRequest{Stale: true}))(t)
	select {
	case <-troubled:
	case result := <-ended:
		t.Fatalf("the wait ended with %v", result(t))
	}
	must(0, cluster.Start(ctx))(t)
	must(forever.Kill(ctx, &api.KillJobsRequest{Ids: []string{job.GetId()}}))(t)
	if state := (<-ended)(t).GetState(); state != api.Job_KILLED {
		t.Errorf("the wait gave %s", state)
	}
}

func TestAPinnedClientStaysWithItsServer(t *testing.T) {
	t.Parallel()
	ctx, cluster := limited(t), clustertest.Start(t, devcluster.Config{Servers: 3})
	for _, server := range cluster.Servers {
		c := connect(t, client.Config{Servers: []string{server.Address}, Pinned: true})
		must(c.Submit(ctx, held("a")))(t)
		if got := must(c.Server(ctx))(t).GetServer().GetName(); got != server.Name {
			t.Errorf("a client pinned to %s reached %s", server.Name, got)
		}
	}
}
