package e2e

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/storage"
	"example.com/jobtracker/internal/test/clustertest"
)

// awaitStoreStatus returns the first report of the store for which a condition holds.
func (r *rig) awaitStoreStatus(what string, holds func(*api.StoreStatus) bool) (store *api.StoreStatus) {
	r.Helper()
	r.until(what, func() bool {
		store = must(r.client.Status(r.ctx, nil))(r).Store
		return holds(store)
	})
	return store
}

func missingCopiesOn(store *api.StoreStatus, name string) (missing int64) {
	for _, server := range store.Servers {
		if server.Name == name {
			missing += server.MissingCopies
		}
	}
	return missing
}

func allCopiesCounted(store *api.StoreStatus) bool {
	return !slices.ContainsFunc(store.Servers, func(s *api.StoreCopies) bool { return s.State != "counted" || s.MissingCopies > 0 })
}

// shipRandomFile has a held job keep a file of a size in the store.
func (r *rig) shipRandomFile(bytes int) (jobID string) {
	content := make([]byte, bytes)
	rand.Read(content)
	return strings.TrimSpace(r.command(0, "", "submit", "--hold", "--file", r.write("shipped", string(content)), "--", "true"))
}

// leaveWork runs a job that prints a word and leaves it in out.txt too.
func (r *rig) leaveWork(word string) (jobID string) {
	id := strings.TrimSpace(r.command(0, "", "submit", "--output", "out.txt", "--", "sh", "-c", "echo "+word+" | tee out.txt"))
	r.wait(id, api.Job_SUCCEEDED)
	return id
}

func (r *rig) clientOfOnly(server *devcluster.Member) *client.Client {
	config := r.ClientConfig()
	config.Servers, config.Pinned = []string{server.Address}, true
	pinned := must(client.New(config))(r)
	r.Cleanup(pinned.Close)
	return pinned
}

func TestStatusDoctorPagesAndMetricsShowTheStore(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 3, Nodes: 1, ServerFlags: append([]string{"--store-size", "16M"}, steady...)})
	r.leaveWork("hello")
	r.shipRandomFile(11 << 20)
	store := r.awaitStoreStatus("the store has all three kinds sealed", func(s *api.StoreStatus) bool {
		return s.Files >= 3 && s.WaitingRows == 0 && s.LogBytes > 0 && s.LogBytes%4096+s.ResultBytes%4096 == 0 && allCopiesCounted(s)
	})
	user := store.Users[0]
	if store.ShippedBytes != 11<<20 || store.ResultBytes == 0 || store.LimitBytes != 16<<20 || user.SizeBytes != store.SizeBytes || user.ShareBytes != 12<<20 || store.Partial {
		t.Fatalf("got %v", store)
	}
	r.command(0, `(?s)Store +11.01 MiB of 16 MiB, on the servers' disks\nHolds +11 MiB of shipped files, .* of logs, .* of results\nCopies +none is missing`+
		`.*\n`+user.User+` +11.01 MiB +12 MiB.*warning: the store is nearly full for `+user.User+`.*fix: delete ended jobs`, "status")
	r.command(0, `"shipped_bytes": 11534336`, "status", "--json")
	if !slices.ContainsFunc(must(r.client.Diagnose(r.ctx))(r).Findings, func(f *api.Finding) bool { return f.Check == "store" && strings.Contains(f.Message, "nearly full") }) {
		t.Error("doctor does not find the store nearly full")
	}

	leader, follower := r.leader(), r.follower()
	for name, want := range map[string]float64{`size_bytes{kind="shipped"}`: 11 << 20, "limit_bytes": 16 << 20, `user_share_bytes{user="` + user.User + `"}`: 12 << 20} {
		if got := r.metric(leader, "jobtracker_store_"+name); got != want {
			t.Errorf("%s is %v, want %v", name, got, want)
		}
	}
	stale := must(r.clientOfOnly(follower).Status(r.ctx, &api.GetStatusRequest{Stale: true}))(r).Store
	if !stale.Partial || stale.ShippedBytes != 11<<20 || stale.LimitBytes != 16<<20 {
		t.Errorf("a follower says %v", stale)
	}

	r.wipe(follower)
	store = r.awaitStoreStatus("a server that is down lacks all", func(s *api.StoreStatus) bool { return missingCopiesOn(s, follower.Name) == s.Files })
	r.command(0, fmt.Sprintf(`(?s)Copies +\d+ missing on %s.*warning: %[1]s: it does not answer.*cluster replace %[1]s`, follower.Name), "status")
	for _, server := range store.Servers {
		got := r.metric(leader, fmt.Sprintf(`jobtracker_store_missing_copies{id=%q,server=%q}`, server.Id, server.Name))
		if (got > 0) != (server.Name == follower.Name) {
			t.Errorf("the metrics have %v copies missing on %s", got, server.Name)
		}
	}
	_, page := r.request(http.MethodGet, leader, "/cluster", "")
	for _, want := range []string{"<b>11.01 MiB</b> of 16 MiB", "Server " + follower.Name + ": it does not answer", `id="store-user-` + user.User + `"`} {
		if !strings.Contains(page, want) {
			t.Errorf("the page lacks %q:\n%s", want, page)
		}
	}

	r.check(follower.Start())
	store = r.awaitStoreStatus("the wiped server is repaired", func(s *api.StoreStatus) bool { return len(s.Servers) == 3 && allCopiesCounted(s) })
	if copies := must(os.ReadDir(filepath.Join(follower.Dir, "files")))(r); int64(len(copies)) < store.Files {
		t.Errorf("it is said to lack none of %d files, and has %d", store.Files, len(copies))
	}
}

func TestDoctorFindsServersThatDoNotShareTheirStore(t *testing.T) {
	shared, own := newBucket(t), newBucket(t)
	refusing := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) }))
	t.Cleanup(refusing.Close)
	r := start(t, devcluster.Config{Servers: 3, ServerFlags: append([]string{"--store", "s3://jobs/store"}, steady...)}, func(c *devcluster.Cluster) {
		for _, server := range c.Servers {
			server.Env = shared.environ()
		}
	})
	r.checkNetwork()
	home := shared.Root.Join("store", must(r.client.Status(r.ctx, nil))(r).ClusterId)
	if left, _ := shared.Client.List(r.ctx, home); len(left) > 0 {
		t.Errorf("doctor has left %v", left)
	}

	restart := func(server *devcluster.Member, env []string, flags ...string) {
		r.check(server.Stop(r.ctx))
		server.Env, server.Flags = env, flags
		r.check(r.Start(r.ctx))
	}
	restart(r.Servers[1], own.environ(), "--store", "s3://jobs/store", "--store-size", "1G")
	restart(r.Servers[2], append(own.environ(), "AWS_ENDPOINT_URL="+refusing.URL), "--store", "s3://jobs/other")
	report := r.command(1, "", "doctor")
	for _, want := range []string{
		"differ in --store, so an election would move all of the store: s3://jobs/other on s3; s3://jobs/store on s",
		"differ in --store-size, so an election would change every user's share: 1 GiB (1073741824 bytes) on s2",
		"s1: it does not see what was written under s3://jobs/store by s2", "s2: it does not see what was written under s3://jobs/store by s1",
		"s3: it cannot write under s3://jobs/other",
	} {
		if !strings.Contains(report, want) {
			t.Errorf("doctor does not say %q:\n%s", want, report)
		}
	}
}

func TestANewLeaderClearsWhatWasHalfWrittenUnderTheStore(t *testing.T) {
	b := newBucket(t)
	for name, root := range map[string]storage.Path{"s3": b.Root.Join("store"), "folder": {Scheme: storage.SchemeFile, Name: t.TempDir()}} {
		t.Run(name, func(t *testing.T) {
			r := start(t, devcluster.Config{Servers: 1, ServerFlags: []string{"--store", root.String()}}, func(c *devcluster.Cluster) { c.Servers[0].Env = b.environ() })
			home, others := root.Join(must(r.client.Status(r.ctx, nil))(r).ClusterId), root.Join("another-cluster")
			r.shipRandomFile(10)
			r.awaitStoreStatus("the file is moved", func(s *api.StoreStatus) bool { return s.Files == 1 && s.UnmovedFiles == 0 })
			r.Servers[0].Kill()
			// Past one part of an upload to S3. Neither is ever closed, as in a crash.
			for _, folder := range []storage.Path{home, others} {
				must(must(b.Client.Create(r.ctx, folder.Join("file")))(r).Write(make([]byte, 9<<20)))(r)
			}
			unfinished := func(folder storage.Path) int { return len(must(b.Client.ListUnfinished(r.ctx, folder))(r)) }
			if unfinished(home) != 1 {
				t.Fatal("nothing is half written")
			}
			r.check(r.Start(r.ctx))
			r.until("it is cleared", func() bool { return unfinished(home) == 0 })
			if whole := must(b.Client.List(r.ctx, home))(r); unfinished(others) != 1 || len(whole) != 1 {
				t.Errorf("another cluster has %d unfinished files, and this one has %v", unfinished(others), whole)
			}
		})
	}
}

func TestABadStoreIsRefusedAtTheStartAndShowsNoCredential(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	for location, want := range map[string]string{
		"s3://id:hidden/key@bucket/a":      "cannot hold credentials",
		"hdfs://etl:hidden/word@name/a":    "cannot hold credentials",
		"https://localhost/a?token=hidden": "cannot hold credentials",
		"s3:bucket":                        "neither a folder nor a URL",
		"s3:///a":                          "names no bucket",
		"gs://bucket/a":                    `the scheme "gs" is not supported`,
		filepath.Join(dir, "s1", "store"):  "lies in --data-dir",
	} {
		config := filepath.Join(dir, "server.yaml")
		if err := os.WriteFile(config, fmt.Appendf(nil, "store: %q\nstore-size: 1G\n", location), 0o600); err != nil {
			t.Fatal(err)
		}
		for _, args := range [][]string{
			{"server", "--insecure", "--expect", "1", "--data-dir", filepath.Join(dir, "s1"), "--config", config, "--check"},
			{"dev", "--port", "0", "--dir", dir, "--store", location},
		} {
			output, err := exec.CommandContext(t.Context(), clustertest.Binary(t), args...).CombinedOutput()
			if err == nil || !strings.Contains(string(output), want) || strings.Contains(string(output), "hidden") {
				t.Errorf("%s with %s gives %v:\n%s", args[0], location, err, output)
			}
		}
	}
}
