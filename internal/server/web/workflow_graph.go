package web

import "example.com/jobtracker/internal/server/web/graph"

const (
	// A larger drawing is harder to read than the table.
	maxDrawnSteps, maxDrawnNeeds = 60, 200

	// The rest are in pixels, and go with app.css. These are the widths inside a card.
	wideGraph, narrowGraph = 1110, 280
	// In a wide window, boxes are as wide as the longest name, within bounds.
	boxHeight, minBoxWidth, maxBoxWidth = 48, 160, 260
	boxPadding, characterWidth          = 26, 8
	// In a narrow one, two fit side by side.
	narrowBoxWidth, narrowBoxHeight = 118, 62
)

// stepGraph is a workflow's drawings, of which the style sheet shows the one that suits the window.
type stepGraph struct {
	Steps []*step
	// Drawings is by the class of each.
	Drawings map[string]graph.Drawing
	// Kinds has the conditions that its needs have, such as "failure".
	Kinds map[string]bool
}

// drawSteps returns nil for too many.
func drawSteps(steps []*step) *stepGraph {
	if len(steps) > maxDrawnSteps {
		return nil
	}
	g, nodes, longestName := &stepGraph{Steps: steps, Kinds: map[string]bool{}}, map[*step]int{}, 0
	var levels []int
	var edges []graph.Edge
	for node, s := range steps {
		nodes[s], levels, longestName = node, append(levels, s.Level-1), max(longestName, len(s.Name))
		for _, need := range s.Needed {
			edges = append(edges, graph.Edge{From: nodes[need.step], To: node, Kind: words(need.Condition)})
			g.Kinds[words(need.Condition)] = true
		}
	}
	if len(edges) > maxDrawnNeeds {
		return nil
	}
	boxWidth := min(max(boxPadding+longestName*characterWidth, minBoxWidth), maxBoxWidth)
	g.Drawings = map[string]graph.Drawing{
		"wide": graph.Draw(levels, edges, graph.Size{Width: boxWidth, Height: boxHeight}, wideGraph),
		"slim": graph.Draw(levels, edges, graph.Size{Width: narrowBoxWidth, Height: narrowBoxHeight}, narrowGraph),
	}
	return g
}
