// Package graph lays out a workflow's steps as boxes in levels, with lines that cross seldom and pass behind no box.
// The same input gives the same drawing, so a page that is updated stands still.
package graph

import (
	"fmt"
	"math"
	"slices"
)

// Lengths are in pixels.
const (
	// margin leaves room for a line at the drawing's side.
	margin = 2
	// siblingGap lies between the places of one level.
	siblingGap = 12
	// Levels are from minLevelGap to maxLevelGap apart, as room allows.
	minLevelGap, maxLevelGap = 44, 96
	// portGap sets apart the lines of different kinds at one box.
	portGap                = 12
	headLength, headSpread = 7, 4
)

// Edge leads from a node to one of a later level.
type Edge struct {
	From, To int
	Kind     string
}

// Size is that of a box or a drawing.
type Size struct{ Width, Height int }

// Drawing has its boxes in the order of reading: by level, and by place in it.
type Drawing struct {
	Size
	Boxes []Box
	Lines []Line
}

// Box is a node's place.
type Box struct {
	Node, X, Y int
	Size
}

// Line is a part of one edge, or of several of one kind that have an end in common.
type Line struct {
	Kind string
	// Path and Head are SVG paths. Only a line that ends at a box has a head.
	Path, Head string
}

// Draw takes each node's level, from 0. Levels go from left to right if that fits a width, and else whichever way is narrower.
func Draw(levels []int, edges []Edge, box Size, width int) Drawing {
	g := newLayers(levels, edges)
	g.untangle()
	gap := (width - 2*margin - len(g.levels)*box.Width) / max(len(g.levels)-1, 1)
	rightward := g.draw(axes{length: box.Width, breadth: box.Height, gap: min(max(gap, minLevelGap), maxLevelGap)})
	if rightward.Width <= width {
		return rightward
	}
	downward := g.draw(axes{down: true, length: box.Height, breadth: box.Width, gap: minLevelGap})
	if downward.Width < rightward.Width {
		return downward
	}
	return rightward
}

// axes lets one layout serve both directions. A box's length lies along the edges, and its breadth across them.
type axes struct {
	down                 bool
	length, breadth, gap int
}

func (a axes) start(level int) int { return margin + level*(a.length+a.gap) }

func (a axes) xy(along, across int) (x, y int) {
	if a.down {
		return across, along
	}
	return along, across
}

func (a axes) point(along, across int) string {
	x, y := a.xy(along, across)
	return fmt.Sprintf("%d,%d", x, y)
}

func (g *layers) draw(a axes) (d Drawing) {
	breadth := g.spread(float64(a.breadth))
	d.Width, d.Height = a.xy(a.start(len(g.levels))-a.gap+margin, int(math.Ceil(breadth))+2*margin)
	for level, places := range g.levels {
		start := a.start(level)
		for _, p := range places {
			if p.isLane() {
				path := "M" + a.point(start, p.middle()) + "L" + a.point(start+a.length, p.middle())
				d.Lines = append(d.Lines, Line{Kind: p.in[0].kind, Path: path})
			} else {
				box := Box{Node: p.node}
				box.X, box.Y = a.xy(start, p.middle()-a.breadth/2)
				box.Width, box.Height = a.xy(a.length, a.breadth)
				d.Boxes = append(d.Boxes, box)
			}
			for _, l := range p.in {
				d.Lines = append(d.Lines, a.line(l, start))
			}
		}
	}
	return d
}

// line draws a link across the gap before a level, which begins at end.
func (a axes) line(l *link, end int) Line {
	line, start := Line{Kind: l.kind}, end-a.gap
	from := l.from.middle() + port(l.from.out, l.kind, func(l *link) *place { return l.to })
	to := l.to.middle() + port(l.to.in, l.kind, func(l *link) *place { return l.from })
	if !l.to.isLane() {
		end -= headLength
		line.Head = "M" + a.point(end, to-headSpread) + "L" + a.point(end+headLength, to) + "L" + a.point(end, to+headSpread) + "Z"
	}
	bend := (start + end) / 2
	line.Path = "M" + a.point(start, from) + "C" + a.point(bend, from) + " " + a.point(bend, to) + " " + a.point(end, to)
	return line
}

// port returns how far from the middle of a box's side the links of a kind meet it. Kinds are in the order of their far ends.
func port(links []*link, kind string, farEnd func(*link) *place) int {
	var kinds []string
	for _, l := range slices.SortedStableFunc(slices.Values(links), func(a, b *link) int { return farEnd(a).rank - farEnd(b).rank }) {
		if !slices.Contains(kinds, l.kind) {
			kinds = append(kinds, l.kind)
		}
	}
	return slices.Index(kinds, kind)*portGap - (len(kinds)-1)*portGap/2
}
