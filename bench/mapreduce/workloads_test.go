package main

import (
	"os"
	"path/filepath"
	"testing"
)

func TestWordCountCheckTellsRightFromWrong(t *testing.T) {
	save := func(text string) string {
		path := filepath.Join(t.TempDir(), "out")
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
		return path
	}
	want, err := wordCounts(1)(save("      1 \n      3 a\n      1 b\n"))
	if err != nil {
		t.Fatal(err)
	}
	for tenfold, right := range map[string]bool{
		"     10 b\t\n      7 \t\n     30 a\t\n": true,
		"     10 b\t\n      7 \t\n     31 a\t\n": false,
		"     30 b\t\n      7 \t\n     10 a\t\n": false,
		"      7 \t\n     30 a\t\n":              false,
	} {
		if err := matches(wordCounts(10), want)(save(tenfold)); (err == nil) != right {
			t.Errorf("%q: %v", tenfold, err)
		}
	}
}
