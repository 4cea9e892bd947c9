package node

import (
	"strings"

	"example.com/jobtracker/internal/model/ids"
)

// MaxDiagnosticsBytes bounds what a node says of why something failed, which every server stores.
const MaxDiagnosticsBytes = 1 << 10

const cutMarker = " [...cut...] "

// Cut makes text that protobuf accepts, of at most limit bytes. It keeps both ends, since a cause tends to
// come first and the last words last.
func Cut(text string, limit int) string {
	text = strings.ToValidUTF8(text, "?")
	if len(text) <= limit {
		return text
	}
	half := (limit - len(cutMarker)) / 2
	return strings.ToValidUTF8(text[:half], "") + cutMarker + strings.ToValidUTF8(text[len(text)-half:], "")
}

// JobOf gives the ID of an attempt's job, or "" if id is no attempt's, and so must not be used in a path.
func JobOf(id string) string {
	parsed, err := ids.ParseAttempt(id)
	if err != nil {
		return ""
	}
	return parsed.Job.String()
}
