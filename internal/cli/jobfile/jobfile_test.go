package jobfile

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/testing/protocmp"
	"pgregory.net/rapid"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/cli/conffile"
)

var update = flag.Bool("update", false, "rewrite docs/job.schema.json")

func decode(text string) (*Job, error) {
	document, err := conffile.Read("job.yaml", strings.NewReader(text))
	if err != nil {
		return nil, err
	}
	return Decode(document, "/jobs")
}

func TestEveryKey(t *testing.T) {
	job, err := decode(`
name: sweep
queue: research
priority: Very-High
key: k1
command: [./run, --rate, 0.10, no, ~]
cpus: "0.5"
memory: 1.5g
gpus: 2
resources: {licences: 3}
constraints: ["zone = a, b", "!spot", disk!=hdd]
wait_for_node: yes
env: {VERSION: 1.10, EMPTY: , PAIR: a=b}
workdir: work
files: [run, "/data/a.txt#b.txt"]
archives: env.tgz#env
array: [7, 1-5]
max_parallel: 4
max_failures: 0
after: [1, 2]
after_failure: 3
after_any: last
hold: true
retries: 2
retry_delay: 5s
timeout: 1d
kill_grace: 0
no_rerun: true
webhook: https://hooks.example/$jobId
`)
	if err != nil {
		t.Fatal(err)
	}
	want := &api.JobSpec{}
	if err := prototext.Unmarshal([]byte(`
		name: "sweep" queue: "research" priority: VERY_HIGH
		command {argv: ["./run", "--rate", "0.10", "no", "~"] working_dir: "/jobs/work"}
		resources {cpus: 0.5 memory_bytes: 1610612736 gpus: 2 counts {key: "licences" value: 3}}
		constraints [{label: "zone" values: ["a", "b"]}, {label: "spot" operator: NOT_IN}, {label: "disk" operator: NOT_IN values: "hdd"}]
		env [{key: "VERSION" value: "1.10"}, {key: "EMPTY"}, {key: "PAIR" value: "a=b"}]
		array {ranges [{first: 1 last: 5 step: 1}, {first: 7 last: 7 step: 1}] max_parallel: 4 max_failures: 0}
		after [{job_id: "1"}, {job_id: "2"}, {job_id: "3" condition: FAILURE}, {job_id: "last" condition: ANY}]
		retries: 2 retry_delay {seconds: 5} timeout {seconds: 86400} kill_grace {}
		no_rerun: true hold: true wait_for_node: true webhook_url: "https://hooks.example/$jobId"`), want); err != nil {
		t.Fatal(err)
	}
	files := []client.File{{Path: "/jobs/run"}, {Path: "/data/a.txt", Name: "b.txt"}, {Path: "/jobs/env.tgz", Name: "env", Unpack: true}}
	if diff := cmp.Diff(want, job.Spec, protocmp.Transform()) + cmp.Diff(files, job.Files) + cmp.Diff("k1", job.Key); diff != "" {
		t.Error(diff)
	}
}

func TestCommandAsTextRunsInAShell(t *testing.T) {
	job, err := decode("command: sort a | uniq")
	if err != nil || !slices.Equal(job.Spec.GetCommand().GetArgv(), []string{"sh", "-c", "sort a | uniq"}) {
		t.Errorf("got %v, %v", job, err)
	}
}

func TestRefusals(t *testing.T) {
	for text, want := range map[string]string{
		"":                          "the file is empty",
		"command: x\nmemroy: 1G":    `line 2: unknown key "memroy"; did you mean "memory"?`,
		"memory: 512":               "needs a unit",
		"cpus: 0":                   "not a number of CPUs",
		"array: 9-1":                "runs backwards; write 1-9",
		"array: 1-5:0":              "not an index or a range",
		"array: 1,,2":               "not an index or a range",
		"array: 1-5%0":              "the most tasks that run at once",
		"array: 0-9999999:2,1-9:2":  "interleave",
		"array: 1\narray_file: f":   "not both",
		"constraints:\n- a\n- b>=2": `line 3: constraints: "b>=2" is not a constraint`,
		"resources: {gpus: 1}":      "an option of its own",
		"after: ''":                 "a job ID is empty",
		"priority: urgent":          "choose from very_low",
	} {
		if _, err := decode(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestArraysInAnyOrderGiveEachIndexOnceAndRising(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var parts []string
		want := map[int64]bool{}
		for range rapid.IntRange(1, 5).Draw(t, "ranges") {
			first := rapid.Int64Range(0, 40).Draw(t, "first")
			last, step := first+rapid.Int64Range(0, 20).Draw(t, "span"), rapid.Int64Range(1, 4).Draw(t, "step")
			parts = append(parts, fmt.Sprintf("%d-%d:%d", first, last, step))
			for index := first; index <= last; index += step {
				want[index] = true
			}
		}
		ranges, _, err := parseArray(strings.Join(parts, ","))
		var got []int64
		for _, r := range ranges {
			for index := r.First; index <= r.Last; index += r.Step {
				got = append(got, index)
			}
		}
		if err != nil || !slices.Equal(got, slices.Sorted(maps.Keys(want))) {
			t.Fatalf("%v gave %v, %v", parts, got, err)
		}
	})
}

func TestHugeArraysStaySmall(t *testing.T) {
	ranges, parallel, err := parseArray("500-1000000000, 7, 1-600%20")
	if err != nil || len(ranges) != 1 || ranges[0].First != 1 || ranges[0].Last != 1e9 || parallel != 20 {
		t.Errorf("got %v, %d, %v", ranges, parallel, err)
	}
}

func TestPublishedSchemaIsCurrent(t *testing.T) {
	const path = "../../../docs/job.schema.json"
	want, err := json.MarshalIndent(Schema(), "", "  ")
	if err != nil {
		t.Fatal(err)
	}
	if want = append(want, '\n'); *update {
		if err := os.WriteFile(path, want, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := os.ReadFile(path); err != nil || string(got) != string(want) {
		t.Errorf("%s is out of date (%v); run go test ./internal/cli/jobfile -update", path, err)
	}
}

// Schema returns the JSON Schema of job files, in their canonical spelling. The program needs none: it is only published.
func Schema() map[string]any {
	type schema = map[string]any
	word := schema{"type": []string{"string", "number", "boolean"}}
	words := schema{"type": []string{"array", "string", "integer"}, "items": word}
	forms := map[Form]schema{
		Text:    {"type": []string{"string", "number"}},
		Number:  {"type": "number", "exclusiveMinimum": 0},
		Count:   {"type": "integer", "minimum": 0},
		Switch:  {"type": "boolean"},
		Indexes: words,
		List:    words,
		Pairs:   {"type": []string{"object", "array"}, "additionalProperties": word, "items": schema{"type": "string"}},
	}
	describe := func(shape schema, description string) schema {
		out := maps.Clone(shape)
		out["description"] = description
		return out
	}
	properties := schema{
		"streaming": describe(schema{"type": []string{"object", "array"}}, "the options of jobtracker streaming, as keys without their dashes or as a list of words"),
		"command": describe(schema{"type": []string{"array", "string"}, "items": word, "minItems": 1},
			"a list is a program and its arguments; text is run by sh -c"),
	}
	for _, option := range Options {
		properties[option.Key] = describe(forms[option.Form], strings.ReplaceAll(option.Help, "`", ""))
	}
	properties["priority"].(schema)["enum"] = Priorities
	step := maps.Clone(properties)
	delete(step, "key")
	conditions := schema{"type": []string{"string", "object"}, "additionalProperties": schema{"enum": []string{"success", "failure", "any"}}}
	step["needs"] = describe(schema{"anyOf": []schema{conditions, {"type": "array", "items": conditions}}}, "the steps that it waits for, each as STEP or as STEP: CONDITION")
	properties["$schema"] = schema{"type": "string"}
	properties["params"] = describe(schema{"type": []string{"object", "array"}}, "the parameters that --set fills, with their defaults")
	properties["steps"] = describe(schema{"type": "object", "minProperties": 1, "additionalProperties": schema{"type": "object", "properties": step, "additionalProperties": false}},
		"the steps of a workflow, by name")
	return schema{
		"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "jobtracker job", "type": "object",
		"properties": properties, "additionalProperties": false,
		"anyOf": []schema{{"required": []string{"command"}}, {"required": []string{"streaming"}}, {"required": []string{"steps"}}},
	}
}
