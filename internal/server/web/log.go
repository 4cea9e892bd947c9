package web

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/lazy"
	"example.com/jobtracker/internal/model/api/apiconnect"
	"example.com/jobtracker/internal/model/describe"
	"example.com/jobtracker/internal/model/ids"
)

const (
	logTailBytes = 32 << 10
	// logTimeout keeps a silent node from holding up the rest of a page for long.
	logTimeout = 2500 * time.Millisecond
	maxChoices = 100
)

// logView is the end of one attempt's log.
type logView struct {
	ID, Stream string
	// Choices are the attempts on offer.
	Choices      []*attempt
	Text, Notice string
	Cut, Read    bool
}

var colourCodes = lazy.Regexp("\x1b\\[[0-9;]*[mK]")

// plainText drops a log's colours, and gives each redrawing of a line a line of its own.
func plainText(text string) string {
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(colourCodes().ReplaceAllString(strings.ToValidUTF8(text, "\uFFFD"), ""))
}

// interest orders attempts by how likely it is that a visitor came for their log.
func interest(job *api.Job, a *attempt) int {
	switch {
	case a.Id == job.Failure.GetId():
		return 5
	case a.running(), a.Id == job.Application.GetMasterAttemptId():
		return 4
	case failed(a):
		return 3
	case a.Slowness > 0:
		return 2
	case describe.IsWork(a.Stage):
		return 1
	}
	return 0
}

func logRequest(attemptID, stream string) *api.ReadLogRequest {
	request := &api.ReadLogRequest{AttemptId: strings.ToValidUTF8(attemptID, "?")}
	if stream == "stderr" {
		request.Stream = api.LogStream_STDERR
	}
	return request
}

// logOf returns nil for a job that has not started.
func (v *visit) logOf(job *api.Job, attempts []*attempt) *logView {
	if len(attempts) == 0 {
		return nil
	}
	query := v.r.URL.Query()
	ranked := slices.SortedStableFunc(slices.Values(attempts), func(a, b *attempt) int { return cmp.Compare(interest(job, b), interest(job, a)) })
	chosen := ranked[0]
	if job.Kind == "command" {
		chosen = attempts[len(attempts)-1]
	}
	if i := slices.IndexFunc(ranked, func(a *attempt) bool { return a.Id == query.Get("attempt") }); i >= 0 {
		chosen = ranked[i]
	} else {
		chosen = cmp.Or(v.findAttempt(job, query.Get("attempt")), chosen)
	}
	view := &logView{ID: chosen.Id, Stream: "stdout", Choices: ranked[:min(len(ranked), maxChoices)]}
	if !slices.Contains(view.Choices, chosen) {
		view.Choices = append(view.Choices, chosen)
	}
	// A streaming task's stdout is its data.
	if stream := query.Get("stream"); stream == "stderr" || stream == "" && (job.Kind == "streaming" || chosen.StderrTail != "") {
		view.Stream = "stderr"
	}
	if v.stale {
		view.Notice = "Logs are read through the leader."
		view.Text = plainText(map[string]string{"stdout": chosen.StdoutTail, "stderr": chosen.StderrTail}[view.Stream])
		return view
	}
	ctx, cancel := context.WithTimeout(v.r.Context(), logTimeout)
	defer cancel()
	request := logRequest(chosen.Id, view.Stream)
	request.Offset = -logTailBytes
	var text []byte
	err := v.readLog(ctx, request, func(piece *api.ReadLogResponse, gap *api.LogGap) (more bool) {
		if !view.Read {
			view.Read, view.Cut = true, piece.Offset > 0 && gap == nil || gap.GetOffset() > 0
			if _, rest, _ := bytes.Cut(piece.Data, []byte("\n")); view.Cut && gap == nil && len(rest) > 0 {
				text = rest
				return len(piece.Data) < logTailBytes
			}
		}
		text = append(appendGap(text, gap), piece.Data...)
		return len(text) < logTailBytes
	})
	view.Text = strings.TrimPrefix(plainText(string(text)), "\n")
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		view.Notice = "The log cannot be read: node " + chosen.Node + ", or the store, does not answer."
	} else if err != nil {
		view.Notice = messageOf(err)
	}
	return view
}

// readLog passes on each piece of a log with the gap before it, up to the log's present end.
func (v *visit) readLog(ctx context.Context, request *api.ReadLogRequest, each func(*api.ReadLogResponse, *api.LogGap) (more bool)) error {
	for {
		piece, err := call[api.ReadLogResponse](ctx, v, apiconnect.JobServiceReadLogProcedure, request)
		if err != nil {
			return err
		}
		if !each(piece, piece.GapFrom(request.Offset)) || len(piece.Data) == 0 || piece.End {
			return nil
		}
		request.Offset = piece.Offset + int64(len(piece.Data))
	}
}

// appendGap states a gap, if there is one, on a line of its own.
func appendGap(text []byte, gap *api.LogGap) []byte {
	if gap == nil {
		return text
	}
	return fmt.Appendf(text, "\n[jobtracker: %s]\n", gap.Describe())
}

// wholeLog answers with all that an attempt has written so far, as plain text.
func (v *visit) wholeLog() error {
	request := logRequest(v.r.PathValue("attempt"), v.r.URL.Query().Get("stream"))
	v.w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	begun := false
	send := func(data []byte) bool {
		begun = true
		v.beginWrite()
		_, gone := v.w.Write(data)
		return gone == nil
	}
	err := v.readLog(v.r.Context(), request, func(piece *api.ReadLogResponse, gap *api.LogGap) bool {
		return send(append(appendGap(nil, gap), piece.Data...))
	})
	if err != nil && begun {
		send(appendGap(nil, &api.LogGap{Offset: request.Offset, Reason: messageOf(err)}))
		return nil
	}
	return err
}

// findAttempt looks up an attempt that a link names and the page has not read, as in a large array.
func (v *visit) findAttempt(job *api.Job, name string) *attempt {
	id, err := ids.ParseAttempt(name)
	if err != nil {
		return nil
	}
	found, _ := read[api.ListTasksResponse](v, apiconnect.JobServiceListTasksProcedure, &api.ListTasksRequest{JobId: job.Id, Index: &id.Index}) // The page then shows another.
	for _, task := range found.GetTasks() {
		for _, a := range task.Attempts {
			if a.Id == name {
				return &attempt{Attempt: a, Task: taskName(job, task), Stage: task.Stage}
			}
		}
	}
	return nil
}
