package node

import (
	"strings"
	"testing"
	"unicode/utf8"
)

func TestCutKeepsBothEndsAsValidText(t *testing.T) {
	for limit := 60; limit < 70; limit++ {
		got := Cut("cause \xff"+strings.Repeat("語", 100)+" last words", limit)
		if len(got) > limit || !utf8.ValidString(got) || !strings.HasPrefix(got, "cause") || !strings.HasSuffix(got, "last words") || !strings.Contains(got, cutMarker) {
			t.Errorf("at %d bytes: %q", limit, got)
		}
	}
}
