package cgroup

import (
	"os"
	"testing"
	"testing/fstest"

	"github.com/prometheus/procfs"
)

func TestLocate(t *testing.T) {
	const (
		v2     = "30 24 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
		joined = "31 24 0:27 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n32 24 0:28 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
		part   = `33 24 0:29 /docker/abc /my\040groups rw - cgroup cgroup rw,memory` + "\n"
	)
	for _, c := range []struct{ controller, groups, mounts, want string }{
		{unified, "1:name=systemd:/x\n0::/system.slice/a:b.service\n", joined + v2, "/sys/fs/cgroup/system.slice/a:b.service"},
		{unified, "0::/\n", v2, "/sys/fs/cgroup"},
		{unified, "0::/../outside\n", v2, ""},
		{unified, "0::/\n", joined, ""},
		{"cpu", "3:cpu,cpuacct:/mine\n2:cpuset:/other\n", joined, "/sys/fs/cgroup/cpu,cpuacct/mine"},
		{"memory", "4:memory:/docker/abc/inner\n", part, "/my groups/inner"},
		{"memory", "4:memory:/docker/abcd\n", part, ""},
		{"memory", "0::/\n", v2, ""},
	} {
		top := t.TempDir()
		if err := os.CopyFS(top, fstest.MapFS{"1/cgroup": {Data: []byte(c.groups)}, "self/mountinfo": {Data: []byte(c.mounts)}}); err != nil {
			t.Fatal(err)
		}
		system, err := procfs.NewFS(top)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := locate(system, 1, c.controller); got != c.want || (err == nil) != (c.want != "") {
			t.Errorf("%q in %q: got %q, %v; want %q", c.controller, c.groups, got, err, c.want)
		}
	}
}
