package jobfile

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/testing/protocmp"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/cli/conffile"
)

func complete(text string, values map[string]string) (*Job, error) {
	document, err := conffile.Read("flow.yaml", strings.NewReader(text))
	if err != nil {
		return nil, err
	}
	job, err := DecodeWith(document, "/jobs", values)
	if err != nil {
		return nil, err
	}
	return job, job.Complete()
}

func TestStepsShareKeysAndComeAfterWhatTheyNeed(t *testing.T) {
	job, err := complete(`
name: nightly
queue: research
retries: 2
env: {A: shared, B: shared}
steps:
  load:
    needs: [extract, clean: any]
    command: [load]
    retries: 0
    env: {B: own}
  extract: {command: [extract]}
  clean: {command: [clean], needs: {extract: Failure}}
`, nil)
	if err != nil {
		t.Fatal(err)
	}
	want := &api.JobSpec{}
	if err := prototext.Unmarshal([]byte(strings.ReplaceAll(`name: "nightly" queue: "research" workflow {
		steps {name: "extract" spec {command {argv: "extract"} retries: 2 SHARED env {key: "B" value: "shared"}}}
		steps {name: "clean" needs {step: "extract" condition: FAILURE} spec {command {argv: "clean"} retries: 2 SHARED env {key: "B" value: "shared"}}}
		steps {name: "load" needs [{step: "extract"}, {step: "clean" condition: ANY}] spec {command {argv: "load"} SHARED env {key: "B" value: "own"}}}
	}`, "SHARED", `queue: "research" env {key: "A" value: "shared"}`)), want); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, job.Spec, protocmp.Transform()); diff != "" {
		t.Error(diff)
	}
}

func TestAFaultInAWorkflowIsRefusedWithItsLine(t *testing.T) {
	const first = "steps:\n  a: {command: x, outputs: [list]}\n"
	for text, want := range map[string]string{
		"steps:\n  a: {command: x, needs: b}\n  b:\n    command: x\n    needs: a":  "line 5: step b: these steps need each other, so none could start: a -> b -> a",
		"steps:\n  a: {command: x, needs: a}":                                      "line 2: step a: it needs itself",
		"steps:\n  extract: {command: x}\n  b:\n    command: x\n    needs: extrct": `line 5: step b: it needs "extrct", which is no step; did you mean "extract"?`,
		first + "  b:\n    command: x\n    neds: a":                                `line 5: unknown key "neds"; did you mean "needs"?`,
		first + "  b: {command: x, needs: {a: succeeds}}":                          `line 3: needs: "succeeds" is not an end to wait for`,
		first + "  b: {needs: a}":                                                  "line 3: step b: it has no command",
		first + "  A: {command: x}":                                                "line 3: step A: there is a step a already",
		first + "  ../b: {command: x}":                                             "line 3: step ../b: a step's name",
		first + "  b: {command: x, key: k}":                                        "a workflow has one key",
		first + "  b: {steps: {c: {command: x}}}":                                  "a step cannot have steps",
		first + "  b: {command: x, array_file: inputs/a/list}":                     "line 3: step b: its items come from step \"a\", so it must need",
		first + "  b: {command: x, needs: a, array_file: inputs/a/other}":          "which step a does not declare",
		"params: {DAY: 1}\ncommand: [p, '${DYA}']":                                 "line 2: command: there is no parameter DYA (did you mean DAY?)",
		"params: {DAY: 1}\ncommand: x\noutputs: ['${NIGHT}.csv']":                  "line 3: outputs: there is no parameter NIGHT (there are DAY)",
		"params: {X: 1}\ncommand: x\nenv: {X: 2}":                                  "line 3: env: X is a parameter",
		"params: {X: 1}\ncommand: [sh, -c, --, '${X}']":                            "would be run as code",
		"params: {X: 1}\ncommand: [env, /bin/bash, -ce, '${X}']":                   "would be run as code",
		"params: {X: 1}\ncommand: [bash, -o, pipefail, -c, -e, '${X}']":            "would be run as code",
		"params: {X: 1}\ncommand: [python3.12, -u, -c, '${X}']":                    "would be run as code",
		"params: {X: 1}\nstreaming: {mapper: 'sh m.sh ${X}'}":                      "never put into a mapper's",
		"params: {X: 1}\nstreaming: {mapper: cat, cmdenv: X=2}":                    "X is a parameter",
		"steps: [a, b]":                         "line 1: steps: write each step as",
		"params: [DAY]\ncommand: x":             "line 1: the parameter DAY has no value; give it with --set DAY=VALUE",
		"params: {X: 1}\ncommand: [p, 'a${X}']": "is only a part of argument 1",
	} {
		if _, err := complete(text, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestAParameterStaysText(t *testing.T) {
	const value = `"; rm -r / #${OTHER}`
	for command, want := range map[string][]string{
		`echo "${X}"`:              {"sh", "-c", `echo "${X}"`},
		`[echo, "${X}"]`:           {"echo", value},
		`[bash, -ce, 'p "${X}"']`:  {"bash", "-ce", `p "${X}"`},
		`[sh, run.sh, -c, "${X}"]`: {"sh", "run.sh", "-c", value},
		`[echo, "$${X}"]`:          {"echo", "${X}"},
		`[echo, "${UNKNOWN}/"]`:    {"echo", "${UNKNOWN}/"},
	} {
		job, err := complete("params: {X: , OTHER: no}\ntags: {x: '${OTHER}'}\ncommand: "+command, map[string]string{"X": value})
		if err != nil {
			t.Fatal(err)
		}
		if got := job.Spec.GetCommand().Argv; !slices.Equal(got, want) || job.Spec.Env["X"] != value || job.Spec.Tags["x"] != "no" {
			t.Errorf("%s gave %v", command, job.Spec)
		}
	}
}
