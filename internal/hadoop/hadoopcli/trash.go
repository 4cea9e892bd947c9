package hadoopcli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"example.com/jobtracker/internal/storage"
)

const (
	trashSetting = "fs.trash.interval"
	trashName    = ".Trash"
	currentName  = "Current"
	// checkpointLayout names a folder of the trash after the time at which it stopped being the current one.
	checkpointLayout = "060102150405"
)

// parseInterval refuses a setting that it cannot read, since to guess "off" would delete for good.
func parseInterval(text string) (time.Duration, error) {
	minutes, err := strconv.ParseFloat(cmp.Or(text, "0"), 64)
	if err != nil || math.IsNaN(minutes) {
		return 0, fmt.Errorf("%s in Hadoop's configuration is %.60q; write a number of minutes, such as 1440, or pass -skipTrash", trashSetting, text)
	}
	const century = 100 * 365 * 24 * 60
	return time.Duration(max(0, min(minutes, century)) * float64(time.Minute)), nil
}

// trashInterval is how long the trash of p's store keeps things, or 0 if it is off. The name node's word comes first.
func (s *shell) trashInterval(p storage.Path) (time.Duration, error) {
	if interval, err := s.client.TrashInterval(s.ctx, p); interval > 0 || err != nil {
		return interval, err
	}
	conf, err := s.client.HadoopConfig()
	if err != nil {
		return 0, err
	}
	return parseInterval(conf.Get(trashSetting))
}

// homeTrash gives the user's trash on p's store, and the root from which paths are spelt inside it.
func (s *shell) homeTrash(p storage.Path) (trash, root storage.Path, err error) {
	root = storage.Path{Scheme: p.Scheme, Host: p.Host, Name: "/"}
	if standIn, err := s.client.Resolve("/", s.defaultFS); err == nil && standIn.Contains(p) {
		root.Name = standIn.Name
	}
	if root.IsLocal() && root.Name == "/" {
		home, err := os.UserHomeDir()
		return root.Join(home, trashName), root, err
	}
	return root.Join(s.client.HomeFolder(), trashName), root, nil
}

// encryptionZone finds the zone that holds p, out of which HDFS moves nothing. Of nested zones it
// takes the nearest that has a trash, which `hdfs crypto -createZone` gives to each.
func (s *shell) encryptionZone(p storage.Path) (zone storage.Path, found bool, err error) {
	for dir := p; p.Scheme == storage.SchemeHDFS && dir.Name != "/"; {
		dir = dir.Dir()
		if info, err := s.client.Stat(s.ctx, dir); err != nil || !info.InEncryptionZone {
			return zone, found, err
		}
		zone, found = dir, true
		if _, err := s.client.Stat(s.ctx, dir.Join(trashName)); err == nil {
			break
		}
	}
	return zone, found, nil
}

// trash moves e to the user's trash, unless that is off or e is in it.
func (s *shell) trash(e entry) (moved bool, err error) {
	if s.flags["-skipTrash"] {
		return false, nil
	}
	if interval, err := s.trashInterval(e.Path); interval == 0 {
		return false, err
	}
	if moved, err = s.moveToTrash(e); err != nil {
		return false, fmt.Errorf("it cannot be moved to the trash (-skipTrash deletes it at once): %v", err) //nolint:errorlint // the fault is the trash's, not this path's
	}
	return moved, nil
}

func (s *shell) moveToTrash(e entry) (bool, error) {
	p := e.Path
	trash, root, err := s.homeTrash(p)
	if err != nil {
		return false, err
	}
	if zone, found, err := s.encryptionZone(p); err != nil {
		return false, err
	} else if found {
		trash = zone.Join(trashName, s.client.UserName())
	}
	if trash.Contains(p) {
		return false, nil
	}
	if p.Contains(trash) {
		return false, errors.New("it holds the trash")
	}
	if err := s.client.MkdirAll(s.ctx, trash.Dir()); err != nil {
		return false, err
	}
	// The name node may turn the current folder into a checkpoint between the two steps.
	var target storage.Path
	for range 2 {
		if target, err = s.freeName(trash.Join(currentName), strings.TrimPrefix(p.Name, root.Name)); err != nil {
			return false, err
		}
		if err = s.private.MkdirAll(s.ctx, target.Dir()); err == nil {
			err = s.client.Rename(s.ctx, p, target)
		}
		if !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	if errors.Is(err, syscall.EXDEV) { // a home folder is often on another disk
		failures := s.failures
		s.moveByCopy(e, entry{Info: storage.Info{Path: target}, shown: target.String()}, false)
		if s.failures == failures {
			err = nil
		}
	}
	if err == nil {
		complain(s.stderr, 0, "Moved: '%s' to trash at: %s", p, target)
	}
	return err == nil, err
}

// freeName joins a relative path to dir. As Hadoop does, it adds the time to a name that is in the way.
func (s *shell) freeName(dir storage.Path, relative string) (storage.Path, error) {
	names := strings.Split(strings.Trim(relative, "/"), "/")
	for i, name := range names {
		for stamp := time.Now().UnixMilli(); ; stamp++ {
			info, err := s.client.Stat(s.ctx, dir.Join(name))
			if errors.Is(err, fs.ErrNotExist) {
				return dir.Join(name).Join(names[i+1:]...), nil
			} else if err != nil {
				return dir, err
			}
			if info.IsDir && i < len(names)-1 {
				break
			}
			name = names[i] + strconv.FormatInt(stamp, 10)
		}
		dir = dir.Join(name)
	}
	return dir, nil
}

// expunge does for the user's trash on the default file system what a name node does by itself.
func (s *shell) expunge(operands []string) {
	if len(operands) > 0 {
		s.status = complain(s.stderr, exitUsage, "-expunge: it takes no path; name another file system with hadoop fs -fs URL -expunge")
		return
	}
	root, err := s.client.Resolve("/", s.defaultFS)
	if s.fail(err) {
		return
	}
	trash, _, err := s.homeTrash(root)
	interval, intervalErr := s.trashInterval(root)
	if s.fail(cmp.Or(err, intervalErr)) {
		return
	}
	folders, err := s.client.List(s.ctx, trash)
	if errors.Is(err, fs.ErrNotExist) || s.fail(err) {
		return
	}
	for _, folder := range folders {
		name := folder.Path.Base()
		made, err := time.ParseInLocation(checkpointLayout, name[:min(len(name), len(checkpointLayout))], time.Local)
		switch {
		case err != nil && name != currentName: // not the trash's own
		case s.flags["-immediate"], err == nil && time.Since(made) > interval:
			s.fail(s.client.RemoveAll(s.ctx, folder.Path))
		case name == currentName:
			if checkpoint, err := s.freeName(trash, time.Now().Format(checkpointLayout)); !s.fail(err) {
				s.fail(s.client.Rename(s.ctx, folder.Path, checkpoint))
			}
		}
	}
}
