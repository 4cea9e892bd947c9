package web

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/daemon/doctor"
	"example.com/jobtracker/internal/model/api/apiconnect"
)

const (
	newestJobs, failedJobs = 8, 4
	maxConcerns            = 4
)

// health is the cluster's condition in a few words, and what is behind it.
type health struct {
	Tone, Headline, Detail string
	Servers, ServersUp     int
	Nodes, NodesReady      int
}

func healthOf(status *api.GetStatusResponse, stale bool) health {
	h := health{Tone: "good", Headline: "The cluster is healthy", Servers: len(status.Servers), Nodes: len(status.Nodes)}
	var concerns []string
	for _, server := range status.Servers {
		if server.State == "unreachable" {
			concerns = append(concerns, "Server "+server.Name+" is unreachable.")
			continue
		}
		h.ServersUp++
		if server.Problem != "" {
			concerns = append(concerns, fmt.Sprintf("Server %s: %s.", server.Name, server.Problem))
		}
	}
	for _, node := range status.Nodes {
		if node.State == "ready" {
			h.NodesReady++
		} else if tone(node.State) == "bad" || node.State == "disconnected" {
			concerns = append(concerns, fmt.Sprintf("Node %s is %s.", node.Name, node.State))
		}
	}
	// The store's warnings are about a server that is named already, or about single users.
	if slices.ContainsFunc(status.Store.GetFindings(), func(f *api.Finding) bool { return f.Severity == doctor.Problem }) {
		concerns = append(concerns, "The store has a problem, which the cluster's page shows.")
	}
	if status.Schedules.GetClockProblem() != "" {
		concerns = append(concerns, "The servers' clocks disagree, so no schedule fires.")
	}
	if h.NodesReady == 0 {
		concerns = append(concerns, "No node is ready to run tasks.")
	}
	if more := len(concerns) - maxConcerns; more > 0 {
		concerns = append(concerns[:maxConcerns], fmt.Sprintf("And %d more.", more))
	}
	h.Detail = strings.Join(concerns, " ")
	switch {
	case stale:
		h.Tone, h.Headline = "bad", "The cluster has no leader"
	case len(concerns) > 0:
		h.Tone, h.Headline = "warn", "The cluster needs attention"
	case status.FailuresTolerated == 0:
		h.Detail = status.Leader + " leads. The cluster cannot lose a server; it takes three to lose one."
	default:
		h.Detail = fmt.Sprintf("%s leads, and the cluster can lose %s and carry on.", status.Leader, plural(status.FailuresTolerated, "server"))
	}
	return h
}

func (v *visit) overview() error {
	status, err := v.clusterStatus()
	if err != nil {
		return err
	}
	newest, err := read[api.ListJobsResponse](v, apiconnect.JobServiceListJobsProcedure, &api.ListJobsRequest{PageSize: newestJobs, FoldSteps: true})
	if err != nil {
		return err
	}
	var failed *api.ListJobsResponse
	if kept := status.Jobs[api.Job_FAILED.String()]; kept > 0 {
		request := &api.ListJobsRequest{States: []api.Job_State{api.Job_FAILED}, PageSize: int32(min(kept, failedJobs)), FoldSteps: true}
		if failed, err = read[api.ListJobsResponse](v, apiconnect.JobServiceListJobsProcedure, request); err != nil {
			return err
		}
	}
	return v.show("overview", "Overview", "overview", struct {
		Status         *api.GetStatusResponse
		Health         health
		Chart          chart
		Newest, Failed []*api.Job
	}{status, healthOf(status, v.stale), v.History.chart(time.Now(), status.Capacity.GetGpus() > 0), newest.Jobs, failed.GetJobs()})
}

type serverRow struct {
	*api.Server
	// Lag is how many entries it is behind the server that is furthest along.
	Lag uint64
}

func (v *visit) cluster() error {
	status, err := v.clusterStatus()
	if err != nil {
		return err
	}
	var furthest uint64
	for _, server := range status.Servers {
		furthest = max(furthest, server.AppliedIndex)
	}
	var servers []serverRow
	for _, server := range status.Servers {
		servers = append(servers, serverRow{server, furthest - server.AppliedIndex})
	}
	slices.SortFunc(servers, func(a, b serverRow) int { return strings.Compare(a.Name, b.Name) })
	nodeVersions := map[string]int{}
	for _, node := range status.Nodes {
		nodeVersions[node.Version]++
	}
	return v.show("cluster", "Cluster", "cluster", struct {
		Status       *api.GetStatusResponse
		Health       health
		Servers      []serverRow
		NodeVersions map[string]int
		Elections    []election
	}{status, healthOf(status, v.stale), servers, nodeVersions, v.History.recentElections()})
}
