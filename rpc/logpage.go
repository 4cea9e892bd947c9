package rpc

import (
	"errors"
	"time"

	"example.com/jobtracker/api"
)

// searchPage gathers the parts of one reply.
type searchPage struct {
	*api.SearchLogsResponse
	// of says whose the next parts are.
	of       *api.LogPart
	room     int
	deadline time.Time
}

func (p *searchPage) Full() bool { return p.room <= 0 || time.Now().After(p.deadline) }

func (p *searchPage) begin(offset int64) *api.LogPart {
	part := &api.LogPart{Stage: p.of.Stage, Index: p.of.Index, Attempt: p.of.Attempt, AttemptId: p.of.AttemptId, Stream: p.of.Stream, Offset: offset}
	p.Parts, p.room = append(p.Parts, part), p.room-partBytes
	return part
}

func (p *searchPage) Add(offset int64, data []byte) (taken int) {
	data = data[:min(len(data), max(p.room, 1))]
	var part *api.LogPart
	if len(p.Parts) > 0 {
		part = p.Parts[len(p.Parts)-1]
	}
	if len(part.GetData()) == 0 || part.AttemptId != p.of.AttemptId || part.Stream != p.of.Stream || part.Offset+int64(len(part.Data)) != offset {
		part = p.begin(offset)
	}
	part.Data, p.room = append(part.Data, data...), p.room-len(data)
	return len(data)
}

func (p *searchPage) AddGap(gap *api.LogGap) {
	p.begin(gap.Offset).Gap = gap
	p.room -= len(gap.Reason)
}

// searchedLog is an attempt's log as a search reads it: in its turn, and with a gap for whatever troubles this log alone.
type searchedLog struct {
	search *search
	log    *attemptLog
}

func (l searchedLog) End() (end int64, gap *api.LogGap, err error) {
	if length, known := l.log.length(); known {
		return length, nil, nil
	}
	if lostTurn := l.inTurn(briefWait, func() { end, gap, err = l.log.end(l.search.ctx) }); lostTurn != nil {
		return 0, nil, lostTurn
	}
	switch {
	case err != nil:
		response, err := l.settle(0, err)
		return 0, response.GetGap(), err
	case gap.GetCause() == api.LogGap_EXPIRED && l.log.record.End == nil:
		return 0, nil, nil // Its node has yet to hear of it.
	}
	return end, gap, nil
}

func (l searchedLog) Read(offset int64) (response *api.ReadLogResponse, err error) {
	s, request := l.search, &api.ReadLogRequest{AttemptId: l.search.page.of.AttemptId, Stream: l.log.stream, Offset: offset}
	if length, known := l.log.length(); known && length <= offset {
		return &api.ReadLogResponse{Offset: offset, End: true}, nil
	}
	grace, read := briefWait, func() { response, err = l.log.read(s.ctx, request) }
	// Those who follow wait only while they have nothing to give.
	if s.query.Follow && !s.hasRead {
		request.Wait = true
		grace, read = 0, func() { response, err = s.readLog(s.ctx, request) }
	}
	if lostTurn := l.inTurn(grace, read); lostTurn != nil {
		return nil, lostTurn
	}
	if _, silent := errors.AsType[errNodeSilent](err); silent && s.query.Follow && !request.Wait {
		return &api.ReadLogResponse{Offset: offset}, nil // The page keeps what it has, and the next one meets the trouble.
	} else if err != nil {
		return l.settle(offset, err)
	}
	return response, nil
}

// inTurn starts the page's time anew after its first read, so that a slow one still leaves time to use what it has brought.
func (l searchedLog) inTurn(grace time.Duration, read func()) error {
	s := l.search
	err := s.waitOutOfTurn(s.ctx, grace, read)
	if !s.hasRead {
		s.hasRead, s.page.deadline = true, time.Now().Add(turnTime)
	}
	return err
}

// settle turns the failure of one log into a gap, so that the search goes on to the others.
func (l searchedLog) settle(offset int64, err error) (*api.ReadLogResponse, error) {
	silent, isSilent := errors.AsType[errNodeSilent](err)
	switch {
	case isSilent && silent.notArrived():
		return &api.ReadLogResponse{Offset: offset}, nil
	case isSilent && !l.search.query.Follow:
		return missingFrom(offset, api.LogGap_NODE_SILENT, err.Error()), nil
	case classify(err).detail.Reason == api.Error_NOT_FOUND:
		response := missingFrom(offset, api.LogGap_EXPIRED, err.Error())
		response.Gap.Lost = true
		return response, nil
	}
	return nil, err
}
