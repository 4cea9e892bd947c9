package container

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"example.com/jobtracker/internal/base/lazy"
)

const (
	stdout, stderr = 1, 2
	// spareDescriptors lie above those that scripts name.
	spareDescriptors = 100
)

var redirection = lazy.Regexp(`([12]?)>>?\s*<LOG_DIR>/([\w-][\w.-]*)(?:[\s;&|)]|$)`)

// linkLogs makes the log folder. Its usual files, and those that the commands redirect into, are links to the
// attempt's own two streams. So they are bounded and live like any task's, and a kill loses no line.
func linkLogs(dir string, commands []string) error {
	streams := map[string]int{"stdout": stdout, "stderr": stderr, "syslog": stderr, "syslog.shuffle": stderr}
	for _, match := range redirection().FindAllStringSubmatch(strings.Join(commands, " "), -1) {
		descriptor, name := match[1], match[2]
		if _, known := streams[name]; !known {
			streams[name] = stdout
			if descriptor == "2" {
				streams[name] = stderr
			}
		}
	}
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	// The links name copies, which mean the same whatever a command redirects or a child closes.
	targets := map[int]string{}
	for _, stream := range []int{stdout, stderr} {
		spare, err := unix.FcntlInt(uintptr(stream), unix.F_DUPFD, spareDescriptors)
		if err != nil {
			return os.NewSyscallError("dup", err)
		}
		targets[stream] = fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), spare)
	}
	for name, stream := range streams {
		if err := os.Symlink(targets[stream], filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	return nil
}
