package testtask

import (
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"example.com/jobtracker/chaos/internal/history"
)

func TestARunEndsAtItsLastWholeRecordAndGarbageIsAnError(t *testing.T) {
	path := filepath.Join(t.TempDir(), "runs")
	read := func(text string) ([]history.Run, error) {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return Read(path, 10)
	}
	const text = `
{"pid":7,"start":11,"end":12}
{"pid":7,"start":11,"end":13}
{"pid":7,"start":11,"en
{"pid":7,"start":15,"end":16}
{"pid":7,"start":15,"end":1`
	want := []history.Run{{PID: 7, Span: history.Span{Start: 1, End: 3}}, {PID: 7, Span: history.Span{Start: 5, End: 6}}}
	if runs, err := read(text); err != nil || !reflect.DeepEqual(runs, want) {
		t.Errorf("got %+v, %v", runs, err)
	}
	if _, err := read(text + "\ngarbage"); err == nil {
		t.Error("a line that is no record was passed over")
	}
}
