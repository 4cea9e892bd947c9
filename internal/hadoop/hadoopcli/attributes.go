package hadoopcli

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"time"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/storage/hadoopconf"
)

// replicaPoll is how often -setrep -w asks the name node, which tells nobody by itself.
const replicaPoll = time.Second

func isLink(e entry) bool {
	if !e.Path.IsLocal() {
		return false
	}
	info, err := os.Lstat(e.Path.Name)
	return err == nil && info.Mode()&fs.ModeSymlink != 0
}

// changeEach changes what the patterns match and, with -R, all under it. As chmod -R does, it leaves
// alone the links that it meets there, since they lead to what was not named.
func (s *shell) changeEach(patterns []string, change func(entry) error) {
	for _, root := range s.match(patterns, s.defaultFS) {
		s.descend(root, func(e entry) bool {
			if e.depth > 0 && isLink(e) {
				return false
			}
			failed := s.failAt(e.shown, change(e))
			return !failed && s.flags["-R"]
		})
	}
}

// applyMode takes a mode in octal, with the sticky bit at most, or a symbolic one.
func applyMode(text string, e entry) (fs.FileMode, bool) {
	if n, err := strconv.ParseUint(text, 8, 10); err == nil && len(text) >= 3 {
		mode := fs.FileMode(n).Perm() | e.Mode&fs.ModeSetgid
		if n&0o1000 != 0 {
			mode |= fs.ModeSticky
		}
		return mode, true
	}
	if e.IsDir {
		e.Mode |= fs.ModeDir
	}
	return hadoopconf.ApplySymbolicMode(text, e.Mode)
}

func (s *shell) chmod(args []string) {
	if _, ok := applyMode(args[0], entry{}); !ok {
		s.status = complain(s.stderr, exitUsage, "-chmod: %q is not a mode such as 750 or g+w,o-rwx", args[0])
		return
	}
	s.changeEach(args[1:], func(e entry) error {
		mode, _ := applyMode(args[0], e)
		return s.client.Chmod(s.ctx, e.Path, mode)
	})
}

func (s *shell) chown(args []string) {
	owner, group, _ := strings.Cut(args[0], ":")
	if owner+group == "" {
		s.status = complain(s.stderr, exitUsage, "-%s: it needs a name", s.name)
		return
	}
	s.changeEach(args[1:], func(e entry) error { return s.client.Chown(s.ctx, e.Path, owner, group) })
}

func (s *shell) chgrp(args []string) { s.chown(append([]string{":" + args[0]}, args[1:]...)) }

func (s *shell) setrep(args []string) {
	n, err := strconv.ParseUint(args[0], 10, 15)
	if err != nil || n == 0 {
		s.status = complain(s.stderr, exitUsage, "-setrep: %q is not a number of replicas", args[0])
		return
	}
	var files []entry
	s.flags["-R"] = true // as it always is in Hadoop
	s.changeEach(args[1:], func(e entry) (err error) {
		if e.IsDir {
			return nil
		}
		if err = s.client.SetReplication(s.ctx, e.Path, uint16(n)); err == nil {
			s.printLine("Replication %d set: %s", n, e.shown)
			files = append(files, e)
		}
		return err
	})
	for _, e := range files {
		if s.flags["-w"] && !s.failAt(e.shown, s.awaitReplicas(e, uint16(n))) {
			s.printLine("Waiting for %s ... done", e.shown)
		}
	}
}

func (s *shell) awaitReplicas(e entry, n uint16) error {
	for asked := 0; ; asked++ {
		if done, err := s.client.HasReplicas(s.ctx, e.Path, n); done || err != nil {
			return err
		}
		if asked%10 == 1 {
			complain(s.stderr, 0, "setrep: waiting for %s to have %d replicas", e.shown, n)
		}
		if !loop.Sleep(s.ctx, replicaPoll) {
			return s.ctx.Err()
		}
	}
}

func (s *shell) touch(args []string) {
	for _, arg := range args {
		entries, err := s.find(arg, s.defaultFS)
		if !s.fail(err) && len(entries) == 0 && !s.flags["-c"] {
			s.touchz([]string{arg})
		}
		for _, e := range entries {
			s.failAt(e.shown, s.client.SetTime(s.ctx, e.Path, time.Now()))
		}
	}
}

// preserve gives a copy its source's owner, mode and time, for -p.
func (s *shell) preserve(from, to entry) error {
	made, err := s.client.Stat(s.ctx, to.Path)
	if err != nil {
		return err
	}
	owner, group := s.account(from)
	if madeOwner, madeGroup := s.account(entry{Info: made}); owner != madeOwner || group != madeGroup {
		err = s.client.Chown(s.ctx, to.Path, owner, group)
	}
	mode := from.Mode &^ (fs.ModeSetuid | fs.ModeSetgid)
	if err = cmp.Or(err, s.client.Chmod(s.ctx, to.Path, mode), s.client.SetTime(s.ctx, to.Path, from.ModTime)); errors.Is(err, fs.ErrPermission) {
		return errors.New("it was copied, but only a superuser can keep its owner or group; leave out -p")
	}
	return err
}
