package web

import (
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/api/apiconnect"
)

// searchPageBytes is about how much of its logs a page of a search shows.
const searchPageBytes = 256 << 10

// logSearchPage is one page of a search through all of a job's logs.
type logSearchPage struct {
	Job   *api.Job
	Query url.Values
	Logs  []*foundLog
	// Problem is why the search was refused. First and NextPage are links, where there are such pages.
	Problem, First, NextPage string
	Attempts                 int64
}

// foundLog is what a page has of one log, with its gaps among its lines.
type foundLog struct {
	Task, AttemptID, Stream string
	Number                  int32
	text                    []byte
}

// Text is for the template.
func (f *foundLog) Text() string { return strings.TrimPrefix(plainText(string(f.text)), "\n") }

func searchRequest(job *api.Job, query url.Values) (*api.SearchLogsRequest, error) {
	request := &api.SearchLogsRequest{JobId: job.Id, Pattern: query.Get("grep"), Failed: query.Has("failed"), PageToken: query.Get("page")}
	request.IgnoreCase = request.Pattern != "" && query.Has("ignore_case")
	if !utf8.ValidString(request.Pattern + request.PageToken) {
		return nil, refuse(connect.CodeInvalidArgument, "a pattern is text in UTF-8")
	}
	if lines := strings.TrimSpace(query.Get("lines")); lines != "" {
		var err error
		if request.Lines, err = strconv.ParseInt(lines, 10, 64); err != nil || request.Lines <= 0 {
			return nil, refuse(connect.CodeInvalidArgument, "the number of lines must be more than 0, and is %.32q", lines)
		}
	}
	return request, nil
}

func (v *visit) searchLogs() error {
	found, err := read[api.GetJobResponse](v, apiconnect.JobServiceGetJobProcedure, &api.GetJobRequest{Id: strings.ToValidUTF8(v.r.PathValue("id"), "?")})
	if err != nil {
		return err
	}
	p, status := &logSearchPage{Job: found.Job, Query: v.r.URL.Query()}, http.StatusOK
	if err := v.fillSearch(p); statusOf(err) == http.StatusBadRequest {
		p.Problem, status = messageOf(err), http.StatusBadRequest
	} else if err != nil {
		return err
	}
	// With no updates, since each would search again.
	v.render(status, "logs", page{Title: "Logs of " + p.Job.Name, Section: "jobs", Body: p})
	return nil
}

func (v *visit) fillSearch(p *logSearchPage) error {
	request, err := searchRequest(p.Job, p.Query)
	if err != nil {
		return err
	}
	linkTo := func(token string) string {
		query := maps.Clone(p.Query)
		query.Set("page", token)
		return "/jobs/" + p.Job.Id + "/logs?" + query.Encode()
	}
	if request.PageToken != "" {
		p.First = linkTo("")
	}
	start, room := time.Now(), searchPageBytes
	for {
		request.PageBytes = int32(room)
		found, err := call[api.SearchLogsResponse](v.r.Context(), v, apiconnect.JobServiceSearchLogsProcedure, request)
		if err != nil {
			return err
		}
		for _, part := range found.Parts {
			p.add(part)
			room -= proto.Size(part)
		}
		p.Attempts, request.PageToken = found.Attempts, found.NextPageToken
		if found.NextPageToken == "" {
			return nil
		} else if room <= 0 || time.Since(start) > searchTimeout {
			p.NextPage = linkTo(found.NextPageToken)
			return nil
		}
	}
}

func (p *logSearchPage) add(part *api.LogPart) {
	log := &foundLog{Task: taskName(p.Job, &api.Task{Stage: part.Stage, Index: part.Index}), AttemptID: part.AttemptId, Stream: words(part.Stream), Number: part.Attempt}
	if last := len(p.Logs) - 1; last >= 0 && p.Logs[last].Task == log.Task && p.Logs[last].Stream == log.Stream {
		log = p.Logs[last]
	} else {
		p.Logs = append(p.Logs, log)
	}
	log.text = append(appendGap(log.text, part.Gap), part.Data...)
}
