package fsm_test

import (
	"bytes"
	"fmt"
	"testing"

	"example.com/jobtracker/api"
	. "example.com/jobtracker/internal/fsmtest"
	"example.com/jobtracker/internal/statepb"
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
			batch.Jobs = append(batch.Jobs, &statepb.Submission{Spec: submission.Spec, Plan: submission.Plan})
		}
		w.Do(batch)
	}
	b.ReportAllocs()
	return w
}

func BenchmarkReplaySubmissions(b *testing.B) {
	log := backlog(b).Log
	for b.Loop() {
		machine := NewMachine(b)
		for i, entry := range log {
			if _, err := machine.Apply(uint64(i+1), entry); err != nil {
				b.Fatal(err)
			}
		}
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
