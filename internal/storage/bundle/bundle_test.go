package bundle

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
	"time"
)

func TestItemsReadAlikeHoweverSaved(t *testing.T) {
	for _, text := range []string{"a b\nc\n", "a b \nc", "\ufeffa b\r\n\r\n \t\r\nc\r\n", "a b\rc\r", "\xff\xfea\x00 \x00b\x00\r\x00\n\x00c\x00"} {
		var out strings.Builder
		if n, err := CopyItems(&out, iotest.OneByteReader(strings.NewReader(text))); err != nil || n != 2 || out.String() != "a b\nc\n" {
			t.Errorf("%q gave %d items, %q, %v", text, n, &out, err)
		}
	}
	for text, want := range map[string]string{"\n \n": "empty", "a\r\nb\x00": "line 2 holds a NUL", "a\n" + strings.Repeat("x", 70<<10): "line 2 is over 64 KiB"} {
		list := filepath.Join(t.TempDir(), "list")
		if err := os.WriteFile(list, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := OpenItems(list); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20q: got %v, want %s", text, err, want)
		}
	}
}

func pack(t *testing.T, dir string) []byte {
	t.Helper()
	content, err := Open(dir, false)
	if err != nil {
		t.Fatal(err)
	}
	defer content.Close()
	packed, err := io.ReadAll(content.Reader())
	if err != nil {
		t.Fatal(err)
	}
	return packed
}

func TestFoldersPackAlikeWhateverTheirTimes(t *testing.T) {
	dir := t.TempDir()
	script := filepath.Join(dir, "bin", "run")
	if err := errors.Join(os.Mkdir(filepath.Dir(script), 0o700), os.WriteFile(script, []byte("echo"), 0o700), os.Symlink(script, filepath.Join(dir, "link"))); err != nil {
		t.Fatal(err)
	}
	first := pack(t, dir)
	if err := os.Chtimes(script, time.Time{}, time.Unix(1e9, 0)); err != nil {
		t.Fatal(err)
	}
	if !bytes.Equal(first, pack(t, dir)) {
		t.Error("a file's time changed the bytes")
	}
	var listing []string
	for reader := tar.NewReader(bytes.NewReader(first)); ; {
		header, err := reader.Next()
		if err != nil {
			break
		}
		listing = append(listing, fmt.Sprintf("%s %o %d", header.Name, header.Mode, header.Size))
	}
	if got := strings.Join(listing, ", "); got != "bin/ 755 0, bin/run 755 4, link 755 4" {
		t.Errorf("got %s", got)
	}

	if err := os.Symlink(dir, filepath.Join(dir, "bin", "up")); err != nil {
		t.Fatal(err)
	}
	if _, err := Open(dir, false); err == nil || !strings.Contains(err.Error(), "a link to a folder that holds it") {
		t.Errorf("a loop gave %v", err)
	}
}
