// Package docstest reads the manual, so that tests can hold it to the product. Its own tests run the
// examples and check links, names and tables; those of package cli check the command lines.
package docstest

import (
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	tables "github.com/yuin/goldmark/extension/ast"
	"github.com/yuin/goldmark/text"
)

// Page is one Markdown file.
type Page struct {
	// Path is from the top of the checkout.
	Path           string
	Anchors, Links []string
	// Spans are the pieces of code within sentences and tables.
	Spans  []string
	Blocks []Block
	// Rows has the rows of tables, by the anchor of the heading above them.
	Rows map[string][][]Cell
}

// Block is a block of code.
type Block struct{ Language, Text string }

// Cell is a cell of a table.
type Cell struct {
	Text  string
	Spans []string
}

// Root returns the top of the checkout.
func Root() string {
	_, source, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(source), "..", "..", "..")
}

// Pages reads the whole manual.
func Pages(t testing.TB) (pages []Page) {
	t.Helper()
	for _, pattern := range []string{"README.md", "CONTRIBUTING.md", "docs/*.md"} {
		names, err := filepath.Glob(filepath.Join(Root(), pattern))
		if len(names) == 0 {
			t.Fatalf("found no %s: %v", pattern, err)
		}
		for _, name := range names {
			pages = append(pages, Read(t, filepath.Join(filepath.Dir(pattern), filepath.Base(name))))
		}
	}
	return pages
}

var notInAnchors = regexp.MustCompile(`[^\pL\pN_ -]`)

// Read reads one page.
func Read(t testing.TB, path string) Page {
	t.Helper()
	source, err := os.ReadFile(filepath.Join(Root(), path))
	if err != nil {
		t.Fatal(err)
	}
	page, section := Page{Path: path, Rows: map[string][][]Cell{}}, ""
	document := goldmark.New(goldmark.WithExtensions(extension.Table)).Parser().Parse(text.NewReader(source))
	page.Spans = contentOf(document, source).Spans
	each(document, func(node ast.Node) {
		switch node := node.(type) {
		case *ast.Heading:
			section = strings.ReplaceAll(notInAnchors.ReplaceAllString(strings.ToLower(contentOf(node, source).Text), ""), " ", "-")
			page.Anchors = append(page.Anchors, section)
		case *ast.Link:
			page.Links = append(page.Links, string(node.Destination))
		case *ast.Image:
			page.Links = append(page.Links, string(node.Destination))
		case *ast.FencedCodeBlock:
			page.Blocks = append(page.Blocks, Block{string(node.Language(source)), string(node.Lines().Value(source))})
		case *ast.CodeBlock:
			page.Blocks = append(page.Blocks, Block{"", string(node.Lines().Value(source))})
		case *tables.TableRow:
			var row []Cell
			for cell := node.FirstChild(); cell != nil; cell = cell.NextSibling() {
				row = append(row, contentOf(cell, source))
			}
			page.Rows[section] = append(page.Rows[section], row)
		}
	})
	return page
}

func each(node ast.Node, visit func(ast.Node)) {
	visit(node)
	for child := node.FirstChild(); child != nil; child = child.NextSibling() {
		each(child, visit)
	}
}

func contentOf(top ast.Node, source []byte) (content Cell) {
	var all strings.Builder
	each(top, func(node ast.Node) {
		if piece, ok := node.(*ast.Text); ok {
			all.Write(piece.Value(source))
		} else if node != top && node.Kind() == ast.KindCodeSpan {
			content.Spans = append(content.Spans, contentOf(node, source).Text)
		}
	})
	content.Text = all.String()
	return content
}
