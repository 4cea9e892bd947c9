package web

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"example.com/jobtracker/api"
)

const (
	// Use is averaged over steps, of which a span's worth are kept.
	historyStep  = 5 * time.Second
	historySpan  = time.Hour
	maxElections = 20
	// shortestChart keeps a server's first readings from being stretched across the page.
	shortestChart = 2 * time.Minute
)

// History is what one server has seen lately of the cluster's use and its leaders. Its zero value is empty, and it is safe for concurrent use.
type History struct {
	mu        sync.Mutex
	steps     []useStep
	elections []election
	// lost is when the last leader went, while there is none.
	lost time.Time
}

// useStep holds the sums of some readings of the parts in use of CPU, memory and GPUs.
type useStep struct {
	start    time.Time
	readings float64
	shares   [3]float64
}

type election struct {
	Time   time.Time
	Leader string
	Term   uint64
	// Gap is how long this server had known no leader.
	Gap time.Duration
}

// NoteUse records a reading of the cluster's use.
func (h *History) NoteUse(now time.Time, used, capacity *api.Resources) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.steps) == 0 || now.Sub(h.steps[len(h.steps)-1].start) >= historyStep {
		h.steps = append(slices.DeleteFunc(h.steps, func(s useStep) bool { return now.Sub(s.start) >= historySpan }), useStep{start: now})
	}
	last := &h.steps[len(h.steps)-1]
	last.readings++
	last.shares[0] += part(used.GetCpus(), capacity.GetCpus())
	last.shares[1] += part(float64(used.GetMemoryBytes()), float64(capacity.GetMemoryBytes()))
	last.shares[2] += part(float64(used.GetGpus()), float64(capacity.GetGpus()))
}

// NoteLeader records who leads, which may be what was noted last. An empty name is nobody.
func (h *History) NoteLeader(now time.Time, name string, term uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if name == "" {
		if h.lost.IsZero() && len(h.elections) > 0 {
			h.lost = now
		}
		return
	}
	won := election{Time: now, Leader: name, Term: term}
	if !h.lost.IsZero() {
		won.Gap, h.lost = now.Sub(h.lost), time.Time{}
	}
	if len(h.elections) == 0 || h.elections[0].Term != term || h.elections[0].Leader != name {
		h.elections = append([]election{won}, h.elections[:min(len(h.elections), maxElections-1)]...)
	}
}

func (h *History) leaderlessSince() time.Time {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.lost
}

// recentElections returns the newest first.
func (h *History) recentElections() []election {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.elections)
}

// chart is drawn in a box of 1000 by 100.
type chart struct {
	Span, Half time.Duration
	Series     []series
}

type series struct{ Name, Line, Area string }

func (h *History) chart(now time.Time, withGPUs bool) chart {
	h.mu.Lock()
	defer h.mu.Unlock()
	c := chart{Span: shortestChart}
	if len(h.steps) > 0 {
		for _, span := range []time.Duration{4 * time.Minute, 10 * time.Minute, 20 * time.Minute, 40 * time.Minute, historySpan} {
			if now.Sub(h.steps[0].start) > c.Span {
				c.Span = span
			}
		}
	}
	c.Half = c.Span / 2
	for i, name := range []string{"CPU", "Memory", "GPU"} {
		if len(h.steps) == 0 || name == "GPU" && !withGPUs {
			break
		}
		var line strings.Builder
		x := func(s useStep) float64 { return max(1000-1000*part(now.Sub(s.start).Seconds(), c.Span.Seconds()), 0) }
		var y float64
		for _, s := range h.steps {
			y = 100 - 100*min(s.shares[i]/s.readings, 1)
			fmt.Fprintf(&line, "%.1f,%.1f ", x(s), y)
		}
		fmt.Fprintf(&line, "1000,%.1f", y)
		c.Series = append(c.Series, series{name, line.String(), fmt.Sprintf("%.1f,100 %s 1000,100", x(h.steps[0]), line.String())})
	}
	return c
}
