package web

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/api/apiconnect"
	"example.com/jobtracker/internal/model/calendar"
	"example.com/jobtracker/internal/model/describe"
)

const slotsPerPage = 50

type schedulePage struct {
	*api.Schedule
	URL, ClockProblem string
	MayControl        bool
	Policies          []field
	Job               definition
	// Graph and Steps are for a workflow.
	Graph         *stepGraph
	Steps         shortList[definition]
	Runs          []*api.Job
	Slots         []*api.Slots
	Newest, Older string
}

// definition is what a schedule's job, or one of its steps, will be. The API has redacted its secrets.
type definition struct {
	Name        string
	Settings    []field
	Env, Hadoop map[string]string
}

// scheduleRef names the schedule of the URL as the API does.
func (v *visit) scheduleRef() string {
	name := strings.ToValidUTF8(v.r.PathValue("name"), "?")
	if user := v.queryText("user"); user != "" {
		return user + "/" + name
	}
	return name
}

func (v *visit) schedule() error {
	found, err := read[api.GetScheduleResponse](v, apiconnect.ScheduleServiceGetScheduleProcedure, &api.GetScheduleRequest{Name: v.scheduleRef()})
	if err != nil {
		return err
	}
	s := found.Schedule
	status, err := v.clusterStatus()
	if err != nil {
		return err
	}
	p := schedulePage{
		Schedule: s, URL: scheduleURL(s.User, s.Spec.Name), ClockProblem: status.Schedules.GetClockProblem(), MayControl: v.hasRole(api.Token_USER),
		Policies: policies(s), Job: define(s.Spec.Name, s.Spec.Job),
	}
	if steps := s.Spec.Job.GetWorkflow().GetSteps(); len(steps) > 0 {
		p.Graph, p.Steps = defineSteps(steps)
	}
	for _, id := range s.ActiveJobIds {
		run, err := v.readJob(id)
		if statusOf(err) == http.StatusNotFound {
			continue // It has ended and was deleted meanwhile.
		} else if err != nil {
			return err
		}
		p.Runs = append(p.Runs, run.Job)
	}
	request := &api.ListSlotsRequest{Name: s.User + "/" + s.Spec.Name, PageSize: slotsPerPage, PageToken: v.queryText("page")}
	record, err := read[api.ListSlotsResponse](v, apiconnect.ScheduleServiceListSlotsProcedure, request)
	if err != nil {
		return err
	}
	p.Slots = record.Slots
	p.Newest, p.Older = pageLinks("/schedules/"+s.Spec.Name, url.Values{"user": {s.User}, "page": {request.PageToken}}, record.NextPageToken)
	return v.show("schedule", s.Spec.Name, "schedules", p)
}

func policies(s *api.Schedule) []field {
	missed := map[api.ScheduleSpec_Missed]string{
		api.ScheduleSpec_ALL:  "all: after an outage, every missed slot runs",
		api.ScheduleSpec_LAST: "last: after an outage, only the last missed slot runs",
		api.ScheduleSpec_NONE: "skip: no missed slot runs",
	}
	overlap := map[api.ScheduleSpec_Overlap]string{
		api.ScheduleSpec_ALLOW:   "allow: a slot starts beside a run that is under way",
		api.ScheduleSpec_WAIT:    "wait: a slot starts once the run before it has ended",
		api.ScheduleSpec_SKIP:    "skip: a slot makes no job while a run is under way",
		api.ScheduleSpec_REPLACE: "replace: a slot kills the run that is under way",
	}
	all := []field{{"Timing", calendar.Describe(s.Spec.Timing)}, {"Missed", missed[s.Spec.Missed]}, {"Overlap", overlap[s.Spec.Overlap]}}
	if len(s.Groups) > 0 {
		all = append(all, field{"Groups", strings.Join(s.Groups, ", ")})
	}
	return all
}

// define gives a job's settings, after those that a job's own page shows in other ways.
func define(name string, spec *api.JobSpec) definition {
	var all []field
	add := func(name, value string) {
		if value != "" {
			all = append(all, field{name, value})
		}
	}
	add("Job name", spec.GetName())
	add("Queue", spec.GetQueue())
	if spec.GetPriority() != api.Priority_PRIORITY_UNSPECIFIED {
		add("Priority", words(spec.Priority))
	}
	add("Each task", describe.Resources(spec.GetResources()))
	add("Array", describeArray(spec.GetArray()))
	if spec.GetHold() {
		add("Starts", "held")
	}
	return definition{name, append(all, settings(&api.Job{Spec: spec})...), spec.GetEnv(), spec.GetStreaming().GetSettings()}
}

func describeArray(array *api.Array) string {
	const maxRanges = 8
	if array == nil || array.Input != "" {
		return ""
	} else if len(array.Ranges) == 0 {
		return "a task for each of " + plural(array.Lines.GetCount(), "line")
	}
	var parts []string
	ranges := shorten(array.Ranges, maxRanges)
	for _, r := range ranges.Shown {
		switch {
		case r.First == r.Last:
			parts = append(parts, fmt.Sprint(r.First))
		case r.Step > 1:
			parts = append(parts, fmt.Sprintf("%d-%d:%d", r.First, r.Last, r.Step))
		default:
			parts = append(parts, fmt.Sprintf("%d-%d", r.First, r.Last))
		}
	}
	if ranges.More > 0 {
		parts = append(parts, "…")
	}
	return strings.Join(parts, ", ")
}

func defineSteps(steps []*api.Step) (*stepGraph, shortList[definition]) {
	var outline []*api.StepStatus
	for _, s := range steps {
		outline = append(outline, &api.StepStatus{Name: s.Name, Needs: s.Needs, Kind: kindOfStep(s.Spec)})
	}
	shown := shorten(steps, stepsPerPage)
	list := shortList[definition]{Count: shown.Count, More: shown.More}
	for _, s := range shown.Shown {
		d := define(s.Name, s.Spec)
		if len(s.Needs) > 0 {
			d.Settings = append([]field{{"Needs", describeNeeds(s.Needs)}}, d.Settings...)
		}
		list.Shown = append(list.Shown, d)
	}
	return drawSteps(stepsOf(outline)), list
}

func kindOfStep(spec *api.JobSpec) string {
	switch {
	case spec.GetArray() != nil:
		return "array"
	case spec.GetStreaming() != nil:
		return "streaming"
	case spec.GetApplication() != nil:
		return "application"
	}
	return "command"
}

func describeNeeds(needs []*api.Need) string {
	var parts []string
	list := shorten(needs, maxLinkedSteps)
	for _, need := range list.Shown {
		parts = append(parts, need.Step+" ("+onEnd(need.Condition)+")")
	}
	if list.More > 0 {
		parts = append(parts, "and "+count(list.More)+" more")
	}
	return strings.Join(parts, ", ")
}

// slotState is the state of the job that a slot has made, or else what became of the slot.
func slotState(slots *api.Slots) string {
	switch {
	case slots.JobState != api.Job_STATE_UNSPECIFIED:
		return jobState(&api.Job{State: slots.JobState})
	case slots.Outcome == api.Slots_WAITING:
		return "due"
	}
	return words(slots.Outcome)
}

// slotLayout has the offset, since a clock change gives two slots the same time of day.
const slotLayout = "Mon 2006-01-02 15:04:05 -07:00"

// slotTime writes a time in a schedule's zone.
func slotTime(timing *api.Timing, t *timestamppb.Timestamp) string {
	zone, err := calendar.Zone(timing.GetTimeZone())
	if err != nil {
		zone = time.UTC // The leader's release knows a zone that this one does not.
	}
	return strings.Replace(t.AsTime().In(zone).Format(slotLayout), "+00:00", "UTC", 1)
}
