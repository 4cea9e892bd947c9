package judge

import (
	"example.com/jobtracker/api"
	"example.com/jobtracker/chaos/internal/history"
)

func events(t *checker) {
	var longest *history.Watcher
	for i := range t.Watchers {
		if w := &t.Watchers[i]; longest == nil || len(w.Events) > len(longest.Events) {
			longest = w
		}
	}
	for _, w := range t.Watchers {
		t.Examined += len(w.Events)
		if w.Error != "" {
			t.fail(t.Final.At, "the stream of %s ended after %d events: %s", w.Name, len(w.Events), w.Error)
		} else if status := t.Final.Status; status != nil && len(t.Final.Unsettled) == 0 && uint64(len(w.Events)) != status.LastEvent {
			t.fail(t.Final.At, "%s heard %d events of %d", w.Name, len(w.Events), status.LastEvent)
		}
		for i, event := range w.Events {
			if event.Sequence != uint64(i+1) {
				t.fail(t.Final.At, "%s heard event %d after event %d, and was told of no gap", w.Name, event.Sequence, i)
				break
			}
			if other := longest.Events[i]; other.Sequence == event.Sequence && other != event {
				t.fail(t.Final.At, "event %d is %v for %s, and %v for %s", i+1, event, w.Name, other, longest.Name)
				break
			}
		}
	}
	if longest != nil && t.Final.Status != nil && uint64(len(longest.Events)) == t.Final.Status.LastEvent {
		t.replay(longest.Events)
	}
}

// replay checks that a listener who knows nothing but the events ends up knowing every job as it is.
func (t *checker) replay(events []history.Event) {
	known := map[string]history.JobView{}
	for _, event := range events {
		if _, seen := known[event.ID]; seen == (event.Type == api.Event_JOB_ADDED) {
			t.fail(t.Final.At, "event %d is %s of %s, which must be added once, and first", event.Sequence, event.Type, event.ID)
		}
		known[event.ID] = event.JobView
	}
	for _, job := range t.Final.Jobs {
		job.Ending = 0
		if known[job.ID] != job.JobView {
			t.fail(t.submitted(job.Name), "the events leave %s as %v, and it is %v", job.ID, known[job.ID], job.JobView)
		}
		delete(known, job.ID)
	}
	for id := range known {
		t.fail(t.Final.At, "there are events of %s, which does not exist", id)
	}
}

func replicas(t *checker) {
	first := map[uint64]history.Hash{}
	for _, hash := range t.Hashes {
		other, seen := first[hash.Index]
		if !seen {
			first[hash.Index] = hash
			continue
		}
		if other.Server != hash.Server {
			t.Examined++
		}
		if other.Sum != hash.Sum {
			t.fail(hash.At, "at index %d the state of %s hashes to %.12s, and that of %s to %.12s", hash.Index, other.Server, other.Sum, hash.Server, hash.Sum)
		}
	}
	leaders := map[uint64]string{}
	for _, role := range t.Roles {
		if role.State != "leader" {
			continue
		}
		if other, seen := leaders[role.Term]; seen && other != role.Server {
			t.fail(role.At, "%s and %s both led in term %d", other, role.Server, role.Term)
		}
		leaders[role.Term] = role.Server
	}
}

func crashes(t *checker) {
	t.Examined = len(t.Setup.Servers) + len(t.Setup.Nodes)
	for _, crash := range t.Crashes {
		t.fail(crash.At, "%s", crash.Detail)
	}
}
