package report

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"example.com/jobtracker/chaos/internal/history"
)

// Sizes are in the units of the SVG.
const (
	gutter       = 72.0
	leastWidth   = 1120.0
	widestWidth  = 30000.0
	perSecond    = 13.0
	rowHeight    = 18.0
	letterWidth  = 6.1
	columnWidth  = 4.0
	sectionSpace = 40.0
)

// timeline is a drawing, built from the top down. Time runs to the right.
type timeline struct {
	Width, Height float64
	// Shades lie behind Boxes.
	Shades, Boxes []box
	Labels        []label

	plotWidth float64
	end       time.Duration
}

type box struct {
	X, Y, W, H   float64
	Class, Title string
}

type label struct {
	X, Y        float64
	Class, Text string
}

func tenths(x float64) float64 { return math.Round(x*10) / 10 }

func (t *timeline) x(at time.Duration) float64 {
	return gutter + t.plotWidth*min(max(float64(at)/float64(t.end), 0), 1)
}

func (t *timeline) box(x, y, w, h float64, class, title string) {
	t.Boxes = append(t.Boxes, box{tenths(x), tenths(y), tenths(max(w, 1)), tenths(h), class, title})
}

func (t *timeline) label(x, y float64, class, text string) {
	t.Labels = append(t.Labels, label{tenths(x), tenths(y), class, text})
}

// bar fills the present row between two times, and says what it is if there is room.
func (t *timeline) bar(from, to time.Duration, class, text, title string) {
	width := t.x(to) - t.x(from)
	t.box(t.x(from), t.Height+2, width, rowHeight-4, class, fmt.Sprintf("%s, %.2fs to %.2fs", title, from.Seconds(), to.Seconds()))
	if text != "" && width > letterWidth*float64(len(text))+4 {
		t.label(t.x(from)+3, t.Height+13, "inside", text)
	}
}

// section starts a part of the drawing. The key has pairs of a class and its meaning.
func (t *timeline) section(title string, key ...string) {
	t.Height += sectionSpace
	t.box(0, t.Height-26, t.Width, 24, "paper", "")
	t.label(0, t.Height-9, "title", title)
	x := 130.0
	for pair := range slices.Chunk(key, 2) {
		t.box(x, t.Height-18, 10, 10, pair[0], "")
		t.label(x+14, t.Height-9, "key", pair[1])
		x += 30 + letterWidth*float64(len(pair[1]))
	}
}

func drawTimeline(h *history.History, v *Verdict) *timeline {
	t := &timeline{end: max(h.Final.At, h.Healed, time.Second), Height: 6}
	if h.Loss != nil {
		t.end = max(t.end, h.Loss.End)
	}
	t.plotWidth = min(max(leastWidth, perSecond*t.end.Seconds()), widestWidth)
	t.Width = tenths(gutter + t.plotWidth + 20)
	t.drawViolations(v)
	t.drawFaults(h)
	t.drawServers(h)
	t.drawNodes(h)
	t.drawLatency(h)
	t.drawCalls(h)
	t.drawAxis(h)
	return t
}

func (t *timeline) drawViolations(v *Verdict) {
	if len(v.Violations) == 0 {
		return
	}
	t.section("Violations")
	for _, violation := range v.Violations {
		x := t.x(time.Duration(violation.Seconds * float64(time.Second)))
		t.box(x-2, t.Height, 4, rowHeight, "violation", violation.Check+": "+violation.Message)
	}
	t.Height += rowHeight
}

func (t *timeline) drawFaults(h *history.History) {
	t.section("Faults", "process", "process", "network", "network", "disk", "disk", "clock", "clock", "raft", "Raft", "idle", "skipped, or no effect")
	// Each goes in the first row that has room for its bar and its name.
	var taken []float64
	top := t.Height
	faults := h.Faults
	if loss := h.Loss; loss != nil && loss.Error == "" {
		faults = append(slices.Clone(faults), history.Fault{
			Kind: "last loss", Class: "process", Span: loss.Span, Targets: slices.Concat(loss.Servers, h.Setup.Nodes), Effect: history.Applied, Evidence: "destroyed with their disks",
		})
	}
	for _, f := range slices.SortedStableFunc(slices.Values(faults), func(a, b history.Fault) int { return cmp.Compare(a.Start, b.Start) }) {
		text := f.Kind
		if len(f.Targets) <= 2 {
			text = strings.Join(append([]string{text}, f.Targets...), " ")
		}
		textWidth := letterWidth * float64(len(text))
		left, textLeft := t.x(f.Start), t.x(f.End)+4
		right := textLeft + textWidth
		if right > t.Width {
			left, right, textLeft = left-4-textWidth, t.x(f.End), left-4-textWidth
		}
		row := slices.IndexFunc(taken, func(end float64) bool { return end+6 < left })
		if row < 0 {
			row, taken = len(taken), append(taken, 0)
		}
		class := f.Class
		if f.Effect != history.Applied {
			class = "idle"
		}
		taken[row], t.Height = right, top+rowHeight*float64(row)
		t.bar(f.Start, f.End, class, "", fmt.Sprintf("%s %v: %s", f.Kind, f.Targets, f.Evidence))
		t.label(textLeft, t.Height+13, "", text)
	}
	t.Height = top + rowHeight*float64(max(len(taken), 1))
}

func (t *timeline) drawServers(h *history.History) {
	t.section("Servers", "leader", "leader, with its term", "follower", "follower", "unsure", "candidate or starting", "down", "no answer")
	for _, server := range h.Setup.Servers {
		t.label(gutter-8, t.Height+13, "axis end", server)
		roles := slices.DeleteFunc(slices.Clone(h.Roles), func(role history.Role) bool { return role.Server != server })
		for i, role := range roles {
			until, text := t.end, ""
			if i+1 < len(roles) {
				until = roles[i+1].At
			}
			if role.State == "leader" {
				text = fmt.Sprint(role.Term)
			}
			class := cmp.Or(map[string]string{"leader": "leader", "follower": "follower", "unreachable": "down"}[role.State], "unsure")
			t.bar(role.At, until, class, text, fmt.Sprintf("%s: %s in term %d", server, role.State, role.Term))
		}
		t.Height += rowHeight
	}
}

// column returns the position of the column of a chart that holds a time.
func (t *timeline) column(at time.Duration) int { return int((t.x(at) - gutter) / columnWidth) }

func (t *timeline) columnTime() time.Duration {
	return time.Duration(float64(t.end) * columnWidth / t.plotWidth)
}

func (t *timeline) drawNodes(h *history.History) {
	const height = 26.0
	t.section("Nodes", "busy", "CPUs busy, by the tasks' own account", "unsure", "disconnected or unhealthy", "down", "lost", "idle", "drained")
	placed := map[string][]history.Run{}
	cpus, nodeOf := map[string]float64{}, map[string]string{}
	for _, job := range h.Final.Jobs {
		for _, task := range job.Tasks {
			for _, a := range task.Attempts {
				cpus[a.ID], nodeOf[a.ID] = h.Plans[job.Name].CPUs, a.Node
			}
		}
	}
	for _, run := range h.Runs {
		if !run.Detached {
			placed[nodeOf[run.Attempt]] = append(placed[nodeOf[run.Attempt]], run)
		}
	}
	for _, node := range h.Setup.Nodes {
		t.label(gutter-8, t.Height+height-6, "axis end", node)
		busy := map[int]float64{}
		for _, run := range placed[node] {
			for column := t.column(run.Start); column < t.column(run.End); column++ {
				busy[column] += cpus[run.Attempt]
			}
		}
		for _, column := range slices.Sorted(maps.Keys(busy)) {
			size := height * min(busy[column]/cmp.Or(h.Setup.NodeCPUs, 1), 1)
			t.box(gutter+float64(column)*columnWidth, t.Height+height-size, columnWidth, size, "busy", "")
		}
		t.Height += height
		t.drawNodeStates(h, node)
		t.Height += 9
	}
}

func (t *timeline) drawNodeStates(h *history.History, node string) {
	t.box(gutter, t.Height, t.plotWidth, 1, "rule", "")
	state, since := "ready", time.Duration(0)
	change := func(next string, at time.Duration) {
		if next != state && state != "ready" {
			class := cmp.Or(map[string]string{"lost": "down", "draining": "idle", "drained": "idle"}[state], "unsure")
			t.box(t.x(since), t.Height+1, t.x(at)-t.x(since), 5, class, fmt.Sprintf("%s: %s, %.2fs to %.2fs", node, state, since.Seconds(), at.Seconds()))
		}
		if next != state {
			state, since = next, at
		}
	}
	for _, op := range h.Ops {
		if op.Status != nil {
			change(cmp.Or(op.Status.NodeStates[node], "unknown"), op.Return)
		}
	}
	change("ready", t.end)
}

func (t *timeline) drawLatency(h *history.History) {
	const height, fastest, decades = 120.0, 100 * time.Microsecond, 5
	t.section("Latency", "median", "median of the calls that were answered", "spread", "fastest to slowest")
	y := func(d time.Duration) float64 {
		return t.Height + height*(1-min(max(math.Log10(float64(d)/float64(fastest))/decades, 0), 1))
	}
	for mark := time.Millisecond; mark <= 10*time.Second; mark *= 10 {
		t.box(gutter, y(mark), t.plotWidth, 1, "rule", "")
		t.label(gutter-8, y(mark)+4, "axis end", mark.String())
	}
	columns := map[int][]time.Duration{}
	for _, op := range h.Ops {
		if op.Outcome == history.OK || op.Outcome == history.Refused {
			columns[t.column(op.Call)] = append(columns[t.column(op.Call)], op.Return-op.Call)
		}
	}
	for _, column := range slices.Sorted(maps.Keys(columns)) {
		took := slices.Sorted(slices.Values(columns[column]))
		x, median, slowest := gutter+float64(column)*columnWidth, took[len(took)/2], took[len(took)-1]
		title := fmt.Sprintf("%d calls: median %v, slowest %v", len(took), median.Round(fastest), slowest.Round(fastest))
		t.box(x, y(slowest), columnWidth-1, y(took[0])-y(slowest), "spread", title)
		t.box(x, y(median)-1, columnWidth-1, 2.5, "median", title)
	}
	t.Height += height
}

func (t *timeline) drawCalls(h *history.History) {
	const height = 80.0
	t.section("Calls a second", "ok", "done", "refused", "refused", "try-again", "told to try again", "unknown", "outcome unknown")
	// The calls that tidy up after the last fault come in one burst, which would dwarf the rest.
	columns, totals, busiest := map[int]map[history.Outcome]int{}, map[int]int{}, 1
	for _, op := range h.Ops {
		if column := t.column(op.Return); op.Call <= h.Healed {
			if columns[column] == nil {
				columns[column] = map[history.Outcome]int{}
			}
			columns[column][op.Outcome]++
			totals[column]++
			busiest = max(busiest, totals[column])
		}
	}
	t.box(gutter, t.Height, t.plotWidth, 1, "rule", "")
	t.label(gutter-8, t.Height+4, "axis end", fmt.Sprintf("%.0f", float64(busiest)/t.columnTime().Seconds()))
	t.Height += height
	t.label(gutter-8, t.Height+4, "axis end", "0")
	for _, column := range slices.Sorted(maps.Keys(columns)) {
		y := t.Height
		for _, outcome := range []history.Outcome{history.Unknown, history.TryAgain, history.Refused, history.OK} {
			if n := columns[column][outcome]; n > 0 {
				size := height * float64(n) / float64(busiest)
				y -= size
				t.box(gutter+float64(column)*columnWidth, y, columnWidth-1, size, string(outcome), fmt.Sprintf("%s: %d", outcome, n))
			}
		}
	}
}

func (t *timeline) drawAxis(h *history.History) {
	const top = sectionSpace
	step := time.Second
	for i := 0; t.plotWidth*float64(step)/float64(t.end) < 60; i++ {
		step *= []time.Duration{5, 2}[i%2]
	}
	t.Shades = append(t.Shades, box{X: tenths(t.x(h.Healed)), Y: top, W: tenths(t.x(t.end) - t.x(h.Healed)), H: t.Height - top, Class: "settling", Title: "no more faults: the cluster settles"})
	for i := range t.end/step + 1 {
		t.Shades = append(t.Shades, box{X: tenths(t.x(i * step)), Y: top, W: 1, H: t.Height - top + 4, Class: "rule"})
		t.label(t.x(i*step), t.Height+17, "axis middle", fmt.Sprintf("%.0fs", (i*step).Seconds()))
	}
	t.Height += 24
}
