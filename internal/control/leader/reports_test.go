package leader

import (
	"context"
	"log/slog"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/test/fsmtest"
)

type applyAtOnce struct{ *fsmtest.World }

func (w applyAtOnce) Propose(_ context.Context, encoded []byte) (any, error) {
	command := &statepb.Command{}
	if err := proto.Unmarshal(encoded, command); err != nil {
		return nil, err
	}
	return w.Apply(command)[0], nil
}

func TestOnlyReportsThatWereAppliedAreAcknowledged(t *testing.T) {
	w, log := fsmtest.New(t), slog.New(slog.DiscardHandler)
	w.Machine = fsm.New(log)
	w.AddNodes(fsmtest.CPUs(3), "n1")
	jobs := []uint64{w.Submit(&api.JobSpec{}), w.Submit(&api.JobSpec{}), w.Submit(&api.JobSpec{})}
	w.Schedule()
	var ended []*statepb.AttemptEnd
	for _, job := range jobs {
		ended = append(ended, w.Report(w.Live(job)[0], &statepb.AttemptEnd{Outcome: api.Attempt_SUCCEEDED}).Ended...)
	}
	w.View().Job(jobs[1]).Status = nil // No command could do this.

	term := &Term{Config: &Config{Machine: w.Machine, Raft: applyAtOnce{w}, ObserveCommit: func(time.Duration) {}, Log: log}}
	s := &session{term: term, info: w.View().Node("n1").Info}
	if err := s.commitEnds(t.Context(), ended); err != nil {
		t.Fatal(err)
	}
	if want := []string{ended[0].AttemptId, ended[2].AttemptId}; !slices.Equal(s.acknowledged, want) {
		t.Errorf("acknowledged %q, want %q", s.acknowledged, want)
	}
	if live := slices.Collect(w.View().Live()); len(live) != 1 || live[0].Job != jobs[1] {
		t.Errorf("the live attempts are %v, want only that of job %d", live, jobs[1])
	}
}
