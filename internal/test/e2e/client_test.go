package e2e

import (
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/daemon/pki"
	"example.com/jobtracker/internal/server/devcluster"
)

func TestRunNeedsNoListing(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 1, Nodes: 1})
	server := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: r.Servers[0].Address})
	server.ErrorHandler = func(http.ResponseWriter, *http.Request, error) {}
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		switch method := request.URL.Path; {
		case strings.Contains(method, "/List"):
			t.Errorf("run called %s", method)
		case strings.HasSuffix(method, "/GetServer"): // so that the client learns no other way to the server
			http.NotFound(w, request)
			return
		}
		server.ServeHTTP(w, request)
	}))
	defer proxy.Close()
	address := proxy.Listener.Addr().(*net.TCPAddr).String()
	r.equal(r.command(0, "", "run", "--servers", address, "--", "echo", "hi"), "hi\n")
	r.equal(r.command(0, "", "run", "--servers", address, "--array", "1,5-9:2%1", "--", "printenv", "JOBTRACKER_TASK_INDEX"), "1\n5\n7\n9\n")

	// Only tasks that exist are given, and only so many.
	var indexes []int64
	for _, task := range must(r.client.Poll(r.ctx, &api.WaitJobRequest{Id: "2", TaskIndexes: []int64{-1, 0, 1, 3, 5, 6, 9, 11}}))(r).Tasks.Tasks {
		indexes = append(indexes, task.Index)
	}
	if !slices.Equal(indexes, []int64{1, 5, 9}) {
		t.Errorf("got the tasks %v", indexes)
	}
	if _, err := r.client.Poll(r.ctx, &api.WaitJobRequest{Id: "2", TaskIndexes: make([]int64, 257)}); !errors.Is(err, client.ErrTooLarge) {
		t.Errorf("257 indexes gave %v", err)
	}
}

func TestLongCommandsOutliveARotationOfTheCA(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 1, Nodes: 1, Secure: true})
	// One user gets the new ca.pem in time, and another only after the last step.
	caFile := r.ClientConfig().CAFile
	late := r.write("late.pem", string(must(os.ReadFile(caFile))(r)))
	run := r.startRun("echo before; until [ -e open ]; do sleep 0.05; done; echo after")
	run.awaitOutput(1)
	master := strings.TrimSpace(r.command(0, "", "submit", "--application", "--cpus", "0.1", "--workdir", r.dir, "--", "sh", "-c", `echo "$JOBTRACKER_CA" >masters-ca; exec sleep 600`))
	r.until("the master runs", func() bool { return len(r.words("masters-ca")) == 1 })
	events := r.startPiped("events", "--all")
	wait := r.startPiped("job", "wait", "1", "--ca", late)
	events.awaitOutput(1)
	r.until("job wait has reached the cluster", func() bool { return strings.Contains(wait.said(), "running") })

	for _, step := range []string{"add", "switch", "drop"} {
		r.command(0, "", "credentials", "rotate", step, "--dir", r.Credentials)
		fingerprint := must(pki.LoadServer(r.Credentials+"/server", nil))(r).Fingerprint()
		r.until("the server reloads", func() bool { return strings.Contains(r.Servers[0].LogTail(1000), fingerprint) })
		if step == "switch" {
			r.check(r.Nodes[0].Restart()) // It takes up the new credentials at once.
			r.check(r.WaitReady(r.ctx))
		}
	}
	// No connection from before the rotation is left.
	r.check(r.Servers[0].Restart())
	r.check(r.WaitReady(r.ctx))
	r.until("the master has the new CA", func() bool {
		return strings.TrimSpace(string(must(os.ReadFile(r.words("masters-ca")[0]))(r))) == strings.TrimSpace(string(must(os.ReadFile(caFile))(r)))
	})
	r.command(0, "", "job", "kill", master)
	r.write("open", "")
	r.equal(run.finish(0, ""), "before\nafter\n")
	r.wait("1", api.Job_SUCCEEDED)
	for line := ""; !strings.Contains(line, "SUCCEEDED"); {
		line = must(events.stdout.ReadString('\n'))(r)
	}
	r.check(events.command.Process.Signal(os.Interrupt))
	events.finish(0, "")
	r.write("late.pem", string(must(os.ReadFile(caFile))(r)))
	wait.finish(0, "")
}
