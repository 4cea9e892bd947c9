package conffile

import (
	"strings"
	"testing"
)

func TestAFileIsReadWholeOrRefused(t *testing.T) {
	for text, want := range map[string]string{
		"name: a\n---\n---\nname: b":      "line 3: a second document",
		"name: a\n---\n# x\n---\n[broken": "not valid YAML",
		"name: ! planted":                 "line 1: YAML reads a value that starts with ! as a tag",
		"stopped: no\nname: !planted":     "line 2: YAML reads a value that starts with ! as a tag",
		"name: !!binary planted":          "as a tag",
		"name: &planted":                  "as an anchor",
		"stopped: no\nname: *planted":     "line 2: YAML reads a value that starts with * as an alias",
		"{name: a,planted}":               "a comma ends a value",
		`{"name": "planted\ud800"}`:       "half of a surrogate pair",
		"name: &a " + strings.Repeat("x", 1<<20) + "\nmore: [" + strings.Repeat("*a,", 100_000) + "]": "over 8 MiB of text",
	} {
		if _, err := decode(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "planted") {
			t.Errorf("%.40q: got %v, want %s and no value", text, err, want)
		}
	}
	for text, want := range map[string]string{
		"name: a\n---\n---\n":           "a",
		"name: '! a'":                   "! a",
		"name: é ! a":                   "é ! a",
		"name: !!str 1":                 "1",
		"name: &unused a":               "a",
		"{name: a,stopped: yes}":        "a",
		"{name: a, stopped}":            "a",
		"{\"name\": \"\ufffd\\uFFFD\"}": "\ufffd\ufffd",
	} {
		if got, err := decode(text); err != nil || got.Name != want {
			t.Errorf("%q: got %q, %v", text, got.Name, err)
		}
	}
}
