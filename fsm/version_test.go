package fsm_test

import (
	"bytes"
	"compress/gzip"
	"encoding/gob"
	"os"
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/control/scheduler"
	"example.com/jobtracker/internal/model/ability"
	"example.com/jobtracker/internal/model/statepb"
	. "example.com/jobtracker/internal/test/fsmtest"
)

// recordedLog was written, and its state hashed after each entry, by the release of version 1.
// The logs are 60 simulations, and a story for each decision that version 2 makes otherwise.
type recordedLog struct {
	Name    string
	Entries [][]byte
	Hashes  [][4]byte
}

func version1Logs(t *testing.T) (logs []recordedLog) {
	packed, err := os.ReadFile("testdata/version1-logs.gob.gz")
	if err != nil {
		t.Fatal(err)
	}
	unpacked, err := gzip.NewReader(bytes.NewReader(packed))
	if err == nil {
		err = gob.NewDecoder(unpacked).Decode(&logs)
	}
	if err != nil || len(logs) < 70 {
		t.Fatalf("%d logs: %v", len(logs), err)
	}
	return logs
}

// restored returns a replica that is made from another's snapshot, and checks that it derives the same indexes.
func restored(t testing.TB, m *fsm.Machine) *fsm.Machine {
	t.Helper()
	var snapshot bytes.Buffer
	if _, err := m.Snapshot().WriteTo(&snapshot); err != nil {
		t.Fatal(err)
	}
	replica := NewMachine(t)
	if err := replica.Restore(&snapshot); err != nil {
		t.Fatal(err)
	}
	if kept, rebuilt := m.View().Derived(), replica.View().Derived(); kept != rebuilt {
		t.Fatalf("indexes that were kept up differ from those that are rebuilt:\n%.5000s\nand\n%.5000s", kept, rebuilt)
	}
	return replica
}

func TestALogOfVersion1ReplaysToTheStateThatItGave(t *testing.T) {
	for _, log := range version1Logs(t) {
		m := NewMachine(t)
		for i, entry := range log.Entries {
			if _, err := m.Apply(uint64(i+1), entry); err != nil {
				t.Fatal(err)
			}
			if [4]byte(hash(t, m)) != log.Hashes[i] {
				t.Fatalf("%s: the state differs after entry %d", log.Name, i+1)
			}
			if i%17 == 16 {
				m = restored(t, m)
			}
		}
	}
}

func TestAClusterOfVersion1CanBeRaisedAtAnyPoint(t *testing.T) {
	for seed := range 200 {
		s := simulateAt(t, seed, 1)
		s.Do(&statepb.RaiseVersion{Version: 2})
		for n := range 30 {
			s.step(1000 + n)
		}
		s.failOver()
		s.heal()
	}
}

// CheckVersion relies on this: a field that the release did not know has a number from 200 on, and no enum has grown
// but by values from 200 on, which are only shown and never stored.
func TestEveryNewFieldIsNumberedForItsVersion(t *testing.T) {
	released, err := os.ReadFile("testdata/version1-fields.txt")
	if err != nil {
		t.Fatal(err)
	}
	known := map[protoreflect.FullName]bool{}
	for _, name := range strings.Fields(string(released)) {
		known[protoreflect.FullName(name)] = true
	}
	seen := map[protoreflect.FullName]bool{}
	var walk func(protoreflect.MessageDescriptor)
	walk = func(message protoreflect.MessageDescriptor) {
		if seen[message.FullName()] || message.ParentFile().Package() == "google.protobuf" {
			return
		}
		seen[message.FullName()] = true
		for i := range message.Fields().Len() {
			field := message.Fields().Get(i)
			if field.Number() >= 200 && field.Number() < 300 {
				continue
			} else if !known[field.FullName()] {
				t.Errorf("%s is new, so it needs a number from 200 to 299", field.FullName())
			}
			if field.IsMap() && field.MapValue().Message() != nil {
				t.Errorf("%s is a map of messages, which CheckVersion does not look into", field.FullName())
			} else if field.Message() != nil {
				walk(field.Message())
			}
			for j := 0; field.Enum() != nil && j < field.Enum().Values().Len(); j++ {
				if value := field.Enum().Values().Get(j); !known[value.FullName()] && value.Number() < 200 {
					t.Errorf("%s is new, and CheckVersion cannot see it; use a new field", value.FullName())
				}
			}
		}
	}
	walk((&statepb.Command{}).ProtoReflect().Descriptor())
	walk((&statepb.Record{}).ProtoReflect().Descriptor())
}

func TestVersion1RefusesWhatIsNewerByName(t *testing.T) {
	w := NewAt(t, 1)
	strict := w.Submission(&api.JobSpec{Submitter: &api.Submitter{Umask: new(uint32(0o077))}})
	needy := w.Submission(&api.JobSpec{})
	needy.Plan[0].Needs = []string{ability.StorageSettings}
	for want, command := range map[string]*statepb.Command{
		"delete_jobs needs cluster version 2, and the cluster is at 1": w.Command(&api.DeleteJobsRequest{}),
		"a job with storage-settings needs cluster version 2":          w.Command(Batch(w.Submission(&api.JobSpec{}), needy)),
		"needs cluster version 2":                                      w.Command(Batch(strict)),
	} {
		if refusal := w.View().CheckVersion(command); refusal.GetReason() != api.Error_VERSION_MISMATCH || !strings.Contains(refusal.Message, want) {
			t.Errorf("got %v, want %q", refusal, want)
		}
		if refusal := New(t).View().CheckVersion(command); refusal != nil {
			t.Errorf("version 2 says %v", refusal)
		}
	}
	if refusal := w.View().CheckVersion(w.Command(&statepb.RegisterNode{Node: &statepb.NodeInfo{Abilities: ability.All()}})); refusal != nil {
		t.Errorf("a new node cannot join: %v", refusal)
	}
}

func TestATaskGoesOnlyToANodeThatUnderstandsItAndServesItsUser(t *testing.T) {
	w := New(t)
	w.Do(&statepb.RegisterNode{Node: &statepb.NodeInfo{Id: "old", Name: "old", Capacity: CPUs(4)}})
	w.Do(&statepb.RegisterNode{Node: &statepb.NodeInfo{Id: "own", Name: "own", Capacity: CPUs(4), Abilities: ability.All(), OnlyUsers: []string{"analyst"}}})
	strict := w.Submit(&api.JobSpec{Submitter: &api.Submitter{Umask: new(uint32(0o077))}})
	usual := w.Submit(&api.JobSpec{Submitter: &api.Submitter{Umask: new(uint32(0o022))}})
	if w.Schedule(); len(w.Live(strict)) != 0 || nodeOf(w, w.Live(usual)[0]) != "old" {
		t.Fatalf("%v and %v", w.Status(strict), w.Status(usual))
	}
	const want = "no node that could run it takes tasks: old runs an older release, which does not understand umask, own takes only the jobs of analyst"
	if why := scheduler.NewExplainer(w.Input()).Explain(w.View().Job(strict)).Summary; why != want {
		t.Errorf("got %q", why)
	}
	if w.Do(&statepb.Schedule{Placements: []*statepb.Placement{{Job: strict, NodeId: "old"}, {Job: strict, NodeId: "own"}}}).Accepted != 0 {
		t.Error("the state machine took such a placement")
	}
	w.AddNodes(CPUs(1), "new")
	if w.Schedule(); nodeOf(w, w.Live(strict)[0]) != "new" {
		t.Error(w.Status(strict))
	}
}

func TestEachUserGetsOneIDOfTheirOwn(t *testing.T) {
	uidIn := func(w *World, user string) uint32 {
		submission := w.As(user).Submission(&api.JobSpec{})
		submission.Plan[0].Needs = []string{ability.Accounts}
		job := w.Do(Batch(submission)).Jobs[0].Job
		return w.View().Job(job).Profile.Uid
	}
	w := New(t)
	first, second := uidIn(w, "user93344"), uidIn(w, "user111910") // Their names hash alike.
	if w.Machine = restored(t, w.Machine); first < fsm.FirstUID || second != first+1 || uidIn(w, "user111910") != second || uidIn(New(t), "user111910") != first {
		t.Errorf("they have %d and %d", first, second)
	}
}
