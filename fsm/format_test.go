package fsm_test

import (
	"bytes"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/statepb"
	. "example.com/jobtracker/internal/test/fsmtest"
)

func snapshotOf(t testing.TB, m *fsm.Machine) []byte {
	var b bytes.Buffer
	if _, err := m.Snapshot().WriteTo(&b); err != nil {
		t.Fatal(err)
	}
	return b.Bytes()
}

func TestAnyDamageToAnEntryStopsTheReplica(t *testing.T) {
	w := New(t)
	w.Submit(&api.JobSpec{Name: "nightly"})
	entry, before := w.Log[len(w.Log)-1], w.View()
	for i := range entry {
		flipped := slices.Clone(entry)
		flipped[i] ^= 0x41
		for _, damaged := range [][]byte{flipped, entry[:i]} {
			if _, err := w.Machine.Apply(9, damaged); err == nil || w.View() != before {
				t.Fatalf("damage at byte %d went unnoticed", i)
			}
		}
	}
}

func TestAFailedRestoreLeavesTheOldStateWhole(t *testing.T) {
	snapshot := snapshotOf(t, simulate(t, 1).Machine)
	w := New(t)
	before := w.View()
	for i := 0; i < len(snapshot); i += 1 + len(snapshot)/500 {
		flipped := slices.Clone(snapshot)
		flipped[i] ^= 0x41
		for _, damaged := range [][]byte{flipped, snapshot[:i], append(slices.Clone(snapshot), 0)} {
			if err := w.Machine.Restore(bytes.NewReader(damaged)); err == nil || w.View() != before {
				t.Fatalf("damage at byte %d went unnoticed", i)
			}
		}
	}
}

func TestDataFromANewerVersionIsRefusedByName(t *testing.T) {
	w := New(t)
	entry, snapshot := slices.Clone(w.Log[0]), snapshotOf(t, w.Machine)
	entry[0], snapshot[len("jobtracker state")+3] = 99, 99
	_, entryErr := w.Machine.Apply(9, entry)
	_, commandErr := w.Machine.Apply(9, fsm.PackEntry(1, 1, [][]byte{{0xfa, 0x3e, 0}}))
	for _, err := range []error{entryErr, commandErr, w.Machine.Restore(bytes.NewReader(snapshot))} {
		if err == nil || !strings.Contains(err.Error(), "newer jobtracker") {
			t.Errorf("got %v", err)
		}
	}
}

func TestASnapshotIsOfTheMomentThatItWasTaken(t *testing.T) {
	s := simulate(t, 2)
	want, taken := snapshotOf(t, s.Machine), s.Machine.Snapshot()
	s.heal()
	var got bytes.Buffer
	if _, err := taken.WriteTo(&got); err != nil || !bytes.Equal(got.Bytes(), want) {
		t.Fatalf("later entries changed a snapshot; error %v", err)
	}
}

func TestACommandThatPanicsIsSkippedAndItsEntryGoesOn(t *testing.T) {
	w := New(t)
	var log strings.Builder
	w.Machine = fsm.New(slog.New(slog.NewTextHandler(&log, nil)))
	broken := w.Submit(&api.JobSpec{Priority: api.Priority_LOW})
	w.Status(broken).Stages = nil // No command could do this.
	results := w.Apply(w.Command(Batch(w.Submission(&api.JobSpec{}))), w.Command(&api.KillJobsRequest{Ids: []string{"1"}}), w.Command(Batch(w.Submission(&api.JobSpec{}))))
	if results[0].Jobs[0].Job != 2 || results[1].Error == nil || results[2].Jobs[0].Job != 3 || w.View().Meta().Submissions != 3 || !strings.Contains(log.String(), "panicked") {
		t.Fatalf("results %v; log %s", results, &log)
	}
}

// The machine fails the test if it has to recover from a panic.
func FuzzCommand(f *testing.F) {
	s := simulate(f, 3)
	for _, command := range s.late {
		encoded, _ := proto.Marshal(command)
		f.Add(encoded)
	}
	snapshot := snapshotOf(f, s.Machine)
	f.Fuzz(func(t *testing.T, command []byte) {
		m := NewMachine(t)
		if err := m.Restore(bytes.NewReader(snapshot)); err != nil {
			t.Fatal(err)
		}
		_, _ = m.Apply(1000, command)
		if _, err := m.Apply(1000, fsm.PackEntry(s.Clock, 1, [][]byte{command, command})); err != nil {
			return
		}
		if _, err := m.Apply(1001, fsm.PackEntry(s.Clock+1e10, 1, nil)); err != nil {
			t.Fatal(err)
		}
		restored := NewMachine(t)
		if err := restored.Restore(bytes.NewReader(snapshotOf(t, m))); err != nil || restored.View().Derived() != m.View().Derived() {
			t.Fatalf("the state does not survive a snapshot; error %v", err)
		}
	})
}

// The record is put into a snapshot with a right checksum, so that it gets past that.
func FuzzSnapshot(f *testing.F) {
	view := simulate(f, 4).View()
	for record := range view.Records() {
		if encoded, _ := proto.Marshal(record); record.GetEvent() == nil {
			f.Add(encoded)
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		_ = NewMachine(t).Restore(bytes.NewReader(append([]byte("jobtracker state\x00\x00\x00\x01"), data...)))
		extra := &statepb.Record{}
		if proto.Unmarshal(data, extra) != nil {
			return
		}
		var snapshot bytes.Buffer
		err := fsm.WriteRecords(&snapshot, func(yield func(*statepb.Record) bool) {
			for record := range view.Records() {
				yield(record)
			}
			yield(extra)
		})
		if err != nil {
			t.Fatal(err)
		}
		_ = NewMachine(t).Restore(&snapshot)
	})
}

func TestAnEntryWithARightChecksumIsStillChecked(t *testing.T) {
	w := New(t)
	raise, _ := proto.Marshal(w.Command(&statepb.RaiseVersion{Version: fsm.FormatVersion + 1}))
	before := w.View()
	for want, command := range map[string][]byte{"damaged": {0xff}, "newer jobtracker": raise} {
		if _, err := w.Machine.Apply(9, fsm.PackEntry(1, 1, [][]byte{command})); err == nil || !strings.Contains(err.Error(), want) || w.View() != before {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestASnapshotWithARightChecksumIsStillChecked(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(1), "n1")
	job := w.Submit(&api.JobSpec{})
	unknown := &statepb.Record{}
	unknown.ProtoReflect().SetUnknown([]byte{0xfa, 0x3e, 0})
	for want, extra := range map[string]*statepb.Record{
		"unknown kind":     unknown,
		"no description":   {Kind: &statepb.Record_Token{Token: &statepb.Token{}}},
		"newer jobtracker": {Kind: &statepb.Record_Meta{Meta: &statepb.Meta{ClusterVersion: fsm.FormatVersion + 1}}},
		"has GPU -1":       {Kind: &statepb.Record_Task{Task: &statepb.Task{Job: job, Attempts: []*statepb.Attempt{{NodeId: "n1", Gpus: []int32{-1}}}}}},
	} {
		var snapshot bytes.Buffer
		if err := fsm.WriteRecords(&snapshot, slices.Values(append(slices.Collect(w.View().Records()), extra))); err != nil {
			t.Fatal(err)
		}
		if err := NewMachine(t).Restore(&snapshot); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestASubscriberThatFallsBehindIsToldThatAllHasChanged(t *testing.T) {
	w := New(t)
	w.Do(Batch(slices.Repeat([]*statepb.Submission{w.Submission(&api.JobSpec{})}, 70_000)...))
	subscription := w.Machine.Subscribe()
	defer subscription.Close()
	subscription.Take()
	kill := &api.KillJobsRequest{}
	for seq := range 70_000 {
		kill.Ids = append(kill.Ids, strconv.Itoa(seq+1))
	}
	w.Do(kill)
	w.Advance(1)
	if _, changes := subscription.Take(); !changes.All || len(changes.Jobs) > 0 {
		t.Errorf("all: %v, and %d jobs", changes.All, len(changes.Jobs))
	}
}
