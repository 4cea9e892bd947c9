package web

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/lazy"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/model/api/apiconnect"
	"example.com/jobtracker/internal/model/describe"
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
	tail, err := call[api.ReadLogResponse](ctx, v, apiconnect.JobServiceReadLogProcedure, request)
	if err != nil {
		view.Notice = messageOf(err)
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			view.Notice = "The log is on node " + chosen.Node + ", which does not answer."
		}
		return view
	}
	view.Text, view.Notice, view.Cut, view.Read = plainText(string(tail.Data)), tail.Notice, tail.Offset > 0, true
	if _, rest, _ := strings.Cut(view.Text, "\n"); view.Cut && rest != "" {
		view.Text = rest
	}
	return view
}

// wholeLog answers with all that an attempt has written so far, as plain text.
func (v *visit) wholeLog() error {
	request := logRequest(v.r.PathValue("attempt"), v.r.URL.Query().Get("stream"))
	v.w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	for begun := false; ; begun = true {
		piece, err := call[api.ReadLogResponse](v.r.Context(), v, apiconnect.JobServiceReadLogProcedure, request)
		if err != nil && !begun {
			return err
		}
		data := piece.GetData()
		if dropped := piece.GetOffset() - request.Offset; dropped > 0 {
			data = append([]byte("\n[jobtracker: "+units.Bytes(dropped)+" of the log are missing: "+cmp.Or(piece.Notice, "they were not kept")+"]\n"), data...)
		} else if len(data) == 0 && piece.GetNotice() != "" {
			err = errors.New(piece.Notice)
		}
		if err != nil {
			data = []byte("\n[jobtracker: the rest cannot be read: " + messageOf(err) + "]\n")
		}
		v.beginWrite()
		if _, gone := v.w.Write(data); gone != nil || len(piece.GetData()) == 0 || piece.End {
			return nil
		}
		request.Offset = piece.Offset + int64(len(piece.Data))
	}
}
