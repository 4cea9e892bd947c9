// Package usagetext puts a report of usage into the words, figures and columns that the command line and the pages share.
package usagetext

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/lazy"
	"example.com/jobtracker/internal/base/terminal"
)

// Heading returns what a request's groups are: "user", "queue" or "tag:NAME".
func Heading(request *api.GetUsageRequest) string { return cmp.Or(request.GetBy(), "user") }

// Measure is one resource of a row, in seconds of CPUs, GPUs or GiB.
type Measure struct {
	Name, Unit string
	Held       float64
	// Used is nil if it is not known.
	Used *float64
	// Unmeasured is the part, from 0 to 1, that Used leaves out.
	Unmeasured float64
}

// Measures returns a row's resources, indexed by api.GetUsageRequest_Resource.
func Measures(row *api.UsageRow) []Measure {
	const gibibyte = 1 << 30
	memory := Measure{"Memory", "GiB", row.MemoryByteSecondsHeld / gibibyte, nil, partOf(row.TaskSecondsUnmeasured, row.TaskSeconds)}
	memory.Unmeasured = max(memory.Unmeasured, partOf(row.MemoryByteSecondsUnmeasured, row.MemoryByteSecondsHeld))
	if row.MemoryByteSecondsUsed != nil {
		memory.Used = new(*row.MemoryByteSecondsUsed / gibibyte)
	}
	return []Measure{
		{"CPU", "CPU", row.CpuSecondsHeld, row.CpuSecondsUsed, partOf(row.CpuSecondsUnmeasured, row.CpuSecondsHeld)},
		memory,
		{"GPU", "GPU", row.GpuSecondsHeld, row.GpuSecondsUsed, partOf(row.GpuSecondsUnmeasured, row.GpuSecondsHeld)},
	}
}

func partOf(part, whole float64) float64 {
	if whole == 0 {
		return 0
	}
	return part / whole
}

// Scale is the unit of time in which one resource is shown throughout a report, so that its figures can be compared.
type Scale struct {
	// Name is such as "CPU-hours".
	Name    string
	Seconds float64
}

// ScaleFor suits a scale to a resource's total.
func ScaleFor(total Measure) Scale {
	if total.Held >= 3600 || total.Used != nil && *total.Used >= 3600 {
		return Scale{total.Unit + "-hours", 3600}
	}
	return Scale{total.Unit + "-seconds", 1}
}

// Figure writes so many seconds of the resource.
func (s Scale) Figure(seconds float64) string {
	value := seconds / s.Seconds
	switch {
	case value == 0:
		return "0"
	case value < 0.005:
		return "<0.01"
	case value < 100:
		return fmt.Sprintf("%.2f", value)
	}
	return fmt.Sprintf("%.0f", value)
}

// Used writes what was really used, and says how much was not measured unless that rounds to nothing.
func (s Scale) Used(m Measure) string {
	if m.Used == nil {
		return "unknown"
	}
	if percent := math.Round(100 * m.Unmeasured); percent > 0 {
		return fmt.Sprintf("%s (%.0f%% unmeasured)", s.Figure(*m.Used), percent)
	}
	return s.Figure(*m.Used)
}

// Moment writes a time in UTC, to the minute unless it has seconds.
func Moment(t *timestamppb.Timestamp) string {
	return strings.TrimSuffix(t.AsTime().Format(time.DateTime), ":00")
}

// Step names the day or the hour of a row.
func Step(row *api.UsageRow, step api.GetUsageRequest_Step) string {
	if step == api.GetUsageRequest_HOUR {
		return row.Since.AsTime().Format("2006-01-02 15:00")
	}
	return row.Since.AsTime().Format(time.DateOnly)
}

// Range says what time a report covers.
func Range(report *api.GetUsageResponse) string {
	began := report.CountedSince.AsTime()
	if !report.Until.AsTime().After(began) && report.Since.AsTime().Equal(report.Until.AsTime()) {
		return fmt.Sprintf("nothing was counted before %s UTC", Moment(report.CountedSince))
	}
	text := fmt.Sprintf("from %s to %s UTC", Moment(report.Since), Moment(report.Until))
	if report.Since.AsTime().Equal(began) {
		text += "; nothing was counted before that"
	}
	return text
}

// Short explains GetUsageResponse.may_be_short.
const Short = `some usage in this range had no room for its user, queue or tag, and may be missing here; without the filter, it shows as "(other)"`

// Field is a column of a row for programs. Its value is a string, a float64, or nil if it is not known.
type Field struct {
	Name  string
	Value any
}

// Fields returns a row under the API's names, with its group under a heading.
func Fields(heading string, row *api.UsageRow) []Field {
	stamp := func(t *timestamppb.Timestamp) string { return t.AsTime().Format(time.RFC3339) }
	fields := []Field{{heading, row.Group}, {"since", stamp(row.Since)}, {"until", stamp(row.Until)}}
	message := row.ProtoReflect()
	all := message.Descriptor().Fields()
	for i := range all.Len() {
		switch field := all.Get(i); {
		case field.Kind() != protoreflect.DoubleKind:
		case field.HasPresence() && !message.Has(field):
			fields = append(fields, Field{string(field.Name()), nil})
		default:
			fields = append(fields, Field{string(field.Name()), message.Get(field).Float()})
		}
	}
	return fields
}

// CSV returns rows under a line of their fields' names. What is not known is left empty.
func CSV(heading string, rows []*api.UsageRow) []byte {
	var names []string
	for _, field := range Fields(heading, &api.UsageRow{}) {
		names = append(names, field.Name)
	}
	records := [][]string{names}
	for _, row := range rows {
		var record []string
		for _, field := range Fields(heading, row) {
			record = append(record, cell(field.Value))
		}
		records = append(records, record)
	}
	var out bytes.Buffer
	_ = csv.NewWriter(&out).WriteAll(records) // A buffer takes all.
	return out.Bytes()
}

// formulaStart matches what a spreadsheet would run: at the start of a text, or after a semicolon, at which some split a line.
var formulaStart = lazy.Regexp(`(^|;)([\s"]*[=+\-@＝＋－＠])`)

func cell(value any) string {
	switch v := value.(type) {
	case float64:
		return strconv.FormatFloat(v, 'f', -1, 64)
	case string:
		return formulaStart().ReplaceAllString(terminal.Line(v), "$1'$2")
	}
	return ""
}
