package fsm_test

import (
	"cmp"
	"fmt"
	"math"
	"runtime"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/usage"
	. "example.com/jobtracker/internal/test/fsmtest"
	"example.com/jobtracker/rpc/usagereport"
)

// meter sums usage in another way than the state machine: between each two entries, what every job then holds.
type meter struct {
	// held has CPU, memory and GPU seconds, and used CPU seconds, by a request's "by" and then by group.
	held map[[2]string][3]float64
	used map[string]float64
	// missedAnEnd is set if a job has ended and was deleted in one entry, so that its last CPU time never showed.
	missedAnEnd bool
}

func newMeter() *meter { return &meter{held: map[[2]string][3]float64{}, used: map[string]float64{}} }

func (m *meter) add(before, after *fsm.View) {
	seconds := float64(after.Meta().Clock-before.Meta().Clock) / 1000
	for job := range before.JobsBefore(math.MaxUint64, "") {
		if job.Status.State != api.Job_RUNNING {
			continue
		}
		holds, user := fsm.Used(job), job.Profile.User
		for _, group := range [][2]string{{"user", user}, {"queue", job.Status.Queue}, {"tag:rank", cmp.Or(job.Profile.Spec.Tags["rank"], "(none)")}} {
			sum := m.held[group]
			m.held[group] = [3]float64{sum[0] + seconds*float64(holds.MilliCPU)/1000, sum[1] + seconds*float64(holds.Memory), sum[2] + seconds*float64(holds.GPUs)}
		}
		if later := after.Job(job.Profile.Seq); later != nil {
			m.used[user] += float64(later.Status.CpuMillis-job.Status.CpuMillis) / 1000
		} else {
			m.missedAnEnd = true
		}
	}
}

func report(t testing.TB, view *fsm.View, request *api.GetUsageRequest) *api.GetUsageResponse {
	t.Helper()
	response, refusal := usagereport.Make(view, request, usagereport.Now{At: view.Meta().Clock, Wall: time.UnixMicro(view.Meta().WallMicros)})
	if refusal != nil {
		t.Fatal(refusal)
	}
	return response
}

func near(a, b float64) bool { return math.Abs(a-b) <= 1e-5+1e-9*math.Abs(b) }

func (m *meter) check(t testing.TB, view *fsm.View) {
	reported := map[[2]string][3]float64{}
	for _, by := range []string{"user", "queue", "tag:rank"} {
		for _, row := range report(t, view, &api.GetUsageRequest{By: by}).Rows {
			reported[[2]string{by, row.Group}] = [3]float64{row.CpuSecondsHeld, row.MemoryByteSecondsHeld, row.GpuSecondsHeld}
			if by == "user" && !m.missedAnEnd && !near(row.GetCpuSecondsUsed(), m.used[row.Group]) {
				t.Fatalf("%s has used %v CPU seconds, and the report says %v", row.Group, m.used[row.Group], row)
			}
		}
	}
	for _, groups := range []map[[2]string][3]float64{m.held, reported} {
		for group := range groups {
			got, want := reported[group], m.held[group]
			if !near(got[0], want[0]) || math.Abs(got[1]-want[1]) > 1 || !near(got[2], want[2]) {
				t.Fatalf("%v has held %v, and the report says %v", group, want, got)
			}
		}
	}
}

// runAll submits jobs of a thousandth of a CPU, each for the user with the same place, and runs them together for a second.
func runAll(w *World, users []string, specs []*api.JobSpec) {
	var commands []*statepb.Command
	for i, spec := range specs {
		spec.Resources = CPUs(0.001)
		commands = append(commands, w.As(users[i]).Command(Batch(w.Submission(spec))))
	}
	w.Apply(commands...)
	w.Schedule()
	w.Clock += 1000
	w.End(api.Attempt_SUCCEEDED, slices.Collect(w.View().Live())...)
}

func countLines(view *fsm.View) (lines int) {
	for sheet := range view.UsageSheets(usage.Day, 0, usage.Day) {
		lines += len(sheet.Lines)
	}
	return lines
}

func TestUsageTakesBoundedRoomAndItsTotalsStayWhole(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(100), "n1")
	var users []string
	var specs []*api.JobSpec
	add := func(user string, tags map[string]string) {
		users, specs = append(users, user), append(specs, &api.JobSpec{Tags: tags})
	}
	for n := range 400 {
		for flooder := range 7 {
			add(fmt.Sprint("flooder", flooder), map[string]string{fmt.Sprint("name", n): "x", "run": fmt.Sprint(n)})
		}
	}
	runAll(w, users, specs)
	users, specs = nil, nil
	for n := range 20 {
		add("analyst", map[string]string{"run": fmt.Sprint("mine", n)})
	}
	runAll(w, users, specs)
	if own := report(t, w.View(), &api.GetUsageRequest{By: "tag:run", User: "analyst"}); len(own.Rows) != 20 || own.MayBeShort {
		t.Errorf("after others' floods, a user's 20 values are %v", own)
	}
	users, specs = nil, nil
	for n := range 1500 {
		add(fmt.Sprint("user", n), map[string]string{"run": fmt.Sprint("of", n)})
	}
	runAll(w, users, specs)

	view := restored(t, w.Machine).View()
	if lines := countLines(view); lines > 3750 {
		t.Errorf("a day has %d lines", lines)
	}
	for _, by := range []string{"user", "queue", "tag:run", "tag:name399"} {
		var sum float64
		rows := report(t, view, &api.GetUsageRequest{By: by}).Rows
		for _, row := range rows {
			sum += row.TaskSeconds
		}
		if folded := rows[len(rows)-1].Group == "(other)"; sum != 7*400+20+1500 || folded == (by == "queue") {
			t.Errorf("by %s, the rows add up to %v seconds, and the last is %v", by, sum, rows[len(rows)-1])
		}
	}
	if !report(t, view, &api.GetUsageRequest{User: "user999"}).MayBeShort {
		t.Error("a filter by user does not say that users were folded")
	}
}

func TestAWallClockThatKeepsJumpingMakesFewPeriodsAndSparesTheRealOnes(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(1), "n1")
	long := w.Submit(&api.JobSpec{})
	w.Schedule()
	w.Clock += 399 * usage.Day
	w.End(api.Attempt_SUCCEEDED, w.Live(long)...)
	for n := range int64(300) {
		w.WallAhead = (500 + 3*n) * usage.Day * (n%2*2 - 1)
		runAll(w, []string{"analyst"}, []*api.JobSpec{{}})
	}
	w.WallAhead = 0
	w.Advance(1)
	for length, most := range map[int64]int{usage.Day: 450, usage.Hour: 100} {
		if sheets := len(slices.Collect(w.View().UsageSheets(length, math.MinInt64, math.MaxInt64))); sheets != most {
			t.Errorf("there are %d periods of %d ms", sheets, length)
		}
	}
	if total := report(t, w.View(), &api.GetUsageRequest{Since: timestamppb.New(time.Unix(0, 0))}).Total; total.CpuSecondsHeld != 399*86400 {
		t.Errorf("of 399 days, this is left: %v", total)
	}
}

// BenchmarkUsageLine measures the room of a line, for docs/usage.md.
func BenchmarkUsageLine(b *testing.B) {
	w := New(b)
	w.AddNodes(CPUs(100), "n1")
	for n := range 500 {
		w.As(fmt.Sprint("user", n%100)).Submit(&api.JobSpec{Resources: CPUs(0.1), Tags: map[string]string{"project": fmt.Sprint("project", n)}})
	}
	w.Schedule()
	w.Clock += 399 * usage.Day
	w.End(api.Attempt_SUCCEEDED, slices.Collect(w.View().Live())...)
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	before := heap()
	view := restored(b, w.Machine).View()
	perLine := (heap() - before) / (600 * (400 + 73))
	for b.Loop() {
		report(b, view, &api.GetUsageRequest{By: "tag:project", Since: timestamppb.New(time.Unix(0, 0))})
	}
	b.ReportMetric(perLine, "B/line")
	runtime.KeepAlive(w)
}
