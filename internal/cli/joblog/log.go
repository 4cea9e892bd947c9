package joblog

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/model/describe"
)

// partSource is a client.LogReader or a client.LogSearch.
type partSource interface {
	Next() (*api.LogPart, error)
}

// lookahead holds a source's next part.
type lookahead struct {
	source partSource
	// next is nil once it has been taken, and at the end.
	next  *api.LogPart
	ended bool
}

// fetch waits until there is a next part, or the source has ended. Gaps are parts, and so no error.
func (l *lookahead) fetch() (err error) {
	if l.next != nil || l.ended {
		return nil
	}
	l.next, err = l.source.Next()
	if errors.Is(err, io.EOF) || errors.Is(err, client.ErrLogIncomplete) {
		l.ended = true
		return nil
	}
	return err
}

// foundOrGap makes a gap of a log that no node has, since that troubles no other log.
type foundOrGap struct {
	log    *client.LogReader
	offset int64
	gone   bool
}

func (f *foundOrGap) Next() (*api.LogPart, error) {
	if f.gone {
		return nil, io.EOF
	}
	part, err := f.log.Next()
	if errors.Is(err, client.ErrNotFound) {
		f.gone = true
		return &api.LogPart{Gap: &api.LogGap{Offset: f.offset, Reason: err.Error(), Lost: true}}, nil
	}
	f.offset = part.GetOffset() + int64(len(part.GetData())) + part.GetGap().GetSizeBytes()
	return part, err
}

// openLog is one stream of one attempt, on its way to the output.
type openLog struct {
	*Reader
	*lookahead
	task    *api.Task
	attempt *api.Attempt
	stream  api.LogStream
	// isOwn is set if the source goes on to other logs.
	isOwn func(*api.LogPart) bool
	// gaps counts those that have been stated, and inLine says that the last byte was no newline.
	gaps   int
	inLine bool
}

func (r *Reader) open(ctx context.Context, task *api.Task, attempt *api.Attempt, stream api.LogStream, follow bool) *openLog {
	var source partSource
	var patience *time.Duration
	if r.Searches() {
		search := r.followSearch(ctx, task, attempt, stream)
		source, patience = search, &search.Patience
	} else {
		log := r.Client.Log(ctx, &api.ReadLogRequest{AttemptId: attempt.GetId(), Stream: stream, Offset: -r.Tail, Wait: follow, Consume: r.consumes})
		source, patience = &foundOrGap{log: log}, &log.Patience
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.silentNodes[attempt.GetNode()] {
		*patience = 0
	}
	return &openLog{Reader: r, lookahead: &lookahead{source: source}, task: task, attempt: attempt, stream: stream}
}

// copyTo passes on the log's bytes, and states each gap between those before it and those after it.
func (l *openLog) copyTo(w io.Writer) error {
	for {
		if err := l.fetch(); err != nil {
			return err
		}
		part := l.next
		if part == nil || l.isOwn != nil && !l.isOwn(part) {
			return l.endMatch(w)
		}
		l.next = nil
		var err error
		if part.GetGap() != nil {
			err = l.stateGap(w, part.GetGap())
		} else {
			err = l.write(w, part.GetData())
		}
		if err != nil {
			return err
		}
	}
}

func (l *openLog) write(w io.Writer, data []byte) error {
	l.mu.Lock()
	l.printed = true
	l.mu.Unlock()
	l.inLine = !bytes.HasSuffix(data, []byte("\n"))
	_, err := w.Write(data)
	return err
}

// endMatch ends a matching line that has no end, as grep does, so that it does not run into the next.
func (l *openLog) endMatch(w io.Writer) error {
	if l.Pattern == "" || !l.inLine || l.Out.WriteJSON != nil {
		return nil
	}
	return l.write(w, []byte("\n"))
}

func (l *openLog) stateGap(w io.Writer, gap *api.LogGap) error {
	l.gaps++
	if !gap.GetLost() {
		l.giveUpOn(l.attempt.GetNode())
	}
	if err := l.endMatch(w); err != nil {
		return err
	}
	if once, isOnce := w.(*onceWriter); isOnce {
		// If nothing follows the gap, the next attempt may finish the line.
		if err := l.fetch(); err != nil {
			return err
		}
		if len(l.next.GetData()) > 0 {
			w = once.to
		}
	}
	if lines, holdsLines := w.(*taskWriter); holdsLines {
		if err := lines.endLine(); err != nil {
			return err
		}
	}
	stream := strings.ToLower(l.stream.String())
	if l.Out.WriteJSON != nil {
		return l.Out.writeObject(l.stream, jsonGap{
			Stage: l.task.GetStage(), Index: l.task.GetIndex(), Attempt: l.attempt.GetNumber(), Stream: stream,
			Gap: jsonRange{Offset: gap.GetOffset(), SizeBytes: gap.SizeBytes, Cause: causeName(gap), Reason: gap.GetReason()},
		})
	}
	where := describe.Task(l.task)
	if l.attempt.GetId() != "" {
		where += fmt.Sprintf(", %s of %s", stream, l.attempt.GetId())
	}
	l.Out.notef("%s: %s", where, gap.Describe())
	return nil
}

func (r *Reader) giveUpOn(node string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.silentNodes == nil {
		r.silentNodes = map[string]bool{}
	}
	r.silentNodes[node] = true
}

// jsonGap stands among the lines, and has no text.
type jsonGap struct {
	Stage   string    `json:"stage"`
	Index   int64     `json:"index"`
	Attempt int32     `json:"attempt"`
	Stream  string    `json:"stream"`
	Gap     jsonRange `json:"gap"`
}

type jsonRange struct {
	Offset    int64   `json:"offset"`
	SizeBytes *int64  `json:"size_bytes"`
	Cause     *string `json:"cause"`
	Reason    string  `json:"reason"`
}

func causeName(gap *api.LogGap) *string {
	if gap.GetCause() == api.LogGap_CAUSE_UNSPECIFIED {
		return nil
	}
	return new(gap.GetCause().String())
}

func (o *Output) writeObject(stream api.LogStream, object any) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.Progress.Clear()
	return o.WriteJSON(o.To[stream], object)
}
