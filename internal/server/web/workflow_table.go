package web

import (
	"cmp"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/describe"
)

const (
	stepsPerPage = 100
	// stepsPerLevel is how many of a level's steps the table of a large workflow shows, until it is filtered.
	stepsPerLevel = 10
	needsPerRow   = 3
	// withResults is a choice beside the states of steps.
	withResults = "results"
)

// stepTable is one page of a workflow's steps, by level. The query chooses them by "steps" (a state), "level" and "step" (part of a name).
type stepTable struct {
	Query          url.Values
	Tabs           []tab
	Rows           []stepRow
	Filtered       bool
	Previous, Next string
}

// stepRow is a step, or else stands for the Rest of a level.
type stepRow struct {
	Step *step
	Rest *restOfLevel

	Needs shortList[neighbour]
	// Span is when it ran, within the workflow's run.
	Span    []segment
	Results string
}

type restOfLevel struct {
	Level, Count int
	Tally        []statusCount
}

type statusCount struct {
	Status string
	Count  int
}

func tally(steps []*step) (counts []statusCount) {
	byStatus := map[string]int{}
	for _, s := range steps {
		byStatus[s.Status]++
	}
	for _, status := range stepStatuses {
		if byStatus[status] > 0 {
			counts = append(counts, statusCount{status, byStatus[status]})
		}
	}
	return counts
}

func tabulateSteps(job *api.Job, steps []*step, query url.Values, now time.Time) *stepTable {
	link := func(name, value string) string { return with("/jobs/"+job.Id, query, name, value) + "#steps" }
	chosen, level, name := query.Get("steps"), query.Get("level"), strings.ToLower(strings.TrimSpace(query.Get("step")))
	table := &stepTable{Query: query, Filtered: chosen+level+name != ""}

	steps = slices.SortedStableFunc(slices.Values(steps), func(a, b *step) int { return cmp.Compare(a.Level, b.Level) })
	steps = slices.DeleteFunc(steps, func(s *step) bool {
		return level != "" && level != strconv.Itoa(s.Level) || !strings.Contains(strings.ToLower(s.Name), name)
	})
	addTab := func(label, value string, steps int) {
		table.Tabs = append(table.Tabs, tab{Label: label, URL: link("steps", value), Count: count(steps), Current: value == chosen})
	}
	addTab("All", "", len(steps))
	for _, c := range tally(steps) {
		addTab(sentence(c.Status), c.Status, c.Count)
	}
	if leaving := stepsThatAre(withResults, steps); len(leaving) > 0 {
		addTab("With results", withResults, len(leaving))
	}
	steps = stepsThatAre(chosen, steps)

	rows := rowsOf(steps)
	if !table.Filtered && len(steps) > maxDrawnSteps {
		rows = foldLevels(steps)
	}
	number, _ := strconv.Atoi(query.Get("page")) // Anything else is the first.
	number = min(max(number, 1), max(len(rows)-1, 0)/stepsPerPage+1)
	rows = rows[(number-1)*stepsPerPage:]
	if len(rows) > stepsPerPage {
		rows, table.Next = rows[:stepsPerPage], link("page", strconv.Itoa(number+1))
	}
	if number > 1 {
		table.Previous = link("page", strconv.Itoa(number-1))
	}
	for _, row := range rows {
		if s := row.Step; s != nil {
			row.Needs, row.Span, row.Results = shortenNeighbours(s.Needed, needsPerRow), spanOf(job, s, now), briefResults(s.Results)
		}
		table.Rows = append(table.Rows, row)
	}
	return table
}

func stepsThatAre(chosen string, steps []*step) (matching []*step) {
	for _, s := range steps {
		if chosen == "" || chosen == s.Status || chosen == withResults && s.Results != nil {
			matching = append(matching, s)
		}
	}
	return matching
}

func rowsOf(steps []*step) (rows []stepRow) {
	for _, s := range steps {
		rows = append(rows, stepRow{Step: s})
	}
	return rows
}

// foldLevels takes steps in order of level. Of a long level it keeps the most urgent, so that the levels after it stay in sight.
func foldLevels(steps []*step) (rows []stepRow) {
	for len(steps) > 0 {
		size := slices.IndexFunc(steps, func(s *step) bool { return s.Level != steps[0].Level })
		if size < 0 {
			size = len(steps)
		}
		level := steps[:size]
		steps = steps[size:]
		// The row for the rest would take the room of the one step that it hides.
		if size <= stepsPerLevel+1 {
			rows = append(rows, rowsOf(level)...)
			continue
		}
		slices.SortStableFunc(level, byUrgency)
		rest := level[stepsPerLevel:]
		rows = append(rows, rowsOf(level[:stepsPerLevel])...)
		rows = append(rows, stepRow{Rest: &restOfLevel{Level: rest[0].Level, Count: len(rest), Tally: tally(rest)}})
	}
	return rows
}

func spanOf(job *api.Job, s *step, now time.Time) []segment {
	const thinnest = 0.02
	if s.StartTime == nil || job.StartTime == nil {
		return nil
	}
	origin, jobEnd, stepEnd := job.StartTime.AsTime(), now, now
	if job.FinishTime != nil {
		jobEnd = job.FinishTime.AsTime()
	}
	if s.FinishTime != nil {
		stepEnd = s.FinishTime.AsTime()
	}
	whole := jobEnd.Sub(origin).Seconds()
	start := part(s.StartTime.AsTime().Sub(origin).Seconds(), whole)
	length := max(part(stepEnd.Sub(s.StartTime.AsTime()).Seconds(), whole), thinnest)
	return []segment{{tone(s.Status), min(start, 1-length), length}}
}

// briefResults fits a column. The step's own page has the reasons.
func briefResults(sum *api.ResultSummary) string {
	switch {
	case sum == nil:
		return ""
	case sum.UnkeptFiles != 0:
		return "not all kept"
	case sum.Files+sum.PendingFiles == 0:
		return "none kept"
	}
	return describe.Plural(sum.Files+sum.PendingFiles, "file")
}
