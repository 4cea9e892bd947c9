package deploy

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/test/clustertest"
)

func TestAClusterServesEveryMetricThatIsNamed(t *testing.T) {
	cluster := clustertest.Start(t, devcluster.Config{Servers: 3, Nodes: 1, Secure: true})
	jobtracker(t, cluster.Environ(), "run", "--", "true")
	// Troubles have a series only while there is one, as with a schedule whose user is revoked.
	jobtracker(t, cluster.Environ(), "token", "create", "--user", "etl")
	jobtracker(t, cluster.Environ(), "schedule", "create", "yearly", "--cron", "@yearly", "--", "true")
	jobtracker(t, cluster.Environ(), "schedule", "transfer", "yearly", "etl")
	jobtracker(t, cluster.Environ(), "token", "revoke", "--user", "etl")
	config, authorities := cluster.ClientConfig(), x509.NewCertPool()
	authorities.AppendCertsFromPEM([]byte(contents(t, config.CAFile)))
	prometheus := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: authorities}, DisableKeepAlives: true}}
	var served strings.Builder
	for _, address := range cluster.Addresses() {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://"+address+"/metrics", nil)
		check(t, err)
		request.Header.Set("Authorization", "Bearer "+config.Token)
		response, err := prometheus.Do(request)
		check(t, err)
		_, err = io.Copy(&served, response.Body)
		check(t, err)
		check(t, response.Body.Close())
	}
	for _, file := range []string{"monitoring/alerts.yaml", "monitoring/dashboard.json"} {
		uses := regexp.MustCompile(`(jobtracker_\w+)(?:\{[^}]*(state="\w+"))?`).FindAllStringSubmatch(strings.ReplaceAll(contents(t, file), `\"`, `"`), -1)
		if len(uses) < 10 {
			t.Errorf("found only %d metrics in %s", len(uses), file)
		}
		for _, use := range uses {
			if !regexp.MustCompile(`(?m)^` + use[1] + `\b.*` + use[2]).MatchString(served.String()) {
				t.Errorf("%s names %s %s, which no server serves", file, use[1], use[2])
			}
		}
	}
}

func TestEveryAlertHasItsRunbook(t *testing.T) {
	alerts, runbook := contents(t, "monitoring/alerts.yaml"), contents(t, "../docs/operations.md")
	headings := regexp.MustCompile(`(?m)^ +runbook: (.*)`).FindAllStringSubmatch(alerts, -1)
	if len(headings) != strings.Count(alerts, "- alert:") {
		t.Errorf("only %d alerts name a runbook", len(headings))
	}
	for _, heading := range headings {
		if !strings.Contains(runbook, "\n## "+heading[1]+"\n") {
			t.Errorf("docs/operations.md has no heading %q", heading[1])
		}
	}
}
