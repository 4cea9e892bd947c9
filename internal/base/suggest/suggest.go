// Package suggest finds what a mistyped word was meant to be.
package suggest

import (
	"strings"

	"github.com/agnivade/levenshtein"
)

// Nearest returns the choice closest to word, or "" if none is close.
func Nearest(word string, choices []string) string {
	if len(word) > 100 {
		return ""
	}
	word = strings.ToLower(word)
	best, bestDistance := "", max(2, len(word)/3)+1
	for _, choice := range choices {
		lower := strings.ToLower(choice)
		distance := levenshtein.ComputeDistance(word, lower)
		if distance >= max(len(word), len(lower)) {
			continue
		}
		if min(len(word), len(lower)) >= 3 && (strings.Contains(lower, word) || strings.Contains(word, lower)) {
			distance = min(distance, 2)
		}
		if distance < bestDistance {
			best, bestDistance = choice, distance
		}
	}
	return best
}
