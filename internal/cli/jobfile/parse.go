package jobfile

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/lazy"
	"example.com/jobtracker/internal/cli/conffile"
)

// maxExpandedIndexes bounds the work of sorting out ranges that interleave.
const maxExpandedIndexes = 1_000_000

// Priorities are the names that ParsePriority takes, lowest first.
var Priorities = []string{"very_low", "low", "normal", "high", "very_high"}

// ParsePriority reads a priority in any letter case.
func ParsePriority(text string) (api.Priority, error) {
	for _, name := range Priorities {
		if conffile.Fold(name) == conffile.Fold(text) {
			return api.Priority(api.Priority_value[strings.ToUpper(name)]), nil
		}
	}
	return 0, fmt.Errorf("%.60q is not a priority; choose from %s", text, strings.Join(Priorities, ", "))
}

// parseConstraint reads LABEL, !LABEL, LABEL=A,B or LABEL!=A,B.
func parseConstraint(text string) (*api.Constraint, error) {
	label, values, compares := strings.Cut(strings.Replace(text, "==", "=", 1), "=")
	label, negated := strings.CutSuffix(strings.TrimSpace(label), "!")
	if !compares {
		label, negated = strings.CutPrefix(strings.TrimSpace(text), "!")
	}
	constraint := &api.Constraint{Label: strings.TrimSpace(label)}
	if negated {
		constraint.Operator = api.Constraint_NOT_IN
	}
	if compares {
		for value := range strings.SplitSeq(values, ",") {
			constraint.Values = append(constraint.Values, strings.TrimSpace(value))
		}
	}
	if constraint.Label == "" || strings.ContainsAny(constraint.Label, "!<>~, ") || slices.Contains(constraint.Values, "") || strings.Contains(values, "=") {
		return nil, fmt.Errorf("%.60q is not a constraint; write LABEL=A,B, LABEL!=A,B, LABEL or !LABEL", text)
	}
	return constraint, nil
}

var thousands = lazy.Regexp(`\d,000\b`)

// parseArray reads indexes such as 1-1000, 1,5,9 or 0-100:10, in any order, and an optional %N after them.
func parseArray(text string) (ranges []*api.Array_Range, maxParallel int64, err error) {
	indexes, limit, limited := strings.Cut(text, "%")
	if limited {
		if maxParallel, err = parseIndex(limit); err != nil || maxParallel == 0 {
			return nil, 0, fmt.Errorf("%.60q must end in the most tasks that run at once, as in 1-1000%%50", text)
		}
	}
	if thousands().MatchString(indexes) {
		return nil, 0, fmt.Errorf("in %.60q the comma separates indexes; write thousands without one, as in 1-10000", text)
	}
	for part := range strings.SplitSeq(indexes, ",") {
		r, err := parseRange(part)
		if err != nil {
			return nil, 0, err
		}
		ranges = append(ranges, r)
	}
	slices.SortFunc(ranges, func(a, b *api.Array_Range) int { return cmp.Compare(a.First, b.First) })
	ranges, err = mergeRanges(ranges)
	return ranges, maxParallel, err
}

func parseIndex(text string) (int64, error) {
	index, err := strconv.ParseUint(strings.TrimSpace(text), 10, 53)
	return int64(index), err
}

func parseRange(text string) (*api.Array_Range, error) {
	span, stepText, stepped := strings.Cut(text, ":")
	firstText, lastText, spans := strings.Cut(span, "-")
	if !spans {
		lastText = firstText
	}
	if !stepped {
		stepText = "1"
	}
	first, firstErr := parseIndex(firstText)
	last, lastErr := parseIndex(lastText)
	step, stepErr := parseIndex(stepText)
	switch {
	case errors.Join(firstErr, lastErr, stepErr) != nil, step == 0, stepped && !spans:
		return nil, fmt.Errorf("%.60q is not an index or a range; write them like 1-1000, 1,5,9 or 0-100:10", text)
	case last < first:
		return nil, fmt.Errorf("the range %q runs backwards; write %d-%d", text, last, first)
	}
	last -= (last - first) % step
	if last == first {
		step = 1
	}
	return &api.Array_Range{First: first, Last: last, Step: step}, nil
}

// mergeRanges makes sorted ranges rise without overlap, as servers want them. A repeated index counts once.
func mergeRanges(sorted []*api.Array_Range) ([]*api.Array_Range, error) {
	out := sorted[:1:1]
	for _, r := range sorted[1:] {
		switch previous := out[len(out)-1]; {
		case previous.Step == 1 && r.First >= previous.First && (r.Last <= previous.Last || r.Step == 1 && r.First <= previous.Last+1):
			previous.Last = max(previous.Last, r.Last)
		case r.First > previous.Last:
			out = append(out, r)
		default:
			return expand(sorted)
		}
	}
	return out, nil
}

// expand is mergeRanges for ranges that interleave: it lists every index, and finds the runs of one step again.
func expand(ranges []*api.Array_Range) ([]*api.Array_Range, error) {
	var indexes []int64
	for _, r := range ranges {
		for index := r.First; index <= r.Last; index += r.Step {
			indexes = append(indexes, index)
			if len(indexes) > maxExpandedIndexes {
				return nil, fmt.Errorf("ranges that interleave may hold at most %d indexes; write them without overlap", maxExpandedIndexes)
			}
		}
	}
	slices.Sort(indexes)
	var (
		out  []*api.Array_Range
		open *api.Array_Range
	)
	for _, index := range slices.Compact(indexes) {
		if open != nil && (open.First == open.Last || index-open.Last == open.Step) {
			open.Step, open.Last = index-open.Last, index
			continue
		}
		open = &api.Array_Range{First: index, Last: index, Step: 1}
		out = append(out, open)
	}
	return out, nil
}

// ParseIndexes reads indexes as --array does, without a limit after them.
func ParseIndexes(text string) ([]*api.Array_Range, error) {
	if strings.Contains(text, "%") {
		return nil, fmt.Errorf("%.60q is not an index or a range; write them like 1-1000, 1,5,9 or 0-100:10", text)
	}
	ranges, _, err := parseArray(text)
	return ranges, err
}
