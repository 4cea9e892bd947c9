package accesstest

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"connectrpc.com/connect"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/server/devcluster"
)

func TestAServerThatRestartsAloneKnowsWhatItKnew(t *testing.T) {
	t.Parallel()
	c := start(t, devcluster.Config{Servers: 3})
	alone, first := c.Servers[2], c.ClientConfig().Token
	leaver, outcast, sound := c.token("leaver", api.Token_USER), c.enrol("outcast"), c.enrol("sound")
	c.submit(c.as(leaver), &api.JobSpec{Hold: true, Kind: shell("true").Kind})
	must(c.as(leaver, alone).Caller(c.ctx))
	c.check(c.as(first, alone).TakeSnapshot(c.ctx))

	// The rest is only in the log.
	operator, brief := c.token("operator", api.Token_ADMIN), c.token("brief", api.Token_USER)
	c.check(c.admin.RevokeNode(c.ctx, &api.RevokeNodeRequest{Name: "outcast"}))
	for _, user := range []string{"leaver", "brief", "admin"} {
		must(c.as(operator).RevokeTokens(c.ctx, &api.RevokeTokensRequest{User: user}))
	}
	c.eventually("it has heard of the last revocation", func() bool { _, err := c.as(first, alone).Server(c.ctx); return err != nil })
	for _, server := range c.Servers {
		server.Kill()
	}
	c.check(alone.Start())

	for _, token := range []string{leaver, brief, first} {
		_, err := c.as(token, alone).Status(c.ctx, &api.GetStatusRequest{Stale: true})
		c.refused(err, client.ErrUnauthenticated, "revoked")
		if status := c.status(c.browser(), "https://"+alone.Address+"/metrics", token); status != 401 {
			t.Errorf("/metrics answers a revoked token with %d", status)
		}
	}
	must(c.as(operator, alone).Status(c.ctx, &api.GetStatusRequest{Stale: true}))
	_, err := c.enrolment(outcast.Transport).GetKeys(c.ctx, &wirepb.GetKeysRequest{})
	c.code("the keys, for a revoked node", err, connect.CodeUnavailable)
	must(c.enrolment(sound.Transport).GetKeys(c.ctx, &wirepb.GetKeysRequest{}))
	for command, want := range map[string]string{"status": "s3", "doctor": "quorum"} {
		if out, err := c.cli(operator, command); !strings.Contains(out, want) {
			t.Errorf("%s printed %s: %v", command, out, err)
		}
	}
}

// Logging out gives the first admin token a record, which must not outlast its place in the credentials.
func TestAFirstTokenThatHasLoggedOutCanStillBeReplaced(t *testing.T) {
	t.Parallel()
	c := start(t, devcluster.Config{Servers: 1})
	old := auth.Token(c.ClientConfig().Token).ID()
	c.check(c.admin.EndSessions(c.ctx))
	must(c.admin.Caller(c.ctx))
	must(c.cli("", "credentials", "admin-token", "--dir", c.Credentials))
	renewed := c.as(strings.TrimSpace(string(must(os.ReadFile(filepath.Join(c.Credentials, "admin.token"))))))
	c.eventually("the new admin token works", func() bool { _, err := renewed.Caller(c.ctx); return err == nil })
	_, err := c.admin.Caller(c.ctx)
	c.refused(err, client.ErrUnauthenticated, "does not know the token")
	if tokens := must(renewed.Tokens(c.ctx, nil)); slices.ContainsFunc(tokens, func(token *api.Token) bool { return token.Id == old }) {
		t.Errorf("the tokens are %v", tokens)
	}
}
