package web_test

import (
	"html"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/server/devcluster"
)

const markup = `<img src=x onerror=alert(1)>`

var pages = []string{"/", "/jobs", "/schedules", "/queues", "/nodes", "/usage", "/cluster"}

func TestPagesOfASecureCluster(t *testing.T) {
	t.Parallel()
	c := start(t, devcluster.Config{Servers: 1, Nodes: 1, Secure: true})
	etl, server := c.token("etl", api.Token_USER), c.Servers[0]
	owner, admin := c.logIn(server, etl), c.logIn(server, c.ClientConfig().Token)
	other, viewer := c.logIn(server, c.token("analyst", api.Token_USER)), c.logIn(server, c.token("etl", api.Token_VIEWER))
	owner.await("/", "No jobs yet", "jobtracker run", "The cluster is healthy")

	spec := shell(markup, `printf '%s\033[31m\007\342\200\256\n' "$SECRET" >&2; exit 3`)
	spec.Env = map[string]string{"SECRET": "</pre>" + markup + "private"}
	failed, running := c.submit(etl, spec), c.submit(etl, shell("sleeper", "echo begun; sleep 600"))
	failedPage, runningPage := "/jobs/"+failed, "/jobs/"+running

	t.Log("users' text stays text, under a policy that allows no inline code")
	owner.await(failedPage, "Failures by cause", "Retry the job", `&lt;/pre&gt;&lt;img src=x onerror=alert(1)&gt;private\a\u202e`)
	for _, path := range append(pages, failedPage, "/jobs?name="+url.QueryEscape(`">`+markup), "/jobs?since="+url.QueryEscape(markup), "/nodes?filter=%ff%22%3E&page=99") {
		page := owner.await(path, "!<img src=x", "!\a", "!\u202e", "!ZgotmplZ", "! style=", "!"+etl)
		if policy := page.header.Get("Content-Security-Policy"); !strings.HasPrefix(policy, "default-src 'none';") || strings.Contains(policy, "unsafe") {
			t.Errorf("%s has the policy %q", path, policy)
		}
	}
	log := owner.find(failedPage, `href="(/logs/[^"]+)"`)
	if raw := owner.want(owner.get(log), http.StatusOK, markup); !strings.HasPrefix(raw.header.Get("Content-Type"), "text/plain") || raw.header.Get("X-Content-Type-Options") != "nosniff" {
		t.Errorf("a whole log has the headers %v", raw.header)
	}

	t.Log("usage")
	spec = shell("tagged", "true")
	spec.Tags = map[string]string{"project": "=1+" + markup}
	tagged := c.submit(etl, spec)
	owner.await("/jobs/"+tagged, ">Succeeded<", "project==1&#43;&lt;img")
	must(c.admin.Delete(t.Context(), &api.DeleteJobsRequest{Ids: []string{tagged}}))
	other.await("/usage?by=tag:project", "CPU-seconds in each hour", `<g class="series-0">`, "</span>(none)</td>", "</span>=1&#43;&lt;img", "!<img src=x", "!ZgotmplZ")
	other.await("/usage?sort=memory&user=etl", "GiB-seconds in each hour", "</span>etl</td>", "!NaN")
	other.await("/usage?user=analyst", "No usage matches", "!Download CSV")
	other.await("/usage?by=colour", "choose user, queue or tag:NAME")
	sheet := other.want(other.get(other.find("/usage?by=tag:project", `id="csv" href="([^"]+)"`)), http.StatusOK, "tag:project,since,until,", "\n'=1+<img")
	if !strings.HasPrefix(sheet.header.Get("Content-Type"), "text/csv") || !strings.HasPrefix(sheet.header.Get("Content-Disposition"), "attachment") {
		t.Errorf("the CSV has the headers %v", sheet.header)
	}

	t.Log("a search through logs")
	search := owner.find(failedPage, `id="log-search" action="([^"]+)"`)
	owner.want(owner.get(search+"?grep=PRIVATE&ignore_case=on&lines=1"), http.StatusOK, "&lt;/pre&gt;&lt;img", "!<img src=x", "!\a", log)
	owner.want(owner.get(search+"?grep=PRIVATE"), http.StatusOK, "No line matches")
	owner.want(owner.get(search+"?grep="+url.QueryEscape(markup+"(")), http.StatusBadRequest, "missing closing", "!<img src=x")
	owner.want(owner.get(search+"?lines=few"), http.StatusBadRequest, "more than 0")
	other.want(other.get(search+"?grep=."), http.StatusForbidden, "!private")
	long := c.submit(etl, shell("long", "seq 50000"))
	owner.await("/jobs/"+long, "\n50000\n")
	further := owner.find("/jobs/"+long+"/logs?grep=.", `(?s)>1\n2\n.*rel="next" href="([^"]+)"`)
	owner.want(owner.get(html.UnescapeString(further)), http.StatusOK, "\n50000\n", "First", "!\n2\n", `!rel="next"`)
	must(c.admin.Wait(t.Context(), long, nil))
	must(c.admin.Delete(t.Context(), &api.DeleteJobsRequest{Ids: []string{long}}))

	t.Log("filters")
	owner.await("/jobs?state=failed&user=etl&queue=default&since=1h", failedPage, "!"+runningPage)
	owner.await("/jobs?name=SLEEP", runningPage, "!"+failedPage)
	owner.await("/jobs?until=2020-01-31", "No job matches")
	owner.await("/jobs?state=done", "is not a state")
	owner.want(owner.get("/jobs/999"), http.StatusNotFound)
	if to := owner.get("/jobs/last").header.Get("Location"); to != runningPage {
		t.Errorf("last leads to %q", to)
	}

	t.Log("rights")
	other.await(failedPage, "not change it", "(redacted)", "!private", "!Show secrets")
	const variable = `SECRET=</span>&lt;/pre&gt;`
	owner.await(failedPage, "Show secrets", "!"+variable)
	owner.await(failedPage+"?secrets=show", variable, "Hide secrets", "!data-live")
	for _, v := range []*visitor{admin, other, viewer} {
		v.want(v.get(failedPage+"?secrets=show"), http.StatusForbidden, "secrets", "!"+variable)
	}
	other.want(other.get(log), http.StatusForbidden, "!private")
	other.want(other.post(runningPage, other.form("action", "kill")), http.StatusForbidden, "belongs to etl")
	viewer.await(runningPage, "not change it", "!Kill the job")
	viewer.want(viewer.post(runningPage, viewer.form("action", "kill")), http.StatusForbidden, "has the role viewer")
	owner.want(owner.post("/nodes/n1", owner.form("action", "drain")), http.StatusForbidden)

	t.Log("forms from elsewhere")
	owner.want(owner.post(runningPage, url.Values{"action": {"kill"}}), http.StatusForbidden)
	owner.want(owner.post(runningPage, admin.form("action", "kill")), http.StatusForbidden)
	owner.want(owner.post(runningPage, owner.form("action", "kill"), "Sec-Fetch-Site", "same-site"), http.StatusForbidden)
	owner.want(owner.post("/jobtracker.v1.JobService/KillJobs", nil), http.StatusUnauthorized)
	owner.await(runningPage, ">Running<", "begun\n")
	owner.await("/nodes", "sleeper", "!Drain the node")

	t.Log("changes")
	owner.want(owner.post(runningPage, owner.form("action", "hold")), http.StatusSeeOther)
	owner.want(owner.post(runningPage, owner.form("action", "priority", "priority", "HIGH")), http.StatusSeeOther)
	owner.await(runningPage, ">Held<", "at high priority")
	owner.want(owner.post(runningPage, owner.form("action", "release")), http.StatusSeeOther)
	admin.want(admin.post("/nodes/n1", admin.form("action", "drain", "deadline", "soon")), http.StatusBadRequest)
	admin.want(admin.post("/nodes/n1", admin.form("action", "drain", "reason", "new disks")), http.StatusSeeOther)
	admin.await("/nodes", ">Draining<", "ew disks")
	owner.want(owner.post(failedPage, owner.form("action", "retry", "memory", "2G")), http.StatusSeeOther)
	owner.await(failedPage, ">Waiting<", `id="why"`, "1 CPU, 2 GiB")
	owner.await("/queues", "<b>25%</b>", `<td class="num">25%</td><td></td>`, `<td class="num">25%</td>`+"\n")
	admin.want(admin.post("/nodes/n1", admin.form("action", "resume")), http.StatusSeeOther)
	owner.want(owner.post(runningPage, owner.form("action", "kill", "reason", "wrong day")), http.StatusSeeOther)
	owner.await(runningPage, ">Killed<", "by etl: wrong day")

	t.Log("sessions")
	stranger := c.visitor(owner.base)
	stranger.want(stranger.get(failedPage), http.StatusUnauthorized, `name="next" value="`+failedPage+`"`, "!img src=x", "!s1")
	stranger.want(stranger.post("/login", url.Values{"token": {"jt_wrong"}}), http.StatusBadRequest, `role="alert"`)
	stranger.want(stranger.post("/login", url.Values{"token": {etl}}, "Sec-Fetch-Site", "cross-site"), http.StatusForbidden)
	for next, want := range map[string]string{"/jobs?state=failed": "/jobs?state=failed", "//example.com": "/", `/\example.com`: "/", "https://example.com/": "/"} {
		login := stranger.post("/login", url.Values{"token": {" " + etl + "\r\n"}, "next": {next}})
		if cookie := login.header.Get("Set-Cookie"); login.header.Get("Location") != want || !regexp.MustCompile(`^__Host-.*HttpOnly; Secure; SameSite=Lax$`).MatchString(cookie) || strings.Contains(cookie, etl) {
			t.Errorf("a login towards %s gave %v", next, login.header)
		}
	}
	stranger.want(stranger.post("/logout", stranger.form()), http.StatusSeeOther)
	stranger.want(stranger.get("/"), http.StatusUnauthorized)
	owner = c.logIn(server, etl)
	must(c.admin.RevokeTokens(t.Context(), &api.RevokeTokensRequest{User: "etl"}))
	owner.want(owner.get("/"), http.StatusUnauthorized, "revoked")
}

func TestPagesOutliveServersAndSayWhenTheyAreStale(t *testing.T) {
	t.Parallel()
	c := start(t, devcluster.Config{Servers: 3, Nodes: 1, Secure: true})
	job, f := "/jobs/"+c.submit(c.ClientConfig().Token, shell("sleeper", "sleep 600")), c.front()
	flow := "/jobs/" + c.submit(c.ClientConfig().Token, chain(2))
	c.schedule(c.ClientConfig().Token, &api.ScheduleSpec{Name: "yearly", Timing: yearly(), Job: shell("", "true")})
	link := strings.TrimPrefix(f.Link(), f.URL())
	developer, neighbour := c.visitor(f.URL()), c.visitor(f.URL())
	neighbour.want(neighbour.get("/login?code=guess"), http.StatusOK, "Log in to")
	developer.want(developer.get(link), http.StatusSeeOther)
	neighbour.want(neighbour.get(link), http.StatusOK, "works only once")
	neighbour.want(neighbour.get("/"), http.StatusUnauthorized)
	developer.await(job, ">Running<", `id="server">s1<`)

	t.Log("a pass carries a session from one server's page to another server, and is no cookie")
	first, second := c.logIn(c.Servers[0], c.ClientConfig().Token), c.visitor("https://"+c.Servers[1].Address)
	pass := url.Values{"pass": {first.find("/", `data-pass="([^"]+)"`)}}
	name := first.http.Jar.Cookies(must(url.Parse(first.base)))[0].Name
	second.want(second.get("/", "Cookie", name+"="+pass.Get("pass")), http.StatusUnauthorized)
	second.want(second.post("/login", pass, "Origin", "https://example.com"), http.StatusBadRequest)
	second.want(second.post("/login", pass, "Origin", first.base), http.StatusSeeOther)
	second.await(job, ">Running<")
	var started uint64
	for _, server := range must(c.admin.Status(t.Context(), &api.GetStatusRequest{})).Servers {
		started = max(started, server.AppliedIndex)
	}

	// A follower hears of a commit a little after the leader, and the last server will show only what it has heard.
	last := c.ClientConfig()
	last.Servers, last.Pinned = []string{c.Servers[2].Address}, true
	lastServer := must(client.New(last))
	defer lastServer.Close()
	for must(lastServer.Server(t.Context())).Server.AppliedIndex < started {
		time.Sleep(10 * time.Millisecond)
	}

	c.Servers[0].Kill()
	developer.await("/cluster", ">Unreachable<", ">Leader<", "leads term", `!class="stale"`)
	c.Servers[1].Kill()
	for _, path := range append(pages, job, flow, "/schedules/yearly") {
		developer.await(path, "No quorum.", "bring back s", `class="stale"`, `id="server">s3<`)
	}
	developer.await(job, ">Running<", "Timeline", "!Kill the job")
	developer.await("/schedules/yearly", ">Active<", "!Run now")
	if err := c.Servers[0].Start(); err != nil {
		t.Fatal(err)
	}
	developer.await(job, "Kill the job", `!class="stale"`)
}

func TestAnInsecureClusterHasNoLogin(t *testing.T) {
	t.Parallel()
	c := start(t, devcluster.Config{Servers: 1, ServerFlags: []string{"--web-url", "https://jobs.example.com/"}})
	spec := shell("huge", "true")
	spec.WaitForNode, spec.Array = true, &api.Array{Ranges: []*api.Array_Range{{First: 1, Last: 100_000}}}
	id, v := c.submit("", spec), c.visitor("http://"+c.Servers[0].Address)
	if got := c.job(id).TrackingUrl; got != "https://jobs.example.com/jobs/"+id {
		t.Errorf("the tracking URL is %s", got)
	}
	v.await("/nodes", "No nodes yet", "No login")
	v.await("/jobs/"+id, "100,000 waiting")
	for range 50 {
		spec.Name = "later"
		c.submit("", spec)
	}
	v.await("/jobs", "!huge")
	v.await(v.find("/jobs", `rel="next" href="([^"]+)"`), "huge", "!later")
	v.want(v.post("/jobs/"+id, url.Values{"action": {"kill"}}, "Sec-Fetch-Site", "cross-site"), http.StatusForbidden)
	v.want(v.post("/jobs/"+id, url.Values{"action": {"kill"}}), http.StatusSeeOther)
	v.await("/jobs/"+id, ">Killed<")
}
