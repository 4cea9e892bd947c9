package fetch

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"example.com/jobtracker/internal/model/describe"
)

// maxExamples bounds a report, however much has gone wrong.
const maxExamples = 5

// ErrIncomplete means that a fetch has done all that it could, and that something is missing. Its report says what.
var ErrIncomplete = errors.New("the results are incomplete")

// Report says what a fetch has done. Folders and links count as files.
type Report struct {
	JobID string `json:"job_id"`
	Dir   string `json:"dir"`
	// Fetched counts the files that were written, and FetchedBytes their sizes. Identical ones were there already.
	Fetched      int64 `json:"fetched"`
	FetchedBytes int64 `json:"fetched_bytes"`
	Identical    int64 `json:"identical"`
	// Skipped is what is never kept, such as sockets. It alone leaves a fetch whole.
	Skipped Tally `json:"skipped"`

	// Conflicts differ from what lies at their paths.
	Conflicts Tally `json:"conflicts"`
	// Failed could not be read or written, or have paths that are not safe.
	Failed Tally `json:"failed"`
	// Unkept did not reach the store. A task that does not know how many of its files those are counts as one.
	Unkept       Tally  `json:"unkept"`
	UnkeptReason string `json:"unkept_reason"`
	// Pending were still on their way.
	Pending int64 `json:"pending"`
	// Unsucceeded counts the tasks that have not succeeded, or not yet.
	Unsucceeded Tally `json:"unsucceeded"`
	// Unmatched counts the patterns and the ranges of tasks that picked nothing.
	Unmatched Tally `json:"unmatched"`

	// unended says that the job had not ended, so that more tasks may succeed.
	unended bool
}

// Tally counts things, and names the first few.
type Tally struct {
	Count    int64    `json:"count"`
	Examples []string `json:"examples"`
}

func (t *Tally) add(count int64, examples ...string) {
	t.Count += count
	t.Examples = append(t.Examples, examples[:min(len(examples), maxExamples-len(t.Examples))]...)
}

// addInOrder keeps the same examples whichever task's files came first. Shorter ones go first, as lower indexes do.
func (t *Tally) addInOrder(count int64, examples ...string) {
	all := append(t.Examples, examples...)
	slices.SortFunc(all, func(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), strings.Compare(a, b)) })
	t.Count, t.Examples = t.Count+count, all[:min(len(all), maxExamples)]
}

// String lists the examples on one line.
func (t Tally) String() string {
	examples := slices.Clone(t.Examples)
	for i, example := range examples {
		if strings.ContainsFunc(example, func(r rune) bool { return !unicode.IsPrint(r) }) {
			examples[i] = strconv.Quote(example)
		}
	}
	text := strings.Join(examples, ", ")
	if more := t.Count - int64(len(t.Examples)); more > 0 && text != "" {
		return fmt.Sprintf("%s and %d more", text, more)
	}
	return text
}

// shortfall returns nil if the fetch was whole, and otherwise a line for each kind of thing that is missing.
func (r *Report) shortfall() error {
	var lines []string
	say := func(count int64, noun, what string, examples Tally) {
		if count > 0 {
			lines = append(lines, strings.TrimSuffix(fmt.Sprintf("%s %s: %s", describe.Plural(count, noun), what, examples), ": "))
		}
	}
	if r.unended {
		say(r.Unsucceeded.Count, "task", "with no success yet", r.Unsucceeded)
	} else {
		say(r.Unsucceeded.Count, "task", "did not succeed", r.Unsucceeded)
	}
	say(r.Unkept.Count, "file", "not kept ("+r.UnkeptReason+")", r.Unkept)
	say(r.Pending, "file", "still on the way from the nodes", Tally{})
	say(r.Failed.Count, "file", "could not be fetched", r.Failed)
	say(r.Conflicts.Count, "file", "not written, since something else is there", r.Conflicts)
	if r.Unmatched.Count > 0 {
		lines = append(lines, "nothing matches "+r.Unmatched.String())
	}
	if len(lines) == 0 {
		return nil
	}
	return fmt.Errorf("%w:\n  %s", ErrIncomplete, strings.Join(lines, "\n  "))
}
