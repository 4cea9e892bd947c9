package testtask

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"example.com/jobtracker/chaos/internal/history"
)

// appendRecord makes one write, so that the records of different processes never mix. It begins with a line
// break, which ends any line whose writer was killed in the middle of it.
func appendRecord(file *os.File, record any) error {
	text, _ := json.Marshal(record) // No record has a field that can fail.
	_, err := file.Write(append([]byte{'\n'}, text...))
	return err
}

// readRecords returns the last record with each key, in the order in which the keys first appear.
func readRecords[T any](path string, keyOf func(T) string) (records []T, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	positions := map[string]int{}
	for line := range bytes.SplitSeq(text, []byte("\n")) {
		var record T
		err := json.NewDecoder(bytes.NewReader(line)).Decode(&record)
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			continue // It is still on its way, or its writer did not live to act on it.
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		key := keyOf(record)
		if i, seen := positions[key]; seen {
			records[i] = record
		} else {
			positions[key] = len(records)
			records = append(records, record)
		}
	}
	return records, nil
}

// Read returns the processes that have written to a file, with times counted from origin, a reading of history.Monotonic.
func Read(path string, origin time.Duration) ([]history.Run, error) {
	runs, err := readRecords(path, func(run history.Run) string { return fmt.Sprint(run.PID, int64(run.Start)) })
	for i := range runs {
		runs[i].Start -= origin
		runs[i].End -= origin
	}
	return runs, err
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
