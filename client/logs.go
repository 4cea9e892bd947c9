package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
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
	// Patience is how long a read waits for the node of an attempt that has ended, if that node does not answer
	// and may come back. It starts as [Config.RetryFor], or a minute for a following reader.
	Patience time.Duration

	ctx     context.Context
	client  *Client
	request *api.ReadLogRequest
	// tail is how much of the log's end was asked for, or 0.
	tail int64

	pending []byte
	ended   bool
	// dropped counts the bytes in all gaps, of which the first begins at firstGap.
	dropped, firstGap int64
	// first is the offset at which a tail began.
	first  int64
	notice string
	// endUnknown says that more may have been written after the last byte that was read.
	endUnknown bool
}

// Log reads from the request's offset to the log's present end. With Wait set it follows the log until
// the attempt ends, and resumes at the right byte after any failover or outage.
// It gives all that can be had, and then [io.EOF] only if nothing is missing: see [ErrLogIncomplete].
func (c *Client) Log(ctx context.Context, request *api.ReadLogRequest) *LogReader {
	request = cmp.Or(proto.CloneOf(request), &api.ReadLogRequest{})
	r := &LogReader{ctx: ctx, client: c, request: request, tail: max(-request.GetOffset(), 0), Patience: cmp.Or(c.config.RetryFor, defaultRetryFor)}
	if request.GetWait() {
		r.Patience = followWait
	}
	return r
}

// Read implements io.Reader. With an empty p, it waits until there is something to read.
func (r *LogReader) Read(p []byte) (int, error) {
	for len(r.pending) == 0 {
		if r.ended {
			return 0, r.endError()
		}
		chunk, err := r.fetch()
		if err != nil {
			return 0, err
		}
		r.accept(chunk)
	}
	n := copy(p, r.pending)
	r.pending = r.pending[n:]
	return n, nil
}

// fetch returns the next chunk. It settles for less than the node has only once the node is given up.
func (r *LogReader) fetch() (*api.ReadLogResponse, error) {
	p := read
	if r.request.GetWait() {
		p = policy{extra: longestPoll, forever: true}
	}
	var since time.Time
	reported := false
	for {
		chunk, err := call[api.ReadLogResponse](r.ctx, r.client, p, apiconnect.JobServiceReadLogProcedure, r.request)
		if err != nil || chunk.GetNotice() == "" || chunk.GetLost() || logExpired(chunk.GetNotice()) || r.coveredBy(chunk) {
			return chunk, err
		}
		if since.IsZero() {
			since = time.Now()
		}
		if time.Since(since) >= r.Patience {
			return chunk, nil
		}
		if tell := r.client.config.OnTrouble; tell != nil && !reported && time.Since(since) > troubleAfter {
			reported = true
			tell(&Error{Reason: api.Error_UNAVAILABLE, Message: chunk.GetNotice()})
		}
		loop.Sleep(r.ctx, maxPause)
	}
}

// coveredBy reports whether the tail that the servers keep is all that is left to read.
func (r *LogReader) coveredBy(kept *api.ReadLogResponse) bool {
	size := int64(len(kept.GetData()))
	return size > 0 && (kept.GetOffset() <= max(r.request.GetOffset(), 0) || r.request.GetOffset() < 0 && size >= r.tail)
}

func (r *LogReader) accept(chunk *api.ReadLogResponse) {
	asked, got := r.request.GetOffset(), chunk.GetOffset()
	r.pending, r.notice = chunk.GetData(), chunk.GetNotice()
	r.ended = chunk.GetEnd() || len(r.pending) == 0 && !r.request.GetWait()
	r.endUnknown = r.notice != "" && len(r.pending) == 0 && got <= max(asked, 0)
	switch {
	case asked < 0:
		r.first = got
	case got > asked:
		r.skip(asked, got)
	case len(r.pending) == 0:
		got = asked
	}
	r.request.Offset = got + int64(len(r.pending))
	// Only the log's end tells where its tail should have begun.
	if wanted := max(r.request.Offset-r.tail, 0); r.ended && r.tail > 0 && r.first > wanted {
		r.skip(wanted, r.first)
	}
}

func (r *LogReader) skip(from, to int64) {
	if r.dropped == 0 || from < r.firstGap {
		r.firstGap = from
	}
	r.dropped += to - from
}

func (r *LogReader) endError() error {
	cause := cmp.Or(r.notice, "the attempt wrote more than its node could keep")
	switch {
	case r.endUnknown && r.dropped > 0:
		return fmt.Errorf("%w: %d bytes are missing, the first at byte %d, and whatever follows byte %d: %s", ErrLogIncomplete, r.dropped, r.firstGap, r.request.Offset, cause)
	case r.endUnknown && r.request.Offset > 0:
		return fmt.Errorf("%w: whatever follows byte %d is missing: %s", ErrLogIncomplete, r.request.Offset, cause)
	case r.endUnknown:
		return fmt.Errorf("%w: all of it is missing: %s", ErrLogIncomplete, cause)
	case r.dropped > 0:
		return fmt.Errorf("%w: %d of %d bytes are missing, the first at byte %d: %s", ErrLogIncomplete, r.dropped, r.request.Offset, r.firstGap, cause)
	}
	return io.EOF
}

// Dropped returns how many bytes have been skipped so far, because they were no longer kept.
func (r *LogReader) Dropped() int64 { return r.dropped }

// Notice says why the node's copy could not be read, if only the tail that the servers keep was.
func (r *LogReader) Notice() string { return r.notice }
