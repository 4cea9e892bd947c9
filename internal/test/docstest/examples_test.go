package docstest

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// example says how one block of a page is tested. Package cli also checks every jobtracker command in it.
type example struct {
	// begins is the start of the block.
	begins string

	// A shell block runs between before and after. A YAML block is saved as example.yaml for them.
	before, after string
	// replace has pairs of a text and what stands in for it.
	replace []string
	// except has the starts of statements that are left out, each with the reason.
	except map[string]string
	// want has patterns for the output.
	want []string

	// notRun is the reason that none of a shell block runs here.
	notRun string
	// from is the source folder that has a Go block's text, or a JSON block's keys.
	from string
}

const (
	// checkDaemons makes a daemon check its settings, and bind no address.
	checkDaemons = `jobtracker() { case $1 in server | nodemanager) set -- "$@" --check; esac; command jobtracker "$@"; }; `
	// credentials stands in for /etc/jobtracker/credentials.
	credentials = `rm -rf credentials; jobtracker init --dir credentials --hosts 10.0.0.1; sed -i s,/etc/jobtracker/,, example.yaml`
	scripts     = `for name in etl extract load; do printf '#!/bin/sh\necho %s ran $* $STAGE\n' $name >$name.sh; chmod +x $name.sh; done`
)

// testedElsewhere has the pages whose blocks have a test of their own.
var testedElsewhere = map[string]string{
	"docs/architecture.md": "its blocks are diagrams",
	"docs/cli.md":          "it is generated, and package cli parses the examples in each help",
	"docs/deployment.md":   "make test-deployment follows it on five hosts",
}

// examples has every other block of the manual, in its page's order.
var examples = map[string][]example{
	"README.md": {
		{begins: "make demo", notRun: "CI runs make, and each page here gets its cluster from jobtracker dev"},
		{begins: "jobtracker run", before: `echo 'to be or not to be' >README.md; ln -s "$CHECKOUT/examples" .`, after: "jobtracker job wait last || true; echo result $(cat results/2/n.txt)",
			except: map[string]string{"jobtracker chaos": "make chaos-short runs it"},
			want:   []string{`^hello$`, `^ *2 to\s*$`, `^1 of 10 requests failed$`, `KILLED`, `^result 2$`}},
	},
	"docs/api.md": {
		{begins: "call() {", want: []string{`(?s)"id": ?"job_\d+_0001".*"id": ?"job_\d+_0001"`}},
		{begins: `{"id"`, from: "internal/control/outbox"},
	},
	"docs/applications.md": {
		{begins: "go build", replace: []string{"go build -o ", `go build -C "$CHECKOUT" -buildvcs=false -ldflags=-w -o "$PWD"/`}, want: []string{`run 7 succeeded`}},
	},
	"docs/chaos.md": {{begins: "jobtracker chaos", notRun: "each takes a minute; make chaos runs the harness"}},
	"docs/config.md": {
		{begins: "servers:", after: `sed -i "s/host1.*host3/$JOBTRACKER_SERVERS/; s/YOUR_TOKEN/$JOBTRACKER_TOKEN/" example.yaml; cp "$JOBTRACKER_CA" .
			unset ${!JOBTRACKER_*}; cd /; jobtracker token self --config ~/example.yaml`, want: []string{`admin`}},
		{begins: "name: s1", before: credentials, after: "jobtracker server --config example.yaml --check", want: []string{`^expect +3 `}},
		{begins: "name: n1", before: credentials, after: "jobtracker nodemanager --config example.yaml --check", want: []string{`^label +disk=ssd,zone=a `}},
	},
	"docs/results.md": {
		{begins: "jobtracker submit", after: "cat parts/3/out/part.csv; ls here", want: []string{`^fetched 3 files`, `^3$`, `^stamp$`}},
	},
	"docs/jobs.md": {
		{begins: "jobtracker run", before: scripts, want: []string{`^hello$`, `^etl ran$`}},
		{begins: "seq 1000", want: []string{`^1000$`}},
		{begins: "extract=", after: "jobtracker job logs -f last", want: []string{`^load ran$`}},
		{begins: "name: nightly", after: `jobtracker run -f example.yaml; jobtracker run -f "$CHECKOUT/examples/job.yaml"`,
			want: []string{`^etl ran --full production$`, `^hello from task 4`}},
	},
	"docs/logs.md": {{begins: "jobtracker submit", want: []string{`^\[3\] end$`, `(?s)Error in 3.*Error in 3`}}},
	"docs/mrjob.md": {
		{begins: "eval", after: "hadoop version", except: map[string]string{"python": "make interop runs mrjob"}, want: []string{`^Hadoop 3`}},
	},
	"docs/nodes.md":      {{begins: "jobtracker nodemanager", before: checkDaemons, want: []string{`^name +n1 `}}},
	"docs/operations.md": {{begins: "jobtracker cluster backup", after: "tar -tf tracker.tar", want: []string{`^SHA256SUMS$`}}},
	"docs/queues.md":     {{begins: "jobtracker queue apply", before: `cp "$CHECKOUT/examples/queues.yaml" .`, after: "jobtracker queue list --yaml", want: []string{`name: nightly`}}},
	"docs/schedules.md": {
		{begins: "jobtracker schedule create", before: scripts, after: "jobtracker job logs -f last", want: []string{`^nightly created: 30 2 \* \* \* Europe/Berlin$`, `^etl ran$`}},
		{begins: "jobtracker schedule next", want: []string{`^2026-03-28T02:30:00\+01:00\n2026-03-29T03:00:00\+02:00\n2026-03-30T02:30:00\+02:00$`}},
		{begins: "jobtracker schedule backfill", want: []string{`^3 slots of \S+ would run`, `^3 slots of \S+ will run, 2 at a time`}},
		{begins: "schedules:", before: `echo 'command: date' >flow.yaml`, after: "jobtracker schedule apply -f example.yaml", want: []string{`^changed +nightly `, `^created +poll `}},
	},
	"docs/sdk.md": {{begins: "c, err :=", from: "client"}},
	"docs/security.md": {
		{begins: "jobtracker init", before: checkDaemons, after: "jobtracker token list",
			except: map[string]string{"export": "the token is made on the test's own cluster"},
			want:   []string{`^credentials +credentials/server `, `^credentials +credentials/nodemanager `, ` etl +user +data `}},
		{begins: `{"time"`, from: "rpc/audit"},
	},
	"docs/servers.md": {{begins: "jobtracker server", before: checkDaemons, want: []string{`^expect +3 `}}},
	"docs/storage.md": {{begins: "export AWS", notRun: "it needs S3 and HDFS, which make interop has"}},
	"docs/streaming.md": {
		{begins: "jobtracker streaming", after: "cat counts/part-0000[0-3]", want: []string{`^ *2 error\s*$`},
			before: `mkdir logs; echo error warning error >logs/a; printf '#!/bin/sh\ntr " " "\\n"' >map.py; printf '#!/bin/sh\nuniq -c' >reduce.py`},
		{begins: "go run ./bench", notRun: "make bench runs it"},
	},
	"docs/usage.md":       {{begins: "jobtracker run --tag", before: scripts, want: []string{`^atlas +\d`, `^user,since,until,cpu_seconds_held,`}}},
	"docs/workarounds.md": {{begins: "go test", notRun: "make test runs those tests"}},
	"docs/workflows.md": {
		{begins: "name: nightly", before: scripts, after: "cp example.yaml flow.yaml; jobtracker run -f flow.yaml", want: []string{`^1\n1\n1$`}},
		{begins: "jobtracker submit -f", after: "cat out/extract/rows.csv out/score/3/part.csv", want: []string{`alert +SKIPPED`, `^extract ran us\n1$`}},
	},
	"docs/yarn.md": {
		{begins: "jobtracker dev --yarn", notRun: "it starts this page's cluster, and make interop runs Spark"},
		{begins: "eval", after: `cat "$HADOOP_CONF_DIR/yarn-site.xml"; test -s "$HADOOP_TOKEN_FILE_LOCATION"`,
			except: map[string]string{"cp": "it needs Hadoop", "yarn": "make interop runs it"}, want: []string{`yarn.resourcemanager.address`}},
		{begins: "curl", before: "jobtracker run -- true; jobtracker submit -- sleep 600; until jobtracker job list | grep -q RUNNING; do sleep 0.05; done",
			replace: []string{"'https://s1:8021", "https://$JOBTRACKER_SERVERS'"}, want: []string{`"id": ?"application_\d+_0002"`}},
	},
}

func TestEveryExample(t *testing.T) {
	needs(t, "bash")
	for path := range examples {
		Read(t, path)
	}
	for _, page := range Pages(t) {
		if len(page.Blocks)+len(examples[page.Path]) == 0 {
			continue
		}
		t.Run(filepath.Base(page.Path), func(t *testing.T) {
			if reason, ok := testedElsewhere[page.Path]; ok {
				t.Skip(reason)
			}
			t.Parallel()
			if !slices.EqualFunc(page.Blocks, examples[page.Path], func(b Block, e example) bool { return strings.HasPrefix(b.Text, e.begins) }) {
				t.Fatalf("say in examples how each of these blocks is tested, in this order:\n%.60q", page.Blocks)
			}
			var r *reader
			for i, e := range examples[page.Path] {
				switch block := page.Blocks[i]; {
				case block.Language == "sh" && e.notRun != "":
					t.Logf("%q is parsed and not run: %s", e.begins, e.notRun)
					parseShell(t, block.Text)
				case e.from != "":
					e.compare(t, block)
				default:
					if r == nil {
						r = readerFor(t, page)
					}
					e.run(r, block)
				}
			}
		})
	}
}

func readerFor(t *testing.T, page Page) *reader {
	flags := []string{"--servers", "1", "--nodes", "1"}
	switch page.Path {
	case "README.md":
		flags = nil
	case "docs/yarn.md":
		flags = append(flags, "--yarn")
	}
	r := newReader(t, flags...)
	// An example that builds must find this user's modules and build cache.
	settings, err := exec.Command("go", "env", "GOCACHE", "GOMODCACHE", "GOENV").Output()
	check(t, err)
	for i, value := range strings.Split(strings.TrimSpace(string(settings)), "\n") {
		r.env = append(r.env, []string{"GOCACHE=", "GOMODCACHE=", "GOENV="}[i]+value)
	}
	return r
}

func (e example) run(r *reader, block Block) {
	t, script := r.t, ""
	switch block.Language {
	case "yaml":
		check(t, os.WriteFile(filepath.Join(r.dir, "example.yaml"), []byte(block.Text), 0o600))
	case "sh":
		script = e.script(t, block.Text)
	default:
		t.Fatalf("cannot run %q, whose language is %q", e.begins, block.Language)
	}
	if strings.Contains(script, "curl ") {
		needs(t, "curl")
	}
	if strings.Contains(script, "--fail-with-body") && exec.CommandContext(t.Context(), "curl", "--fail-with-body", "--version").Run() != nil {
		t.Skip("this example needs curl 7.76")
	}
	if len(e.want) == 0 {
		t.Errorf("say what %q should print", e.begins)
	}
	output := r.run(e.before + "\n" + script + e.after)
	for _, pattern := range e.want {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(output) {
			t.Errorf("%q printed no %s:\n%s", e.begins, pattern, output)
		}
	}
}

func (e example) script(t *testing.T, text string) (script string) {
statements:
	for _, statement := range parseShell(t, text).Stmts {
		line := text[statement.Pos().Offset():statement.End().Offset()]
		for start, reason := range e.except {
			if strings.HasPrefix(line, start) {
				t.Logf("%q is not run: %s", line, reason)
				continue statements
			}
		}
		script += line + "\n"
	}
	return strings.NewReplacer(e.replace...).Replace(script)
}

func (e example) compare(t *testing.T, block Block) {
	if block.Language == "go" {
		squeeze := func(text string) string { return strings.Join(strings.Fields(text), " ") }
		if !strings.Contains(squeeze(source(t, e.from, `^example_test\.go$`)), squeeze(block.Text)) {
			t.Errorf("%q is no part of an Example function in %s", e.begins, e.from)
		}
		return
	}
	var object map[string]any
	check(t, json.Unmarshal([]byte(block.Text), &object))
	code := source(t, e.from, `\.go$`)
	for key := range object {
		if !regexp.MustCompile(`"` + key + `[",]`).MatchString(code) {
			t.Errorf("%s writes no key %q", e.from, key)
		}
	}
}
