package terminal

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestLineSpellsOutWhatSteers(t *testing.T) {
	if got, want := Line("é\x1b[2J\n\u009b\u202e\xff\x7f"), `é\x1b[2J\n\u009b\u202e\xff\x7f`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestTableAlignsWideTextAndDropsEmptyColumns(t *testing.T) {
	table := NewTable("NAME", "NOTE", "STATE")
	table.Row("集計処理", "", Cell{"ok", Green})
	table.Row("a\tb", "", "failing")
	if got, want := table.Render(Screen{}, 0), "NAME      STATE\n集計処理  ok\na\\tb      failing\n"; got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
	if got := table.Render(Screen{Colour: true}, 15); !strings.Contains(got, "集計処理  \x1b[32mok\x1b[0m\n") || !strings.HasSuffix(got, "  fail…\n") {
		t.Errorf("got %q", got)
	}
}

func TestFilterGivesTheSameHoweverWritesAreSplit(t *testing.T) {
	const input = "\x1b[31mréd\x1b[0m\r\n\x1b]0;title\a\x1b[6n😀\x1b"
	for colour, want := range map[bool]string{
		true:  "\x1b[31mréd\x1b[0m\r\n" + `\x1b]0;title\a\x1b[6n😀\x1b` + "\x1b[0m",
		false: "réd\r\n" + `\x1b]0;title\a\x1b[6n😀\x1b`,
	} {
		for size := 1; size <= len(input); size++ {
			var out strings.Builder
			filter := NewFilter(&out, colour)
			for rest := input; rest != ""; rest = rest[min(size, len(rest)):] {
				fmt.Fprint(filter, rest[:min(size, len(rest))])
			}
			if filter.Close(); out.String() != want {
				t.Fatalf("in writes of %d: got %q, want %q", size, &out, want)
			}
		}
	}
}

func TestProgress(t *testing.T) {
	show := func(screen Screen) string {
		var out strings.Builder
		now := time.Unix(1e9, 0)
		p := &Progress{w: &out, screen: screen, now: func() time.Time { return now }}
		for done := range 3 {
			p.Show(Step{Label: "job", Done: float64(10 * done), Total: 100, Rate: func(rate float64) string { return fmt.Sprint(rate, "/s") }})
			now = now.Add(time.Second)
		}
		p.Clear()
		return out.String()
	}
	if got, want := show(Screen{}), "job: 0%\njob: 20%\n"; got != want {
		t.Errorf("in a pipe: got %q, want %q", got, want)
	}
	var bare strings.Builder
	if (&Progress{w: &bare, now: time.Now}).Show(Step{Label: "waiting"}); bare.String() != "waiting\n" {
		t.Errorf("a label alone, in a pipe: got %q", &bare)
	}
	if got, want := show(Screen{Live: true, Width: 80}), "\rjob  ██░░░░░░░░  20%  10/s  8s left\x1b[K\r\x1b[K"; !strings.HasSuffix(got, want) {
		t.Errorf("on a terminal: got %q, want it to end %q", got, want)
	}
}
