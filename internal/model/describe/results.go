package describe

import (
	"fmt"
	"strings"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/units"
)

// Results says in a line what a job's tasks have left, or "" if that is nothing that could be kept.
func Results(sum *api.ResultSummary) string {
	var parts []string
	if sum.GetFiles() > 0 {
		parts = append(parts, fmt.Sprintf("%s (%s) kept", Plural(sum.Files, "file"), units.Bytes(sum.SizeBytes)))
	}
	if sum.GetPendingFiles() > 0 {
		parts = append(parts, Plural(sum.PendingFiles, "file")+" on the way")
	}
	if sum.GetUnkeptFiles() > 0 {
		parts = append(parts, fmt.Sprintf("%s not kept (%s)", Plural(sum.UnkeptFiles, "file"), sum.UnkeptReason))
	}
	return strings.Join(parts, ", ")
}

// Skipped says how many of the things that tasks left are of a kind that is never kept, or "" for none.
func Skipped(count int64) string {
	if count == 0 {
		return ""
	}
	return fmt.Sprintf("%d skipped (sockets, pipes and links that lead outside are never kept)", count)
}

// Outputs lists the patterns that a job declares, and says if it keeps no other files.
func Outputs(spec *api.JobSpec) string {
	patterns := strings.Join(spec.GetOutputs(), ", ")
	switch {
	case !spec.GetOnlyOutputs():
		return patterns
	case patterns == "":
		return "none, and no other files are kept"
	}
	return patterns + "; no other files are kept"
}
