package outbox

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"slices"
	"strings"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/ids"
)

// logEntry is a line of logs.jsonl, which says how much of one log the archive has. One with no File is about the job's other logs.
type logEntry struct {
	// File exists only if Bytes is not 0.
	File  string `json:"file,omitempty"`
	Bytes int64  `json:"bytes"`
	// Missing is empty if the log is whole.
	Missing string `json:"missing,omitempty"`
	// Awaited says that what is missing may yet be added.
	Awaited bool `json:"awaited,omitempty"`
}

// manifest writes logs.jsonl while it reads that of the try before, so neither is ever in memory. Both are in
// the order of the job's tasks. A try trusts only the logs that the earlier one lists, and never copies
// those again, since they may be gone by then.
type manifest struct {
	stages  []*api.Stage
	earlier *bufio.Scanner
	// next is the first earlier entry that has not been dealt with, or nil after the last.
	next *logEntry

	out *json.Encoder
	// logs counts those that have been written, and awaited says that something is.
	logs    int64
	awaited bool
}

// rewriteManifest has fill add entries in order. The earlier ones that it passes over are kept.
func (a *Archive) rewriteManifest(ctx context.Context, job *api.Job, fill func(*manifest) error) (awaited bool, _ error) {
	path := a.path(job.Id, manifestFile)
	earlier, err := a.storage.Open(ctx, path, 0, -1)
	if errors.Is(err, fs.ErrNotExist) {
		earlier = io.NopCloser(strings.NewReader(""))
	} else if err != nil {
		return false, err
	}
	defer earlier.Close()
	m := &manifest{stages: job.Stages, earlier: bufio.NewScanner(earlier)}
	m.readNext()
	err = a.write(ctx, path, func(w io.Writer) error {
		m.out = json.NewEncoder(w)
		if err := fill(m); err != nil {
			return err
		}
		return m.earlier.Err()
	})
	return m.awaited, err
}

func (m *manifest) readNext() {
	m.next = nil
	for m.next == nil && m.earlier.Scan() {
		var entry logEntry
		if json.Unmarshal(m.earlier.Bytes(), &entry) == nil { // The log of a damaged line is copied again.
			m.next = &entry
		}
	}
}

func (m *manifest) add(entry logEntry) error {
	if entry.File != "" {
		m.logs++
	}
	m.awaited = m.awaited || entry.Awaited
	return m.out.Encode(entry)
}

// keepNext passes on an earlier entry that no try will come back to.
func (m *manifest) keepNext() error {
	entry := *m.next
	entry.Awaited = false
	m.readNext()
	return m.add(entry)
}

// keepLogs passes on the earlier entries of all logs that are left.
func (m *manifest) keepLogs() error {
	for m.next != nil && m.next.File != "" {
		if err := m.keepNext(); err != nil {
			return err
		}
	}
	return nil
}

// take returns the earlier entry of a file, if there is one.
func (m *manifest) take(file string) (*logEntry, error) {
	for m.next != nil && m.next.File != "" && m.next.File != file && m.compare(m.next.File, file) < 0 {
		if err := m.keepNext(); err != nil {
			return nil, err
		}
	}
	if m.next == nil || m.next.File != file {
		return nil, nil
	}
	defer m.readNext()
	return m.next, nil
}

// compare orders logs by stage, index and number, with stdout before stderr.
func (m *manifest) compare(a, b string) int {
	place := func(file string) []int64 {
		name, stream, _ := strings.Cut(strings.TrimPrefix(file, logsDir), ".")
		id, _ := ids.ParseAttempt(name) // One that is damaged comes first.
		stage := slices.IndexFunc(m.stages, func(stage *api.Stage) bool { return stage.Name[0] == id.Stage })
		return []int64{int64(stage), id.Index, int64(id.Number), int64(api.LogStream_value[strings.ToUpper(stream)])}
	}
	return slices.Compare(place(a), place(b))
}
