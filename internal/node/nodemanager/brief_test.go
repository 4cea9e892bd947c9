package nodemanager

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
			m := &manager{attempts: map[string]*attempt{}, unsaved: map[string]*record{}, stream: &stream{answered: true, wake: make(chan struct{}, 1)}}
			for i, age := range c.ages {
				id := string(rune('a' + i))
				m.attempts[id] = &attempt{id: id, phase: running, accepted: time.Now().Add(-age)}
			}
			start := time.Now()
			if m.conclude(m.attempts["a"], &statepb.AttemptEnd{}); c.nextEnds {
				m.conclude(m.attempts["b"], &statepb.AttemptEnd{})
			}
			if <-m.stream.wake; time.Since(start) != c.want {
				t.Errorf("%s: the report waited %v, want %v", name, time.Since(start), c.want)
			}
		})
	}
}
