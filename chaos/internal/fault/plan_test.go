package fault

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

func describe(plan Plan) (text string) {
	for _, step := range slices.Concat(plan[:]...) {
		text += fmt.Sprintln(step.Name, step.Rest, step.Hold, step.Seed)
	}
	return text
}

func TestASeedFixesThePlan(t *testing.T) {
	first, again, other := describe(NewPlan(1, time.Minute, Kinds)), describe(NewPlan(1, time.Minute, Kinds)), describe(NewPlan(2, time.Minute, Kinds))
	if first != again || first == other {
		t.Fatalf("seed 1:\n%s\nseed 1 again:\n%s\nseed 2:\n%s", first, again, other)
	}
}

func TestAPlanFitsItsDurationAndAFewSeedsCoverEveryKind(t *testing.T) {
	seen := map[string]bool{}
	for seed := range uint64(5) {
		for _, steps := range NewPlan(seed, time.Minute, Kinds) {
			var length time.Duration
			for _, step := range steps {
				length, seen[step.Name] = length+step.Rest+step.Hold, true
			}
			if length > time.Minute || length < 30*time.Second {
				t.Errorf("seed %d has a track of %v", seed, length)
			}
		}
	}
	if len(seen) != len(Kinds) {
		t.Errorf("only these came up: %v", seen)
	}
}

func TestFaultsAreChosenByKindOrClass(t *testing.T) {
	for words, want := range map[string]string{
		" Kill-Leader ,clock,": "kill-leader clock-jump node-clock-jump",
		"none":                 "",
		"kill-leeder":          `there is no fault "kill-leeder"; did you mean kill-leader?`,
		"earthquake":           "there is no fault \"earthquake\"; `jobtracker chaos faults` lists them",
	} {
		kinds, err := Select(strings.Split(words, ","))
		var got []string
		for _, kind := range kinds {
			got = append(got, kind.Name)
		}
		if err != nil {
			got = append(got, err.Error())
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%q gives %q, not %q", words, got, want)
		}
	}
	if kinds, err := Select(nil); err != nil || len(kinds) != len(Kinds) {
		t.Errorf("no choice gives %d kinds and %v", len(kinds), err)
	}
}
