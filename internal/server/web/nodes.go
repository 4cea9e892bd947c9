package web

import (
	"slices"
	"strconv"
	"strings"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/api/apiconnect"
)

const nodesPerPage, jobsPerNode = 50, 4

type nodeRow struct {
	*api.Node
	MoreJobs  int
	CanResume bool
}

type nodesPage struct {
	Rows               []nodeRow
	Health             health
	Filter             string
	MayDrain           bool
	Previous, NextPage string
}

func nodeMatches(node *api.Node, filter string) bool {
	facts := []string{node.Name, node.State, node.Address}
	for name, value := range node.Labels {
		facts = append(facts, name+"="+value)
	}
	return slices.ContainsFunc(facts, func(fact string) bool { return strings.Contains(strings.ToLower(fact), strings.ToLower(filter)) })
}

func (v *visit) nodes() error {
	status, err := v.clusterStatus()
	if err != nil {
		return err
	}
	query := v.r.URL.Query()
	p := nodesPage{Health: healthOf(status, v.stale), Filter: strings.TrimSpace(query.Get("filter")), MayDrain: v.hasRole(api.Token_ADMIN)}
	var names []string
	for _, node := range status.Nodes {
		if nodeMatches(node, p.Filter) {
			names = append(names, node.Name)
		}
	}
	number, _ := strconv.Atoi(query.Get("page")) // Anything else is the first.
	number = min(max(number, 1), max(len(names)-1, 0)/nodesPerPage+1)
	names = names[(number-1)*nodesPerPage:]
	if len(names) > nodesPerPage {
		names, p.NextPage = names[:nodesPerPage], with("/nodes", query, "page", strconv.Itoa(number+1))
	}
	if number > 1 {
		p.Previous = with("/nodes", query, "page", strconv.Itoa(number-1))
	}
	var list *api.ListNodesResponse
	if len(names) > 0 {
		if list, err = read[api.ListNodesResponse](v, apiconnect.ClusterServiceListNodesProcedure, &api.ListNodesRequest{Names: names, WithJobs: true}); err != nil {
			return err
		}
	}
	for _, node := range list.GetNodes() {
		row := nodeRow{node, max(len(node.Jobs)-jobsPerNode, 0), slices.Contains([]string{"draining", "drained", "quarantined"}, node.State)}
		node.Jobs = node.Jobs[:len(node.Jobs)-row.MoreJobs]
		p.Rows = append(p.Rows, row)
	}
	return v.show("nodes", "Nodes", "nodes", p)
}
