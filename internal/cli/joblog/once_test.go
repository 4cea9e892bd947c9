package joblog

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

type keptOpen struct{ io.Writer }

func (keptOpen) Close() error { return nil }

// However attempts are cut off and their writes are split, a mix is noticed, and anything else passes once.
func TestRerunsPassOnceOrAreNoticed(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		whole := rapid.SliceOfN(rapid.Byte(), 1, 300).Draw(t, "whole")
		var passed bytes.Buffer
		w := &onceWriter{open: func() io.WriteCloser { return keptOpen{&passed} }}
		attempt := func(output []byte) (err error) {
			w.restart()
			for piece := range slices.Chunk(output, rapid.IntRange(1, 50).Draw(t, "piece")) {
				if _, err = w.Write(piece); err != nil {
					break
				}
			}
			return err
		}
		for _, cut := range rapid.SliceOfN(rapid.IntRange(0, len(whole)), 0, 4).Draw(t, "cuts") {
			if err := attempt(whole[:cut]); err != nil {
				t.Fatal(err)
			}
		}
		earlier, last := slices.Clone(passed.Bytes()), slices.Clone(whole)
		if rapid.Bool().Draw(t, "differs") {
			last[rapid.IntRange(0, len(last)-1).Draw(t, "at")]++
		}
		switch err := attempt(last); {
		case !bytes.HasPrefix(last, earlier):
			if !errors.Is(err, errOutputDiffers) || !bytes.Equal(passed.Bytes(), earlier) {
				t.Fatalf("a mix gave %v, and passed on %q", err, &passed)
			}
		case err != nil || w.behind() || !bytes.Equal(passed.Bytes(), last):
			t.Fatalf("got %q, %v; want %q", &passed, err, last)
		}
	})
}
