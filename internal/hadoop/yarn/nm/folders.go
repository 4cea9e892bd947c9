package nm

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/hadoop/yarn/container"
	"example.com/jobtracker/internal/hadoop/yarn/shuffle"
)

const (
	// passable lets any account through a folder, and none list it.
	passable = 0o711
	// In an application's folder, which is the node's, only filesDir belongs to its account.
	filesDir = "files"
	keyFile  = "shuffle.key"
)

// application is one that has had a container here.
type application struct {
	// dir has a time after the job's ID, so that a job that runs again never gets a folder that is being removed.
	dir string

	mu sync.Mutex
	// user is unknown after a restart, until another container starts.
	user  string
	owner *syscall.Credential
	key   []byte
}

func (a *application) files() string { return filepath.Join(a.dir, filesDir) }

func (n *Node) applicationsDir() string { return filepath.Join(n.cfg.Dir, "applications") }
func (n *Node) cachesDir() string       { return filepath.Join(n.cfg.Dir, "caches") }

// paths lists a folder, which may be missing.
func paths(dir string) []string {
	entries, _ := os.ReadDir(dir)
	found := make([]string, len(entries))
	for i, entry := range entries {
		found[i] = filepath.Join(dir, entry.Name())
	}
	return found
}

func (n *Node) restore() error {
	for _, dir := range paths(n.applicationsDir()) {
		a := &application{dir: dir}
		a.owner = executor.OwnerOf(a.files())
		a.key, _ = os.ReadFile(filepath.Join(dir, keyFile)) // only MapReduce has one
		job, _, _ := strings.Cut(filepath.Base(dir), ".")
		n.applications[job] = a
	}
	if n.cfg.Listen == "" {
		return nil
	}
	return errors.Join(makePassable(n.cfg.Dir), makePassable(n.applicationsDir()), makePassable(n.cachesDir()))
}

func makePassable(dir string) error {
	if err := os.MkdirAll(dir, passable); err != nil {
		return err
	}
	return os.Chmod(dir, passable)
}

// provide makes a folder for an account, unless it is there.
func provide(dir string, account *syscall.Credential) error {
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return executor.Give(dir, account)
}

// provideApplication returns the folder that an application's containers share, and keeps its shuffle key if there is one.
func (n *Node) provideApplication(ctx context.Context, job, user string, account *syscall.Credential, key []byte) (string, error) {
	n.mu.Lock()
	a := n.applications[job]
	// A job's attempts are stopped before its release, so this cannot bring it back.
	if a == nil && ctx.Err() == nil {
		a = &application{dir: filepath.Join(n.applicationsDir(), fmt.Sprint(job, ".", time.Now().UnixNano()))}
		n.applications[job] = a
	}
	n.mu.Unlock()
	if a == nil {
		return "", ctx.Err()
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := errors.Join(makePassable(a.dir), provide(a.files(), account)); err != nil {
		return "", err
	}
	a.user, a.owner = user, account
	if key != nil && !bytes.Equal(key, a.key) {
		if err := os.WriteFile(filepath.Join(a.dir, keyFile), key, 0o600); err != nil {
			return "", err
		}
		a.key = key
	}
	return a.files(), nil
}

func (n *Node) cacheOf(user string, account *syscall.Credential) string {
	name := fmt.Sprintf("%.8x", sha256.Sum256([]byte(user)))
	if account != nil {
		name += fmt.Sprint(".", account.Uid)
	}
	return filepath.Join(n.cachesDir(), name)
}

// provideCache comes after provideApplication, which keeps the cache from being dropped.
func (n *Node) provideCache(user string, account *syscall.Credential) (string, error) {
	n.dropping.Lock()
	defer n.dropping.Unlock()
	dir := n.cacheOf(user, account)
	return dir, provide(dir, account)
}

// shuffleJob gives a job whose user is unknown a share of its own.
func (n *Node) shuffleJob(job string) shuffle.Job {
	n.mu.Lock()
	a := n.applications[job]
	n.mu.Unlock()
	if a == nil {
		return shuffle.Job{User: job}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return shuffle.Job{User: cmp.Or(a.user, job), Key: a.key, Dir: container.LocalDir(a.files()), Owner: a.owner}
}

// Jobs lists those that have a folder here.
func (n *Node) Jobs() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Collect(maps.Keys(n.applications))
}

// Release drops the folder and the shuffle key of a job, if it has them. It waits for no disk.
func (n *Node) Release(job string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.applications[job] != nil {
		delete(n.applications, job)
		loop.Wake(n.sweepNow)
	}
}
