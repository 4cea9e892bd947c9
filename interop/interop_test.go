//go:build interop

package interop

import (
	"path/filepath"
	"testing"

	"example.com/jobtracker/internal/storage/storagetest"
)

// Each server runs only during its own test.

func TestMinIO(t *testing.T) { testStore(t, startMinIO(t)) }

func TestSeaweedFS(t *testing.T) { testStore(t, startSeaweedFS(t)) }

func TestHDFS(t *testing.T) {
	c := startHDFS(t)
	testStore(t, c.Backend)
	t.Run("SameAsHadoopFS", func(t *testing.T) { testSameAsHadoopFS(t, c) })
	t.Run("Trash", func(t *testing.T) { testTrash(c.New(t)) })
	t.Run("Append", func(t *testing.T) { testAppend(c.New(t)) })
	t.Run("OpenFile", func(t *testing.T) { testOpenFile(t, c) })
	t.Run("Protection", func(t *testing.T) { testHDFSProtection(t, c) })
	t.Run("NameServiceTravels", func(t *testing.T) { testNameServiceTravels(t, c) })
	t.Run("Permissions", func(t *testing.T) { testPermissions(t, c) })
	t.Run("ErasureCoding", func(t *testing.T) { testErasureCoding(t, c) })
	t.Run("Failover", func(t *testing.T) { testFailover(t, c) })
	t.Run("DeadDataNode", func(t *testing.T) { testDeadDataNode(t, c) })
}

func testStore(t *testing.T, b storagetest.Backend) {
	t.Run("Conformance", func(t *testing.T) { storagetest.Run(t, b) })
	t.Run("AsTheStore", func(t *testing.T) { testAsTheStore(b.New(t)) })
	onEachRunner(t, b, func(t *testing.T, s *session) {
		t.Run("Streaming", func(t *testing.T) { testStreaming(b.New(t), s) })
		t.Run("MRJob", func(t *testing.T) {
			if b.Env["HADOOP_CONF_DIR"] != "" {
				testMRJob(t, s)
			} else {
				testMRJob(t, s, b.New(t).Dir.String())
			}
		})
	})
}

func TestWithNoStore(t *testing.T) {
	onEachRunner(t, storagetest.Backend{}, func(t *testing.T, s *session) { testMRJob(t, s, filepath.Join(t.TempDir(), "shared folder")) })
}
