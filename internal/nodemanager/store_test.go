package nodemanager

import (
	"errors"
	"strings"
	"testing"

	"example.com/jobtracker/internal/datadir"
)

func noHook(string) error { return nil }

func newStore(t *testing.T) (*datadir.Dir, *store) {
	t.Helper()
	dir, err := datadir.Open(t.TempDir(), "n1", datadir.NodeManager)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { dir.Close() })
	s, _, err := openStore(dir, noHook)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.db.Close() })
	return dir, s
}

func TestAWriteThatSeemedToFailCanBeRepeated(t *testing.T) {
	t.Parallel()
	dir, s := newStore(t)
	// The copy never learns that the first write reached the file.
	unaware, changes := *s, map[string]*record{"a": {}}
	if err := errors.Join(s.write(changes, 0), unaware.write(changes, 0), s.db.Close()); err != nil {
		t.Fatal(err)
	}
	reopened, records, err := openStore(dir, noHook)
	if err != nil || len(records) != 1 {
		t.Fatalf("got %v, %v", records, err)
	}
	reopened.db.Close()
}

func TestALockedStateFileIsNotDamaged(t *testing.T) {
	t.Parallel()
	dir, _ := newStore(t)
	if _, _, err := openStore(dir, noHook); err == nil || errors.Is(err, datadir.ErrDamaged) || !strings.Contains(err.Error(), "another program") {
		t.Errorf("got %v", err)
	}
}
