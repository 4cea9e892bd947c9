//go:build interop

package interop

import (
	"testing"

	"example.com/jobtracker/internal/storage/storagetest"
)

// Each server runs only during its own test.

func TestMinIO(t *testing.T) { testS3(t, startMinIO(t)) }

func TestSeaweedFS(t *testing.T) { testS3(t, startSeaweedFS(t)) }

func testS3(t *testing.T, b storagetest.Backend) {
	t.Run("Conformance", func(t *testing.T) { storagetest.Run(t, b) })
}

func TestHDFS(t *testing.T) {
	c := startHDFS(t)
	t.Run("Conformance", func(t *testing.T) { storagetest.Run(t, c.Backend) })
}
