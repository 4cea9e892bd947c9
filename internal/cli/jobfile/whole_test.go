package jobfile

import (
	"strings"
	"testing"
)

func TestSlipsThatWouldMakeAnotherJobAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		"env: {A=planted}":           `a name cannot hold "="`,
		"env:\n  A=1\n  B=planted":   "write each on a line of its own",
		"env: {HOSTS: a,planted}":    "a comma ends a value",
		"env: [=planted]":            "a variable has no name",
		"env: ['PASS planted']":      `no "=" after PASS`,
		"command: ! grep -q planted": "as a tag",
		"workdir: ~":                 "only a shell expands ~",
		"array: 1-10,000":            "write thousands without one",
	} {
		if _, err := decode(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "planted") {
			t.Errorf("%q: got %v, want %s and no value", text, err, want)
		}
	}
	if job, err := decode("env: OPTIONS=--set a=1,b=2"); err != nil || job.Spec.Env["OPTIONS"] != "--set a=1,b=2" {
		t.Errorf("one variable gave %v, %v", job, err)
	}
}
