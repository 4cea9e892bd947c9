package web_test

import (
	"fmt"
	"html"
	"net/http"
	"net/url"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/test/clustertest"
)

func every(interval time.Duration) *api.Timing { return &api.Timing{Every: durationpb.New(interval)} }

// yearly is half a year away, so that no slot comes during a test.
func yearly() *api.Timing {
	return &api.Timing{Cron: fmt.Sprintf("30 4 1 %d *", time.Now().AddDate(0, 6, 0).Month()), TimeZone: "Asia/Kolkata"}
}

func (c *cluster) schedule(token string, specs ...*api.ScheduleSpec) {
	caller := c.client(token)
	defer caller.Close()
	for _, spec := range specs {
		must(caller.PutSchedule(c.t.Context(), &api.PutScheduleRequest{Spec: spec}))
	}
}

func checkSchedule(t *testing.T, c *cluster) {
	// In a URL, an unescaped + would be a space.
	const user = "etl+nightly@example.com"
	token, owner := c.user(user)
	_, other := c.user("outsider")
	admin, viewer := c.logIn(c.Servers[0], c.ClientConfig().Token), c.logIn(c.Servers[0], c.token(user, api.Token_VIEWER))
	owner.want(owner.get("/schedules"), http.StatusOK, "No schedules yet")
	flow := workflow(markup, step("wait", "sleep 600"), step("tidy", "echo '"+markup+"'", "wait:any"))
	flow.Env = map[string]string{"PASSWORD": "private"}
	c.schedule(token, &api.ScheduleSpec{Name: "v1.2-yearly", Timing: yearly(), Job: flow}, &api.ScheduleSpec{Name: "broken", Timing: every(time.Second), Job: shell("", "exit 1")})
	page := html.UnescapeString(owner.find("/schedules", `href="(/schedules/v1[^"]+)"`))
	broken := strings.Replace(page, "v1.2-yearly", "broken", 1)

	t.Log("the definition")
	for _, v := range []*visitor{owner, admin, viewer} {
		v.want(v.get(page), http.StatusOK, "-01 04:30:00 &#43;05:30", "skip: a slot makes no job", "PASSWORD=</span>(redacted)", "wait (on any end)", `class="need on-any"`,
			"No slot has come yet", "!private", "!<img src=x", "!ZgotmplZ", "! style=")
	}
	owner.want(owner.get("/schedules/v1.2-yearly"), http.StatusOK, ">Active<")
	owner.want(owner.get("/schedules/%ff?user=%ff"), http.StatusForbidden)
	owner.want(owner.get(page+"&page=x"), http.StatusBadRequest, "not a page token")

	t.Log("rights")
	other.want(other.get("/schedules"), http.StatusOK, "!yearly")
	other.want(other.get("/schedules?user="+url.QueryEscape(user)), http.StatusForbidden, "!yearly")
	other.want(other.get(page), http.StatusForbidden, "!sleep 600")
	other.want(other.get("/schedules/v1.2-yearly"), http.StatusNotFound)
	viewer.want(viewer.get(page), http.StatusOK, "not change it", "!Run now")
	for _, action := range []string{"pause", "resume", "run"} {
		other.want(other.post(page, other.form("action", action)), http.StatusForbidden)
		viewer.want(viewer.post(page, viewer.form("action", action)), http.StatusForbidden, "has the role viewer")
		owner.want(owner.post(page, url.Values{"action": {action}}), http.StatusForbidden)
		owner.want(owner.post(page, owner.form("action", action), "Sec-Fetch-Site", "same-site"), http.StatusForbidden)
	}
	owner.want(owner.post(page, owner.form("action", "delete")), http.StatusBadRequest, "use pause, resume or run")
	owner.want(owner.get(page), http.StatusOK, ">Active<", `!id="runs"`)

	t.Log("a run on request")
	run := owner.want(owner.post(page, owner.form("action", "run")), http.StatusSeeOther).header.Get("Location")
	if back := html.UnescapeString(owner.find(run, `From the schedule <a href="([^"]+)">v1.2-yearly</a>, on request at`)); back != page {
		t.Errorf("a run leads to %s", back)
	}
	other.want(other.get(run), http.StatusOK, "From the schedule v1.2-yearly,")
	owner.await(page, `id="runs"`, `href="`+run+`"`, ">Under way<")
	owner.want(owner.get("/jobs?schedule=v1.2-yearly"), http.StatusOK, run, "!>broken<")
	owner.want(owner.post(run, owner.form("action", "kill")), http.StatusSeeOther)

	t.Log("trouble")
	for _, v := range []*visitor{owner, admin} {
		v.await("/", "Schedules in trouble", "runs have failed", "<code>jobtracker schedule show ", "!<img src=x")
		v.await("/schedules?troubled=yes", ">broken</a>", "runs have failed", "!yearly", "!<img src=x")
	}
	other.want(other.get("/"), http.StatusOK, "!Schedules in trouble")
	owner.await(broken, `id="trouble-failing"`, ">Failed<")
	owner.want(owner.get(owner.find(broken, `(?s)id="slots".*?href="(/jobs/job[^"]+)"`)), http.StatusOK, "for the slot <time")

	t.Log("pause and resume")
	if to := admin.want(admin.post(broken, admin.form("action", "pause", "reason", markup, "next", broken)), http.StatusSeeOther).header.Get("Location"); to != broken {
		t.Errorf("a pause leads to %s", to)
	}
	owner.await(broken, `id="paused"><b>Paused by admin: &lt;img`, `<span class="note">Paused by admin: &lt;img`, "None while it is paused", "!<img src=x")
	owner.want(owner.get("/schedules"), http.StatusOK, ">Paused<", "Paused by admin: &lt;img", "!<img src=x")
	owner.want(owner.post(page, owner.form("action", "pause")), http.StatusSeeOther)
	if to := owner.post(page, owner.form("action", "resume", "next", page)).header.Get("Location"); to != page {
		t.Errorf("a resume leads to %s", to)
	}
	owner.want(owner.get(page), http.StatusOK, ">Active<")
}

func checkPagesOfSchedules(t *testing.T, c *cluster) {
	token, owner := c.user("collector")
	var specs []*api.ScheduleSpec
	for i := range 51 {
		held := shell("", "true")
		held.Hold = true
		specs = append(specs, &api.ScheduleSpec{Name: fmt.Sprintf("s%02d", i), Timing: yearly(), Overlap: api.ScheduleSpec_ALLOW, Job: held})
	}
	c.schedule(token, specs...)
	next := func(path string) string { return html.UnescapeString(owner.find(path, `rel="next" href="([^"#]+)`)) }
	owner.want(owner.get("/schedules"), http.StatusOK, ">s00<", ">s49<", "!>s50<")
	owner.want(owner.get(next("/schedules")), http.StatusOK, ">s50<", "!>s49<", ">First<", `!rel="next"`)

	must(c.admin.BackfillSchedule(t.Context(), &api.BackfillScheduleRequest{Name: "collector/s00", FromTime: timestamppb.New(time.Now().AddDate(-52, 0, 0)), Parallel: 52}))
	newest := owner.await("/schedules/s00", "10 of 52", ">backfill<")
	oldest := owner.want(owner.get(next("/schedules/s00")), http.StatusOK, ">Newest<", `!rel="next"`)
	if a, b := strings.Count(newest.body, `<tr id="slot-`), strings.Count(oldest.body, `<tr id="slot-`); a != 50 || b != 2 {
		t.Errorf("the pages have %d and %d slots", a, b)
	}
}

func TestPagesAtClusterVersion1(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	credentials := filepath.Join(dir, "cluster", "credentials")
	for _, argv := range [][]string{
		{"tar", "-xzf", "../../test/compat/testdata/saved-1.tar.gz", "-C", dir},
		{clustertest.Binary(t), "credentials", "renew", "--dir", credentials},
		{clustertest.Binary(t), "credentials", "admin-token", "--dir", credentials},
	} {
		if output, err := exec.Command(argv[0], argv[1:]...).CombinedOutput(); err != nil {
			t.Fatalf("%v: %v\n%s", argv, err, output)
		}
	}
	c := start(t, devcluster.Config{Dir: filepath.Dir(credentials), Servers: 1, Secure: true})
	admin := c.logIn(c.Servers[0], c.ClientConfig().Token)
	for _, path := range append(pages, admin.find("/jobs", `href="(/jobs/job[^"]+)"`)) {
		admin.await(path, `!class="stale"`)
	}
	admin.want(admin.get("/jobs?schedule=nightly"), http.StatusOK, "No job matches")
	admin.want(admin.get("/schedules"), http.StatusOK, "Schedules need the cluster’s upgrade", "cluster upgrade --finalize", "!No schedules yet")
	admin.want(admin.get("/schedules/nightly"), http.StatusConflict, "needs cluster version 2")
	admin.want(admin.post("/schedules/nightly", admin.form("action", "run")), http.StatusConflict, "needs cluster version 2")
}
