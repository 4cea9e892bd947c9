package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// unified stands for the v2 hierarchy where a v1 controller's name is expected.
const unified = ""

// ownGroup finds the folder of this process's cgroup for a controller, as it was before any move to the leaf.
func ownGroup(controller string) (string, error) {
	dir, err := groupOf("self", controller)
	return strings.TrimSuffix(dir, "/"+leaf), err
}

func groupOf(pid, controller string) (string, error) {
	groups, groupsErr := os.ReadFile("/proc/" + pid + "/cgroup")
	mounts, mountsErr := os.ReadFile("/proc/self/mountinfo")
	if err := errors.Join(groupsErr, mountsErr); err != nil {
		return "", err
	}
	return locate(controller, string(groups), string(mounts))
}

// Existing lists the roots called name beneath this process's own cgroups.
func Existing(name string) (dirs []string) {
	for _, controller := range []string{unified, "cpu", "memory"} {
		if own, err := ownGroup(controller); err == nil {
			if _, err := os.Stat(filepath.Join(own, name)); err == nil {
				dirs = append(dirs, filepath.Join(own, name))
			}
		}
	}
	return dirs
}

var unescape = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace

func locate(controller, groups, mounts string) (string, error) {
	listed := func(list string) bool { return slices.Contains(strings.Split(list, ","), controller) }
	own := ""
	for line := range strings.Lines(groups) {
		if parts := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3); len(parts) == 3 && listed(parts[1]) {
			own = parts[2]
		}
	}
	for line := range strings.Lines(mounts) {
		before, after, _ := strings.Cut(line, " - ")
		mount, system := strings.Fields(before), strings.Fields(after)
		if len(mount) < 5 || len(system) < 3 || own == "" || strings.HasPrefix(own, "/..") {
			continue
		}
		if controller == unified && system[0] == "cgroup2" || system[0] == "cgroup" && listed(system[2]) {
			// A container may see only a part of the hierarchy.
			if below, err := filepath.Rel(unescape(mount[3]), own); err == nil && filepath.IsLocal(below) {
				return filepath.Join(unescape(mount[4]), below), nil
			}
		}
	}
	if controller == unified {
		return "", errors.New("cgroup v2 is not mounted")
	}
	return "", fmt.Errorf("the cgroup v1 controller %q is not mounted", controller)
}
