// Package datadir owns a member's data folder: its lock, and the identity by
// which the cluster knows the member whatever its address.
package datadir

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/google/renameio/v2"

	"example.com/jobtracker/internal/base/lazy"
)

// Role is what a member does.
type Role string

// The roles, named as their commands are.
const (
	Server      Role = "server"
	NodeManager Role = "nodemanager"
)

const (
	identityFile   = "identity.json"
	lockFile       = "lock"
	identityFormat = 1
)

var validName = lazy.Regexp(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

type identity struct {
	Format    int    `json:"format"`
	ID        string `json:"id"`
	Role      Role   `json:"role"`
	ClusterID string `json:"cluster_id"`
	Checksum  uint32 `json:"checksum"`
}

func (i identity) sum() uint32 {
	return crc32.ChecksumIEEE(fmt.Appendf(nil, "%d %s %s %s", i.Format, i.ID, i.Role, i.ClusterID))
}

// Dir is an open, locked data folder. It is safe for concurrent use.
type Dir struct {
	path string
	id   string
	lock *os.File

	mu       sync.Mutex
	identity identity
}

// CheckName returns an error unless a member may have this name.
func CheckName(name string) error {
	if !validName().MatchString(name) {
		return fmt.Errorf("name %q must be 1 to 63 letters, digits, dots, dashes or underscores, starting with a letter or digit", name)
	}
	return nil
}

// Open locks the folder, creating it and a new identity if need be.
func Open(path, name string, role Role) (*Dir, error) {
	if err := CheckName(name); err != nil {
		return nil, err
	}
	if path == "" {
		return nil, errors.New("no data folder is given; name one with --data-dir")
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, fmt.Errorf("cannot create the data folder: %w", err)
	}
	lock, err := os.OpenFile(filepath.Join(path, lockFile), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("cannot use the data folder: %w", err)
	}
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		lock.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, fmt.Errorf("data folder %s is in use by another process; stop that one, or choose another --data-dir", path)
		}
		return nil, fmt.Errorf("cannot lock data folder %s: %w", path, err)
	}
	d := &Dir{path: path, lock: lock}
	if err := d.load(name, role); err != nil {
		d.Close()
		return nil, err
	}
	d.id = d.identity.ID
	return d, nil
}

func (d *Dir) load(name string, role Role) error {
	file := d.Path(identityFile)
	data, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		if err := d.save(identity{Format: identityFormat, ID: name + "@" + strings.ToLower(rand.Text()[:12]), Role: role}); err != nil {
			return err
		}
		_ = SyncDir(filepath.Dir(d.path)) // the parent need not be readable
		return nil
	}
	if err != nil {
		return fmt.Errorf("cannot read this member's identity: %w", err)
	}
	var found identity
	err = json.Unmarshal(data, &found)
	switch {
	case found.Format > identityFormat:
		return fmt.Errorf("%s has format %d, and this jobtracker reads up to %d; run the newer version that wrote it", file, found.Format, identityFormat)
	case err != nil:
		return d.Damaged(file, err)
	case found.Checksum != found.sum():
		return d.Damaged(file, errors.New("its checksum does not match"))
	case found.Role != role:
		return fmt.Errorf("data folder %s belongs to %s %q, and cannot serve a %s; choose another --data-dir", d.path, found.Role, NameOf(found.ID), role)
	case NameOf(found.ID) != name:
		return fmt.Errorf("data folder %s belongs to %q, not %q; use --name %s, or choose another --data-dir", d.path, NameOf(found.ID), name, NameOf(found.ID))
	}
	d.identity = found
	return nil
}

func (d *Dir) save(next identity) error {
	next.Checksum = next.sum()
	data, err := json.MarshalIndent(next, "", "  ")
	if err == nil {
		err = WriteFile(d.Path(identityFile), append(data, '\n'), 0o600)
	}
	if err != nil {
		return fmt.Errorf("cannot save this member's identity: %w", err)
	}
	d.identity = next
	return nil
}

// ID returns the member's durable ID: its name, "@" and a random part.
func (d *Dir) ID() string { return d.id }

// Name returns the member's name.
func (d *Dir) Name() string { return NameOf(d.id) }

// NameOf returns the name within a member's ID.
func NameOf(id string) string {
	name, _, _ := strings.Cut(id, "@")
	return name
}

// Path returns the absolute path of the folder, or of something in it.
func (d *Dir) Path(elements ...string) string {
	return filepath.Join(append([]string{d.path}, elements...)...)
}

// ClusterID returns the ID of the member's cluster, or "" before it has joined one.
func (d *Dir) ClusterID() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.identity.ClusterID
}

// SetClusterID durably binds the folder to a cluster, for good.
func (d *Dir) SetClusterID(id string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	next := d.identity
	if next.ClusterID == id {
		return nil
	}
	if next.ClusterID != "" {
		return fmt.Errorf("data folder %s belongs to cluster %s, not %s; check --join, or choose another --data-dir", d.path, next.ClusterID, id)
	}
	next.ClusterID = id
	return d.save(next)
}

// ErrDamaged is wrapped by every error that Damaged returns.
var ErrDamaged = errors.New("damaged")

// Damaged returns the error for a damaged file in the folder, with the way to rebuild.
func (d *Dir) Damaged(file string, cause error) error {
	return fmt.Errorf("%s is %w: %w; to rebuild this member from its peers, move %s aside and start it again", file, ErrDamaged, cause, d.path)
}

// Close releases the lock.
func (d *Dir) Close() error {
	// A child between fork and exec shares the descriptor, and would keep the lock.
	_ = syscall.Flock(int(d.lock.Fd()), syscall.LOCK_UN)
	return d.lock.Close()
}

// WriteFile replaces a file whole and durably, with exactly this mode.
func WriteFile(path string, data []byte, mode fs.FileMode) error {
	dir := filepath.Dir(path)
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(dir), renameio.WithStaticPermissions(mode))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }() // a write that fails has an error of its own
	if _, err := file.Write(data); err != nil {
		return err
	}
	if err := file.CloseAtomicallyReplace(); err != nil {
		return err
	}
	return SyncDir(dir)
}

// SyncDir makes the creations and renames in a folder durable.
func SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// Space returns the bytes that an ordinary user may still write on the disk of a path, and the disk's size.
func Space(path string) (free, total int64, err error) {
	var disk syscall.Statfs_t
	if err := syscall.Statfs(path, &disk); err != nil {
		return 0, 0, err
	}
	block := uint64(disk.Bsize)
	return int64(disk.Bavail * block), int64(disk.Blocks * block), nil
}
