package accesstest

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/daemon/pki"
	"example.com/jobtracker/internal/daemon/transport"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/model/wirepb/wirepbconnect"
	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/test/clustertest"
)

const patience = 2 * time.Minute

type cluster struct {
	*devcluster.Cluster
	t     *testing.T
	ctx   context.Context
	admin *client.Client
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func start(t *testing.T, config devcluster.Config) *cluster {
	t.Helper()
	config.Secure = true
	// Other tests load the machine, and elections are not what is tested here.
	config.ServerFlags = append(config.ServerFlags, "--election-timeout", "1s")
	config.NodeFlags = append(config.NodeFlags, "--cpus", "2")
	started := clustertest.Start(t, config)
	return &cluster{started, t, limited(t), clustertest.Client(t, started)}
}

func (c *cluster) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// refused checks the kind of a refusal, and that it says some words.
func (c *cluster) refused(err, kind error, words string) {
	c.t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), words) {
		c.t.Errorf("got %v, want %q with %q", err, kind, words)
	}
}

func (c *cluster) eventually(what string, condition func() bool) {
	c.t.Helper()
	for !condition() {
		if c.ctx.Err() != nil {
			c.t.Fatalf("gave up waiting until %s", what)
		}
		time.Sleep(20 * time.Millisecond)
	}
}

func (c *cluster) token(user string, role api.Token_Role, groups ...string) string {
	c.t.Helper()
	created, err := c.admin.CreateToken(c.ctx, &api.CreateTokenRequest{User: user, Role: role, Groups: groups})
	c.check(err)
	return created.Secret
}

// as returns a client with a token. If a server is named, all its calls go there.
func (c *cluster) as(token string, server ...*devcluster.Member) *client.Client {
	config := c.ClientConfig()
	config.Token, config.User, config.RetryFor = token, "admin", time.Minute
	if len(server) > 0 {
		config.Servers, config.Pinned = []string{server[0].Address}, true
	}
	caller := must(client.New(config))
	c.t.Cleanup(caller.Close)
	return caller
}

func (c *cluster) follower() *devcluster.Member {
	if leader := must(c.Leader(c.ctx)); leader == c.Servers[0] {
		return c.Servers[1]
	}
	return c.Servers[0]
}

func shell(script string) *api.JobSpec {
	return &api.JobSpec{Kind: &api.JobSpec_Command{Command: &api.Command{Argv: []string{"sh", "-c", script}}}, Resources: &api.Resources{Cpus: 0.1}}
}

func (c *cluster) submit(caller *client.Client, spec *api.JobSpec, files ...client.File) string {
	c.t.Helper()
	response, err := caller.Submit(c.ctx, &api.SubmitJobRequest{Spec: spec}, files...)
	c.check(err)
	return response.Job.Id
}

func (c *cluster) firstAttempt(jobID string) (attempt *api.Attempt) {
	c.t.Helper()
	c.eventually(jobID+" starts", func() bool {
		for task, err := range c.admin.Tasks(c.ctx, &api.ListTasksRequest{JobId: jobID}) {
			c.check(err)
			attempt = task.Attempts[0]
			break
		}
		return attempt != nil
	})
	return attempt
}

// cli runs the program with a token, and returns its stdout, and its stderr within any error.
func (c *cluster) cli(token string, args ...string) (string, error) {
	command := exec.CommandContext(c.ctx, clustertest.Binary(c.t), args...)
	command.Env = append(append(os.Environ(), c.Environ()...), "JOBTRACKER_TOKEN="+token)
	var stderr bytes.Buffer
	command.Stderr = &stderr
	stdout, err := command.Output()
	if err != nil {
		err = errors.Join(err, errors.New(stderr.String()))
	}
	return string(stdout), err
}

// browser calls any member with no certificate of its own.
func (c *cluster) browser() *http.Client {
	roots := must(pki.ParsePool(must(os.ReadFile(c.ClientConfig().CAFile))))
	config := transport.VerifyPeer(nil)
	trust := pki.Trust{Cluster: roots, Nodes: c.serverCredentials().Nodes}
	config.VerifyConnection = func(state tls.ConnectionState) error {
		_, err := trust.Verify(state.PeerCertificates)
		return err
	}
	web := &http.Client{Transport: &http.Transport{TLSClientConfig: config, ForceAttemptHTTP2: true}}
	c.t.Cleanup(web.CloseIdleConnections)
	return web
}

func (c *cluster) serverCredentials() *pki.ServerCredentials {
	return must(pki.LoadServer(filepath.Join(c.Credentials, pki.ServerDir), nil))
}

// port is a member's port in this process, which shows an identity.
func (c *cluster) port(identity pki.Identity, id string) *transport.Transport {
	identity.Trust = c.serverCredentials().Trust
	port := must(transport.Listen(transport.Config{Listen: "127.0.0.1:0", MemberID: id, Identity: func() *pki.Identity { return &identity }}))
	port.SetClusterID(must(c.admin.Server(c.ctx)).ClusterId)
	c.t.Cleanup(func() { port.Close() })
	return port
}

func (c *cluster) enrolmentPort() *transport.Transport {
	return c.port(*must(pki.LoadEnrolment(filepath.Join(c.Credentials, pki.NodeManagerDir), c.serverCredentials().Cluster)), "")
}

func (c *cluster) enrolment(port *transport.Transport) wirepbconnect.EnrolmentServiceClient {
	return wirepbconnect.NewEnrolmentServiceClient(port.Client(), port.URL(c.Servers[len(c.Servers)-1].Address))
}

// stranger is a node that this process has enrolled, and that runs nothing.
type stranger struct {
	*transport.Transport
	id       string
	identity *pki.Identity
}

func (c *cluster) enrol(name string) stranger {
	c.t.Helper()
	id, key := name+"@"+strings.ToLower(rand.Text()[:12]), must(pki.OpenNodeKey(filepath.Join(c.t.TempDir(), "key")))
	grant, err := c.enrolment(c.enrolmentPort()).Enrol(c.ctx, &wirepb.EnrolRequest{NodeId: id, PublicKey: key.Public})
	c.check(err)
	identity, _, err := key.Identity(grant.Certificate, grant.Keys.NodeCas, nil)
	c.check(err)
	return stranger{c.port(*identity, id), id, identity}
}

// filesWith lists the files under dir that hold some text.
func filesWith(dir, text string) (paths []string) {
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if data, _ := os.ReadFile(path); bytes.Contains(data, []byte(text)) {
				paths = append(paths, path)
			}
		}
		return nil
	})
	return paths
}

func (c *cluster) get(url, bearer string) *http.Request {
	request := must(http.NewRequestWithContext(c.ctx, http.MethodGet, url, nil))
	auth.SetBearer(request.Header, bearer)
	return request
}

func limited(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}
