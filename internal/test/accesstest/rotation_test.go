package accesstest

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"connectrpc.com/connect"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/daemon/pki"
	"example.com/jobtracker/internal/daemon/transport"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/server/devcluster"
)

// awaitCredentials returns once each member that runs has taken up what is in the credentials' folder.
func (c *cluster) awaitCredentials() {
	c.t.Helper()
	want := c.serverCredentials()
	for _, server := range c.Servers {
		c.eventually(server.Name+" reloads", func() bool { return strings.Contains(server.LogTail(1000), want.Fingerprint()) })
	}
	for _, node := range c.Nodes {
		key := must(pki.OpenNodeKey(filepath.Join(node.Dir, "credentials", pki.KeyFile)))
		c.eventually(node.Name+" follows", func() bool {
			var grant wirepb.EnrolResponse
			c.check(proto.Unmarshal(must(os.ReadFile(filepath.Join(node.Dir, "credentials", "grant"))), &grant))
			_, due, _ := key.Identity(grant.Certificate, want.NodeCAs, nil)
			return !node.Running() || !due && bytes.Equal(bytes.Join(grant.Keys.Gossip, nil), bytes.Join(want.GossipKeys, nil))
		})
	}
}

func TestRotationNeedsNoDowntime(t *testing.T) {
	t.Parallel()
	c := start(t, devcluster.Config{Servers: 3, Nodes: 2})
	token, sleeper := c.ClientConfig().Token, c.Nodes[1]
	c.check(sleeper.Stop(c.ctx))
	long, before := c.submit(c.admin, shell("sleep 600")), c.serverCredentials()
	c.firstAttempt(long)
	old := c.enrolmentPort()

	if _, err := c.cli("", "credentials", "rotate", "drop", "--dir", c.Credentials); err == nil {
		t.Error("a rotation began with its last step")
	}
	for _, step := range []string{"add", "switch", "drop"} {
		must(c.cli("", "credentials", "rotate", step, "--dir", c.Credentials))
		c.admin = c.as(token)
		c.awaitCredentials()
		if out, err := c.cli(token, "run", "--cpus", "0.1", "--", "echo", step); err != nil || out != step+"\n" {
			t.Fatalf("after %s: %q, %v", step, out, err)
		}
	}
	after := c.serverCredentials()
	if after.Cluster.Equal(before.Cluster) || after.Nodes.Equal(before.Nodes) || len(after.GossipKeys) != 1 || bytes.Equal(after.GossipKeys[0], before.GossipKeys[0]) {
		t.Error("something was not replaced")
	}
	for name, port := range map[string]*transport.Transport{"servers' certificate": c.port(pki.Identity{Certificate: before.Certificate}, ""), "enrolment credential": old} {
		// In TLS 1.3 a client writes before it hears that its certificate is refused, so a try may see only the closed connection.
		c.eventually("the old "+name+" is refused by name", func() bool {
			_, err := c.enrolment(port).Enrol(c.ctx, &wirepb.EnrolRequest{})
			if err == nil || connect.IsWireError(err) {
				t.Fatalf("the old %s got through: %v", name, err)
			}
			return strings.Contains(err.Error(), "certificate")
		})
	}
	if attempt := c.firstAttempt(long); attempt.FinishTime != nil {
		t.Errorf("the rotation ended a task: %v", attempt)
	}

	// A node that was off throughout comes back by itself, and gossip reaches it under the new key.
	c.check(sleeper.Start())
	c.eventually("both nodes are ready and alive", func() bool {
		nodes := must(c.admin.Nodes(c.ctx, nil))
		return nodes[0].State+nodes[0].Gossip == "readyalive" && nodes[1].State+nodes[1].Gossip == "readyalive"
	})

	// An early end is warned of in the status, the log and a metric.
	must(c.cli("", "credentials", "renew", "--dir", c.Credentials, "--ttl", "5d"))
	c.eventually("status warns", func() bool {
		return strings.Contains(must(c.cli(token, "status")), "certificates expire: s1") && strings.Contains(c.Servers[0].LogTail(1000), "expires soon")
	})
	response := must(c.browser().Do(c.get("https://"+c.Servers[0].Address+"/metrics", token)))
	defer response.Body.Close()
	if !bytes.Contains(must(io.ReadAll(response.Body)), []byte("\njobtracker_certificate_expiry_timestamp_seconds 1.")) {
		t.Error("no metric tells of the expiry")
	}
}

// An operator's own certificates: RSA, through an intermediate, in files from a Windows machine.
func TestOwnCertificates(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	credentials := filepath.Join(dir, "credentials")
	if err := pki.Init(credentials, nil, pki.DefaultLife); err != nil {
		t.Fatal(err)
	}
	type issued struct {
		*x509.Certificate
		key *rsa.PrivateKey
		pem []byte
	}
	issue := func(name string, role pki.Role, parent *issued) *issued {
		i := &issued{key: must(rsa.GenerateKey(rand.Reader, 2048)), Certificate: &x509.Certificate{
			Subject: pkix.Name{CommonName: name, OrganizationalUnit: []string{"platform", string(role)}}, IsCA: role == "", BasicConstraintsValid: true,
			NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}}
		if parent == nil {
			parent = i
		}
		der := must(x509.CreateCertificate(rand.Reader, i.Certificate, parent.Certificate, i.key.Public(), parent.key))
		i.Certificate, i.pem = must(x509.ParseCertificate(der)), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
		return i
	}
	write := func(name string, data []byte) {
		if err := os.WriteFile(filepath.Join(credentials, name), append([]byte("\uFEFF"), bytes.ReplaceAll(data, []byte("\n"), []byte("\r\n"))...), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	root := issue("root", "", nil)
	intermediate := issue("intermediate", "", root)
	write("ca.pem", root.pem)
	for folder, role := range map[string]pki.Role{pki.ServerDir: pki.Server, pki.NodeManagerDir: pki.Enrolment} {
		leaf := issue(folder, role, intermediate)
		write(folder+"/ca.pem", root.pem)
		write(folder+"/cert.pem", append(leaf.pem, intermediate.pem...))
		write(folder+"/key.pem", pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(leaf.key)}))
	}
	c := start(t, devcluster.Config{Dir: dir, Servers: 1, Nodes: 1})
	if job := must(c.admin.Wait(c.ctx, c.submit(c.admin, shell("true")), nil)); job.State != api.Job_SUCCEEDED {
		t.Errorf("got %v", job)
	}
	if _, err := c.cli("", "credentials", "rotate", "add", "--dir", credentials); err == nil || !strings.Contains(err.Error(), "--keep-ca") {
		t.Errorf("rotating a CA that is not ours: %v", err)
	}
	must(c.cli("", "credentials", "rotate", "add", "--keep-ca", "--dir", credentials))
	c.awaitCredentials()
	config := c.ClientConfig()
	config.CAFile = ""
	_, err := must(client.New(config)).Status(c.ctx, nil)
	c.refused(err, client.ErrUnauthenticated, "JOBTRACKER_CA")
}
