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
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/executor"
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
	spaceCheck check = iota
	diskCheck
	memoryCheck
	stateCheck
	supervisorCheck
	servingCheck
	scriptCheck
	checkCount
)

// health knows why the node should get no tasks. Every check repeats, so each problem clears by itself.
type health struct {
	cfg *Config
	// dirs are the folders whose disks must take writes.
	dirs []string
	// excuse drops an error that is no lasting problem.
	excuse func(error) error
	// changed is called, with no lock held, after the problem has changed.
	changed func()
	soon    chan struct{}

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
				h.set(diskCheck, fmt.Errorf("the disk of %s hangs: a write has taken over %s", strings.Join(h.dirs, " or "), units.Duration(hungDiskAfter)))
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
	for _, dir := range h.dirs {
		if err := h.excuse(h.writeProbe(dir)); err != nil {
			return fmt.Errorf("the disk of %s cannot be written: %w", dir, err)
		}
	}
	return nil
}

// writeProbe overwrites in place, so that its sync does not wait for what tasks have written.
func (h *health) writeProbe(dir string) error {
	if err := h.cfg.DiskHook("probe"); err != nil {
		return err
	}
	file, err := os.OpenFile(filepath.Join(dir, "probe"), os.O_WRONLY|os.O_CREATE|syscall.O_DSYNC, 0o600)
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
