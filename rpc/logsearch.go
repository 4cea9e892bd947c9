package rpc

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/control/logsearch"
	"example.com/jobtracker/internal/model/describe"
	"example.com/jobtracker/internal/model/statepb"
)

const (
	maxSearchPageBytes = 2 << 20
	// partBytes is about what a part takes beside its data.
	partBytes = 100
	// maxSearchTokenBytes has room for the state of the largest pattern.
	maxSearchTokenBytes = 128 << 10
)

// searchToken is how far a search has come. Nothing of it is kept on a server, so any leader can go on from it.
type searchToken struct {
	// Job is the full ID, since "last" may come to mean another.
	Job      string
	Task     taskPlace
	Attempts int64
	// Attempt is set once the task's has been chosen.
	Attempt *int32           `json:",omitempty"`
	Stream  api.LogStream    `json:",omitempty"`
	Cursor  logsearch.Cursor `json:",omitzero"`
	// StoreFailed has the nodes asked first from then on.
	StoreFailed bool `json:",omitempty"`
	// StoreGivenUp says that a gap has been stated for it. The search has failed already, and waits little for each further log.
	StoreGivenUp bool `json:",omitempty"`
}

func (t *searchToken) String() string {
	encoded, _ := json.Marshal(t) // It holds only numbers and texts.
	return base64.RawURLEncoding.EncodeToString(encoded)
}

func parseSearchToken(r *api.SearchLogsRequest, query logsearch.Query) (*searchToken, error) {
	token := &searchToken{Job: r.JobId}
	if r.PageToken == "" {
		return token, nil
	} else if len(r.PageToken) > maxSearchTokenBytes {
		return nil, badToken(r.PageToken)
	}
	encoded, err := base64.RawURLEncoding.DecodeString(r.PageToken)
	if err == nil {
		err = json.Unmarshal(encoded, token)
	}
	if err != nil || token.Task.Position < 0 || token.Attempt != nil && *token.Attempt < 0 || checkStream(token.Stream) != nil || !query.Accepts(&token.Cursor) {
		return nil, badToken(r.PageToken)
	}
	return token, nil
}

func parseQuery(r *api.SearchLogsRequest) (query logsearch.Query, err error) {
	switch {
	case min(r.Lines, r.TailBytes, r.GetIndex(), int64(r.GetAttempt()), int64(r.PageBytes)) < 0:
		return query, fail(api.Error_INVALID, "none of lines, tail_bytes, index, attempt and page_bytes may be negative")
	case r.IgnoreCase && r.Pattern == "":
		return query, fail(api.Error_INVALID, "ignore_case needs a pattern")
	case r.Follow && (r.Stage == "" || r.Index == nil || r.Attempt == nil || r.Stream == nil):
		return query, fail(api.Error_INVALID, "follow is for one log, so it needs stage, index, attempt and stream")
	}
	query = logsearch.Query{Lines: r.Lines, TailBytes: r.TailBytes, Follow: r.Follow, Patient: r.Patient}
	if r.Pattern != "" {
		if query.Pattern, err = logsearch.Compile(r.Pattern, r.IgnoreCase); err != nil {
			return query, fail(api.Error_INVALID, "%v", err)
		}
	}
	return query, checkStream(r.GetStream())
}

// searchLogs works in turns, as listings do. Its class is that of long polls, since those who follow mostly wait.
func (c *call) searchLogs(ctx context.Context, r *api.SearchLogsRequest) (*api.SearchLogsResponse, error) {
	if err := c.seat.TakeTurn(ctx); err != nil {
		return nil, err
	}
	query, err := parseQuery(r)
	if err != nil {
		return nil, err
	}
	token, err := parseSearchToken(r, query)
	if err != nil {
		return nil, err
	}
	view := c.Machine.View()
	job, _, err := c.findWork(view, token.Job, "logs")
	if err != nil {
		return nil, err
	}
	if refusal := view.Require(2, "searching logs"); refusal != nil {
		return nil, apiError{refusal}
	}
	if err := checkStage(job, r.Stage); err != nil {
		return nil, err
	}
	token.Job = fsm.JobID(job).String()
	timeout := storeTimeout
	if token.StoreGivenUp {
		timeout = storeTimeout / 50
	}
	s := &search{storedJob: c.openStored(view, job, timeout), ctx: ctx, request: r, query: query, token: token}
	defer s.close()
	s.page = &searchPage{
		SearchLogsResponse: &api.SearchLogsResponse{Time: timestamppb.New(time.UnixMicro(view.Meta().WallMicros))},
		room:               int(min(cmp.Or(r.PageBytes, maxSearchPageBytes), maxSearchPageBytes)), deadline: time.Now().Add(turnTime),
	}
	finished, err := s.run()
	if err != nil {
		return nil, err
	}
	for _, part := range s.page.Parts {
		token.StoreGivenUp = token.StoreGivenUp || part.Gap.GetCause() == api.LogGap_STORE_DOWN
	}
	s.page.Attempts = token.Attempts
	if !finished {
		s.page.NextPageToken = token.String()
	}
	return s.page.SearchLogsResponse, nil
}

// search is one page of a search. It moves its token on as it goes.
type search struct {
	*storedJob
	ctx     context.Context
	request *api.SearchLogsRequest
	query   logsearch.Query
	token   *searchToken
	page    *searchPage
	// hasRead says that a log has been read.
	hasRead bool
}

func (s *search) run() (finished bool, err error) {
	first := true
	for place, key := range startedTasks(s.job, s.token.Task, s.request.Stage, s.request.Index) {
		if place != s.token.Task {
			s.token.Task, s.token.Attempt, s.token.Cursor = place, nil, logsearch.Cursor{}
		}
		if !first && s.page.Full() {
			return false, nil
		}
		first = false
		if finished, err := s.searchTask(key); !finished {
			return false, err
		}
	}
	return true, nil
}

func (s *search) searchTask(key fsm.TaskKey) (finished bool, err error) {
	s.page.of = &api.LogPart{Stage: s.job.Profile.Plan[key.Stage].Name, Index: key.Index, Stream: s.request.GetStream()}
	log, gap, err := s.chooseAttempt(key)
	switch {
	case err != nil:
		return false, err
	case gap != nil && s.query.Patient && !gap.Lost:
		s.page.Delay = gap
		return false, nil
	case gap != nil:
		s.token.Attempts++
		s.page.AddGap(gap)
		return true, nil
	case log == nil:
		return true, nil
	}
	if s.token.Attempt == nil {
		s.token.Attempt, s.token.Stream = &log.key.Number, s.request.GetStream()
		s.token.Attempts++
	}
	s.page.of.Attempt, s.page.of.AttemptId = log.key.Number, fsm.AttemptID(s.job, log.key)
	for {
		log.stream, s.page.of.Stream = s.token.Stream, s.token.Stream
		log.storeFirst = !s.token.StoreFailed && !s.query.Follow
		s.page.Delay, err = s.query.Scan(&s.token.Cursor, searchedLog{s, log}, s.page)
		s.token.StoreFailed = !log.storeFirst
		if err != nil || !s.token.Cursor.Finished() {
			return false, err
		} else if s.token.Stream == api.LogStream_STDERR || s.request.Stream != nil {
			return true, nil
		}
		s.token.Stream, s.token.Cursor = api.LogStream_STDERR, logsearch.Cursor{}
	}
}

// chooseAttempt returns no log for a task that has no such attempt, and a gap if there is no telling.
func (s *search) chooseAttempt(key fsm.TaskKey) (log *attemptLog, gap *api.LogGap, err error) {
	if s.request.Failed && s.token.Attempt == nil && !mayMatch(s.view, s.job, key, &api.ListTasksRequest{WithFailures: true}) {
		return nil, nil, nil
	}
	task := knownTask(s.view, s.job, key)
	var unread string
	if s.needsRows(task) {
		rows := &rowReader{storedJob: s.storedJob}
		lostTurn := s.waitOutOfTurn(s.ctx, briefWait, func() { task, unread, err = rows.complete(s.ctx, task) })
		if err != nil || lostTurn != nil {
			return nil, nil, cmp.Or(err, lostTurn)
		}
	}
	chosen := s.pick(task)
	switch {
	case chosen == nil && unread != "":
		return nil, &api.LogGap{Cause: api.LogGap_STORE_DOWN, Reason: unread}, nil
	case len(task.Attempts) == 0:
		return nil, &api.LogGap{Reason: "the servers have no record of the container, so its log cannot be found", Lost: true}, nil
	case chosen == nil:
		chosen = s.unlisted(task)
	}
	if chosen == nil {
		return nil, nil, nil
	}
	log = &attemptLog{storedJob: s.storedJob, key: fsm.AttemptKey{TaskKey: key, Number: chosen.Number}, record: chosen}
	if unread != "" {
		log.rowErr = errors.New(strings.TrimPrefix(unread, storeUnreadable+": "))
	} else if chosen.NodeId == "" {
		log.record, log.rowErr = s.attempt(s.ctx, log.key)
	}
	return log, nil, nil
}

// number returns that of the attempt which is wanted, or nil for the latest.
func (s *search) number() *int32 { return cmp.Or(s.token.Attempt, s.request.Attempt) }

// needsRows is false if the state has the attempt that is wanted, which is then later than any that it has dropped.
func (s *search) needsRows(task *statepb.Task) bool {
	return lacksAttempts(task) && s.pick(task).GetNodeId() == ""
}

// pick returns the latest attempt that the request asks for, or the one that an earlier page began.
func (s *search) pick(task *statepb.Task) *statepb.Attempt {
	onlyFailed := s.request.Failed && s.token.Attempt == nil
	if onlyFailed && !hasFailures(task) {
		return nil
	}
	for i, attempt := range slices.Backward(task.Attempts) {
		failedTask := task.State == api.Task_FAILED && i == len(task.Attempts)-1
		if (s.number() == nil || *s.number() == attempt.Number) && (!onlyFailed || describe.Failed(attempt.End.GetOutcome()) || failedTask) {
			return attempt
		}
	}
	return nil
}

// unlisted stands for an attempt that an earlier page began, or that is older than all that its task lists, as in
// a job of cluster version 1. Numbers skip when a job starts over or the cluster is rewound.
func (s *search) unlisted(task *statepb.Task) *statepb.Attempt {
	number := s.number()
	if number == nil {
		return nil
	}
	older := fsm.FirstAttemptOf(s.job, task.Index) <= *number && *number < task.Attempts[0].Number
	if s.token.Attempt != nil || older && (!s.request.Failed || hasFailures(task)) {
		return &statepb.Attempt{Number: *number}
	}
	return nil
}
