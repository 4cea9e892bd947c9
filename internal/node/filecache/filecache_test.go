package filecache

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

type source struct {
	files   map[string]string
	fetches atomic.Int64
}

func (s *source) add(data string) string {
	digest := fmt.Sprintf("%x", sha256.Sum256([]byte(data)))
	s.files[digest] = data
	return digest
}

func (s *source) open(t *testing.T, dir string, limit int64) *Cache {
	cache, err := Open(dir, limit, func(_ context.Context, digest string, save func(io.Reader) error) error {
		s.fetches.Add(1)
		return save(strings.NewReader(s.files[digest]))
	})
	if err != nil {
		t.Fatal(err)
	}
	return cache
}

func get(t *testing.T, cache *Cache, digest string) *File {
	t.Helper()
	file, err := cache.Get(t.Context(), "etl", digest)
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func exists(file *File) bool {
	_, err := os.Stat(file.Path)
	return err == nil
}

func TestEvictsTheLeastRecentlyUsedThatIsNotInUse(t *testing.T) {
	s := &source{files: map[string]string{}}
	cache := s.open(t, t.TempDir(), 3*minCharge)
	held, early, late := get(t, cache, s.add("held")), get(t, cache, s.add("early")), get(t, cache, s.add("late"))
	early.Release()
	late.Release()
	get(t, cache, s.add("early")).Release()
	get(t, cache, s.add("new")).Release()
	if !exists(held) || !exists(early) || exists(late) {
		t.Errorf("kept: held %v, used again %v, unused %v", exists(held), exists(early), exists(late))
	}
	large := get(t, cache, s.add(strings.Repeat("x", 4*minCharge)))
	whileInUse := exists(large)
	if large.Release(); !whileInUse || exists(large) {
		t.Errorf("a file over the limit is there in use: %v; afterwards: %v", whileInUse, exists(large))
	}
}

func TestFetchesOnceAndChecksAfterARestart(t *testing.T) {
	s, dir := &source{files: map[string]string{}}, t.TempDir()
	sound, torn := s.add("sound"), s.add("torn")
	cache := s.open(t, dir, 1<<20)
	var users sync.WaitGroup
	for range 20 {
		users.Go(func() {
			if _, err := cache.Get(t.Context(), "etl", sound); err != nil {
				t.Error(err)
			}
		})
	}
	users.Wait()
	if err := os.WriteFile(filepath.Join(dir, torn), []byte("\x00\x00\x00\x00"), 0o600); err != nil {
		t.Fatal(err)
	}
	cache = s.open(t, dir, 1<<20)
	get(t, cache, sound)
	if data, _ := os.ReadFile(get(t, cache, torn).Path); string(data) != "torn" || s.fetches.Load() != 2 {
		t.Errorf("got %q after %d fetches", data, s.fetches.Load())
	}
}

func TestRefusesWrongBytesAndNames(t *testing.T) {
	s, dir := &source{files: map[string]string{}}, t.TempDir()
	cache, digest := s.open(t, dir, 1<<20), s.add("right")
	s.files[digest] = "wrong"
	if _, err := cache.Get(t.Context(), "etl", digest); !errors.Is(err, ErrCorrupt) {
		t.Errorf("wrong bytes: %v", err)
	}
	if _, err := cache.Get(t.Context(), "etl", digest[:30]+"/../"+digest[34:]); err == nil || s.fetches.Load() != 1 {
		t.Errorf("a path as a digest: %v", err)
	}
	if left, _ := os.ReadDir(dir); len(left) > 0 || len(cache.entries) > 0 {
		t.Errorf("%v is left", left)
	}
}

func TestLines(t *testing.T) {
	lines := make([]string, 3*indexStride+1)
	for i := range lines {
		lines[i] = fmt.Sprint(" line ", i)
	}
	lines[5], lines[indexStride] = "", strings.Repeat("x", MaxLineBytes)
	s := &source{files: map[string]string{}}
	cache := s.open(t, t.TempDir(), 1<<30)
	for name, text := range map[string]string{"clean": strings.Join(lines, "\n") + "\n", "from Windows": "\xef\xbb\xbf" + strings.Join(lines, "\r\n")} {
		file := get(t, cache, s.add(text))
		for i, want := range lines {
			if got, err := file.Line(t.Context(), int64(i+1)); got != want || err != nil {
				t.Fatalf("%s: line %d is %.40q, %v", name, i+1, got, err)
			}
		}
		for _, n := range []int64{0, int64(len(lines) + 1)} {
			if _, err := file.Line(t.Context(), n); err == nil {
				t.Errorf("%s: there is a line %d", name, n)
			}
		}
	}
	if _, err := get(t, cache, s.add(strings.Repeat("x", MaxLineBytes+1))).Line(t.Context(), 1); err == nil {
		t.Error("a line too long for a variable is given")
	}
}
