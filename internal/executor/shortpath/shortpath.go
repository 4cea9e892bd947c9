// Package shortpath gives a task's TMPDIR a short name, since programs bind Unix sockets in it,
// and a socket's whole path must fit in about 100 bytes.
package shortpath

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	prefix = "/tmp/jt-"
	// shortEnough leaves a socket 60 bytes for its own folders and name.
	shortEnough = 40
)

// Link is a symbolic link to a folder. The files stay on that folder's disk, and behind its permissions.
type Link struct {
	dir, link string
	touched   time.Time
}

// New makes a link to dir, with a tag in its name. There is none if dir is short already, or if /tmp takes none.
func New(dir, tag string) Link {
	link := prefix + tag + strings.ToLower(rand.Text()[:10])
	if len(dir) <= shortEnough || os.Symlink(dir, link) != nil {
		return Link{dir: dir}
	}
	return Link{dir, link, time.Now()}
}

// Path is the shortest name of the folder. A link's ends in a slash, so that find and du take it for the folder.
func (l Link) Path() string {
	if l.link == "" {
		return l.dir
	}
	return l.link + "/"
}

// Touch keeps the link from those who clear /tmp of old files. It does so once an hour, however often it is called.
func (l *Link) Touch() {
	if l.link != "" && time.Since(l.touched) > time.Hour {
		l.touched = time.Now()
		_ = unix.Lutimes(l.link, nil) // one that has gone needs no keeping
	}
}

// Remove removes the link, and leaves the folder.
func (l Link) Remove() {
	if l.link != "" {
		os.Remove(l.link)
	}
}

// RemoveTagged removes the links that a process which was killed has left.
func RemoveTagged(tag string) {
	links, _ := filepath.Glob(prefix + tag + "*") // the pattern is valid
	for _, link := range links {
		_ = unix.Unlink(link) // another user's is not ours to remove
	}
}
