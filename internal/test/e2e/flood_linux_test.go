package e2e

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/internal/server/devcluster"
)

// inOwnMounts has a command run where it may mount file systems that nobody else sees.
func inOwnMounts(command *exec.Cmd) {
	if command.SysProcAttr == nil {
		command.SysProcAttr = &syscall.SysProcAttr{}
	}
	attributes := command.SysProcAttr
	attributes.Unshareflags = syscall.CLONE_NEWNS
	if os.Geteuid() != 0 {
		attributes.Cloneflags = syscall.CLONE_NEWUSER
		attributes.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		attributes.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
}

// startOnSmallDisks gives each server of a secure cluster a disk of its own, of 128 MiB.
func startOnSmallDisks(t *testing.T) *rig {
	probe := exec.Command("mount", "-t", "tmpfs", "small", t.TempDir())
	inOwnMounts(probe)
	if output, err := probe.CombinedOutput(); err != nil {
		t.Skipf("this account cannot mount a small disk: %v %s", err, output)
	}
	// Other tests share the machine, and can starve a server whatever it does.
	config := devcluster.Config{Servers: 3, Nodes: 1, Secure: true, ServerFlags: []string{"--election-timeout", "2s"}, NodeFlags: []string{"--cpus", "4"}}
	return start(t, config, func(cluster *devcluster.Cluster) {
		for _, server := range cluster.Servers {
			server.Launch = func(command *exec.Cmd) error {
				const script = `mkdir -p "$0" && mount -t tmpfs -o size=128m,mode=700 small "$0" && exec "$@"`
				command.Path, command.Args = "/bin/sh", append([]string{"sh", "-c", script, server.Dir}, command.Args...)
				inOwnMounts(command)
				return nil
			}
		}
	})
}

func (r *rig) raftTerm() uint64 {
	status := must(r.client.Status(r.ctx, nil))(r)
	for _, server := range status.Servers {
		if server.Problem != "" || server.State == "unreachable" {
			r.Errorf("a server is in trouble: %v", server)
		}
	}
	return status.Servers[0].Term
}

func (r *rig) randomFile(name string, size int) string {
	content := make([]byte, size)
	rand.Read(content)
	return r.write(name, string(content))
}

func TestAUserWhoFloodsIsRefusedByNameWhileAnothersJobsGoOn(t *testing.T) {
	admin := startOnSmallDisks(t)
	flooder, other := admin.as("etl"), admin.as("analyst")
	term := admin.raftTerm()
	old := other.submit(other.shell("true"))
	other.write("script", "echo hi")
	hi := func() {
		t.Helper()
		other.command(0, "(?m)^hi$", "run", "--", "echo", "hi")
		other.command(0, "(?m)^hi$", "run", "--file", "script", "--", "sh", "script")
	}
	held := func(change func(*api.JobSpec), files ...client.File) error {
		spec := flooder.shell("true")
		spec.Hold = true
		change(spec)
		_, err := flooder.client.Submit(flooder.ctx, &api.SubmitJobRequest{Spec: spec}, files...)
		return err
	}
	var awaited []*api.Dependency
	for range 300 {
		spec := flooder.shell("true")
		spec.Hold = true
		awaited = append(awaited, &api.Dependency{JobId: flooder.submit(spec)})
	}

	listing, stopListing := context.WithCancel(flooder.ctx)
	var listers sync.WaitGroup
	defer listers.Wait()
	defer stopListing()
	for range 190 {
		listers.Go(func() {
			for loop.Sleep(listing, 100*time.Millisecond) {
				for range flooder.client.Jobs(listing, &api.ListJobsRequest{Name: "matches nothing"}) {
				}
			}
		})
	}

	for _, flood := range []struct {
		pool string
		once func(n int) error
	}{
		{"staged files and results", func(n int) error {
			return held(func(*api.JobSpec) {}, client.File{Path: flooder.randomFile("large", 6<<20)})
		}},
		{"jobs", func(int) error { return held(func(spec *api.JobSpec) { spec.Name, spec.After = "dependent", awaited }) }},
		{"jobs", func(n int) error {
			if n == 0 {
				admin.command(0, "", "job", "kill", "--user", "etl")
				admin.command(0, "", "job", "delete", "--user", "etl", "--name", "dependent")
			}
			return held(func(spec *api.JobSpec) { spec.Env = map[string]string{"A": strings.Repeat("x", 100_000)} })
		}},
	} {
		var err error
		for n := 0; err == nil; n++ {
			if err = flood.once(n); n%100 == 2 {
				hi()
			}
		}
		if !errors.Is(err, client.ErrLimitReached) || !strings.Contains(err.Error(), "user etl has ") || !strings.Contains(err.Error(), " of "+flood.pool+", and") {
			t.Fatalf("a flood of %s ended with: %v", flood.pool, err)
		}
		hi()
	}
	// Changes that the state machine refuses take no room there, but they do in the log: twice the disk, here.
	for range 256 {
		if _, err := flooder.client.Update(flooder.ctx, &api.UpdateJobRequest{Id: "last", Queue: strings.Repeat("x", 1<<20)}); !errors.Is(err, client.ErrUnknownQueue) {
			t.Fatal(err)
		}
	}
	hi()
	stopListing()

	admin.command(0, "", "job", "kill", "--user", "etl")
	admin.command(0, `deleted \d+ jobs`, "job", "delete", "--user", "etl")
	admin.check(held(func(*api.JobSpec) {}, client.File{Path: flooder.randomFile("large", 6<<20)}))
	if other.job(old).State != api.Job_SUCCEEDED || admin.raftTerm() != term {
		t.Errorf("the term went from %d to %d", term, admin.raftTerm())
	}
}

func TestLeasesWithNoBytesTakeOnlyTheirUsersShareUntilTheUserIsRevoked(t *testing.T) {
	admin := start(t, devcluster.Config{Servers: 1, Nodes: 1, Secure: true})
	flooder, other := admin.as("etl"), admin.as("analyst")
	answer := ""
	for n := 0; !strings.Contains(answer, "user etl has"); n++ {
		if n > 1000 {
			t.Fatalf("the last lease got %s", answer)
		}
		answer = flooder.post("JobService/LeaseFile", fmt.Sprintf(`{"sha256":"%x","sizeBytes":%d}`, sha256.Sum256(fmt.Append(nil, n)), 1<<30))
	}
	other.command(0, "(?m)^hi$", "run", "--file", other.write("script", "echo hi"), "--", "sh", "script")
	admin.command(0, "", "token", "revoke", "--user", "etl")
	if files := must(admin.client.Status(admin.ctx, nil))(admin).StagedFiles; files != 0 {
		t.Errorf("%d files are still leased", files)
	}
}

func TestAnAdminCanKillWhenAnotherProgramHasFilledEveryDisk(t *testing.T) {
	admin := startOnSmallDisks(t)
	user := admin.as("etl")
	job := user.submit(user.shell("sleep 600"))
	user.command(0, "(?m)^hi$", "run", "--", "echo", "hi")
	term := admin.raftTerm()
	for _, server := range admin.Servers {
		filler := filepath.Join(fmt.Sprintf("/proc/%d/root", server.PID()), server.Dir, "filler")
		if err := os.WriteFile(filler, make([]byte, 128<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
			t.Fatalf("filling the disk of %s: %v", server.Name, err)
		}
	}
	for _, server := range admin.Servers {
		user.command(1, "disk", "submit", "--servers", server.Address, "--file", user.randomFile("data", 2<<20), "--", "true")
	}
	for range 300 {
		must(admin.client.Update(admin.ctx, &api.UpdateJobRequest{Id: job, Priority: api.Priority_HIGH}))(admin)
	}
	admin.command(0, "", "job", "kill", job)
	if admin.job(job).State != api.Job_KILLED || admin.raftTerm() != term {
		t.Errorf("the term went from %d to %d", term, admin.raftTerm())
	}
}

func TestOneFileSentManyTimesAtOnceIsStoredOnce(t *testing.T) {
	r := startOnSmallDisks(t)
	file := client.File{Path: r.randomFile("data", 20<<20)}
	var uploads sync.WaitGroup
	for range 8 {
		uploads.Go(func() {
			if _, err := r.client.Submit(r.ctx, &api.SubmitJobRequest{Spec: &api.JobSpec{Hold: true, Kind: r.shell("true").Kind}}, file); err != nil {
				t.Error(err)
			}
		})
	}
	uploads.Wait()
}

func TestServersOnOneDiskDivideIt(t *testing.T) {
	if _, err := os.Stat("/proc/sys/kernel/random/boot_id"); err != nil {
		t.Skipf("servers cannot tell that they share a machine: %v", err)
	}
	r := start(t, devcluster.Config{Servers: 3})
	r.until("each server counts on a third of what is free", func() bool {
		free, _, err := datadir.Space(r.Servers[0].Dir)
		r.check(err)
		return !slices.ContainsFunc(r.Servers, func(server *devcluster.Member) bool {
			var own api.GetServerResponse
			_, answer := r.request(http.MethodPost, server, "/jobtracker.v1.ClusterService/GetServer", "{}")
			r.check(protojson.Unmarshal([]byte(answer), &own))
			return own.DiskRoomBytes < free/4 || own.DiskRoomBytes > free/2
		})
	})
}

func TestAStoredFileThatIsSentAgainTakesNoMoreDisk(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 1})
	const content = "some bytes"
	r.submit(&api.JobSpec{Hold: true, Kind: r.shell("true").Kind}, client.File{Path: r.write("data", content)})
	digest := fmt.Sprintf("%x", sha256.Sum256([]byte(content)))
	stored := must(filepath.Glob(filepath.Join(r.Servers[0].Dir, "files", digest+"*")))(r)[0]
	before := must(os.Stat(stored))(r)
	user := r.job("last").User
	same, _ := r.request(http.MethodPut, r.Servers[0], api.FilesPath+digest, content, api.HeaderUser, user)
	other, _ := r.request(http.MethodPut, r.Servers[0], api.FilesPath+digest, "other text", api.HeaderUser, user)
	if written := !os.SameFile(before, must(os.Stat(stored))(r)); same != http.StatusNoContent || other != http.StatusBadRequest || written {
		t.Errorf("the same bytes got %d and others %d; written again: %v", same, other, written)
	}
}
