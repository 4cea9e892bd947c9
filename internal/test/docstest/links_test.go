package docstest

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestEveryLinkAndAnchorResolves(t *testing.T) {
	for _, page := range Pages(t) {
		for _, link := range page.Links {
			if strings.HasPrefix(link, "https://") {
				continue
			}
			file, anchor, _ := strings.Cut(link, "#")
			target := page.Path
			if file != "" {
				target = filepath.Join(filepath.Dir(page.Path), file)
			}
			if _, err := os.Stat(filepath.Join(Root(), target)); err != nil || !filepath.IsLocal(target) {
				t.Errorf("%s links to %s, which is not in the checkout", page.Path, link)
			} else if anchor != "" && !slices.Contains(Read(t, target).Anchors, anchor) {
				t.Errorf("%s links to %s, which has no such heading", page.Path, link)
			}
		}
	}
}

func TestTheREADMELinksToEveryPage(t *testing.T) {
	pages := Pages(t)
	for _, page := range pages[1:] {
		if !slices.Contains(pages[0].Links, page.Path) {
			t.Errorf("%s has no link to %s", pages[0].Path, page.Path)
		}
	}
}
