package terminal

import "testing"

func TestACharacterOfSeveralRunesHasOneWidthAndIsNeverCut(t *testing.T) {
	const family = "👨\u200d👩\u200d👧"
	table := NewTable()
	table.Row(family, "x")
	table.Row("abc", "y")
	if got, want := table.Render(Screen{}, 0), family+"   x\nabc  y\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if got, want := Fit(family+family+"ab", 4), family+"…"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
