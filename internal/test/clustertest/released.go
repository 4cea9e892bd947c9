package clustertest

import (
	"os"
	"testing"
)

// Released returns the path of the program as it was released at cluster version 1.
// It is for tests with the build tag "upgrade", which `make test-upgrade` runs.
func Released(t testing.TB) string {
	t.Helper()
	binary := os.Getenv("RELEASED_JOBTRACKER")
	if binary == "" {
		t.Fatal("RELEASED_JOBTRACKER is not set; run this through `make test-upgrade`")
	}
	return binary
}
