// Package usagereport answers a request for usage from one view: query.go checks it and fixes its range,
// walk.go goes through the usage that it asks for, and report.go sums that into rows.
package usagereport

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/tag"
	"example.com/jobtracker/internal/model/usage"
)

// maxRows keeps a reply to a few megabytes.
const maxRows = 50_000

// Make returns a report, or why it cannot.
func Make(view *fsm.View, request *api.GetUsageRequest, now Now) (*api.GetUsageResponse, *api.Error) {
	if refusal := view.Require(2, "usage"); refusal != nil {
		return nil, refusal
	}
	q, refusal := newQuery(view, request, now)
	if refusal != nil {
		return nil, refusal
	}
	var total usage.Amounts
	groups := map[string]*usage.Amounts{}
	mayBeShort := q.walk(0, func(i item) {
		total.Add(i.amounts, 1)
		addTo(groups, q.groupOf(i), i.amounts)
	})
	rows, refusal := q.rows(q.rank(groups))
	if refusal != nil {
		return nil, refusal
	}
	response := &api.GetUsageResponse{Rows: rows, Total: rowOf(total), CountedSince: timestamp(usage.Began(view.UsageCalendar())), MayBeShort: mayBeShort}
	response.Since, response.Until = q.covered(q.since, q.until)
	response.Total.Since, response.Total.Until = response.Since, response.Until
	return response, nil
}

func addTo[K comparable](sums map[K]*usage.Amounts, key K, amounts usage.Amounts) {
	if sums[key] == nil {
		sums[key] = &usage.Amounts{}
	}
	sums[key].Add(amounts, 1)
}

// rank returns the groups that get rows, in order. The last is tag.Other.
func (q *query) rank(groups map[string]*usage.Amounts) []string {
	size := func(name string) float64 {
		a := groups[name]
		switch q.OrderBy {
		case api.GetUsageRequest_MEMORY:
			return max(a[usage.MemoryHeld], a[usage.MemoryUsed])
		case api.GetUsageRequest_GPU:
			return a[usage.GPUHeld]
		}
		return max(a[usage.CPUHeld], a[usage.CPUUsed])
	}
	delete(groups, tag.Other)
	names := slices.SortedFunc(maps.Keys(groups), func(a, b string) int {
		return cmp.Or(cmp.Compare(size(b), size(a)), strings.Compare(a, b))
	})
	if q.Top > 0 {
		names = names[:min(len(names), int(q.Top))]
	}
	return append(names, tag.Other)
}

// cell is the start of a row's step, and the rank of its group.
type cell struct {
	start int64
	rank  int
}

func (q *query) rows(groups []string) ([]*api.UsageRow, *api.Error) {
	ranks := make(map[string]int, len(groups))
	for rank, name := range groups {
		ranks[name] = rank
	}
	cells := map[cell]*usage.Amounts{}
	q.walk(q.step, func(i item) {
		rank, ranked := ranks[q.groupOf(i)]
		if !ranked {
			rank = ranks[tag.Other]
		}
		if len(cells) <= maxRows {
			start, _ := q.stepAround(i.wall)
			addTo(cells, cell{start, rank}, i.amounts)
		}
	})
	if len(cells) > maxRows {
		return nil, &api.Error{Reason: api.Error_TOO_LARGE, Message: fmt.Sprintf("the report would have more than %d rows; ask for a shorter range, or only for the top groups", maxRows)}
	}
	inOrder := func(a, b cell) int { return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(a.rank, b.rank)) }
	var rows []*api.UsageRow
	for _, c := range slices.SortedFunc(maps.Keys(cells), inOrder) {
		row := rowOf(*cells[c])
		row.Group = groups[c.rank]
		row.Since, row.Until = q.covered(q.stepAround(c.start))
		rows = append(rows, row)
	}
	return rows, nil
}

func (q *query) stepAround(wall int64) (start, end int64) {
	if q.step == 0 {
		return q.since, q.until
	}
	start = usage.Floor(wall, q.step)
	return start, start + q.step
}

func rowOf(a usage.Amounts) *api.UsageRow {
	// Rounding drops what a division or a subtraction has left over.
	ofThousandths := func(place int) float64 { return max(math.Round(a[place]), 0) / 1e6 }
	ofBytes := func(place int) float64 { return max(math.Round(a[place]/1e3), 0) }
	row := &api.UsageRow{
		CpuSecondsHeld: ofThousandths(usage.CPUHeld), CpuSecondsUnmeasured: ofThousandths(usage.CPUUnmeasured),
		MemoryByteSecondsHeld: ofBytes(usage.MemoryHeld), MemoryByteSecondsUnmeasured: ofBytes(usage.MemoryUnmeasured),
		GpuSecondsHeld: ofThousandths(usage.GPUHeld), GpuSecondsUnmeasured: ofThousandths(usage.GPUUnmeasured),
		TaskSeconds: a[usage.TaskTime] / 1e3, TaskSecondsUnmeasured: a[usage.TaskTimeUnmeasured] / 1e3,
	}
	row.CpuSecondsUsed = ifMeasured(ofThousandths(usage.CPUUsed), row.CpuSecondsUnmeasured, row.CpuSecondsHeld)
	row.MemoryByteSecondsUsed = ifMeasured(ofBytes(usage.MemoryUsed), row.TaskSecondsUnmeasured, row.TaskSeconds)
	row.GpuSecondsUsed = ifMeasured(ofThousandths(usage.GPUUsed), row.GpuSecondsUnmeasured, row.GpuSecondsHeld)
	return row
}

// ifMeasured returns nil if the whole is unmeasured, unless tasks that held nothing have used some.
func ifMeasured(used, unmeasured, whole float64) *float64 {
	if used == 0 && unmeasured > 0 && unmeasured >= whole {
		return nil
	}
	return &used
}
