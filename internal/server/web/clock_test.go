package web

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"connectrpc.com/connect"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/model/api/apiconnect"
)

func answerWith[Req, Res any](calls *http.ServeMux, procedure string, response *Res) {
	calls.Handle(procedure, connect.NewUnaryHandlerSimple(procedure, func(context.Context, *Req) (*Res, error) { return response, nil }))
}

// The servers of a test share one clock, so here the API's answers are given.
func TestAWrongClockIsOnThePages(t *testing.T) {
	calls := http.NewServeMux()
	answerWith[api.GetServerRequest](calls, apiconnect.ClusterServiceGetServerProcedure, &api.GetServerResponse{LeaderAddress: "s1"})
	answerWith[api.ListJobsRequest](calls, apiconnect.JobServiceListJobsProcedure, &api.ListJobsResponse{})
	answerWith[api.ListSchedulesRequest](calls, apiconnect.ScheduleServiceListSchedulesProcedure, &api.ListSchedulesResponse{})
	answerWith[api.GetStatusRequest](calls, apiconnect.ClusterServiceGetStatusProcedure, &api.GetStatusResponse{
		Nodes: []*api.Node{{State: "ready"}}, Schedules: &api.ScheduleSummary{Schedules: 1, ClockProblem: "the clock is 1h ahead; run `a <b>`"},
	})
	u := &ui{Config: Config{API: calls, History: &History{}, Log: slog.Default()}}
	for heading, page := range map[string]func(*visit) error{"The cluster needs attention": (*visit).overview, "<h1>Schedules": (*visit).schedules} {
		answer := httptest.NewRecorder()
		u.handler(auth.Read, page).ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/", nil))
		if body := answer.Body.String(); !strings.Contains(body, heading) || !strings.Contains(body, "The clock is 1h ahead; run <code>a &lt;b&gt;</code>") {
			t.Errorf("want %q and the clock's problem, got:\n%s", heading, body)
		}
	}
}
