package docstest

import (
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/server"
	"example.com/jobtracker/internal/test/clustertest"
)

func rows(t *testing.T, link string) [][]Cell {
	file, anchor, _ := strings.Cut(link, "#")
	found := Read(t, "docs/"+file).Rows[anchor]
	if len(found) == 0 {
		t.Fatalf("docs/%s has no table", link)
	}
	return found
}

func column(t *testing.T, index int, links ...string) (names []string) {
	for _, link := range links {
		for _, row := range rows(t, link) {
			names = append(names, row[index].Spans...)
		}
	}
	return names
}

// agree compares both ways. A listed name may have a *.
func agree(t *testing.T, table string, listed, actual []string) {
	t.Helper()
	matches := func(pattern, name string) bool { ok, _ := path.Match(pattern, name); return ok }
	for _, pattern := range listed {
		if !slices.ContainsFunc(actual, func(name string) bool { return matches(pattern, name) }) {
			t.Errorf("docs/%s lists %s, which the product does not have", table, pattern)
		}
	}
	for _, name := range actual {
		if !slices.ContainsFunc(listed, func(pattern string) bool { return matches(pattern, name) }) {
			t.Errorf("docs/%s does not list %s", table, name)
		}
	}
}

func TestTheAPIPageListsEveryCallWithItsRight(t *testing.T) {
	var listed, served []string
	for _, row := range rows(t, "api.md#calls") {
		for _, call := range row[2].Spans {
			listed = append(listed, row[0].Text+"/"+call+" for "+row[1].Text)
		}
	}
	for _, route := range server.Routes() {
		if call, public := strings.CutPrefix(route.Pattern, "/jobtracker.v1."); public {
			served = append(served, call+" for "+strings.Fields(route.Needs.String())[0])
		}
	}
	agree(t, "api.md#calls", listed, served)
}

func TestTheAPIPageListsEveryReasonInItsClass(t *testing.T) {
	var listed, actual []string
	for _, row := range rows(t, "api.md#errors-and-retries") {
		for _, reason := range row[1].Spans {
			listed = append(listed, reason+" as "+row[0].Text)
		}
	}
	for number, reason := range api.Error_Reason_name {
		if number != 0 {
			actual = append(actual, reason+" as "+[]string{"Refused", "Try again", "Outcome unknown"}[number/100])
		}
	}
	agree(t, "api.md#errors-and-retries", listed, actual)
}

func TestTheSDKPageListsEveryMethod(t *testing.T) {
	listed := slices.DeleteFunc(column(t, 1, "sdk.md#calls"), func(name string) bool { return strings.HasPrefix(name, "io.") })
	actual := []string{"NewMaster"}
	for _, kind := range []reflect.Type{reflect.TypeFor[*client.Client](), reflect.TypeFor[*client.Master]()} {
		for method := range kind.Methods() {
			actual = append(actual, method.Name)
		}
	}
	agree(t, "sdk.md#calls", append(listed, "Close"), actual)
}

// keysAt gets from the program the keys that it takes in the place of UNKNOWN.
func keysAt(t *testing.T, text string, args ...string) []string {
	file := filepath.Join(t.TempDir(), "file.yaml")
	check(t, os.WriteFile(file, []byte(text), 0o600))
	command := exec.Command(clustertest.Binary(t), append(args, file)...)
	command.Env = []string{"JOBTRACKER_SERVERS=127.0.0.1"} // never called, since the file is refused first
	output, _ := command.CombinedOutput()
	_, keys, found := strings.Cut(strings.TrimSpace(string(output)), "the keys here are ")
	if !found {
		t.Fatalf("jobtracker %q printed %s", args, output)
	}
	return strings.Split(keys, ", ")
}

func TestPagesListEveryKeyOfEveryFile(t *testing.T) {
	const unknown = "UNKNOWN: 1"
	for table, actual := range map[string][]string{
		"config.md#clients": keysAt(t, unknown, "status", "--config"),
		"jobs.md#job-files": keysAt(t, unknown, "submit", "-f"),
		"queues.md#keys":    append(keysAt(t, unknown, "queue", "apply", "-f"), keysAt(t, "queues: [{"+unknown+"}]", "queue", "apply", "-f")...),
	} {
		agree(t, table, column(t, 0, table), actual)
	}
	for daemon, table := range map[string]string{"server": "config.md#keys-of-a-server", "nodemanager": "config.md#keys-of-a-node-manager"} {
		// The page spells them as flags, which a file takes too.
		keys := strings.ReplaceAll(strings.Join(keysAt(t, unknown, daemon, "--config"), " "), "_", "-")
		agree(t, table, column(t, 0, table, "config.md#keys-of-both"), strings.Fields(keys))
	}
}

func TestTheRunbookListsEveryMetric(t *testing.T) {
	needs(t, "bash", "curl")
	// Only a leader has them all, and some appear with the first job, file or schedule in trouble.
	output := newReader(t, "--servers", "1").run(`jobtracker run -- true
		echo >shipped; jobtracker submit --hold --file shipped -- true
		jobtracker schedule create failing --cron @yearly -- false
		jobtracker job wait $(jobtracker schedule run failing) $(jobtracker schedule run failing) || true
		for route in metrics metrics/nodes/n1; do
			curl -fsS --cacert "$JOBTRACKER_CA" -H "Authorization: Bearer $JOBTRACKER_TOKEN" "https://$JOBTRACKER_SERVERS/$route"
		done`)
	var served []string
	for _, match := range regexp.MustCompile(`(?m)^# TYPE jobtracker_(\w+)`).FindAllStringSubmatch(output, -1) {
		served = append(served, match[1])
	}
	const table = "operations.md#health-and-metrics"
	agree(t, table, column(t, 1, table), served)
}
