package plan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/lazy"
	"example.com/jobtracker/internal/model/calendar"
	"example.com/jobtracker/internal/model/shallow"
	"example.com/jobtracker/internal/model/statepb"
)

// With no leading dash or dot, no name can pass for an option or a folder above.
var validScheduleName = lazy.Regexp(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}$`)

// CheckScheduleName says what is wrong with one.
func CheckScheduleName(name string) error {
	if !validScheduleName().MatchString(name) {
		return fmt.Errorf("%.80q cannot name a schedule; use 1 to 64 letters, digits, ., - and _, beginning with a letter, a digit or _", name)
	}
	return nil
}

// ScheduledSpec returns the spec of a schedule's runs, unless that asks for what only one submission can have.
func ScheduledSpec(schedule *api.ScheduleSpec) (*api.JobSpec, error) {
	spec := schedule.GetJob()
	if spec == nil {
		return nil, errors.New("the schedule has no job")
	}
	waits := func(step *api.Step) bool { return len(step.GetSpec().GetAfter()) > 0 }
	switch {
	case len(spec.After) > 0 || slices.ContainsFunc(spec.GetWorkflow().GetSteps(), waits):
		return nil, errors.New("a schedule's job cannot wait for another job, which would expire; make both steps of one workflow")
	case spec.Stdin || spec.Submitter.GetPiped():
		return nil, errors.New("a schedule's job has no pipe to its submitter; ship its input as a file")
	}
	spec = shallow.Copy(spec)
	spec.Name = cmp.Or(spec.Name, schedule.Name)
	return spec, nil
}

// Schedule checks a schedule's spec, and returns its definition with a job that has been planned. What the spec leaves
// unset comes from kept, which may be nil.
func Schedule(spec *api.ScheduleSpec, job *statepb.Submission, kept *statepb.ScheduleDefinition) (*statepb.ScheduleDefinition, error) {
	if err := CheckScheduleName(spec.GetName()); err != nil {
		return nil, err
	}
	if api.ScheduleSpec_Missed_name[int32(spec.Missed)] == "" || api.ScheduleSpec_Overlap_name[int32(spec.Overlap)] == "" {
		return nil, errors.New("missed is ALL, LAST or NONE, and overlap is ALLOW, WAIT, SKIP or REPLACE")
	}
	times, err := calendar.New(mergeTiming(spec.Timing, kept.GetTiming()))
	if err != nil {
		return nil, err
	}
	return &statepb.ScheduleDefinition{
		Name: spec.Name, Timing: times.Timing, Job: job, JobsPerHour: times.MostPerHour() * fsm.CountJobs(job),
		Missed: cmp.Or(spec.Missed, kept.GetMissed(), api.ScheduleSpec_LAST), Overlap: cmp.Or(spec.Overlap, kept.GetOverlap(), api.ScheduleSpec_SKIP),
	}, nil
}

// mergeTiming lets a new cron line keep its zone, and a new zone its line.
func mergeTiming(given, kept *api.Timing) *api.Timing {
	switch {
	case given.GetEvery() != nil:
		return given
	case given.GetCron() != "":
		return &api.Timing{Cron: given.Cron, TimeZone: cmp.Or(given.TimeZone, kept.GetTimeZone())}
	}
	return &api.Timing{Cron: kept.GetCron(), Every: kept.GetEvery(), TimeZone: cmp.Or(given.GetTimeZone(), kept.GetTimeZone())}
}
