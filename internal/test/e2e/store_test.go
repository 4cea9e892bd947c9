package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"
	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/server"
	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/storage/storagetest"
	"example.com/jobtracker/internal/test/clustertest"
)

const producers = 12

// leaving is a job that runs a script in its own folder, and declares some outputs.
func leaving(script string, outputs ...string) *api.JobSpec {
	return &api.JobSpec{Kind: &api.JobSpec_Command{Command: &api.Command{Argv: []string{"sh", "-c", script}}}, Outputs: outputs, Resources: &api.Resources{Cpus: 0.1}}
}

// produce submits an array whose tasks print on both streams, and leave a declared file and another.
func (r *rig) produce() string {
	spec := leaving(`i=$JOBTRACKER_TASK_INDEX; seq $i 2000; echo end $i; echo "task $i" >&2; seq $i 60000 >declared; mkdir more; seq $i 99 >more/undeclared`, "declared")
	spec.Array = array(producers)
	return r.submit(spec)
}

func lines(first, last int64) string {
	var text strings.Builder
	for n := first; n <= last; n++ {
		fmt.Fprintln(&text, n)
	}
	return text.String()
}

func storeFilesOf(server *devcluster.Member) []string {
	sealed, _ := filepath.Glob(server.Dir + "/files/*")
	open, _ := filepath.Glob(server.Dir + "/segments/*")
	return slices.Concat(sealed, open)
}

// flaw names the first of produce's logs that is not whole.
func (r *rig) flaw(job string) error {
	for _, task := range r.tasks(job, "") {
		winner := task.Attempts[len(task.Attempts)-1].Id
		for stream, want := range map[api.LogStream]string{api.LogStream_STDOUT: lines(task.Index, 2000) + fmt.Sprintln("end", task.Index), api.LogStream_STDERR: fmt.Sprintln("task", task.Index)} {
			if got, err := io.ReadAll(r.client.Log(r.ctx, &api.ReadLogRequest{AttemptId: winner, Stream: stream})); err != nil || string(got) != want {
				return fmt.Errorf("the %s of %s has %d of %d bytes: %w", stream, winner, len(got), len(want), err)
			}
		}
	}
	return nil
}

// awaitStored returns once the store has all of produce's work. A read of a log would be answered by its node,
// so those are sought in the store's files, which are not encrypted under --insecure.
func (r *rig) awaitStored(job string) {
	r.wait(job, api.Job_SUCCEEDED)
	r.until("the store has the results", func() bool { return r.job(job).Results.GetFiles() == 2*producers })
	r.until("a majority has the logs", func() bool {
		have := 0
		for _, server := range r.Servers {
			if hasAllLogs(storedText(server)) {
				have++
			}
		}
		return have > len(r.Servers)/2
	})
}

func storedText(server *devcluster.Member) string {
	var text []byte
	for _, path := range storeFilesOf(server) {
		content, _ := os.ReadFile(path) // It may have been merged meanwhile.
		text = append(text, content...)
	}
	return string(text)
}

// hasAllLogs goes by the last line of each stream, which is sent no sooner than the rest.
func hasAllLogs(text string) bool {
	for i := 1; i <= producers; i++ {
		if !strings.Contains(text, fmt.Sprintln("task", i)) || !strings.Contains(text, fmt.Sprintln("end", i)) {
			return false
		}
	}
	return true
}

// destroyNodesAndLeader gives none of them the time to send anything more.
func (r *rig) destroyNodesAndLeader() (leader *devcluster.Member) {
	leader = r.leader()
	for _, node := range r.Nodes {
		node.Kill()
		r.check(executor.KillAll(r.ctx, node.Dir))
		r.wipe(node)
	}
	leader.Kill()
	return leader
}

func (r *rig) wantWhole(job string) {
	r.Helper()
	r.check(r.flaw(job))
	dir := r.TempDir()
	r.command(0, "", "job", "fetch", job, "--to", dir)
	for i := int64(1); i <= producers; i++ {
		for name, want := range map[string]string{"declared": lines(i, 60000), "more/undeclared": lines(i, 99)} {
			if got, err := os.ReadFile(filepath.Join(dir, fmt.Sprint(i), name)); string(got) != want {
				r.Fatalf("%s of task %d has %d of %d bytes: %v", name, i, len(got), len(want), err)
			}
		}
	}
}

func (r *rig) awaitEmptyDisks() {
	r.until("the servers' disks are empty", func() bool {
		return !slices.ContainsFunc(r.Servers, func(server *devcluster.Member) bool { return len(storeFilesOf(server)) > 0 })
	})
}

func TestWorkOutlivesEveryNodeAndTheLeader(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 3, Nodes: 2})
	job := r.produce()
	r.awaitStored(job)
	leader := r.destroyNodesAndLeader()
	r.wantWhole(job)

	r.check(leader.Start())
	r.command(0, "", "job", "delete", job)
	r.awaitEmptyDisks()
}

func TestWorkOutlivesEveryNodeAndTheLeaderOnS3ThatIsDownForAWhile(t *testing.T) {
	var down atomic.Bool
	objects := s3mem.New()
	s3 := gofakes3.New(objects).Server()
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if down.Load() {
			panic(http.ErrAbortHandler)
		}
		s3.ServeHTTP(w, request)
	}))
	t.Cleanup(web.Close)
	backend, err := storagetest.S3Backend(t, web.Listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	b := &bucket{Fixture: backend.New(t)}
	r := start(t, devcluster.Config{Servers: 3, Nodes: 2, ServerFlags: []string{"--store", b.Dir.String()}}, func(c *devcluster.Cluster) {
		for _, server := range c.Servers {
			server.Env = b.environ()
		}
	})

	// Tasks end as ever, and their work waits on the servers' disks.
	down.Store(true)
	job := r.produce()
	r.awaitStored(job)
	down.Store(false)
	r.awaitEmptyDisks()
	leader := r.destroyNodesAndLeader()
	r.wantWhole(job)

	r.check(leader.Start())
	r.command(0, "", "job", "delete", job)
	r.until("the bucket is empty", func() bool {
		listed, err := objects.ListBucket(backend.Root.Host, nil, gofakes3.ListBucketPage{})
		return len(must(listed, err)(r).Contents) == 0
	})
	r.awaitEmptyDisks()
}

func TestAFullStoreFailsOnlyItsUsersOutputs(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 1, Nodes: 1, Secure: true, ServerFlags: []string{"--store-size", "8MiB"}})
	etl, analyst := r.as("etl"), r.as("analyst")
	const large = "head -c 4000000 /dev/zero >large; "
	first := etl.submit(leaving(large, "large"))
	etl.wait(first, api.Job_SUCCEEDED)

	declared, undeclared := etl.submit(leaving(large+"echo printed", "large")), etl.submit(leaving(large+"echo kept >small"))
	if why := etl.wait(declared, api.Job_FAILED).Diagnostics; !strings.Contains(why, `"large"`) || !strings.Contains(why, "would pass their share") {
		t.Errorf("the job with an output failed with %q", why)
	}
	etl.wait(undeclared, api.Job_SUCCEEDED)
	r.until("its files are settled", func() bool { return etl.job(undeclared).Results.GetPendingFiles() == 0 })
	if got := etl.job(undeclared).Results; got.Files != 1 || got.UnkeptFiles != 1 || !strings.Contains(got.UnkeptReason, "their share") {
		t.Errorf("the job without has %v", got)
	}
	etl.command(1, "large", "job", "fetch", undeclared, "--to", "fetched")
	r.equal(strings.Join(r.words("fetched/small"), " "), "kept")
	etl.command(0, "printed", "job", "logs", declared)

	other := analyst.submit(leaving("head -c 1000000 /dev/zero >declared; echo also >undeclared", "declared"))
	analyst.wait(other, api.Job_SUCCEEDED)
	analyst.command(0, "", "job", "fetch", other, "--to", "other")
	r.equal(strings.Join(r.words("other/undeclared"), " "), "also")

	etl.command(0, "", "job", "delete", first)
	etl.command(0, "", "job", "retry", declared)
	etl.wait(declared, api.Job_SUCCEEDED)
}

func TestManySmallFilesAtTheShareKeepTheirListing(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 1, Nodes: 1, Secure: true, ServerFlags: []string{"--store-size", "8MiB"}})
	etl := r.as("etl")
	const files = 4000
	id := etl.submit(leaving(fmt.Sprintf("head -c %d /dev/zero | split -b 2000 -a 4", files*2000)))
	etl.wait(id, api.Job_SUCCEEDED)
	r.until("its files are settled", func() bool { return etl.job(id).Results.GetPendingFiles() == 0 })
	if got := etl.job(id).Results; got.Files < files/2 || got.UnkeptFiles == 0 || got.Files+got.UnkeptFiles != files {
		t.Errorf("of %d files, the job has %v", files, got)
	}
}

// startWithHook runs the servers in this process, since no flag sets a DiskHook. The node is a real process.
func startWithHook(t *testing.T, hook func(step string) error) *rig {
	t.Parallel()
	cluster, err := devcluster.New(devcluster.Config{Binary: clustertest.Binary(t), Dir: t.TempDir(), Servers: 3, Nodes: 1})
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	t.Cleanup(cancel)
	r := &rig{T: t, Cluster: cluster, ctx: ctx, dir: t.TempDir()}
	t.Cleanup(func() { r.check(cluster.Close()) })
	for _, member := range cluster.Servers {
		t.Cleanup(loop.Start(ctx, func(ctx context.Context) {
			config := server.Config{
				Name: member.Name, DataDir: member.Dir, Listen: member.Address, Join: cluster.Addresses(), Expect: len(cluster.Servers),
				Insecure: true, DiskHook: hook, Log: slog.New(slog.DiscardHandler),
			}
			if err := server.Run(ctx, config); err != nil {
				t.Error(err)
			}
		}))
	}
	r.check(errors.Join(cluster.Nodes[0].Start(), cluster.WaitReady(ctx)))
	r.client = clustertest.Client(t, cluster)
	return r
}

func TestWhileTheStoreIsDownOnlyOutputsWaitAndNothingIsLost(t *testing.T) {
	var down atomic.Bool
	down.Store(true)
	r := startWithHook(t, func(step string) error {
		if step == "store" && down.Load() {
			return syscall.EIO
		}
		return nil
	})
	doomed := leaving("echo text >declared", "declared")
	doomed.KillGrace = durationpb.New(time.Millisecond)
	waiting, killed, plain := r.produce(), r.submit(doomed), r.submit(leaving("echo printed; echo left >file"))
	saysWhy := func(task *api.Task) bool {
		return len(task.Attempts) == 1 && strings.Contains(task.Attempts[0].Status, "waiting for the store") && strings.Contains(task.Attempts[0].Status, syscall.EIO.Error())
	}
	r.until("each attempt with outputs says why it waits", func() bool {
		return len(slices.DeleteFunc(slices.Concat(r.tasks(waiting, ""), r.tasks(killed, "")), func(task *api.Task) bool { return !saysWhy(task) })) == producers+1
	})
	if got := r.wait(plain, api.Job_SUCCEEDED).Results; got.GetPendingFiles() != 1 {
		t.Errorf("a job with no outputs has %v", got)
	}
	r.command(0, "", "job", "kill", killed)
	r.wait(killed, api.Job_KILLED)

	// A node manager that crashes meanwhile still owes all of it.
	r.check(r.Nodes[0].Restart())
	down.Store(false)
	r.awaitStored(waiting)
	r.until("the other job's file is stored", func() bool { return r.job(plain).Results.GetFiles() == 1 })
	r.until("and its log", func() bool { return strings.Contains(storedText(r.leader()), "printed\n") })
	r.wipe(r.Nodes...)
	r.wantWhole(waiting)
	r.command(0, "^printed\n$", "job", "logs", plain)
	if attempts := r.job(waiting).Stages[0].Attempts; attempts != producers {
		t.Errorf("%d tasks took %d attempts", producers, attempts)
	}
}
