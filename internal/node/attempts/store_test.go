package attempts

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"strings"
	"testing"

	"example.com/jobtracker/internal/daemon/datadir"
)

func noHook(string) error { return nil }

func newStore(t *testing.T) (*datadir.Dir, *Store) {
	t.Helper()
	dir, err := datadir.Open(t.TempDir(), "n1", datadir.NodeManager)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { dir.Close() })
	s, err := OpenStore(dir, noHook)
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
	unaware, changes := &Store{db: s.db, hook: s.hook, meta: s.meta}, map[string]*record{"a": {}}
	if err := errors.Join(s.write(changes, 0), unaware.write(changes, 0), s.db.Close()); err != nil {
		t.Fatal(err)
	}
	reopened, err := OpenStore(dir, noHook)
	if err != nil || len(reopened.loaded) != 1 {
		t.Fatalf("got %v, %v", reopened, err)
	}
	reopened.db.Close()
}

func TestAFlippedBitIsHarmlessOrNamed(t *testing.T) {
	t.Parallel()
	dir, s := newStore(t)
	s.db.NoSync = true
	if err := dir.SetClusterID("c1"); err != nil {
		t.Fatal(err)
	}
	random, want := rand.New(rand.NewPCG(5, 6)), map[string]record{}
	for range 20 {
		changes := map[string]*record{}
		for range 20 {
			id := fmt.Sprint("attempt_", random.IntN(200))
			want[id], changes[id] = record{LogBytes: random.Int64()}, nil
			if r := want[id]; random.IntN(4) > 0 {
				changes[id] = &r
			} else {
				delete(want, id)
			}
		}
		if err := s.write(changes, 0); err != nil {
			t.Fatal(err)
		}
	}
	path, pageSize := s.db.Path(), s.db.Info().PageSize
	s.db.Close()
	good, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	outcomes := map[string]int{}
	// A page's structure lies at its start.
	for at := range len(good) {
		if at%pageSize >= 48 || good[at-at%pageSize+8] == 0 {
			continue
		}
		flipped := append([]byte(nil), good...)
		flipped[at] ^= 1 << random.IntN(3)
		if err := os.WriteFile(path, flipped, 0o600); err != nil {
			t.Fatal(err)
		}
		opened, err := OpenStore(dir, noHook)
		if errors.Is(err, datadir.ErrDamaged) {
			outcomes["named"]++
			continue
		} else if err != nil {
			t.Fatalf("byte %d: %v", at, err)
		}
		got := opened.loaded
		// A wrong list of free pages shows only once they are written to.
		opened.db.NoSync = true
		for range 3 {
			err = errors.Join(err, opened.write(nil, 0))
		}
		opened.db.Close()
		opened, reopenErr := OpenStore(dir, noHook)
		var again map[string]record
		if reopenErr == nil {
			again = opened.loaded
		}
		if err = errors.Join(err, reopenErr); err != nil || !reflect.DeepEqual(got, want) || !reflect.DeepEqual(again, want) {
			t.Fatalf("byte %d: %d and then %d of %d records: %v", at, len(got), len(again), len(want), err)
		}
		opened.db.Close()
		outcomes["harmless"]++
	}
	if len(outcomes) != 2 {
		t.Errorf("the outcomes are %v", outcomes)
	}
}

func TestAFirstWriteThatWasCutShortIsMadeAgain(t *testing.T) {
	t.Parallel()
	dir, s := newStore(t)
	if err := errors.Join(s.db.Close(), os.Truncate(dir.Path(stateFile), 5000)); err != nil {
		t.Fatal(err)
	}
	again, err := OpenStore(dir, noHook)
	if err != nil {
		t.Fatal(err)
	}
	again.db.Close()
}

func TestALockedStateFileIsNotDamaged(t *testing.T) {
	t.Parallel()
	dir, _ := newStore(t)
	if _, err := OpenStore(dir, noHook); err == nil || errors.Is(err, datadir.ErrDamaged) || !strings.Contains(err.Error(), "another program") {
		t.Errorf("got %v", err)
	}
}
