package queuefile

import (
	"strings"
	"testing"
)

func TestWhatWouldNotBeAppliedIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		"queues:\n- name: a\n  max: {cpus: 8, gpus: 0}":     "line 3: gpus: a limit must be more than 0",
		"queues:\n- name: a\n  max_task: {memory: 0}":       "memory: a limit must be more than 0",
		"queues:\n- name: a\n  user_max: {counts: {db: 0}}": "db: a limit must be more than 0",
		"queues:\n  a:\n    name: b":                        `the queue "a" is given the name "b" too`,
	} {
		if _, err := decode(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
	check(t, "queues: [{name: a, guarantee: {cpus: 1, gpus: 0}}]", `queues {name: "a" guarantee {resources {cpus: 1}}}`)
}
