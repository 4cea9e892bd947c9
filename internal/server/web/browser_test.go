//go:build browser

package web_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/server/devcluster"
)

type browser struct {
	t   *testing.T
	ctx context.Context
}

func openBrowser(t *testing.T, more ...chromedp.ExecAllocatorOption) *browser {
	path, err := exec.LookPath("chromium")
	for _, name := range []string{"chromium-browser", "google-chrome"} {
		if err != nil {
			path, err = exec.LookPath(name)
		}
	}
	if err != nil {
		t.Fatal("these tests need chromium on PATH")
	}
	options := append(more, chromedp.ExecPath(path), chromedp.WSURLReadTimeout(timeout), chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	for _, flag := range strings.Fields("headless hide-scrollbars disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync disable-dev-shm-usage") {
		options = append(options, chromedp.Flag(flag, true))
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*timeout)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	b := &browser{t, ctx}
	b.do(chromedp.EmulateViewport(1280, 800))
	return b
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	if err := chromedp.Do(b.ctx, steps...); err != nil {
		b.t.Fatal(err)
	}
}

func (b *browser) run(script string) {
	b.t.Helper()
	if _, err := chromedp.Run(b.ctx, chromedp.Evaluate[bool](script+"; true")); err != nil {
		b.t.Fatal(err)
	}
}

// await waits, across page loads, until an expression is true.
func (b *browser) await(expression string) {
	b.t.Helper()
	for deadline := time.Now().Add(timeout); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		if holds, _ := chromedp.Run(b.ctx, chromedp.Evaluate[bool](`document.readyState === "complete" && Boolean(`+expression+")")); holds {
			return
		}
	}
	text, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("location.href + '\\n' + document.body.innerText"))
	b.t.Fatalf("never true: %s\n%s %v", expression, text, err)
}

func (b *browser) awaitText(selector, text string) {
	b.t.Helper()
	b.await(fmt.Sprintf("document.querySelector(%q)?.innerText.includes(%q)", selector, text))
}

// press works a control by keyboard.
func (b *browser) press(selector string) {
	b.t.Helper()
	b.await(fmt.Sprintf("(control => (control.focus(), control === document.activeElement))(document.querySelector(%q))", selector))
	b.do(chromedp.KeyEvent("\r"))
}

func (b *browser) logIn(token string) {
	b.t.Helper()
	b.awaitText("h1", "Log in")
	b.run(fmt.Sprintf("document.querySelector('[name=token]').value = %q", token))
	b.press("[name=token]")
}

func TestBrowserFollowsAJobThroughTheDeathOfItsServer(t *testing.T) {
	c := start(t, devcluster.Config{Servers: 3, Nodes: 1, Secure: true})
	etl, feed := c.token("etl", api.Token_USER), filepath.Join(t.TempDir(), "feed")
	say := func(line string) {
		file := must(os.OpenFile(feed, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600))
		defer file.Close()
		must(file.WriteString(line + "\n"))
	}
	say("first")
	spec := shell("watched", "tail -f "+feed)
	spec.Hold = true
	id, leader := c.submit(etl, spec), must(c.Leader(t.Context()))

	b := openBrowser(t, chromedp.IgnoreCertErrors)
	b.do(chromedp.Navigate(c.job(id).TrackingUrl))
	b.logIn(etl)
	b.awaitText("#state", "Held")
	b.press("#hold button")
	b.awaitText("#log-text", "first")

	t.Log("updates keep what is being typed")
	b.press("#kill summary")
	b.do(chromedp.KeyEvent("\tenough"))
	say("<b>second</b>")
	b.awaitText("#log-text", "<b>second</b>")
	b.await(`document.activeElement.value === "enough" && document.querySelector("#kill").open`)

	t.Log("the leader dies, and it is the server of this page")
	b.do(chromedp.Navigate("https://" + leader.Address + "/jobs/" + id))
	b.awaitText("#server", leader.Name)
	// Cookies do not tell ports apart, but the next server of a real cluster is another host.
	b.do(forgetCookies())
	leader.Kill()
	say("third")
	b.awaitText("#log-text", "third")
	b.await(fmt.Sprintf(`location.host !== %q && document.querySelector("#kill")`, leader.Address))

	t.Log("a viewer is refused")
	page := must(chromedp.Run(b.ctx, chromedp.Location()))
	b.press("#logout")
	b.logIn(c.token("analyst", api.Token_VIEWER))
	b.awaitText(".who", "viewer")
	b.do(chromedp.Navigate(page))
	b.awaitText("#actions", "not change it")
	b.run(`const form = document.querySelector("#logout").form; form.action = location.pathname; form.insertAdjacentHTML("beforeend", "<input name=action value=kill>"); form.submit()`)
	b.awaitText("#problem", "Not allowed")
	if job := c.job(id); job.State != api.Job_RUNNING || job.Ending != api.Job_STATE_UNSPECIFIED {
		t.Fatalf("a viewer changed %v", job)
	}

	t.Log("the owner kills the job")
	b.press("#logout")
	b.logIn(etl)
	b.awaitText(".who", "etl")
	b.do(chromedp.Navigate(page))
	b.press("#kill summary")
	b.press("#kill button")
	b.awaitText("#state", "Killed")
}
