package chaos

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"example.com/jobtracker/chaos/internal/fault"
	"example.com/jobtracker/chaos/internal/history"
	"example.com/jobtracker/chaos/internal/report"
	"example.com/jobtracker/chaos/internal/rig"
	"example.com/jobtracker/chaos/internal/testtask"
)

const (
	shortestRun = time.Second
	// longestRun keeps a run's events within those that servers keep, and its history within memory.
	longestRun = 15 * time.Minute
	maxNodes   = 16
)

// The files of a report.
const (
	historyFile = "history.json.gz"
	pageFile    = "timeline.html"
	verdictFile = "verdict.json"
	logsFolder  = "logs"
)

// Config describes a run.
type Config struct {
	// Binary is the jobtracker program under test.
	Binary string
	// Duration is how long faults go on. Starting and settling take some seconds more.
	Duration       time.Duration
	Seed           uint64
	Servers, Nodes int
	// Insecure runs the cluster with no TLS or tokens.
	Insecure bool
	// Faults names kinds or classes of fault, or is "none". If empty, all are used.
	Faults []string
	// Report is the folder for the history, the timeline, the verdict and the members' logs. If it is empty,
	// they are kept only after a violation, in a new temporary folder.
	Report string
	// OnProgress, if set, is called a few times a second, from one goroutine at a time.
	OnProgress func(Progress)
}

// Progress is how far a run has come.
type Progress struct {
	// Phase is "starting", "running", "settling" or "judging". Only running has a Total.
	Phase       string
	Done, Total time.Duration
	Detail      string
}

// Verdict is the result of a run.
type Verdict = report.Verdict

// Check returns what is wrong with the configuration.
func (c *Config) Check() error {
	_, err := fault.Select(c.Faults)
	switch {
	case runtime.GOOS != "linux":
		return errors.New("a chaos run needs Linux, as node managers do")
	case c.Duration < shortestRun || c.Duration > longestRun:
		return fmt.Errorf("--duration must be from %v to %.0fm, not %v; for a longer test, run more seeds", shortestRun, longestRun.Minutes(), c.Duration)
	case c.Servers != 3 && c.Servers != 5:
		return fmt.Errorf("--servers must be 3 or 5, not %d", c.Servers)
	case c.Nodes < 1 || c.Nodes > maxNodes:
		return fmt.Errorf("--nodes must be from 1 to %d, not %d", maxNodes, c.Nodes)
	}
	return err
}

// FaultKind describes one kind of fault.
type FaultKind = fault.Kind

// FaultKinds lists the faults that a run can inflict.
func FaultKinds() []FaultKind { return fault.Kinds }

// Judge judges a saved history again. The path is its file, or the report folder that holds it.
// If folder is not empty, a new timeline and verdict are written there.
func Judge(path, folder string) (*Verdict, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = filepath.Join(path, historyFile)
	}
	h, err := history.Load(path)
	if err != nil {
		return nil, err
	}
	verdict := report.Judge(h)
	if folder == "" {
		return verdict, nil
	}
	return verdict, writeReport(folder, h, verdict)
}

func writeReport(folder string, h *history.History, verdict *Verdict) error {
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return err
	}
	verdict.Report = folder
	page, err := os.Create(filepath.Join(folder, pageFile))
	if err != nil {
		return err
	}
	text, err := json.MarshalIndent(verdict, "", "  ")
	return errors.Join(err, report.WritePage(page, h, verdict), page.Close(), os.WriteFile(filepath.Join(folder, verdictFile), append(text, '\n'), 0o644))
}

// RunHelper runs one of the harness's own processes, a member or a task, if the command line asks for that.
func RunHelper(args []string) (status int, ran bool) {
	switch {
	case len(args) > 2 && args[1] == rig.Mode:
		return rig.Main(), true
	case len(args) > 2 && args[1] == testtask.Mode:
		return testtask.Main(args[2]), true
	}
	return 0, false
}
