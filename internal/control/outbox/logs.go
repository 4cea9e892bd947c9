package outbox

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"connectrpc.com/connect"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/units"
)

// logEntry says how much of one log the archive has. One with no File is about the job's other logs.
type logEntry struct {
	// File exists only if Bytes is not 0.
	File  string `json:"file,omitempty"`
	Bytes int64  `json:"bytes"`
	// Missing is empty if the log is whole.
	Missing string `json:"missing,omitempty"`
	// Awaited says that what is missing may yet be added.
	Awaited bool `json:"awaited,omitempty"`
}

// manifest is logs.jsonl. A later try trusts only the logs that it lists, and never copies those again,
// since their nodes may have dropped them by then.
type manifest []logEntry

func (m manifest) awaited() bool {
	return slices.ContainsFunc(m, func(entry logEntry) bool { return entry.Awaited })
}

func (m manifest) stopWaiting() {
	for i := range m {
		m[i].Awaited = false
	}
}

func (a *Archive) readManifest(ctx context.Context, id string) (m manifest, _ error) {
	content, err := a.read(ctx, a.path(id, manifestFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for line := range bytes.Lines(content) {
		var entry logEntry
		if json.Unmarshal(line, &entry) == nil { // The log of a damaged line is copied again.
			m = append(m, entry)
		}
	}
	return m, nil
}

func (a *Archive) writeManifest(ctx context.Context, id string, m manifest) error {
	return a.write(ctx, a.path(id, manifestFile), func(w io.Writer) error {
		for _, entry := range m {
			if err := json.NewEncoder(w).Encode(entry); err != nil {
				return err
			}
		}
		return nil
	})
}

// copyLogs adds the logs that earlier tries lack, and returns the new manifest.
func (a Archiver) copyLogs(ctx context.Context, job *api.Job, attempts []*api.Attempt, earlier manifest) (manifest, error) {
	entries, size := map[string]logEntry{}, int64(0)
	for _, entry := range earlier {
		if entry.File != "" {
			entries[entry.File], size = entry, size+entry.Bytes
		}
	}
	for _, attempt := range attempts {
		for _, stream := range []api.LogStream{api.LogStream_STDOUT, api.LogStream_STDERR} {
			file := logsDir + attempt.Id + "." + strings.ToLower(stream.String())
			before, tried := entries[file]
			switch {
			case tried && !before.Awaited:
			case !tried && size >= maxArchivedBytes:
				entries[file] = logEntry{File: file, Missing: "all: the job's other logs have reached the limit of " + units.Bytes(maxArchivedBytes)}
			default:
				before.File = file
				after, err := a.copyLog(ctx, job.Id, attempt, stream, before)
				if err != nil {
					return nil, err
				}
				entries[file], size = after, size+after.Bytes-before.Bytes
			}
		}
	}
	logs := manifest(slices.SortedFunc(maps.Values(entries), func(a, b logEntry) int { return strings.Compare(a.File, b.File) }))
	var all int64
	for _, stage := range job.Stages {
		all += stage.Attempts
	}
	if left := all - int64(len(logs)/2); left > 0 {
		logs = append(logs, logEntry{Missing: fmt.Sprintf("the logs of %d of the job's %d attempts: the limit is %d, and the servers keep records of only so many", left, all, maxArchivedLogs)})
	}
	return logs, nil
}

// copyLog marks each gap in the file, as well as in its entry.
func (a Archiver) copyLog(ctx context.Context, jobID string, attempt *api.Attempt, stream api.LogStream, before logEntry) (logEntry, error) {
	request, entry := &api.ReadLogRequest{AttemptId: attempt.Id, Stream: stream}, logEntry{File: before.File}
	piece, err := a.readLog(ctx, request)
	if err != nil {
		return entry, err
	}
	if piece.Notice != "" && before.Awaited { // An earlier try may have got further.
		before.Awaited = a.mayCome(attempt, piece)
		return before, nil
	}
	var gaps []string
	copyAll := func(w io.Writer) error {
		for {
			if gap := gapBefore(piece, request.Offset); gap != "" {
				gaps, entry.Awaited = append(gaps, gap), a.mayCome(attempt, piece)
				fmt.Fprintf(w, "\n[jobtracker: missing here: %s]\n", gap)
			}
			entry.Bytes += int64(len(piece.Data))
			if _, err := w.Write(piece.Data); err != nil || piece.End || len(piece.Data) == 0 {
				return err
			}
			request.Offset = piece.Offset + int64(len(piece.Data))
			if piece, err = a.readLog(ctx, request); err != nil {
				return err
			}
		}
	}
	if len(piece.Data) == 0 {
		err = copyAll(io.Discard)
	} else {
		err = a.write(ctx, a.path(jobID, entry.File), copyAll)
	}
	entry.Missing = strings.Join(gaps, "; ")
	return entry, err
}

// readLog takes a log that no node has for one that has ended with a notice.
func (a Archiver) readLog(ctx context.Context, request *api.ReadLogRequest) (*api.ReadLogResponse, error) {
	piece, err := a.Source.ReadLog(ctx, request)
	if missing, ok := errors.AsType[*connect.Error](err); ok && missing.Code() == connect.CodeNotFound {
		return &api.ReadLogResponse{Offset: request.Offset, End: true, Notice: missing.Message(), Lost: true}, nil
	}
	return piece, err
}

// gapBefore describes what lies between the offset that was asked for and a piece, if anything may.
func gapBefore(piece *api.ReadLogResponse, asked int64) string {
	switch {
	case piece.Offset > asked:
		return fmt.Sprintf("%d bytes from byte %d, because %s", piece.Offset-asked, asked, cmp.Or(piece.Notice, "its node did not keep them"))
	case len(piece.Data) == 0 && (piece.Notice != "" || !piece.End):
		return fmt.Sprintf("anything from byte %d on, because %s", asked, cmp.Or(piece.Notice, "its node has not seen it end"))
	}
	return ""
}

// mayCome waits longer for a node than a reader of logs would, since nobody is kept waiting.
func (a Archiver) mayCome(attempt *api.Attempt, piece *api.ReadLogResponse) bool {
	nodeIsAway := attempt.Node != "" && !a.Source.Connected(attempt.Node) && attempt.Outcome != api.Attempt_NODE_LOST
	return piece.Notice != "" && (!piece.Lost || nodeIsAway)
}
