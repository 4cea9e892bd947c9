package chaos

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/chaos/internal/history"
	"example.com/jobtracker/chaos/internal/rig"
	"example.com/jobtracker/chaos/internal/testtask"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/test/clustertest"
)

var full = flag.Bool("full", false, "run the scenarios with their full counts and lengths")

// size picks between a scenario's short form and its full one.
func size[T any](short, whole T) T {
	if *full {
		return whole
	}
	return short
}

// steadyElections is for scenarios that forbid an election, which a busy machine must not cause.
const steadyElections = time.Second

// cluster is a rig for one test. Its helpers end the test on an error.
type cluster struct {
	*rig.Rig
	t        *testing.T
	ctx      context.Context
	client   *client.Client
	dir      string
	runsFile string
	// acknowledged holds the IDs of the jobs that submit has made.
	acknowledged []string
}

func startCluster(t *testing.T, config rig.Config) *cluster {
	t.Helper()
	t.Parallel()
	c := &cluster{t: t, dir: t.TempDir()}
	config.Binary, config.Dir, config.LogDir = clustertest.Binary(t), filepath.Join(c.dir, "cluster"), c.dir
	config.Servers, config.NodeCPUs = cmp.Or(config.Servers, 3), 4
	var (
		cancel context.CancelFunc
		err    error
	)
	c.ctx, cancel = context.WithTimeout(t.Context(), size(2*time.Minute, 5*time.Minute))
	t.Cleanup(cancel)
	c.Rig, err = rig.New(config)
	c.check(err)
	c.OnCrash = func(_ string, err error) { t.Error(err) }
	t.Cleanup(func() {
		for _, m := range c.Members() {
			m.NoteCrash()
		}
		if err := c.Close(); err != nil {
			t.Error(err)
		}
		if t.Failed() {
			for _, m := range c.Members() {
				t.Logf("the log of %s ends:\n%s", m.Name, m.LogTail(20))
			}
		}
	})
	c.runsFile = filepath.Join(c.dir, "runs")
	c.check(os.WriteFile(c.runsFile, nil, 0o600))
	c.check(c.Start(c.ctx))
	c.connect()
	return c
}

// connect makes a client for the servers' present addresses.
func (c *cluster) connect() {
	var err error
	c.client, err = c.Client(client.Config{RetryFor: time.Minute})
	c.check(err)
	c.t.Cleanup(c.client.Close)
}

func (c *cluster) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// await waits until a condition holds.
func (c *cluster) await(what string, holds func() bool) {
	c.t.Helper()
	c.check(rig.Await(c.ctx, func() error {
		if holds() {
			return nil
		}
		return errors.New("gave up waiting until " + what)
	}))
}

func (c *cluster) leader() (*rig.Member, uint64) {
	c.t.Helper()
	leader, term, err := c.Leader(c.ctx)
	c.check(err)
	return leader, term
}

func (c *cluster) follower() *rig.Member {
	leader, _ := c.leader()
	return rig.Without(c.Servers, leader)[0]
}

func (c *cluster) makeLeader(m *rig.Member) {
	c.t.Helper()
	c.await(m.Name+" leads", func() bool {
		leader, _ := c.leader()
		if leader != m {
			_ = leader.Direct().TransferLeadership(c.ctx, &api.TransferLeadershipRequest{To: m.Name}) // It is refused until m has caught up.
		}
		return leader == m
	})
}

func (c *cluster) setDisk(m *rig.Member, disk rig.Disk) rig.Counts {
	c.t.Helper()
	counts, err := m.SetDisk(disk)
	c.check(err)
	return counts
}

func (c *cluster) counts(m *rig.Member) rig.Counts {
	c.t.Helper()
	counts, err := m.Counts()
	c.check(err)
	return counts
}

func (c *cluster) status() *api.GetStatusResponse {
	c.t.Helper()
	status, err := c.client.Status(c.ctx, nil)
	c.check(err)
	return status
}

func (c *cluster) node(name string) *api.Node {
	nodes := c.status().GetNodes()
	if i := slices.IndexFunc(nodes, func(n *api.Node) bool { return n.GetName() == name }); i >= 0 {
		return nodes[i]
	}
	return nil
}

func command(argv ...string) *api.JobSpec {
	return &api.JobSpec{Kind: &api.JobSpec_Command{Command: &api.Command{Argv: argv}}}
}

// heldJob never runs, and so needs no node.
func heldJob(name string) *api.JobSpec {
	spec := command("true")
	spec.Name, spec.Hold = name, true
	return spec
}

// array is a job whose tasks record themselves.
func (c *cluster) array(tasks int, task testtask.Task) *api.JobSpec {
	spec := command(c.Config.Binary, testtask.Mode, testtask.Command)
	task.File = c.runsFile
	spec.Env, spec.Array = task.Env(), &api.Array{Ranges: []*api.Array_Range{{First: 1, Last: int64(tasks)}}}
	return spec
}

func (c *cluster) submit(spec *api.JobSpec) string {
	c.t.Helper()
	response, err := c.client.Submit(c.ctx, &api.SubmitJobRequest{Spec: spec})
	c.check(err)
	c.acknowledged = append(c.acknowledged, response.GetJob().GetId())
	return response.GetJob().GetId()
}

// fill writes a log entry for each of some jobs.
func (c *cluster) fill(jobs int) {
	c.t.Helper()
	for range jobs {
		c.submit(heldJob(fmt.Sprintf("filler-%d", len(c.acknowledged))))
	}
}

func (c *cluster) runs() []history.Run {
	c.t.Helper()
	runs, err := testtask.Read(c.runsFile, 0)
	c.check(err)
	return runs
}

// startTasks starts tasks that run until finish is called, which then demands that each ran once and succeeded.
func (c *cluster) startTasks(tasks int, adjust ...func(*api.JobSpec)) (finish func()) {
	c.t.Helper()
	before := len(c.runs())
	gate := filepath.Join(c.dir, fmt.Sprintf("gate-%d", before))
	spec := c.array(tasks, testtask.Task{For: testtask.Endless, Until: gate})
	for _, change := range adjust {
		change(spec)
	}
	id := c.submit(spec)
	c.await("the tasks have started", func() bool { return len(c.runs()) >= before+tasks })
	return func() {
		c.t.Helper()
		c.check(os.WriteFile(gate, nil, 0o600))
		c.expectEachRanOnce(id, tasks)
	}
}

func (c *cluster) expectSuccess(id string) {
	c.t.Helper()
	job, err := c.client.Wait(c.ctx, id, nil)
	if c.check(err); job.GetState() != api.Job_SUCCEEDED {
		c.t.Fatalf("%s ended as %s: %s", id, job.GetState(), job.GetDiagnostics())
	}
}

func (c *cluster) attempts(id string) (attempts []*api.Attempt) {
	c.t.Helper()
	for task, err := range c.client.Tasks(c.ctx, &api.ListTasksRequest{JobId: id}) {
		c.check(err)
		attempts = append(attempts, task.GetAttempts()...)
	}
	return attempts
}

func (c *cluster) expectEachRanOnce(id string, tasks int) {
	c.t.Helper()
	c.expectSuccess(id)
	starts := map[string]int{}
	for _, run := range c.runs() {
		starts[run.Attempt]++
	}
	attempts := c.attempts(id)
	for _, a := range attempts {
		if a.GetOutcome() != api.Attempt_SUCCEEDED || starts[a.GetId()] != 1 {
			c.t.Errorf("%s started %d times and ended as %s: %s", a.GetId(), starts[a.GetId()], a.GetOutcome(), a.GetDiagnostics())
		}
	}
	if len(attempts) != tasks {
		c.t.Errorf("%s had %d attempts for %d tasks", id, len(attempts), tasks)
	}
}

// expectWhole demands that all servers vote and have one state, which holds exactly the acknowledged jobs.
func (c *cluster) expectWhole() {
	c.t.Helper()
	c.check(c.AwaitVoters(c.ctx))
	var jobs []string
	for job, err := range c.client.Jobs(c.ctx, &api.ListJobsRequest{PageSize: 1000}) {
		c.check(err)
		jobs = append(jobs, job.GetId())
	}
	slices.Sort(jobs)
	if want := slices.Sorted(slices.Values(c.acknowledged)); !slices.Equal(jobs, want) || c.status().GetSubmissions() != int64(len(want)) {
		c.t.Fatalf("the cluster counts %d submissions and has the jobs\n%v\nbut it acknowledged\n%v", c.status().GetSubmissions(), jobs, want)
	}
	c.await("all servers are at one index", func() bool {
		first, _ := c.Servers[0].Direct().HashState(c.ctx)
		for _, m := range c.Servers[1:] {
			hash, err := m.Direct().HashState(c.ctx)
			if err != nil || hash.GetIndex() != first.GetIndex() {
				return false
			} else if hash.GetSha256() != first.GetSha256() {
				c.t.Fatalf("at index %d the states of %s and %s differ", hash.GetIndex(), c.Servers[0].Name, m.Name)
			}
		}
		return true
	})
}

// expectEnd waits for a member to end by itself, and returns how it did.
func (c *cluster) expectEnd(m *rig.Member) string {
	c.t.Helper()
	c.await(m.Name+" has ended", func() bool { return !m.Running() })
	how := fmt.Sprint(m.Crash())
	m.Member.Kill() // so that the end counts as meant
	return how
}
