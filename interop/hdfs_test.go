//go:build interop

package interop

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"example.com/jobtracker/internal/storage/storagetest"
	"example.com/jobtracker/internal/test/clustertest"
)

// testFailover moves the active name node, first gently and then by stopping it, while one client
// has a file half read, a file half written and a job's set-up waiting for a name node.
func testFailover(t *testing.T, c *hdfsCluster) {
	for _, fault := range []string{"stand-down", "stop-active"} {
		f := c.New(t)
		content := storagetest.RandomText(10 << 20)
		r, err := f.Client.Open(t.Context(), f.Write("before", content), 0, -1)
		f.Must(err)
		_, err = io.CopyN(io.Discard, r, 1000)
		f.Must(err)
		w, err := f.Client.Create(t.Context(), f.Dir.Join("during"))
		f.Must(err)
		_, err = io.WriteString(w, content[:5<<20])
		f.Must(err)

		c.order(t, fault)
		background := make(chan error, 2)
		go func() { background <- f.Client.Output(f.Dir.Join("waited"), "job").Setup(t.Context()) }()
		go func() {
			_, err := io.WriteString(w, content[5<<20:])
			background <- errors.Join(err, w.Close())
		}()
		impatient := c.New(t)
		impatient.Client.RetryFor = 1
		if _, err := impatient.Client.Stat(t.Context(), f.Dir); err == nil || !strings.Contains(err.Error(), "no active name node") {
			t.Errorf("after %s, with no name node active: %v", fault, err)
		}
		c.order(t, "promote-other")

		f.Must(errors.Join(<-background, <-background))
		rest, err := io.ReadAll(r)
		f.Must(errors.Join(err, r.Close()))
		if string(rest) != content[1000:] || f.Read(f.Dir.Join("during"), 0, -1) != content {
			t.Fatalf("after %s, a file came back changed", fault)
		}
		f.Expect(f.Dir.Join("out"), f.RunJob(f.Dir.Join("out")))
	}
}

// testDeadDataNode works while the name node still believes in a data node that has stopped.
func testDeadDataNode(t *testing.T, c *hdfsCluster) {
	before, content := c.New(t), storagetest.RandomText(10<<20)
	r, err := before.Client.Open(t.Context(), before.Write("file", content), 0, -1)
	before.Must(err)
	_, err = io.CopyN(io.Discard, r, 1000)
	before.Must(err)

	c.order(t, "stop-data-node")
	rest, err := io.ReadAll(r)
	before.Must(errors.Join(err, r.Close()))
	f := c.New(t)
	if string(rest) != content[1000:] || f.Read(f.Write("file", content), 0, -1) != content {
		t.Fatal("a file came back changed")
	}
	f.Expect(f.Dir.Join("out"), f.RunJob(f.Dir.Join("out")))
}

// testAppend ends inside a block, at its very end, and in the next.
func testAppend(f *storagetest.Fixture) {
	content := storagetest.RandomText(9 << 20)
	p, size := f.Write("log", content[:1000]), 1000
	for _, end := range []int{4 << 20, 5 << 20, 9 << 20} {
		w, err := f.Client.Append(f.Context(), p)
		f.Must(err)
		_, err = io.WriteString(w, content[size:end])
		f.Must(errors.Join(err, w.Close()))
		if size = end; f.Read(p, 0, -1) != content[:end] {
			f.Fatalf("the file came back changed at %d bytes", end)
		}
	}
}

func testPermissions(t *testing.T, c *hdfsCluster) {
	p := c.New(t).Write("file", "x")
	other := c.Backend
	other.Env = maps.Clone(c.Env)
	other.Env["HADOOP_USER_NAME"] = "analyst"
	f := other.New(t)
	if err := f.Client.Output(p.Dir().Join("out"), "job").Setup(t.Context()); !errors.Is(err, fs.ErrPermission) || f.Read(p, 0, -1) != "x" {
		t.Errorf("a set-up in another account's folder gave %v", err)
	}
}

func testErasureCoding(t *testing.T, c *hdfsCluster) {
	f := c.New(t)
	f.Must(f.Client.MkdirAll(t.Context(), f.Dir))
	c.order(t, "erasure-code", f.Dir.Name)
	_, readErr := f.Client.Open(t.Context(), f.Dir.Join("coded"), 0, -1)
	_, writeErr := f.Client.Create(t.Context(), f.Dir.Join("sub/new"))
	for _, err := range []error{readErr, writeErr} {
		if err == nil || !strings.Contains(err.Error(), "erasure-coded") {
			t.Errorf("got %v, want a refusal by name", err)
		}
	}
}

// testTrash has only the name node turn the trash on.
func testTrash(f *storagetest.Fixture) {
	p := f.Write("file", "kept")
	s := newSession(f.T, f.Backend)
	s.run(f.T, clustertest.Binary(f.T), "hadoop", "fs", "-rm", p.Name)
	f.Expect(f.Dir, map[string]string{})
	if got, _ := s.run(f.T, clustertest.Binary(f.T), "hadoop", "fs", "-cat", ".Trash/Current"+p.Name); got != "kept" {
		f.Errorf("the trash holds %q", got)
	}
}

// testSameAsHadoopFS gives the same commands to Hadoop's `hadoop fs` and to ours, each in a folder
// of its own, and compares stdout and the exit status.
func testSameAsHadoopFS(t *testing.T, c *hdfsCluster) {
	local := t.TempDir()
	for name, content := range map[string]string{"a.txt": "one\n", "b.txt": strings.Repeat("three\n", 300)} {
		if err := os.WriteFile(filepath.Join(local, name), []byte(content), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	s, clock := newSession(t, c.Backend), regexp.MustCompile(`\d{4}-\d\d-\d\d \d\d:\d\d`)
	for _, line := range []string{
		"-mkdir @/d", "-mkdir -p @/d/e rel@", "-mkdir @/d", "-mkdir -p @/d", "-ls @/d/e",
		"-put $/a.txt $/b.txt @/d", "-put $/a.txt @/d", "-put -f $/a.txt @/d/a.txt", "-put $/none @/d", "-put $/a.txt rel@",
		"-ls @/d", "-ls @/d/", "-ls -R @", "-ls -d @/d", "-ls -h @/d", "-ls -S -r -C @/d/*.txt", "-ls @/d/a.txt @/none", "-ls @/*", "-ls hdfs://@/d", "-ls rel@",
		"-cat @/d/*.txt", "-cat @/d", "-text @/d/a.txt", "-tail @/d/b.txt", "-du @/d", "-du -s -h @", "-count @/d",
		"-touchz @/d/z", "-touchz @/d/a.txt", "-test -z @/d/z", "-test -s @/d/z", "-test -d @/d", "-test -f @/d", "-test -e @/none",
		"-du -v -s @/d/a.txt", "-count -v @/d", "-find @ -name *.txt", "-find @/d -iname A.* -print", "-stat %a,%A,%b,%F,%g,%n,%r,%u @/d @/d/a.txt",
		"-chmod -R g+w,o-rx @/d", "-chmod 1770 @/d/e", "-chmod u+X @/d/*", "-chown etl:staff @/d/z", "-chgrp -R analysts @/d/e", "-setrep -w 2 @/d/a.txt", "-setrep 1 @/d/z", "-ls -R @/d",
		"-appendToFile $/a.txt @/log", "-appendToFile $/b.txt $/a.txt @/log", "-cat @/log", "-cp -p @/d/z @/kept", "-touch @/kept @/new", "-ls -d @/kept @/new", "-cp @/log @/d/e*", "-rm -skipTrash @/d/e/log",
		"-rmdir --ignore-fail-on-non-empty @/d",
		"-cp @/d @/copy", "-cp @/d @/copy", "-cp @/d/a.txt @/copy", "-mv @/copy/a.txt @/copy/b.txt", "-mv @/copy/*.txt @/copy/e", "-mv @/copy @/d",
		"-rm -skipTrash @/d", "-rm -skipTrash @/none", "-rm -f -skipTrash @/none", "-rm -skipTrash @/d/z", "-rmdir @/d", "-rmdir @/d/e",
		"-ls -R @", "-rmr -skipTrash @/d", "-ls @", "-ls -Z", "-nothing",
	} {
		words := func(dir string) []string {
			return strings.Fields(strings.NewReplacer("@", dir, "$", local).Replace(line))
		}
		want, wantStatus := c.order(t, append([]string{"fs"}, words("/theirs")...)...)
		got, stderr, status := s.try(t, append([]string{clustertest.Binary(t), "hadoop", "fs"}, words("/ourdir")...)...)
		got, want = clock.ReplaceAllString(strings.ReplaceAll(got, "/ourdir", "/theirs"), "TIME"), clock.ReplaceAllString(want, "TIME")
		if got != want && status != 255 || wantStatus != strconv.Itoa(status) {
			t.Errorf("%s: status %d and\n%s%s\nbut Hadoop has %s and\n%s", line, status, got, stderr, wantStatus, want)
		}
	}
}
