package usagereport

import (
	"cmp"

	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/tag"
	"example.com/jobtracker/internal/model/usage"
)

// item is some usage of one user in one queue, within one step.
type item struct {
	user, queue string
	// value is that of the query's tag.
	value   string
	wall    int64
	amounts usage.Amounts
}

// verdict is a filter's word on an item. That of several filters is the least of theirs.
type verdict int

const (
	fails verdict = iota
	// unknown is for usage whose user, queue or value was folded.
	unknown
	passes
)

func verdictOf(wanted, name string) verdict {
	switch {
	case wanted == "" || wanted == name:
		return passes
	case name == tag.Other:
		return unknown
	}
	return fails
}

func (q *query) judge(i item) verdict {
	queue := verdictOf(q.Queue, i.queue)
	if queue == fails && q.isBelow(i.queue) {
		queue = passes
	}
	return min(verdictOf(q.User, i.user), queue, verdictOf(q.tagValue, i.value))
}

func (q *query) isBelow(name string) bool {
	top, queue := q.view.Queues().Get(q.Queue), q.view.Queues().Get(name)
	return top != nil && queue != nil && queue.Under(top)
}

func (q *query) groupOf(i item) string {
	switch q.By {
	case "", "user":
		return i.user
	case "queue":
		return i.queue
	}
	return i.value
}

// walk visits all usage in the range that passes the filters, with live attempts divided by a step unless that is 0.
// It reports whether it left out some that may pass.
func (q *query) walk(step int64, visit func(item)) (mayBeShort bool) {
	filter := func(i item) {
		switch q.judge(i) {
		case passes:
			visit(i)
		case unknown:
			mayBeShort = true
		}
	}
	for sheet := range q.sheets() {
		q.walkSheet(sheet, filter)
	}
	for charge := range q.view.LiveUsage(q.now.At) {
		q.walkCharge(charge, step, filter)
	}
	return mayBeShort
}

// walkSheet divides each queue's line among the values of the query's tag, whose lines follow it.
func (q *query) walkSheet(sheet *statepb.UsageSheet, visit func(item)) {
	visitPart := func(i item) {
		// A value that has a line has all of its usage there, so none of it is among the folded.
		isNotWanted := q.tagValue != "" && i.value == tag.Other && usage.HasLine(sheet, i.queue, q.tagName, q.tagValue)
		if i.amounts[usage.TaskTime] > 0 && !isNotWanted {
			visit(i)
		}
	}
	var rest item
	for _, line := range sheet.Lines {
		i := item{user: sheet.User, queue: line.Queue, value: line.Value, wall: sheet.StartMillis, amounts: usage.AmountsOf(line)}
		switch line.Tag {
		case "":
			visitPart(rest)
			rest = i
			rest.value = tag.None
			if line.LacksTags {
				rest.value = tag.Other
			}
		case q.tagName:
			rest.amounts.Add(i.amounts, -1)
			visitPart(i)
		}
	}
	visitPart(rest)
}

func (q *query) walkCharge(charge usage.Charge, step int64, visit func(item)) {
	_, span := charge.Cut(q.since - charge.Wall)
	span, _ = span.Cut(q.until - span.Wall)
	visitPart := func(part usage.Span) {
		i := item{user: charge.User, queue: charge.Queue, value: cmp.Or(charge.Tags[q.tagName], tag.None), wall: part.Wall}
		i.amounts.Add(charge.Rate, float64(part.Millis))
		visit(i)
	}
	if step != 0 {
		for _, part := range span.ByPeriod(step) {
			visitPart(part)
		}
	} else if span.Millis > 0 {
		visitPart(span)
	}
}
