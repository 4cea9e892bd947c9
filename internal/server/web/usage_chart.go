package web

import (
	"fmt"
	"math"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/describe"
	"example.com/jobtracker/internal/model/usagetext"
)

// usageChart has a bar for each day or hour, in which the groups lie on top of each other.
type usageChart struct {
	// Unit is such as "CPU-hours", and Step "day" or "hour".
	Unit, Step  string
	Top, Middle string
	First, Last string
	Blocks      []usageBlock
}

// usageBlock is one group's part of a bar, in fractions of the chart. It is as high as the larger of what
// was held and what was used, since a task may use more than it holds. The used part is drawn darker.
type usageBlock struct {
	Colour, Title          string
	X, Width               float64
	Y, Height, UsedY, Used float64
}

// leastBars keeps the bars of a short range from growing wide.
const leastBars = 12

func drawUsage(request *api.GetUsageRequest, report *api.GetUsageResponse, scale usagetext.Scale, colours map[string]string) *usageChart {
	step := 24 * time.Hour
	if request.Step == api.GetUsageRequest_HOUR {
		step = time.Hour
	}
	last := report.Until.AsTime().Add(-time.Millisecond).Truncate(step)
	bars := max(int(last.Sub(report.Since.AsTime().Truncate(step))/step)+1, leastBars)
	first := last.Add(-time.Duration(bars-1) * step)
	label := func(t time.Time) string {
		return usagetext.Step(&api.UsageRow{Since: timestamppb.New(t)}, request.Step)
	}
	chart := &usageChart{Unit: scale.Name, Step: words(request.Step), First: label(first), Last: label(last)}

	heights, highest := map[int]float64{}, 0.0
	for _, row := range report.Rows {
		measure, bar := usagetext.Measures(row)[request.OrderBy], int(row.Since.AsTime().Sub(first)/step)
		block := usageBlock{
			Colour: colourOf(colours, row.Group), X: (float64(bar) + 0.1) / float64(bars), Width: 0.8 / float64(bars), Y: heights[bar],
			Title: fmt.Sprintf("%s, %s: %s %s held, used %s", usagetext.Step(row, request.Step), row.Group, scale.Figure(measure.Held), scale.Name, scale.Used(measure)),
		}
		if measure.Used != nil {
			block.Used = *measure.Used
		}
		block.Height = max(measure.Held, block.Used)
		if block.Height > 0 {
			heights[bar] += block.Height
			highest = max(highest, heights[bar])
			chart.Blocks = append(chart.Blocks, block)
		}
	}

	top := roundUp(highest / scale.Seconds)
	chart.Top, chart.Middle = describe.Number(top), describe.Number(top/2)
	top *= scale.Seconds
	// So far Y is a block's foot, in seconds. A drawing measures its head, downward.
	for i := range chart.Blocks {
		b := &chart.Blocks[i]
		foot := 1 - b.Y/top
		b.Height, b.Used = b.Height/top, b.Used/top
		b.Y, b.UsedY = foot-b.Height, foot-b.Used
	}
	return chart
}

// roundUp returns a round number for the top of a scale, whose half is round too.
func roundUp(value float64) float64 {
	power := math.Pow(10, math.Floor(math.Log10(max(value, 0.01))))
	for _, times := range []float64{1, 2, 3, 4, 6, 8} {
		if value <= times*power {
			return times * power
		}
	}
	return 10 * power
}
