// Package health knows why a node should get no tasks. Every check repeats, so each problem clears by itself.
package health

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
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
	"example.com/jobtracker/internal/node"
	"example.com/jobtracker/internal/node/space"
)

const (
	diskCheckInterval = time.Second
	// hungDiskAfter is long enough for an fsync behind heavy writes.
	hungDiskAfter = 8 * time.Second
	// firstScriptWait is how long a start waits for the health script before it says that there is no result yet.
	firstScriptWait = 2 * time.Second
	scriptTimeout   = time.Minute
	scriptPending   = "the health script has not finished its first run"
	maxProblemBytes = 512
)

// Check is one thing that can be wrong.
type Check int

// The checks, in the order in which their problems are listed.
const (
	Space Check = iota
	Disk
	Memory
	StateFile
	Supervisor
	Serving
	Script
	checkCount
)

// Watcher repeats a check until ctx ends, and reports each result.
type Watcher func(ctx context.Context, report func(problem error))

// Config says what a node checks by itself.
type Config struct {
	Node string
	Log  *slog.Logger
	// Dirs are the folders whose disks must take writes. Whether those are full is for Space to say.
	Dirs     []string
	Space    *space.Space
	DiskHook func(step string) error
	// Script is the operator's, or "".
	Script         string
	ScriptInterval time.Duration
}

// Health holds the latest result of each check. It is safe for concurrent use.
type Health struct {
	cfg      Config
	diskSoon chan struct{}
	changed  loop.Signal

	mu       sync.Mutex
	problems [checkCount]string
}

// New starts nothing; see Start.
func New(cfg Config) *Health { return &Health{cfg: cfg, diskSoon: make(chan struct{}, 1)} }

// Start runs the disk check, the script and the given watchers until stop is called. It waits for their
// first results, unless ctx ends, so that a sick node is never offered as a healthy one.
func (h *Health) Start(ctx context.Context, watchers map[Check]Watcher) (stop func()) {
	watchers[Disk] = h.watchDisk
	if h.cfg.Script != "" {
		watchers[Script] = h.watchScript
		h.mu.Lock()
		h.problems[Script] = scriptPending
		h.mu.Unlock()
	}
	life, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	var firstResults []<-chan struct{}
	for check, watch := range watchers {
		first, stopWaiting := context.WithCancel(ctx)
		firstResults = append(firstResults, first.Done())
		if check == Script {
			time.AfterFunc(firstScriptWait, stopWaiting)
		}
		running.Go(func() {
			defer stopWaiting()
			watch(life, func(problem error) {
				h.Set(check, problem)
				stopWaiting()
			})
		})
	}
	for _, first := range firstResults {
		<-first
	}
	return func() {
		cancel()
		running.Wait()
	}
}

// Problem is "" for a healthy node.
func (h *Health) Problem() string {
	h.mu.Lock()
	problems := h.problems
	h.mu.Unlock()
	return node.Cut(strings.Join(slices.DeleteFunc(problems[:], func(p string) bool { return p == "" }), "; "), maxProblemBytes)
}

// Changed returns a channel that is closed at the next change of Problem.
func (h *Health) Changed() <-chan struct{} { return h.changed.Next() }

// Set takes the result of a check.
func (h *Health) Set(check Check, problem error) {
	text := ""
	if problem != nil {
		text = problem.Error()
	}
	h.mu.Lock()
	old := h.problems[check]
	h.problems[check] = text
	h.mu.Unlock()
	switch {
	case text == old:
		return
	case text != "":
		h.cfg.Log.Warn("the node takes no tasks", "problem", text)
	case old != scriptPending:
		h.cfg.Log.Info("a problem has cleared", "problem", old)
	}
	h.changed.Notify()
}

// CheckDiskSoon brings the next disk check forward.
func (h *Health) CheckDiskSoon() { loop.Wake(h.diskSoon) }

func (h *Health) watchDisk(ctx context.Context, report func(error)) {
	for {
		// Nothing can interrupt a call to a hung disk, so at a stop this goroutine is left behind.
		result := make(chan error, 1)
		go func() { result <- h.checkDisk() }()
		hung := time.After(hungDiskAfter)
		for result != nil {
			select {
			case err := <-result:
				result = nil
				report(err)
			case <-hung:
				report(fmt.Errorf("the disk of %s hangs: a write has taken over %s", strings.Join(h.cfg.Dirs, " or "), units.Duration(hungDiskAfter)))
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
		case <-h.diskSoon:
		case <-time.After(diskCheckInterval):
		}
	}
}

func (h *Health) checkDisk() error {
	for _, dir := range h.cfg.Dirs {
		if err := h.cfg.Space.UnlessFull(h.writeProbe(dir)); err != nil {
			return fmt.Errorf("the disk of %s cannot be written: %w", dir, err)
		}
	}
	return nil
}

// writeProbe overwrites in place, so that its sync does not wait for what tasks have written.
func (h *Health) writeProbe(dir string) error {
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

func (h *Health) watchScript(ctx context.Context, report func(error)) {
	for ctx.Err() == nil {
		if err := h.runScript(ctx); ctx.Err() == nil {
			report(err)
		}
		loop.Sleep(ctx, h.cfg.ScriptInterval)
	}
}

// runScript takes either sign of trouble: a status other than 0, as in Slurm, or a line that begins with ERROR, as in YARN.
func (h *Health) runScript(ctx context.Context) error {
	var output firstBytes
	exit := executor.RunLocal(ctx, executor.Task{Node: h.cfg.Node, Process: executor.Process{Argv: []string{h.cfg.Script}, Timeout: scriptTimeout}}, &output, &output)
	last := ""
	for line := range bytes.Lines(output) {
		line = bytes.TrimSpace(line)
		if bytes.HasPrefix(line, []byte("ERROR")) {
			return fmt.Errorf("the health script says: %s", line)
		} else if len(line) > 0 {
			last = ": " + string(line)
		}
	}
	switch exit.Outcome {
	case api.Attempt_SUCCEEDED:
		return nil
	case api.Attempt_TIME_LIMIT:
		return fmt.Errorf("the health script ran for over %s", units.Duration(scriptTimeout))
	}
	return fmt.Errorf("the health script failed (%s)%s", exit.Diagnostics, last)
}

// firstBytes keeps the first 64 KiB that are written to it.
type firstBytes []byte

func (b *firstBytes) Write(p []byte) (int, error) {
	*b = append(*b, p[:min(len(p), 64<<10-len(*b))]...)
	return len(p), nil
}
