package web

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"example.com/jobtracker/api"
)

const (
	// A straggler takes stragglerFactor times the median of its stage's successes, and stragglerMargin longer.
	stragglerFactor = 2
	stragglerMargin = 2 * time.Second
	minPeers        = 3
	namedStragglers = 5

	maxTimelineNodes, maxLanes = 16, 8
	// Past maxBars attempts, neighbours of one colour that are closer than mergeGap of the width are drawn as one.
	maxBars  = 400
	mergeGap = 0.01
	// A bar is at least thinnestBar of the width. Heights are in pixels.
	thinnestBar           = 0.002
	laneHeight, barHeight = 12, 9
)

// timeline shows attempts over time, with a row for each node.
type timeline struct {
	Rows       []timelineRow
	MoreNodes  int
	Ticks      []string
	Stragglers []*attempt
	BarHeight  int
}

type timelineRow struct {
	Node   string
	Height int
	Bars   []*bar
}

type bar struct {
	segment
	Y int
	// Attempt is the first of Count.
	Attempt *attempt
	Count   int
}

// Title says what a bar stands for.
func (b *bar) Title() string {
	if b.Count > 1 {
		return plural(b.Count, "attempt") + ", from " + b.Attempt.Task
	}
	return fmt.Sprintf("%s, attempt %d: %s, %s", b.Attempt.Task, b.Attempt.Number, words(b.Attempt.Outcome), duration(b.Attempt.Took))
}

func markStragglers(attempts []*attempt) {
	times := map[string][]time.Duration{}
	for _, a := range attempts {
		if a.Outcome == api.Attempt_SUCCEEDED {
			times[a.Stage] = append(times[a.Stage], a.Took)
		}
	}
	for _, peers := range times {
		slices.Sort(peers)
	}
	for _, a := range attempts {
		if peers := times[a.Stage]; len(peers) >= minPeers && !failed(a) {
			if median := max(peers[len(peers)/2], time.Millisecond); a.Took >= max(stragglerFactor*median, median+stragglerMargin) {
				a.Slowness = float64(a.Took) / float64(median)
			}
		}
	}
}

func barTone(a *attempt) string {
	switch {
	case failed(a):
		return "bad"
	case a.Slowness > 0:
		return "warn"
	case a.running():
		return "busy"
	case a.Outcome == api.Attempt_SUCCEEDED:
		return "good"
	}
	return "plain"
}

// drawTimeline takes attempts in order of start. It returns nil for none.
func drawTimeline(attempts []*attempt) *timeline {
	if len(attempts) == 0 {
		return nil
	}
	t, origin, span := &timeline{BarHeight: barHeight}, attempts[0].StartTime.AsTime(), time.Duration(0)
	byNode, trouble := map[string][]*attempt{}, map[string]int{}
	for _, a := range attempts {
		span = max(span, a.StartTime.AsTime().Sub(origin)+a.Took)
		byNode[a.Node] = append(byNode[a.Node], a)
		if a.Slowness > 0 {
			t.Stragglers = append(t.Stragglers, a)
		}
		if a.Slowness > 0 || failed(a) {
			trouble[a.Node]++
		}
	}
	slices.SortStableFunc(t.Stragglers, func(a, b *attempt) int { return cmp.Compare(b.Slowness, a.Slowness) })
	t.Stragglers = t.Stragglers[:min(len(t.Stragglers), namedStragglers)]

	tick := tickFor(span)
	for i := range time.Duration(5) {
		t.Ticks = append(t.Ticks, duration(i*tick))
	}
	t.Ticks[0] = "0"
	nodes := sortedKeys(byNode)
	if len(nodes) > maxTimelineNodes {
		t.MoreNodes = len(nodes) - maxTimelineNodes
		slices.SortStableFunc(nodes, func(a, b string) int { return cmp.Compare(trouble[b], trouble[a]) })
		nodes = slices.SortedFunc(slices.Values(nodes[:maxTimelineNodes]), strings.Compare)
	}
	for _, node := range nodes {
		t.Rows = append(t.Rows, drawRow(node, byNode[node], origin, 4*tick, len(attempts) > maxBars))
	}
	return t
}

// tickFor returns a round time of which four cover a span.
func tickFor(span time.Duration) time.Duration {
	for _, unit := range []time.Duration{10 * time.Millisecond, time.Second, time.Minute, time.Hour} {
		for _, n := range []time.Duration{1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 40, 45} {
			if 4*n*unit >= span {
				return n * unit
			}
		}
	}
	return (span / 4).Truncate(24*time.Hour) + 24*time.Hour
}

func drawRow(node string, attempts []*attempt, origin time.Time, span time.Duration, merge bool) timelineRow {
	type track struct {
		lane int
		tone string
	}
	row, last := timelineRow{Node: node}, map[track]*bar{}
	var laneEnds []time.Duration
	for _, a := range attempts {
		start := a.StartTime.AsTime().Sub(origin)
		lane := slices.IndexFunc(laneEnds, func(end time.Duration) bool { return end <= start })
		if lane < 0 && len(laneEnds) < maxLanes {
			lane, laneEnds = len(laneEnds), append(laneEnds, 0)
		} else if lane < 0 {
			lane = slices.Index(laneEnds, slices.Min(laneEnds))
		}
		laneEnds[lane] = max(laneEnds[lane], start+a.Took)
		s := segment{barTone(a), float64(start) / float64(span), max(float64(a.Took)/float64(span), thinnestBar)}
		if before := last[track{lane, s.Tone}]; merge && before != nil && s.Start < before.Start+before.Width+mergeGap {
			before.Width, before.Count = max(before.Width, s.Start+s.Width-before.Start), before.Count+1
			continue
		}
		b := &bar{segment: s, Y: lane * laneHeight, Attempt: a, Count: 1}
		row.Bars, last[track{lane, s.Tone}] = append(row.Bars, b), b
	}
	// What went wrong is drawn last, so that nothing covers it.
	depth := map[string]int{"busy": 1, "warn": 2, "bad": 3}
	slices.SortStableFunc(row.Bars, func(a, b *bar) int { return cmp.Compare(depth[a.Tone], depth[b.Tone]) })
	row.Height = (len(laneEnds)-1)*laneHeight + barHeight
	return row
}
