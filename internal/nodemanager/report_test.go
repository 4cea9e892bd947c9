package nodemanager

import (
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"example.com/jobtracker/internal/mapreduce"
)

func TestCutKeepsBothEndsAsValidText(t *testing.T) {
	for limit := 60; limit < 70; limit++ {
		got := cut("cause \xff"+strings.Repeat("語", 100)+" last words", limit)
		if len(got) > limit || !utf8.ValidString(got) || !strings.HasPrefix(got, "cause") || !strings.HasSuffix(got, "last words") || !strings.Contains(got, cutMarker) {
			t.Errorf("at %d bytes: %q", limit, got)
		}
	}
}

func TestTooManyCountersSpareTheSmallGroups(t *testing.T) {
	counters := mapreduce.Counters{"z framework": {"records": 7}}
	for i := range 600 {
		counters.Add("a flood", fmt.Sprint(i), 1)
	}
	list := countersOf(counters)
	if marker := list[len(list)-1]; len(list) != maxCounters || list[0].Value != 7 || marker.Value != 601-(maxCounters-1) {
		t.Errorf("%d counters, from %v to %v", len(list), list[0], marker)
	}
}
