package membership

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/shirou/gopsutil/v4/mem"
)

// DetectCapacity returns the CPUs and memory that this process may use: the
// machine's, within its CPU affinity and the limits of its cgroup (v1 or v2)
// and that cgroup's ancestors. It does not look for GPUs.
func DetectCapacity() (Capacity, error) {
	memory, err := mem.VirtualMemory()
	if err != nil {
		return Capacity{}, fmt.Errorf("cannot detect this machine's memory; state it with --memory: %w", err)
	}
	machine := Capacity{MilliCPUs: int64(runtime.NumCPU()) * 1000, MemoryBytes: int64(memory.Total)}
	return withinCgroups(os.DirFS("/"), machine), nil
}

func withinCgroups(root fs.FS, c Capacity) Capacity {
	for _, dir := range cgroupDirs(root) {
		for _, file := range []string{"memory.max", "memory.limit_in_bytes"} {
			if limit := readPositive(root, path.Join(dir, file)); len(limit) == 1 {
				c.MemoryBytes = min(c.MemoryBytes, limit[0])
			}
		}
		cpu := readPositive(root, path.Join(dir, "cpu.max"))
		if cpu == nil {
			cpu = append(readPositive(root, path.Join(dir, "cpu.cfs_quota_us")), readPositive(root, path.Join(dir, "cpu.cfs_period_us"))...)
		}
		if len(cpu) == 2 {
			c.MilliCPUs = min(c.MilliCPUs, max(1, cpu[0]*1000/cpu[1]))
		}
	}
	return c
}

// cgroupDirs returns the folders of this process's cgroups and their ancestors.
func cgroupDirs(root fs.FS) []string {
	groups, _ := fs.ReadFile(root, "proc/self/cgroup") // absent except on Linux
	mounts, _ := fs.ReadFile(root, "proc/self/mountinfo")
	var dirs []string
	for mount := range strings.Lines(string(mounts)) {
		before, after, _ := strings.Cut(mount, " - ")
		where, what := strings.Fields(before), strings.Fields(after)
		if len(where) < 5 || len(what) < 3 {
			continue
		}
		mountedGroup, mountPoint, fsType, options := where[3], where[4], what[0], strings.Split(what[2], ",")
		for line := range strings.Lines(string(groups)) {
			fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
			if len(fields) != 3 {
				continue
			}
			controller, _, _ := strings.Cut(fields[1], ",")
			if fsType == "cgroup2" && controller == "" || fsType == "cgroup" && slices.Contains(options, controller) {
				// A container sees only its own subtree, mounted at the top.
				for group := path.Join("/", strings.TrimPrefix(fields[2], mountedGroup)); ; group = path.Dir(group) {
					dirs = append(dirs, strings.TrimPrefix(path.Join(mountPoint, group), "/"))
					if group == "/" {
						break
					}
				}
			}
		}
	}
	return dirs
}

// readPositive returns a file's numbers, or nil if it is absent or says "max" or -1.
func readPositive(root fs.FS, file string) []int64 {
	data, _ := fs.ReadFile(root, file)
	var numbers []int64
	for field := range strings.FieldsSeq(string(data)) {
		n, err := strconv.ParseInt(field, 10, 64)
		if err != nil || n <= 0 {
			return nil
		}
		numbers = append(numbers, n)
	}
	return numbers
}
