package fsm_test

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/statepb"
	. "example.com/jobtracker/internal/test/fsmtest"
)

const speedJobs = 200_000

// backlog returns a world in which speedJobs jobs wait, each with arguments of its own.
func backlog(b *testing.B) *World {
	w := New(b)
	for range speedJobs / 500 {
		batch := &statepb.Submit{}
		for i := range 500 {
			command := &api.Command{Argv: []string{"convert", fmt.Sprint(len(w.Log), "-", i)}}
			submission := w.Submission(&api.JobSpec{Kind: &api.JobSpec_Command{Command: command}})
			submission.SpecHash = nil
			batch.Jobs = append(batch.Jobs, submission)
		}
		w.Do(batch)
	}
	b.ReportAllocs()
	return w
}

func BenchmarkReplaySubmissions(b *testing.B) {
	log := backlog(b).Log
	for b.Loop() {
		replay(b, NewMachine(b), log, 0)
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*speedJobs), "ns/job")
}

func BenchmarkRestore(b *testing.B) {
	var snapshot bytes.Buffer
	if _, err := backlog(b).View().WriteTo(&snapshot); err != nil {
		b.Fatal(err)
	}
	for b.Loop() {
		if err := NewMachine(b).Restore(bytes.NewReader(snapshot.Bytes())); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*speedJobs), "ns/job")
}

// BenchmarkPlaceAndEnd applies what a large cluster's replicas do: placements by the thousand, and a report from each node.
func BenchmarkPlaceAndEnd(b *testing.B) {
	w := backlog(b)
	for i := range 10_000 {
		w.AddNodes(CPUs(16), fmt.Sprint("host", i, "@4f1c09b2a7d3"))
	}
	var snapshot bytes.Buffer
	if _, err := w.View().WriteTo(&snapshot); err != nil {
		b.Fatal(err)
	}
	first := len(w.Log)
	for proposal := w.Scheduler.Pass(w.Input()); proposal != nil; proposal = w.Scheduler.Pass(w.Input()) {
		w.Do(proposal)
		var reports []*statepb.Command
		for node := range w.View().Nodes() {
			report := &statepb.Report{NodeId: node.Info.Id}
			for key := range w.View().LiveOnNode(node.Info.Id) {
				report.Ended = append(report.Ended, w.Report(key, &statepb.AttemptEnd{Outcome: api.Attempt_SUCCEEDED}).Ended...)
			}
			if len(report.Ended) > 0 {
				reports = append(reports, w.Command(report))
			}
		}
		for entry := range slices.Chunk(reports, 32) {
			w.Apply(entry...)
		}
	}
	log := w.Log
	for b.Loop() {
		b.StopTimer()
		machine := NewMachine(b)
		if err := machine.Restore(bytes.NewReader(snapshot.Bytes())); err != nil {
			b.Fatal(err)
		}
		b.StartTimer()
		replay(b, machine, log, first)
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*speedJobs), "ns/job")
}

func replay(b *testing.B, machine *fsm.Machine, log [][]byte, from int) {
	for i := from; i < len(log); i++ {
		if _, err := machine.Apply(uint64(i+1), log[i]); err != nil {
			b.Fatal(err)
		}
	}
}

// BenchmarkPlacingBesideLargeAsks grants 500 containers in one entry, to a master whose other asks are as many and as large as they may be.
func BenchmarkPlacingBesideLargeAsks(b *testing.B) {
	asks := []*api.Ask{{Id: "first", Count: 500}}
	for i := range 999 {
		avoid := &api.Constraint{Label: "rack", Operator: api.Constraint_NOT_IN, Values: slices.Repeat([]string{"some-rack"}, 1000)}
		asks = append(asks, &api.Ask{Id: fmt.Sprint(i), Count: 1, Priority: 1, Constraints: []*api.Constraint{avoid}})
	}
	for range b.N {
		b.StopTimer()
		w := New(b)
		w.AddNodes(CPUs(501), "n1")
		w.Do(startApplication(w, &api.JobSpec{}).request(asks...))
		b.StartTimer()
		w.Schedule()
	}
}
