package fetch

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"syscall"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/loop"
)

// partialFolder names the folder, within a fetch's, that holds a job's unfinished files.
func partialFolder(jobID string) string { return ".fetching-" + jobID }

// partials is that folder. One fetch at a time has it.
type partials struct {
	root *os.Root
	name string
	// locked is the folder, open. Its lock ends with the process.
	locked *os.File
	// resumable has the sizes of the files that an earlier fetch left, by their paths.
	resumable map[string]int64
}

// openPartials calls waiting now and then while another fetch has the folder.
func openPartials(ctx context.Context, root *os.Root, jobID string, waiting func()) (*partials, error) {
	p := &partials{root: root, name: partialFolder(jobID), resumable: map[string]int64{}}
	for pause := firstPause; ; pause = min(2*pause, maxPause) {
		if err := p.tryLock(); err != nil {
			return nil, err
		}
		if p.locked != nil {
			break
		}
		waiting()
		if !loop.Sleep(ctx, pause) {
			return nil, ctx.Err()
		}
	}
	entries, err := p.locked.ReadDir(0)
	if err != nil {
		return nil, errors.Join(err, p.locked.Close())
	}
	for _, entry := range entries {
		name := path.Join(p.name, entry.Name())
		if info, err := root.Lstat(name); err == nil && isResumable(info) {
			p.resumable[name] = info.Size()
		} else if err := root.RemoveAll(name); err != nil {
			return nil, errors.Join(err, p.locked.Close())
		}
	}
	return p, nil
}

// isResumable is false for a file with a second name, through which a write would land elsewhere.
func isResumable(info fs.FileInfo) bool {
	return info.Mode().IsRegular() && info.Mode()&0o600 == 0o600 && info.Sys().(*syscall.Stat_t).Nlink == 1
}

// tryLock sets locked, unless another fetch has the folder or has just removed it.
func (p *partials) tryLock() error {
	err := p.root.Mkdir(p.name, 0o700)
	isNew := err == nil
	if !isNew && !errors.Is(err, fs.ErrExist) {
		return err
	}
	info, err := p.root.Lstat(p.name)
	if err == nil && (!info.IsDir() || !isNew && int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid()) {
		return fmt.Errorf("%s is not a folder of yours; remove it", filepath.Join(p.root.Name(), p.name))
	}
	folder, err := p.root.OpenFile(p.name, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	// Any other error is from a file system that has no locks, on which fetches are not kept apart.
	if err := syscall.Flock(int(folder.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		return folder.Close()
	}
	opened, err := folder.Stat()
	if err != nil {
		return errors.Join(err, folder.Close())
	}
	if current, _ := p.root.Lstat(p.name); !os.SameFile(opened, current) {
		return folder.Close()
	}
	p.locked = folder
	return nil
}

// take returns the path at which a file is written, and how many of its bytes are there from an earlier fetch.
func (p *partials) take(name string, file *api.ResultFile) (partial string, have int64) {
	partial = fmt.Sprintf("%s/%x", p.name, sha256.Sum256([]byte(name+"\x00"+file.Sha256)))
	have = p.resumable[partial]
	delete(p.resumable, partial)
	if have > file.SizeBytes {
		return partial, 0
	}
	return partial, have
}

// close removes the folder, unless the fetch broke off and has left something to resume.
func (p *partials) close(finished bool) error {
	defer p.locked.Close()
	if finished {
		return p.root.RemoveAll(p.name)
	}
	_ = p.root.Remove(p.name) // That fails if it has a file.
	return nil
}
