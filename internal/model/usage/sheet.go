package usage

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/tag"
)

// The room in one period. What finds none is added to a line named tag.Other, so that sums stay whole.
// Lines are only ever added, so a line that exists has all of its usage.
const (
	// maxQueueLines counts a line for each user, and one for each of a user's queues.
	maxQueueLines = 2_000
	maxTagLines   = 1_500

	maxQueuesOfUser = 50
	// maxValuesOfTag keeps a tag that differs for each job from crowding out its user's other tags.
	maxValuesOfTag = 100
	// A user's lines past maxValuesOfUser are kept for the tag.Other of each tag.
	maxValuesOfUser   = 160
	maxTagLinesOfUser = 200
)

// Lines counts the lines of a sheet, or of all sheets of a period.
type Lines struct{ Queues, Tags int }

// Plus returns l + n×other.
func (l Lines) Plus(other Lines, n int) Lines {
	return Lines{l.Queues + n*other.Queues, l.Tags + n*other.Tags}
}

// HasRoomForUser reports whether a period with these lines takes another user's sheet.
func (l Lines) HasRoomForUser() bool { return l.Queues+2 <= maxQueueLines }

// LinesOf counts a sheet's lines. Every sheet has room for the queue tag.Other.
func LinesOf(sheet *statepb.UsageSheet) (lines Lines) {
	if sheet == nil {
		return lines
	}
	lines.Queues = 1
	for _, line := range sheet.Lines {
		if line.Tag != "" {
			lines.Tags++
		} else if line.Queue != tag.Other {
			lines.Queues++
		}
	}
	return lines
}

// AmountsOf returns a line's amounts.
func AmountsOf(line *statepb.UsageLine) Amounts { return Amounts(line.Amounts) }

// HasLine reports whether a sheet has a line for a tag's value in a queue.
func HasLine(sheet *statepb.UsageSheet, queue, name, value string) bool {
	_, found := slices.BinarySearchFunc(sheet.Lines, &statepb.UsageLine{Queue: queue, Tag: name, Value: value}, compareLines)
	return found
}

// Check refuses a sheet that was read from a snapshot, if it would be misread.
func Check(sheet *statepb.UsageSheet) error {
	for _, line := range sheet.Lines {
		if len(line.Amounts) != places {
			return errors.New("a line of usage has the wrong number of amounts")
		}
	}
	if !slices.IsSortedFunc(sheet.Lines, compareLines) {
		return errors.New("some lines of usage are out of order")
	}
	return nil
}

func compareLines(a, b *statepb.UsageLine) int {
	return cmp.Or(strings.Compare(a.Queue, b.Queue), strings.Compare(a.Tag, b.Tag), strings.Compare(a.Value, b.Value))
}

// Add returns a copy of a sheet with a charge added. others is the lines of the period's other sheets.
//
// Nobody may have more lines than the period has left, so there is room for the next user however many fill theirs.
func Add(sheet *statepb.UsageSheet, charge Charge, others Lines) *statepb.UsageSheet {
	if sheet.User == tag.Other {
		others = Lines{} // It is made when the period is full, and has room of its own.
	}
	w := writer{lines: slices.Clone(sheet.Lines), own: LinesOf(sheet), others: others}
	w.amounts.Add(charge.Rate, float64(charge.Millis))
	whole := w.addToQueue(charge.Queue)
	if len(charge.Tags) > 0 {
		for _, name := range slices.Sorted(maps.Keys(charge.Tags)) {
			if !w.addToTag(whole.Queue, name, charge.Tags[name]) {
				whole.LacksTags = true
			}
		}
	}
	return &statepb.UsageSheet{StartMillis: sheet.StartMillis, LengthMillis: sheet.LengthMillis, User: sheet.User, Lines: w.lines}
}

// writer adds the same amounts to several lines of one sheet. It replaces lines, since readers may hold the old ones.
type writer struct {
	lines       []*statepb.UsageLine
	own, others Lines
	amounts     Amounts
}

func (w *writer) addToQueue(queue string) *statepb.UsageLine {
	line := &statepb.UsageLine{Queue: queue}
	queues, left := w.own.Queues-1, maxQueueLines-w.others.Queues-w.own.Queues
	if !w.has(line) && queues >= min(maxQueuesOfUser, left) {
		line.Queue = tag.Other
	}
	w.add(line)
	return line
}

// addToTag reports whether the tag has a line.
func (w *writer) addToTag(queue, name, value string) bool {
	line := &statepb.UsageLine{Queue: queue, Tag: name, Value: value}
	left := maxTagLines - w.others.Tags - w.own.Tags
	if !w.has(line) && (w.own.Tags >= min(maxValuesOfUser, left) || w.countLines(name) >= maxValuesOfTag) {
		line.Value = tag.Other
	}
	if !w.has(line) {
		if w.own.Tags >= min(maxTagLinesOfUser, left) {
			return false
		}
		w.own.Tags++
	}
	w.add(line)
	return true
}

func (w *writer) countLines(name string) (count int) {
	for _, line := range w.lines {
		if line.Tag == name {
			count++
		}
	}
	return count
}

func (w *writer) has(line *statepb.UsageLine) bool {
	_, found := slices.BinarySearchFunc(w.lines, line, compareLines)
	return found
}

// add fills in a new line, and puts it in the place of the one with its names.
func (w *writer) add(line *statepb.UsageLine) {
	sum := w.amounts
	if i, found := slices.BinarySearchFunc(w.lines, line, compareLines); found {
		sum.Add(AmountsOf(w.lines[i]), 1)
		line.LacksTags = w.lines[i].LacksTags
		w.lines[i] = line
	} else {
		w.lines = slices.Insert(w.lines, i, line)
	}
	line.Amounts = sum[:]
}
