package cgroup

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestTheTightestLimitOfAGroupAndItsAncestorsHolds(t *testing.T) {
	machine := Limits{MilliCPUs: 8000, MemoryBytes: 16 << 30, Processes: 9000}
	for name, test := range map[string]struct {
		files map[string]string
		want  Limits
	}{
		"v2 without limits": {map[string]string{"a/b/cpu.max": "max 100000", "a/b/memory.max": "max", "a/b/memory.high": "max"}, machine},
		"v1 without limits": {map[string]string{"a/b/cpu.cfs_quota_us": "-1", "a/b/cpu.cfs_period_us": "100000", "a/b/memory.limit_in_bytes": "9223372036854771712"}, machine},
		"a tighter parent":  {map[string]string{"a/b/cpu.max": "150000 100000", "a/b/memory.max": "4096", "a/memory.max": "2048"}, Limits{1500, 2048, 9000}},
		"a throttle":        {map[string]string{"a/b/memory.max": "4096", "a/memory.high": "1024", "a/pids.max": "300", "a/b/pids.max": "max"}, Limits{8000, 1024, 300}},
		"v1":                {map[string]string{"a/cpu.cfs_quota_us": "50000", "a/cpu.cfs_period_us": "100000", "a/b/memory.limit_in_bytes": "4096"}, Limits{500, 4096, 9000}},
		"above the mount":   {map[string]string{"memory.max": "4096"}, machine},
	} {
		top := t.TempDir()
		test.files["a/cgroup.procs"], test.files["a/b/cgroup.procs"] = "", ""
		for file, content := range test.files {
			path := filepath.Join(top, file)
			if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content+"\n"), 0o600)); err != nil {
				t.Fatal(err)
			}
		}
		if got := machine.within(filepath.Join(top, "a/b")); got != test.want {
			t.Errorf("%s: got %+v, want %+v", name, got, test.want)
		}
	}
}
