package web_test

import (
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/test/clustertest"
)

// copyTo returns a visitor of a server with a copy of this one's cookie, which no logout takes from it.
func (v *visitor) copyTo(c *cluster, server *devcluster.Member) *visitor {
	other := c.visitor("https://" + server.Address)
	other.http.Jar.SetCookies(must(url.Parse(other.base)), v.http.Jar.Cookies(must(url.Parse(v.base))))
	return other
}

func (c *cluster) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) run(args ...string) {
	c.t.Helper()
	command := exec.Command(clustertest.Binary(c.t), args...)
	command.Env = c.Environ()
	if output, err := command.CombinedOutput(); err != nil {
		c.t.Fatalf("jobtracker %q: %v\n%s", args, err, output)
	}
}

// awaitPort waits for a server that may have no quorum.
func (v *visitor) awaitPort() {
	v.t.Helper()
	for deadline := time.Now().Add(timeout); ; time.Sleep(20 * time.Millisecond) {
		response, err := v.http.Get(v.base + "/healthz")
		if err == nil {
			response.Body.Close()
			return
		} else if time.Now().After(deadline) {
			v.t.Fatal(err)
		}
	}
}

func TestLoggingOutEndsTheSessionEverywhere(t *testing.T) {
	t.Parallel()
	c := start(t, devcluster.Config{Servers: 3, Secure: true})
	etl := c.token("etl", api.Token_USER)
	first, bystander := c.logIn(c.Servers[0], etl), c.logIn(c.Servers[2], c.token("etl", api.Token_USER))
	pass, moved := url.Values{"pass": {first.find("/", `data-pass="([^"]+)"`)}}, c.visitor("https://"+c.Servers[1].Address)
	moved.want(moved.post("/login", pass, "Origin", first.base), http.StatusSeeOther)
	sessions := []*visitor{moved, first.copyTo(c, c.Servers[0]), first.copyTo(c, c.Servers[2])}
	for _, v := range sessions {
		v.await("/")
	}

	first.want(first.post("/logout", first.form()), http.StatusSeeOther)
	for _, v := range sessions {
		v.want(v.get("/"), http.StatusUnauthorized, "session has ended")
	}
	moved.want(moved.post("/login", pass, "Origin", first.base), http.StatusBadRequest, "session has ended")
	bystander.await("/")
	c.logIn(c.Servers[1], etl).await("/")

	t.Log("a server that restarts alone remembers, and takes a new login")
	for _, server := range c.Servers {
		server.Kill()
	}
	c.check(c.Servers[1].Start())
	moved.awaitPort()
	moved.want(moved.get("/"), http.StatusUnauthorized, "session has ended")
	alone := c.logIn(c.Servers[1], etl)
	alone.await("/", "No quorum.")
	alone.want(alone.post("/logout", alone.form()), http.StatusServiceUnavailable, "logged out only in this browser")
	alone.want(alone.get("/"), http.StatusUnauthorized)
}

func TestARestoreBringsNoSessionBack(t *testing.T) {
	t.Parallel()
	c := start(t, devcluster.Config{Servers: 1, Secure: true})
	server, etl, backup := c.Servers[0], c.token("etl", api.Token_USER), filepath.Join(t.TempDir(), "backup.tar")
	browser := c.logIn(server, etl)
	copied := browser.copyTo(c, server)
	c.run("cluster", "backup", backup)
	browser.want(browser.post("/logout", browser.form()), http.StatusSeeOther)
	c.check(server.Stop(t.Context()))
	c.check(os.RemoveAll(server.Dir))
	c.run("cluster", "restore", backup, "--data-dir", server.Dir, "--name", server.Name)
	c.check(c.Start(t.Context()))
	copied.want(copied.get("/"), http.StatusUnauthorized, "session has ended")
	c.logIn(server, etl).await("/")
}
