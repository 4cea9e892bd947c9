package hadoopcli

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestTheTrashMayLieOnAnotherDisk(t *testing.T) {
	dir, err := os.MkdirTemp("/dev/shm", "jobtracker-")
	if err != nil {
		t.Skip("no second file system:", err)
	}
	defer os.RemoveAll(dir)
	home := t.TempDir()
	t.Setenv("HOME", home)
	if err := os.WriteFile(filepath.Join(dir, "part-00000"), []byte("kept"), 0o600); err != nil {
		t.Fatal(err)
	}
	var stderr strings.Builder
	status := Run(t.Context(), []string{"fs", "-fs", "file:///", "-Dfs.trash.interval=60", "-rm", "-r", dir}, nil, io.Discard, &stderr, Host{})
	text, _ := os.ReadFile(filepath.Join(home, trashName, currentName, dir, "part-00000"))
	if _, err := os.Stat(dir); status != 0 || err == nil || string(text) != "kept" {
		t.Errorf("exit status %d, the trash has %q, the folder gives %v:\n%s", status, text, err, &stderr)
	}
}
