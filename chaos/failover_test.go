package chaos

import (
	"errors"
	"io"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/chaos/internal/network"
	"example.com/jobtracker/chaos/internal/rig"
	"example.com/jobtracker/chaos/internal/testtask"
	"example.com/jobtracker/client"
)

func TestKillingTheLeaderAgainAndAgainRestartsNoTask(t *testing.T) {
	c := startCluster(t, rig.Config{Nodes: 2})
	kills := size(3, 20)
	finishLongTasks := c.startTasks(4)
	// Short tasks start and end throughout, so that orders and reports are in flight at every kill.
	const tasksPerKill = 20
	stream := c.submit(c.array(kills*tasksPerKill, testtask.Task{For: 150 * time.Millisecond}))
	for i := range kills {
		c.await("more tasks have started", func() bool { return len(c.runs()) > 4+i*tasksPerKill })
		leader, _ := c.leader()
		leader.Kill()
		c.leader()
		c.check(leader.Start())
	}
	finishLongTasks()
	c.expectEachRanOnce(stream, kills*tasksPerKill)
	c.expectWhole()
}

func TestARetryAfterALostReplyMakesNoSecondJob(t *testing.T) {
	c := startCluster(t, rig.Config{})
	killLeader := func() {
		leader, _ := c.leader()
		leader.Kill()
		c.leader()
		c.check(leader.Start())
	}
	restartAllFromSnapshots := func() {
		c.check(c.AwaitVoters(c.ctx))
		for _, m := range c.Servers {
			c.check(m.Direct().TakeSnapshot(c.ctx))
		}
		for _, m := range c.Servers {
			m.Kill()
		}
		c.check(c.Start(c.ctx))
	}
	for range size(1, 5) {
		for _, upset := range []func(){killLeader, restartAllFromSnapshots} {
			fault := c.Network.Impose(network.Rule{Reset: 1, Matches: network.OneWay(rig.Names(c.Servers...), []string{network.Client})})
			var (
				submitting sync.WaitGroup
				response   *api.SubmitJobResponse
				err        error
			)
			submitting.Go(func() { response, err = c.client.Submit(c.ctx, &api.SubmitJobRequest{Spec: heldJob("once")}) })
			c.await("the job is committed and a reply is lost", func() bool {
				status, _ := c.Servers[0].Direct().Status(c.ctx, nil)
				return status.GetSubmissions() > int64(len(c.acknowledged)) && fault.Resets.Load() > 0
			})
			upset()
			fault.Lift()
			submitting.Wait()
			c.check(err)
			c.acknowledged = append(c.acknowledged, response.GetJob().GetId())
			c.expectWhole()
		}
	}
}

func TestOversizedRecordsNeverReachTheLog(t *testing.T) {
	c := startCluster(t, rig.Config{Nodes: 1, ElectionTimeout: steadyElections})
	leader, term := c.leader()
	for _, bytes := range []int{20 << 20, 1 << 20} {
		_, err := c.client.Submit(c.ctx, &api.SubmitJobRequest{Spec: command("echo", strings.Repeat("x", bytes))})
		if !errors.Is(err, client.ErrTooLarge) || len(err.Error()) > 500 {
			t.Errorf("a spec of %d bytes got: %.500v", bytes, err)
		}
	}
	job, err := c.client.Wait(c.ctx, c.submit(command("sh", "-c", "head -c 20000000 /dev/zero | tr '\\0' x >&2; echo the last words >&2; exit 7")), nil)
	c.check(err)
	tail := job.GetFailure().GetStderrTail()
	if job.GetFailure().GetExitCode() != 7 || proto.Size(job) > 16<<10 || !strings.HasSuffix(tail, "the last words\n") || !strings.HasPrefix(tail, "(cut)") {
		t.Errorf("the job has %d bytes, and its failure should keep a marked end of stderr: %.300v", proto.Size(job), job.GetFailure())
	}
	if stored := c.storeSize(leader); stored >= 1<<20 {
		t.Errorf("the log has grown to %d bytes", stored)
	}
	if _, now := c.leader(); now != term {
		t.Errorf("the term went from %d to %d", term, now)
	}
}

func TestAWrongClockSetsOffNoDeadline(t *testing.T) {
	// Each shift lasts as long as the grace period, and is far beyond it and the tasks' time limit.
	grace := size(1500*time.Millisecond, 5*time.Second)
	c := startCluster(t, rig.Config{Nodes: 1, NodeGrace: grace})
	ended := c.submit(command("sh", "-c", "echo kept"))
	c.expectSuccess(ended)
	finish := c.startTasks(2, func(spec *api.JobSpec) { spec.Timeout = durationpb.New(10 * time.Minute) })
	// A month is past the retention of jobs and of their logs.
	for _, shift := range size([]time.Duration{720 * time.Hour, -time.Hour}, []time.Duration{time.Hour, -time.Hour, 720 * time.Hour}) {
		for _, members := range size([][]*rig.Member{c.Members()}, [][]*rig.Member{c.Nodes, c.Servers}) {
			shiftClocks(c, members, shift)
			for start := time.Now(); time.Since(start) < grace; {
				id := c.submit(command("sleep", "0.1"))
				c.expectSuccess(id)
				job, err := c.client.Job(c.ctx, &api.GetJobRequest{Id: id})
				c.check(err)
				if shown := time.Until(job.GetSubmitTime().AsTime()); members[0] == c.Servers[0] && (shown-shift).Abs() > 10*time.Minute {
					t.Fatalf("the leader's clock should be %v out, and is %v out", shift, shown)
				}
			}
			shiftClocks(c, members, 0)
		}
	}
	finish()
	log, err := io.ReadAll(c.client.Log(c.ctx, &api.ReadLogRequest{AttemptId: c.attempts(ended)[0].GetId()}))
	if err != nil || string(log) != "kept\n" {
		t.Errorf("the log of a job that ended before the shifts is %q, %v", log, err)
	}
	c.expectWhole()
}

func shiftClocks(c *cluster, members []*rig.Member, shift time.Duration) {
	for _, m := range members {
		_, err := m.ChangeHooks(func(hooks *rig.Hooks) { hooks.ClockShift = shift })
		c.check(err)
	}
}
