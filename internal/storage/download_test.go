package storage

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestDownloadCopiesATreeAsItWasListed(t *testing.T) {
	source, target := t.TempDir(), t.TempDir()
	file := filepath.Join(source, "a", "file")
	if err := errors.Join(os.Mkdir(filepath.Dir(file), 0o755), os.WriteFile(file, []byte("text"), 0o644)); err != nil {
		t.Fatal(err)
	}
	var c Client
	top := Info{Path: Path{Scheme: SchemeFile, Name: source}, IsDir: true}
	tree, err := c.ListTree(t.Context(), top)
	if err != nil {
		t.Fatal(err)
	}
	err = c.Download(t.Context(), tree, filepath.Join(target, "first"), 0o600)
	if text, _ := os.ReadFile(filepath.Join(target, "first", "a", "file")); err != nil || string(text) != "text" {
		t.Errorf("the copy holds %q, %v", text, err)
	}

	if err := errors.Join(os.WriteFile(file, []byte("longer text"), 0o644), os.Symlink(".", filepath.Join(source, "loop"))); err != nil {
		t.Fatal(err)
	}
	if err := c.Download(t.Context(), tree, filepath.Join(target, "second"), 0o600); !errors.Is(err, ErrChanged) {
		t.Errorf("a file that has changed gave %v", err)
	}
	if _, err := c.ListTree(t.Context(), top); err == nil || !strings.Contains(err.Error(), "nest deeper") {
		t.Errorf("a folder that links to itself gave %v", err)
	}
}
