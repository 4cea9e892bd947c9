package web

import (
	"cmp"
	"slices"
	"strings"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/lazy"
)

const maxCauses, examplesPerCause, nodesPerCause = 8, 6, 4

// cause is a group of attempts that failed alike.
type cause struct {
	// Summary is how the first of them ended, and LastLine the last line of its stderr.
	Summary, LastLine string
	Count             int
	// Nodes names the first few of NodeCount.
	Nodes     []string
	NodeCount int
	Examples  []*attempt
}

// variable is what differs between two reports of one fault: numbers, and names with numbers in them.
var variable = lazy.Regexp(`[\w.-]*\d[\w.-]*`)

func failed(a *attempt) bool {
	switch a.Outcome {
	case api.Attempt_RUNNING, api.Attempt_SUCCEEDED, api.Attempt_KILLED, api.Attempt_PREEMPTED, api.Attempt_DRAINED:
		return false
	}
	return true
}

// groupFailures returns the commonest causes first. Any past maxCauses share the last place.
func groupFailures(attempts []*attempt) []*cause {
	type kind struct {
		outcome           api.Attempt_Outcome
		code, signal      int32
		summary, lastLine string
	}
	var groups [][]*attempt
	places := map[kind]int{}
	for _, a := range attempts {
		if !failed(a) {
			continue
		}
		k := kind{a.Outcome, a.ExitCode, a.Signal, variable().ReplaceAllString(firstLine(a.Diagnostics), "#"), variable().ReplaceAllString(lastLine(a), "#")}
		if _, known := places[k]; !known {
			places[k], groups = len(groups), append(groups, nil)
		}
		groups[places[k]] = append(groups[places[k]], a)
	}
	slices.SortStableFunc(groups, func(a, b []*attempt) int { return cmp.Compare(len(b), len(a)) })
	var causes []*cause
	for i, group := range groups {
		if i == maxCauses-1 && len(groups) > maxCauses {
			return append(causes, newCause(plural(len(groups)-i, "other cause"), "", slices.Concat(groups[i:]...)))
		}
		causes = append(causes, newCause(cmp.Or(firstLine(group[0].Diagnostics), words(group[0].Outcome)), lastLine(group[0]), group))
	}
	return causes
}

func newCause(summary, lastLine string, group []*attempt) *cause {
	nodes := map[string]bool{}
	for _, a := range group {
		nodes[a.Node] = true
	}
	return &cause{
		Summary: summary, LastLine: lastLine, Count: len(group), Examples: group[:min(len(group), examplesPerCause)],
		Nodes: sortedKeys(nodes)[:min(len(nodes), nodesPerCause)], NodeCount: len(nodes),
	}
}

func lastLine(a *attempt) string {
	tail := strings.TrimSpace(plainText(a.StderrTail))
	return tail[strings.LastIndexByte(tail, '\n')+1:]
}
