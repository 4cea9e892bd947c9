package attempts

import (
	"context"
	"fmt"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/executor/results"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/node"
	"example.com/jobtracker/internal/node/folders"
	"example.com/jobtracker/internal/node/space"
	"example.com/jobtracker/internal/node/upload"
)

// What an attempt owes the store is in its record, so a restart sends the rest. Its logs go while it runs. Its declared
// outputs go before its success is reported, and its other files once that is committed.

// ResumeUploads takes up what the last incarnation had yet to send. Call it once, before Attach.
func (t *Table) ResumeUploads() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, a := range t.attempts {
		t.followLogs(a.id, a.record)
		if a.phase == ended {
			t.Uploader.EndLogs(a.id, a.record.Logs.Written)
		}
	}
	for id, r := range t.history.owing() {
		t.followLogs(id, r)
		t.Uploader.EndLogs(id, r.Logs.Written)
		t.sendOthers(id, r, nil)
	}
}

// FlushUploads gives what ended attempts have left a moment to reach the store, before the node manager stops.
func (t *Table) FlushUploads(wait time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), wait)
	defer cancel()
	t.Uploader.Flush(ctx)
}

func (t *Table) followLogs(id string, r record) {
	if !r.OwesLogs {
		return
	}
	t.Uploader.FollowLogs(upload.Attempt{ID: id, User: r.User}, t.folders.Logs(id), r.LogsStored, func(stored upload.Cursors, done bool) {
		t.changeRecord(id, func(r *record) { r.LogsStored, r.OwesLogs = stored, !done })
	})
}

// changeRecord takes the lock, and changes the record of an attempt that is live or retired.
func (t *Table) changeRecord(id string, change func(*record)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if a := t.attempts[id]; a != nil {
		change(&a.record)
		t.save(a)
	} else {
		t.history.change(id, change)
	}
}

// endLogs is for an attempt that has just exited. Most have written nothing.
func (t *Table) endLogs(a *attempt) {
	if a.record.Logs.Written == [2]int64{} {
		a.record.OwesLogs = false
		t.Uploader.DropLogs(a.id)
	} else {
		t.Uploader.EndLogs(a.id, a.record.Logs.Written)
	}
}

// keepResults concludes an attempt that has exited with 0, once its outputs are stored. It takes the lock after it has found them.
func (t *Table) keepResults(a *attempt, rule *results.Rule, exit executor.Exit) {
	found, err := rule.Find(t.folders.Work(a.id))
	t.mu.Lock()
	defer t.mu.Unlock()
	a.found = &found
	if err != nil || len(found.Outputs) == 0 {
		t.concludeWithResults(a, exit, err)
		return
	}
	status := func(fraction float64, text string) {
		t.mu.Lock()
		defer t.mu.Unlock()
		if a.phase == storing {
			a.progress = &wirepb.Progress{AttemptId: a.id, Fraction: fraction, Status: node.Cut(text, maxStatusBytes)}
		}
	}
	done := func(err error) {
		t.mu.Lock()
		defer t.mu.Unlock()
		if a.phase == storing && err != nil {
			t.concludeWithResults(a, exit, fmt.Errorf("it exited with status 0, but its outputs cannot be kept: %w", err))
		} else if a.phase == storing {
			t.concludeWithResults(a, exit, nil)
		}
	}
	a.phase, a.exit = storing, &exit
	t.Uploader.SendOutputs(upload.Attempt{ID: a.id, User: a.record.User}, found.Outputs, status, done)
	if a.stopGrace != nil {
		t.stopStoring(a)
	}
}

func (t *Table) concludeWithResults(a *attempt, exit executor.Exit, failure error) {
	if failure != nil {
		exit.Outcome, exit.ExitCode, exit.Diagnostics = api.Attempt_EXIT_CODE, 1, failure.Error()
		if executor.IsNodeFault(failure) && a.record.Results.WorkingDir == "" {
			exit.Outcome = api.Attempt_NODE_FAULT
		}
		t.conclude(a, endOf(a.id, exit))
		return
	}
	end := endOf(a.id, exit)
	end.Results = &statepb.ResultsFound{Outputs: int64(len(a.found.Outputs)), Others: a.found.CountOthers()}
	for _, file := range a.found.Outputs {
		end.Results.OutputBytes += file.SizeBytes
	}
	a.found.Outputs = nil
	t.conclude(a, end)
}

// stopStoring gives outputs the grace that the attempt's processes would have had, since a success that beats its stop still counts.
func (t *Table) stopStoring(a *attempt) {
	time.AfterFunc(*a.stopGrace, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if a.phase == storing && t.life.Err() == nil {
			t.Uploader.DropOutputs(a.id)
			a.exit.Outcome, a.exit.Diagnostics = api.Attempt_KILLED, "stopped before its outputs were stored"
			t.conclude(a, endOf(a.id, *a.exit))
		}
	})
}

// mayOweOthers is for an attempt that has ended. One that is written off may be a winner whose success was committed
// just before a restart, so the store decides.
func (a *attempt) mayOweOthers() bool {
	if a.writtenOff && a.found != nil {
		return a.found.CountOthers() > 0
	}
	return a.end.Results.GetOthers() > 0
}

// sendOthers is for a retired attempt. Its files are found again if an earlier incarnation found them.
func (t *Table) sendOthers(id string, r record, found *results.Found) {
	if r.Results == nil {
		return
	}
	find := func() results.Found {
		if found != nil {
			return *found
		}
		again, _ := r.Results.Find(t.folders.Work(id)) // Its outputs are stored already.
		if again.CountOthers() == 0 {
			results.Unkept(again.LeftOut, ".", "they were gone from their node after its restart")
		}
		return again
	}
	t.Uploader.SendOthers(upload.Attempt{ID: id, User: r.User}, find, func() {
		t.changeRecord(id, func(r *record) { r.Results = nil })
		t.Preparer.Cleaner.Remove(workOf(t.folders, id)...)
	})
}

// workOf returns what is left of a retired attempt until its other files are stored.
func workOf(layout folders.Layout, id string) []string {
	return []string{layout.Work(id), results.ShippedList(layout.Work(id))}
}

// unsentClaims are for the files that nobody declared, and that wait for the store.
func (t *Table) unsentClaims(s *space.Survey) (claims []space.Claim) {
	for id, r := range t.history.owing() {
		if r.Results != nil {
			claims = append(claims, space.Claim{User: r.User, Taken: s.Folders(t.folders.Work(id)), GiveUp: func() {
				t.Uploader.AbandonOthers(id, fmt.Sprintf("the disk of node %s ran short before they had reached the store", t.Node.Name))
				t.Preparer.Cleaner.Remove(workOf(t.folders, id)...)
			}})
		}
	}
	return claims
}
