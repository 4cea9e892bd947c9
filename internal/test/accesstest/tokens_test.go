package accesstest

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/model/api/apiconnect"
	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/rpc/audit"
)

func TestTokens(t *testing.T) {
	t.Parallel()
	c := start(t, devcluster.Config{Servers: 3})

	// Each server knows a token as soon as it is made, takes the user from it, and forgets it as soon as it is revoked.
	for _, server := range c.Servers {
		caller := c.as(c.token("etl", api.Token_USER), server)
		must(caller.Status(c.ctx, &api.GetStatusRequest{Stale: true}))
		if job := must(caller.Job(c.ctx, &api.GetJobRequest{Id: c.submit(caller, shell("true"))})); job.User != "etl" {
			t.Errorf("through %s, the job is %s's", server.Name, job.User)
		}
		must(c.admin.RevokeTokens(c.ctx, &api.RevokeTokensRequest{User: "etl"}))
		_, err := caller.Submit(c.ctx, &api.SubmitJobRequest{Spec: shell("true")})
		c.refused(err, client.ErrUnauthenticated, "revoked")
		_, err = caller.Status(c.ctx, &api.GetStatusRequest{Stale: true})
		c.refused(err, client.ErrUnauthenticated, "revoked")
	}

	// A follower that has slept through both changes does not judge by its own state.
	follower, doomed := c.follower(), c.token("leaver", api.Token_USER)
	must(c.as(doomed, follower).Caller(c.ctx))
	c.check(follower.Pause())
	fresh := c.token("joiner", api.Token_USER)
	must(c.admin.RevokeTokens(c.ctx, &api.RevokeTokensRequest{Id: auth.Token(doomed).ID()}))
	results := make(chan error)
	go func() { _, err := c.as(fresh, follower).Server(c.ctx); results <- err }()
	c.check(follower.Resume())
	_, err := c.as(doomed, follower).Submit(c.ctx, &api.SubmitJobRequest{Spec: shell("true")})
	c.refused(err, client.ErrUnauthenticated, "revoked")
	c.check(<-results)

	// A stream ends with its token.
	for _, ending := range []string{"revoked", "expired"} {
		request := &api.CreateTokenRequest{User: ending}
		if ending == "expired" {
			request.Ttl = durationpb.New(2 * time.Second)
		}
		watcher := c.as(must(c.admin.CreateToken(c.ctx, request)).Secret, follower)
		var last error
		for _, last = range watcher.Watch(c.ctx, &api.WatchEventsRequest{FromOldest: true}) {
			if last == nil && ending == "revoked" {
				must(c.admin.RevokeTokens(c.ctx, &api.RevokeTokensRequest{User: ending}))
			}
		}
		c.refused(last, client.ErrUnauthenticated, ending)
	}

	// Others see and revoke only their own.
	user := c.as(fresh)
	if tokens := must(user.Tokens(c.ctx, nil)); len(tokens) != 1 || tokens[0].User != "joiner" {
		t.Errorf("a user sees %v", tokens)
	}
	_, err = user.RevokeTokens(c.ctx, &api.RevokeTokensRequest{User: "admin"})
	c.refused(err, client.ErrDenied, `right "admin"`)
	_, err = user.CreateToken(c.ctx, &api.CreateTokenRequest{User: "joiner", Role: api.Token_ADMIN})
	c.refused(err, client.ErrDenied, `right "admin"`)
	for _, name := range []string{"", "-u", "two words", "a/b", "line\nbreak", strings.Repeat("x", 129)} {
		_, err = c.admin.CreateToken(c.ctx, &api.CreateTokenRequest{User: name})
		c.refused(err, client.ErrInvalid, "cannot name a user")
	}

	// A repeated call gives the same token, though no server keeps its secret.
	create := func() string {
		request := connect.NewRequest(&api.CreateTokenRequest{User: "second", Role: api.Token_ADMIN})
		request.Header().Set(api.HeaderRequestID, "once")
		auth.SetBearer(request.Header(), c.ClientConfig().Token)
		call := connect.NewClient[api.CreateTokenRequest, api.CreateTokenResponse](c.browser(), "https://"+follower.Address+apiconnect.AccessServiceCreateTokenProcedure)
		return must(call.CallUnary(c.ctx, request)).Msg.Secret
	}
	second := create()
	if again := create(); again != second {
		t.Errorf("one request made two tokens")
	}

	// The first admin token can go too, and all this outlasts snapshots and restarts.
	must(c.admin.RevokeTokens(c.ctx, &api.RevokeTokensRequest{User: "admin"}))
	for _, server := range c.Servers {
		c.check(c.as(second, server).TakeSnapshot(c.ctx))
		c.check(server.Restart())
		for _, token := range []string{second, fresh, c.ClientConfig().Token} {
			if found := filesWith(server.Dir, token[len(token)-20:]); len(found) > 0 {
				t.Errorf("a token's secret is in %v", found)
			}
		}
	}
	c.eventually("the servers are back", func() bool { _, err := c.as(second).Caller(c.ctx); return err == nil })
	_, err = c.admin.Status(c.ctx, nil)
	c.refused(err, client.ErrUnauthenticated, "revoked")

	// An operator who holds the credentials' folder is never locked out.
	must(c.cli("", "credentials", "admin-token", "--dir", c.Credentials))
	renewed := strings.TrimSpace(string(must(os.ReadFile(filepath.Join(c.Credentials, "admin.token")))))
	c.eventually("the new admin token works", func() bool { _, err := c.as(renewed).Caller(c.ctx); return err == nil })
}

func TestJobsArePrivate(t *testing.T) {
	t.Parallel()
	c := start(t, devcluster.Config{Servers: 1, Nodes: 1})
	must(c.admin.ApplyQueues(c.ctx, &api.ApplyQueuesRequest{Config: &api.QueueConfig{Queues: []*api.Queue{
		{Name: "default", Administer: &api.ACL{Groups: []string{"oncall"}}}, {Name: "closed", Submit: &api.ACL{Groups: []string{"data"}}}}}}))
	owner := c.as(strings.TrimSpace(must(c.cli(c.ClientConfig().Token, "token", "create", "--user", "etl", "--groups", "data"))))
	other, oncall, viewer := c.as(c.token("analyst", api.Token_USER)), c.as(c.token("operator", api.Token_USER, "oncall")), c.as(c.token("etl", api.Token_VIEWER))

	const secret = "hunter2-in-the-environment"
	spec := shell(`echo "$PASSWORD" | tr a-z A-Z; exit 3`)
	spec.Env = map[string]string{"PASSWORD": secret}
	request := &api.SubmitJobRequest{Spec: spec, Key: "nightly"}
	id := must(owner.Submit(c.ctx, request)).Job.Id
	must(owner.Wait(c.ctx, id, nil))
	attempt, printed := c.firstAttempt(id).Id, strings.ToUpper(secret)+"\n"
	for name, caller := range map[string]*client.Client{"its owner": owner, "its queue's admin": oncall, "an admin": c.admin} {
		job := must(caller.Job(c.ctx, &api.GetJobRequest{Id: id}))
		log := must(io.ReadAll(caller.Log(c.ctx, &api.ReadLogRequest{AttemptId: attempt})))
		if job.Spec.Env["PASSWORD"] != "(redacted)" || job.Failure.StdoutTail != printed || string(log) != printed {
			t.Errorf("%s sees %v and the log %q", name, job, log)
		}
	}
	seen := must(other.Job(c.ctx, &api.GetJobRequest{Id: id})).String()
	for task, err := range other.Tasks(c.ctx, &api.ListTasksRequest{JobId: id}) {
		c.check(err)
		seen += task.String()
	}
	if strings.Contains(strings.ToLower(seen), secret) || !strings.Contains(seen, "(redacted)") || !strings.Contains(seen, "exited with status 3") {
		t.Errorf("another user sees %s", seen)
	}
	_, err := io.ReadAll(other.Log(c.ctx, &api.ReadLogRequest{AttemptId: attempt}))
	c.refused(err, client.ErrDenied, "ADMINISTER_JOBS")

	// Sealing makes equal specs differ in the log, which keys must not notice.
	if again := must(owner.Submit(c.ctx, request)); !again.Duplicate {
		t.Errorf("a repeat made %s", again.Job.Id)
	}
	spec.Env["PASSWORD"] = "another"
	_, err = owner.Submit(c.ctx, request)
	c.refused(err, client.ErrConflict, "different spec")
	c.check(c.admin.TakeSnapshot(c.ctx))
	if found := filesWith(c.Servers[0].Dir, secret); len(found) > 0 || len(filesWith(c.Servers[0].Dir, "PASSWORD")) == 0 {
		t.Errorf("the environment is in the clear in %v", found)
	}

	held := shell("true")
	held.Hold = true
	id = c.submit(owner, held)
	c.refused(client.ResultError(must(other.Kill(c.ctx, &api.KillJobsRequest{Ids: []string{id}}))[0]), client.ErrDenied, "ADMINISTER_JOBS")
	_, err = viewer.Kill(c.ctx, &api.KillJobsRequest{Ids: []string{id}})
	c.refused(err, client.ErrDenied, `right "submit"`)
	c.check(client.ResultError(must(oncall.Kill(c.ctx, &api.KillJobsRequest{Ids: []string{id}}))[0]))
	held.Queue = "closed"
	c.submit(owner, held)
	for _, caller := range []*client.Client{other, c.admin} {
		_, err = caller.Submit(c.ctx, &api.SubmitJobRequest{Spec: held})
		c.refused(err, client.ErrDenied, "SUBMIT_JOB")
	}

	// Knowing the hash of another user's file is not having it.
	path := filepath.Join(t.TempDir(), "data")
	c.check(os.WriteFile(path, []byte("private"), 0o600))
	c.check(owner.Attach(c.ctx, held, client.File{Name: "data", Path: path}))
	c.submit(owner, held)
	held.Queue = ""
	_, err = other.Submit(c.ctx, &api.SubmitJobRequest{Spec: held})
	c.refused(err, client.ErrFileMissing, "")

	lines := strings.Split(string(must(os.ReadFile(filepath.Join(c.Servers[0].Dir, "audit", audit.File)))), "\n")
	for _, want := range [][]string{
		{`"user":"admin"`, "ApplyQueues", "oncall", `"ok"`}, {`"user":"admin"`, "CreateToken", "analyst"}, {`"user":"etl"`, "SubmitJob", id, `"ok"`},
		{`"user":"analyst"`, "KillJobs", id, `"denied"`}, {`"user":"operator"`, "KillJobs", id, `"ok"`}, {`"user":"analyst"`, "ReadLog", `"denied"`},
		{`"user":"etl"`, "KillJobs", `"denied"`}, {"Enrol", "n1@"},
	} {
		if !slices.ContainsFunc(lines, func(line string) bool {
			return !slices.ContainsFunc(want, func(part string) bool { return !strings.Contains(line, part) })
		}) {
			t.Errorf("the audit log has no line with %v", want)
		}
	}
}
