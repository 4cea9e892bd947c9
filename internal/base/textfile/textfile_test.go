package textfile

import (
	"strings"
	"testing"
	"testing/iotest"
)

func TestTextIsNeverAltered(t *testing.T) {
	for saved, want := range map[string]string{
		"caf\xe9 \ufffd":                       "caf\xe9 \ufffd",
		"\ufeffcaf\xe9 \ufffd":                 "caf\xe9 \ufffd",
		"\xff\xfea\x00\x3d\xd8\x00\xde":        "a😀",
		"\xfe\xff\x00a\xd8\x3d\xde\x00":        "a😀",
		"\xff\xfea\x00\x3d\xd8b\x00":           "", // half a pair
		"\xff\xfea\x00b":                       "", // half a character
		"\xff\xfea\x00\n\x00appended in UTF-8": "",
	} {
		got, err := Read("f", iotest.OneByteReader(strings.NewReader(saved)))
		whole, wholeErr := Read("f", strings.NewReader(saved))
		if string(got) != want || string(whole) != want || (err != nil) != (want == "") || (wholeErr != nil) != (want == "") {
			t.Errorf("%q: got %q, %v and %q, %v; want %q", saved, got, err, whole, wholeErr, want)
		}
	}
}
