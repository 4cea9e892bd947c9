package compat

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// freeKeys are the objects whose keys are data, not field names.
var freeKeys = []string{"env", "labels", "counts", "counts_used", "settings", "submission_outcomes", "jobs"}

// fields lists the paths in a JSON value.
func fields(path string, value any) (paths []string) {
	switch value := value.(type) {
	case map[string]any:
		for name, inner := range value {
			paths = append(paths, path+"."+name)
			if _, isList := inner.([]any); isList || !slices.Contains(freeKeys, name) {
				paths = append(paths, fields(path+"."+name, inner)...)
			}
		}
	case []any:
		for _, item := range value {
			paths = append(paths, fields(path+"[]", item)...)
		}
	}
	return paths
}

// buf holds the API's messages. These are the shapes that the command line gives them, and those that it adds.
func TestWhatProgramsReadHolds(t *testing.T) {
	t.Parallel()
	s := &site{T: t, dir: t.TempDir()}
	s.copyUsersFiles()
	s.start()
	s.fill()
	s.until("gossip has the node's figures", func() bool { return strings.Contains(s.run("node", "list"), " ago") })
	s.write("flow.yaml", "steps: {first: {command: env, array_file: item.txt}, second: {command: 'true', needs: first}}")
	s.write("item.txt", "x\n")
	var printed []string
	for _, line := range []string{
		"version", "status", "submit --hold -- true", "run -- true", "events --all --no-follow", "job list --all", "job show --tasks 2", "job wait 1", "job logs 1", "job why 8",
		"job priority 8 low", "job move 8 research", "job hold 8", "job release 8", "job kill 8", "job retry 8",
		"run -f flow.yaml", "job show last", "schedule create leap --cron @yearly --paused -f flow.yaml", "schedule backfill leap --from 2024-01 --to 2024-01 --dry-run",
		"schedule list", "schedule show leap",
		"queue list", "queue apply --dry-run -f files/queues.yaml", "node list", "node drain --no-wait n1", "node resume n1",
		"token create --user etl", "token list", "token self", "token revoke --user etl",
		"cluster servers", "cluster snapshot", "cluster upgrade", "cluster backup backup.tar", "cluster verify backup.tar", "cluster restore --data-dir restored --name s1 backup.tar",
		"init --dir other --hosts localhost", "credentials renew --dir other", "yarn config", "chaos faults", "bench --jobs 1 --tasks 0",
	} {
		command := regexp.MustCompile(`^((job|schedule|queue|node|token|cluster|credentials|yarn|chaos) )?\S+`).FindString(line)
		for _, value := range s.json(line) {
			printed = append(printed, fields(command+" ", value)...)
		}
	}
	Hold(t, "json-fields", printed)

	scheduled := strings.TrimSpace(s.run("schedule", "run", "leap"))
	s.run("job", "wait", scheduled)
	Hold(t, "task-variables", regexp.MustCompile(`(?m)^JOBTRACKER_\w+`).FindAllString(s.run("job", "logs", "--task", "1", scheduled+"/first"), -1))

	var metrics []string
	for _, path := range []string{"/metrics", "/metrics/nodes/n1"} {
		for _, match := range regexp.MustCompile(`(?m)^# TYPE (jobtracker_.*)$`).FindAllStringSubmatch(s.get(path), -1) {
			metrics = append(metrics, fmt.Sprint(strings.TrimSuffix(path, "/n1"), " ", match[1]))
		}
	}
	Hold(t, "metrics", metrics)
}

func (s *site) get(path string) string {
	config, roots := s.cluster.ClientConfig(), x509.NewCertPool()
	roots.AppendCertsFromPEM(must(os.ReadFile(config.CAFile)))
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}}
	request := must(http.NewRequestWithContext(s.Context(), http.MethodGet, "https://"+config.Servers[0]+path, nil))
	request.Header.Set("Authorization", "Bearer "+config.Token)
	response := must(client.Do(request))
	defer response.Body.Close()
	return string(must(io.ReadAll(response.Body)))
}
