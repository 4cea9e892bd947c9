// Package stepgraph draws a workflow's needs in text, a line for each step.
//
//	●
//	├─●
//	└─│─●
//	  ●─┘
//
// Each ● is the step of its line. A lane runs down from it to the last step that needs it.
package stepgraph

import (
	"slices"
	"strings"

	"example.com/jobtracker/api"
)

// maxLanes is the width past which a drawing hides more than it shows.
const maxLanes = 12

// Step is a step as a spec or a job has it.
type Step interface {
	GetName() string
	GetNeeds() []*api.Need
}

// Draw takes steps that each come after those that they need. It returns empty lines for a graph that is too wide.
func Draw[S Step](steps []S) []string {
	lastNeededBy := map[string]int{}
	for row, step := range steps {
		for _, need := range step.GetNeeds() {
			lastNeededBy[need.Step] = row
		}
	}
	lines := make([]string, len(steps))
	// lanes has, for each, the step that it runs down from, or "" if it is free.
	var lanes []string
	for row, step := range steps {
		joined := make([]bool, len(lanes)+1)
		for _, need := range step.GetNeeds() {
			lane := slices.Index(lanes, need.Step)
			if lane < 0 {
				continue
			}
			joined[lane] = true
			if lastNeededBy[need.Step] == row {
				lanes[lane] = ""
			}
		}
		lanes = append(lanes, "")
		own := ownLane(lanes, joined)
		if own >= maxLanes {
			return make([]string, len(steps))
		}
		lines[row] = drawLine(lanes, joined, own)
		if lastNeededBy[step.GetName()] > row {
			lanes[own] = step.GetName()
		}
		for len(lanes) > 0 && lanes[len(lanes)-1] == "" {
			lanes = lanes[:len(lanes)-1]
		}
	}
	return lines
}

// ownLane prefers a lane that ends at the step, so that a chain is a straight line.
func ownLane(lanes []string, joined []bool) int {
	for lane, from := range lanes {
		if from == "" && joined[lane] {
			return lane
		}
	}
	return slices.Index(lanes, "")
}

func drawLine(lanes []string, joined []bool, own int) string {
	left, right := own, own
	for lane, isJoined := range joined {
		if isJoined {
			left, right = min(left, lane), max(right, lane)
		}
	}
	var line strings.Builder
	for lane, from := range lanes {
		switch {
		case lane == own:
			line.WriteString("●")
		case joined[lane]:
			line.WriteString(junction(from != "", lane == left, lane == right))
		case from != "":
			line.WriteString("│")
		case left < lane && lane < right:
			line.WriteString("─")
		default:
			line.WriteString(" ")
		}
		if left <= lane && lane < right {
			line.WriteString("─")
		} else {
			line.WriteString(" ")
		}
	}
	return strings.TrimRight(line.String(), " ")
}

func junction(goesOn, isLeftmost, isRightmost bool) string {
	shapes := [3]string{"└", "┘", "┴"}
	if goesOn {
		shapes = [3]string{"├", "┤", "┼"}
	}
	switch {
	case isLeftmost:
		return shapes[0]
	case isRightmost:
		return shapes[1]
	}
	return shapes[2]
}
