package rest_test

import (
	"slices"
	"strings"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/hadoop/yarn/ipc"
	"example.com/jobtracker/internal/hadoop/yarn/rm"
	"example.com/jobtracker/internal/hadoop/yarn/yarnpb"
	"example.com/jobtracker/internal/server/devcluster"
)

func TestAListPastItsLimitSaysSo(t *testing.T) {
	c := start(t, devcluster.Config{Servers: 1})
	hadoop := must(ipc.Dial(t.Context(), c.cluster.Servers[0].YARNAddress, ipc.Identity{User: "etl"}))
	defer hadoop.Close()
	list := func(request *yarnpb.GetApplicationsRequest) (int, error) {
		response := &yarnpb.GetApplicationsResponse{}
		err := hadoop.Call(t.Context(), ipc.ClientProtocol, "getApplications", request, response)
		return len(response.Applications), err
	}
	held := &api.SubmitJobRequest{Spec: &api.JobSpec{Hold: true, Kind: &api.JobSpec_Command{Command: &api.Command{Argv: []string{"true"}}}}}
	must(c.api.SubmitBatch(t.Context(), slices.Repeat([]*api.SubmitJobRequest{held}, rm.MaxListed)))
	if n, err := list(&yarnpb.GetApplicationsRequest{}); n != rm.MaxListed || err != nil {
		t.Errorf("at the limit, %d are listed: %v", n, err)
	}

	must(c.api.Submit(t.Context(), held))
	if n, err := list(&yarnpb.GetApplicationsRequest{}); err == nil || !strings.Contains(err.Error(), "more than 10000 applications") {
		t.Errorf("past the limit, %d are listed: %v", n, err)
	}
	if n, err := list(&yarnpb.GetApplicationsRequest{Limit: new(int64(3))}); n != 3 || err != nil {
		t.Errorf("of the newest three, %d are listed: %v", n, err)
	}
	if r := c.get("/apps"); strings.Count(r.text, `"id":`) != rm.MaxListed || !strings.Contains(r.at("partial"), "the newest 10000") {
		t.Errorf("past the limit, the REST API answers %d, ending %s", r.status, r.text[max(len(r.text)-200, 0):])
	}
	queue := &yarnpb.GetQueueInfoResponse{}
	err := hadoop.Call(t.Context(), ipc.ClientProtocol, "getQueueInfo", &yarnpb.GetQueueInfoRequest{QueueName: new("default"), IncludeApplications: new(true)}, queue)
	if pending := queue.QueueInfo.GetQueueStatistics().GetNumAppsPending(); err != nil || pending != rm.MaxListed+1 {
		t.Errorf("their queue counts %d: %v", pending, err)
	}
}
