package web

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"embed"
	"fmt"
	"html/template"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/terminal"
)

//go:embed templates static
var files embed.FS

// templates are parsed at the first visit, since every command of the binary would pay for it at start.
var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(formats()).ParseFS(files, "templates/*.html"))
})

// assetVersion goes into the URLs of static files, so that browsers may keep them.
var assetVersion = sync.OnceValue(func() string {
	sum := sha256.New()
	entries, _ := files.ReadDir("static") // Embedded files cannot fail to be read.
	for _, entry := range entries {
		content, _ := files.ReadFile("static/" + entry.Name())
		sum.Write(content)
	}
	return fmt.Sprintf("%x", sum.Sum(nil)[:6])
})

func serveStatic(w http.ResponseWriter, r *http.Request) {
	protect(w.Header(), nil)
	content, err := files.ReadFile("static/" + r.PathValue("file"))
	if err != nil {
		http.NotFound(w, r)
		return
	}
	if r.URL.RawQuery == assetVersion() {
		w.Header().Set("Cache-Control", "max-age=31536000, immutable")
	}
	http.ServeContent(w, r, r.PathValue("file"), time.Time{}, bytes.NewReader(content))
}

// page is what every template gets. A handler sets the first three fields.
type page struct {
	Title, Section string
	Body           any

	Live bool
	// Server is empty until the visitor is let in.
	Server, Version     string
	Others              []string
	Caller              *api.Token
	CSRF, Transfer, URL string
	Stale               *staleness
}

// staleness says why a page shows this server's own copy of the state.
type staleness struct {
	Headline, Advice string
	// Since is when this server lost its leader, or zero if it knows one or never did.
	Since time.Time
}

// show answers with a page that keeps itself up to date.
func (v *visit) show(name, title, section string, body any) error {
	p := page{Title: title, Section: section, Body: body, Live: true}
	if v.stale {
		v.status = nil
		status, err := v.clusterStatus()
		if err != nil {
			return err
		}
		p.Stale = explainStaleness(status.Servers)
		p.Stale.Since = v.History.leaderlessSince()
	}
	v.render(http.StatusOK, name, p)
	return nil
}

func explainStaleness(servers []*api.Server) *staleness {
	var voters int
	var silent []string
	for _, server := range servers {
		if server.Voter {
			voters++
			if server.State == "unreachable" {
				silent = append(silent, server.Name)
			}
		}
	}
	switch answering, needed := voters-len(silent), voters/2+1; {
	case voters == 0:
		return &staleness{Headline: "No quorum.", Advice: "This server has not formed or joined a cluster yet. Start the other servers."}
	case answering < needed:
		return &staleness{Headline: "No quorum.", Advice: fmt.Sprintf("It takes %d of the %d servers; bring back %s. Running tasks carry on.", needed, voters, strings.Join(silent, " or "))}
	}
	return &staleness{Headline: "No leader answers.", Advice: "Enough servers are up to elect one."}
}

func (v *visit) showProblem(err error) {
	status := statusOf(err)
	if status == http.StatusUnauthorized {
		v.w.Header().Set("WWW-Authenticate", `Bearer realm="jobtracker"`)
		v.showLogin(status, messageOf(err))
		return
	}
	title := map[int]string{
		http.StatusForbidden: "Not allowed", http.StatusNotFound: "Not found", http.StatusBadRequest: "That cannot be read",
		http.StatusConflict: "That cannot be done now", http.StatusServiceUnavailable: "The cluster did not answer",
	}[status]
	live := v.r.Method == http.MethodGet && status == http.StatusServiceUnavailable
	v.render(status, "problem", page{Title: title, Live: live, Body: struct{ Message, Back string }{messageOf(err), v.nextPage("/jobs")}})
}

func (v *visit) render(status int, name string, p page) {
	p.Server, p.Version, p.Others = v.self.GetServer().GetName(), v.self.GetServer().GetVersion(), v.otherServers()
	p.Caller, p.CSRF, p.Transfer, p.URL = v.caller, v.session.CSRF, v.transfer(), v.r.URL.RequestURI()
	var html strings.Builder
	if err := templates().ExecuteTemplate(&html, name+".html", p); err != nil {
		v.Log.Error("a page cannot be rendered", "page", name, "error", err)
		http.Error(v.w, "this page cannot be rendered; the server's log says why", http.StatusInternalServerError)
		return
	}
	v.w.Header().Set("Content-Type", "text/html; charset=utf-8")
	var out io.Writer = v.w
	// Only updates are compressed. No other site can ask for one, and so learn the page's secrets from its size.
	if v.r.Header.Get("Jobtracker-Update") != "" && strings.Contains(v.r.Header.Get("Accept-Encoding"), "gzip") {
		v.w.Header().Set("Content-Encoding", "gzip")
		packer, _ := gzip.NewWriterLevel(v.w, gzip.BestSpeed) // The level is valid.
		defer packer.Close()
		out = packer
	}
	v.beginWrite()
	v.w.WriteHeader(status)
	// Control characters and changes of direction in users' text are spelled out, as in the terminal.
	_, _ = io.WriteString(out, terminal.Lines(html.String())) // The visitor has gone.
}
