package usagetext

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/units"
)

// Form is a request as people type it. Any field may be empty.
type Form struct{ By, Since, Until, User, Queue, Tag, Per, Sort string }

// Request reads a form. A range includes all of the date or the month that ends it.
func (f Form) Request(now time.Time) (*api.GetUsageRequest, error) {
	request := &api.GetUsageRequest{By: f.By, User: f.User, Queue: f.Queue, Tag: f.Tag}
	if !utf8.ValidString(f.By + " " + f.User + " " + f.Queue + " " + f.Tag) {
		return nil, errors.New("a user, queue or tag must be UTF-8 text")
	}
	if f.Since != "" {
		since, _, err := units.ParseMoment(f.Since, now)
		if err != nil {
			return nil, fmt.Errorf("since: %w", err)
		}
		request.Since = timestamppb.New(since)
	}
	if f.Until != "" && f.Until != "now" {
		_, until, err := units.ParseMoment(f.Until, now)
		if err != nil {
			return nil, fmt.Errorf("until: %w", err)
		}
		request.Until = timestamppb.New(until)
	}
	step, known := api.GetUsageRequest_Step_value[strings.ToUpper(cmp.Or(f.Per, "whole"))]
	if !known {
		return nil, fmt.Errorf("usage cannot be given per %.32q; choose day or hour", f.Per)
	}
	order, known := api.GetUsageRequest_Resource_value[strings.ToUpper(cmp.Or(f.Sort, "cpu"))]
	if !known {
		return nil, fmt.Errorf("usage cannot be sorted by %.32q; choose cpu, memory or gpu", f.Sort)
	}
	request.Step, request.OrderBy = api.GetUsageRequest_Step(step), api.GetUsageRequest_Resource(order)
	return request, nil
}
