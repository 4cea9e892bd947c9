package storage

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"example.com/jobtracker/internal/base/lazy"
)

// Limits on a pattern: a decade of hours, written with braces, is still within them.
const (
	maxAlternatives = 100_000
	maxPatternBytes = 1 << 20
	maxExpandedSize = 64 << 20
)

// manyStars is a run that the library would not match with nothing. Two are kept, since the first may be escaped.
var manyStars = lazy.Regexp(`\*{3,}`)

var globQuoter = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`, `{`, `\{`, `}`, `\}`, `,`, `\,`)

// QuoteGlob escapes s so that, as a pattern, it matches only itself.
func QuoteGlob(s string) string { return globQuoter.Replace(s) }

// Glob gives what matches a Hadoop pattern (* ? [a-z] [^a] [!a] {a,b} and \ escapes), sorted by
// name and with no repeats. Hidden names match too. No match is no error.
func (c *Client) Glob(ctx context.Context, pattern Path) ([]Info, error) {
	alternatives, err := expandBraces(pattern.Name)
	if err != nil {
		return nil, pathError("match", pattern, err)
	}
	g := globber{client: c, listings: map[string][]Info{}}
	root := Path{Scheme: pattern.Scheme, Host: pattern.Host, Name: "/"}
	for _, alternative := range alternatives {
		names := strings.FieldsFunc(alternative, func(r rune) bool { return r == '/' })
		for i, name := range names {
			names[i] = manyStars().ReplaceAllString(name, "**")
			// To Hadoop, a } that closes nothing is an ordinary character.
			if !doublestar.ValidatePattern(strings.ReplaceAll(name, "}", "_")) {
				return nil, pathError("match", pattern, fmt.Errorf(`%q is not a valid pattern: close each [, and write \[ or \\ for the character itself`, name))
			}
		}
		if err := g.walk(ctx, root, names); err != nil {
			return nil, err
		}
	}
	sortInfos(g.found)
	return slices.CompactFunc(g.found, func(a, b Info) bool { return compareInfos(a, b) == 0 }), nil
}

// globber gives the library one name at a time. Its own walk would let ** cross folders, which in Hadoop it
// does not, and would list a folder to match braces that name its entries outright.
type globber struct {
	client   *Client
	listings map[string][]Info // alternatives often share their folders
	found    []Info
}

func (g *globber) walk(ctx context.Context, at Path, patterns []string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	// Plain names need no listing, nor the right to make one.
	for ; len(patterns) > 0; patterns = patterns[1:] {
		name, ok := plainName(patterns[0])
		if !ok {
			break
		}
		at = at.Join(name)
	}
	if len(patterns) == 0 {
		info, err := g.client.Stat(ctx, at)
		if err == nil {
			g.found = append(g.found, info)
		}
		return ignoreMissing(err)
	}
	infos, ok := g.listings[at.Name]
	if !ok {
		var err error
		if infos, err = g.client.List(ctx, at); ignoreMissing(err) != nil {
			return err
		}
		g.listings[at.Name] = infos
	}
	for _, info := range infos {
		switch ok := doublestar.MatchUnvalidated(patterns[0], info.Path.Base()); {
		case ok && len(patterns) == 1:
			g.found = append(g.found, info)
		case ok && info.IsDir:
			if err := g.walk(ctx, info.Path, patterns[1:]); err != nil {
				return err
			}
		}
	}
	return nil
}

// plainName unescapes a pattern that has no wildcard.
func plainName(pattern string) (string, bool) {
	var b strings.Builder
	for i := 0; i < len(pattern); i++ {
		switch pattern[i] {
		case '*', '?', '[':
			return "", false
		case '\\':
			i++
		}
		b.WriteByte(pattern[i])
	}
	return b.String(), true
}

// expandBraces gives the patterns without braces that pattern stands for.
func expandBraces(pattern string) ([]string, error) {
	if len(pattern) > maxPatternBytes {
		return nil, fmt.Errorf("the pattern is longer than %d bytes", maxPatternBytes)
	}
	var done []string
	size := 0
	for todo := []string{pattern}; len(todo) > 0; {
		s := todo[len(todo)-1]
		todo = todo[:len(todo)-1]
		cuts, err := firstGroup(s)
		if err != nil {
			return nil, err
		}
		if cuts == nil {
			done = append(done, s)
			continue
		}
		for i := 1; i < len(cuts); i++ {
			next := s[:cuts[0]] + s[cuts[i-1]+1:cuts[i]] + s[cuts[len(cuts)-1]+1:]
			todo = append(todo, next)
			size += len(next)
			if size > maxExpandedSize || len(todo)+len(done) > maxAlternatives {
				return nil, fmt.Errorf("the braces stand for more than %d paths or %d MiB: use wildcards", maxAlternatives, maxExpandedSize>>20)
			}
		}
	}
	return done, nil
}

// firstGroup finds the opening brace, the commas and the closing brace of the first group in s.
func firstGroup(s string) (cuts []int, err error) {
	depth, inClass := 0, false
	for i := 0; i < len(s); i++ {
		switch ch := s[i]; {
		case ch == '\\':
			i++
		case inClass || ch == '[':
			inClass = ch != ']'
		case ch == '{':
			depth++
			if depth == 1 {
				cuts = append(cuts, i)
			}
		case ch == ',' && depth == 1:
			cuts = append(cuts, i)
		case ch == '}' && depth > 0:
			depth--
			if depth == 0 {
				return append(cuts, i), nil
			}
		}
	}
	if depth > 0 {
		return nil, errors.New(`a { is not closed: write \{ for the character itself`)
	}
	return nil, nil
}
