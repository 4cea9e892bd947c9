package web

import (
	"net/http"
	"net/url"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/api/apiconnect"
)

const schedulesPerPage = 50

type schedulesPage struct {
	Query     url.Values
	Tabs      []tab
	Schedules []*api.Schedule
	// Unavailable is why the cluster cannot have any yet.
	Unavailable, ClockProblem string
	SeesAll, Filtered         bool
	First, NextPage           string
}

// scheduleURL has the user in its query, since under --insecure that may be a name that no path can hold, such as "..".
func scheduleURL(user, name string) string {
	return "/schedules/" + url.PathEscape(name) + "?user=" + url.QueryEscape(user)
}

func scheduleState(s *api.Schedule) string {
	if s.Pause != nil {
		return "paused"
	}
	return "active"
}

// lastRunState is for a schedule that has had a run.
func lastRunState(s *api.Schedule) string {
	if !s.LastState.Ended() {
		return "under way"
	}
	return words(s.LastState)
}

func (v *visit) schedules() error {
	status, err := v.clusterStatus()
	if err != nil {
		return err
	}
	query := v.r.URL.Query()
	request := &api.ListSchedulesRequest{User: v.queryText("user"), Troubled: query.Get("troubled") != "", PageSize: schedulesPerPage, PageToken: v.queryText("page")}
	p := schedulesPage{
		Query: query, ClockProblem: status.Schedules.GetClockProblem(), SeesAll: v.hasRole(api.Token_ADMIN), Filtered: request.User != "" || request.Troubled,
		Tabs: []tab{
			{Label: "All", URL: with("/schedules", query, "troubled", ""), Current: !request.Troubled},
			{Label: "In trouble", URL: with("/schedules", query, "troubled", "yes"), Current: request.Troubled},
		},
	}
	if request.User == "" {
		p.Tabs[0].Count, p.Tabs[1].Count = count(status.Schedules.GetSchedules()), count(status.Schedules.GetTroubled())
	}
	found, err := read[api.ListSchedulesResponse](v, apiconnect.ScheduleServiceListSchedulesProcedure, request)
	if statusOf(err) == http.StatusConflict {
		p.Unavailable = messageOf(err)
	} else if err != nil {
		return err
	}
	p.Schedules = found.GetSchedules()
	p.First, p.NextPage = pageLinks("/schedules", query, found.GetNextPageToken())
	return v.show("schedules", "Schedules", "schedules", p)
}
