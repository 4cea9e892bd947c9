package accesstest

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/daemon/pki"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/model/wirepb/wirepbconnect"
	"example.com/jobtracker/internal/server/devcluster"
)

func (c *cluster) code(what string, err error, want connect.Code) {
	c.t.Helper()
	if err == nil || connect.CodeOf(err) != want {
		c.t.Errorf("%s: got %v, want %s", what, err, want)
	}
}

func (c *cluster) status(caller *http.Client, url, bearer string) int {
	response := must(caller.Do(c.get(url, bearer)))
	defer response.Body.Close()
	return response.StatusCode
}

// refuseUploadsOf has a node send logs and results for an admin's attempt that runs elsewhere.
func (c *cluster) refuseUploadsOf(node stranger, leader, attempt string) {
	c.t.Helper()
	owner := must(c.admin.Job(c.ctx, &api.GetJobRequest{Id: "last"})).User
	for query, stream := range map[string]wirepb.Stream{"&logs": wirepb.Stream_STDOUT, "": wirepb.Stream_CONTENT, "&again": wirepb.Stream_OUTPUTS} {
		body := must(proto.Marshal(&wirepb.Upload{Pieces: []*wirepb.Piece{{AttemptId: attempt, Stream: stream, Data: []byte("forged")}}}))
		response := must(node.Client().Post(node.URL(leader)+wirepb.UploadPath+"?user="+owner+query, "", bytes.NewReader(body)))
		answer := &wirepb.UploadResponse{}
		c.check(errors.Join(proto.Unmarshal(must(io.ReadAll(response.Body)), answer), response.Body.Close()))
		if len(answer.Refusals) != 1 || !strings.Contains(answer.Refusals[0].Reason, "not placed on this node") {
			c.t.Errorf("sending another's %s: %s %v", stream, response.Status, answer)
		}
	}
}

func TestNodeIsOnlyItself(t *testing.T) {
	t.Parallel()
	c := start(t, devcluster.Config{Servers: 3, Nodes: 1})
	path := filepath.Join(t.TempDir(), "data")
	c.check(os.WriteFile(path, []byte("private"), 0o600))
	spec := shell("sleep 600")
	c.check(c.admin.Attach(c.ctx, spec, client.File{Name: "data", Path: path}))
	job := c.submit(c.admin, spec)
	attempt, genuine := c.firstAttempt(job).Id, must(c.admin.Nodes(c.ctx, nil))[0]
	sameName, other, leader := c.enrol("n1"), c.enrol("other"), must(c.Leader(c.ctx)).Address

	key := must(pki.OpenNodeKey(filepath.Join(t.TempDir(), "key")))
	_, err := c.enrolment(c.enrolmentPort()).Enrol(c.ctx, &wirepb.EnrolRequest{NodeId: genuine.Id, PublicKey: key.Public})
	c.code("enrolling a known ID with another key", err, connect.CodeAlreadyExists)
	_, err = c.enrolment(other.Transport).Enrol(c.ctx, &wirepb.EnrolRequest{NodeId: "new@aaaaaaaaaaaa", PublicKey: key.Public})
	c.code("a node enrolling another", err, connect.CodePermissionDenied)

	greet := func(node stranger, id, name, address string, ended ...*statepb.AttemptEnd) error {
		session := must(wirepbconnect.NewLedgerServiceClient(node.Client(), node.URL(leader)).Session(c.ctx))
		defer func() { _, _ = session.CloseRequest(), session.CloseResponse() }()
		// Receive gives the reason if a send fails.
		_ = session.Send(&wirepb.NodeMessage{Hello: &wirepb.Hello{ClusterId: node.ClusterID(), Problem: "takes no tasks",
			Node: &statepb.NodeInfo{Id: id, Name: name, Address: address, Incarnation: 1 << 62, Capacity: &api.Resources{Cpus: 1}}}})
		_ = session.Send(&wirepb.NodeMessage{Ended: ended})
		for {
			if orders, err := session.Receive(); err != nil || len(orders.Acknowledged) == len(ended) {
				return err
			}
		}
	}
	c.code("a stream under another's ID", greet(other, genuine.Id, "n1", other.Addr()), connect.CodePermissionDenied)
	c.code("a stream under another's name", greet(other, other.id, "n1", other.Addr()), connect.CodePermissionDenied)
	c.code("a live node's name", greet(sameName, sameName.id, "n1", sameName.Addr()), connect.CodeAlreadyExists)
	c.code("a live node's name and address", greet(sameName, sameName.id, "n1", genuine.Address), connect.CodeAlreadyExists)
	c.check(greet(other, other.id, "other", other.Addr(), &statepb.AttemptEnd{AttemptId: attempt, Outcome: api.Attempt_SUCCEEDED}))
	if state := must(c.admin.Job(c.ctx, &api.GetJobRequest{Id: job})).State; state != api.Job_RUNNING {
		t.Errorf("after another node's report, the job is %s", state)
	}
	for _, server := range c.Servers {
		ledger := wirepbconnect.NewLedgerServiceClient(other.Client(), other.URL(server.Address))
		_, err = ledger.ListWinners(c.ctx, &wirepb.ListWinnersRequest{AttemptId: attempt, Stage: "map"})
		c.code("listing another's winners", err, connect.CodePermissionDenied)
		_, err = ledger.ReportUnreadable(c.ctx, &wirepb.ReportUnreadableRequest{AttemptId: attempt, WinnerId: attempt})
		c.code("reporting for another", err, connect.CodePermissionDenied)
		_, err = ledger.ReadInput(c.ctx, &wirepb.ReadInputRequest{AttemptId: attempt})
		c.code("reading another's input", err, connect.CodePermissionDenied)
		if got := c.status(other.Client(), other.URL(server.Address)+"/internal/staged/"+spec.Files[0].Sha256, ""); got != http.StatusForbidden {
			t.Errorf("fetching another's file: %d", got)
		}
	}
	c.refuseUploadsOf(other, leader, attempt)
	shuffle, sealer := "https://"+genuine.Address+"/internal/shuffle?partition=0&attempt="+attempt, c.serverCredentials().Sealer
	if own, foreign := c.status(c.browser(), shuffle, sealer.JobTicket(job)), c.status(c.browser(), shuffle, sealer.JobTicket(job+"0")); own != http.StatusOK || foreign != http.StatusForbidden {
		t.Errorf("the shuffle gives %d to the job's ticket, and %d to another's", own, foreign)
	}

	// Neither a user's client nor a member takes a node for a server.
	impostor := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a node was taken for a server") }))
	impostor.TLS = &tls.Config{Certificates: []tls.Certificate{*other.identity.Certificate}}
	impostor.StartTLS()
	defer impostor.Close()
	_, err = c.as(c.ClientConfig().Token, &devcluster.Member{Address: impostor.Listener.Addr().String()}).Status(c.ctx, nil)
	c.refused(err, client.ErrUnauthenticated, "does not vouch")
	if response, err := sameName.Client().Get(impostor.URL); err == nil {
		response.Body.Close()
		t.Error("a member called a node as a server")
	}

	// Revoked, a node loses its tasks and stays out, also after a restart. With an empty folder, its host enrols afresh.
	must(c.cli(c.ClientConfig().Token, "node", "revoke", "n1"))
	if outcome := c.firstAttempt(job).Outcome; outcome != api.Attempt_NODE_LOST {
		t.Errorf("the revoked node's attempt is %s", outcome)
	}
	node := c.Nodes[0]
	for times := 1; times <= 2; times++ {
		c.eventually("the node learns of it", func() bool { return strings.Count(node.LogTail(1000), "shut this node out") >= times })
		if nodes := must(c.admin.Nodes(c.ctx, nil)); len(nodes) != 1 || nodes[0].Name != "other" {
			t.Errorf("the nodes are %v", nodes)
		}
		if times == 1 {
			c.check(node.Restart())
		}
	}
	must(c.admin.Kill(c.ctx, &api.KillJobsRequest{Ids: []string{job}}))
	for range 2 { // The second time, it takes over the name of a node that has only just gone from its address.
		node.Kill()
		c.check(executor.KillAll(c.ctx, node.Dir))
		c.check(os.RemoveAll(node.Dir))
		c.check(node.Start())
		if ended := must(c.admin.Wait(c.ctx, c.submit(c.admin, shell("true")), nil)); ended.State != api.Job_SUCCEEDED {
			t.Errorf("on the new node: %v", ended)
		}
	}
}
