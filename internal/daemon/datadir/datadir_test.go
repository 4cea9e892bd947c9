package datadir

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func open(t *testing.T, path string) *Dir {
	t.Helper()
	d, err := Open(path, "s1", Server)
	if err != nil {
		t.Fatal(err)
	}
	return d
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

func TestIdentityLastsAsLongAsTheFolder(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "s1")
	first := open(t, path)
	if err := first.SetClusterID("c1"); err != nil {
		t.Fatal(err)
	}
	first.Close()
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("the folder is %v, %v", info, err)
	}

	again := open(t, path)
	defer again.Close()
	if again.ID() != first.ID() || again.ClusterID() != "c1" || NameOf(again.ID()) != "s1" {
		t.Errorf("reopened as %s in %s", again.ID(), again.ClusterID())
	}
	wantError(t, again.SetClusterID("c2"), "belongs to cluster c1, not c2")

	wiped := open(t, t.TempDir())
	defer wiped.Close()
	if wiped.ID() == first.ID() {
		t.Error("a new folder has the old ID")
	}
}

func TestFolderServesOneMember(t *testing.T) {
	path := t.TempDir()
	d := open(t, path)
	_, err := Open(path, "s1", Server)
	wantError(t, err, "in use by another process")
	d.Close()
	_, err = Open(path, "s2", Server)
	wantError(t, err, `belongs to "s1", not "s2"`)
	_, err = Open(path, "s1", NodeManager)
	wantError(t, err, "cannot serve a nodemanager")
	open(t, path).Close()
}

func TestBadIdentityFileIsNamedAndKept(t *testing.T) {
	path := t.TempDir()
	d := open(t, path)
	d.Close()
	file := d.Path(identityFile)
	sound, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	for content, want := range map[string]string{
		"":                 file + " is damaged",
		"{}":               file + " is damaged",
		string(sound[:30]): "move " + path + " aside",
		strings.Replace(string(sound), "s1@", "s1@x", 1): "checksum",
		`{"format": 2, "id": 7}`:                         "run the newer version",
	} {
		if err := os.WriteFile(file, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		_, err := Open(path, "s1", Server)
		wantError(t, err, want)
		if after, _ := os.ReadFile(file); string(after) != content {
			t.Errorf("the file was changed to %q", after)
		}
	}
}

func TestBadNameCreatesNothing(t *testing.T) {
	path := filepath.Join(t.TempDir(), "data")
	for _, name := range []string{"", "a b", "a@b", "../a", "-a", "a\n", strings.Repeat("a", 64)} {
		_, err := Open(path, name, Server)
		wantError(t, err, "1 to 63 letters")
	}
	if _, err := os.Stat(path); err == nil {
		t.Error("the folder was created")
	}
}
