package units

import "strings"

// Cut returns a text of at most limit bytes, marked at its end if it was longer.
func Cut(text string, limit int) string {
	const marker = "… (cut)"
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit-len(marker)], "") + marker
}
