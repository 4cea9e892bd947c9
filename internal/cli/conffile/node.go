package conffile

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"example.com/jobtracker/internal/base/suggest"
)

type kind int

const (
	scalar kind = iota
	list
	mapping
)

// Node is a value in a file: text, a list, or keys and values. Numbers and truth values are text too.
type Node struct {
	file    string
	line    int
	kind    kind
	null    bool
	text    string
	items   []*Node
	entries []Entry
}

// Entry is a key and its value.
type Entry struct{ Key, Value *Node }

// Name returns the key as it was written.
func (e Entry) Name() string { return e.Key.text }

type placedError struct {
	file string
	line int
	err  error
}

func (e *placedError) Error() string { return fmt.Sprintf("%s, line %d: %v", e.file, e.line, e.err) }
func (e *placedError) Unwrap() error { return e.err }

// Errorf returns an error at the node's line.
func (n *Node) Errorf(format string, args ...any) error {
	return &placedError{n.file, n.line, fmt.Errorf(format, args...)}
}

// Null reports whether the value was left out.
func (n *Node) Null() bool { return n.null }

// IsList reports whether the value is a list.
func (n *Node) IsList() bool { return n.kind == list }

// IsMapping reports whether the value is keys and values.
func (n *Node) IsMapping() bool { return n.kind == mapping }

// Text returns a single value as it was written.
func (n *Node) Text() (string, error) {
	switch n.kind {
	case list:
		return "", n.Errorf("expected one value, not a list")
	case mapping:
		return "", n.Errorf("expected one value, not keys and values; put text that holds \": \" in quotes")
	}
	return n.text, nil
}

// Texts returns each of Items as it was written.
func (n *Node) Texts() (texts []string, err error) {
	texts = make([]string, len(n.Items()))
	for i, item := range n.Items() {
		if texts[i], err = item.Text(); err != nil {
			return nil, err
		}
	}
	return texts, nil
}

// Items returns a list's items. Any other value stands for a list of one.
func (n *Node) Items() []*Node {
	if n.kind == list || n.null {
		return n.items
	}
	return []*Node{n}
}

// Each visits keys of any name with their values, in order, until visit fails.
func (n *Node) Each(visit func(Entry) error) error {
	if strings.Contains(n.text, ":\u00a0") {
		return n.Errorf("%s", noBreakSpaceAdvice)
	}
	if n.kind != mapping && !n.null {
		return n.Errorf("expected keys and values, each as \"key: value\"")
	}
	for _, entry := range n.entries {
		if err := visit(entry); err != nil {
			return err
		}
	}
	return nil
}

// Value returns that of a key, which matches as in Fields, or nil.
func (n *Node) Value(key string) *Node {
	for _, entry := range n.entries {
		if Fold(entry.Name()) == Fold(key) {
			return entry.Value
		}
	}
	return nil
}

// IsPlaced reports whether an error names a file and a line.
func IsPlaced(err error) bool { return errors.As(err, new(*placedError)) }

// Reader takes one value. An error that names no line gets the value's.
type Reader func(*Node) error

// Fields gives each value that is not Null to the reader for its key, and refuses other keys. Keys match
// whatever their letter case, underscores and hyphens.
func (n *Node) Fields(readers map[string]Reader) error {
	names := slices.Sorted(maps.Keys(readers))
	lines := map[string]int{}
	return n.Each(func(entry Entry) error {
		i := slices.Index(names, entry.Name())
		if i < 0 {
			i = slices.IndexFunc(names, func(name string) bool { return Fold(name) == Fold(entry.Name()) })
		}
		if i < 0 {
			if nearest := suggest.Nearest(entry.Name(), names); nearest != "" {
				return entry.Key.Errorf("unknown key %.60q; did you mean %q?", entry.Name(), nearest)
			}
			return entry.Key.Errorf("unknown key %.60q; the keys here are %s", entry.Name(), strings.Join(names, ", "))
		}
		name := names[i]
		if first, repeated := lines[name]; repeated {
			return entry.Key.Errorf("%q is given twice, first on line %d", name, first)
		}
		lines[name] = entry.Key.line
		if entry.Value.null {
			return nil
		}
		return entry.Value.Place(name, readers[name](entry.Value))
	})
}

// Place gives an error the node's line and a key, unless it has a line already.
func (n *Node) Place(key string, err error) error {
	if err == nil || IsPlaced(err) {
		return err
	}
	return n.Errorf("%s: %w", key, err)
}

// Into returns a Reader that parses a single value into a variable.
func Into[T any](target *T, parse func(string) (T, error)) Reader {
	return func(n *Node) error {
		text, err := n.Text()
		if err == nil {
			*target, err = parse(text)
		}
		return err
	}
}

// Fold drops what does not tell two keywords apart.
func Fold(word string) string {
	return strings.Map(func(r rune) rune {
		if strings.ContainsRune("_- \u00a0", r) {
			return -1
		}
		return r
	}, strings.ToLower(word))
}

// Word parses text in which space at the ends means nothing.
func Word(text string) (string, error) { return strings.TrimSpace(text), nil }

// Bool parses true, false, yes, no, on or off.
func Bool(text string) (bool, error) {
	switch Fold(text) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, fmt.Errorf("%.60q is neither true nor false", text)
}

// Number parses a decimal number that is not negative.
func Number(text string) (float64, error) {
	value, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	if err != nil || !(value >= 0) || math.IsInf(value, 0) {
		return 0, fmt.Errorf("%.60q is not a number of 0 or more, such as 2 or 0.5", text)
	}
	return value, nil
}

// Count parses a whole number that is not negative.
func Count(text string) (int64, error) {
	value, err := Number(text)
	if err != nil || value != math.Trunc(value) || value >= 1<<53 {
		return 0, fmt.Errorf("%.60q is not a whole number of 0 or more", text)
	}
	return int64(value), nil
}
