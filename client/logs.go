package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/model/api/apiconnect"
)

// followWait is how long a following reader waits for a node whose manager may be restarting.
const followWait = time.Minute

// ErrLogIncomplete takes the place of [io.EOF] at the end of a log of which a part could not be had.
// The error that wraps it says which part, and why.
var ErrLogIncomplete = errors.New("the log is incomplete")

// LogReader reads one stream of one attempt. It is not safe for concurrent use.
type LogReader struct {
	// Patience is how long a read waits at a gap that may yet be filled, as when the node of an attempt that has ended
	// is restarting. Once that has been in vain, it waits at no other. It starts as [Config.RetryFor], or a minute for a following reader.
	Patience time.Duration

	ctx     context.Context
	client  *Client
	request *api.ReadLogRequest
	wait    gapWait
	// tail is how much of the log's end was asked for, or 0, and first is the offset at which it began.
	tail, first int64

	// parts have been fetched, and unread is the rest of one that Read has begun.
	parts  []*api.LogPart
	unread []byte
	ended  bool

	// dropped counts the bytes in all gaps whose size is known, of which firstGap is the first. lastGap is one whose size is not.
	dropped           int64
	firstGap, lastGap *api.LogGap
	notice            string
}

// Log reads from the request's offset to the log's present end. With Wait set it follows the log until
// the attempt ends, and resumes at the right byte after any failover or outage.
// It gives all that can be had, and then [io.EOF] only if nothing is missing: see [ErrLogIncomplete].
func (c *Client) Log(ctx context.Context, request *api.ReadLogRequest) *LogReader {
	request = cmp.Or(proto.CloneOf(request), &api.ReadLogRequest{})
	return &LogReader{ctx: ctx, client: c, request: request, tail: max(-request.GetOffset(), 0), Patience: c.logPatience(request.GetWait())}
}

func (c *Client) logPatience(follow bool) time.Duration {
	if follow {
		return followWait
	}
	return cmp.Or(c.config.RetryFor, defaultRetryFor)
}

// Read implements io.Reader, and passes over gaps. With an empty p, it waits until there is something to read.
func (r *LogReader) Read(p []byte) (int, error) {
	for len(r.unread) == 0 {
		part, err := r.Next()
		if err != nil {
			return 0, err
		}
		r.unread = part.GetData()
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

// Next returns the next bytes, or the gap that comes before them. It ends as Read does, and takes its place.
func (r *LogReader) Next() (*api.LogPart, error) {
	for len(r.parts) == 0 {
		if r.ended {
			return nil, r.endError()
		}
		chunk, err := r.fetch()
		if err != nil {
			return nil, err
		}
		r.accept(chunk)
	}
	part := r.parts[0]
	r.parts = r.parts[1:]
	return part, nil
}

// fetch returns the next chunk. It settles for one with a gap only once that is given up.
func (r *LogReader) fetch() (*api.ReadLogResponse, error) {
	p := read
	if r.request.GetWait() {
		p = policy{extra: longestPoll, forever: true}
	}
	for {
		chunk, err := call[api.ReadLogResponse](r.ctx, r.client, p, apiconnect.JobServiceReadLogProcedure, r.request)
		if err != nil || !r.wait.pause(r.ctx, r.client, r.gapBefore(chunk), r.Patience) {
			return chunk, err
		}
	}
}

func (r *LogReader) gapBefore(chunk *api.ReadLogResponse) *api.LogGap {
	asked := r.request.GetOffset()
	if asked < 0 && chunk.GetEnd() {
		asked = max(chunk.GetOffset()+int64(len(chunk.GetData()))+asked, 0)
	}
	return chunk.GapFrom(asked)
}

func (r *LogReader) accept(chunk *api.ReadLogResponse) {
	asked, offset, data, gap := r.request.GetOffset(), chunk.GetOffset(), chunk.GetData(), r.gapBefore(chunk)
	r.notice = cmp.Or(chunk.GetNotice(), r.notice)
	r.ended = chunk.GetEnd() || len(data) == 0 && !r.request.GetWait()
	if gap != nil {
		r.addGap(gap)
	} else if asked < 0 {
		r.first = offset
	}
	if len(data) > 0 {
		r.parts = append(r.parts, &api.LogPart{AttemptId: r.request.GetAttemptId(), Stream: r.request.GetStream(), Offset: offset, Data: data})
	}
	r.request.Offset = max(asked, offset+int64(len(data)))
	// With an older server, only the log's end tells where its tail should have begun.
	if wanted := max(r.request.Offset-r.tail, 0); r.ended && r.tail > 0 && r.first > wanted {
		r.addGap((&api.ReadLogResponse{Offset: r.first}).GapFrom(wanted))
	}
}

func (r *LogReader) addGap(gap *api.LogGap) {
	r.parts = append(r.parts, &api.LogPart{AttemptId: r.request.GetAttemptId(), Stream: r.request.GetStream(), Offset: gap.GetOffset(), Gap: gap})
	r.dropped += gap.GetSizeBytes()
	if gap.SizeBytes == nil {
		r.lastGap = gap
	} else if r.firstGap == nil || gap.GetOffset() < r.firstGap.GetOffset() {
		r.firstGap = gap
	}
}

func (r *LogReader) endError() error {
	var missing []string
	if r.firstGap != nil {
		missing = append(missing, fmt.Sprintf("%d of %d bytes are missing, the first at byte %d: %s", r.dropped, r.request.Offset, r.firstGap.GetOffset(), r.firstGap.GetReason()))
	}
	if r.lastGap != nil {
		missing = append(missing, r.lastGap.Describe())
	}
	if len(missing) == 0 {
		return io.EOF
	}
	return fmt.Errorf("%w: %s", ErrLogIncomplete, strings.Join(missing, "; "))
}

// Dropped returns how many bytes have been skipped so far, because they were no longer kept.
func (r *LogReader) Dropped() int64 { return r.dropped }

// Notice says why the node's copy could not be read, if that has left a gap.
func (r *LogReader) Notice() string { return r.notice }

// gapWait is a reader's wait for gaps to be filled.
type gapWait struct {
	// since is zero while the reader gets on.
	since            time.Time
	reported, gaveUp bool
}

// pause takes the gap that a reader has come to, or nil, and reports whether it should ask again.
func (w *gapWait) pause(ctx context.Context, c *Client, gap *api.LogGap, patience time.Duration) (again bool) {
	if gap == nil || gap.GetLost() || w.gaveUp {
		w.since, w.reported = time.Time{}, false
		return false
	}
	if w.since.IsZero() {
		w.since = time.Now()
	}
	if time.Since(w.since) >= patience {
		w.gaveUp = true
		return false
	}
	if tell := c.config.OnTrouble; tell != nil && !w.reported && time.Since(w.since) > troubleAfter {
		w.reported = true
		tell(&Error{Reason: api.Error_UNAVAILABLE, Message: gap.GetReason()})
	}
	loop.Sleep(ctx, maxPause)
	return true
}
