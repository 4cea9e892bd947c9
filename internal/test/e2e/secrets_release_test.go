//go:build upgrade

package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/test/clustertest"
)

// logInAndOut returns a page of a session, and what logging out of it answers.
func (r *rig) logInAndOut() (page, farewell string) {
	authorities := x509.NewCertPool()
	authorities.AppendCertsFromPEM(must(os.ReadFile(r.ClientConfig().CAFile))(r))
	browser := &http.Client{Jar: must(cookiejar.New(nil))(r), Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: authorities}, DisableKeepAlives: true}}
	post := func(path string, form url.Values) string {
		response, err := browser.PostForm("https://"+r.Servers[0].Address+path, form)
		r.check(err)
		defer response.Body.Close()
		return string(must(io.ReadAll(response.Body))(r))
	}
	page = post("/login", url.Values{"token": {r.ClientConfig().Token}})
	return page, post("/logout", url.Values{"csrf": regexp.MustCompile(`name="csrf" value="(\w+)"`).FindStringSubmatch(page)[1:]})
}

func TestSecretsAreHiddenAtVersion1AndTheReleaseCanOpenAllThatIsSealed(t *testing.T) {
	var called atomic.Int32
	receiver := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { called.Add(1) }))
	defer receiver.Close()
	key := filepath.Join(t.TempDir(), "key")
	if err := os.WriteFile(key, []byte("sixteen bytes or more"), 0o600); err != nil {
		t.Fatal(err)
	}
	released, next := clustertest.Released(t), clustertest.Binary(t)
	r := start(t, devcluster.Config{Binary: released, Servers: 1, Nodes: 1, Secure: true,
		ServerFlags: []string{"--webhook-allow", receiver.Listener.Addr().String(), "--webhook-secret-file", key}})
	roll := func(binary string, members ...*devcluster.Member) {
		for _, member := range members {
			r.check(member.Stop(r.ctx))
			member.Binary = binary
			r.check(r.Start(r.ctx))
		}
	}
	// Its mapper makes a record of a setting, and aggregate fails over that.
	job := func(output string, hold bool) string {
		return r.submit(&api.JobSpec{Hold: hold, WebhookUrl: receiver.URL + "/sesame", Kind: &api.JobSpec_Streaming{Streaming: &api.Streaming{Settings: map[string]string{
			"mapreduce.input.fileinputformat.inputdir": r.write("input", "line\n"), "mapreduce.output.fileoutputformat.outputdir": r.path(output),
			"stream.map.streamprocessor": url.QueryEscape("sh " + r.write("mapper", `printf 'LongValueSum:key\t%s\n' "$PASS" | tee /dev/stderr`)),
			"mapred.reducer.class":       "org.apache.hadoop.mapred.lib.aggregate.ValueAggregatorReducer",
			"mapreduce.map.env":          "PASS=sesame", "mapreduce.reduce.maxattempts": "1",
		}}}})
	}
	stored := job("first", false)
	r.wait(stored, api.Job_FAILED)

	roll(next, r.Servers[0])
	failed, held, analyst := job("second", false), job("third", true), r.as("analyst")
	r.wait(failed, api.Job_FAILED)
	for _, id := range []string{stored, failed} {
		if seen := analyst.command(0, "exited with status", "job", "show", "--tasks", "--json", id); strings.Contains(seen, "sesame") {
			t.Errorf("another user sees %s", seen)
		}
		r.command(0, "PASS=sesame", "job", "show", "--secrets", "--json", id)
	}
	if page, farewell := r.logInAndOut(); !strings.Contains(page, `data-pass=""`) || !strings.Contains(farewell, "only in this browser") || !strings.Contains(farewell, "cluster version 2") {
		t.Errorf("at version 1, a session has the page\n%s\nand ends with\n%s", page, farewell)
	}

	roll(released, r.Servers[0])
	r.command(0, "", "job", "release", held)
	r.wait(held, api.Job_FAILED)
	for _, id := range []string{failed, held} {
		if diagnostics := r.job(id).Diagnostics; !strings.Contains(diagnostics, "sesame") {
			t.Errorf("the release says of %s: %q", id, diagnostics)
		}
	}
	r.until("each webhook has been called", func() bool { return called.Load() >= 3 })

	roll(next, r.Members()...)
	r.command(0, "at version 2", "cluster", "upgrade", "--finalize")
	if seen := analyst.command(0, "exited with status", "job", "show", "--tasks", "--json", stored); strings.Contains(seen, "sesame") {
		t.Errorf("at version 2, another user sees %s", seen)
	}
	if page, farewell := r.logInAndOut(); strings.Contains(page, `data-pass=""`) || strings.Contains(farewell, "only in this browser") {
		t.Errorf("at version 2, a session has the page\n%s\nand ends with\n%s", page, farewell)
	}
}
