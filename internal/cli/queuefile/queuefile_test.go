package queuefile

import (
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/testing/protocmp"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/cli/conffile"
)

func decode(text string) (*api.QueueConfig, error) {
	document, err := conffile.Read("queues.yaml", strings.NewReader(text))
	if err != nil {
		return nil, err
	}
	return Decode(document)
}

func check(t *testing.T, text, wantText string) {
	t.Helper()
	want := &api.QueueConfig{}
	if err := prototext.Unmarshal([]byte(wantText), want); err != nil {
		t.Fatal(err)
	}
	for range 2 {
		got, err := decode(text)
		if diff := cmp.Diff(want, got, protocmp.Transform()); err != nil || diff != "" {
			t.Fatalf("%s\n%v\n%s", text, err, diff)
		}
		// The second round reads what Write makes of it.
		var written strings.Builder
		if err := Write(&written, got); err != nil {
			t.Fatal(err)
		}
		text = written.String()
	}
}

func TestExample(t *testing.T) {
	text, err := os.ReadFile("../../../examples/queues.yaml")
	if err != nil {
		t.Fatal(err)
	}
	check(t, string(text), `
		counts {key: "warehouse-connections" value: 20}
		queues {name: "production" guarantee {percent: 50} weight: 3
			submit {users: "etl" groups: "data-eng"} administer {users: "operator" groups: "ops"}}
		queues {name: "nightly" parent: "production" guarantee {percent: 30} default_task {cpus: 1 memory_bytes: 2147483648}}
		queues {name: "backfill" parent: "production" max_running_jobs: 5 preemptible: true}
		queues {name: "research" guarantee {resources {cpus: 4 memory_bytes: 8589934592}} max {percent: 80} user_max {percent: 40}
			user_max_running_jobs: 20 user_max_waiting_jobs: 1000 max_task {cpus: 16 memory_bytes: 68719476736 gpus: 2} preemptible: true}
		queues {name: "default" max_waiting_jobs: 100000 submit {users: "*"}}
		queues {name: "legacy" stopped: true}`)
}

func TestQueuesByName(t *testing.T) {
	check(t, "queues:\n  a:\n    max: {memory: 1025B}\n    queues:\n      '007':\n", `queues {name: "a" max {resources {memory_bytes: 1025}}} queues {name: "007" parent: "a"}`)
}

func TestACLForms(t *testing.T) {
	for text, want := range map[string]string{
		`"etl,analyst ops,dba"`:   `users: ["etl", "analyst"] groups: ["ops", "dba"]`,
		`" ops"`:                  `groups: "ops"`,
		`" "`:                     ``,
		`{}`:                      ``,
		`[]`:                      ``,
		`" * "`:                   `users: "*"`,
		`[etl, analyst]`:          `users: ["etl", "analyst"]`,
		`{users: "etl, analyst"}`: `users: ["etl", "analyst"]`,
	} {
		check(t, "queues: [{name: a, submit: "+text+"}]", `queues {name: "a" submit {`+want+`}}`)
	}
}

func TestRefusals(t *testing.T) {
	for text, want := range map[string]string{
		"":                                             "lists no queues",
		"queues:\n- name: a\n  guarantees: 5%":         `line 3: unknown key "guarantees"; did you mean "guarantee"?`,
		"queues:\n- name: a\n  max: 30":                `line 3: max: "30" is not a share`,
		"queues:\n- name: a\n  max: 0%":                "would let nothing run",
		"queues:\n- name: a\n  weight: 0":              "not a number above 0",
		"queues:\n- name: a\n  submit:":                "line 3: submit is blank",
		"queues:\n- name: a\n  submit: etl, analyst":   "unclear where the users end",
		"queues:\n- name: a\n  queues:\n  - name: a":   `line 4: there is a queue "a" already`,
		"queues:\n- weight: 2":                         "line 2: this queue has no name",
		"queues: [{name: a}]\ncounts: {licences: all}": `line 2: licences: "all" is not a whole number`,
	} {
		if _, err := decode(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}
