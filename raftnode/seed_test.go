package raftnode

import (
	"os"
	"strings"
	"testing"

	"example.com/jobtracker/internal/daemon/datadir"
)

func TestASeedTakesEffectWhereverACrashCutsItShort(t *testing.T) {
	for crashAfter := range 3 {
		dir, err := datadir.Open(t.TempDir(), "s1", datadir.Server)
		if err != nil {
			t.Fatal(err)
		}
		defer dir.Close()
		steps := []func() error{
			func() error { return Seed(dir, "c", 5, strings.NewReader("old")) },
			func() error { return writeSeed(dir.Path(seedDir), dir.ID(), "c-2", 9, strings.NewReader("new")) },
			func() error { return dir.Succeed("c-2") },
			func() error { return os.Rename(dir.Path(raftDir), dir.Path(replacedDir)) },
		}
		for _, step := range append(steps[:2+crashAfter], func() error { return adoptSeed(dir) }) {
			if err := step(); err != nil {
				t.Fatal(err)
			}
		}
		for folder, index := range map[string]string{raftDir: "1-9-", replacedDir: "1-5-"} {
			if found, _ := os.ReadDir(dir.Path(folder, "snapshots")); len(found) != 1 || !strings.HasPrefix(found[0].Name(), index) || dir.ClusterID() != "c-2" {
				t.Errorf("after a crash at step %d, cluster %s has %v in %s", crashAfter, dir.ClusterID(), found, folder)
			}
		}
		if dir.Succeed("c-1") == nil || dir.Succeed("other-3") == nil {
			t.Error("the folder moved to an earlier epoch, or to another cluster")
		}
	}
}
