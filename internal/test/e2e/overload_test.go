package e2e

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/model/api/apiconnect"
	"example.com/jobtracker/internal/server/devcluster"
)

var fullOverload = flag.Bool("full-overload", false, "overload with 100,000 jobs and 200 clients, at the default election timeout; it needs an idle machine")

// stallOnEvents asks for every event, and never reads one.
func (r *rig) stallOnEvents(server *devcluster.Member) {
	conn := must(net.Dial("tcp", server.Address))(r)
	r.Cleanup(func() { conn.Close() })
	r.check(conn.(*net.TCPConn).SetReadBuffer(4096))
	const message = `{"fromOldest":true}`
	must(fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: %s\r\nContent-Type: application/connect+json\r\nContent-Length: %d\r\n\r\n\x00\x00\x00\x00%c%s",
		apiconnect.JobServiceWatchEventsProcedure, server.Address, 5+len(message), len(message), message))(r)
}

func TestOverloadGetsBackPressureAndNoElection(t *testing.T) {
	// Other tests share the machine with the small one, and can starve a server whatever it does.
	jobs, pollers, flags := 5_000, 40, []string{"--user-rate", "20", "--election-timeout", "2s"}
	if *fullOverload {
		jobs, pollers, flags = 100_000, 200, nil
	}
	r := start(t, devcluster.Config{Servers: 3, Nodes: 1, ServerFlags: flags})
	leader := r.leader()
	const watchers = `jobtracker_admission_places{class="watch"}`
	r.stallOnEvents(leader)
	r.until("the reader is served", func() bool { return r.metric(leader, watchers) == 1 })
	elections := r.metric(leader, "jobtracker_raft_elections_total")

	held := r.shell("true")
	held.Hold, held.Name = true, strings.Repeat("x", 100)
	batch := make([]*api.SubmitJobRequest, jobs)
	for i := range batch {
		batch[i] = &api.SubmitJobRequest{Spec: held}
	}
	queued := must(r.client.SubmitBatch(r.ctx, batch))(r)

	ctx, stop := context.WithTimeout(r.ctx, patience)
	var (
		polling          sync.WaitGroup
		served, refusals atomic.Int64
	)
	defer polling.Wait()
	defer stop()
	web := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: pollers}}
	defer web.CloseIdleConnections()
	for i := range pollers {
		url := "http://" + r.Servers[i%3].Address + apiconnect.JobServiceListJobsProcedure
		query := []string{`{"pageSize":1000}`, `{"name":"matches nothing"}`}[i%2]
		polling.Go(func() {
			for ctx.Err() == nil {
				request, _ := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(query))
				request.Header = http.Header{"Content-Type": {"application/json"}, api.HeaderUser: {"poller"}}
				response, err := web.Do(request)
				if err != nil {
					continue
				}
				_, _ = io.Copy(io.Discard, response.Body)
				response.Body.Close()
				if response.StatusCode == http.StatusOK {
					served.Add(1)
				} else if refusals.Add(1); response.StatusCode != http.StatusTooManyRequests || response.Header.Get("Retry-After") == "" {
					t.Errorf("a poll got %s, with %v", response.Status, response.Header)
					return
				}
				time.Sleep(10 * time.Millisecond)
			}
		})
	}
	r.until("polls are served and refused", func() bool { return served.Load() > 20 && refusals.Load() > 20 })

	// With one try each, and as the very user who is over the limit.
	once := must(client.New(client.Config{Servers: []string{leader.Address}, Pinned: true, RetryFor: -1, User: "poller"}))(r)
	defer once.Close()
	var slowest time.Duration
	for _, job := range queued[:20] {
		began := time.Now()
		must(once.Status(r.ctx, nil))(r)
		if killed := must(once.Kill(r.ctx, &api.KillJobsRequest{Ids: []string{job.Id}}))(r); killed[0].State != api.Job_KILLED {
			t.Errorf("a kill gave %v", killed)
		}
		slowest = max(slowest, time.Since(began))
	}
	r.wait(r.submit(r.shell("true")), api.Job_SUCCEEDED)
	if *fullOverload {
		r.until("the stalled reader is cut off", func() bool { return r.metric(leader, watchers) == 0 })
	}
	t.Logf("%d polls served and %d refused; the slowest status and kill took %s", served.Load(), refusals.Load(), slowest)
	if now := r.metric(leader, "jobtracker_raft_elections_total"); now != elections || elections == 0 {
		t.Errorf("the count of elections went from %v to %v", elections, now)
	}
}

func TestMetricsShowAServerThatIsDownAndANodesLoad(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 3, Nodes: 1, NodeFlags: []string{"--cpus", "4"}})
	leader, down := r.leader(), r.follower()
	r.until("one failure is tolerated", func() bool { return r.metric(leader, "jobtracker_raft_failures_tolerated") == 1 })
	var id string
	for _, server := range must(r.client.Status(r.ctx, nil))(r).Servers {
		if server.Name == down.Name {
			id = server.Id
		}
	}
	down.Kill()
	r.startLongJob()
	r.until("the server is shown to be down", func() bool {
		return r.metric(leader, fmt.Sprintf(`jobtracker_raft_server_lag_entries{id=%q,server=%q}`, id, down.Name)) > 0 &&
			r.metric(leader, "jobtracker_raft_failures_tolerated") == 0 && r.metric(leader, `jobtracker_gossip_members{role="server",state="alive"}`) == 2
	})
	if r.metric(leader, "jobtracker_disk_size_bytes") <= r.metric(leader, "jobtracker_disk_free_bytes") {
		t.Error("the disk's size is no more than its free space")
	}
	_, page := r.request(http.MethodGet, leader, "/metrics/nodes/n1", "")
	for _, line := range []string{"jobtracker_node_used_cpus 1\n", "jobtracker_node_capacity_cpus 4\n", `jobtracker_node_attempts{phase="running"} 1`} {
		if !strings.Contains(page, line) {
			t.Errorf("the node's metrics lack %q:\n%s", line, page)
		}
	}
}
