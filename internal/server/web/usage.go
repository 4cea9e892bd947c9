package web

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"connectrpc.com/connect"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/api/apiconnect"
	"example.com/jobtracker/internal/model/tag"
	"example.com/jobtracker/internal/model/usage"
	"example.com/jobtracker/internal/model/usagetext"
)

const (
	// usageRows is how many groups the table names. The CSV has them all.
	usageRows = 50
	// usageColours is how many the chart tells apart.
	usageColours = 6
)

type usageRow struct {
	Group, Colour string
	Cells         []usageCell
}

// usageCell is one resource of a row. Those that the chart does not show are left out on a narrow screen.
type usageCell struct {
	Unit, Held, Used string
	Charted          bool
}

type usagePage struct {
	Query               url.Values
	Heading, Range, CSV string
	Problem, Short      string
	Resources           []tab
	Rows                []usageRow
	Total               usageRow
	Chart               *usageChart
}

func usageRequest(query url.Values) (*api.GetUsageRequest, error) {
	get := func(name string) string { return strings.TrimSpace(query.Get(name)) }
	form := usagetext.Form{By: get("by"), Since: get("since"), Until: get("until"), User: get("user"), Queue: get("queue"), Tag: get("tag"), Per: get("per"), Sort: get("sort")}
	request, err := form.Request(time.Now())
	if err != nil {
		return nil, connect.NewError(connect.CodeInvalidArgument, err)
	}
	return request, nil
}

func (v *visit) usageCSV() error {
	request, err := usageRequest(v.r.URL.Query())
	if err != nil {
		return err
	}
	// A file could not say that it is stale, so this waits for a leader.
	report, err := call[api.GetUsageResponse](v.r.Context(), v, apiconnect.UsageServiceGetUsageProcedure, request)
	if err != nil {
		return err
	}
	v.w.Header().Set("Content-Type", "text/csv; charset=utf-8")
	name := "usage.csv"
	if report.MayBeShort {
		name = "usage-may-be-short.csv"
	}
	v.w.Header().Set("Content-Disposition", `attachment; filename="`+name+`"`)
	v.beginWrite()
	_, _ = v.w.Write(usagetext.CSV(usagetext.Heading(request), report.Rows)) // The visitor has gone.
	return nil
}

func (v *visit) usage() error {
	query := v.r.URL.Query()
	p := usagePage{Query: query, CSV: with("/usage.csv", query, "page", "")}
	for _, name := range []string{"CPU", "Memory", "GPU"} {
		sort := strings.ToLower(name)
		p.Resources = append(p.Resources, tab{Label: name, URL: with("/usage", query, "sort", sort), Current: sort == cmp.Or(query.Get("sort"), "cpu")})
	}
	if err := v.readUsage(&p); err != nil {
		if status := statusOf(err); status != http.StatusBadRequest && status != http.StatusConflict {
			return err
		}
		p.Problem = messageOf(err)
	}
	return v.show("usage", "Usage", "usage", p)
}

func (v *visit) readUsage(p *usagePage) error {
	request, err := usageRequest(p.Query)
	if err != nil {
		return err
	}
	request.Step, request.Top = api.GetUsageRequest_WHOLE, usageRows
	sums, err := read[api.GetUsageResponse](v, apiconnect.UsageServiceGetUsageProcedure, request)
	if err != nil {
		return err
	}
	p.Heading, p.Range = usagetext.Heading(request), usagetext.Range(sums)
	if sums.MayBeShort {
		p.Short = usagetext.Short
	}
	if len(sums.Rows) == 0 {
		return nil
	}

	request.Step, request.Top = api.GetUsageRequest_DAY, usageColours
	// An hour short of what is kept, so that the first hour cannot expire between the two calls.
	if time.Since(sums.Since.AsTime()).Milliseconds() < usage.HoursKept-usage.Hour {
		request.Step, request.Since = api.GetUsageRequest_HOUR, sums.Since
	}
	steps, err := read[api.GetUsageResponse](v, apiconnect.UsageServiceGetUsageProcedure, request)
	if err != nil {
		return err
	}
	colours := map[string]string{}
	for rank, row := range sums.Rows {
		if rank < usageColours && row.Group != tag.Other {
			colours[row.Group] = fmt.Sprint("series-", rank)
		}
		p.Rows = append(p.Rows, usageRowOf(row, sums.Total, request.OrderBy, colourOf(colours, row.Group)))
	}
	p.Total = usageRowOf(sums.Total, sums.Total, request.OrderBy, "")
	p.Chart = drawUsage(request, steps, usagetext.ScaleFor(usagetext.Measures(sums.Total)[request.OrderBy]), colours)
	return nil
}

func colourOf(colours map[string]string, group string) string { return cmp.Or(colours[group], "plain") }

func usageRowOf(row, total *api.UsageRow, charted api.GetUsageRequest_Resource, colour string) usageRow {
	out, totals := usageRow{Group: row.Group, Colour: colour}, usagetext.Measures(total)
	for i, measure := range usagetext.Measures(row) {
		scale, isCharted := usagetext.ScaleFor(totals[i]), i == int(charted)
		if isCharted || i != int(api.GetUsageRequest_GPU) || totals[i].Held > 0 {
			out.Cells = append(out.Cells, usageCell{scale.Name, scale.Figure(measure.Held), scale.Used(measure), isCharted})
		}
	}
	return out
}
