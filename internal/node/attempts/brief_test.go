package attempts

import (
	"testing"
	"testing/synctest"
	"time"

	"example.com/jobtracker/internal/model/statepb"
)

func TestOnlyABriefAttemptsReportWaitsAndOnlyForOthersAsYoung(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		ages     []time.Duration // the first ends
		nextEnds bool
		want     time.Duration
	}{
		"alone":                     {ages: []time.Duration{ms}},
		"beside a long one":         {ages: []time.Duration{ms, time.Hour}},
		"long, beside a young one":  {ages: []time.Duration{time.Hour, ms}},
		"beside one that runs on":   {ages: []time.Duration{10 * ms, ms}, want: briefAttempt - 10*ms},
		"beside one that ends, too": {ages: []time.Duration{10 * ms, ms}, nextEnds: true},
		"beside one of each":        {ages: []time.Duration{10 * ms, ms, ms}, nextEnds: true, want: briefAttempt - 10*ms},
	} {
		synctest.Test(t, func(t *testing.T) {
			table := &Table{Config: Config{Node: &statepb.NodeInfo{}, Store: &Store{unsaved: map[string]*record{}}}, attempts: map[string]*attempt{}, stream: &Stream{answered: true, Wake: make(chan struct{}, 1)}}
			for i, age := range c.ages {
				id := string(rune('a' + i))
				table.attempts[id] = &attempt{id: id, phase: running, accepted: time.Now().Add(-age)}
			}
			start := time.Now()
			if table.conclude(table.attempts["a"], &statepb.AttemptEnd{}); c.nextEnds {
				table.conclude(table.attempts["b"], &statepb.AttemptEnd{})
			}
			if <-table.stream.Wake; time.Since(start) != c.want {
				t.Errorf("%s: the report waited %v, want %v", name, time.Since(start), c.want)
			}
		})
	}
}
