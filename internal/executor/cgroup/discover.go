package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
)

// unified stands for the v2 hierarchy where a v1 controller's name is expected.
const unified = ""

// ownGroup finds the folder of this process's cgroup for a controller, as it was before any move to the leaf.
func ownGroup(controller string) (string, error) {
	dir, err := groupOf(os.Getpid(), controller)
	return strings.TrimSuffix(dir, "/"+leaf), err
}

func groupOf(pid int, controller string) (string, error) {
	system, err := procfs.NewDefaultFS()
	if err != nil {
		return "", err
	}
	return locate(system, pid, controller)
}

// pathOf gives a process's group within the hierarchy of a controller, or "".
func pathOf(system procfs.FS, pid int, controller string) string {
	process, err := system.Proc(pid)
	if err != nil {
		return ""
	}
	groups, _ := process.Cgroups() // a process that has gone is in none
	for _, group := range groups {
		if slices.Contains(group.Controllers, controller) || controller == unified && group.HierarchyID == 0 {
			return group.Path
		}
	}
	return ""
}

// Existing lists the roots called name beneath this process's own cgroups.
func Existing(name string) (dirs []string) {
	for _, controller := range []string{unified, "cpu", "memory", "pids"} {
		if own, err := ownGroup(controller); err == nil {
			if _, err := os.Stat(filepath.Join(own, name)); err == nil {
				dirs = append(dirs, filepath.Join(own, name))
			}
		}
	}
	return dirs
}

var unescape = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace

func locate(system procfs.FS, pid int, controller string) (string, error) {
	mounts, err := system.GetMounts()
	if err != nil {
		return "", err
	}
	own := pathOf(system, pid, controller)
	for _, mount := range mounts {
		_, listed := mount.SuperOptions[controller]
		fits := controller == unified && mount.FSType == "cgroup2" || mount.FSType == "cgroup" && listed
		if !fits || own == "" || strings.HasPrefix(own, "/..") {
			continue
		}
		// A container may see only a part of the hierarchy.
		if below, err := filepath.Rel(unescape(mount.Root), own); err == nil && filepath.IsLocal(below) {
			return filepath.Join(unescape(mount.MountPoint), below), nil
		}
	}
	if controller == unified {
		return "", errors.New("cgroup v2 is not mounted")
	}
	return "", fmt.Errorf("the cgroup v1 controller %q is not mounted", controller)
}
