package web_test

import (
	"fmt"
	"html"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/server/devcluster"
)

// step takes needs such as "load", "load:failure" and "load:any".
func step(name, script string, needs ...string) *api.Step {
	s := &api.Step{Name: name, Spec: shell("", script)}
	for _, need := range needs {
		other, condition, _ := strings.Cut(need, ":")
		s.Needs = append(s.Needs, &api.Need{Step: other, Condition: api.Dependency_Condition(api.Dependency_Condition_value[strings.ToUpper(condition)])})
	}
	return s
}

func workflow(name string, steps ...*api.Step) *api.JobSpec {
	return &api.JobSpec{Name: name, Kind: &api.JobSpec_Workflow{Workflow: &api.Workflow{Steps: steps}}}
}

// pipeline has a step "load" that fails until a file exists, and a step "watch" that runs until it is killed.
func pipeline(name, mended string) *api.JobSpec {
	extract := step("extract", "echo read 3 rows; echo a,b >rows.csv")
	extract.Spec.Outputs = []string{"rows.csv"}
	spec := workflow(name, extract,
		step("load", `test -e `+mended+` || { seq 20 >&2; echo "$COMPLAINT" >&2; exit 3; }`, "extract"), step("watch", "sleep 600", "extract"),
		step("report", "true", "load"), step("alert", "echo paged about rows", "load:failure"), step("tidy", "true", "report:any", "watch:any"))
	spec.Env = map[string]string{"COMPLAINT": "no such table </pre>" + markup}
	return spec
}

// fanOut is held, so that none of its steps runs.
func fanOut(width int) *api.JobSpec {
	steps, parts := []*api.Step{step("split", "true")}, []string(nil)
	for i := range width {
		parts = append(parts, fmt.Sprintf("part-%03d", i))
		steps = append(steps, step(parts[i], "true", "split"))
	}
	spec := workflow("fan-out", append(steps, step("join", "true", parts...))...)
	spec.Hold = true
	return spec
}

func chain(length int) *api.JobSpec {
	steps := []*api.Step{step("link-1", "true")}
	for i := 2; i <= length; i++ {
		steps = append(steps, step(fmt.Sprint("link-", i), "true", fmt.Sprint("link-", i-1)))
	}
	spec := workflow("chain", steps...)
	spec.Hold = true
	return spec
}

func TestPagesOfWorkflowsAndSchedules(t *testing.T) {
	t.Parallel()
	shared := start(t, devcluster.Config{Servers: 1, Nodes: 1, Secure: true})
	// Each case has users of its own.
	for name, check := range map[string]func(*testing.T, *cluster){
		"a workflow": checkWorkflow, "large workflows": checkLargeWorkflows, "a search of steps' logs": checkSearchOfSteps, "skipped jobs": checkSkippedJobs,
		"a schedule": checkSchedule, "many schedules and slots": checkPagesOfSchedules,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			check(t, &cluster{shared.Cluster, t, shared.admin})
		})
	}
}

// user makes one, and logs them in.
func (c *cluster) user(name string) (token string, v *visitor) {
	token = c.token(name, api.Token_USER)
	return token, c.logIn(c.Servers[0], token)
}

func checkWorkflow(t *testing.T, c *cluster) {
	token, owner := c.user("etl")
	_, other := c.user("analyst")
	mended := filepath.Join(t.TempDir(), "mended")
	id := c.submit(token, pipeline(markup, mended))
	page := "/jobs/" + id
	pageOf := func(step string) string { return "/jobs/" + c.job(id+"/"+step).Id }
	box := func(tone, step string) string { return `<a class="box ` + tone + `" href="` + pageOf(step) + `"` }

	t.Log("the graph, and the step that failed")
	owner.await(page, box("good", "extract"), box("bad", "load"), box("busy", "watch"), box("skipped", "report"), box("good", "alert"), box("warn", "tidy"),
		`class="need on-success"`, `class="need on-failure"`, `class="need on-any"`, "6 steps in 4 levels", "!ZgotmplZ", "! style=", "!<img src=x",
		`id="failure-load"`, "exited with status 3", "…\n10\n", "!\n9\n", "no such table &lt;/pre&gt;&lt;img", `href="`+pageOf("extract")+`#results"`, "!is a workflow")
	log := html.UnescapeString(owner.find(page, `href="(/logs/[^"]+)"`))
	owner.want(owner.get(log), http.StatusOK, "1\n2\n", markup)
	other.want(other.get(page), http.StatusOK, `id="failure-load"`, "not change it", "!no such table", "!/logs/", "!log-search")
	other.want(other.get(page+"/logs?grep=table"), http.StatusForbidden, "!no such table")
	other.want(other.post(page, other.form("action", "retry")), http.StatusForbidden)
	owner.want(owner.get(page+"?steps=skipped"), http.StatusOK, `id="step-report"`, `!id="step-load"`)
	owner.want(owner.get(page+"?steps=results"), http.StatusOK, `id="step-extract"`, `!id="step-load"`)

	t.Log("a step's page")
	owner.want(owner.get(pageOf("report")), http.StatusOK, `href="`+page+`"`, `href="`+pageOf("load")+`"`, `href="`+pageOf("tidy")+`"`,
		"on success", "on any end", ">Skipped<", "!>Killed<", "!Retry", "!<img src=x")
	owner.want(owner.get(pageOf("load")), http.StatusOK, "Retry the step", "Failures by cause")
	owner.want(owner.get(pageOf("report")+"/logs"), http.StatusOK, "No line matches")

	t.Log("lists")
	owner.want(owner.get("/jobs?user=etl"), http.StatusOK, page, "2 / 6 steps", "1 step failed, and others", "!"+pageOf("load"), "steps=show")
	owner.want(owner.get("/jobs?user=etl&steps=show"), http.StatusOK, page, pageOf("load"), ">Skipped<", "!<img src=x")
	owner.want(owner.get("/jobs?user=etl&state=failed"), http.StatusOK, "!"+page, pageOf("load"))
	owner.want(owner.get("/"), http.StatusOK, "!"+pageOf("report"), "!<img src=x")

	t.Log("retry while a branch runs, hold and kill")
	owner.want(owner.post(page, owner.form("action", "hold")), http.StatusSeeOther)
	owner.await(page+"?steps=held", `id="step-tidy"`, "Release", "Retry the workflow", "Kill the workflow")
	owner.want(owner.post(page, owner.form("action", "release")), http.StatusSeeOther)
	if err := os.WriteFile(mended, nil, 0o644); err != nil {
		t.Fatal(err)
	}
	owner.want(owner.post(page, owner.form("action", "retry")), http.StatusSeeOther)
	owner.await(page, box("good", "load"), box("good", "report"), box("busy", "watch"), "!failure-load", "!Retry the workflow")
	owner.want(owner.post(page, owner.form("action", "kill", "reason", markup)), http.StatusSeeOther)
	owner.await(page, box("plain", "watch"), "by etl: &lt;img", "Retry the workflow", "!Kill the workflow", "!<img src=x")
}

func checkLargeWorkflows(t *testing.T, c *cluster) {
	token, owner := c.user("planner")
	rows := func(a answer) int { return strings.Count(a.body, `<tr id="step-`) }
	id := c.submit(token, fanOut(500))
	page := "/jobs/" + id
	must(c.admin.Kill(t.Context(), &api.KillJobsRequest{Ids: []string{id + "/part-499"}}))
	first := owner.want(owner.get(page), http.StatusOK, "502 steps in 3 levels", `id="step-part-499"`, "490 more steps", "490 held", `id="step-join"`, "and 497 more", `!id="graph"`)
	level := owner.want(owner.get(page+"?level=2&page=5"), http.StatusOK, `id="step-part-400"`, `rel="prev"`, `!rel="next"`, `!id="step-join"`)
	named := owner.want(owner.get(page+"?step=PART-01&page=99"), http.StatusOK, `id="step-part-019"`)
	if rows(first) != 12 || rows(level) != 100 || rows(named) != 10 {
		t.Errorf("the tables have %d, %d and %d steps", rows(first), rows(level), rows(named))
	}
	owner.want(owner.get(page+"?level=x&step=%ff"+url.QueryEscape(`">`+markup)), http.StatusOK, "No step matches", "!<img src=x")
	owner.want(owner.get("/jobs/"+c.job(id+"/join").Id), http.StatusOK, ">part-499<", "and 480 more steps")

	page = "/jobs/" + c.submit(token, chain(101))
	next := html.UnescapeString(owner.find(page, `rel="next" href="([^"#]+)`))
	owner.want(owner.get(next), http.StatusOK, "101 steps in 101 levels", `id="step-link-101"`, `!id="step-link-100"`)
}

func checkSearchOfSteps(t *testing.T, c *cluster) {
	token, owner := c.user("reader")
	id := c.submit(token, workflow("talk", step("first", "echo 7"), step("long", "seq 50000", "first"), step("never", "echo 7", "long:failure"), step("last", "echo 7", "long")))
	owner.await("/jobs/"+id, `id="state"><span class="state good"`, "!Retry")
	search := owner.find("/jobs/"+id, `id="log-search" action="([^"]+)"`)
	owner.want(owner.get(search+"?grep=^7$"), http.StatusOK, ">first</a>", ">long</a>", ">last</a>", "!never")
	var all strings.Builder
	pages := 0
	for next := search + "?grep=."; next != ""; pages++ {
		body := owner.want(owner.get(next), http.StatusOK).body
		all.WriteString(body)
		_, link, _ := strings.Cut(body, `rel="next" href="`)
		link, _, _ = strings.Cut(link, `"`)
		next = html.UnescapeString(link)
	}
	if text := all.String(); pages < 2 || strings.Count(text, ">first</a>") != 1 || strings.Count(text, "\n50000\n") != 1 || strings.Count(text, ">last</a>") != 1 {
		t.Errorf("%d pages do not have each log once", pages)
	}
	owner.want(owner.get(search+"?from=none"), http.StatusBadRequest, "has no step")
	owner.want(owner.get(search+"?grep=("), http.StatusBadRequest, "missing closing")
}

func checkSkippedJobs(t *testing.T, c *cluster) {
	token, owner := c.user("chainer")
	mended := filepath.Join(t.TempDir(), "mended")
	first, later := c.submit(token, shell("first", "test -e "+mended)), shell("later", "true")
	later.After = []*api.Dependency{{JobId: first}}
	page := "/jobs/" + c.submit(token, later)
	owner.await(page, ">Skipped<", "!>Killed<")
	if err := os.WriteFile(mended, nil, 0o644); err != nil {
		t.Fatal(err)
	}
	owner.want(owner.post("/jobs/"+first, owner.form("action", "retry", "dependents", "on")), http.StatusSeeOther)
	owner.await(page, `id="state"><span class="state good"`)
}
