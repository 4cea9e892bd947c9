package testtask

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"time"

	"example.com/jobtracker/chaos/internal/history"
)

// line says that a process was alive. Times are readings of history.Monotonic.
type line struct {
	Attempt        string
	PID            int
	Detached       bool `json:",omitempty"`
	Started, Alive time.Duration
	Exit           *int `json:",omitempty"`
}

// Read returns the processes that have written to a file, with times counted from origin.
func Read(path string, origin time.Duration) ([]history.Run, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	type identity struct {
		pid     int
		started time.Duration
	}
	var runs []history.Run
	positions := map[identity]int{}
	// The last line may still be on its way.
	for encoded := range bytes.Lines(text[:bytes.LastIndexByte(text, '\n')+1]) {
		// A process that is killed in the middle of a write leaves the start of a line before the next.
		encoded = encoded[max(bytes.LastIndexByte(encoded, '{'), 0):]
		var l line
		if err := json.Unmarshal(encoded, &l); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		i, seen := positions[identity{l.PID, l.Started}]
		if !seen {
			i, runs = len(runs), append(runs, history.Run{Attempt: l.Attempt, PID: l.PID, Detached: l.Detached})
			positions[identity{l.PID, l.Started}] = i
		}
		runs[i].Span, runs[i].Exit = history.Span{Start: l.Started - origin, End: l.Alive - origin}, l.Exit
	}
	return runs, nil
}

// Survivors returns the attempts that still have one of these processes.
func Survivors(runs []history.Run) []string {
	var attempts []string
	for _, run := range runs {
		// The environment tells the process from a later one with its ID, and is empty in one that has died.
		env, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", run.PID))
		if bytes.Contains(env, []byte("="+run.Attempt+"\x00")) && bytes.Contains(env, []byte(taskVariable+"=")) {
			attempts = append(attempts, run.Attempt)
		}
	}
	slices.Sort(attempts)
	return slices.Compact(attempts)
}
