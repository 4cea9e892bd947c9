package nodemanager

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/loop"
	"example.com/jobtracker/internal/units"
)

const (
	diskCheckInterval = time.Second
	// hungDiskAfter is long enough for an fsync behind heavy writes.
	hungDiskAfter       = 8 * time.Second
	healthScriptTimeout = time.Minute
	maxProblemBytes     = 512
	scriptPending       = "the health script has not finished its first run"
)

// check is one thing that can be wrong, in the order in which problems are told.
type check int

const (
	diskCheck check = iota
	stateCheck
	supervisorCheck
	scriptCheck
	checkCount
)

// health knows why the node should get no tasks. Every check repeats, so each problem clears by itself.
type health struct {
	cfg *Config
	dir string
	// changed is called, with no lock held, after the problem has changed; and lowOnSpace while that is so.
	changed, lowOnSpace func()
	soon                chan struct{}

	mu       sync.Mutex
	problems [checkCount]string
}

func (h *health) problem() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return cut(strings.Join(slices.DeleteFunc(slices.Clone(h.problems[:]), func(p string) bool { return p == "" }), "; "), maxProblemBytes)
}

func (h *health) set(which check, err error) {
	text := ""
	if err != nil {
		text = err.Error()
	}
	h.mu.Lock()
	old := h.problems[which]
	h.problems[which] = text
	h.mu.Unlock()
	switch {
	case text == old:
		return
	case text != "":
		h.cfg.Logger.Warn("the node takes no tasks", "problem", text)
	case old != scriptPending:
		h.cfg.Logger.Info("a problem has cleared", "problem", old)
	}
	h.changed()
}

// checkSoon brings the next disk check forward.
func (h *health) checkSoon() { loop.Wake(h.soon) }

// watchDisk calls checked after its first verdict.
func (h *health) watchDisk(ctx context.Context, checked func()) {
	defer checked()
	for {
		result := make(chan error, 1)
		// Nothing can interrupt a call to a hung disk, so at a stop this goroutine is left behind.
		go func() { result <- h.checkDisk() }()
		for hung := time.After(hungDiskAfter); result != nil; checked() {
			select {
			case err := <-result:
				result = nil
				h.set(diskCheck, err)
			case <-hung:
				h.set(diskCheck, fmt.Errorf("the disk of %s hangs: a write has taken over %s", h.dir, units.Duration(hungDiskAfter)))
			case <-ctx.Done():
				select {
				case <-result:
				case <-time.After(time.Second):
				}
				return
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-h.soon:
		case <-time.After(diskCheckInterval):
		}
	}
}

func (h *health) checkDisk() error {
	if err := h.checkSpace(); err != nil {
		h.lowOnSpace()
		return err
	}
	if err := h.writeProbe(); err != nil {
		return fmt.Errorf("the disk of %s cannot be written: %w", h.dir, err)
	}
	return nil
}

func (h *health) checkSpace() error {
	var disk syscall.Statfs_t
	if err := syscall.Statfs(h.dir, &disk); err != nil {
		return fmt.Errorf("the disk of %s cannot be read: %w", h.dir, err)
	}
	free, needed := int64(disk.Bavail)*int64(disk.Bsize), h.cfg.MinFreeBytes //nolint:unconvert // Bsize's type differs by system
	if needed == 0 {
		needed = min(1<<30, int64(disk.Blocks)*int64(disk.Bsize)/20) //nolint:unconvert // as above
	}
	// The text has no figure that changes, since each change of it is sent to the whole cluster.
	if free < needed {
		return fmt.Errorf("the disk of %s is full: less than %s is free", h.dir, units.Bytes(needed))
	}
	if disk.Files > 0 && disk.Ffree < min(1000, disk.Files/20) {
		return fmt.Errorf("the disk of %s is full: it has almost no inodes left", h.dir)
	}
	return nil
}

// writeProbe overwrites in place, so that its sync does not wait for what tasks have written.
func (h *health) writeProbe() error {
	if err := h.cfg.DiskHook("probe"); err != nil {
		return err
	}
	file, err := os.OpenFile(filepath.Join(h.dir, "probe"), os.O_WRONLY|os.O_CREATE|syscall.O_DSYNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(make([]byte, 4096))
	return errors.Join(err, file.Close())
}

// watchScript calls checked after its first verdict.
func (h *health) watchScript(ctx context.Context, checked func()) {
	defer checked()
	h.mu.Lock()
	h.problems[scriptCheck] = scriptPending
	h.mu.Unlock()
	for {
		err := h.runScript(ctx)
		if ctx.Err() != nil {
			return
		}
		h.set(scriptCheck, err)
		if checked(); !loop.Sleep(ctx, h.cfg.HealthInterval) {
			return
		}
	}
}

// runScript takes either sign of trouble: a status other than 0, as in Slurm, or a line that begins with ERROR, as in YARN.
func (h *health) runScript(ctx context.Context) error {
	var output firstBytes
	exit := executor.RunLocal(ctx, executor.Task{Node: h.cfg.Name, Argv: []string{h.cfg.HealthScript}, Timeout: healthScriptTimeout}, &output, &output)
	last := ""
	for line := range bytes.Lines(output) {
		if line = bytes.TrimSpace(line); bytes.HasPrefix(line, []byte("ERROR")) {
			return fmt.Errorf("the health script says: %s", line)
		} else if len(line) > 0 {
			last = ": " + string(line)
		}
	}
	switch exit.Outcome {
	case api.Attempt_SUCCEEDED:
		return nil
	case api.Attempt_TIME_LIMIT:
		return fmt.Errorf("the health script ran for over %s", units.Duration(healthScriptTimeout))
	}
	return fmt.Errorf("the health script failed (%s)%s", exit.Diagnostics, last)
}

// firstBytes keeps the first 64 KiB that are written to it.
type firstBytes []byte

func (b *firstBytes) Write(p []byte) (int, error) {
	*b = append(*b, p[:min(len(p), 64<<10-len(*b))]...)
	return len(p), nil
}
