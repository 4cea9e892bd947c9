package storagetest

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"example.com/jobtracker/internal/storage"
)

func (f *Fixture) expectError(what string, err, want error) {
	f.Helper()
	if !errors.Is(err, want) {
		f.Fatalf("%s: got %v, want %v", what, err, want)
	}
}

func (f *Fixture) expectMissing(p storage.Path) {
	f.Helper()
	_, err := f.Client.Stat(f.ctx, p)
	f.expectError("stat "+p.String(), err, fs.ErrNotExist)
}

// RandomText is n bytes that depend only on n.
func RandomText(n int) string {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return string(data)
}

func testReadAndWrite(f *Fixture) {
	f.Write("a/b/file", "an older and longer text")
	p := f.Write("a/b/file", "0123456789")
	info, err := f.Client.Stat(f.ctx, p)
	f.Must(err)
	if info.Path != p || info.Size != 10 || info.IsDir || info.BlockSize <= 0 || info.ModTime.IsZero() {
		f.Errorf("stat gave %+v", info)
	}
	for _, c := range []struct {
		offset, length int64
		want           string
	}{{0, -1, "0123456789"}, {0, 1, "0"}, {3, 4, "3456"}, {7, -1, "789"}, {7, 1<<63 - 1, "789"}, {4, 0, ""}, {10, -1, ""}, {99, 5, ""}} {
		if got := f.Read(p, c.offset, c.length); got != c.want {
			f.Errorf("%d bytes from %d: got %q, want %q", c.length, c.offset, got, c.want)
		}
	}
	f.Write("empty", "")
	f.Expect(f.Dir, map[string]string{"a/b/file": "0123456789", "empty": ""})
}

// testLargeFile crosses S3's parts, and HDFS's blocks where those are small.
func testLargeFile(f *Fixture) {
	for _, size := range []int{16 << 20, 17<<20 + 1} {
		content := RandomText(size)
		p := f.Write("large", content)
		if f.Read(p, 0, -1) != content || f.Read(p, 8<<20-5, 2<<20) != content[8<<20-5:10<<20-5] {
			f.Fatalf("a file of %d bytes came back changed", size)
		}
	}
	content := RandomText(9 << 20)
	out := f.setUp(f.Dir.Join("out"))
	f.Must(out.Commit(f.ctx, []storage.Winner{f.attempt(out, "r0", map[string]string{"part-00000": content})}))
	if f.Read(f.Dir.Join("out/part-00000"), 0, -1) != content {
		f.Fatal("a large part file came back changed")
	}
	f.expectNoUploads(f.Dir)
}

func testUnfinishedWrite(f *Fixture) {
	p := f.Write("file", "old")
	w, err := f.Client.Create(f.ctx, p)
	f.Must(err)
	_, err = io.WriteString(w, RandomText(9<<20))
	f.Must(err)
	if f.Read(p, 0, 10) != "old" {
		f.Error("a file changed before its writer was closed")
	}
	w.Discard()
	f.Expect(f.Dir, map[string]string{"file": "old"})
}

func testMissingPaths(f *Fixture) {
	file := f.Write("file", "x")
	for _, p := range []storage.Path{f.Dir.Join("fil"), f.Dir.Join("none/deeper"), file.Join("under")} {
		f.expectMissing(p)
		_, err := f.Client.List(f.ctx, p)
		f.expectError("list", err, fs.ErrNotExist)
		_, err = f.Client.Open(f.ctx, p, 0, -1)
		f.expectError("open", err, fs.ErrNotExist)
		if text := storage.ExplainUnseen(p, err).Error(); !strings.Contains(text, p.String()) || !strings.Contains(text, "shared storage") {
			f.Errorf("the error should name the path and the need for shared storage: %s", text)
		}
	}
	f.expectError("remove", f.Client.Remove(f.ctx, f.Dir.Join("none")), fs.ErrNotExist)
	f.Must(f.Client.RemoveAll(f.ctx, f.Dir.Join("none")))
}

func testOddNames(f *Fixture) {
	want := map[string]string{}
	for _, name := range []string{"a b", "a+b", "100%", "a%20b", "né 日本", "q?x#y", "a&b=c", "[1]{2}*", "dt=2024 01/x+y"} {
		want[name] = name
		p := f.Write(name, name)
		if parsed, err := storage.Parse(p.String()); err != nil || parsed != p {
			f.Errorf("%s parses as %v, %v", p, parsed, err)
		}
		if got := f.glob(storage.QuoteGlob(name)); !slices.Equal(got, []string{name}) {
			f.Errorf("%q, quoted, matches %q", name, got)
		}
	}
	f.Expect(f.Dir, want)

	out := f.setUp(f.Dir.Join("o u+t%"))
	f.attempt(out, "loser", want)
	f.Must(out.Commit(f.ctx, []storage.Winner{f.attempt(out, "winner", want)}))
	want["_SUCCESS"] = ""
	f.Expect(f.Dir.Join("o u+t%"), want)
}

// testLongListing needs more than one page of 1,000 for files, removal and uploads.
func testLongListing(f *Fixture) {
	var want []string
	for i := range 1050 {
		want = append(want, fmt.Sprintf("f%04d", i))
	}
	out := f.setUp(f.Dir)
	winners := make([]storage.Winner, 10)
	var group errgroup.Group
	for i := range winners {
		group.Go(func() (err error) {
			share := map[string]string{}
			for _, name := range want[i*105 : (i+1)*105] {
				share[name] = ""
			}
			if winners[i], err = writeAttempt(f.ctx, out, fmt.Sprint("m", i), share); err == nil && f.Uploads != nil {
				_, err = writeAttempt(f.ctx, out, fmt.Sprint("loser", i), share)
			}
			return err
		})
	}
	f.Must(group.Wait())
	f.Must(out.Commit(f.ctx, winners))
	f.expectNoUploads(f.Dir)
	infos, err := f.Client.List(f.ctx, f.Dir)
	f.Must(err)
	if got := f.names(infos); !slices.Equal(got, append([]string{"_SUCCESS"}, want...)) {
		f.Fatalf("listed %d names, want %d in order", len(got), len(want)+1)
	}
	f.Must(f.Client.RemoveAll(f.ctx, f.Dir))
	f.expectMissing(f.Dir)
}

func (f *Fixture) names(infos []storage.Info) (names []string) {
	for _, info := range infos {
		names = append(names, strings.TrimPrefix(info.Path.Name, f.Dir.Name+"/"))
	}
	return names
}

func (f *Fixture) glob(pattern string) []string {
	f.Helper()
	infos, err := f.Client.Glob(f.ctx, f.Dir.Join(pattern))
	f.Must(err)
	return f.names(infos)
}

func testGlob(f *Fixture) {
	for _, name := range []string{"a/1.txt", "a/2.txt", "a/_hidden", "a-b", "b/1.txt", "b/c/3.log", "x*y", "xzy"} {
		f.Write(name, "x")
	}
	for pattern, want := range map[string]string{
		"*":                 "a a-b b x*y xzy",
		"a":                 "a",
		"a/*":               "a/1.txt a/2.txt a/_hidden",
		"*/1.txt":           "a/1.txt b/1.txt",
		"?/[2-9].*":         "a/2.txt",
		"a/[^1_]*":          "a/2.txt",
		"a/[!1_]*":          "a/2.txt",
		"a[x-]b":            "a-b",
		"{b,a,a}/1.txt":     "a/1.txt b/1.txt",
		"{a/{1,2},b/c/3}.*": "a/1.txt a/2.txt b/c/3.log",
		"a{,-b}":            "a a-b",
		`x\*y`:              "x*y",
		"x*y":               "x*y xzy",
		"**/1.txt":          "a/1.txt b/1.txt",
		"**/3.log":          "",
		"b/**":              "b/1.txt b/c",
		"a[-x]b":            "a-b",
		"a***":              "a a-b",
		"*}":                "",
		"*/*/*":             "b/c/3.log",
		"none/*":            "",
		"a-b/*":             "",
	} {
		if got := strings.Join(f.glob(pattern), " "); got != want {
			f.Errorf("%s matches %q, want %q", pattern, got, want)
		}
	}
}

func testFoldersAndRemoval(f *Fixture) {
	for _, name := range []string{"d/file", "d/e/file", "d2/file", "d.txt"} {
		f.Write(name, "x")
	}
	empty := f.Dir.Join("empty")
	f.Must(f.Client.MkdirAll(f.ctx, empty))
	f.Must(f.Client.MkdirAll(f.ctx, empty))
	if info, err := f.Client.Stat(f.ctx, empty); err != nil || !info.IsDir {
		f.Fatalf("stat of an empty folder gave %+v, %v", info, err)
	}
	f.Expect(empty, map[string]string{})
	if f.Client.MkdirAll(f.ctx, f.Dir.Join("d.txt")) == nil || f.Client.Remove(f.ctx, f.Dir.Join("d")) == nil {
		f.Error("a file was taken for a folder, or a folder for an empty one")
	}
	f.Must(f.Client.Remove(f.ctx, empty))
	f.Must(f.Client.RemoveAll(f.ctx, f.Dir.Join("d")))
	f.Expect(f.Dir, map[string]string{"d2/file": "x", "d.txt": "x"})
	f.Must(f.Client.RemoveAll(f.ctx, f.Dir.Join("d.txt")))
	f.Expect(f.Dir, map[string]string{"d2/file": "x"})
}

func testRename(f *Fixture) {
	f.Write("d/e/deep", "deep")
	f.Write("d/empty", "")
	f.Write("d2", "replaced")
	f.Must(f.Client.Rename(f.ctx, f.Write("one", "1"), f.Dir.Join("d2")))
	f.Must(f.Client.Rename(f.ctx, f.Dir.Join("d"), f.Dir.Join("moved")))
	f.expectError("rename", f.Client.Rename(f.ctx, f.Dir.Join("none"), f.Dir.Join("x")), fs.ErrNotExist)
	if f.Client.Rename(f.ctx, f.Dir.Join("moved"), f.Dir.Join("moved/e/in")) == nil {
		f.Error("a folder was moved into itself")
	}
	f.Expect(f.Dir, map[string]string{"d2": "1", "moved/e/deep": "deep", "moved/empty": ""})
}
