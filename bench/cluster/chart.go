//go:build linux

package main

import (
	"fmt"
	"html"
	"slices"
	"strings"

	"example.com/jobtracker/internal/cli/bench"
)

// The chart is two columns of panels, each with a linear scale of its own. Sizes are in pixels.
const (
	margin, panelWidth    = 24, 400
	labelWidth, barsWidth = 108, 210
	titleHeight, barPitch = 28, 22
	barHeight, panelGap   = 14, 20
)

const chartStyle = `text{font:12px system-ui,-apple-system,"Segoe UI",Helvetica,Arial,sans-serif;fill:#1f2328}
.page{fill:#fff;stroke:#d1d9e0}.title{font-size:13.5px;font-weight:600}.note{font-size:11px;font-weight:400;fill:#59636e}.own{font-weight:600}
.plain{fill:#0969da}.secure{fill:#79b8ff}.peer{fill:#c2cad3}.range{stroke:#1f2328;stroke-opacity:.55;fill:none}
@media(prefers-color-scheme:dark){text{fill:#f0f6fc}.page{fill:#0d1117;stroke:#3d444d}.note{fill:#9198a1}
.plain{fill:#4493f8}.secure{fill:#1f5fb0}.peer{fill:#4a535e}.range{stroke:#f0f6fc}}`

type panel struct{ row, title, unit, better string }

var panels = []panel{
	{submissionsRow, "Durable submissions a second", "", "more"},
	{submissionRow, "One client's submission", " ms", "less"},
	{tasksRow, "No-op tasks a second", "", "more"},
	{jobRow, "A no-op job, submitted to done", " ms", "less"},
	{killRow, "Leader killed, to the next submission", " ms", "less"},
	{memoryRow, "Memory for each waiting job", " KiB", "less"},
}

func (r *results) chart() string {
	var body strings.Builder
	top := margin
	for pair := range slices.Chunk(slices.DeleteFunc(slices.Clone(panels), func(p panel) bool { return len(r.Rows[p.row]) == 0 }), 2) {
		bars := 0
		for column, p := range pair {
			fmt.Fprintf(&body, "<g transform=\"translate(%d %d)\">\n%s</g>\n", margin+column*panelWidth, top, p.draw(r.Rows[p.row]))
			bars = max(bars, len(r.Rows[p.row]))
		}
		top += titleHeight + bars*barPitch + panelGap
	}
	width, height := 2*panelWidth+margin, top+margin+4
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" role="img">
<title>jobtracker beside its peers</title>
<style>%[3]s</style>
<rect class="page" x=".5" y=".5" width="%[4]d" height="%[5]d" rx="8"/>
%[6]s<text class="note" x="%[7]d" y="%[8]d">Bars are medians and lines are ranges. On loopback, with fsync, sharing %[9]s.</text>
</svg>
`, width, height, chartStyle, width-1, height-1, &body, margin, top+6, html.EscapeString(r.Machine))
}

func (p panel) draw(values map[string]summary) string {
	var out strings.Builder
	fmt.Fprintf(&out, "<text class=\"title\" y=\"13\">%s<tspan class=\"note\" dx=\"8\">%s is better</tspan></text>\n", html.EscapeString(p.title), p.better)
	largest := 1e-9
	for _, value := range values {
		largest = max(largest, value.Max)
	}
	x := func(value float64) float64 { return labelWidth + max(1.5, value/largest*barsWidth) }
	y := titleHeight
	for _, system := range systemNames {
		value, measured := values[system]
		if !measured {
			continue
		}
		bar, label := "peer", ""
		switch system {
		case plainName:
			bar, label = "plain", ` class="own"`
		case secureName:
			bar = "secure"
		}
		fmt.Fprintf(&out, `<text%s y="%d">%s</text><rect class="%s" x="%d" y="%d" width="%.1f" height="%d" rx="2"/>`,
			label, y+11, system, bar, labelWidth, y, x(value.Median)-labelWidth, barHeight)
		if x(value.Max)-x(value.Min) > 3 {
			fmt.Fprintf(&out, `<path class="range" d="M%.1f %dv6m0 -3H%.1fm0 -3v6"/>`, x(value.Min), y+barHeight/2-3, x(value.Max))
		}
		fmt.Fprintf(&out, "<text%s x=\"%.1f\" y=\"%d\">%s%s</text>\n", label, x(value.Max)+6, y+11, bench.Figure(value.Median), p.unit)
		y += barPitch
	}
	return out.String()
}
