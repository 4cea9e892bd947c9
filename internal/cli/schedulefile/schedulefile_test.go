package schedulefile

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/cli/conffile"
)

func decode(base, text string) ([]*Schedule, error) {
	document, err := conffile.Read("s.yaml", strings.NewReader(text))
	if err != nil {
		return nil, err
	}
	return Decode(document, base)
}

func TestPathsStartInTheFileThatNamesThem(t *testing.T) {
	base := t.TempDir()
	if err := os.Mkdir(filepath.Join(base, "jobs"), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(base, "jobs", "load.yaml"), []byte("command: [load, '${REGION}']\nfiles: [load.sh]"), 0o600); err != nil {
		t.Fatal(err)
	}
	schedules, err := decode(base, `
schedules:
  nightly: {cron: 30 2 * * *, tz: europe/berlin, missed: Skip, overlap: WAIT, file: jobs/load.yaml, set: {REGION: eu; west}}
  poll: {every: 90s, job: {files: [poll.sh], steps: {only: {command: date}}}}`)
	if err != nil || len(schedules) != 2 {
		t.Fatalf("got %v, %v", schedules, err)
	}
	nightly, poll := schedules[0], schedules[1]
	if spec := nightly.Spec; spec.Timing.TimeZone != "Europe/Berlin" || spec.Missed != api.ScheduleSpec_NONE || spec.Overlap != api.ScheduleSpec_WAIT {
		t.Errorf("nightly is %v", spec)
	}
	if argv := nightly.Spec.Job.GetCommand().GetArgv(); !slices.Equal(argv, []string{"load", "eu; west"}) {
		t.Errorf("nightly runs %q", argv)
	}
	if poll.Spec.Timing.Every.AsDuration() != 90*time.Second || len(poll.Spec.Job.GetWorkflow().GetSteps()) != 1 {
		t.Errorf("poll is %v", poll.Spec)
	}
	for schedule, want := range map[*Schedule]string{nightly: "jobs/load.sh", poll: "poll.sh"} {
		if files := schedule.Job.Uploads(); len(files) != 1 || files[0].Path != filepath.Join(base, want) {
			t.Errorf("%s ships %v, want %s", schedule.Spec.Name, files, want)
		}
	}
}

func TestFaultsAreRefusedWithTheirLines(t *testing.T) {
	const head, job = "schedules:\n  a:\n", "\n    job: {command: date}"
	for text, want := range map[string]string{
		"":                        "line 1: the file has no schedules",
		"schedules:":              "line 1: the file has no schedules",
		"schedules:\n  - name: a": "line 2: schedules: expected each schedule under its name",
		"schedules:\n  a/b: {}":   `line 2: "a/b" cannot name a schedule`,
		head + "    every: 1h" + job + "\n  'a ':\n    every: 2h" + job: `line 5: "a" is given twice`,

		head + job: "line 2: a: give either cron or every",
		head + "    cron: 0 2 * * *\n    every: 1h" + job:                     "line 2: a: give either cron or every",
		head + "    cron: 0 0 30 2 *" + job:                                   `line 3: cron: the cron line "0 0 30 2 *" never matches`,
		head + "    cron: * * * * *" + job:                                    "line 3: a cron line that starts with * or @ needs quotes",
		head + "    cron: @daily" + job:                                       "line 3: a cron line that starts with * or @ needs quotes",
		head + "    cron: 0 2 * * *\n    tz: Berlin" + job:                    `line 4: tz: "Berlin" is not a time zone; did you mean "Europe/Berlin"?`,
		head + "    every: 60" + job:                                          "line 3: every: the duration \"60\" needs a unit",
		head + "    every: 1h\n    tz: UTC" + job:                             "line 3: every: an interval follows real time",
		head + "    every: 1h\n    overlap: forbid" + job:                     "line 4: overlap: \"forbid\" is no rule",
		head + "    every: 1h\n    mised: all" + job:                          `line 4: unknown key "mised"; did you mean "missed"?`,
		head + "    every: 1h":                                                "line 2: a: give either job",
		head + "    every: 1h\n    file: a.yaml" + job:                        "line 2: a: give either job",
		head + "    every: 1h\n    job: a.yaml":                               `line 4: job: expected a job file's keys`,
		head + "    every: 1h\n    file: absent.yaml":                         "absent.yaml: no such file",
		head + "    every: 1h\n    job: {memory: 1G}":                         "line 4: the job has no command",
		head + "    every: 1h\n    job:\n      command: date\n      key: k":   "line 6: key: a schedule's job cannot have a key",
		head + "    every: 1h\n    job:\n      command: date\n      after: 7": "line 5: a: a schedule's job cannot wait for another job",
	} {
		if _, err := decode(t.TempDir(), text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}
