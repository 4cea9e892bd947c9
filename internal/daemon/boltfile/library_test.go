package boltfile

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"go.etcd.io/bbolt"
)

// Each of these tests passes while bbolt has a fault of docs/workarounds.md.

var bucket, key = []byte("bucket"), []byte("key")

// value is too long to be stored inside its bucket's parent.
func value(letter string) []byte { return bytes.Repeat([]byte(letter), os.Getpagesize()/2) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// damagedFile commits the values of "x" and then "z", and flips a bit at the offset that at chooses.
func damagedFile(t *testing.T, at func(content []byte, lastTransaction int) int) (path string) {
	path = filepath.Join(t.TempDir(), "db")
	db, err := bbolt.Open(path, 0o600, nil)
	check(t, err)
	var last int
	for _, letter := range []string{"x", "z"} {
		check(t, db.Update(func(tx *bbolt.Tx) error {
			b, err := tx.CreateBucketIfNotExists(bucket)
			check(t, err)
			last = tx.ID()
			return b.Put(key, value(letter))
		}))
	}
	check(t, db.Close())
	content, err := os.ReadFile(path)
	check(t, err)
	content[at(content, last)] ^= 1
	check(t, os.WriteFile(path, content, 0o600))
	return path
}

// read tells an error of bbolt's from a panic.
func read(path string) (got []byte, err, panicked error) {
	panicked = Survive(func() error {
		var db *bbolt.DB
		if db, err = bbolt.Open(path, 0o600, nil); err != nil {
			return nil
		}
		defer db.Close()
		err = db.View(func(tx *bbolt.Tx) error {
			got = bytes.Clone(tx.Bucket(bucket).Get(key))
			return nil
		})
		return nil
	})
	return got, err, panicked
}

func mustBeFound(t *testing.T, path string) {
	t.Helper()
	if _, err := Verify(path, nil); err == nil {
		t.Error("Verify does not find the damage")
	}
}

func TestBboltReturnsADamagedValue(t *testing.T) {
	got, _, _ := read(damagedFile(t, func(content []byte, _ int) int { return bytes.Index(content, value("z")) }))
	if len(got) == 0 || bytes.Equal(got, value("z")) {
		t.Error("bbolt has changed: drop the workaround in raftnode/checksum.go and in the node's store, for new files")
	}
}

func TestBboltPanicsOnADamagedPage(t *testing.T) {
	path := damagedFile(t, func(content []byte, _ int) int {
		return bytes.Index(content, value("z")) / os.Getpagesize() * os.Getpagesize()
	})
	if _, _, panicked := read(path); panicked == nil {
		t.Error("bbolt has changed: drop the workaround in Survive")
	}
	mustBeFound(t, path)
}

func TestBboltLosesATransactionToADamagedHeader(t *testing.T) {
	path := damagedFile(t, func(_ []byte, last int) int { return last%2*os.Getpagesize() + pageHeaderBytes + metaBytes - 1 })
	if got, _, _ := read(path); !bytes.Equal(got, value("x")) {
		t.Error("bbolt has changed: drop the workaround in pageWalk.readHeaders")
	}
	mustBeFound(t, path)
}
