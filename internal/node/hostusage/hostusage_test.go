package hostusage

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"example.com/jobtracker/internal/executor/cgroup"
)

const mebibyte = 1 << 20

func TestFreeMemoryIsTheLeastThatTheHostAndItsCgroupsLeave(t *testing.T) {
	for name, test := range map[string]struct {
		files map[string]string
		want  int64
	}{
		"no limit": {map[string]string{"a/b/memory.max": "max", "a/b/memory.stat": "anon 999999999999"}, 4096_000},
		"v2, where caches count as free": {
			map[string]string{"a/b/memory.max": "10000", "a/b/memory.stat": "anon 3000\nfile 7000\ninactive_anon 9\nshmem 1000"}, 6000,
		},
		"v1, with the groups below": {
			map[string]string{"a/b/memory.limit_in_bytes": "10000", "a/b/memory.stat": "rss 1\nshmem 1\ntotal_cache 5000\ntotal_rss 2000\ntotal_shmem 500"}, 7500,
		},
		"a parent that others have filled": {
			map[string]string{"a/b/memory.max": "10000", "a/b/memory.stat": "anon 0", "a/memory.high": "50000", "a/memory.stat": "anon 60000"}, 0,
		},
		"a host that has less than the limit leaves": {map[string]string{"a/b/memory.max": "8000000", "a/b/memory.stat": "anon 5"}, 4096_000},
	} {
		top := t.TempDir()
		test.files["a/cgroup.procs"], test.files["a/b/cgroup.procs"] = "", ""
		test.files["meminfo"], test.files["loadavg"] = "MemTotal: 16000 kB\nMemFree: 5 kB\nMemAvailable: 4000 kB", "1.25 7.00 9.00 1/80 99"
		if err := os.MkdirAll(filepath.Join(top, "a/b"), 0o700); err != nil {
			t.Fatal(err)
		}
		for file, content := range test.files {
			if err := os.WriteFile(filepath.Join(top, file), []byte(content+"\n"), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		usage := NewMeter(top, []string{filepath.Join(top, "a/b")}, []string{top}).Usage()
		if usage.FreeMemoryBytes != test.want || usage.Load != 1.25 || usage.CPUs < 1 || usage.FreeDiskBytes <= 0 || usage.MeasuredAt.IsZero() {
			t.Errorf("%s: got %+v, want %d bytes free", name, usage, test.want)
		}
		if usage := NewMeter(top, nil, []string{top, filepath.Join(top, "gone")}).Usage(); !usage.MeasuredAt.IsZero() {
			t.Errorf("with a disk that cannot be read: %+v", usage)
		}
	}
	if usage := NewMeter(t.TempDir(), nil, nil).Usage(); !usage.MeasuredAt.IsZero() {
		t.Errorf("with an empty /proc: %+v", usage)
	}
}

func TestAShortageBeginsAtOnceAndEndsSlowly(t *testing.T) {
	type step struct {
		second, freeMiB, heldMiB int64
		short                    bool
	}
	for name, test := range map[string]struct {
		totalMiB int64
		steps    []step
	}{
		"other programs fill it": {16384, []step{
			{0, 300, 0, false}, {1, 200, 1024, true}, {60, 500, 0, true}, {61, 9000, 0, true}, {69, 9000, 0, true}, {70, 9000, 0, false}, {71, 300, 0, false},
		}},
		"a task fills it, within its limit":  {16384, []step{{0, 0, 15000, false}, {1, 15000, 0, false}, {2, 10, 9000, false}}},
		"a new task does not end a shortage": {16384, []step{{0, 10, 0, true}, {60, 10, 16000, true}}},
		"a small host has a small reserve":   {400, []step{{0, 30, 0, false}, {1, 19, 0, true}}},
	} {
		var s shortage
		start := time.Now()
		for _, step := range test.steps {
			for range 2 { // Each state lasts for two checks.
				s.update(cgroup.Memory{Total: test.totalMiB * mebibyte, Free: step.freeMiB * mebibyte}, step.heldMiB*mebibyte, start.Add(time.Duration(step.second)*time.Second))
			}
			if (s.problem != nil) != step.short {
				t.Errorf("%s: at %+v the problem is %v", name, step, s.problem)
			}
		}
	}
}
