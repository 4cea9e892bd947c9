package web_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/cli/front"
	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/test/clustertest"
)

const timeout = time.Minute

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type cluster struct {
	*devcluster.Cluster
	t     *testing.T
	admin *client.Client
}

func start(t *testing.T, config devcluster.Config) *cluster {
	config.NodeFlags = append(config.NodeFlags, "--cpus", "4", "--memory", "16G")
	// A browser can starve the servers of a small machine, and these tests are not about how fast an election is.
	config.ServerFlags = append(config.ServerFlags, "--election-timeout", "1s")
	c := clustertest.Start(t, config)
	return &cluster{c, t, clustertest.Client(t, c)}
}

func (c *cluster) token(user string, role api.Token_Role) string {
	return must(c.admin.CreateToken(c.t.Context(), &api.CreateTokenRequest{User: user, Role: role})).Secret
}

func shell(name, script string) *api.JobSpec {
	return &api.JobSpec{Name: name, Kind: &api.JobSpec_Command{Command: &api.Command{Argv: []string{"sh", "-c", script}}}}
}

func (c *cluster) client(token string) *client.Client {
	config := c.ClientConfig()
	config.Token, config.RetryFor = token, timeout
	return must(client.New(config))
}

func (c *cluster) submit(token string, spec *api.JobSpec) string {
	caller := c.client(token)
	defer caller.Close()
	return must(caller.Submit(c.t.Context(), &api.SubmitJobRequest{Spec: spec})).Job.Id
}

func (c *cluster) job(id string) *api.Job {
	return must(c.admin.Job(c.t.Context(), &api.GetJobRequest{Id: id}))
}

func (c *cluster) front() *front.Front {
	f := must(front.Listen(0))
	ctx, stop := context.WithCancel(context.Background())
	served := make(chan error)
	go func() { served <- f.Serve(ctx, c.ClientConfig()) }()
	c.t.Cleanup(func() {
		if stop(); <-served != nil {
			c.t.Error("the front failed")
		}
	})
	return f
}

// visitor is a browser without script. It follows no redirect.
type visitor struct {
	t    *testing.T
	base string
	http *http.Client
}

type answer struct {
	status int
	header http.Header
	body   string
}

func (c *cluster) visitor(base string) *visitor {
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: x509.NewCertPool()}}
	if file := c.ClientConfig().CAFile; file != "" {
		transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(must(os.ReadFile(file)))
	}
	c.t.Cleanup(transport.CloseIdleConnections)
	return &visitor{c.t, base, &http.Client{
		Transport: transport, Jar: must(cookiejar.New(nil)), Timeout: timeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

func (c *cluster) logIn(server *devcluster.Member, token string) *visitor {
	v := c.visitor("https://" + server.Address)
	v.want(v.post("/login", url.Values{"token": {token}}), http.StatusSeeOther)
	return v
}

func (v *visitor) do(request *http.Request, headers ...string) answer {
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response := must(v.http.Do(request))
	defer response.Body.Close()
	return answer{response.StatusCode, response.Header, string(must(io.ReadAll(response.Body)))}
}

func (v *visitor) get(path string, headers ...string) answer {
	return v.do(must(http.NewRequest(http.MethodGet, v.base+path, nil)), headers...)
}

func (v *visitor) post(path string, form url.Values, headers ...string) answer {
	return v.do(must(http.NewRequest(http.MethodPost, v.base+path, strings.NewReader(form.Encode()))), append(headers, "Content-Type", "application/x-www-form-urlencoded")...)
}

// find returns the first group of a pattern in a page.
func (v *visitor) find(path, pattern string) string {
	v.t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(v.get(path).body)
	if match == nil {
		v.t.Fatalf("%s has no %s", path, pattern)
	}
	return match[1]
}

// form returns the fields of a form of the visitor's session.
func (v *visitor) form(pairs ...string) url.Values {
	form := url.Values{"csrf": {v.find("/queues", `name="csrf" value="(\w+)"`)}}
	for i := 0; i < len(pairs); i += 2 {
		form.Set(pairs[i], pairs[i+1])
	}
	return form
}

// holds reports whether an answer has each text, or lacks it if it begins with "!".
func (a answer) holds(texts ...string) bool {
	for _, text := range texts {
		if absent, not := strings.CutPrefix(text, "!"); strings.Contains(a.body, absent) == not {
			return false
		}
	}
	return true
}

func (v *visitor) want(a answer, status int, texts ...string) answer {
	v.t.Helper()
	if a.status != status || !a.holds(texts...) {
		v.t.Fatalf("want %d with %q, got %d:\n%s", status, texts, a.status, a.body)
	}
	return a
}

func (v *visitor) await(path string, texts ...string) answer {
	v.t.Helper()
	for deadline := time.Now().Add(timeout); ; time.Sleep(100 * time.Millisecond) {
		if a := v.get(path); a.status == http.StatusOK && a.holds(texts...) || time.Now().After(deadline) {
			return v.want(a, http.StatusOK, texts...)
		}
	}
}
