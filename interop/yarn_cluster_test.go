//go:build interop

package interop

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/test/clustertest"
)

// patience bounds each wait. It is generous, since a dozen JVMs may share two cores.
const patience = 6 * time.Minute

// yarnCluster is three servers and two node managers, each with room for two containers, and a user's shell.
type yarnCluster struct {
	*devcluster.Cluster
	t     *testing.T
	api   *client.Client
	shell *session
	// conf is HADOOP_CONF_DIR, for clients and nodes alike. dir is for everything else.
	conf, dir string
	recorder  *recorder
}

type yarnOptions struct {
	secure bool
	// conf, if set, already has core-site.xml and hdfs-site.xml.
	conf string
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func fixture(name string) string { return must(filepath.Abs(filepath.Join("yarn", name))) }

func startYARN(t *testing.T, options yarnOptions) *yarnCluster {
	c := &yarnCluster{t: t, conf: options.conf, dir: t.TempDir()}
	if c.conf == "" {
		c.conf = t.TempDir()
	}
	check(t, os.WriteFile(filepath.Join(c.conf, "log4j.properties"), must(os.ReadFile(fixture("log4j.properties"))), 0o666))
	// The layout of a release, in which containers look for their jars.
	check(t, os.MkdirAll(filepath.Join(c.dir, "hadoop/share/hadoop"), 0o777))
	check(t, os.Symlink(installed(t, "hadoop"), filepath.Join(c.dir, "hadoop/share/hadoop/mapreduce")))
	check(t, os.Symlink(installed(t, "spark"), filepath.Join(c.dir, "python")))
	everywhere := []string{
		"JAVA_HOME=" + filepath.Dir(filepath.Dir(must(filepath.EvalSymlinks(must(exec.LookPath("java")))))),
		"HADOOP_MAPRED_HOME=" + filepath.Join(c.dir, "hadoop"), "HADOOP_CONF_DIR=" + c.conf,
	}
	for _, pair := range everywhere {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv(name, value)
	}
	c.Cluster = clustertest.Start(t, devcluster.Config{Servers: 3, Nodes: 2, YARN: true, Secure: options.secure,
		ServerFlags: []string{"--node-grace", "5s"}, NodeFlags: []string{"--cpus", "2", "--memory", "4G"}})
	c.api = clustertest.Client(t, c.Cluster)
	t.Cleanup(c.showLogsOnFailure)
	c.shell = &session{env: slices.Concat(everywhere, c.Environ(), []string{"PATH=" + os.Getenv("PATH"), "HOME=" + c.dir, "TZ=UTC"})}
	c.shell.run(t, clustertest.Binary(t), "yarn", "config", "--dir", c.conf)
	return c
}

// java gives the command line that Hadoop's own scripts would run.
func (c *yarnCluster) java(class string, args ...string) []string {
	classPath := strings.Join([]string{c.conf, installed(c.t, "programs.jar"), installed(c.t, "hadoop") + "/*"}, ":")
	return append([]string{"java", "-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData",
		"--add-opens=java.base/java.lang=ALL-UNNAMED", "-Dhadoop.tmp.dir=" + c.dir, "-cp", classPath, class}, args...)
}

// yarn is Hadoop's `yarn` command.
func (c *yarnCluster) yarn(args ...string) []string {
	const cli = "org.apache.hadoop.yarn.client.cli."
	if class := map[string]string{"node": "NodeCLI", "queue": "QueueCLI", "cluster": "ClusterCLI", "rmadmin": "RMAdminCLI"}[args[0]]; class != "" {
		return c.java(cli+class, args[1:]...)
	}
	return c.java(cli+"ApplicationCLI", args...)
}

// running is a client in the background.
type running struct {
	stdout, log string
	done        chan struct{}
	err         error
}

func (c *yarnCluster) launch(argv []string) *running {
	dir := c.t.TempDir()
	r := &running{stdout: filepath.Join(dir, "stdout"), log: filepath.Join(dir, "log"), done: make(chan struct{})}
	stdout, log := must(os.Create(r.stdout)), must(os.Create(r.log))
	defer stdout.Close()
	defer log.Close()
	cmd := exec.CommandContext(c.t.Context(), argv[0], argv[1:]...)
	cmd.Env, cmd.Dir, cmd.Stdout, cmd.Stderr = c.shell.env, dir, stdout, log
	check(c.t, cmd.Start())
	go func() { r.err = cmd.Wait(); close(r.done) }()
	c.t.Cleanup(func() {
		if <-r.done; c.t.Failed() {
			c.t.Logf("the client's log ends:\n%s", tail(r.log, 6000))
		}
	})
	return r
}

func (c *yarnCluster) ended(r *running) error {
	c.t.Helper()
	select {
	case <-r.done:
	case <-time.After(patience):
		c.t.Fatal("the client has not ended")
	}
	return r.err
}

// gate holds tasks midway. Each leaves a file named CONTAINER@PORT, where PORT is that of its node.
type gate string

// await returns the files once two tasks wait. With their master they take more than one node's room.
func (c *yarnCluster) await(g gate, r *running) []string {
	c.t.Helper()
	c.until("two tasks are at the gate", func() bool {
		select {
		case <-r.done:
			c.t.Fatalf("the client ended before two tasks came to the gate: %v", r.err)
		default:
		}
		return len(g.arrivals()) >= 2
	})
	return g.arrivals()
}

func (c *yarnCluster) until(what string, holds func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			c.t.Fatalf("waited in vain until %s", what)
		}
	}
}

func (g gate) arrivals() []string { return must(fs.Glob(os.DirFS(string(g)), "container_*")) }

func (g gate) open(t *testing.T) {
	check(t, os.WriteFile(filepath.Join(string(g), "open"), nil, 0o666))
}

func (c *yarnCluster) newest() *api.Job {
	c.t.Helper()
	for job, err := range c.api.Jobs(c.t.Context(), &api.ListJobsRequest{}) {
		return must(job, err)
	}
	c.t.Fatal("there is no job")
	return nil
}

func (c *yarnCluster) wait(jobID string) *api.Job {
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	job, err := c.api.Wait(ctx, jobID, nil)
	check(c.t, err)
	return job
}

func (c *yarnCluster) attempts(ctx context.Context, jobID, stage string) (attempts []*api.Attempt) {
	for task, err := range c.api.Tasks(ctx, &api.ListTasksRequest{JobId: jobID, Stage: stage}) {
		if err != nil {
			c.t.Error(err)
		}
		attempts = append(attempts, task.GetAttempts()...)
	}
	return attempts
}

// loseHost ends a node manager, its supervisor and its tasks, and takes away all that they stored.
func (c *yarnCluster) loseHost(node *devcluster.Member) {
	node.Kill()
	check(c.t, executor.KillAll(c.t.Context(), node.Dir))
	check(c.t, os.Rename(node.Dir, node.Dir+".lost"))
}

func (c *yarnCluster) showLogsOnFailure() {
	if !c.t.Failed() {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	for job, err := range c.api.Jobs(ctx, &api.ListJobsRequest{}) {
		if err != nil {
			break
		}
		var text strings.Builder
		for _, a := range c.attempts(ctx, job.Id, "") {
			fmt.Fprintf(&text, "%s on %s: %s %d %s\n", a.Id, a.Node, a.Outcome, a.ExitCode, a.Diagnostics)
			log, _ := io.ReadAll(c.api.Log(ctx, &api.ReadLogRequest{AttemptId: a.Id, Stream: api.LogStream_STDERR, Offset: -4000}))
			fmt.Fprintf(&text, "%s\n", log)
		}
		c.t.Logf("%s is %s: %s\n%s", job.Id, job.State, job.Diagnostics, &text)
	}
}

func tail(path string, size int) string {
	text, _ := os.ReadFile(path)
	return string(text[max(0, len(text)-size):])
}
