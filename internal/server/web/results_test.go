package web_test

import (
	"html"
	"net/http"
	"strings"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/server/devcluster"
)

func TestResultsAreListedAndDownloaded(t *testing.T) {
	t.Parallel()
	c := start(t, devcluster.Config{Servers: 1, Nodes: 1, Secure: true})
	token := c.token("etl", api.Token_USER)
	spec := shell("leaves", `printf '<script>%s' $JOBTRACKER_TASK_INDEX >'<b>?#%.html'; for i in $(seq 10 48); do : >file$i; done; mkfifo pipe`)
	spec.Outputs, spec.Array = []string{"*.html"}, &api.Array{Ranges: []*api.Array_Range{{First: 1, Last: 2}}}
	id := c.submit(token, spec)
	owner, page := c.logIn(c.Servers[0], token), "/jobs/"+id

	first := owner.await(page, "80 files (18 B) kept", "!on the way")
	owner.want(first, http.StatusOK, "<dd>*.html</dd>", ">&lt;b&gt;?#%.html</a>", "!<b>?", "1 skipped, such as pipe", "/1/file48", "/2/file17", "!/2/file18")
	next := html.UnescapeString(owner.find(page, `rel="next" href="([^"#]+)`))
	owner.want(owner.get(page+next), http.StatusOK, "!/1/file48", "!/2/file17", "/2/file18", "/2/file48", `!rel="next"`)
	owner.want(owner.get(page+"?task=x"), http.StatusOK, "is not a task&#39;s index")

	link := html.UnescapeString(owner.find(page+"?task=2", `href="(/results/[^"]+html)"`))
	file := owner.want(owner.get(link), http.StatusOK)
	if file.body != "<script>2" || !strings.HasPrefix(file.header.Get("Content-Disposition"), "attachment;") || file.header.Get("Content-Type") != "application/octet-stream" {
		t.Errorf("the download is %q, with %v", file.body, file.header)
	}
	owner.want(owner.get(link, "Range", "bytes=7-"), http.StatusPartialContent, ">2", "!script")
	owner.want(owner.get("/results/"+id+"/2/none"), http.StatusNotFound, "has no result")

	other := c.logIn(c.Servers[0], c.token("analyst", api.Token_USER))
	other.want(other.get(page), http.StatusOK, "may read its results", "!file10", "!pipe</td>")
	other.want(other.get(link), http.StatusForbidden, "!<script>2")
	stranger := c.visitor(owner.base)
	stranger.want(stranger.get(link), http.StatusUnauthorized, "!<script>2")
}
