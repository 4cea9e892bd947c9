package client

import (
	"cmp"
	"context"
	"io"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/api/apiconnect"
)

// LogReader reads one stream of one attempt. It is not safe for concurrent use.
type LogReader struct {
	fetch   func() (*api.ReadLogResponse, error)
	request *api.ReadLogRequest
	pending []byte
	ended   bool
	dropped int64
	notice  string
}

// Log reads from the request's offset to the log's present end. With Wait set it follows the log until
// the attempt ends, and resumes at the right byte after any failover or outage.
func (c *Client) Log(ctx context.Context, request *api.ReadLogRequest) *LogReader {
	request = cmp.Or(proto.CloneOf(request), &api.ReadLogRequest{})
	p := read
	if request.GetWait() {
		p = policy{extra: longestPoll, patient: true}
	}
	return &LogReader{request: request, fetch: func() (*api.ReadLogResponse, error) {
		return call[api.ReadLogResponse](ctx, c, p, apiconnect.JobServiceReadLogProcedure, request)
	}}
}

// Read implements io.Reader.
func (r *LogReader) Read(p []byte) (int, error) {
	for len(r.pending) == 0 {
		if r.ended {
			return 0, io.EOF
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

func (r *LogReader) accept(chunk *api.ReadLogResponse) {
	r.pending, r.notice = chunk.GetData(), cmp.Or(chunk.GetNotice(), r.notice)
	r.ended = chunk.GetEnd() || len(r.pending) == 0 && !r.request.GetWait()
	if asked := r.request.GetOffset(); asked >= 0 {
		if len(r.pending) == 0 && chunk.GetOffset() < asked {
			return
		}
		r.dropped += max(chunk.GetOffset()-asked, 0)
	}
	r.request.Offset = chunk.GetOffset() + int64(len(r.pending))
}

// Dropped returns how many bytes have been skipped so far, because the node no longer kept them.
func (r *LogReader) Dropped() int64 { return r.dropped }

// Notice says why the node's copy could not be read, if only the tail that the servers keep was.
func (r *LogReader) Notice() string { return r.notice }
