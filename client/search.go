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
	"example.com/jobtracker/internal/model/api/apiconnect"
)

// LogSearch gives the parts of many logs, fetching pages as needed. It is not safe for concurrent use.
type LogSearch struct {
	// Patience is as in [LogReader].
	Patience time.Duration
	// OnPage, if set, gets each page as it comes, before its parts are given.
	OnPage func(*api.SearchLogsResponse)

	ctx     context.Context
	client  *Client
	request *api.SearchLogsRequest
	wait    gapWait

	parts []*api.LogPart
	// delay is the gap before which the last page ended.
	delay *api.LogGap
	ended bool

	gaps     int
	firstGap *api.LogPart
}

// SearchLogs reads the logs of a job's tasks, whole or only the lines that the servers pick. It resumes at the
// right byte after a failover. It needs cluster version 2, and otherwise fails with [ErrVersionMismatch].
func (c *Client) SearchLogs(ctx context.Context, request *api.SearchLogsRequest) *LogSearch {
	request = cmp.Or(proto.CloneOf(request), &api.SearchLogsRequest{})
	return &LogSearch{ctx: ctx, client: c, request: request, Patience: c.logPatience(request.GetFollow())}
}

// Next returns the next bytes of a log, or a gap. After the last it returns [io.EOF], or [ErrLogIncomplete] if there was a gap.
func (s *LogSearch) Next() (*api.LogPart, error) {
	for len(s.parts) == 0 {
		if s.ended {
			return nil, s.endError()
		}
		if err := s.fetch(); err != nil {
			return nil, err
		}
	}
	part := s.parts[0]
	s.parts = s.parts[1:]
	if part.GetGap() != nil {
		s.gaps, s.firstGap = s.gaps+1, cmp.Or(s.firstGap, part)
	}
	return part, nil
}

func (s *LogSearch) fetch() error {
	s.wait.pause(s.ctx, s.client, s.delay, s.Patience)
	s.request.Patient = s.Patience > 0 && !s.wait.gaveUp
	p := policy{extra: longestPoll, forever: s.request.GetFollow()}
	page, err := call[api.SearchLogsResponse](s.ctx, s.client, p, apiconnect.JobServiceSearchLogsProcedure, s.request)
	if errors.Is(err, ErrVersionMismatch) {
		return needsUpgrade("searching logs")
	} else if err != nil {
		return err
	}
	if s.OnPage != nil {
		s.OnPage(page)
	}
	s.parts, s.delay, s.ended = page.GetParts(), page.GetDelay(), page.GetNextPageToken() == ""
	s.request.PageToken = page.GetNextPageToken()
	return nil
}

func (s *LogSearch) endError() error {
	if s.gaps == 0 {
		return io.EOF
	}
	first := s.firstGap
	return fmt.Errorf("%w: of %d gaps, the first is in the %s of %s %d, where %s",
		ErrLogIncomplete, s.gaps, strings.ToLower(first.GetStream().String()), first.GetStage(), first.GetIndex(), first.GetGap().Describe())
}
