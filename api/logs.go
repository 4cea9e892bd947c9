package api

import (
	"cmp"
	"fmt"
	"strings"
)

// GapFrom returns what is missing between the offset that was asked for and the response's data, or nil.
// It also understands the servers that do not set Gap, as far as a negative offset allows.
func (r *ReadLogResponse) GapFrom(asked int64) *LogGap {
	if r.GetGap() != nil {
		return r.GetGap()
	}
	notice := r.GetNotice()
	lost := notice == "" || r.GetLost() || strings.Contains(notice, "does not have the log any more")
	gap := &LogGap{Offset: max(asked, 0), Reason: cmp.Or(notice, "its node did not keep them"), Lost: lost}
	if notice == "" {
		gap.Cause = LogGap_DROPPED
	}
	switch {
	case asked >= 0 && r.GetOffset() > asked:
		gap.SizeBytes = new(r.GetOffset() - asked)
	case notice == "" || len(r.GetData()) > 0:
		return nil
	}
	return gap
}

// Describe says which bytes are missing, and why.
func (g *LogGap) Describe() string {
	switch {
	case g.SizeBytes != nil:
		return fmt.Sprintf("%d bytes are missing from byte %d: %s", g.GetSizeBytes(), g.GetOffset(), g.GetReason())
	case g.GetOffset() > 0:
		return fmt.Sprintf("whatever follows byte %d is missing: %s", g.GetOffset(), g.GetReason())
	}
	return "all of it is missing: " + g.GetReason()
}
