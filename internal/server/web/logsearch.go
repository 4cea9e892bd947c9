package web

import (
	"maps"
	"net/http"
	"net/url"
	"slices"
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

// logSearchPage is one page of a search through all of a job's logs, or those of a workflow's steps.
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
	// Step and JobID are set in the search of a workflow.
	Step, JobID string
	text        []byte
}

// Text is for the template.
func (f *foundLog) Text() string { return strings.TrimPrefix(plainText(string(f.text)), "\n") }

func searchRequest(query url.Values) (*api.SearchLogsRequest, error) {
	request := &api.SearchLogsRequest{Pattern: query.Get("grep"), Failed: query.Has("failed"), PageToken: query.Get("page")}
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
	found, err := v.readJob(v.r.PathValue("id"))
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

// searchedJobs returns the job, or those of a workflow's steps that have started, from the one that the query names.
func searchedJobs(job *api.Job, from string) (jobs []*api.Job, err error) {
	if len(job.Steps) == 0 {
		return []*api.Job{job}, nil
	}
	first := slices.IndexFunc(job.Steps, func(s *api.StepStatus) bool { return from == "" || s.Name == from })
	if first < 0 {
		return nil, refuse(connect.CodeInvalidArgument, "the workflow has no step %.64q", from)
	}
	for _, s := range job.Steps[first:] {
		if s.StartTime != nil {
			jobs = append(jobs, &api.Job{Id: s.JobId, Kind: s.Kind, Step: s.Name})
		}
	}
	return jobs, nil
}

func (v *visit) fillSearch(p *logSearchPage) error {
	request, err := searchRequest(p.Query)
	if err != nil {
		return err
	}
	jobs, err := searchedJobs(p.Job, p.Query.Get("from"))
	if err != nil {
		return err
	}
	linkTo := func(step, token string) string {
		query := maps.Clone(p.Query)
		query.Set("from", step)
		return with("/jobs/"+p.Job.Id+"/logs", query, "page", token)
	}
	if request.PageToken != "" || p.Query.Get("from") != "" {
		p.First = linkTo("", "")
	}
	start, room := time.Now(), searchPageBytes
	var attemptsOfEarlierJobs int64
	for len(jobs) > 0 {
		if room <= 0 || time.Since(start) > searchTimeout {
			p.NextPage = linkTo(jobs[0].Step, request.PageToken)
			break
		}
		request.JobId, request.PageBytes = jobs[0].Id, int32(room)
		found, err := call[api.SearchLogsResponse](v.r.Context(), v, apiconnect.JobServiceSearchLogsProcedure, request)
		if err != nil {
			return err
		}
		for _, part := range found.Parts {
			p.add(jobs[0], part)
			room -= proto.Size(part)
		}
		p.Attempts, request.PageToken = attemptsOfEarlierJobs+found.Attempts, found.NextPageToken
		if found.NextPageToken == "" {
			jobs, attemptsOfEarlierJobs = jobs[1:], p.Attempts
		}
	}
	return nil
}

func (p *logSearchPage) add(job *api.Job, part *api.LogPart) {
	log := &foundLog{Task: taskName(job, &api.Task{Stage: part.Stage, Index: part.Index}), AttemptID: part.AttemptId, Stream: words(part.Stream), Number: part.Attempt}
	if job != p.Job {
		log.Step, log.JobID = job.Step, job.Id
	}
	if last := len(p.Logs) - 1; last >= 0 && p.Logs[last].Step == log.Step && p.Logs[last].Task == log.Task && p.Logs[last].Stream == log.Stream {
		log = p.Logs[last]
	} else {
		p.Logs = append(p.Logs, log)
	}
	log.text = append(appendGap(log.text, part.Gap), part.Data...)
}
