package mapreduce

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"example.com/jobtracker/internal/hadoop/mapreduce/conf"
	"example.com/jobtracker/internal/storage"
)

func TestAllTasksFetchTheFilesThatSetupSaw(t *testing.T) {
	tables := t.TempDir()
	check(t, os.WriteFile(filepath.Join(tables, "rates"), []byte("1\n"), 0o644))
	c := newCluster(t, map[string]string{conf.CacheFiles: "file:" + tables + "#tables"})
	c.win(StageMap, 0, "n1")
	check(t, os.WriteFile(filepath.Join(tables, "rates"), []byte("22\n"), 0o644))
	for _, stage := range []string{StageMap, StageReduce} {
		if _, err := c.run(stage, 0, "n1", true); !errors.Is(err, storage.ErrChanged) || !strings.Contains(err.Error(), tables) {
			t.Fatalf("%s: %v", stage, err)
		}
	}
}
