package e2e

import (
	"net/http"
	"regexp"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/server/devcluster"
)

func TestHostsUsageIsShownAndStaysFreshWithNoLeader(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 3, Nodes: 1})
	const memory, age = `jobtracker_host_free_memory_bytes{node="n1"}`, `jobtracker_host_usage_age_seconds{node="n1"}`
	for _, server := range r.Servers {
		r.until(server.Name+" has the figures", func() bool { return r.metric(server, memory) > 0 })
	}
	const row = `n1 +ready .* [\d.]+/\d+ +[\d.]+ [MGT]iB +[\d.]+ [MGTP]iB +\w+ ago`
	const details = `Load +[\d.]+/\d+\nFree memory +[\d.]+ [MGT]iB\nFree disk +[\d.]+ [MGTP]iB\nMeasured +\w+ ago`
	r.command(0, `LOAD +FREE MEMORY +FREE DISK +MEASURED.*\n`+row, "node", "list")
	r.command(0, details, "node", "show", "n1")
	r.command(0, `"host": \{\s+"free_memory_bytes": [1-9](?s:.*)"age": \d`, "node", "show", "n1", "--json")

	survivor := r.follower()
	for _, server := range r.Servers {
		if server != survivor {
			server.Kill()
		}
	}
	r.command(1, row+`(?s:.*)may be stale(?s:.*)quorum`, "node", "list", "--retry-for", "1s")
	r.command(0, details, "node", "show", "n1", "--stale")
	if _, page := r.request(http.MethodGet, survivor, "/nodes", ""); !regexp.MustCompile(`No quorum(?s:.*)iB of memory and .* ago`).MatchString(page) {
		t.Errorf("the page lacks the figures:\n%s", page)
	}
	var last float64
	r.until("newer figures arrive", func() bool {
		before := last
		last = r.metric(survivor, age)
		return last < before
	})
	if nodes := must(r.client.Nodes(r.ctx, &api.ListNodesRequest{Stale: true}))(r); nodes[0].GetHost().GetCpus() < 1 || r.metric(survivor, `jobtracker_ledger_free_cpus{node="n1"}`) != nodes[0].Capacity.Cpus {
		t.Errorf("got %v", nodes)
	}
}
