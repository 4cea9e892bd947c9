package slots_test

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/control/plan"
	"example.com/jobtracker/internal/control/slots"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/test/fsmtest"
)

const (
	hour = 3600
	year = 365 * 24 * hour
	// midnight begins 2026-03-01. Records are written in hours since then.
	midnight = 1_772_323_200
)

// world has one schedule, which is hourly unless the test says otherwise, and a leader whose wall clock the test sets.
type world struct {
	*fsmtest.World
	id uint64
	at slots.Moment
}

func newWorld(t *testing.T, spec *api.ScheduleSpec) *world {
	w := &world{World: fsmtest.New(t)}
	w.AddNodes(fsmtest.CPUs(100), "n1")
	w.setClock(midnight + 1)
	if spec.Name = "hourly"; spec.Timing == nil {
		spec.Timing = &api.Timing{Every: durationpb.New(time.Hour)}
	}
	definition, err := plan.Schedule(spec, w.Submission(&api.JobSpec{}), nil)
	if err != nil {
		t.Fatal(err)
	}
	w.id = w.Do(&statepb.PutSchedule{User: "etl", Definition: definition, Now: w.at.Now}).Schedule
	w.lead()
	return w
}

func (w *world) schedule() *fsm.Schedule { return w.View().Schedule(w.id) }

func (w *world) setClock(now int64) { w.at.Now, w.WallAhead = now, now*1000-w.Clock }

func (w *world) must(command *statepb.AdvanceSchedule, err error) {
	w.T.Helper()
	if err != nil {
		w.T.Fatal(err)
	}
	w.Do(command)
}

// lead does what a Runner would, until nothing is due.
func (w *world) lead() {
	w.T.Helper()
	for turns := 0; w.schedule().Due <= w.at.Now; turns++ {
		if turns == 1000 {
			w.T.Fatal("the schedule stays due")
		}
		w.must(slots.Advance(w.View(), w.schedule(), w.at))
	}
	w.Schedule()
}

// leadAt has the same leader go on at each of some hours.
func (w *world) leadAt(hours ...int64) {
	for _, h := range hours {
		w.setClock(midnight + h*hour)
		w.lead()
	}
}

func (w *world) electAt(now int64) {
	w.setClock(now)
	w.at.LedSince = now
	w.lead()
}

func (w *world) endRuns(outcome api.Attempt_Outcome) {
	w.End(outcome, slices.Collect(w.View().Live())...)
	w.lead()
}

func (w *world) backfill(from, to int64) error {
	command, _, err := slots.Backfill(w.View(), w.schedule(), w.at, slots.Range{From: midnight + from*hour, To: midnight + to*hour})
	if err == nil {
		w.Do(command)
		w.lead()
	}
	return err
}

func (w *world) wantRecord(want string) {
	w.T.Helper()
	var rows []string
	for record := range w.View().SlotsFrom(w.id, math.MinInt64) {
		span := fmt.Sprint((record.First - midnight) / hour)
		if record.Count > 1 {
			span += fmt.Sprint("..", (record.Last-midnight)/hour)
		}
		if record.Count != (record.Last-record.First)/hour+1 {
			w.T.Errorf("%v has the wrong count", record)
		}
		rows = append(rows, span+" "+strings.ToLower(record.Outcome.String()))
	}
	if got := strings.Join(rows, ", "); got != want {
		w.T.Fatalf("the record is\n%.1000s, want\n%s", got, want)
	}
}

func (w *world) wantJobs(want uint64) {
	w.T.Helper()
	if got := w.View().Meta().LastJob; got != want {
		w.T.Fatalf("%d jobs were made, want %d", got, want)
	}
}

func (w *world) troubles() (text string) {
	for _, trouble := range slots.Troubles(w.View(), w.schedule(), "hourly", time.Unix(w.at.Now, 0)) {
		text += trouble.Cause + ": " + trouble.Text + "; " + trouble.Remedy + "\n"
	}
	return text
}

func (w *world) wantTrouble(want string) {
	w.T.Helper()
	if got := w.troubles(); !strings.Contains(got, want) || (got == "") != (want == "") {
		w.T.Fatalf("the troubles are %q, want %q", got, want)
	}
}

func TestSlotsThatComeWithNoLeader(t *testing.T) {
	for _, c := range []struct {
		missed api.ScheduleSpec_Missed
		late   int64
		want   string
	}{
		{0, 1800, "1..2 missed, 3 started"},
		{api.ScheduleSpec_ALL, 1800, "1 started, 2..3 waiting"},
		{api.ScheduleSpec_NONE, 1800, "1..3 missed"},
		{api.ScheduleSpec_NONE, 2, "1..2 missed, 3 started"}, // An election is no outage.
	} {
		w := newWorld(t, &api.ScheduleSpec{Missed: c.missed})
		w.electAt(midnight + 3*hour + c.late)
		w.wantRecord(c.want)
	}
}

func TestMissedSlotsRunInTurnUnderLeadersThatComeAndGo(t *testing.T) {
	w := newWorld(t, &api.ScheduleSpec{Missed: api.ScheduleSpec_ALL})
	for job := range uint64(3) {
		w.electAt(midnight + 3*hour + 60*int64(job+1))
		w.wantJobs(job + 1)
		if got, want := w.View().Job(job+1).Profile.Run.By.ScheduledAt, fmt.Sprintf("2026-03-01T%02d:00:00Z", job+1); got != want {
			t.Fatalf("job %d is for %s, want %s", job+1, got, want)
		}
		w.End(api.Attempt_SUCCEEDED, w.Live(job+1)...)
	}
	w.lead()
	w.wantRecord("1 started, 2 started, 3 started")
	w.wantTrouble("")
}

func TestADeposedLeadersCommandMakesNoSecondJob(t *testing.T) {
	w := newWorld(t, &api.ScheduleSpec{Overlap: api.ScheduleSpec_ALLOW})
	w.setClock(midnight + hour)
	late, err := slots.Advance(w.View(), w.schedule(), w.at)
	if err != nil {
		t.Fatal(err)
	}
	w.electAt(midnight + hour + 1)
	stale := w.Try(late).Error
	late.Revision = w.schedule().Revision
	if misfit := w.Try(late).Error; stale.GetReason() != api.Error_CONFLICT || misfit.GetReason() != api.Error_INVALID {
		t.Errorf("the refusals are %v and %v", stale, misfit)
	}
	w.wantJobs(1)
}

func TestTwentyElectionsStartNothingBesideALongRun(t *testing.T) {
	w := newWorld(t, &api.ScheduleSpec{})
	w.leadAt(1)
	for h := range int64(20) {
		w.electAt(midnight + (h+2)*hour + h%3)
	}
	w.wantJobs(1)
	// The last slot came with no leader, which cannot know yet whether the run had ended.
	w.wantRecord("1 started, 2..20 overlapped, 21 waiting")
	w.setClock(w.at.Now + 3)
	w.lead()
	w.wantRecord("1 started, 2..21 overlapped")
	w.leadAt(22)
	w.wantTrouble("overlapping: its last 21 slots made no job")
	w.endRuns(api.Attempt_SUCCEEDED)
	w.leadAt(23)
	w.wantRecord("1 started, 2..22 overlapped, 23 started")
}

func TestASlotRunsIfTheRunThatSeemedUnderWayHadEndedDuringTheOutage(t *testing.T) {
	w := newWorld(t, &api.ScheduleSpec{})
	w.leadAt(1)
	w.electAt(midnight + 2*hour + 600)
	w.endRuns(api.Attempt_SUCCEEDED)
	w.wantRecord("1 started, 2 started")
}

func TestRunsThatAreAlwaysReplacedAreATrouble(t *testing.T) {
	w := newWorld(t, &api.ScheduleSpec{Overlap: api.ScheduleSpec_REPLACE})
	w.leadAt(1)
	for h := range int64(2) {
		w.leadAt(2 + h)
		w.endRuns(api.Attempt_KILLED)
	}
	w.wantTrouble("failing: its last 2 runs have failed, or were replaced")
}

func TestTheRecordFollowsARetryThatHasNothingLeftToRun(t *testing.T) {
	w := newWorld(t, &api.ScheduleSpec{})
	w.leadAt(1)
	w.Do(&api.KillJobsRequest{Ids: []string{"1"}})
	w.endRuns(api.Attempt_SUCCEEDED)
	w.Do(&api.RetryJobRequest{Id: "1"})
	if got := slices.Collect(w.View().SlotsFrom(w.id, 0))[0].State; got != api.Job_SUCCEEDED {
		t.Errorf("the record says %s", got)
	}
}

func TestOverlap(t *testing.T) {
	for overlap, want := range map[api.ScheduleSpec_Overlap][2]string{
		api.ScheduleSpec_SKIP:    {"1 started, 2..3 overlapped", "1 started, 2..3 overlapped"},
		api.ScheduleSpec_WAIT:    {"1 started, 2 overlapped, 3 waiting", "1 started, 2 overlapped, 3 started"},
		api.ScheduleSpec_REPLACE: {"1 started, 2 overlapped, 3 waiting", "1 started, 2 overlapped, 3 started"},
		api.ScheduleSpec_ALLOW:   {"1 started, 2 started, 3 started", "1 started, 2 started, 3 started"},
	} {
		w := newWorld(t, &api.ScheduleSpec{Overlap: overlap})
		w.leadAt(1, 2, 3)
		w.wantRecord(want[0])
		if stopping := w.View().Attempt(w.Live(1)[0]).Stop != nil; stopping != (overlap == api.ScheduleSpec_REPLACE) {
			t.Errorf("under %s, the first run is stopping: %v", overlap, stopping)
		}
		w.endRuns(api.Attempt_SUCCEEDED)
		w.wantRecord(want[1])
	}
}

func TestARunByHandWaitsForTheOneUnderWayAndTakesNoSlot(t *testing.T) {
	w := newWorld(t, &api.ScheduleSpec{})
	w.leadAt(1)
	w.Do(&statepb.RunSchedule{Id: w.id})
	if w.Schedule(); len(w.Live(2)) > 0 {
		t.Fatal("two runs overlap")
	}
	if w.endRuns(api.Attempt_SUCCEEDED); len(w.Live(2)) == 0 {
		t.Fatal("the second run has not started")
	}
	w.leadAt(2)
	w.wantRecord("1 started, 2 overlapped")
}

func TestAClockThatJumpsBackRepeatsNoSlot(t *testing.T) {
	for _, back := range []int64{1, year / hour} {
		w := newWorld(t, &api.ScheduleSpec{Missed: api.ScheduleSpec_ALL, Overlap: api.ScheduleSpec_ALLOW})
		w.leadAt(1, 2, 2-back)
		w.wantTrouble("clock: it has passed its slots up to 2026-03-01T02:00:00Z")
		w.leadAt(1, 2, 3)
		w.wantRecord("1 started, 2 started, 3 started")
		w.wantJobs(3)
	}
}

func TestAClockThatJumpsAheadAndIsSetRight(t *testing.T) {
	w := newWorld(t, &api.ScheduleSpec{Overlap: api.ScheduleSpec_ALLOW})
	w.leadAt(1, 3, 2, 3, 4)
	w.wantRecord("1 started, 2 missed, 3 started, 4 started")

	w.leadAt(4+year/hour, 5)
	w.wantRecord("1 started, 2 missed, 3 started, 4 started, 5..8763 missed, 8764 started")
	w.wantTrouble("`jobtracker schedule resume hourly` sets it back")
	w.must(slots.SetBack(w.View(), w.schedule(), w.at.Now))
	w.leadAt(6, 8764, 8765)
	w.wantRecord("1 started, 2 missed, 3 started, 4 started, 5 missed, 6 started, 7..8762 missed, 8763 started, 8764 started, 8765 started")
	w.wantJobs(7)
}

func TestCatchingUpIsBounded(t *testing.T) {
	w := newWorld(t, &api.ScheduleSpec{Missed: api.ScheduleSpec_ALL})
	w.leadAt(10_500)
	w.wantRecord("1..500 missed, 501 started, 502..10500 waiting")
}

func TestALeaderTrustsItsClockOnlyIfMostServersAgree(t *testing.T) {
	now, others := time.Now(), []string{"s2", "s3"}
	var clocks slots.Clocks
	if err := clocks.Check(now, others); !errors.Is(err, slots.ErrClocksUnknown) {
		t.Errorf("before it has heard from any: %v", err)
	}
	if err := clocks.Check(now, nil); err != nil {
		t.Errorf("alone: %v", err)
	}
	clocks.Note("s2", time.Now())
	for jump, want := range map[time.Duration]string{time.Hour: "ahead of", -time.Hour: "behind", year * time.Second: "ahead of", -year * time.Second: "behind"} {
		if err := clocks.Check(time.Now().Add(jump), others); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("after a jump of %s: %v", jump, err)
		}
	}
	clocks.Note("s3", time.Now().Add(time.Hour))
	if err := clocks.Check(time.Now(), others); err != nil {
		t.Errorf("with one wrong follower: %v", err)
	}
}

func TestARestoredBackupFiresNoneOfItsPastUnasked(t *testing.T) {
	w := newWorld(t, &api.ScheduleSpec{Missed: api.ScheduleSpec_ALL})
	w.leadAt(2)
	w.End(api.Attempt_SUCCEEDED, w.Live(1)...)
	w.wantRecord("1 started, 2 waiting")
	w.setClock(midnight + 5*hour)
	w.Log = append(w.Log, nil)
	if _, err := w.Machine.BeginEpoch(fsm.Rewind{Epoch: fsmtest.Stamp + 1, Index: uint64(len(w.Log)), WallMicros: w.at.Now * 1e6, Cause: "restored"}); err != nil {
		t.Fatal(err)
	}
	w.electAt(midnight + 6*hour + 1)
	w.wantRecord("1 started, 2..6 rewound")
	w.wantJobs(1)
	w.wantTrouble("missed:")
	w.leadAt(7)
	w.wantRecord("1 started, 2..6 rewound, 7 started")
}

func TestBackfillRunsOnlyWhatMadeNoJobAndAFewAtATime(t *testing.T) {
	w := newWorld(t, &api.ScheduleSpec{Overlap: api.ScheduleSpec_ALLOW})
	w.leadAt(1, 9)
	w.endRuns(api.Attempt_SUCCEEDED)
	w.wantTrouble("it has missed 7 slots; `jobtracker schedule backfill hourly --from 2026-03-01T02:00:00Z`")
	for range 2 {
		if err := w.backfill(-1, 6); err != nil {
			t.Fatal(err)
		}
		w.wantRecord("-1 started, 0 started, 1 started, 2 started, 3 started, 4..6 waiting, 7..8 missed, 9 started")
	}
	w.wantTrouble("it has missed 2 slots; `jobtracker schedule backfill hourly --from 2026-03-01T07:00:00Z`")
	w.endRuns(api.Attempt_SUCCEEDED)
	w.wantJobs(9)
	for from, want := range map[int64]string{10: "yet to come", -20_000: "the limit is 10000"} {
		if err := w.backfill(from, 10); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("from hour %d: got %v, want %s", from, err, want)
		}
	}
}

func TestAPausedScheduleIsNeverDueAndItsSlotsAreOnRecord(t *testing.T) {
	w := newWorld(t, &api.ScheduleSpec{Missed: api.ScheduleSpec_ALL})
	w.Do(&statepb.PauseSchedule{Id: w.id, Pause: &api.Pause{Reason: "asked"}})
	if due := slices.Collect(w.View().SchedulesByDue()); len(due) > 0 {
		t.Error("it is due")
	}
	w.leadAt(3)
	w.Do(&statepb.PauseSchedule{Id: w.id})
	w.leadAt(3, 4)
	w.wantRecord("1..3 paused, 4 started")
	w.wantTrouble("")
}

func TestEachRunIsCheckedAgainstItsQueue(t *testing.T) {
	w := newWorld(t, &api.ScheduleSpec{})
	w.Caller.Admin = true
	w.Queues(&api.Queue{Name: "default", Submit: &api.ACL{Users: []string{"analyst"}}})
	w.leadAt(1, 2)
	w.wantRecord("1..2 refused")
	w.wantTrouble("refused: its last 2 slots made no job")
	w.Queues(&api.Queue{Name: "default"})
	w.leadAt(3)
	w.wantRecord("1..2 refused, 3 started")
}

func TestRunsThatFailInARowAreATrouble(t *testing.T) {
	w := newWorld(t, &api.ScheduleSpec{})
	for h, step := range []struct {
		outcome api.Attempt_Outcome
		want    string
	}{{api.Attempt_EXIT_CODE, ""}, {api.Attempt_EXIT_CODE, "failing: its last 2 runs"}, {api.Attempt_SUCCEEDED, ""}} {
		w.leadAt(int64(h + 1))
		w.endRuns(step.outcome)
		w.wantTrouble(step.want)
	}
}

func TestALongRecordIsFoldedAndStillKnowsWhatMadeNoJob(t *testing.T) {
	w := newWorld(t, &api.ScheduleSpec{Overlap: api.ScheduleSpec_ALLOW})
	w.leadAt(3)
	for h := range int64(2100) {
		w.leadAt(4 + h)
	}
	if rows := len(slices.Collect(w.View().SlotsFrom(w.id, 0))); rows != 2000 {
		t.Errorf("the record has %d rows", rows)
	}
	if err := w.backfill(1, 3000); err != nil {
		t.Fatal(err)
	}
	w.wantJobs(2103)
}
