package nodemanager_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/hadoop/streaming"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
)

// wordCount is a streaming job of two maps, each of which has a word for each of three reducers.
type wordCount struct {
	t      *testing.T
	job    *wirepb.JobInfo
	output string
}

func newWordCount(t *testing.T, s *session, mapper string) *wordCount {
	input := t.TempDir()
	check(t, os.WriteFile(filepath.Join(input, "a"), []byte("a b c\nc\n"), 0o600))
	check(t, os.WriteFile(filepath.Join(input, "b"), []byte("c b b a c\n"), 0o600))
	w := &wordCount{t: t, output: filepath.Join(t.TempDir(), "out")}
	parsed, err := streaming.Parse([]string{"-D", "mapreduce.job.maps=1", "-input", input, "-output", w.output, "-mapper", "map.sh", "-reducer", "uniq -c", "-numReduceTasks", "3"}, input)
	check(t, err)
	w.job = order(&api.JobSpec{Files: []*api.File{{Name: "map.sh", Executable: true, Sha256: s.leader.stage("#!/bin/sh\n" + mapper)}},
		Kind: &api.JobSpec_Streaming{Streaming: &api.Streaming{Settings: parsed.Job.Settings}}}).Jobs[0]
	if end := w.win(s, "setup", 0, 0, 1); end.NextStageTasks != 2 {
		t.Fatalf("setup ended with %v", end)
	}
	s.leader.setWinner("map", 2)
	return w
}

func (w *wordCount) start(s *session, stage string, index int64, number int32) string {
	orders := orderOf(w.job, stage, index, number)
	orders.Start[0].Commit = stage == "cleanup"
	return s.send(orders)
}

func (w *wordCount) crown(s *session, id, stage string, index, tasks int64) *statepb.AttemptEnd {
	w.t.Helper()
	end := s.end(id, api.Attempt_SUCCEEDED)
	s.acknowledge(id)
	s.leader.setWinner(stage, tasks, &wirepb.Winner{Index: index, AttemptId: id, NodeAddress: s.hello.Node.Address, Result: end.Result})
	return end
}

func (w *wordCount) win(s *session, stage string, index int64, number int32, tasks int64) *statepb.AttemptEnd {
	w.t.Helper()
	return w.crown(s, w.start(s, stage, index, number), stage, index, tasks)
}

func (w *wordCount) startReducers(s *session) (ids []string) {
	for i := range int64(3) {
		ids = append(ids, w.start(s, "reduce", i, 0))
	}
	return ids
}

// finish waits for the reducers, commits and checks the counts.
func (w *wordCount) finish(s *session, reducers []string) {
	w.t.Helper()
	for i, id := range reducers {
		w.crown(s, id, "reduce", int64(i), 3)
	}
	w.win(s, "cleanup", 0, 0, 1)
	var counts []string
	for i := range reducers {
		for line := range strings.Lines(contents(filepath.Join(w.output, fmt.Sprintf("part-%05d", i)))) {
			counts = append(counts, strings.Join(strings.Fields(line), " "))
		}
	}
	if slices.Sort(counts); !slices.Equal(counts, []string{"2 a", "3 b", "4 c"}) || !exists(filepath.Join(w.output, "_SUCCESS")) {
		w.t.Errorf("the output is %q", counts)
	}
}

const splitWords = "tr ' ' '\\n'"

func TestMapReduceAcrossNodesRidesOutRestarts(t *testing.T) {
	t.Parallel()
	first, s1 := connected(t)
	l := s1.leader
	second := newNode(t, l)
	second.startProcess()
	s2 := l.accept()
	w := newWordCount(t, s1, "echo reporter:counter:words,maps,1 >&2;"+splitWords)
	end := w.win(s1, "map", 0, 0, 2)
	if !slices.ContainsFunc(end.Counters, func(c *api.Counter) bool { return c.Group == "words" && c.Value == 1 }) {
		t.Errorf("the map's counters are %v", end.Counters)
	}

	// The map's output outlives a restart of its node manager, which therefore does not leave.
	first.stop()
	first.start()
	left := s1.leaving.Load()
	if s1 = l.accept(); left || !slices.Equal(s1.hello.KeptJobIds, []string{w.job.Id}) {
		t.Fatalf("left: %v; the Hello is %v", left, s1.hello)
	}
	l.mu.Lock()
	l.winners["map"][0].NodeAddress = s1.hello.Node.Address // its port has changed
	l.mu.Unlock()

	reducers := w.startReducers(s2)
	eventually(t, "all reducers have fetched the first map", func() bool {
		progress := s2.heartbeat.Load().GetProgress()
		return len(progress) == 3 && !slices.ContainsFunc(progress, func(p *wirepb.Progress) bool { return p.Fraction == 0 })
	})
	eventually(t, "they share one poll", func() bool { return l.waiting.Load() == 1 })
	second.kill()
	second.startProcess()
	s2 = l.accept()
	w.win(s2, "map", 1, 0, 2)
	w.finish(s2, reducers)

	s1.orders <- &wirepb.Orders{ReleasedJobIds: []string{w.job.Id}}
	eventually(t, "the released output is gone", func() bool { return !exists(first.path("kept", end.AttemptId)) })
}

func TestReducersMoveOnFromAPausedNode(t *testing.T) {
	t.Parallel()
	paused, s1 := connectedProcess(t)
	l := s1.leader
	newNode(t, l).start()
	s2 := l.accept()
	w := newWordCount(t, s1, splitWords)
	w.win(s1, "map", 0, 0, 2)
	w.win(s2, "map", 1, 0, 2)
	check(t, paused.process.Signal(syscall.SIGSTOP))
	reducers := w.startReducers(s2)
	eventually(t, "all reducers have fetched what they can", func() bool {
		progress := s2.heartbeat.Load().GetProgress()
		return len(progress) == 3 && !slices.ContainsFunc(progress, func(p *wirepb.Progress) bool { return p.Fraction == 0 })
	})
	w.win(s2, "map", 0, 1, 2)
	w.finish(s2, reducers)
}

func TestMissingMapOutputIsReported(t *testing.T) {
	t.Parallel()
	n, s := connected(t)
	w := newWordCount(t, s, splitWords)
	lost := w.win(s, "map", 0, 0, 2).AttemptId
	w.win(s, "map", 1, 0, 2)
	check(t, os.RemoveAll(n.path("kept", lost)))
	reducers := w.startReducers(s)
	eventually(t, "the leader hears of it", func() bool {
		s.leader.mu.Lock()
		defer s.leader.mu.Unlock()
		return slices.Contains(s.leader.unreadable, lost)
	})
	w.win(s, "map", 0, 1, 2)
	w.finish(s, reducers)
}

func TestFailedMapper(t *testing.T) {
	t.Parallel()
	n, s := connected(t)
	w := newWordCount(t, s, "seq 100000 >&2; echo bad record >&2; exit 9")
	end := s.end(w.start(s, "map", 0, 0), api.Attempt_EXIT_CODE)
	if end.ExitCode != 9 || len(end.Diagnostics) > 1024 {
		t.Errorf("it ended with status %d and %d bytes of diagnostics", end.ExitCode, len(end.Diagnostics))
	}
	wantText(t, end.Diagnostics, "exit status 9")
	wantText(t, string(end.StderrTail), "bad record")
	s.acknowledge(end.AttemptId)
	eventually(t, "its output is gone", func() bool { return !exists(n.path("kept", end.AttemptId)) })
}

func TestWinnersOutputOutlivesACrashJustAfterItsAcknowledgement(t *testing.T) {
	t.Parallel()
	n, s := connectedProcess(t)
	w := newWordCount(t, s, splitWords)
	id := w.win(s, "map", 0, 0, 2).AttemptId
	eventually(t, "its report is cleared away", func() bool { return !exists(n.path("work", id+".tmp")) })
	n.kill()
	n.startProcess()
	s = s.leader.greeted()
	s.orders <- &wirepb.Orders{Complete: true}
	w.win(s, "map", 1, 0, 2)
	w.finish(s, w.startReducers(s))
}

func TestSilentMapperRunsOutOfTime(t *testing.T) {
	t.Parallel()
	_, s := connected(t)
	w := newWordCount(t, s, "sleep 600")
	w.job.Spec.GetStreaming().Settings["mapreduce.task.timeout"] = "100"
	end := s.end(w.start(s, "map", 0, 0), api.Attempt_TIME_LIMIT)
	wantText(t, end.Diagnostics, "mapreduce.task.timeout")
	wantText(t, string(end.StderrTail), "failed to report status")
}
