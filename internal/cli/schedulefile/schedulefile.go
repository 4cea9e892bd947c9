// Package schedulefile reads a file of schedules, and the words that such a file shares with the flags of
// `jobtracker schedule`. It checks all that needs no cluster, and every error names its line.
package schedulefile

import (
	"errors"
	"path/filepath"
	"strings"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/cli/conffile"
	"example.com/jobtracker/internal/cli/jobfile"
	"example.com/jobtracker/internal/control/plan"
	"example.com/jobtracker/internal/model/calendar"
)

// Schedule is one of a file's, with its job's files still on this machine.
type Schedule struct {
	// Spec has the job's spec in it.
	Spec *api.ScheduleSpec
	Job  *jobfile.Job

	name *conffile.Node
}

// Place gives an error the schedule's name and line.
func (s *Schedule) Place(err error) error { return s.name.Errorf("%s: %w", s.Spec.Name, err) }

// Decode returns a file's schedules in its order. Relative paths start in the folder base.
func Decode(document *conffile.Node, base string) ([]*Schedule, error) {
	var schedules []*Schedule
	named := map[string]bool{}
	add := func(entry conffile.Entry) error {
		schedule, err := decodeOne(entry, base)
		if err != nil {
			return err
		}
		if named[schedule.Spec.Name] {
			return entry.Key.Errorf("%q is given twice", schedule.Spec.Name)
		}
		named[schedule.Spec.Name] = true
		schedules = append(schedules, schedule)
		return nil
	}
	err := document.Fields(map[string]conffile.Reader{
		"schedules": func(n *conffile.Node) error {
			if !n.IsMapping() {
				return errors.New(`expected each schedule under its name, as "nightly:" with no dash before it`)
			}
			return n.Each(add)
		},
	})
	// A file that was cut short must not pass for one that asks to prune everything.
	if err == nil && len(schedules) == 0 {
		err = document.Errorf(`the file has no schedules; the least is "schedules: {hourly: {every: 1h, job: {command: date}}}"`)
	}
	return schedules, err
}

func decodeOne(entry conffile.Entry, base string) (*Schedule, error) {
	spec := &api.ScheduleSpec{Name: strings.TrimSpace(entry.Name()), Timing: &api.Timing{}}
	if err := plan.CheckScheduleName(spec.Name); err != nil {
		return nil, entry.Key.Errorf("%w", err)
	}
	var cron, every, inline, file *conffile.Node
	params := map[string]string{}
	err := entry.Value.Fields(map[string]conffile.Reader{
		"cron":    noting(&cron, conffile.Into(&spec.Timing.Cron, conffile.Word)),
		"tz":      conffile.Into(&spec.Timing.TimeZone, parseZone),
		"every":   noting(&every, conffile.Into(&spec.Timing.Every, ParseEvery)),
		"missed":  conffile.Into(&spec.Missed, ParseMissed),
		"overlap": conffile.Into(&spec.Overlap, ParseOverlap),
		"job":     func(n *conffile.Node) error { inline = n; return nil },
		"file":    func(n *conffile.Node) error { file = n; return nil },
		"set":     func(n *conffile.Node) error { return readParams(n, params) },
	})
	if err != nil {
		return nil, err
	}
	schedule := &Schedule{Spec: spec, name: entry.Key}
	switch _, err := calendar.New(spec.Timing); {
	case (cron == nil) == (every == nil):
		return nil, schedule.Place(errors.New(`give either cron or every, as in "cron: 30 2 * * *" or "every: 1h"`))
	case err != nil && cron != nil:
		return nil, cron.Place("cron", err)
	case err != nil:
		return nil, every.Place("every", err)
	case (inline == nil) == (file == nil):
		return nil, schedule.Place(errors.New("give either job, with a job file's keys below it, or file, with a job file's path"))
	case file != nil:
		schedule.Job, err = readJobFile(file, base, params)
		if err != nil {
			return nil, schedule.Place(err)
		}
	case !inline.IsMapping():
		return nil, inline.Errorf(`job: expected a job file's keys, such as "command: date"; a job file's path goes after "file:"`)
	default:
		schedule.Job, err = decodeJob(inline, base, params)
		if err != nil {
			return nil, inline.Place(spec.Name, err)
		}
	}
	spec.Job = schedule.Job.Spec
	return schedule, nil
}

// noting keeps a value's node, for the line of an error that is found later.
func noting(node **conffile.Node, read conffile.Reader) conffile.Reader {
	return func(n *conffile.Node) error {
		*node = n
		return read(n)
	}
}

func parseZone(text string) (string, error) {
	zone, err := calendar.Zone(text)
	if err != nil {
		return "", err
	}
	return zone.String(), nil
}

func readParams(n *conffile.Node, params map[string]string) error {
	return n.Each(func(entry conffile.Entry) (err error) {
		params[strings.TrimSpace(entry.Name())], err = entry.Value.Text()
		return err
	})
}

func readJobFile(value *conffile.Node, base string, params map[string]string) (*jobfile.Job, error) {
	path, err := value.Text()
	if err != nil {
		return nil, err
	}
	path = strings.TrimSpace(path)
	if !filepath.IsAbs(path) {
		path = filepath.Join(base, path)
	}
	document, err := conffile.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return decodeJob(document, filepath.Dir(path), params)
}

func decodeJob(document *conffile.Node, base string, params map[string]string) (*jobfile.Job, error) {
	job, err := jobfile.DecodeWith(document, base, params)
	if err != nil {
		return nil, err
	}
	if !job.HasWork() {
		return nil, document.Errorf(`the job has no command; add a line such as "command: [echo, hello]"`)
	}
	if err := job.Complete(); err != nil {
		return nil, err
	}
	if job.Key != "" {
		return nil, document.Value("key").Place("key", errKey)
	}
	return job, CheckJob(job)
}

var errKey = errors.New("a schedule's job cannot have a key, which would make all its runs one job; leave it out, since a slot makes at most one job anyway")

// CheckJob refuses what only a single submission can have.
func CheckJob(job *jobfile.Job) error {
	if job.Key != "" {
		return errKey
	}
	_, err := plan.ScheduledSpec(&api.ScheduleSpec{Job: job.Spec})
	return err
}
