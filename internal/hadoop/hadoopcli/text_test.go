package hadoopcli

import (
	"compress/gzip"
	"compress/zlib"
	"io"
	"strings"
	"testing"
)

func packed[W io.WriteCloser](t *testing.T, newWriter func(io.Writer) W) string {
	var b strings.Builder
	w := newWriter(&b)
	if _, err := io.WriteString(w, "a\n"); err != nil || w.Close() != nil {
		t.Fatal(err)
	}
	return b.String()
}

func TestText(t *testing.T) {
	gz := packed(t, gzip.NewWriter)
	for name, content := range map[string]string{"plain": "a\n", "p.gz": gz, "gzip-with-no-suffix": gz, "zlib-with-no-suffix": packed(t, zlib.NewWriter), "p.deflate": packed(t, zlib.NewWriter)} {
		var out strings.Builder
		if err := copyDecoded(&out, strings.NewReader(content), name); err != nil || out.String() != "a\n" {
			t.Errorf("%s: got %q, %v", name, out.String(), err)
		}
	}
	for name, content := range map[string]string{"cut.gz": gz[:len(gz)-3], "zip": "PK\x03\x04...", "sequence": "SEQ\x06..."} {
		if copyDecoded(io.Discard, strings.NewReader(content), name) == nil {
			t.Errorf("%s was accepted", name)
		}
	}
}
