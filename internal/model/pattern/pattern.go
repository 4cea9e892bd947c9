// Package pattern is how users name a task's files: by a relative path, in which * ? [a-z] {a,b} and ** match as in a shell.
// A pattern also stands for the path that it spells, and a folder for all that is in it.
package pattern

import (
	"fmt"
	"path"
	"path/filepath"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

const (
	maxPatterns = 100
	maxBytes    = 1024
	// Each star or list multiplies the work of a match.
	maxStars, maxChoices = 8, 1000
)

// Check refuses patterns that could match nothing, or something outside their folder. The error calls each a kind of thing.
func Check(kind string, patterns []string) error {
	if len(patterns) > maxPatterns {
		return fmt.Errorf("%d %ss are over the limit of %d; name their folder, or use a pattern", len(patterns), kind, maxPatterns)
	}
	for _, p := range patterns {
		switch {
		case len(p) > maxBytes:
			return fmt.Errorf("the %s %.40q… has %d bytes, and the limit is %d", kind, p, len(p), maxBytes)
		case !filepath.IsLocal(p) || strings.ContainsRune(p, 0) || strings.ContainsRune(p, '{') && strings.Contains(p, ".."):
			return fmt.Errorf("the %s %q must be a relative path that stays inside the task's folder, such as out/*.csv", kind, p)
		case !doublestar.ValidatePattern(p):
			return fmt.Errorf(`the %s %q is not a valid pattern; close its [ or {, or put \ before that`, kind, p)
		case strings.Count(strings.ReplaceAll(p, "**", "*"), "*") > maxStars || choices(p) > maxChoices:
			return fmt.Errorf("the %s %q has more than %d stars, or lists with more than %d combinations; give several simpler ones", kind, p, maxStars, maxChoices)
		}
	}
	return nil
}

// choices is at least the number of patterns that a pattern's lists stand for, up to just past the limit.
func choices(pattern string) int {
	product := 1
	for _, list := range strings.Split(pattern, "{")[1:] {
		product = min(product*(strings.Count(list, ",")+1), maxChoices+1)
	}
	return product
}

// IsPlain reports whether a pattern stands only for the path that it spells.
func IsPlain(pattern string) bool { return !strings.ContainsAny(pattern, `*?[{\`) }

// Matches reports whether a path, or a folder above it, matches a pattern that has passed Check.
func Matches(pattern, name string) bool {
	pattern = path.Clean(pattern)
	if pattern == "." || name == pattern || strings.HasPrefix(name, pattern+"/") {
		return true
	}
	if IsPlain(pattern) {
		return false
	}
	for ; name != "." && name != "/"; name = path.Dir(name) {
		if doublestar.MatchUnvalidated(pattern, name) {
			return true
		}
	}
	return false
}
