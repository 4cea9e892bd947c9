package docstest

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestEveryWorkaroundThatACommentNamesIsListed(t *testing.T) {
	page, err := os.ReadFile(filepath.Join(Root(), "docs", "workarounds.md"))
	check(t, err)
	named := regexp.MustCompile(`docs/workarounds\.md, "([^"]+)"`).FindAllStringSubmatch(source(t, ".", `\.go$`), -1)
	if len(named) == 0 {
		t.Error("no comment names a workaround")
	}
	for _, match := range named {
		if !strings.Contains(string(page), "\n| "+match[1]+" |") {
			t.Errorf("docs/workarounds.md has no row %q", match[1])
		}
	}
}
