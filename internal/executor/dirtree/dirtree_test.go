package dirtree

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// dig makes a chain of read-only folders, deeper than any path is long, with 1 MiB at the bottom.
func dig(t *testing.T, top string, depth int) {
	here, err := os.OpenRoot(top)
	check(t, err)
	for range depth {
		check(t, here.Mkdir("folder", 0o700))
		check(t, here.Chmod(".", 0o500))
		below, err := here.OpenRoot("folder")
		check(t, err)
		here.Close()
		here = below
	}
	check(t, here.WriteFile("file", make([]byte, 1<<20), 0o400))
	check(t, here.Link("file", "same"))
	here.Close()
}

func TestAFolderDeeperThanPathsAndOpenFilesIsMeasuredAndRemoved(t *testing.T) {
	const depth = 2500
	top, outside := t.TempDir(), t.TempDir()
	check(t, os.WriteFile(filepath.Join(outside, "kept"), make([]byte, 8<<20), 0o600))
	check(t, os.Symlink(outside, filepath.Join(top, "link")))
	dig(t, top, depth)
	var files unix.Rlimit
	check(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &files))
	check(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 64, Max: files.Max}))
	defer func() { check(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &files)) }()

	if taken := new(Meter).Folder(top); taken.Items != 1+1+depth+1 {
		t.Errorf("it measures %+v", taken)
	}
	check(t, Remove(top))
	if _, err := os.Lstat(top); err == nil {
		t.Error("it is still there")
	}
	_, err := os.Stat(filepath.Join(outside, "kept"))
	check(t, err)
}
