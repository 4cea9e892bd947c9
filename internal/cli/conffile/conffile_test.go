package conffile

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

type settings struct {
	Name    string
	MaxJobs int64
	Stopped bool
}

func decode(text string) (s settings, err error) {
	document, err := Read("f.yaml", strings.NewReader(text))
	if err != nil {
		return s, err
	}
	err = document.Fields(map[string]Reader{"name": Into(&s.Name, Word), "max_jobs": Into(&s.MaxJobs, Count), "stopped": Into(&s.Stopped, Bool)})
	return s, err
}

func TestEveryWayOfSavingReadsAlike(t *testing.T) {
	const clean = "name: a/é😀\nmax_jobs: 10\nstopped: true\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"clean":        clean,
		"BOM":          "\ufeff" + clean,
		"UTF-16":       utf16,
		"CR LF":        strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":           strings.ReplaceAll(clean, "\n", "\r"),
		"blank lines":  "\n\n" + strings.ReplaceAll(clean, "\n", "\n\n"),
		"markers":      "---\n" + clean + "---\n",
		"letter case":  "NAME: a/é😀\nmaxJobs: 10\nStopped: YES\n",
		"quoted":       "name: 'a/é😀'\nmax-jobs: \"10\"\nstopped: 'true'\n",
		"leading zero": "name: a/é😀\nmax_jobs: 010\nstopped: on\n",
		"merged":       "<<: {name: other, max_jobs: 10}\nname: a/é😀\nstopped: true\n",
		"JSON":         "{\n\t\"name\": \"a\\/\\u00e9\\ud83d\\ude00\",\n\t\"max_jobs\": 10.0,\n\t\"stopped\": true\n}",
	} {
		if got, err := decode(text); err != nil || got != (settings{"a/é😀", 10, true}) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestErrorsNameTheLineAndTheCause(t *testing.T) {
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 12; i++ {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 10))
	}
	for text, want := range map[string]string{
		"name: a\r\nmax_jbos: 1\r\n":           `f.yaml, line 2: unknown key "max_jbos"; did you mean "max_jobs"?`,
		"{\n\"name\": \"a\",\n\"stoped\": 1}":  `line 3: unknown key "stoped"; did you mean "stopped"?`,
		"colour: red":                          "the keys here are max_jobs, name, stopped",
		"name: a\nName: b":                     `line 2: "name" is given twice, first on line 1`,
		`{"name": "a", "name": "b"}`:           "given twice",
		"\nmax_jobs: 1,000":                    `line 2: max_jobs: "1,000" is not a whole number`,
		"max_jobs: -1":                         "not a whole number of 0 or more",
		"max_jobs: NaN":                        "not a whole number",
		"stopped: maybe":                       "neither true nor false",
		"name: [a, b]":                         "expected one value, not a list",
		"name: !gpu":                           "put the value in quotes",
		"name:\n\ta: b":                        "line 2: this line is indented with a tab",
		"name:\u00a0a\nstopped: no":            "line 1: this line has a no-break space",
		"name: *":                              `write "*"`,
		"name:\u00a0a":                         "no-break space",
		"name: caf\xe9":                        "line 1: this is not UTF-8",
		"name: a\n---\nname: b":                "a second document",
		"{\"name\": \"a\"\n\"stopped\": true}": "line 2: this is not valid JSON",
		"- name: a":                            "expected keys and values",
		"name: &a [*a]":                        "nested over 64 deep",
		strings.Repeat("[", 99) + strings.Repeat("]", 99): "nested over 64 deep",
		bomb:                                  "over 500000 values",
		"name: " + strings.Repeat("x", 4<<20): "over the limit of 4 MiB",
	} {
		if _, err := decode(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %s", text, err, want)
		}
	}
}
