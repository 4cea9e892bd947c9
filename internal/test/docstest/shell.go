package docstest

import (
	"path"
	"strings"
	"testing"

	"mvdan.cc/sh/v3/syntax"
)

func parseShell(t testing.TB, script string) *syntax.File {
	t.Helper()
	file, err := syntax.NewParser().Parse(strings.NewReader(script), "")
	if err != nil {
		t.Fatalf("%v in:\n%s", err, script)
	}
	return file
}

// Calls returns the arguments that a script gives to a program, each time that it calls it: directly,
// after another program's "--", or in a quoted script for another host. Variables stay as written.
func Calls(t testing.TB, script, program string) (calls [][]string) {
	t.Helper()
	syntax.Walk(parseShell(t, script), func(node syntax.Node) bool {
		switch node := node.(type) {
		case *syntax.SglQuoted:
			if strings.Contains(node.Value, program+" ") {
				calls = append(calls, Calls(t, node.Value, program)...)
			}
		case *syntax.CallExpr:
			var words []string
			for _, word := range node.Args {
				words = append(words, unquote(script, word.Parts))
			}
			for i, word := range words {
				if path.Base(word) == program && (i == 0 || words[i-1] == "--") {
					calls = append(calls, words[i+1:])
				}
			}
		}
		return true
	})
	return calls
}

func unquote(script string, parts []syntax.WordPart) (word string) {
	for _, part := range parts {
		switch part := part.(type) {
		case *syntax.SglQuoted:
			word += part.Value
		case *syntax.DblQuoted:
			word += unquote(script, part.Parts)
		default:
			word += script[part.Pos().Offset():part.End().Offset()]
		}
	}
	return word
}
