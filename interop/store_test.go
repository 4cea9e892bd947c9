//go:build interop

package interop

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/storage/storagetest"
	"example.com/jobtracker/internal/test/clustertest"
)

// testAsTheStore has jobs' work move to --store, and reads it when that has the only copy and another server leads.
func testAsTheStore(f *storagetest.Fixture) {
	t := f.T
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	for name, value := range f.Env {
		t.Setenv(name, value)
	}
	cluster := clustertest.Start(t, devcluster.Config{Servers: 3, Nodes: 2, Secure: true, ServerFlags: []string{"--store", f.Dir.String()}})
	user := &session{env: append(cluster.Environ(), "HOME="+t.TempDir())}
	jobtracker := func(args ...string) string {
		t.Helper()
		stdout, _ := user.run(t, append([]string{clustertest.Binary(t)}, args...)...)
		return stdout
	}
	// It takes several parts of an upload to S3, and several blocks of HDFS.
	large, shipped := storagetest.RandomText(20<<20), filepath.Join(t.TempDir(), "large")
	f.Must(os.WriteFile(shipped, []byte(large), 0o644))
	id := strings.TrimSpace(jobtracker("submit", "--hold", "--array", "1-2", "--file", shipped, "--output", "copy", "--",
		"sh", "-c", `cat large >copy; echo "note $JOBTRACKER_TASK_INDEX" | tee note`))

	// So the nodes get the shipped file from there.
	awaitMove(f, cluster)
	jobtracker("job", "release", id)
	jobtracker("job", "wait", id)
	time.Sleep(5 * time.Second) // All that guarantee 10 allows the logs.
	for _, node := range cluster.Nodes {
		node.Kill()
		f.Must(executor.KillAll(t.Context(), node.Dir))
		f.Must(executor.RemoveAll(node.Dir))
	}
	awaitMove(f, cluster)
	leader, err := cluster.Leader(t.Context())
	f.Must(err)
	leader.Kill()

	fetched := t.TempDir()
	jobtracker("job", "fetch", id, "--to", fetched)
	logs := jobtracker("job", "logs", id)
	for _, index := range []string{"1", "2"} {
		note := "note " + index + "\n"
		if strings.Count(logs, note) != 1 {
			t.Errorf("the logs are %q", logs)
		}
		for name, want := range map[string]string{"copy": large, "note": note} {
			if got, err := os.ReadFile(filepath.Join(fetched, index, name)); string(got) != want {
				t.Errorf("%s of task %s has %d bytes, which are not the %d that it left: %v", name, index, len(got), len(want), err)
			}
		}
	}

	jobtracker("job", "delete", id)
	eventually(t, func() error {
		if left := storeFiles(f); len(left) > 0 {
			return fmt.Errorf("the job is deleted, and the store still has %v", left)
		}
		return nil
	})
}

// awaitMove waits until the store has files under --store, and none on the servers' disks.
func awaitMove(f *storagetest.Fixture, cluster *devcluster.Cluster) {
	f.Helper()
	eventually(f.T, func() error {
		for _, server := range cluster.Servers {
			for _, folder := range []string{"files", "segments"} {
				if left, err := os.ReadDir(filepath.Join(server.Dir, folder)); err != nil || len(left) > 0 {
					return fmt.Errorf("%s still has %v in %s (%w)", server.Name, left, folder, err)
				}
			}
		}
		return nil
	})
	if len(storeFiles(f)) == 0 {
		f.Fatalf("there is nothing under %s", f.Dir)
	}
}

// storeFiles lists what is in the cluster's own folder, without reading it.
func storeFiles(f *storagetest.Fixture) (names []string) {
	// On S3, a folder goes with its last file.
	folders, err := f.Client.List(f.Context(), f.Dir)
	f.Must(ignoreMissing(err))
	for _, folder := range folders {
		if !folder.IsDir {
			continue
		}
		files, err := f.Client.List(f.Context(), folder.Path)
		f.Must(ignoreMissing(err))
		for _, file := range files {
			names = append(names, file.Path.Base())
		}
	}
	return names
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func eventually(t *testing.T, check func() error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	if err := loop.Until(ctx, 100*time.Millisecond, check); err != nil {
		t.Fatal(err)
	}
}
