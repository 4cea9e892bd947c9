//go:build interop

package interop

import (
	"net"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/test/clustertest"
)

func expect(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(text) {
			t.Errorf("%s does not match:\n%s", pattern, text)
		}
	}
}

// prints runs a command that must succeed, and checks its output.
func (c *yarnCluster) prints(argv []string, patterns ...string) {
	c.t.Helper()
	stdout, _ := c.shell.run(c.t, argv...)
	expect(c.t, stdout, patterns...)
}

// refuses runs a command that must fail, and checks what it says.
func (c *yarnCluster) refuses(argv []string, patterns ...string) {
	c.t.Helper()
	r := c.launch(argv)
	if c.ended(r) == nil {
		c.t.Errorf("%q succeeded", argv)
	}
	expect(c.t, tail(r.stdout, 1<<20)+tail(r.log, 1<<20), patterns...)
}

func (c *yarnCluster) addQueue(name string) {
	file := filepath.Join(c.dir, "queues.yaml")
	check(c.t, os.WriteFile(file, []byte("queues:\n  - name: default\n  - name: "+name+"\n"), 0o666))
	c.shell.run(c.t, clustertest.Binary(c.t), "queue", "apply", "-f", file)
}

func applicationID(jobID string) string {
	return strings.Replace(strings.TrimSpace(jobID), "job_", "application_", 1)
}

func TestYARNCommands(t *testing.T) {
	c := startYARN(t, yarnOptions{})
	c.addQueue("etl")
	c.record("commands")
	c.prints(c.yarn("node", "-list"), `Total Nodes:2`, c.Nodes[0].YARNAddress+`\s+RUNNING`, c.Nodes[1].YARNAddress+`\s+RUNNING`)
	c.prints(c.yarn("node", "-status", c.Nodes[0].YARNAddress), `Memory-Capacity : 4096MB`, `CPU-Capacity : 2 vcores`)
	c.prints(c.yarn("queue", "-status", "default"), `Queue Name : default`, `State : RUNNING`)
	c.refuses(c.yarn("queue", "-status", "nowhere"), `nowhere`)
	c.prints(c.yarn("rmadmin", "-getServiceState", "rm1"), `^(active|standby)\n`)

	run := c.newCount()
	run.gate = gate(t.TempDir())
	r := c.launch(c.mapReduce(run))
	c.await(run.gate, r)
	job := c.newest()
	id, me := applicationID(job.Id), must(user.Current()).Username
	attempt := strings.Replace(id, "application_", "appattempt_", 1) + "_000001"
	c.prints(c.yarn("application", "-list"), `\):1\n`, id+`\s+word count\s+MAPREDUCE\s+`+me+`\s+default\s+RUNNING\s+UNDEFINED`)
	c.prints(c.yarn("application", "-status", id), `Application-Id : `+id, `State : RUNNING`, `RPC Port : \d+`, `Tracking-URL : http`)
	c.prints(c.yarn("applicationattempt", "-list", id), attempt+`\s+RUNNING\s+container_\w+_01_000001`)
	c.prints(c.yarn("container", "-list", attempt), `container_\w+_01_000001\s.*RUNNING`, strings.Split(run.gate.arrivals()[0], "@")[0])
	c.prints(c.yarn("application", "-appId", id, "-changeQueue", "etl"), `Successfully`)
	if queue := c.newest().Queue; queue != "etl" {
		t.Errorf("after the move, the queue is %s", queue)
	}
	c.prints(c.yarn("application", "-kill", id), `Killing application `+id)
	if job = c.wait(job.Id); c.ended(r) == nil || job.State != api.Job_KILLED {
		t.Errorf("after the kill, the client gave %v and the job is %s", r.err, job.State)
	}
	c.prints(c.yarn("application", "-status", id), `State : KILLED`, `Final-State : KILLED`)
	c.refuses(c.yarn("application", "-status", id+"9"), `doesn't exist`)
	c.recorder.stop()

	native, _ := c.shell.run(t, clustertest.Binary(t), "submit", "--name", "native", "--", "true")
	c.wait(strings.TrimSpace(native))
	c.prints(c.yarn("application", "-list", "-appStates", "FINISHED"), `\):1\n`, applicationID(native)+`\s+native\s.*FINISHED\s+SUCCEEDED`)
}

func TestYARNUnknownQueue(t *testing.T) {
	c := startYARN(t, yarnOptions{})
	c.record("unknown-queue")
	_, ours, _ := c.shell.try(t, clustertest.Binary(t), "submit", "--queue", "nowhere", "--", "true")
	words := regexp.MustCompile(`(?i)queue "nowhere"[^;\n]+`).FindString(ours)
	if words == "" {
		t.Fatalf("our own client was told: %s", ours)
	}
	run := c.newCount()
	run.extra = []string{"-D", "mapreduce.job.queuename=nowhere"}
	c.refuses(c.mapReduce(run), regexp.QuoteMeta(words))
	run.extra = []string{"--queue", "nowhere", "--conf", "spark.yarn.jars=local:/none"}
	c.refuses(c.spark("cluster", run), regexp.QuoteMeta(words))
}

// onEachWorkload gives each workload a cluster of its own.
func onEachWorkload(t *testing.T, test func(*yarnCluster, workload, count)) {
	for _, w := range workloads {
		t.Run(w.name, func(t *testing.T) {
			c := startYARN(t, yarnOptions{})
			test(c, w, c.newCount())
		})
	}
}

func TestYARNJobs(t *testing.T) {
	onEachWorkload(t, func(c *yarnCluster, w workload, run count) {
		c.record(strings.ToLower(w.name))
		if w.name == sparkClient.name {
			run.extra = []string{} // Spark's default, which ships all its jars as one archive.
		}
		r := c.launch(w.command(c, run))
		c.finish(w, r, run.output)
		if w.name == mapReduce.name {
			checkCounters(c.t, r)
		}
	})
}

func TestYARNLeaderKilled(t *testing.T) {
	onEachWorkload(t, func(c *yarnCluster, w workload, run count) {
		t := c.t
		// Clients and masters call the first server, so they lose their connections as well as the leader.
		if must(c.Leader(t.Context())) != c.Servers[0] {
			check(t, c.api.TransferLeadership(t.Context(), &api.TransferLeadershipRequest{To: c.Servers[0].Name}))
		}
		run.gate = gate(t.TempDir())
		r := c.launch(w.command(c, run))
		waiting := c.await(run.gate, r)
		must(c.Leader(t.Context())).Kill()
		must(c.Leader(t.Context()))
		run.gate.open(t)
		job := c.finish(w, r, run.output)

		if after := run.gate.arrivals(); !slices.Equal(after, waiting) {
			t.Errorf("%q were at the gate, and then %q", waiting, after)
		}
		if masters := c.attempts(t.Context(), job.Id, "master"); len(masters) != 1 {
			t.Errorf("the master's attempts: %v", masters)
		}
		containers := c.attempts(t.Context(), job.Id, "container")
		for _, a := range containers {
			if a.Outcome != api.Attempt_SUCCEEDED && a.Outcome != api.Attempt_KILLED {
				t.Errorf("a container ended as %v", a)
			}
		}
		if w.name == mapReduce.name {
			checkCounters(t, r)
		} else if len(containers) != 2 {
			t.Errorf("two executors took these containers: %v", containers)
		}
	})
}

func TestYARNMastersHostLost(t *testing.T) { testHostLost(t, true) }

func TestYARNOtherHostLost(t *testing.T) { testHostLost(t, false) }

func testHostLost(t *testing.T, masters bool) {
	onEachWorkload(t, func(c *yarnCluster, w workload, run count) {
		t := c.t
		run.gate = gate(t.TempDir())
		r := c.launch(w.command(c, run))
		waiting := c.await(run.gate, r)
		masterNode := c.newest().Application.GetMasterNode()
		victim := c.Nodes[slices.IndexFunc(c.Nodes, func(n *devcluster.Member) bool { return n.Name == masterNode == masters })]
		if _, port, _ := net.SplitHostPort(victim.YARNAddress); !masters && !strings.Contains(strings.Join(waiting, " "), "@"+port) {
			t.Fatalf("none of %q is on %s", waiting, victim.YARNAddress)
		}
		c.loseHost(victim)
		// In client mode, Spark's driver could else finish on the other executor, and be gone when its new master calls.
		c.until("the loss is known, and a master runs", func() bool {
			status := c.newest().Application
			return status.GetRegistered() && status.GetMasterNode() != victim.Name &&
				slices.ContainsFunc(c.attempts(t.Context(), c.newest().Id, ""), func(a *api.Attempt) bool { return a.Outcome == api.Attempt_NODE_LOST })
		})
		run.gate.open(t)
		job := c.finish(w, r, run.output)

		if attempts := c.attempts(t.Context(), job.Id, "master"); len(attempts) != map[bool]int{true: 2, false: 1}[masters] {
			t.Errorf("the master's attempts: %v", attempts)
		}
	})
}

// logIn gives the shell a Hadoop token file for the user that runs the test.
func (c *yarnCluster) logIn() *api.Token {
	created := must(c.api.CreateToken(c.t.Context(), &api.CreateTokenRequest{User: must(user.Current()).Username, Role: api.Token_USER}))
	exports, _ := c.shell.with("JOBTRACKER_TOKEN="+created.Secret).run(c.t, clustertest.Binary(c.t), "yarn", "config", "--dir", c.conf)
	c.shell = c.shell.with(strings.Split(strings.ReplaceAll(strings.TrimSpace(exports), "export ", ""), "\n")...)
	return created.Token
}

func TestYARNTokenFile(t *testing.T) {
	c := startYARN(t, yarnOptions{secure: true})
	c.refuses(c.yarn("node", "-list"), `AccessControlException`, `jobtracker yarn config`)
	token := c.logIn()
	c.prints(c.yarn("node", "-list"), `Total Nodes:2`)
	must(c.api.RevokeTokens(t.Context(), &api.RevokeTokensRequest{Id: token.Id}))
	c.refuses(c.yarn("node", "-list"), `revoked`)
}

func TestYARNSecure(t *testing.T) {
	c := startYARN(t, yarnOptions{secure: true})
	me := c.logIn().User
	for _, w := range []workload{mapReduce, sparkCluster} {
		run := c.newCount()
		run.gate = gate(t.TempDir())
		r := c.launch(w.command(c, run))
		c.await(run.gate, r)
		// The tokens of clients, masters and containers all outlast the first server, and the leader.
		check(t, c.Servers[0].Restart())
		check(t, c.WaitReady(t.Context()))
		check(t, must(c.Leader(t.Context())).Restart())
		run.gate.open(t)
		if job := c.finish(w, r, run.output); job.User != me {
			t.Errorf("%s belongs to %s", job.Id, job.User)
		}
	}
}

// The input, the output and all that the nodes fetch are on HDFS.
func TestYARNOnHDFS(t *testing.T) {
	hdfs := startHDFS(t)
	c := startYARN(t, yarnOptions{conf: hdfs.Env["HADOOP_CONF_DIR"]})
	fs := func(args ...string) {
		if output, status := hdfs.order(t, append([]string{"fs"}, args...)...); status != "0" {
			t.Fatalf("hadoop fs %q: %s", args, output)
		}
	}
	fs("-put", c.newCount().input, "/in")
	for _, w := range []workload{mapReduce, sparkCluster} {
		run, copied := count{input: "/in", output: "/" + w.name, staging: "/staging"}, filepath.Join(t.TempDir(), "out")
		c.succeed(w, c.launch(w.command(c, run)))
		fs("-get", run.output, copied)
		checkOutput(t, copied)
	}
}

func TestYARNREST(t *testing.T) {
	for name, secure := range map[string]bool{"Insecure": false, "Secure": true} {
		t.Run(name, func(t *testing.T) {
			c := startYARN(t, yarnOptions{secure: secure})
			c.addQueue("etl")
			c.prints([]string{installed(t, "spark/bin/python3"), fixture("rest_client.py"), c.dir}, `^all is well\n$`)
		})
	}
}
