//go:build interop

package interop

import (
	"strings"
	"testing"
	"time"

	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/test/clustertest"
)

func TestTheArchiveOnHDFSIsPrivate(t *testing.T) {
	hdfs := startHDFS(t)
	for name, value := range hdfs.Env {
		t.Setenv(name, value)
	}
	cluster := clustertest.Start(t, devcluster.Config{Servers: 1, Nodes: 1, ServerFlags: []string{"--archive", hdfs.Root.Join("archive").String()}})
	(&session{env: cluster.Environ()}).run(t, clustertest.Binary(t), "run", "--", "echo", "result")
	var listing string
	for deadline := time.Now().Add(patience); !strings.Contains(listing, "job.json"); time.Sleep(100 * time.Millisecond) {
		if listing, _ = hdfs.order(t, "fs", "-ls", "-R", hdfs.Root.Join("archive").Name); time.Now().After(deadline) {
			t.Fatalf("the job is not archived:\n%s", listing)
		}
	}
	// A listing may be older in its other lines.
	listing, _ = hdfs.order(t, "fs", "-ls", "-R", hdfs.Root.Join("archive").Name)
	if strings.Count(listing, "drwx------") != 2 || strings.Count(listing, "-rw-------") != 4 {
		t.Errorf("Hadoop lists the archive as\n%s", listing)
	}
}
