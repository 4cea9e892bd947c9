// Package passwd gives a name to an ID that the system does not know, since Java, Python and many other
// programs fail without one.
//
// Where it can, it changes nothing on the machine: the task gets a mount namespace in which /etc/passwd and
// /etc/group have one more line. In a container that may not mount, the lines go into the container's own files.
package passwd

import (
	"fmt"
	"strings"
)

// Comment marks the accounts that this package has written.
const Comment = "jobtracker user"

// Entry is an account and its group, which has the same name and ID.
type Entry struct {
	Name string
	ID   uint32
	Home string
}

// Way is how a machine lets names be given.
type Way string

// The ways, best first.
const (
	Private Way = "private"
	Append  Way = "append"
	None    Way = ""
)

const (
	usersFile  = "/etc/passwd"
	groupsFile = "/etc/group"
)

// workingFolder stands for a home that cannot be written down: one that differs by task, or has a colon in it.
const workingFolder = "/proc/self/cwd"

// lines gives what the entry adds to each file.
func (e Entry) lines() map[string]string {
	if strings.ContainsAny(e.Home, ":\n") {
		e.Home = workingFolder
	}
	return map[string]string{
		usersFile:  fmt.Sprintf("%s:*:%d:%[2]d:%s:%s:/usr/sbin/nologin\n", e.Name, e.ID, Comment, e.Home),
		groupsFile: fmt.Sprintf("%s:*:%d:\n", e.Name, e.ID),
	}
}
