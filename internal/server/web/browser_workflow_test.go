//go:build browser

package web_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/server/devcluster"
)

// tangle has needs that pass over levels, and that would cross in the order in which they are given.
func tangle() *api.JobSpec {
	score := step("score", "true", "features", "train-the-ranking-model-on-last-week")
	score.Spec.Array = &api.Array{Ranges: []*api.Array_Range{{First: 1, Last: 4}}}
	return workflow("ranking", step("orders", "true"), step("clicks", "true"), step("users", "true"),
		step("clean-users", "true", "users"), step("sessions", "true", "clicks"), step("clean-orders", "true", "orders"),
		step("features", "true", "clean-users", "sessions"), step("revenue", "true", "clean-orders"), step("train-the-ranking-model-on-last-week", "true", "features"), score,
		step("publish", "true", "score", "revenue"), step("alert", "true", "orders:failure", "features:failure", "publish:failure"), step("tidy", "true", "publish:any", "users:any"))
}

func TestBrowserShowsWorkflowsAndSchedules(t *testing.T) {
	c := start(t, devcluster.Config{Servers: 1, Nodes: 1, Secure: true})
	etl, mended := c.token("etl", api.Token_USER), filepath.Join(t.TempDir(), "mended")
	c.schedule(etl,
		&api.ScheduleSpec{Name: "nightly", Timing: &api.Timing{Cron: "30 2 * * *", TimeZone: "Europe/Berlin"}, Job: pipeline("", mended)},
		&api.ScheduleSpec{Name: "poll-the-warehouse", Timing: every(3 * time.Second), Job: shell("", "echo connection refused >&2; exit 2")})
	tangled, wide, long := c.submit(etl, tangle()), c.submit(etl, fanOut(998)), c.submit(etl, chain(100))
	b, base := openBrowser(t, chromedp.IgnoreCertErrors), "https://"+c.Servers[0].Address

	t.Log("by keyboard, from a schedule to its run, and on to the step that failed")
	b.do(chromedp.Navigate(base + "/schedules/nightly"))
	b.logIn(etl)
	b.press("#run summary")
	b.press("#run button")
	b.awaitText("#failure-load", "no such table </pre>"+markup)
	b.awaitText("#step-alert", "Succeeded")
	b.inspect("workflow")
	run := must(chromedp.Run(b.ctx, chromedp.Location()))
	b.press(".graph .wide a.bad")
	b.awaitText("#workflow", "Step load of")
	b.inspect("step")
	b.press("#needed-by a")
	b.awaitText("#state", "Skipped")
	b.inspect("step-skipped")
	b.press("#schedule a")
	b.awaitText("#runs", "Running")
	b.inspect("schedule")

	t.Log("the graph follows a retry, and keeps the focus")
	b.do(chromedp.Navigate(run))
	b.run(`document.querySelector(".graph .wide a.bad").focus()`)
	if err := os.WriteFile(mended, nil, 0o644); err != nil {
		t.Fatal(err)
	}
	must(c.admin.Retry(t.Context(), &api.RetryJobRequest{Id: filepath.Base(run)}))
	b.await(`document.activeElement.matches(".box.good") && document.activeElement.title === "load" && !document.querySelector(".failure")`)
	b.press("#kill summary")
	b.press("#kill button")
	b.awaitText("#state", "Killed")

	for _, page := range []struct{ name, path, text string }{
		{"workflow-tangled", "/jobs/" + tangled, "there was none"}, {"workflow-wide", "/jobs/" + wide, "988 more steps"}, {"workflow-long", "/jobs/" + long, "link-100"},
		{"jobs-folded", "/jobs", "12 / 13 steps"}, {"schedules", "/schedules", "runs have failed"}, {"overview-troubled", "/", "Schedules in trouble"},
		{"schedule-failing", "/schedules/poll-the-warehouse", "runs have failed"},
	} {
		b.do(chromedp.Navigate(base + page.path))
		b.awaitText("main", page.text)
		b.inspect(page.name)
	}

	t.Log("pause and resume")
	b.press("#pause summary")
	b.do(chromedp.KeyEvent("\tthe warehouse is down\r"))
	b.awaitText("#paused", "the warehouse is down")
	b.awaitText("#slots", "slots, to")
	b.inspect("schedule-paused")
	b.press("#resume button")
	b.awaitText("#state", "Active")
}
