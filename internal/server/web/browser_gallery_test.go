//go:build browser

package web_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/test/clustertest"
)

func forgetCookies() chromedp.Action[chromedp.Void] {
	return chromedp.Func(func(ctx context.Context, t *chromedp.Target) error {
		_, err := cdp.Call(ctx, t, network.ClearBrowserCookies, cdp.Empty{})
		return err
	})
}

func colourScheme(scheme string) chromedp.Action[chromedp.Void] {
	return chromedp.Func(func(ctx context.Context, t *chromedp.Target) error {
		_, err := cdp.Call(ctx, t, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}})
		return err
	})
}

// inspect checks that the page that is open fits each window, and keeps its pictures if they are asked for.
func (b *browser) inspect(name string) {
	b.t.Helper()
	for _, look := range []struct {
		name, scheme string
		width        int64
	}{{"narrow", "light", 320}, {"dark", "dark", 1280}, {"light", "light", 1280}} {
		b.do(colourScheme(look.scheme), chromedp.EmulateViewport(look.width, 640))
		if dir := os.Getenv("SCREENSHOTS"); dir != "" {
			if err := os.WriteFile(filepath.Join(dir, name+"-"+look.name+".png"), must(chromedp.Run(b.ctx, chromedp.FullScreenshot(100))), 0o644); err != nil {
				b.t.Fatal(err)
			}
		}
		if width := must(chromedp.Run(b.ctx, chromedp.Evaluate[int64]("document.documentElement.scrollWidth"))); width > look.width {
			b.t.Errorf("%s is %d pixels wide in a window of %d", name, width, look.width)
		}
	}
}

// busyMorning gives the cluster work of every kind. Its jobs are numbered from 1.
const busyMorning = `set -e
jobtracker queue apply -f "$QUEUES"
etl=$(jobtracker token create --user etl); analyst=$(jobtracker token create --user analyst)
jobtracker node drain n4 --reason "new disks" --no-wait
export JOBTRACKER_TOKEN=$etl
jobtracker submit --name export-orders --queue nightly -- sh -c 'echo exported 18204 rows'
jobtracker submit --name load-warehouse --queue nightly -- sh -c 'echo "connect to warehouse:5432: connection refused" >&2; exit 2'
jobtracker submit --name resize-images --queue backfill --memory 1G --array 1-36 --max-parallel 5 -- sh -c '
  sleep $((JOBTRACKER_TASK_INDEX % 2 + 1))
  case $JOBTRACKER_TASK_INDEX in 7|19|26) echo "OSError: img-$JOBTRACKER_TASK_INDEX.tiff is truncated" >&2; exit 1;; 30) kill -KILL $$;; esac'
mkdir clicks; for i in $(seq 10 25); do echo "page$i" >clicks/$i; done; echo slow >clicks/16
jobtracker streaming -D mapreduce.job.name=sessionize-clicks -D mapreduce.job.queuename=nightly -D mapreduce.map.speculative=false -background \
  -input clicks -output sessions -numReduceTasks 2 -reducer 'uniq -c' -mapper 'sh -c "read page; sleep 1; echo reporter:counter:Clicks,Sessions,1284 >&2
  while [ $page = slow ]; do echo waiting for the geo-IP service >&2; sleep 5; done; echo $page"'
jobtracker submit --name publish-report --queue nightly --after 4 -- true
export JOBTRACKER_TOKEN=$analyst
jobtracker submit --name parameter-sweep --queue research --memory 3G --array 1-100000 --max-parallel 3 -- sleep 4
jobtracker submit --name train-ranker --queue research --cpus 4 --memory 12G -- sleep 600
jobtracker submit --name seed-search --application --cpus 0.5 -- "$SEARCH" -limit 20 sh -c '
  test $JOBTRACKER_TASK_INDEX -lt 5 || sleep 600; sleep 1; echo "seed $JOBTRACKER_TASK_INDEX diverged" >&2; exit 1'
jobtracker submit --name quick-search --application --cpus 0.5 -- "$SEARCH" sh -c 'sleep 1; test $JOBTRACKER_TASK_INDEX = 7'
`

func TestBrowserFitsEveryPageInItsWindow(t *testing.T) {
	search := filepath.Join(t.TempDir(), "search")
	if output, err := exec.Command("go", "build", "-buildvcs=false", "-o", search, "../../../examples/application").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	c := start(t, devcluster.Config{Servers: 3, Nodes: 4, Secure: true, NodeFlags: []string{"--label", "zone=east", "--label", "disk=ssd"}})
	script := exec.CommandContext(t.Context(), "sh", "-c", busyMorning)
	script.Dir, script.Env = t.TempDir(), append(c.Environ(), "SEARCH="+search,
		"PATH="+filepath.Dir(clustertest.Binary(t))+":"+os.Getenv("PATH"), "QUEUES="+must(filepath.Abs("../../../examples/queues.yaml")))
	if output, err := script.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	b, f := openBrowser(t), c.front()
	b.do(chromedp.Navigate(f.URL()))
	b.inspect("login")
	b.do(chromedp.Navigate(f.Link()))
	b.awaitText("h1", "The cluster")
	if job := must(c.admin.Wait(t.Context(), "3", nil)); job.State != api.Job_FAILED {
		t.Fatalf("the array ended as %s", job.State)
	}
	for _, page := range []struct{ name, path, text string }{
		{"jobs", "/jobs", "train-ranker"}, {"array", "/jobs/3", "is truncated"}, {"streaming", "/jobs/4", "Straggler"}, {"waiting", "/jobs/5", "must succeed"},
		{"application", "/jobs/8", "5 failed"}, {"application-ended", "/jobs/9", "run 7 succeeded"},
		{"huge", "/jobs/6", "100,000 tasks"}, {"queues", "/queues", "backfill"}, {"nodes", "/nodes", "Drained"}, {"overview", "/", "load-warehouse"}, {"cluster", "/cluster", "leads term"},
		{"usage", "/usage?by=queue", "backfill"},
	} {
		b.do(chromedp.Navigate(f.URL() + page.path))
		b.awaitText("main", page.text)
		b.inspect(page.name)
	}
	c.Servers[0].Kill()
	c.Servers[1].Kill()
	b.awaitText("#staleness", "No quorum")
	b.inspect("stale")
}
