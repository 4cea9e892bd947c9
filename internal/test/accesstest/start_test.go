package accesstest

import (
	"net"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"example.com/jobtracker/internal/daemon/pki"
	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/test/clustertest"
)

func TestDaemonsRefuseToStart(t *testing.T) {
	t.Parallel()
	credentials := t.TempDir()
	if err := pki.Init(credentials, nil, pki.DefaultLife); err != nil {
		t.Fatal(err)
	}
	nowhere := must(net.Listen("tcp", "127.0.0.1:0"))
	defer nowhere.Close()
	for args, want := range map[string]string{
		"server":      "jobtracker init",
		"nodemanager": "jobtracker init",
		"server --insecure --credentials DIR/server":                    "not both",
		"nodemanager --insecure --credentials DIR/nodemanager":          "not both",
		"server --credentials DIR/nodemanager":                          "DIR/server",
		"nodemanager --credentials DIR/server":                          "a jobtracker-enrolment one is needed",
		"nodemanager --credentials DIR/nodemanager --task-user root":    "root",
		"nodemanager --credentials DIR/nodemanager --task-user no-such": "no-such",
	} {
		words := append(strings.Fields(strings.ReplaceAll(args, "DIR", credentials)), "--name", "m", "--data-dir", t.TempDir(), "--listen", "127.0.0.1:0", "--join", nowhere.Addr().String())
		out, err := exec.CommandContext(limited(t), clustertest.Binary(t), words...).CombinedOutput()
		if err == nil || !strings.Contains(string(out), want) {
			t.Errorf("%s: %v, %s", args, err, out)
		}
	}
}

func TestInsecureRefusesWebPages(t *testing.T) {
	t.Parallel()
	c := &cluster{Cluster: clustertest.Start(t, devcluster.Config{Servers: 1, Nodes: 1}), t: t, ctx: limited(t)}
	for _, member := range c.Members() {
		rebound, posted := c.get("http://"+member.Address+"/healthz", ""), c.get("http://"+member.Address+"/internal/leader-changed", "")
		rebound.Host, posted.Method = "example.com", http.MethodPost
		posted.Header.Set("Origin", "https://example.com")
		for request, want := range map[*http.Request]int{c.get("http://"+member.Address+"/healthz", ""): 200, rebound: 403, posted: 403} {
			response := must(http.DefaultClient.Do(request))
			if response.Body.Close(); response.StatusCode != want {
				t.Errorf("%s %s as %s: %s", request.Method, request.URL, request.Host, response.Status)
			}
		}
	}
}
