package web

import (
	"cmp"
	"slices"
	"strings"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/api/apiconnect"
)

const usersPerQueue, maxIndent = 8, 4

type queueRow struct {
	*api.QueueStatus
	Depth int
	// Busiest are the users of a leaf who hold the most.
	Busiest   []*api.UserUsage
	MoreUsers int
}

func (v *visit) queues() error {
	list, err := read[api.ListQueuesResponse](v, apiconnect.QueueServiceListQueuesProcedure, &api.ListQueuesRequest{WithWaitingShare: true})
	if err != nil {
		return err
	}
	children := map[string][]*api.QueueStatus{}
	for _, q := range list.Queues {
		children[q.Config.GetParent()] = append(children[q.Config.GetParent()], q)
	}
	var rows []queueRow
	var descend func(parent string, depth int)
	descend = func(parent string, depth int) {
		for _, q := range children[parent] {
			row := queueRow{QueueStatus: q, Depth: min(depth, maxIndent)}
			if len(children[q.Name]) == 0 {
				users := slices.SortedFunc(slices.Values(q.Users), func(a, b *api.UserUsage) int {
					return cmp.Or(cmp.Compare(b.DominantShare, a.DominantShare), strings.Compare(a.User, b.User))
				})
				row.Busiest, row.MoreUsers = users[:min(len(users), usersPerQueue)], max(len(users)-usersPerQueue, 0)
			}
			rows = append(rows, row)
			descend(q.Name, depth+1)
		}
	}
	descend("", 0)
	// The first two gauges are those of CPU and memory.
	counts := gauges(&api.Resources{Counts: list.CountsUsed}, &api.Resources{Counts: list.Counts})[2:]
	return v.show("queues", "Queues", "queues", struct {
		Rows   []queueRow
		Counts []gauge
	}{rows, counts})
}
