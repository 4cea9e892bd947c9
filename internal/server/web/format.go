package web

import (
	"cmp"
	"fmt"
	"html/template"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/model/calendar"
	"example.com/jobtracker/internal/model/describe"
)

func formats() template.FuncMap {
	return template.FuncMap{
		"asset": func(name string) string { return "/static/" + name + "?" + assetVersion() },
		"lower": words, "sentence": sentence, "join": strings.Join, "firstLine": firstLine,
		"count": count, "plural": plural, "number": describe.Number, "size": units.Bytes, "percent": describe.Percent, "width": width, "resources": describe.Resources,
		"ago": ago, "stamp": stamp, "elapsed": elapsed, "duration": duration,
		"tone": tone, "jobState": jobState, "jobNote": jobNote, "jobBar": jobBar, "jobProgress": jobProgress, "stageBar": stageBar, "gauges": gauges, "storeGauge": storeGauge,
		"soon": soon, "onEnd": onEnd, "codeSpans": codeSpans,
		"timing": calendar.Describe, "scheduleURL": scheduleURL, "scheduleState": scheduleState, "lastRunState": lastRunState, "slotState": slotState, "slotTime": slotTime,
		"jobNumber": func(id string) string { return strings.TrimLeft(id[strings.LastIndexByte(id, '_')+1:], "0") },
	}
}

// words writes an enum's value, such as VERY_HIGH, as "very high".
func words(value any) string { return strings.ToLower(strings.ReplaceAll(fmt.Sprint(value), "_", " ")) }

// sentence begins one of the API's messages with a capital, unless it begins with a name or an ID.
func sentence(text string) string {
	word, _, _ := strings.Cut(text, " ")
	first, size := utf8.DecodeRuneInString(text)
	if text == "" || strings.ContainsAny(word, "_-/.0123456789") {
		return text
	}
	return string(unicode.ToUpper(first)) + text[size:]
}

func firstLine(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	return line
}

// span is a part of one of the API's messages, which put commands between backquotes.
type span struct {
	Text string
	Code bool
}

func codeSpans(text string) (spans []span) {
	for i, piece := range strings.Split(text, "`") {
		spans = append(spans, span{piece, i%2 == 1})
	}
	return spans
}

// onEnd says after which end of a step another one runs.
func onEnd(condition api.Dependency_Condition) string {
	if condition == api.Dependency_ANY {
		return "on any end"
	}
	return "on " + words(condition)
}

// count writes an integer with its thousands set apart.
func count(n any) string {
	digits := fmt.Sprint(n)
	for i := len(digits) - 3; i > 0 && digits[i-1] != '-'; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

func plural(n any, noun string) string {
	if text := count(n); text != "1" {
		return text + " " + noun + "s"
	}
	return "1 " + noun
}

// width is a length in a drawing.
func width(fraction float64) string { return fmt.Sprintf("%.2f%%", 100*min(max(fraction, 0), 1)) }

func part(of, whole float64) float64 {
	if whole <= 0 {
		return 0
	}
	return of / whole
}

func timeOf(t any) time.Time {
	if stamp, ok := t.(*timestamppb.Timestamp); ok {
		return stamp.AsTime()
	}
	return t.(time.Time)
}

func stamp(t any) string { return timeOf(t).UTC().Format(time.RFC3339) }

func ago(t any) string {
	if age := time.Since(timeOf(t)); age >= 5*time.Second {
		return roughly(age) + " ago"
	}
	return "just now"
}

func soon(t any) string {
	if wait := time.Until(timeOf(t)); wait >= time.Second {
		return "in " + roughly(wait)
	}
	return "now"
}

// roughly has one unit, so that a list does not flicker.
func roughly(d time.Duration) string {
	switch {
	case d < time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < 48*time.Hour:
		return fmt.Sprintf("%dh", d/time.Hour)
	}
	return fmt.Sprintf("%dd", d/(24*time.Hour))
}

func duration(value any) string {
	d, ok := value.(time.Duration)
	if !ok {
		d = value.(*durationpb.Duration).AsDuration()
	}
	if d >= 10*time.Second {
		d = d.Round(time.Second)
	}
	return units.Duration(max(d, 0))
}

func elapsed(start, finish *timestamppb.Timestamp) string {
	if start == nil {
		return ""
	}
	return duration(cmp.Or(finish, timestamppb.Now()).AsTime().Sub(start.AsTime()))
}

// tone is the class that colours the state of a job, schedule, slot, node, server or queue.
func tone(state string) string {
	switch state {
	case "succeeded", "ready", "leader", "alive", "open", "active":
		return "good"
	case "running", "under way":
		return "busy"
	case "failed", "lost", "unreachable", "unhealthy", "quarantined", "dead", "missed", "refused":
		return "bad"
	case "waiting", "held", "stopping", "draining", "disconnected", "candidate", "starting", "paused", "due", "overlapped", "rewound":
		return "warn"
	case "skipped":
		return "skipped"
	}
	return "plain"
}

func jobState(job *api.Job) string {
	switch {
	case job.Skipped:
		return "skipped"
	case job.State.Ended():
	case job.Ending == api.Job_KILLED || job.Ending == api.Job_FAILED:
		return "stopping"
	case job.Held:
		return "held"
	case job.State == api.Job_PREP:
		return "waiting"
	}
	return words(job.State)
}

// jobNote says in a line why a job waits or why it ended badly.
func jobNote(job *api.Job) string {
	if failed := describe.Work(job).Failed; job.Kind == "workflow" && failed > 0 && !job.State.Ended() {
		return plural(failed, "step") + " failed, and others have yet to end"
	}
	if job.State == api.Job_PREP || job.Held && !job.State.Ended() {
		return job.SchedulingInfo
	}
	return firstLine(job.Diagnostics)
}

// segment is a part of a bar, in fractions of its length.
type segment struct {
	Tone         string
	Start, Width float64
}

func stageBar(s *api.Stage) (bar []segment) {
	if s.Name == "master" && s.Running > 0 {
		return []segment{{"busy", 0, s.Progress}}
	}
	var start float64
	add := func(tone string, tasks int64) {
		if tasks > 0 {
			// One failure in a huge array must still be seen.
			share := part(float64(tasks), float64(s.Tasks))
			drawn := max(share, 0.006)
			bar = append(bar, segment{tone, min(start, 1-drawn), drawn})
			start += drawn
		}
	}
	add("good", s.Succeeded)
	add("bad", s.Failed)
	add("busy", s.Running)
	add("plain", s.Killed)
	return bar
}

// jobBar draws an application by what its master reports, since nobody else knows how many containers it will need.
func jobBar(job *api.Job) []segment {
	if job.Application != nil {
		return []segment{{tone(jobState(job)), 0, job.MapProgress}}
	}
	return stageBar(describe.Work(job))
}

func jobProgress(job *api.Job) string {
	if job.Application != nil {
		return describe.Percent(job.MapProgress)
	}
	sum := describe.Work(job)
	if job.Kind == "workflow" {
		return count(sum.Succeeded) + " / " + plural(sum.Tasks, "step")
	}
	return count(sum.Succeeded) + " / " + count(sum.Tasks)
}

// gauge is the use of one resource.
type gauge struct {
	Name, Used, Capacity string
	Share                float64
}

func gauges(used, capacity *api.Resources) []gauge {
	all := []gauge{
		{"CPU", describe.Number(used.GetCpus()), describe.Number(capacity.GetCpus()), part(used.GetCpus(), capacity.GetCpus())},
		{"Memory", units.Bytes(used.GetMemoryBytes()), units.Bytes(capacity.GetMemoryBytes()), part(float64(used.GetMemoryBytes()), float64(capacity.GetMemoryBytes()))},
	}
	counted := func(name string, used, capacity int64) {
		if capacity > 0 {
			all = append(all, gauge{name, count(used), count(capacity), part(float64(used), float64(capacity))})
		}
	}
	counted("GPU", used.GetGpus(), capacity.GetGpus())
	for _, name := range sortedKeys(capacity.GetCounts()) {
		counted(name, used.GetCounts()[name], capacity.Counts[name])
	}
	return all
}

func storeGauge(name string, used, limit int64) gauge {
	return gauge{name, units.Bytes(used), units.Bytes(limit), part(float64(used), float64(limit))}
}

func sortedKeys[V any](values map[string]V) []string { return slices.Sorted(maps.Keys(values)) }
