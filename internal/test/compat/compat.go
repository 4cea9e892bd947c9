// Package compat holds a build to what earlier releases promised: their names, and the files that they wrote.
// It is for tests alone.
package compat

import (
	"flag"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
)

var pin = flag.Bool("pin", false, "add new public names to the lists of those that must stay")

// Hold fails a test if a name on the list is gone, or if a new one is not on it yet. With -pin it adds the new ones.
// Nothing ever takes a name off.
func Hold(t testing.TB, list string, names []string) {
	t.Helper()
	_, source, _, _ := runtime.Caller(0)
	path := filepath.Join(filepath.Dir(source), "testdata", "surface", list+".txt")
	text, err := os.ReadFile(path)
	if err != nil && !*pin {
		t.Fatal(err)
	}
	promised := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	if gone := missing(promised, names); len(gone) > 0 {
		t.Errorf("programs may rely on these %s, which are gone or have changed:\n  %s", list, strings.Join(gone, "\n  "))
	}
	switch added := missing(names, promised); {
	case len(added) == 0:
	case !*pin:
		t.Errorf("these %s are new, and will have to stay; if that is meant, run `make pin`:\n  %s", list, strings.Join(added, "\n  "))
	default:
		all := slices.Sorted(slices.Values(append(promised, added...)))
		if err := os.WriteFile(path, []byte(strings.Join(all, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

// missing returns what is wanted and not present, sorted.
func missing(wanted, present []string) []string {
	present = slices.Sorted(slices.Values(present))
	return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(wanted))), func(name string) bool {
		_, found := slices.BinarySearch(present, name)
		return found
	})
}
