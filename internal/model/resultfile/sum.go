package resultfile

import (
	"cmp"

	"example.com/jobtracker/api"
)

// Add returns the sum of two summaries, either of which may be nil. It changes neither.
func Add(a, b *api.ResultSummary) *api.ResultSummary {
	if a == nil || b == nil {
		return cmp.Or(a, b)
	}
	return &api.ResultSummary{
		Files: a.Files + b.Files, SizeBytes: a.SizeBytes + b.SizeBytes, PendingFiles: a.PendingFiles + b.PendingFiles,
		UnkeptFiles: a.UnkeptFiles + b.UnkeptFiles, SkippedFiles: a.SkippedFiles + b.SkippedFiles, UnkeptReason: cmp.Or(a.UnkeptReason, b.UnkeptReason),
	}
}
