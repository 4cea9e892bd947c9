package storage

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestResolve(t *testing.T) {
	cwd := t.TempDir()
	t.Chdir(cwd)
	conf := map[string]string{"etc/hadoop/core-site.xml": site("fs.defaultFS", "hdfs://ns"), "old/core-site.xml": site("fs.default.name", "nn:9000")}
	for _, c := range []struct{ env, defaultFS, in, want string }{
		{"", "", "a/../b c/", "file:" + cwd + "/b c"},
		{"", "", "12:30.log", "file:" + cwd + "/12:30.log"},
		{"", "", "FILE://localhost//a%20b", "file:/a%20b"},
		{"", "file:///", "a", "file:" + cwd + "/a"},
		{"", "local", "/a", "file:/a"},
		{"", "", "s3a://bucket", "s3a://bucket/"},
		{"", "", "hdfs://nn:8020/u/etl@REALM", "hdfs://nn:8020/u/etl@REALM"},
		{"HADOOP_HOME=$H", "", "/a", "file:/a"},
		{"HADOOP_HOME=$H", "", "hdfs:///a", "hdfs://ns/a"},
		{"HADOOP_HOME=$H", "hdfs:///", "/a", "hdfs://ns/a"},
		{"HADOOP_HOME=$H HADOOP_CONF_DIR=$H/old", "", "hdfs:/a", "hdfs://nn:9000/a"},
		{"HADOOP_USER_NAME=etl", "hdfs://other", "a", "hdfs://other/user/etl/a"},
		{"HADOOP_HOME=$H JOBTRACKER_DEFAULT_FS=s3://b/root", "", "hdfs:///../a", "s3://b/root/a"},
		{"JOBTRACKER_DEFAULT_FS=/shared", "", "hdfs:///a", "file:/shared/a"},
		{"HADOOP_USER_NAME=etl", "/shared", "../../../a", "file:/shared/a"},
	} {
		got, err := clientWith(t, c.env, conf).Resolve(c.in, c.defaultFS)
		if err != nil || got.String() != c.want {
			t.Errorf("%+v: got %s, %v", c, got, err)
		}
	}
	for in, want := range map[string]string{
		"":                       "empty",
		"a\x00":                  "NUL",
		"gs://bucket/a":          "not supported",
		"s3:///a":                "no bucket",
		"file://tmp/a":           "file:///tmp/a",
		"hdfs:///a":              DefaultFSVariable,
		"s3n://id:hush@bucket/a": "credentials",
		"s3a://id:hush/x@bucket": "credentials",
		"ftp://id:hush/x@host":   "credentials",
	} {
		if _, err := clientWith(t, "", nil).Resolve(in, ""); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%q: got %v, want an error with %q and no secret", in, err, want)
		}
	}
}

func TestPatternInAFolderWithAnOddName(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "run[1]{a}")
	if err := os.MkdirAll(filepath.Join(dir, "in"), 0o777); err != nil {
		t.Fatal(err)
	}
	t.Chdir(dir)
	var c Client
	pattern, err := c.ResolvePattern("i?", "")
	if err != nil {
		t.Fatal(err)
	}
	if infos, err := c.Glob(t.Context(), pattern); err != nil || len(infos) != 1 {
		t.Fatalf("got %v, %v", infos, err)
	}
}

func TestBadPatterns(t *testing.T) {
	var c Client
	for pattern, want := range map[string]string{
		"a[b":                         "not a valid pattern",
		"[]":                          "not a valid pattern",
		`a\`:                          "not a valid pattern",
		"{a,b":                        "not closed",
		strings.Repeat("{a,b}", 40):   "more than",
		strings.Repeat("{a}", 50_000): "more than",
	} {
		_, err := c.Glob(t.Context(), Path{Scheme: SchemeFile, Name: t.TempDir()}.Join(pattern))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20q: got %.200v, want %q", pattern, err, want)
		}
	}
}

func TestAQuotedNameIsPlain(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		name := rapid.StringOf(rapid.RuneFrom([]rune(`ab\*?[]{},!^-é`))).Draw(t, "name")
		alternatives, err := expandBraces(QuoteGlob(name))
		if err != nil || len(alternatives) != 1 {
			t.Fatalf("got %q, %v", alternatives, err)
		}
		if got, plain := plainName(alternatives[0]); !plain || got != name {
			t.Fatalf("got %q, %v", got, plain)
		}
	})
}

func TestHDFSSettings(t *testing.T) {
	conf := map[string]string{"hdfs-site.xml": site(
		"dfs.ha.namenodes.ha", " a ,b", "dfs.namenode.rpc-address.ha.a", "h1:9000", "dfs.namenode.rpc-address.ha.b", "h2",
		"dfs.namenode.rpc-address.single", "h3:9001", "dfs.ha.namenodes.broken", "a", "dfs.blocksize", "64M")}
	for host, want := range map[string]string{
		"ha": "[h1:9000 h2:8020]", "ha:8020": "[h1:9000 h2:8020]", "single": "[h3:9001]", "nn": "[nn:8020]", "[::1]": "[[::1]:8020]",
	} {
		h, err := clientWith(t, "HADOOP_CONF_DIR=$H", conf).newHDFS(host)
		if err != nil || fmt.Sprint(h.options.Addresses) != want || h.blockSize != 64<<20 {
			t.Errorf("%s: got %+v, %v", host, h, err)
		}
	}
	if _, err := clientWith(t, "HADOOP_CONF_DIR=$H", conf).newHDFS("broken"); err == nil || !strings.Contains(err.Error(), "rpc-address.broken.a") {
		t.Errorf("got %v, want the missing setting's name", err)
	}
}
