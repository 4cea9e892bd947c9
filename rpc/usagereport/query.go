package usagereport

import (
	"errors"
	"fmt"
	"iter"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/tag"
	"example.com/jobtracker/internal/model/usage"
)

// defaultRange is a month, more or less.
const defaultRange = 30 * usage.Day

// Now is the present on both clocks.
type Now struct {
	At   int64
	Wall time.Time
}

// query is a request that has been checked. Its times are wall time in milliseconds.
type query struct {
	*api.GetUsageRequest
	view *fsm.View
	now  Now
	// tagName is the one tag that it groups or filters by, and tagValue the value that it filters by. Either may be empty.
	tagName, tagValue string
	// The range begins and ends with periods. An end in the future is that of today.
	since, until int64
	// step is 0 for the whole range.
	step int64
}

func invalid(format string, args ...any) *api.Error {
	return &api.Error{Reason: api.Error_INVALID, Message: fmt.Sprintf(format, args...)}
}

func newQuery(view *fsm.View, r *api.GetUsageRequest, now Now) (*query, *api.Error) {
	q := &query{GetUsageRequest: r, view: view, now: now}
	if r.Top < 0 || api.GetUsageRequest_Resource_name[int32(r.OrderBy)] == "" || api.GetUsageRequest_Step_name[int32(r.Step)] == "" {
		return nil, invalid("top cannot be negative, order_by is CPU, MEMORY or GPU, and step is WHOLE, DAY or HOUR")
	}
	if err := q.readTag(); err != nil {
		return nil, invalid("%v", err)
	}
	if err := q.readRange(); err != nil {
		return nil, invalid("%v", err)
	}
	return q, nil
}

func (q *query) readTag() (err error) {
	if q.Tag != "" {
		if q.tagName, q.tagValue, err = tag.Parse(q.Tag); err != nil {
			return err
		}
	}
	name, byTag := strings.CutPrefix(q.By, "tag:")
	switch {
	case q.By == "" || q.By == "user" || q.By == "queue":
		return nil
	case !byTag:
		return fmt.Errorf("usage cannot be summed by %.60q; choose user, queue or tag:NAME", q.By)
	case q.tagName != "" && q.tagName != name:
		return fmt.Errorf("each tag is counted by itself, so the jobs with %s cannot be summed by %.70s; sum them by user or queue", q.Tag, q.By)
	}
	q.tagName = name
	return tag.CheckName(name)
}

func (q *query) readRange() error {
	for _, given := range []*timestamppb.Timestamp{q.Since, q.Until} {
		if given != nil && !given.IsValid() {
			return errors.New("since and until must be times from the year 1 to 9999")
		}
	}
	now := q.now.Wall.UnixMilli()
	until := now
	if q.Until != nil {
		until = q.Until.AsTime().UnixMilli()
	}
	since := min(until, now) - defaultRange
	if q.Since != nil {
		since = q.Since.AsTime().UnixMilli()
	} else if q.Step == api.GetUsageRequest_HOUR {
		since = min(until, now) - usage.Day
	}
	if q.Until != nil && since >= until {
		return errors.New("the range must begin before it ends")
	}

	// A call that asks for the last 72 hours takes a moment to arrive.
	firstHour := usage.Floor(now-usage.HoursKept, usage.Hour)
	resolution := func(wall int64) int64 {
		if wall >= firstHour {
			return usage.Hour
		}
		return usage.Day
	}
	firstDay := usage.Floor(now-usage.DaysKept, usage.Day)
	if until <= firstDay && usage.Began(q.view.UsageCalendar()) < until {
		return fmt.Errorf("usage is kept for %d days, so the range must end after %s", usage.DaysKept/usage.Day, time.UnixMilli(firstDay).UTC().Format(time.DateOnly))
	}
	q.since = max(usage.Floor(since, resolution(since)), firstDay)
	// A last day that is not whole is summed from its hours, which must all be kept.
	q.until = usage.Ceil(until, resolution(max(q.since, usage.Floor(until, usage.Day))))
	if until >= now {
		q.until = usage.Floor(now, usage.Day) + usage.Day
	}
	if since > now {
		q.since = q.until
	}

	switch q.Step {
	case api.GetUsageRequest_DAY:
		q.step = usage.Day
	case api.GetUsageRequest_HOUR:
		q.step = usage.Hour
		if q.since < firstHour {
			return fmt.Errorf("hours are kept for the last %d; begin the range later, or ask for days", usage.HoursKept/usage.Hour)
		}
	}
	return nil
}

// sheets yields the whole days of the range, and the hours around those.
func (q *query) sheets() iter.Seq[*statepb.UsageSheet] {
	firstDay, lastDayEnd := usage.Ceil(q.since, usage.Day), usage.Floor(q.until, usage.Day)
	if q.step == usage.Hour || firstDay >= lastDayEnd {
		return q.view.UsageSheets(usage.Hour, q.since, q.until)
	}
	parts := []iter.Seq[*statepb.UsageSheet]{
		q.view.UsageSheets(usage.Hour, q.since, firstDay),
		q.view.UsageSheets(usage.Day, firstDay, lastDayEnd),
		q.view.UsageSheets(usage.Hour, lastDayEnd, q.until),
	}
	return func(yield func(*statepb.UsageSheet) bool) {
		for _, part := range parts {
			for sheet := range part {
				if !yield(sheet) {
					return
				}
			}
		}
	}
}

// covered returns the part of some time that lies in the range, and in which the cluster has counted.
func (q *query) covered(since, until int64) (_, _ *timestamppb.Timestamp) {
	now := q.now.Wall.UnixMilli()
	since, until = max(since, q.since), min(until, q.until, now)
	// A beginning that is dated in the future says only that a clock was wrong.
	if began := usage.Began(q.view.UsageCalendar()); began <= now {
		since = max(since, began)
	}
	return timestamp(min(since, until)), timestamp(until)
}

func timestamp(wall int64) *timestamppb.Timestamp { return timestamppb.New(time.UnixMilli(wall)) }
