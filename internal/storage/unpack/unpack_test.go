package unpack

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// member is a file, or a link to text.
type member struct {
	kind       byte
	name, text string
	mode       fs.FileMode
}

func file(name, text string) member { return member{tar.TypeReg, name, text, 0o644} }
func symlink(name, target string) member {
	return member{tar.TypeSymlink, name, target, fs.ModeSymlink | 0o777}
}
func hardLink(name, target string) member { return member{tar.TypeLink, name, target, 0o644} }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func tarOf(t *testing.T, members ...member) []byte {
	var b bytes.Buffer
	w := tar.NewWriter(&b)
	for _, m := range members {
		h := &tar.Header{Typeflag: m.kind, Name: m.name, Mode: int64(m.mode & 0o7777), Linkname: m.text}
		if m.kind == tar.TypeReg {
			h.Size, h.Linkname = int64(len(m.text)), ""
		}
		must(t, w.WriteHeader(h))
		_, err := io.WriteString(w, m.text[:h.Size])
		must(t, err)
	}
	must(t, w.Close())
	return b.Bytes()
}

func tgzOf(t *testing.T, members ...member) []byte {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, err := w.Write(tarOf(t, members...))
	must(t, errors.Join(err, w.Close()))
	return b.Bytes()
}

func zipOf(t *testing.T, members ...member) []byte {
	var b bytes.Buffer
	w := zip.NewWriter(&b)
	for _, m := range members {
		h := &zip.FileHeader{Name: m.name, Method: zip.Deflate}
		if m.mode != 0 { // as made on Windows otherwise
			h.SetMode(m.mode)
		}
		f, err := w.CreateHeader(h)
		must(t, err)
		_, err = io.WriteString(f, m.text)
		must(t, err)
	}
	must(t, w.Close())
	return b.Bytes()
}

var formats = map[string]func(*testing.T, ...member) []byte{"tar": tarOf, "tgz": tgzOf, "zip": zipOf}

// unpackIn unpacks into parent/out, and checks that a failure leaves no such folder.
func unpackIn(t *testing.T, parent string, data []byte, limits Limits) (string, error) {
	archive, dir := filepath.Join(t.TempDir(), "archive"), filepath.Join(parent, "out")
	must(t, os.WriteFile(archive, data, 0o666))
	err := Extract(t.Context(), archive, dir, limits)
	if _, statErr := os.Lstat(dir); err != nil && statErr == nil {
		t.Errorf("the folder is left after: %v", err)
	}
	return dir, err
}

func expectFile(t *testing.T, name, want string) {
	t.Helper()
	if got, err := os.ReadFile(name); err != nil || string(got) != want {
		t.Errorf("%s holds %q, %v; want %q", name, got, err, want)
	}
}

func TestFormats(t *testing.T) {
	for format, build := range formats {
		dir, err := unpackIn(t, t.TempDir(), build(t,
			member{tar.TypeDir, "./", "", fs.ModeDir | 0o555}, member{tar.TypeDir, "empty/", "", fs.ModeDir | 0o500},
			file("./a/b.txt", "old"), file("a/b.txt", "new"), member{tar.TypeReg, "bin/run", "#!", 0o4700},
			symlink("bin/data", "../a/b.txt"), symlink("bin/python", "/usr/bin/python3"), symlink("lib64", "a"), file("lib64/c", "c"),
		), Limits{})
		must(t, err)
		expectFile(t, dir+"/bin/data", "new")
		expectFile(t, dir+"/a/c", "c")
		for name, want := range map[string]fs.FileMode{"bin/run": 0o700, "a/b.txt": 0o600, "empty": fs.ModeDir | 0o700} {
			if info, err := os.Stat(filepath.Join(dir, name)); err != nil || info.Mode()&^0o077 != want {
				t.Errorf("%s: %s: got %v, %v; want mode %v", format, name, info, err, want)
			}
		}
	}
}

func TestSpecialCases(t *testing.T) {
	for name, data := range map[string][]byte{
		"hard link":       tarOf(t, file("x", "text"), hardLink("a/b", "x")),
		"Windows zip":     zipOf(t, member{name: `a\`}, member{name: `a\b`, text: "text"}),
		"executable jar":  append([]byte("#!/bin/sh\nexec java -jar $0\n"), zipOf(t, file("a/b", "text"))...),
		"tar holding zip": tarOf(t, file("a/b", "text"), file("inner.zip", string(zipOf(t, file("other", ""))))),
	} {
		dir, err := unpackIn(t, t.TempDir(), data, Limits{})
		if err != nil {
			t.Errorf("%s: %v", name, err)
		}
		expectFile(t, dir+"/a/b", "text")
	}
}

func TestNothingIsWrittenOutside(t *testing.T) {
	parent := t.TempDir()
	victim := filepath.Join(parent, "victim")
	must(t, os.WriteFile(victim, []byte("safe"), 0o666))
	refused := map[string][]byte{
		"hard link":                tarOf(t, hardLink("h", "../victim")),
		"absolute hard link":       tarOf(t, hardLink("h", victim)),
		"hard link through a link": tarOf(t, symlink("up", ".."), hardLink("h", "up/victim")),
		"backslashes":              zipOf(t, member{name: `..\victim`, text: "x"}),
		"pipe":                     tarOf(t, member{tar.TypeFifo, "pipe", "", 0o644}),
	}
	for format, build := range formats {
		refused[format+" dots"] = build(t, file("a/../../victim", "x"))
		refused[format+" absolute"] = build(t, file(victim, "x"))
		refused[format+" through a link"] = build(t, symlink("up", parent), file("up/victim", "x"))
		refused[format+" through two links"] = build(t, symlink("here", "."), symlink("here/up", ".."), file("up/new/file", "x"))

		dir, err := unpackIn(t, parent, build(t, symlink("link", victim), file("link", "x")), Limits{})
		must(t, err)
		expectFile(t, dir+"/link", "x")
		must(t, os.RemoveAll(dir))
	}
	for name, data := range refused {
		if _, err := unpackIn(t, parent, data, Limits{}); err == nil {
			t.Fatalf("%s was accepted", name)
		}
	}
	expectFile(t, victim, "safe")
	if entries, _ := os.ReadDir(parent); len(entries) != 1 {
		t.Errorf("written outside: %v", entries)
	}
}

func TestLimits(t *testing.T) {
	for format, build := range formats {
		data := build(t, file("a/b/one", strings.Repeat("x", 600)), file("two", strings.Repeat("x", 400)))
		for limits, want := range map[Limits]error{{1000, 4}: nil, {999, 4}: ErrLimit, {1000, 3}: ErrLimit} {
			if _, err := unpackIn(t, t.TempDir(), data, limits); !errors.Is(err, want) {
				t.Errorf("%s within %+v: got %v, want %v", format, limits, err, want)
			}
		}
	}
}

func TestDamagedArchives(t *testing.T) {
	content := file("a", strings.Repeat("text", 1000))
	badSum := tgzOf(t, content)
	badSum[len(badSum)-6]++
	for name, data := range map[string][]byte{
		"empty": nil, "text": []byte("<html>Not Found</html>"), "bad checksum": badSum,
		"cut tar": tarOf(t, content)[:2000], "cut tgz": tgzOf(t, content)[:60], "cut zip": zipOf(t, content)[:100],
	} {
		if _, err := unpackIn(t, t.TempDir(), data, Limits{}); err == nil {
			t.Errorf("%s was accepted", name)
		}
	}
}

func TestAnExistingFolderIsLeftAlone(t *testing.T) {
	dir := t.TempDir()
	archive := filepath.Join(dir, "a.TGZ")
	must(t, os.WriteFile(archive, []byte("x"), 0o666))
	if err := Extract(t.Context(), archive, dir, Limits{}); !errors.Is(err, fs.ErrExist) || !IsArchive(archive) || IsArchive("a.gz") {
		t.Errorf("got %v", err)
	}
	expectFile(t, archive, "x")
}
