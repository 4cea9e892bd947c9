package web

import (
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/model/api/apiconnect"
	"example.com/jobtracker/internal/model/ids"
)

const (
	jobsPerPage = 50
	// searchTimeout ends a search that finds little. The page then offers to look further.
	searchTimeout = time.Second
)

type tab struct {
	Label, URL string
	// Count is of all jobs, so it is left out under other filters.
	Count   string
	Current bool
}

type jobsPage struct {
	Query            url.Values
	Tabs             []tab
	Jobs             []*api.Job
	Filtered         bool
	Problem          string
	Newest, NextPage string
	// ListSteps or FoldSteps leads to the other view of a list that has workflows.
	ListSteps, FoldSteps string
}

// with returns the URL of a list with one parameter changed, from its first page.
func with(path string, query url.Values, name, value string) string {
	changed := maps.Clone(query)
	changed.Del("page")
	changed.Set(name, value)
	maps.DeleteFunc(changed, func(_ string, values []string) bool { return values[0] == "" })
	return strings.TrimSuffix(path+"?"+changed.Encode(), "?")
}

// pageLinks leads to the first and the next page of a list, where there are such.
func pageLinks(path string, query url.Values, nextToken string) (first, next string) {
	if query.Get("page") != "" {
		first = with(path, query, "page", "")
	}
	if nextToken != "" {
		next = with(path, query, "page", nextToken)
	}
	return first, next
}

func (v *visit) jobs() error {
	query := v.r.URL.Query()
	if id, err := ids.ParseJob(strings.TrimSpace(query.Get("name"))); err == nil {
		return v.redirect("/jobs/" + id.String())
	}
	status, err := v.clusterStatus()
	if err != nil {
		return err
	}
	p := jobsPage{Query: query, Filtered: query.Get("name")+query.Get("user")+query.Get("queue")+query.Get("schedule")+query.Get("since")+query.Get("until") != ""}
	request, err := jobFilter(query, time.Now())
	if err != nil {
		p.Problem = messageOf(err)
	} else if p.Jobs, err = v.search(request); err != nil {
		return err
	}
	p.Tabs = stateTabs(query, request.GetStates(), status.Jobs, p.Filtered)
	p.Newest, p.NextPage = pageLinks("/jobs", query, request.GetPageToken())
	if query.Get("steps") != "" {
		p.FoldSteps = with("/jobs", query, "steps", "")
	} else if slices.ContainsFunc(p.Jobs, func(job *api.Job) bool { return job.Kind == "workflow" }) {
		p.ListSteps = with("/jobs", query, "steps", "show")
	}
	return v.show("jobs", "Jobs", "jobs", p)
}

func stateTabs(query url.Values, chosen []api.Job_State, counts map[string]int64, filtered bool) []tab {
	tabs := []tab{{Label: "All", URL: with("/jobs", query, "state", ""), Current: query.Get("state") == ""}}
	for _, state := range []api.Job_State{api.Job_RUNNING, api.Job_PREP, api.Job_SUCCEEDED, api.Job_FAILED, api.Job_KILLED} {
		name := jobState(&api.Job{State: state})
		t := tab{Label: sentence(name), URL: with("/jobs", query, "state", name), Current: slices.Contains(chosen, state)}
		if !filtered {
			t.Count = count(counts[state.String()])
		}
		tabs = append(tabs, t)
	}
	return tabs
}

// search fills a page, and leaves in the request the token of the next.
func (v *visit) search(request *api.ListJobsRequest) (jobs []*api.Job, err error) {
	start := time.Now()
	for {
		request.PageSize = int32(jobsPerPage - len(jobs))
		found, err := read[api.ListJobsResponse](v, apiconnect.JobServiceListJobsProcedure, request)
		if err != nil {
			return nil, err
		}
		// A leader of an older release does not know this filter, and has no job that matches it.
		if request.Schedule != "" {
			found.Jobs = slices.DeleteFunc(found.Jobs, func(job *api.Job) bool { return job.ScheduledBy == nil })
		}
		jobs, request.PageToken = append(jobs, found.Jobs...), found.NextPageToken
		if len(jobs) >= jobsPerPage || found.NextPageToken == "" || time.Since(start) > searchTimeout {
			return jobs, nil
		}
	}
}

func jobFilter(query url.Values, now time.Time) (*api.ListJobsRequest, error) {
	get := func(name string) string { return strings.TrimSpace(strings.ToValidUTF8(query.Get(name), "\uFFFD")) }
	request := &api.ListJobsRequest{Name: get("name"), User: get("user"), Queue: get("queue"), Schedule: get("schedule"), FoldSteps: get("steps") == "", PageToken: get("page")}
	for name := range strings.FieldsSeq(strings.ToUpper(strings.ReplaceAll(get("state"), ",", " "))) {
		state := api.Job_State(api.Job_State_value[name])
		if name == "WAITING" {
			state = api.Job_PREP
		}
		if state == api.Job_STATE_UNSPECIFIED {
			return nil, refuse(connect.CodeInvalidArgument, "%.32q is not a state; use waiting, running, succeeded, failed or killed", strings.ToLower(name))
		}
		request.States = append(request.States, state)
	}
	if text := get("since"); text != "" {
		since, _, err := units.ParseMoment(text, now)
		if err != nil {
			return nil, connect.NewError(connect.CodeInvalidArgument, err)
		}
		request.SubmittedAfter = timestamppb.New(since)
	}
	if text := get("until"); text != "" {
		_, until, err := units.ParseMoment(text, now)
		if err != nil {
			return nil, connect.NewError(connect.CodeInvalidArgument, err)
		}
		request.SubmittedBefore = timestamppb.New(until)
	}
	return request, nil
}
