package unpack

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestArchivesAsTheirToolsWriteThem(t *testing.T) {
	const zipInPython = `python3 -c 'import sys, zipfile as z; a = z.ZipFile("../a", "w", z.ZIP_LZMA); a.write("d"); a.write("d/note"); a.write("other"); a.close()'`
	for script, tools := range map[string]string{
		`{ tar -czf - d other; head -c 3000 /dev/zero; } >../a`:        "gzip",
		`{ tar -czf - d; tar -czf - other; } >../a`:                    "gzip",
		`{ tar -cf - d; tar -cf - other; } >../a`:                      "tar",
		`tar -cf - d other | split -b 3000 --filter=gzip >../a`:        "gzip split",
		`tar -czf ../a -b 4096 d other`:                                "gzip",
		`tar -cf ../a d other d/note`:                                  "tar",
		`tar -cf ../a --label=nightly d other`:                         "tar",
		`tar -cf ../a --listed-incremental=../state d other`:           "tar",
		`tar -cf ../a --format=v7 d other`:                             "tar",
		`tar -cf ../a --format=posix --sparse d other`:                 "tar",
		`tar -cjf ../a d other`:                                        "bzip2",
		`{ tar -cjf - d other; head -c 3000 /dev/zero; } >../a`:        "bzip2",
		`tar -cJf ../a d other`:                                        "xz",
		`tar -cf - d other | xz -T2 --block-size=4096 -C sha256 >../a`: "xz",
		`{ tar -cJf - d other; head -c 3000 /dev/zero; } >../a`:        "xz",
		`tar -cf - d other | zstd --long >../a`:                        "zstd",
		`tar -cf - d other | lz4 -BD >../a`:                            "lz4",
		`zip -qr - d other | cat >../a`:                                "zip",
		`zip -qr -fz ../a.zip d other && mv ../a.zip ../a`:             "zip",
		`zip -qr -Z bzip2 ../a.zip d other && mv ../a.zip ../a`:        "zip",
		zipInPython: "python3",
	} {
		t.Run(script, func(t *testing.T) {
			for tool := range strings.FieldsSeq(tools) {
				if _, err := exec.LookPath(tool); err != nil {
					t.Skipf("%s is not installed", tool)
				}
			}
			work, note := filepath.Join(t.TempDir(), "work"), strings.Repeat("a line\n", 1000)
			must(t, errors.Join(os.MkdirAll(work+"/d", 0o777), os.WriteFile(work+"/d/note", []byte(note), 0o666), os.WriteFile(work+"/other", []byte("x"), 0o666)))
			pack := exec.Command("sh", "-c", script)
			pack.Dir = work
			if output, err := pack.CombinedOutput(); err != nil {
				t.Fatalf("%v: %s", err, output)
			}
			data, err := os.ReadFile(work + "/../a")
			must(t, err)
			dir, err := unpackIn(t, t.TempDir(), data, Limits{})
			must(t, err)
			expectFile(t, dir+"/d/note", note)
			expectFile(t, dir+"/other", "x")
			if entries, _ := os.ReadDir(dir); len(entries) != 2 {
				t.Errorf("the folder holds %v", entries)
			}
		})
	}
}

func TestABadArchiveIsRefusedWithItsCause(t *testing.T) {
	two := tarOf(t, file("a", strings.Repeat("x", 512)), file("b", "lost"))
	var notTar bytes.Buffer
	z := gzip.NewWriter(&notTar)
	_, err := z.Write([]byte("text"))
	must(t, errors.Join(err, z.Close()))
	deflate64 := zipOf(t, file("a", "x"))
	deflate64[bytes.Index(deflate64, []byte("PK\x01\x02"))+10] = 9
	for want, data := range map[string][]byte{
		"cut short":        two[:1024],
		"not a whole zip":  notTar.Bytes(),
		"other data":       slices.Concat(tgzOf(t, file("a", "x")), []byte("and then some text")),
		"Deflate64":        deflate64,
		"limit of 1 KiB":   tarOf(t, file("a", strings.Repeat("x", 1025))),
		"not a directory":  tarOf(t, file("a", "x"), symlink("l", "a/b"), file("l/c", "x")),
		"too long":         tarOf(t, file(strings.Repeat("n", 300), "x")),
		"link to a folder": tarOf(t, member{tar.TypeDir, "d/", "", 0o755}, hardLink("l", "d")),
	} {
		if _, err := unpackIn(t, t.TempDir(), data, Limits{Bytes: 1024}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestALongListOfEntriesIsNotHeldInMemory(t *testing.T) {
	data := zipOf(t, slices.Repeat([]member{file(strings.Repeat("n", 200), "")}, 600)...)
	if _, err := unpackIn(t, t.TempDir(), data, Limits{Entries: 10}); !errors.Is(err, ErrLimit) || !strings.Contains(err.Error(), "list of entries") {
		t.Errorf("got %v", err)
	}
}

func TestAPrivateFileStaysPrivate(t *testing.T) {
	dir, err := unpackIn(t, t.TempDir(), tarOf(t, member{tar.TypeReg, "key", "x", 0o400}), Limits{})
	must(t, err)
	if info, err := os.Stat(dir + "/key"); err != nil || info.Mode() != 0o600 {
		t.Errorf("got %v, %v", info, err)
	}
}
