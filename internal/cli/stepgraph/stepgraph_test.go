package stepgraph

import (
	"fmt"
	"strings"
	"testing"

	"example.com/jobtracker/api"
)

// parse takes steps such as "c:ab", which needs a and b.
func parse(text string) (steps []*api.Step) {
	for word := range strings.FieldsSeq(text) {
		name, needs, _ := strings.Cut(word, ":")
		step := &api.Step{Name: name}
		for _, need := range needs {
			step.Needs = append(step.Needs, &api.Need{Step: string(need)})
		}
		steps = append(steps, step)
	}
	return steps
}

func TestDraw(t *testing.T) {
	for text, want := range map[string]string{
		"a b:a c:b":        "●\n●\n●",
		"a b:a c:a d:bc":   "●\n├─●\n● │\n●─┘",
		"a b c d:abc":      "●\n│ ●\n│ │ ●\n●─┴─┘",
		"a b c d:ac e:b":   "●\n│ ●\n│ │ ●\n●─│─┘\n  ●",
		"a b:a c:ab d:abc": "●\n├─●\n├─┼─●\n●─┴─┘",
	} {
		if got := strings.Join(Draw(parse(text)), "\n"); got != want {
			t.Errorf("%s is drawn as\n%s\nwant\n%s", text, got, want)
		}
	}
}

func TestAGraphThatIsTooWideIsNotDrawn(t *testing.T) {
	last := &api.Step{Name: "last"}
	var steps []*api.Step
	for i := range maxLanes + 1 {
		steps, last.Needs = append(steps, &api.Step{Name: fmt.Sprint(i)}), append(last.Needs, &api.Need{Step: fmt.Sprint(i)})
	}
	if lines := Draw(append(steps, last)); len(lines) != maxLanes+2 || strings.Join(lines, "") != "" {
		t.Errorf("got %q", lines)
	}
}
